"""Listening on a Unix socket in the state folder."""

import os
import socket
from contextlib import suppress

from headway.model.home import socket_address

_BACKLOG = 1024


def listen(path: str) -> socket.socket:
    """Listen at a path, in place of any socket that a dead server left there."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    with socket_address(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)
    listener.listen(_BACKLOG)
    return listener
