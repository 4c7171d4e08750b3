"""How the local worker reaches files. It can read the server's folders, so it answers itself.

Only what lies under another worker's root needs Dask, which is imported when that first happens.
"""

import asyncio
import threading
from collections.abc import Callable

from headway.engines.dask.network import DaskNetwork
from headway.files.protocol import (
    Announce,
    Answer,
    FileError,
    Handler,
    Locate,
    Peer,
    Reply,
    Request,
)
from headway.model.errors import UnavailableError
from headway.model.home import Home
from headway.model.options import ClusterOptions


class LocalNetwork:
    identity = ("", "")

    def __init__(self, home: Home) -> None:
        self._home = home
        self._dask: dict[str, DaskNetwork] = {}
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, name="files", daemon=True).start()

    def serve(self, handler: Handler, on_connected: Callable[[], None]) -> None:
        self._handler = handler

    async def call(self, peer: Peer, request: Request, data: bytes = b"") -> Reply:
        if peer.name or (isinstance(request, Locate) and request.root):
            try:
                network = await self._dask_network()
            except ImportError as error:
                raise FileError(
                    f"Dask cannot be loaded ({error}). If Headway's installation has been "
                    "replaced, run `headway server stop`, and submit the job again"
                ) from None
            except UnavailableError as error:
                raise FileError(str(error).removesuffix(".")) from None
            return await network.call(peer, request, data)
        if isinstance(request, Announce | Locate):
            return Answer(), b""
        return await self._handler(request, data)

    async def _dask_network(self) -> DaskNetwork:
        options = self._home.read(self._home.cluster, ClusterOptions)
        if not (options and options.running):
            raise ConnectionError("There is no cluster")
        if options.address not in self._dask:
            from headway.engines.dask import hooks
            from headway.engines.dask.keys import Keys

            hooks.configure()
            keys = Keys(self._home)
            network = DaskNetwork(self.loop, options.address)
            await network.open(
                keys.scheduler, keys.scheduler.certificate, keys.authority.certificate
            )
            self._dask = {options.address: network}
        return self._dask[options.address]
