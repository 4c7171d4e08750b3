"""Keeping connections to the server's Unix socket open between calls.

No request is sent on one that the server has closed, or is about to. So a call that fails means
what it would on a new connection, and keeping them adds no retry.

None is kept over TLS, where a server that stops would wait for an idle client to confirm the close.
"""

import os
import select
import time
from collections import deque
from http.client import HTTPConnection
from typing import NamedTuple

from headway.model.access import KEEP_ALIVE_SECONDS

IDLE_SECONDS = KEEP_ALIVE_SECONDS / 2
MOST_IDLE = 8


class Ends(NamedTuple):
    """What a connection joins: one process, and one socket file, which each server makes anew.

    A forked child must not use its parent's connection, and no job must go to a server whose state
    folder has been deleted.
    """

    pid: int
    inode: int

    @classmethod
    def now(cls, socket_path: str) -> "Ends":
        return cls(os.getpid(), os.stat(socket_path).st_ino)


class _Idle(NamedTuple):
    connection: HTTPConnection
    ends: Ends
    expires: float

    def is_open(self) -> bool:
        poller = select.poll()
        poller.register(self.connection.sock, select.POLLIN)
        return not poller.poll(0)  # All that a server can send unasked is the connection's end.


class IdleConnections:
    """Any thread may use it. It takes no lock, so a signal handler or a forked child may too."""

    def __init__(self) -> None:
        self._idle: deque[_Idle] = deque()

    def take(self, ends: Ends) -> HTTPConnection | None:
        """A connection that was lately used between these ends, for one caller alone."""
        while idle := self._pop():
            if idle.ends == ends and time.monotonic() < idle.expires and idle.is_open():
                return idle.connection
            idle.connection.close()
        return None

    def put(self, connection: HTTPConnection, ends: Ends) -> None:
        """Keep a connection whose last answer has been read to its end."""
        if len(self._idle) < MOST_IDLE:
            self._idle.append(_Idle(connection, ends, time.monotonic() + IDLE_SECONDS))
        else:
            connection.close()

    def close(self) -> None:
        while idle := self._pop():
            idle.connection.close()

    __del__ = close

    def _pop(self) -> _Idle | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
