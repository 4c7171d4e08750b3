"""Headway's own kinds of Dask scheduler, worker and client, and their settings.

With `lockdown` and `relay`, this is all that relies on what Dask does not document. `versions` has
the tested range, and `relay` says how frames and files travel.
"""

import asyncio
import logging
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import headway.engines.dask.default_settings  # noqa: F401 (it must come before `distributed`)

# isort: split
import dask.config
from distributed import Client, Scheduler, Worker
from distributed.comm.core import Comm
from distributed.scheduler import heartbeat_interval

from headway.engines.dask import lockdown, wire
from headway.engines.dask.lockdown import SERVER, CallRefusedError, Handlers, StreamHandlers
from headway.engines.dask.tickets import ticket_of
from headway.files.permits import NOT_PERMITTED, Permit, PermitCache, is_for_peers
from headway.files.protocol import Handler, Reply, Request
from headway.model.messages import SILENCE_SECONDS

TOPIC = "headway"
# The kinds of event on that topic.
JOINED = "joined"
FRAME = "frame"
LEFT = "left"
ASKS_PERMITS = "asks-permits"
# The messages on a worker's stream.
DELIVER = "headway-frame"
RELAY = "headway-request"
REVOKED = "headway-revoked"

CLOSE_SECONDS = 2.0

_SETTINGS = {
    # A link that is cut counts as lost no sooner than a worker that is silent.
    "comm.timeouts.tcp": f"{SILENCE_SECONDS:.0f}s",
    "comm.compression": False,
    # The next settings keep an idle process idle, and its memory flat.
    "admin.low-level-log-length": 10,
    "admin.tick.interval": "1s",
    "admin.system-monitor.interval": "5s",
    "worker.profile.enabled": False,
    "diagnostics.nvml": False,
    "scheduler.work-stealing": False,
    "scheduler.active-memory-manager.start": False,
    "scheduler.http.routes": [],
    "worker.http.routes": [],
}


def configure() -> None:
    lockdown.forbid_unpickling()
    dask.config.set({f"distributed.{name}": value for name, value in _SETTINGS.items()})
    # Dask logs a traceback for each connection that is lost, which here is no fault.
    for name in ("distributed", "tornado", "tornado.application"):
        logger = logging.getLogger(name)
        logger.handlers = [logging.NullHandler()]
        logger.propagate = False
    warnings.filterwarnings("ignore", module="distributed")


class OneTimeClient(Client):
    _default_event_handlers = {}  # noqa: RUF012 (Dask's would unpickle warnings)

    def __init__(self, address: str, **options: Any) -> None:
        super().__init__(address, extensions={}, **options)  # type: ignore[no-untyped-call]
        self._stream_handlers: Any = StreamHandlers(event=self._handle_event)

    async def _reconnect(self) -> None:
        """Never reconnect: Dask would find a new scheduler, and silently lose the subscription."""
        self.scheduler_comm = None


class QuietScheduler(Scheduler):
    """It has no handlers until a `Relay` takes it over."""

    on_frame: Callable[[str, bytes], None]
    """Called with the address of a worker, and a frame from its stream."""

    def __init__(self, **options: Any) -> None:
        super().__init__(dashboard=False, extensions={}, **options)
        self.handlers = Handlers({})
        self.stream_handlers = StreamHandlers()

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Start none. Even without a dashboard, Dask would serve its logs to anyone over HTTP."""

    def connections(self) -> list[Comm]:
        return [*self._comms]

    async def add_plain_worker(self, comm: Comm, name: str, address: str) -> None:
        """Register a worker, and read its stream. Nothing else that it says of itself is used.

        Dask would connect to a nanny that it names, and fail later on details of the wrong type.
        """
        await self.add_worker(
            comm,
            address=address,
            name=name,
            server_id=name,
            stimulus_id=name,
            status="running",
            now=time.time(),
            nthreads=1,
            memory_limit=0,
            nanny="",
            local_directory="",
            resources={},
            metrics={},
            services={},
            versions={},
            extra={},
        )

    def heartbeat_worker(self, *, address: str, **_: Any) -> dict[str, Any]:
        if (worker := self.workers.get(address)) is None:
            return {"status": "missing"}
        worker.last_seen = now = time.time()
        interval = heartbeat_interval(len(self.workers))
        return {"status": "OK", "time": now, "heartbeat-interval": interval}

    async def handle_stream(self, comm: Comm, extra: dict[str, Any] | None = None) -> None:
        """Take frames from a stream, and nothing else. Dask would let a message name its sender."""
        address = (extra or {}).get("worker", "")
        try:
            with suppress(OSError):
                while True:
                    for message in await comm.read():
                        if message["op"] == "close-stream":
                            return
                        if message["op"] == DELIVER and isinstance(message["frame"], bytes):
                            self.on_frame(address, message["frame"])
                    await asyncio.sleep(0)  # A read of what has come already does not yield.
        finally:
            await comm.close()


class QuietWorker(Worker):
    """It takes frames from the scheduler, and lets other workers read what they are permitted."""

    def __init__(
        self, address: str, receive: Callable[[bytes], None], files: Handler | None, **options: Any
    ) -> None:
        """`receive` gets each frame, and must not raise: that would close the worker."""
        super().__init__(address, dashboard=False, extensions={}, **options)
        self._serve_files = files
        self._permits = PermitCache(self._fetch_permit)
        self._revoked_tickets: set[str] = set()
        self._relayed_calls: set[asyncio.Task[None]] = set()
        self.handlers = Handlers({"headway_files": self._on_call})
        self.stream_handlers = StreamHandlers(
            {
                "close": self.close,
                DELIVER: lambda frame: receive(bytes(frame)),
                RELAY: self._on_relayed_call,
                REVOKED: lambda ticket: self._revoked_tickets.add(ticket),
            }
        )

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Start none. Even without a dashboard, Dask would serve its logs to anyone over HTTP."""

    async def close(self, *_: Any, **options: Any) -> Any:
        """Close quickly. If it takes long, as over a cut link, Dask may end the whole process."""
        return await super().close(**{**options, "timeout": CLOSE_SECONDS, "executor_wait": False})

    def send_frame(self, frame: bytes) -> None:
        self.batched_send({"op": DELIVER, "frame": frame})

    async def _on_call(
        self, comm: Comm, message: bytes, data: Any, caller: str, peer: str
    ) -> dict[str, Any]:
        if ticket_of(caller) != lockdown.holder_of(comm):
            raise CallRefusedError
        if peer != self.name:  # On another network, another worker may have the same address.
            return wire.NO_ANSWER
        return await wire.serve(partial(self._answer, caller), message, b"")

    def _on_relayed_call(self, id: int, message: bytes, caller: str) -> None:
        async def call_back() -> None:
            with suppress(Exception):
                reply = await wire.serve(partial(self._answer, caller), message, b"")
                await self.scheduler.headway_answer(id=id, peer=self.name, answer=reply)

        task = asyncio.create_task(call_back())
        self._relayed_calls.add(task)
        task.add_done_callback(self._relayed_calls.discard)

    async def _answer(self, caller: str, request: Request, data: bytes) -> Reply:
        is_revoked = ticket_of(caller) in self._revoked_tickets
        if is_revoked or not (self._serve_files and is_for_peers(request)):
            return NOT_PERMITTED, b""
        if caller != SERVER and not await self._permits.find(caller, request):
            return NOT_PERMITTED, b""
        return await self._serve_files(request, data)

    async def _fetch_permit(self, caller: str, request: Request) -> list[Permit]:
        message = wire.pack(request, b"")["message"]
        return wire.decode_permits(
            await self.scheduler.headway_permit(caller=caller, message=message)
        )
