"""Running the scheduler, for the server, the simulator and the fault tests alike.

`loop` decides, commits, and only then sends. `sessions` numbers the frames between the server and
each worker.
"""
