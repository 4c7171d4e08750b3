"""Which tasks go to which worker, and how many at a time."""
