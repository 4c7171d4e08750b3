"""The engine between machines: Dask `distributed`, under mutual TLS.

    server ── client ──▶ Dask scheduler ◀── worker ── the worker's own loop
            `engine`      `scheduler`      `channel`

Dask runs no task here. It carries frames, and says who joined or left. Every connection is made
towards the Dask scheduler.

    engine      the server's end
    scheduler   the Dask scheduler's process
    worker      a joined worker's process
    channel     the worker's end
    hooks       Dask's scheduler, worker and client, as Headway needs them
    lockdown    keeping Dask from unpickling or running anything, and telling who calls
    relay       all that the Dask scheduler answers, and to whom
    network     how a worker calls other holders of files
    wire        how those calls are encoded
    file_hub    the server's host as a holder of files, and the index of the other holders
    addresses   choosing addresses and ports
    keys        the server's certificates
    tickets     which tickets are valid
    versions    which versions can work together

A process loads Dask by importing `hooks`, where `default_settings` drops the user's own settings.
So one that talks to a user's own Dask cluster must not import it.
"""
