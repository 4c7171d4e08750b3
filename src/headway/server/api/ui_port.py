"""The web page's port and its token, which a server shares with a holder process (`ui_holder`)."""

import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from headway.engines.dask import addresses
from headway.engines.local.sockets import listen
from headway.model.errors import RefusedError
from headway.model.home import Home, socket_address

USUAL_PORT = 8788
HOLDER_ANSWER_SECONDS = 5.0

_TOKEN_BYTES = 24
_TCP_LISTEN = "0A"


class HeldPort(NamedTuple):
    listener: socket.socket
    token: str
    holder: socket.socket
    """While this connection is open, the holder leaves the port's requests to the server."""


def listen_alone(number: int | None) -> socket.socket:
    """Listen at a port that nobody else serves. With no number, the usual one if that is free."""
    listener = addresses.listen_at_either("127.0.0.1", number, USUAL_PORT)
    if not _has_connections(listener.getsockname()[1]):
        return listener
    listener.close()
    if number:
        raise RefusedError(
            f"Another program still has connections at port {number}. Choose another."
        )
    return addresses.listen("127.0.0.1", 0)


def _has_connections(port: int) -> bool:
    """Whether a process has a connection at this port, as one that listened there before may.

    A browser would reuse that connection, and so send the new token to that process.
    """
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            fields = line.split()
            address, state, inode = fields[1], fields[3], fields[9]
            if address.endswith(f":{port:04X}") and state != _TCP_LISTEN and inode != "0":
                return True
    return False


def start_holder(home: Home, listener: socket.socket) -> HeldPort:
    """Make a token for a new port, and start a process that keeps both."""
    token = secrets.token_urlsafe(_TOKEN_BYTES)
    with listen(home.ui_socket) as control:
        holder = _connect(home)
        descriptors = (listener.fileno(), control.fileno())
        program = [sys.executable, "-P", "-m", "headway.server.api.ui_holder"]
        process = subprocess.Popen(
            [*program, *map(str, descriptors), home.ui_socket],
            pass_fds=descriptors,
            cwd=os.sep,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    threading.Thread(target=process.communicate, args=(token.encode(),), daemon=True).start()
    return HeldPort(listener, token, holder)


def inherit(home: Home) -> HeldPort | None:
    """The port and the token of an earlier server, if their holder still runs. This may block."""
    with suppress(OSError):
        holder = _connect(home)
        token, descriptors, _, _ = socket.recv_fds(holder, 1024, 1)
        if descriptors:
            listener = socket.socket(fileno=descriptors[0])
            listener.set_inheritable(False)
            return HeldPort(listener, token.decode(), holder)
    return None


def disown_holder(home: Home) -> None:
    """Delete the holder's socket. Then even one that hangs now cannot hand its token on."""
    Path(home.ui_socket).unlink(missing_ok=True)


def end_holder(port: HeldPort) -> None:
    """End the holder, and wait until it has closed its copy of the port. This may block."""
    from headway.server.api.ui_holder import RELEASE

    with port.holder, suppress(OSError):
        port.holder.sendall(RELEASE)
        while port.holder.recv(1024):
            pass


def _connect(home: Home) -> socket.socket:
    holder = socket.socket(socket.AF_UNIX)
    holder.settimeout(HOLDER_ANSWER_SECONDS)
    try:
        with socket_address(home.ui_socket) as address:
            holder.connect(address)
    except OSError:
        holder.close()
        raise
    return holder
