"""Serving the application with uvicorn, inside a process that has its own ideas of when to stop."""

import asyncio
from contextlib import AbstractContextManager, nullcontext

import uvicorn

from headway.server.app import build_app
from headway.server.service import Service

_FINISH_REQUESTS_SECONDS = 2


class HttpServer(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(
            uvicorn.Config(
                build_app(service),
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=_FINISH_REQUESTS_SECONDS,
            )
        )
        self.finish = asyncio.Event()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def main_loop(self) -> None:
        # uvicorn's own wakes ten times a second, only to keep a Date header fresh.
        await self.finish.wait()
