"""The engine between machines: Dask `distributed`, under mutual TLS.

    server ── client ──▶ Dask scheduler ◀── worker ── the worker's own loop
            `engine`      `scheduler`      `channel`

Dask runs no task here. It carries frames, and says who joined or left. Every connection is made
towards the Dask scheduler, and all that is not documented in Dask is in `hooks`.
"""
