"""The server's end of the Dask engine: a client of a Dask scheduler, which it keeps running."""

import asyncio
import importlib
import logging
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from headway.engines import Listener
from headway.engines.dask.keys import Keys
from headway.model.errors import UnavailableError
from headway.model.home import READY, Home
from headway.model.messages import HEARTBEAT_SECONDS

if TYPE_CHECKING:
    from distributed import Client

START_SECONDS = 60.0
ANSWER_SECONDS = 30.0
"""A Dask scheduler that takes longer is replaced, before any worker would count as silent."""
RETRY_SECONDS = 2.0

logger = logging.getLogger(__name__)


class DaskEngine:
    def __init__(self, home: Home, keys: Keys, address: str) -> None:
        self._home = home
        self._keys = keys
        self._address = address
        self._peers: set[str] = set()
        self._outbox: list[tuple[str, bytes]] = []
        self._outbox_filled = asyncio.Event()
        self._process: asyncio.subprocess.Process | None = None
        self._client: Client | None = None
        self._supervising: asyncio.Task[None] | None = None
        self.problem: str | None = None

    @property
    def pid(self) -> int | None:
        """The Dask scheduler's process id, while it serves."""
        return self._process.pid if self._process and self._client else None

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        try:
            await self._launch()
        except BaseException:
            await self._tear_down()
            raise
        self._supervising = asyncio.create_task(self._supervise())

    def send(self, peer: str, frame: bytes) -> None:
        self._outbox.append((peer, frame))
        self._outbox_filled.set()

    async def stop(self) -> None:
        if self._supervising:
            self._supervising.cancel()
            await asyncio.wait([self._supervising])
        await self._tear_down()

    async def _supervise(self) -> None:
        """Carry frames, and replace the Dask scheduler whenever it fails."""
        while True:
            await self._run_until_failure()
            logger.warning("The Dask scheduler has failed, and is being replaced.")
            while True:
                await self._tear_down()
                try:
                    await self._launch()
                    break
                except UnavailableError as error:
                    self.problem = str(error)
                    await asyncio.sleep(RETRY_SECONDS)
            self.problem = None

    async def _launch(self) -> None:
        try:
            async with asyncio.timeout(START_SECONDS):
                self._process = process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__package__}.scheduler",
                    self._home.path,
                    self._address,
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    start_new_session=True,
                )
                # Importing Dask takes a second, in which requests must still be answered.
                hooks = await asyncio.to_thread(importlib.import_module, f"{__package__}.hooks")
                assert process.stdout
                if (line := await process.stdout.readline()) != READY:
                    raise OSError(line.decode(errors="replace").strip() or "it was killed")
                self._client = await self._connect(hooks)
        except OSError as error:
            cause = str(error) or "it does not answer"
            raise UnavailableError(f"The Dask scheduler could not start: {cause}.") from None

    async def _connect(self, hooks: Any) -> "Client":
        def on_event(event: tuple[float, tuple[str, str, bytes]]) -> None:
            kind, peer, frame = event[1]
            if kind == hooks.FRAME and peer in self._peers:
                self._listener.received(peer, frame)
            elif kind == hooks.JOINED and peer not in self._peers and self._client is client:
                self._peers.add(peer)
                self._listener.joined(peer, self)
            elif kind == hooks.LEFT and peer in self._peers:
                self._peers.remove(peer)
                self._listener.left(peer)

        hooks.configure()
        security = hooks.security(self._keys.certificate, self._keys.key)
        client: Client = await hooks.OneTimeClient(
            self._address, security=security, asynchronous=True, set_as_default=False, timeout=10
        )
        client.subscribe_topic(hooks.TOPIC, on_event)
        return client

    async def _run_until_failure(self) -> None:
        """Return when frames can no longer pass."""
        assert self._process and self._client
        waits = (self._process.wait(), self._send_loop(self._client.scheduler, self._client.id))
        tasks = [asyncio.ensure_future(wait) for wait in waits]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _send_loop(self, scheduler: Any, client: str) -> None:
        """Send the outbox with one call at a time, since only such calls stay in order."""
        await asyncio.wait_for(scheduler.headway_attach(client=client), ANSWER_SECONDS)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._outbox_filled.wait()
            self._outbox_filled.clear()
            frames = self._outbox
            self._outbox = []
            async with asyncio.timeout(ANSWER_SECONDS):
                if not await scheduler.headway_send(client=client, frames=frames):
                    return

    async def _tear_down(self) -> None:
        client, self._client = self._client, None
        process, self._process = self._process, None
        while self._peers:
            self._listener.left(self._peers.pop(), engine_down=True)
        self._outbox.clear()
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if client:
            with suppress(Exception):
                await client.close(timeout=1)
