"""Starting a server, once, however many clients find at the same moment that there is none."""

import os
import subprocess
import sys
import time
from collections.abc import Callable

import msgspec

from headway.model.access import TASK_ACCESS_VARIABLES
from headway.model.errors import ERRORS_BY_KIND, UnavailableError
from headway.model.home import READY, Home, holding_lock, is_locked
from headway.model.options import ServerOptions
from headway.model.views import Problem

_START_TIMEOUT_SECONDS = 60.0
_POLL_SECONDS = 0.05
# A server that a task starts is not to be taken for a part of that task.
_NOT_FOR_A_SERVER = ("HEADWAY_MARK", "HEADWAY_TOKEN", *TASK_ACCESS_VARIABLES)


def server_command(home: Home, mode: str, options: ServerOptions | None) -> list[str]:
    given = [] if options is None else [msgspec.json.encode(options).decode()]
    # With -P, a file in the user's folder cannot be imported in place of a library.
    return [sys.executable, "-P", "-m", "headway.server", home.path, mode, *given]


def ensure_server(
    home: Home, answers: Callable[[], bool], options: ServerOptions | None = None
) -> None:
    """Return once a server answers. One that is started has these options, or remembered ones."""
    home.create()
    try:
        with holding_lock(home.start_lock):
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while not answers():
                locked = is_locked(home.server_lock)
                home.check_not_served_elsewhere(locked)
                if time.monotonic() > deadline:
                    raise UnavailableError(f"The server does not answer. See {home.server_log}.")
                if locked:
                    time.sleep(_POLL_SECONDS)  # A server is starting or stopping.
                else:
                    _start(home, options)
    except OSError as error:
        raise home.unusable(error) from None


def _start(home: Home, options: ServerOptions | None) -> None:
    output = subprocess.run(
        server_command(home, "detached", options),
        env={name: value for name, value in os.environ.items() if name not in _NOT_FOR_A_SERVER},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ).stdout
    # A server that prints nothing was killed as it started, and the caller tries again.
    if READY in output or not output.strip():
        return
    last_line = output.splitlines()[-1]
    try:
        problem = msgspec.json.decode(last_line, type=Problem)
    except msgspec.DecodeError:
        cause = last_line.decode(errors="replace")
        raise UnavailableError(f"The server could not start: {cause}") from None
    raise ERRORS_BY_KIND.get(problem.kind, UnavailableError)(problem.message)
