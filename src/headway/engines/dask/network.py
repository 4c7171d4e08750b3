"""How a worker calls other holders of files, over Dask.

A peer is called directly. One that cannot be reached that way, as behind a firewall, is called
through the Dask scheduler, to which every worker has opened a connection.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from headway.engines.dask.tickets import ticket_of
from headway.files.permits import is_sound_listing
from headway.files.protocol import Handler, ListFiles, Peer, Reply, Request
from headway.model.certificates import KeyPair

if TYPE_CHECKING:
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
        self._pools: tuple[ConnectionPool, ConnectionPool] | None = None
        """The connections to the scheduler, and those to peers."""
        self._relay_until: dict[str, float] = {}

    def serve(self, handler: Handler, on_connected: Callable[[], None]) -> None:
        self.handler = handler
        self.on_connected = on_connected

    async def open(self, own: KeyPair, scheduler: str, authority: str) -> None:
        """Call with these keys from now on. The other two are the certificates to trust."""
        old, self._pools = self._pools, (await _pool(own, scheduler), await _pool(own, authority))
        for pool in old or ():
            await pool.close()

    async def call(self, peer: Peer, request: Request, data: bytes = b"") -> Reply:
        answer, data = await self._call(peer, request, data)
        if peer.name and isinstance(request, ListFiles) and not is_sound_listing(request, answer):
            raise ConnectionError("The peer has listed what it was not asked for")
        return answer, data

    async def _call(self, peer: Peer, request: Request, data: bytes) -> Reply:
        if self._pools is None:
            raise ConnectionError("Dask has not started yet")
        from headway.engines.dask import lockdown, wire

        to_scheduler, to_peers = self._pools
        arguments = {**wire.pack(request, data), "caller": self.identity[0], "peer": peer.name}
        now = time.monotonic()
        self._relay_until = {
            name: until for name, until in self._relay_until.items() if now < until
        }
        if peer.name and peer.name not in self._relay_until:
            with suppress(OSError):
                return await wire.call(to_peers, peer.address, ticket_of(peer.name), **arguments)
            self._relay_until[peer.name] = now + RELAY_SECONDS
        return await wire.call(to_scheduler, self.scheduler, lockdown.SERVER, **arguments)


async def _pool(own: KeyPair, trusts: str) -> "ConnectionPool":
    from distributed import Security
    from distributed.core import ConnectionPool

    from headway.engines.dask.lockdown import MutualTls
    from headway.engines.dask.wire import CONNECT_SECONDS

    security: Security = MutualTls(own, trusts)
    arguments = security.get_connection_args("worker")
    pool: ConnectionPool = await ConnectionPool(connection_args=arguments, timeout=CONNECT_SECONDS)
    return pool
