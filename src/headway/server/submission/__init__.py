"""Checking a submission, and turning it into a job for the scheduler.

admission      runs all the steps below, and those that need files, jobs or workers
intake         checks the request by itself, and parts the job's terms from its command
stdin          checks where its standard input comes from
placeholders   refuses placeholders that would not be filled in as meant
collisions     refuses a sweep in which two tasks would write the same file
pairing        pairs the rows of two sweeps, for `--after-each`
inputs         checks that the inputs exist, and measures them
"""
