"""The server's end of the local engine."""

import asyncio
import os
from contextlib import suppress
from itertools import count

from headway.engines import Listener
from headway.engines.local.sockets import listen
from headway.model.framing import Unpacker, pack
from headway.model.home import Home

_READ_BYTES = 1 << 18


class LocalEngine:
    def __init__(self, home: Home) -> None:
        self._path = home.engine_socket
        self._numbers = count(1)
        self._writers: dict[str, asyncio.StreamWriter] = {}

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        self._server = await asyncio.start_unix_server(self._serve, sock=listen(self._path))

    def send(self, peer: str, frame: bytes) -> None:
        if (writer := self._writers.get(peer)) and not writer.is_closing():
            writer.write(pack(frame))

    async def stop(self) -> None:
        self._server.close()
        for writer in self._writers.values():
            writer.close()
        with suppress(OSError):
            os.unlink(self._path)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = f"local-{next(self._numbers)}"
        unpacker = Unpacker()
        self._writers[peer] = writer
        self._listener.joined(peer, self)
        with suppress(ConnectionError, asyncio.CancelledError):
            while data := await reader.read(_READ_BYTES):
                for frame in unpacker.feed(data):
                    self._listener.received(peer, frame)
        self._writers.pop(peer).close()
        self._listener.left(peer)
