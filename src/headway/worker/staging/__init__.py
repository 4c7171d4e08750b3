"""Getting a task's files to it, and its outputs home.

    stager      one attempt's folder, from before it starts until after it has exited
    visits      what is known of that attempt
    results     whether it has written its outputs, and the return of those and of its checkpoint
    fetcher     where each input comes from, and having it come only once
    parcels     sending outputs and checkpoints to the server's host
    cache       files by their content, bounded
    counter     serving files: on each worker, and on the server's host
    messages    what those say to each other, over whatever network an engine has

It all runs on an event loop in a thread, and touches files in further threads, so that no transfer
and no mount that hangs can hold up the worker's own loop.
"""
