"""Starting, inspecting, restarting and stopping the server, as `headway server` does."""

import os
import time
from contextlib import suppress

from msgspec import Struct

from headway.client import remote
from headway.client.in_task import TaskAccess
from headway.client.launcher import ensure_server, server_command
from headway.client.transport import Transport, warn
from headway.model.access import JOB_TOKEN_FILE
from headway.model.errors import NotFoundError, RefusedError, UnavailableError
from headway.model.home import Home, is_locked
from headway.model.options import ServerOptions
from headway.model.requests import Stopping
from headway.model.views import ServerInfo

_POLL_SECONDS = 0.02
_RESTART_SECONDS = 120.0


class _Start(Struct, frozen=True):
    """All that a restart reads of the server's status, which may be an earlier release's."""

    started: str


def status(home: Home) -> ServerInfo:
    return Transport(home, autostart=False).call("GET", "/server", ServerInfo)


def start(home: Home, options: ServerOptions) -> ServerInfo:
    transport = _local(home)
    given = _options_to_start_with(home, options)
    if transport.answers():
        warn("The server is already running.")
    ensure_server(home, transport.answers, given)
    return status(home)


def become_server(home: Home, options: ServerOptions) -> None:
    """Replace this process with the server."""
    _local(home)
    home.create()
    command = server_command(home, "foreground", _options_to_start_with(home, options))
    os.execv(command[0], command)


def restart(home: Home) -> ServerInfo:
    """Have the server come back from what is installed now, or start one if there is none."""
    transport = Transport(home, autostart=False)
    if not (transport.login or transport.answers()):
        transport.login = remote.through_shared_home(home)
        if not transport.login:
            ensure_server(home, transport.answers)
            return status(home)
    try:
        old = transport.call("POST", "/server/restart", _Start)
    except NotFoundError:
        raise RefusedError(
            "The server is of a release that cannot restart. Run `headway server stop` on its "
            "host once its tasks have ended, and start it again."
        ) from None
    deadline = time.monotonic() + _RESTART_SECONDS
    while time.monotonic() < deadline and (transport.login or is_locked(home.server_lock)):
        with suppress(UnavailableError):
            if transport.call("GET", "/server", _Start) != old:
                return transport.call("GET", "/server", ServerInfo)
        time.sleep(_POLL_SECONDS * 5)
    raise UnavailableError(
        "The server has not come back. Its tasks run on, and report to the next one. The cause is "
        f"in {'server.log on its host' if transport.login else home.server_log}, or in what it "
        "has printed if it ran in the foreground."
    )


def stop(home: Home, force: bool) -> ServerInfo | None:
    """Stop the server and its worker, and wait until they are gone. None if neither was there."""
    transport = Transport(home)
    if not (transport.login or transport.answers()):
        transport.login = remote.through_shared_home(home)
    if transport.login:
        info = transport.call("POST", "/server/stop", ServerInfo, Stopping(force))
        while transport.answers():
            time.sleep(_POLL_SECONDS * 10)
        return info
    if not (_anything_runs(home) or os.path.exists(home.has_pilots)):
        home.check_not_served_elsewhere(locked=False)
        return None
    # A worker or a pilot that has outlived its server needs a new server to stop it.
    info = transport.call("POST", "/server/stop", ServerInfo, Stopping(force))
    while _is_alive(info.pid):
        time.sleep(_POLL_SECONDS)
    return info


def _local(home: Home) -> Transport:
    """A transport to this machine's server. It is refused while the user is logged in elsewhere."""
    if TaskAccess.find(home):
        raise RefusedError(
            "In this task, your commands go to the server that runs it. "
            f"Unset {JOB_TOKEN_FILE} first."
        )
    if (transport := Transport(home)).login:
        raise RefusedError(
            f"Your commands go to {transport.login.url}, and would not reach a server here. "
            "Run `headway logout`, or unset HEADWAY_URL."
        )
    return transport


def _is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return not stat.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False


def _anything_runs(home: Home) -> bool:
    return any(os.path.exists(p) and is_locked(p) for p in (home.server_lock, home.worker_lock))


def _options_to_start_with(home: Home, options: ServerOptions) -> ServerOptions | None:
    """The options to remember, or None to go on with those of what is still running."""
    if not _anything_runs(home):
        return options
    remembered = home.read(home.options, ServerOptions) or ServerOptions()
    same_gpus = remembered.worker.inherited()
    if options not in (ServerOptions(), ServerOptions(worker=same_gpus), remembered):
        raise RefusedError(
            "The server or its worker is already running with other options. "
            "Run `headway server stop` first."
        )
    return None
