"""A worker: its state machine, and the processes and logs of the attempts that it runs."""
