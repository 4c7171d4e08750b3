"""The port on loopback at which the server's owner opens the web page, without TLS.

Whoever listens at that port gets the page's requests, and can serve a page that reads its storage.
So the port has a token of its own, which is valid only while one socket has listened without a
break. A server learns the token only together with that socket, and never from a file. When the
last process that has the socket ends, and the port is free for others, the token is worth nothing.
"""

import asyncio
from collections.abc import Callable
from hmac import compare_digest
from typing import TYPE_CHECKING, NamedTuple

from headway.model.errors import UnavailableError
from headway.model.home import Home
from headway.model.users import Caller
from headway.server.api import ui_port
from headway.server.services.users import UserService

if TYPE_CHECKING:
    from headway.server.api.http import HttpServer

HOSTS = (b"127.0.0.1", b"localhost", b"[::1]")


class _Serving(NamedTuple):
    port: ui_port.HeldPort
    number: int
    http: "HttpServer"
    task: asyncio.Task[None]


class UiListener:
    def __init__(self, home: Home, user_service: UserService) -> None:
        self.make_http: Callable[[], HttpServer]
        self._home = home
        self._user_service = user_service
        self._serving: _Serving | None = None
        self._changing = asyncio.Lock()

    def identify(self, token: bytes) -> Caller:
        if self._serving and compare_digest(token, self._serving.port.token.encode()):
            return self._user_service.admin
        return self._user_service.identify(token)

    async def resume(self) -> None:
        """Serve the port of an earlier server, if that has been held since."""
        async with self._changing:
            if not self._serving and (port := await asyncio.to_thread(ui_port.inherit, self._home)):
                self._serving = self._serve(port)

    async def open(self, number: int | None) -> str:
        """Returns the page's address, with its token. Another port gets another token."""
        async with self._changing:
            if self._serving is None or (number and number != self._serving.number):
                self._serving = await self._move_to(number)
            return f"http://127.0.0.1:{self._serving.number}/?token={self._serving.port.token}"

    async def revoke(self) -> None:
        """End the token, and free the port."""
        async with self._changing:
            await self._release()

    async def close(self) -> None:
        """Stop serving, and leave the port to its holder."""
        if serving := self._serving:
            serving.http.finish.set()
            await asyncio.wait([serving.task])
            serving.port.holder.close()

    async def _move_to(self, number: int | None) -> _Serving:
        listener = ui_port.listen_alone(number)
        await self._release()
        try:
            return self._serve(ui_port.start_holder(self._home, listener))
        except OSError as error:
            listener.close()
            raise UnavailableError(
                f"Cannot start the process that keeps the page's port: {error.strerror}."
            ) from None

    def _serve(self, port: ui_port.HeldPort) -> _Serving:
        http = self.make_http()
        task = asyncio.create_task(http.serve([port.listener]))
        return _Serving(port, port.listener.getsockname()[1], http, task)

    async def _release(self) -> None:
        """This waits for no request at the port, since the caller's own may be one of them."""
        ui_port.disown_holder(self._home)  # There may be one that never answered this server.
        if serving := self._serving:
            self._serving = None
            serving.http.finish.set()
            await asyncio.to_thread(ui_port.end_holder, serving.port)
