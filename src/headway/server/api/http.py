"""Serving the application with uvicorn, inside a process that has its own ideas of when to stop."""

import asyncio
from contextlib import AbstractContextManager, nullcontext

import uvicorn
from litestar.types import ASGIApp

from headway.model.access import KEEP_ALIVE_SECONDS

_FINISH_REQUESTS_SECONDS = 2


class HttpServer(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, certificate: str | None = None, key: str | None = None
    ) -> None:
        """With the paths of a certificate and its key, it speaks TLS."""
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                # By default it would use httptools if installed, which takes headers of any size.
                http="h11",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="error" if certificate else "warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_FINISH_REQUESTS_SECONDS,
                ssl_certfile=certificate,
                ssl_keyfile=key,
                ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
            )
        )
        self.finish = asyncio.Event()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def main_loop(self) -> None:
        # uvicorn's own wakes ten times a second, only to keep a Date header fresh.
        await self.finish.wait()
