"""The port on loopback at which the server's owner opens the web page, without TLS.

It has a token of its own, which ends with the server. So a page that is left open gives nothing of
worth to whoever takes the port next.
"""

import asyncio
import secrets
from collections.abc import Callable
from hmac import compare_digest
from typing import TYPE_CHECKING

from headway.engines.dask import addresses
from headway.model.errors import RefusedError
from headway.model.users import Caller
from headway.server.services.users import UserService

if TYPE_CHECKING:
    from headway.server.api.http import HttpServer

USUAL_PORT = 8788
HOSTS = (b"127.0.0.1", b"localhost", b"[::1]")


class UiListener:
    def __init__(self, user_service: UserService) -> None:
        self.make_http: Callable[[], HttpServer]
        self._user_service = user_service
        self._token = secrets.token_urlsafe(24)
        self._port = 0
        self._serving: tuple[HttpServer, asyncio.Task[None]] | None = None

    def identify(self, token: bytes) -> Caller:
        own = compare_digest(token, self._token.encode())
        return self._user_service.admin if own else self._user_service.identify(token)

    def open(self, port: int | None) -> str:
        """Returns the page's address, with its token."""
        if self._serving is None:
            socket = addresses.listen_at_either("127.0.0.1", port, USUAL_PORT)
            self._port, http = socket.getsockname()[1], self.make_http()
            self._serving = (http, asyncio.create_task(http.serve([socket])))
        elif port and port != self._port:
            raise RefusedError(f"The page is at port {self._port} until the server stops.")
        return f"http://127.0.0.1:{self._port}/?token={self._token}"

    async def close(self) -> None:
        if self._serving:
            self._serving[0].finish.set()
            await asyncio.wait([self._serving[1]])
