"""Bringing an attempt's inputs to the worker, and its outputs and checkpoint to the server's host.

    stager     takes the state machine's staging actions, and prepares each attempt's folder
    attempt    what staging knows of one attempt
    notes      the part of that which the next worker needs
    fetcher    downloads each input once, from its nearest holder
    snapshots  gives an attempt its job's frozen files, in the user's folder or in a sandbox
    results    checks that outputs were written, and decides what is sent back
    uploader   sends files to the server's host

The cache, the file server and the protocol between machines are in `headway.files`.

Staging runs on an event loop in a thread of its own, and touches files in further threads, so that
neither a transfer nor a hung mount can hold up the worker's loop.
"""
