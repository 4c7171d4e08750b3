"""The worker's decisions. Nothing here reads a clock or does I/O.

machine     `LeaseMachine.handle(events, now) -> actions`
events      those events and actions
leases      the state of each lease, and of each attempt in it
inventory   the files that the server has been told this worker holds
"""
