"""A deputy's end of its steps. `headway.model.steps` has the protocol.

manager     answering callers' requests
step        one step: moving its bytes, and knowing when it is over
opening     starting a step's command, or connecting to a task's port
backlog     the output that a caller has not read yet
"""
