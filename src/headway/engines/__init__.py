"""An engine carries byte frames between the server and each worker, and says who joined or left.

An engine may lose, delay or repeat frames: `headway.runtime.sessions` copes with that.

    local/   a Unix socket, for the server's own worker
    dask/    Dask `distributed`, for workers on other machines
"""

from typing import Protocol


class Listener(Protocol):
    """The server, as an engine sees it. A peer names one connection, and is never used again."""

    def joined(self, peer: str, engine: "Engine") -> None: ...

    def received(self, peer: str, frame: bytes) -> None: ...

    def left(self, peer: str, engine_down: bool = False) -> None: ...


class Engine(Protocol):
    async def start(self, listener: Listener) -> None: ...

    def send(self, peer: str, frame: bytes) -> None: ...

    async def stop(self) -> None: ...
