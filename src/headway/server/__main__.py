"""The server's process: `python -m headway.server FOLDER foreground|detached [OPTIONS AS JSON]`.

A detached server tells whoever started it how that went through its standard output: it writes
`READY`, or a `Problem`, and then closes the pipe. `restart` describes two more modes.
"""

import asyncio
import logging
import os
import signal
import sys

import msgspec

from headway.model.errors import HeadwayError
from headway.model.home import READY, Home
from headway.model.options import ServerOptions
from headway.model.views import Problem
from headway.server import restart
from headway.server.lifecycle import serve

_MAX_LOG_BYTES = 10 << 20


def main(folder: str, mode: str, argument: str | None = None) -> int:
    home, detached = Home(folder), mode == "detached"
    if detached and os.fork():
        os._exit(0)
    os.umask(0o077)
    os.chdir(os.sep)
    # If it were inherited as ignored, no child of the server's could be waited for.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    logging.basicConfig(format="%(asctime)s server: %(message)s", level=logging.INFO)
    logging.raiseExceptions = False  # A line that a full disk has no room for is dropped.
    try:
        try:
            _run(home, mode, argument)
        except OSError as error:
            raise home.unusable(error) from None
    except HeadwayError as error:
        problem = msgspec.json.encode(Problem(error.kind, str(error))).decode()
        print(problem if detached else f"Error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


def _run(home: Home, mode: str, argument: str | None) -> None:
    if mode == "check" and argument:
        restart.rehearse_start(home, int(argument))
        os.write(1, READY)
    elif mode == "restarted" and argument:
        restart.reap_inherited_children()
        asyncio.run(serve(home, None, lambda: None, lock=int(argument)))
    else:
        given = None if argument is None else msgspec.json.decode(argument, type=ServerOptions)
        asyncio.run(serve(home, given, lambda: _detach(home) if mode == "detached" else None))


def _detach(home: Home) -> None:
    if os.path.exists(home.server_log) and os.path.getsize(home.server_log) > _MAX_LOG_BYTES:
        os.replace(home.server_log, f"{home.server_log}.old")
    log = os.open(home.server_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        os.write(1, READY)
    except BrokenPipeError:
        logging.info("Whoever started the server did not wait for it.")
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    os.close(log)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
