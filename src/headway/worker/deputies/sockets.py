"""The socket at which a deputy waits for workers.

It is in Linux's abstract namespace, so it needs no folder that two accounts share, and it goes with
its process: connecting to a dead deputy fails at once. Anybody can connect or take a free name, so
each side asks the kernel whose the other is.
"""

import socket
import struct
from typing import NamedTuple

_CREDENTIALS = struct.Struct("iII")
_BACKLOG = 64


class Peer(NamedTuple):
    pid: int
    """For a deputy, this is its guard, which made the socket."""
    uid: int
    gid: int


def listen(deputy: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_address(deputy))
    listener.listen(_BACKLOG)
    listener.setblocking(False)
    return listener


def connect(deputy: str, uid: int) -> socket.socket | None:
    """Connect without waiting. Returns None unless a process of that account listens."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    if connection.connect_ex(_address(deputy)) == 0 and peer_of(connection).uid == uid:
        return connection
    connection.close()
    return None


def peer_of(connection: socket.socket) -> Peer:
    data = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(data))


def _address(deputy: str) -> str:
    return f"\0headway-deputy-{deputy}"
