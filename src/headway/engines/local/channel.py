"""The worker's end of the local engine. It reconnects for as long as the state folder exists."""

import select
import socket
from math import inf

from headway.engines.local.network import LocalNetwork
from headway.model.errors import HeadwayError, UnavailableError
from headway.model.home import Home, is_deleted, socket_address
from headway.model.options import ClusterOptions
from headway.worker.polling.framed_socket import FramedSocket

RETRY_SECONDS = 0.1


class LocalChannel:
    def __init__(self, home: Home, lock: int) -> None:
        """`lock` is the descriptor of the worker's lock file."""
        self._home = home
        self._lock = lock
        self._socket: FramedSocket | None = None
        self._retry_at = 0.0
        self.failure: HeadwayError | None = None

    def attach(self, poller: select.epoll) -> None:
        self._poller = poller

    def next_wake(self) -> float:
        return inf if self._socket else self._retry_at

    def network(self) -> LocalNetwork:
        return LocalNetwork(self._home)

    def address(self) -> str:
        """The cluster's `--host`. Without a cluster, there are no other workers."""
        cluster = self._home.read(self._home.cluster, ClusterOptions)
        return cluster.host if cluster else ""

    def exchange(self, ready: list[int], now: float) -> list[bytes | None]:
        if self._socket is None:
            if now >= self._retry_at:
                self._retry_at = now + RETRY_SECONDS
                self._connect()
            return []
        if self._socket.descriptor not in ready:
            return []
        if (frames := self._socket.receive()) is None:
            self.close()
            return [None]
        return [*frames]

    def send(self, frame: bytes) -> None:
        if self._socket:
            self._socket.send(frame)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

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
        self._socket = FramedSocket(connection, self._poller)
