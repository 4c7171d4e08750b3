"""The worker's end of the local engine. It reconnects for as long as the state folder exists."""

import select
import socket
from math import inf

from headway.engines.local.framing import Unpacker, pack
from headway.model.errors import HeadwayError, UnavailableError
from headway.model.home import Home, is_deleted, socket_address

RETRY_SECONDS = 0.1
_READ_BYTES = 1 << 18


class LocalChannel:
    def __init__(self, home: Home, lock: int) -> None:
        """`lock` is the descriptor of the worker's lock file."""
        self._home = home
        self._lock = lock
        self._socket: socket.socket | None = None
        self._unpacker = Unpacker()
        self._unsent = bytearray()
        self._congested = False
        self._retry_at = 0.0
        self.failure: HeadwayError | None = None

    def attach(self, poller: select.epoll) -> None:
        self._poller = poller

    def next_wake(self) -> float:
        return inf if self._socket else self._retry_at

    def exchange(self, ready: bool, now: float) -> list[bytes | None]:
        if self._socket is None:
            if now >= self._retry_at:
                self._retry_at = now + RETRY_SECONDS
                self._connect()
            return []
        if not ready:
            return []
        self._flush()
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if data:
            return [*self._unpacker.feed(data)]
        self._poller.unregister(self._socket)
        self._socket.close()
        self._socket = None
        return [None]

    def send(self, frame: bytes) -> None:
        if self._socket:
            self._unsent += pack(frame)
            self._flush()

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _flush(self) -> None:
        """Send what the socket will take. A stalled server must never stall the worker."""
        assert self._socket
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The next read finds the connection closed.
        if self._congested != bool(self._unsent):
            self._congested = not self._congested
            self._poller.modify(self._socket, select.EPOLLIN | select.EPOLLOUT * self._congested)

    def _connect(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with socket_address(self._home.engine_socket) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            if is_deleted(self._home.worker_lock, self._lock):
                self.failure = UnavailableError("The state folder was deleted.")
            return
        self._socket, self._unpacker, self._congested = connection, Unpacker(), False
        self._unsent.clear()
        self._poller.register(connection, select.EPOLLIN)
