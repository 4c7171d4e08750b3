"""The helper's life: answering requests on a socket in its folder, and ending when it is idle."""

import asyncio
import json
import logging
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .protocol import LOG_SUFFIX, SOCKET, ClusterError, Settings

try:
    from .pilots import Pilot, Pilots
    from .scaling import cancel_leftover_jobs
except ImportError as error:
    sys.exit(f"{sys.executable} lacks Dask ({error}). Set the site's python to one that has it.")

ANSWER_SECONDS = 20.0
"""How long a request waits for the cluster, before it is answered from what is known."""
ENDING_SECONDS = 40.0
OWN_POLL_SECONDS = 1.0
"""How often a cluster that was made here is looked at while a pilot waits for it."""
QUIET_POLL_SECONDS = 300.0
"""How often a user's own cluster is looked at while no pilot waits for it."""
EMPTY_SECONDS = 15.0
"""A helper without pilots ends when no server has asked anything for so long."""
ENDED_SECONDS = 600.0
"""The same, if all its pilots have ended. A server is waited for, to hear how."""
ABANDONED_SECONDS = 3600.0
"""The same, whatever its pilots do, unless they would die with it."""

logger = logging.getLogger(__name__)


class Helper:
    def __init__(self, settings: Settings, keys: dict[str, str]) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._wakeup = asyncio.Event()
        self._reconciled = asyncio.Condition()
        self._started_rounds = 0
        self._finished_rounds = 0
        self._last_round = time.monotonic()
        self._requests: set[asyncio.Task[Any]] = set()
        self._last_request = time.monotonic()
        self._is_closing = asyncio.Event()
        self._is_closed = asyncio.Event()
        self._pilots = Pilots(settings, keys, self._wake)

    async def run(self) -> None:
        self._loop.add_signal_handler(signal.SIGTERM, self._is_closing.set)
        await cancel_leftover_jobs()
        server = await asyncio.start_unix_server(self._on_connection, SOCKET)
        rounds = asyncio.create_task(self._reconcile_loop())
        await self._is_closing.wait()
        server.close()
        with suppress(Exception):
            await asyncio.wait_for(rounds, ANSWER_SECONDS)
        try:
            await self._pilots.close()
        except Exception:
            logger.exception("The cluster did not close.")
            await cancel_leftover_jobs()
        _remove_own_files()
        self._is_closed.set()
        if self._requests:
            await asyncio.wait(self._requests, timeout=1)

    def _wake(self) -> None:
        """Dask calls this from a thread of its own."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._wakeup.set)

    async def _reconcile_loop(self) -> None:
        closing = asyncio.create_task(self._is_closing.wait())
        while not self._is_closing.is_set():
            self._wakeup.clear()
            self._started_rounds += 1
            self._last_round = time.monotonic()
            await self._pilots.reconcile()
            async with self._reconciled:
                self._finished_rounds += 1
                self._reconciled.notify_all()
            wakeup = asyncio.create_task(self._wakeup.wait())
            await asyncio.wait(
                [wakeup, closing],
                timeout=min(self._pause(), max(self._patience_left(), OWN_POLL_SECONDS)),
                return_when=asyncio.FIRST_COMPLETED,
            )
            wakeup.cancel()
            if self._patience_left() <= 0:
                self._is_closing.set()

    def _pause(self) -> float:
        """How long the cluster is left alone, unless a task ends or a request needs it."""
        poll = self._settings["poll"]
        if self._settings["cluster"]:
            return OWN_POLL_SECONDS if self._pilots.queued else poll
        return poll if self._pilots.queued else max(poll, QUIET_POLL_SECONDS)

    def _patience_left(self) -> float:
        """For how much longer the helper stays without a request."""
        pilots = self._pilots.by_tag.values()
        if self._requests or (self._settings["cluster"] and any(x.is_running for x in pilots)):
            return ABANDONED_SECONDS
        if not pilots:
            patience = EMPTY_SECONDS
        elif all(pilot.is_gone for pilot in pilots):
            patience = ENDED_SECONDS + self._settings["poll"]
        else:
            patience = ABANDONED_SECONDS + self._settings["poll"]
        return self._last_request + patience - time.monotonic()

    async def _until(self, condition: Callable[[], object], seconds: float) -> None:
        async def wait() -> None:
            async with self._reconciled:
                await self._reconciled.wait_for(condition)

        await asyncio.wait([task := asyncio.create_task(wait())], timeout=seconds)
        task.cancel()

    async def _reconcile_now(self) -> None:
        started = self._started_rounds
        self._wakeup.set()
        await self._until(lambda: self._finished_rounds > started, ANSWER_SECONDS)

    async def _on_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = asyncio.current_task()
        assert task
        self._requests.add(task)
        try:
            request = json.loads(await reader.read())
            if self._is_closing.is_set():
                return  # It will go to the next helper.
            operation = getattr(self, f"on_{request['operation']}")
            try:
                answer = await operation(**request["arguments"])
            except ClusterError as error:
                answer = {"error": str(error)}
            # The last answer waits, so that nothing is left once the server has it.
            if not self._pilots.by_tag and self._requests == {task}:
                self._is_closing.set()
                await self._is_closed.wait()
            writer.write(f"{json.dumps(answer)}\n".encode())
            await writer.drain()
        finally:
            writer.close()
            self._requests.discard(task)
            self._last_request = time.monotonic()

    async def _first_round(self) -> None:
        """Until it is over, the pilots of an earlier helper are not known."""
        await self._until(lambda: self._finished_rounds, ANSWER_SECONDS)

    async def on_list(self) -> dict[str, Any]:
        if time.monotonic() >= self._last_round + self._settings["poll"]:
            await self._reconcile_now()
        await self._first_round()
        pilots = self._pilots
        if pilots.problem:
            raise ClusterError(pilots.problem)
        return {
            "pilots": {tag: pilots.report(pilot) for tag, pilot in pilots.by_tag.items()},
            "slurm_jobs": pilots.scaler.waiting_slurm_jobs() if pilots.scaler else [],
        }

    async def on_fail_jobs(self, failures: dict[str, str]) -> dict[str, Any]:
        """End the pilots that wait for these batch jobs, each given with its cause. Then list."""
        if scaler := self._pilots.scaler:
            scaler.failures = failures
            await self._reconcile_now()
        return await self.on_list()

    async def on_submit(self, tag: str, folder: str) -> dict[str, Any]:
        """Queue a pilot. A refusal means that it has not been sent, and never will be."""
        pilot = self._pilots.by_tag.setdefault(tag, Pilot(tag, folder))
        await self._reconcile_now()
        if pilot.ending and not pilot.address:
            self._pilots.by_tag.pop(tag, None)
            return {"refusal": pilot.ending}
        return {}

    async def on_cancel(self, tag: str) -> dict[str, Any]:
        await self._first_round()
        if pilot := self._pilots.by_tag.get(tag):
            pilot.is_wanted = False
            await self._reconcile_now()
        if self._pilots.problem and not (pilot and pilot.ending):
            raise ClusterError(self._pilots.problem)
        return {}

    async def on_clear(self, tag: str) -> dict[str, Any]:
        """Wait for a pilot to be gone, and forget it."""
        await self._first_round()
        if pilot := self._pilots.by_tag.get(tag):
            pilot.is_wanted = False
            if not pilot.is_gone:
                self._wakeup.set()
            await self._until(lambda: pilot.is_gone or self._pilots.problem, ENDING_SECONDS)
            if pilot.is_gone:
                await self._pilots.forget(pilot)
        return {"log": pilot.log if pilot else ""}


def _remove_own_files() -> None:
    """The log goes last, since it is the lock. One that has something to say stays."""
    folder = os.getcwd()
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        if not os.path.getsize(log := folder + LOG_SUFFIX):
            os.unlink(log)


async def _serve(settings: Settings, keys: dict[str, str]) -> None:
    await Helper(settings, keys).run()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%F %T")
    start = json.load(sys.stdin)
    os.set_inheritable(start["lock"], False)
    asyncio.run(_serve(start["settings"], start["keys"]))
