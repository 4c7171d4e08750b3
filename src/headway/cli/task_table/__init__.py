"""The table that `tasks` prints.

columns   its columns: those that are built in, a sweep's values, and the keys of results
sorting   `--sort`
layout    which columns a terminal gets, and how wide each is
printing  printing it for people
export    `--csv`
"""
