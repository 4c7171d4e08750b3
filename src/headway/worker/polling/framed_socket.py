"""Frames over a Unix socket, with no call that waits: a stalled peer must never stall a worker."""

import select
import socket
from contextlib import suppress

from headway.model.framing import Unpacker, pack

_READ_BYTES = 1 << 18


class FramedSocket:
    def __init__(self, connection: socket.socket, poller: select.epoll) -> None:
        connection.setblocking(False)
        poller.register(connection, select.EPOLLIN)
        self.descriptor = connection.fileno()
        self._socket = connection
        self._poller = poller
        self._unpacker = Unpacker()
        self._unsent = bytearray()
        self._congested = False

    def send(self, frame: bytes) -> None:
        self._unsent += pack(frame)
        self._flush()

    def receive(self) -> list[bytes] | None:
        """The frames that have arrived, or None if the peer has gone. Call it when ready."""
        self._flush()
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            return None
        return self._unpacker.feed(data) if data else None

    def wait_until_closed(self, seconds: float) -> None:
        """The one call that waits: for the peer to go, ignoring what it says meanwhile."""
        with suppress(OSError):
            self._socket.settimeout(max(seconds, 0.0))
            self._socket.sendall(self._unsent)
            while self._socket.recv(_READ_BYTES):
                pass

    def close(self) -> None:
        self._poller.unregister(self._socket)
        self._socket.close()

    def _flush(self) -> None:
        try:
            while self._unsent:
                sent = self._socket.send(self._unsent)
                del self._unsent[:sent]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The next read finds the connection closed.
        congested = bool(self._unsent)
        if congested != self._congested:
            self._congested = congested
            events = select.EPOLLIN | select.EPOLLOUT if congested else select.EPOLLIN
            self._poller.modify(self._socket, events)
