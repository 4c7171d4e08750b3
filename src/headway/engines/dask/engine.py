"""The server's end of the Dask engine: a client of a Dask scheduler, which it keeps running."""

import asyncio
import importlib
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct, msgpack
from msgspec.structs import asdict

from headway.engines import Listener
from headway.engines.dask.keys import Keys
from headway.engines.dask.tickets import ticket_of
from headway.files.permits import Permit
from headway.model.errors import HeadwayError, UnavailableError
from headway.model.home import READY, Home
from headway.model.messages import HEARTBEAT_SECONDS

if TYPE_CHECKING:
    from distributed import Client

START_SECONDS = 60.0
ANSWER_SECONDS = 30.0
"""A Dask scheduler that takes longer is replaced, before any worker would count as silent."""
RETRY_SECONDS = 2.0

logger = logging.getLogger(__name__)


class _Outbox(Struct):
    """What the next call to the Dask scheduler will carry."""

    frames: list[tuple[str, bytes]] = []
    permits: list[tuple[int, bytes | None]] = []
    revoked: list[str] = []


class DaskEngine:
    def __init__(self, home: Home, keys: Keys, address: str) -> None:
        self._home = home
        self._keys = keys
        self._address = address
        self._peers: set[str] = set()
        self._expelled: set[str] = set()
        """The peers whose ticket is revoked, and whose exit has not been heard of yet."""
        self._outbox = _Outbox()
        self._outbox_filled = asyncio.Event()
        self._process: asyncio.subprocess.Process | None = None
        self._client: Client | None = None
        self._supervising: asyncio.Task[None] | None = None
        self.problem: str | None = None
        self.permits_of: Callable[[str], list[Permit] | None] = lambda _: None
        """Which files a peer may use now, or None if that is not known yet."""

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
        if peer not in self._expelled:
            self._outbox.frames.append((peer, frame))
            self._outbox_filled.set()

    def revoke(self, ticket: str) -> None:
        """Pass nothing more to or from a ticket's workers, and have their connections closed."""
        self._expelled.update(peer for peer in self._peers if ticket_of(peer) == ticket)
        self._outbox.revoked.append(ticket)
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
                    cause = line.decode(errors="replace").strip()
                    raise OSError(cause or f"it has ended, and {self._home.server_log} may say why")
                self._client = await self._connect(hooks)
        except OSError as error:
            cause = str(error) or "it does not answer"
            raise UnavailableError(f"The Dask scheduler could not start: {cause}.") from None

    async def _connect(self, hooks: Any) -> "Client":
        def on_event(event: tuple[float, tuple[str, str, Any]]) -> None:
            kind, peer, content = event[1]
            if kind == hooks.FRAME and peer in self._peers and peer not in self._expelled:
                self._listener.received(peer, content)
            elif kind == hooks.ASKS_PERMITS and self._client is client:
                self._answer_permits(peer, id=content)
            elif kind == hooks.JOINED and peer not in self._peers and self._client is client:
                self._peers.add(peer)
                self._listener.joined(peer, self)
            elif kind == hooks.LEFT and peer in self._peers:
                self._peers.remove(peer)
                self._expelled.discard(peer)
                self._listener.left(peer)

        from headway.engines.dask.lockdown import MutualTls

        hooks.configure()
        security = MutualTls(self._keys.scheduler, trusts=self._keys.scheduler.certificate)
        client: Client = await hooks.OneTimeClient(
            self._address, security=security, asynchronous=True, set_as_default=False, timeout=10
        )
        client.subscribe_topic(hooks.TOPIC, on_event)
        return client

    def _answer_permits(self, peer: str, id: int) -> None:
        encoded = None
        try:
            if peer not in self._expelled and (permits := self.permits_of(peer)) is not None:
                encoded = msgpack.encode(permits)
        except HeadwayError as error:
            logger.error("A worker must wait for its files. %s", error)
        except Exception:
            logger.exception("Internal error in finding which files a worker may use.")
        self._outbox.permits.append((id, encoded))
        self._outbox_filled.set()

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
            outbox, self._outbox = self._outbox, _Outbox()
            async with asyncio.timeout(ANSWER_SECONDS):
                if not await scheduler.headway_send(client=client, **asdict(outbox)):
                    return

    async def _tear_down(self) -> None:
        client, self._client = self._client, None
        process, self._process = self._process, None
        while self._peers:
            self._listener.left(self._peers.pop(), engine_down=True)
        self._expelled.clear()
        self._outbox = _Outbox()
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if client:
            with suppress(Exception):
                await client.close(timeout=1)
