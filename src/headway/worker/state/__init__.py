"""The decisions of a worker and of its deputies. Nothing here reads a clock or does I/O.

In the worker:

router          `Router.handle(events, now) -> actions`: which deputy has which lease
router_events   those events and actions
deputies        what it knows of each deputy
claims          how far it believes one
staged_files    which of them each staged attempt is with
inventory       the files that the server has been told this worker holds
live_use        the latest measurements, until the server is sent them

In each deputy:

machine         `LeaseMachine.handle(events, now) -> actions`: what starts, and what is signalled
events          those events and actions
leases          the state of each lease, and of each attempt in it
relay           the leases of short jobs that wait for each other's slots
holdings        what those attempts hold, and what is left
overdrafts      those that have more of a GPU's memory than their part
paused_turns    which paused ones run for a while, in case the others wait for them
worker_link     what it owes its worker, and how long it waits for one

Between them:

protocol        the frames
"""
