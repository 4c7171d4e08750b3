"""All that Headway asks of Dask beyond its documented interface. `versions` has the tested range.

Frames go down by a call to the scheduler, which puts them on each worker's stream. They come up as
events of one topic. Joins and exits are events of the same topic, so the server sees all in order.
A *peer* is the name of a Dask worker, which is new for each connection.

Files go by a call that the scheduler and every worker answer. The scheduler passes one that is
meant for a worker down that worker's stream, and the worker calls back with its answer.
"""

import asyncio
import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import dask.config
from distributed import Client, Scheduler, SchedulerPlugin, Security, Worker

from headway.engines.dask import versions, wire
from headway.engines.dask.file_hub import FileHub
from headway.files.protocol import ANSWER_SECONDS, Handler
from headway.model.messages import SILENCE_SECONDS

TOPIC = "headway"
JOINED = "joined"
FRAME = "frame"
LEFT = "left"
CLOSE_SECONDS = 2.0

_DELIVER = "headway-frame"
_RELAY = "headway-request"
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
    # What a user has set up for a Dask of their own is not meant for this one.
    "scheduler.preload": [],
    "worker.preload": [],
    "client.preload": [],
    "scheduler.idle-timeout": None,
    "scheduler.contact-address": None,
    "scheduler.worker-ttl": "5m",
    "scheduler.blocked-handlers": [],
    "worker.lifetime.duration": None,
}


def configure() -> None:
    dask.config.set({f"distributed.{name}": value for name, value in _SETTINGS.items()})
    # Dask logs a traceback for each connection that is lost, which here is no fault.
    for name in ("distributed", "tornado", "tornado.application"):
        logger = logging.getLogger(name)
        logger.handlers = [logging.NullHandler()]
        logger.propagate = False
    warnings.filterwarnings("ignore", module="distributed")


def security(certificate: str, key: str) -> Security:
    """Mutual TLS, from the texts of two PEM files. Whoever has the one certificate is a member."""
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=certificate,
        tls_min_version=None,
        **{f"tls_{role}_cert": certificate for role in roles},
        **{f"tls_{role}_key": key for role in roles},
    )


class OneTimeClient(Client):
    async def _reconnect(self) -> None:
        """Never reconnect: Dask would find a new scheduler, and silently lose the subscription."""
        self.scheduler_comm = None


class QuietScheduler(Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Start none. Even without a dashboard, Dask would serve its logs to anyone over HTTP."""


class QuietWorker(Worker):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Start none. Even without a dashboard, Dask would serve its logs to anyone over HTTP."""

    async def close(self, *_: Any, **options: Any) -> Any:
        """Close quickly. If it takes long, as over a cut link, Dask may end the whole process."""
        return await super().close(**{**options, "timeout": CLOSE_SECONDS, "executor_wait": False})

    def listen_for_frames(self, receive: Callable[[bytes], None]) -> None:
        """Pass each frame to `receive`, which must not raise: that would close the worker."""
        self.stream_handlers[_DELIVER] = lambda frame: receive(bytes(frame))

    def serve_files(self, handler: Handler) -> None:
        tasks: set[asyncio.Task[None]] = set()

        async def answer(message: bytes, data: bytes, peer: str) -> dict[str, Any]:
            if peer != self.name:  # On another network, another worker may have the same address.
                return wire.NO_ANSWER
            return await wire.serve(handler, message, data)

        async def call_back(id: int, message: bytes) -> None:
            with suppress(Exception):
                reply = await answer(message, b"", self.name)
                await self.scheduler.headway_answer(id=id, **reply)

        def on_relayed_call(id: int, message: bytes) -> None:
            task = asyncio.create_task(call_back(id, message))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

        self.handlers["headway_files"] = answer
        self.stream_handlers[_RELAY] = on_relayed_call

    def send_frame(self, frame: bytes) -> None:
        self.log_event(TOPIC, (FRAME, self.name, frame))


class Relay(SchedulerPlugin):
    """The scheduler's plugin, which passes on frames and calls for files."""

    name = "headway"

    def __init__(self, hub: FileHub) -> None:
        self._hub = hub
        self._peers: dict[str, str] = {}
        """The name of each Dask worker, by its address."""
        self._relayed_calls: dict[int, tuple[str, asyncio.Future[dict[str, Any]]]] = {}
        self._ids = count()

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        scheduler.handlers["headway_versions"] = lambda: versions.own()
        scheduler.handlers["headway_attach"] = self._attach
        scheduler.handlers["headway_send"] = self._send
        scheduler.handlers["headway_files"] = self._files
        scheduler.handlers["headway_answer"] = self._answer

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._peers[worker] = str(scheduler.workers[worker].name)
        scheduler.log_event(TOPIC, (JOINED, self._peers[worker], b""))

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        if peer := self._peers.pop(worker, None):
            scheduler.log_event(TOPIC, (LEFT, peer, b""))
            self._hub.forget(peer)
            for asked, answer in self._relayed_calls.values():
                if asked == peer and not answer.done():
                    answer.set_result(wire.NO_ANSWER)

    def _attach(self, client: str) -> None:
        self._scheduler.subscribe_topic(TOPIC, client)
        for peer in self._peers.values():
            self._scheduler.log_event(TOPIC, (JOINED, peer, b""))

    def _send(self, client: str, frames: Sequence[tuple[str, bytes]]) -> bool:
        """Put frames on their workers' streams. Returns whether events still reach the client."""
        scheduler = self._scheduler
        for peer, frame in frames:
            if (address := scheduler.aliases.get(peer)) in scheduler.stream_comms:
                scheduler.worker_send(address, {"op": _DELIVER, "frame": frame})
        return client in scheduler.clients

    async def _files(self, message: bytes, data: bytes, peer: str) -> dict[str, Any]:
        if not peer:
            return await wire.serve(self._hub.answer, message, data)
        if (address := self._scheduler.aliases.get(peer)) not in self._scheduler.stream_comms:
            return wire.NO_ANSWER
        answer: asyncio.Future[dict[str, Any]] = asyncio.Future()
        id = next(self._ids)
        self._relayed_calls[id] = (peer, answer)
        self._scheduler.worker_send(address, {"op": _RELAY, "id": id, "message": message})
        try:
            return await asyncio.wait_for(answer, ANSWER_SECONDS)
        except TimeoutError:
            return wire.NO_ANSWER
        finally:
            del self._relayed_calls[id]

    def _answer(self, id: int, message: bytes, data: Any) -> None:
        if id in self._relayed_calls:
            _, answer = self._relayed_calls[id]
            if not answer.done():
                answer.set_result({"message": message, "data": data})
