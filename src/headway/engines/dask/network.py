"""How a worker calls other holders of files, over Dask.

A peer is called directly. One that cannot be reached that way, as behind a firewall, is called
through the Dask scheduler, to which every worker has opened a connection.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from headway.files.protocol import Handler, Peer, Reply, Request

if TYPE_CHECKING:
    from distributed import Security
    from distributed.core import ConnectionPool

RELAY_SECONDS = 300.0
"""After a peer could not be reached directly, calls to it are relayed for this long."""


class DaskNetwork:
    def __init__(self, loop: asyncio.AbstractEventLoop, scheduler: str) -> None:
        self.loop = loop
        self.identity = ("", "")
        self.handler: Handler | None = None
        self.on_connected: Callable[[], None] = lambda: None
        self.scheduler = scheduler
        self._pool: ConnectionPool | None = None
        self._relay_until: dict[str, float] = {}

    def serve(self, handler: Handler, on_connected: Callable[[], None]) -> None:
        self.handler = handler
        self.on_connected = on_connected

    async def open(self, security: "Security") -> None:
        from distributed.core import ConnectionPool

        from headway.engines.dask.wire import CONNECT_SECONDS

        arguments = security.get_connection_args("worker")
        self._pool = await ConnectionPool(
            connection_args=arguments,
            timeout=CONNECT_SECONDS,
            serializers=["dask"],
            deserializers=["dask", "msgpack"],
        )

    async def call(self, peer: Peer, request: Request, data: bytes = b"") -> Reply:
        if self._pool is None:
            raise ConnectionError("Dask has not started yet")
        from headway.engines.dask import wire

        now = time.monotonic()
        self._relay_until = {
            name: until for name, until in self._relay_until.items() if now < until
        }
        if peer.name and peer.name not in self._relay_until:
            with suppress(OSError):
                return await wire.call(self._pool, peer.address, peer.name, request, data)
            self._relay_until[peer.name] = now + RELAY_SECONDS
        return await wire.call(self._pool, self.scheduler, peer.name, request, data)
