"""Checking a submission, and turning it into a job for the scheduler.

admission      runs all the steps below, and those that need files, jobs or workers
intake         checks the request by itself, and parts the job's terms from its command
stdin          checks where its standard input comes from
grids          checks a grid's names and size, and that each of its axes is used
groups         works out what each task needs, and groups those that need the same
placeholders   refuses placeholders that would not be filled in as meant
collisions     refuses a sweep in which two tasks would write the same file
grid_paths     shows from a grid's axes alone that no two of its tasks would
pairing        pairs the rows of two sweeps, for `--after-each`
grid_pairing   does the same where either has a grid
inputs         checks that the inputs exist, and measures them
upstream       finds the earlier jobs that will make missing inputs, by their `outputs`
lineage        shows in a few steps that one job waits for another
ancestry       gathers what a snapshot must know of all earlier jobs
reruns         makes a new submission of a stored job's, from `originals`, with `changes`
"""
