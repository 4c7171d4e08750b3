"""Running attempts under their owners' accounts, for `--run-as-user`.

    pool       the worker's side: one deputy for each account that is in use
    messages   what a worker and a deputy say to each other

The deputy's side is `headway.worker.deputy`.
"""
