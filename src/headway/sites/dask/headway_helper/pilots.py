"""The queue of a site's pilots, and placing them on Dask's workers.

Requests only change what is wanted. `reconcile` brings the cluster into line, one call at a time.
A pilot starts on a worker that runs nothing, and its task is tied to that worker, so Dask never
runs it again elsewhere.
"""

import asyncio
import importlib.util
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import clusters
from .grants import DaskWorker, grant
from .protocol import GRANT_VARIABLE, ClusterError, SchedulerGoneError, Settings, describe
from .scaling import Scaler, SpecScaler, scaler_for

CALL_SECONDS = 10.0

logger = logging.getLogger(__name__)


def _load_by_value(name: str) -> Any:
    """Load a module under a name that cannot be imported, so that Dask pickles its code."""
    path = Path(__file__).with_name(f"{name}.py")
    spec = importlib.util.spec_from_file_location(f"headway-{name}", path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


on_worker = _load_by_value("on_worker")


@dataclass
class Pilot:
    tag: str
    folder: str = ""
    """Where its files wait until it starts."""
    address: str | None = None
    """Its Dask worker's, once it has been sent there."""
    task: Any = None
    is_wanted: bool = True
    ending: str | None = None
    """How it has ended, as a sentence."""
    log: str = ""
    is_gone: bool = False
    """Whether it has ended, and what was started for it has been removed."""

    @property
    def is_queued(self) -> bool:
        return not (self.address or self.ending)

    @property
    def is_running(self) -> bool:
        return bool(self.address) and not self.ending

    @property
    def lacks_task(self) -> bool:
        """Its task is done, or was let go with the connection that submitted it."""
        return self.task is None or bool(self.task.done())


class Pilots:
    def __init__(self, settings: Settings, keys: dict[str, str], wake: Callable[[], None]) -> None:
        """`wake` is called when there is a reason to reconcile before the next poll."""
        self.by_tag: dict[str, Pilot] = {}
        self.problem: str | None = None if settings["cluster"] else "Dask has yet to answer."
        """Why it is not known how the pilots are."""
        self.scaler: Scaler | None = None
        """It has the cluster that was made here, if there is one."""
        self._settings = settings
        self._keys = keys
        self._wake = wake
        self._client: Any = None
        self._present: set[str] = set()
        """The addresses of all workers. Those that have answered are in `_workers`."""
        self._workers: dict[str, DaskWorker] = {}
        self._unusable: str | None = None
        """Why some worker can take no pilot."""
        self._demand: Any = None

    @property
    def queued(self) -> list[Pilot]:
        return [pilot for pilot in self.by_tag.values() if pilot.is_queued]

    @property
    def _ends_used_workers(self) -> bool:
        """Whether each Dask worker is started for one pilot, and ended after it."""
        return isinstance(self.scaler, SpecScaler)

    def report(self, pilot: Pilot) -> tuple[str, str]:
        """A pilot's phase, and a sentence about it."""
        if pilot.is_gone:
            return "gone", pilot.ending or ""
        if not pilot.is_queued:
            return "running", ""
        if self._settings["cluster"]:
            return "queued", "It waits for its Dask worker to start."
        return "queued", "It waits for a Dask worker that runs nothing."

    async def reconcile(self) -> None:
        for pilot in self.queued:
            if not pilot.is_wanted:
                pilot.ending = "It was cancelled."
        try:
            if self._settings["cluster"] and not (self.scaler or self.queued):
                return
            await self._connect()
            idle = await self._survey()
            for pilot in [x for x in self.by_tag.values() if x.is_running]:
                await self._follow(pilot)
            await self._place(idle)
            await self._scale()
            self.problem = None
        except Exception as error:
            await self._on_failure(error)
        finally:
            for pilot in self.by_tag.values():
                pilot.is_gone = bool(pilot.ending)

    async def forget(self, pilot: Pilot) -> None:
        """Leave nothing on the cluster of a pilot that is gone."""
        self.by_tag.pop(pilot.tag, None)
        if pilot.address in self._workers and not self._ends_used_workers:
            await self._call(pilot.address, on_worker.release, pilot.tag)

    async def close(self) -> None:
        """Close a cluster that was made here. Pilots on a user's own cluster go on."""
        await self._disconnect()
        if self.scaler:
            await self.scaler.cluster.close()

    async def _connect(self) -> None:
        if self._settings["cluster"] and not self.scaler:
            cluster = await clusters.create(self._settings, self._keys)
            try:
                self.scaler = scaler_for(cluster, self._settings["name"].rpartition("-")[2])
            except ClusterError:
                await cluster.close()
                raise
        if self._client is not None and self._client.status != "running":
            await self._disconnect()
        if self._client is None:
            cluster = self.scaler.cluster if self.scaler else None
            self._client = await clusters.connect(self._settings, cluster)

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        self._workers.clear()
        self._demand = None
        for pilot in self.by_tag.values():
            pilot.task = None
        if client is not None:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), CALL_SECONDS)

    async def _on_failure(self, error: Exception) -> None:
        problem = f"Dask failed: {describe(error)}."
        if isinstance(error, ClusterError):
            problem = str(error)
        if problem != self.problem:
            logger.error("%s", problem, exc_info=error)
        for pilot in self.queued:
            pilot.ending = problem
        await self._disconnect()
        if isinstance(error, SchedulerGoneError):
            for pilot in self.by_tag.values():
                pilot.ending = pilot.ending or problem
            self.problem = None
        elif self.scaler or not self._settings["cluster"]:  # If not, no pilot can be running.
            self.problem = problem

    async def _survey(self) -> list[str]:
        """Learn of new workers and of pilots on them, and return the addresses of idle workers.

        A worker logs each call, so it is asked only if its answer may have changed, and matters.
        """
        processing = await asyncio.wait_for(self._client.processing(), CALL_SECONDS)
        self._present = set(processing)
        self._workers = {x: worker for x, worker in self._workers.items() if x in processing}
        idle = [address for address, tasks in processing.items() if not tasks]
        stale = self._present - self._workers.keys()
        if self.queued and idle:
            stale = set(self._present)
        for pilot in self.by_tag.values():
            if pilot.is_running and (pilot.lacks_task or not pilot.is_wanted):
                stale |= self._present & {pilot.address}
        self._unusable = None
        await asyncio.gather(*map(self._survey_worker, stale))
        return [address for address in idle if address in self._workers]

    async def _survey_worker(self, address: str) -> None:
        try:
            facts = await asyncio.wait_for(self._facts_of(address), CALL_SECONDS)
        except ClusterError as error:
            self._unusable = str(error)
            return
        except Exception as error:
            logger.warning("The Dask worker %s did not answer: %s", address, describe(error))
            return
        worker = self._workers[address] = DaskWorker(**facts)
        if (claim := worker.claim) and claim["helper"] == self._settings["name"]:
            pilot = self.by_tag.setdefault(claim["tag"], Pilot(claim["tag"]))
            pilot.address = address

    async def _facts_of(self, address: str) -> Any:
        subject = f"The Dask worker {address}"
        if address not in self._workers:
            ask = self._client.scheduler.broadcast(msg={"op": "versions"}, workers=[address])
            clusters.check_versions((await ask)[address], subject)
        facts = await self._client.run(on_worker.survey, workers=[address], on_error="return")
        if isinstance(facts[address], OSError):
            raise facts[address]
        if isinstance(facts[address], Exception):
            raise ClusterError(f"{subject} cannot take a pilot: {describe(facts[address])}.")
        return facts[address]

    async def _follow(self, pilot: Pilot) -> None:
        """Notice the end of a pilot that was sent, or keep its task on the cluster, or stop it."""
        assert pilot.address
        if pilot.address not in self._present:
            pilot.ending = f"Its Dask worker {pilot.address} is gone."
        elif (worker := self._workers.get(pilot.address)) is None:
            return  # It has not answered.
        elif not worker.claim or worker.claim["tag"] != pilot.tag:
            pilot.ending = f"The Dask worker {pilot.address} no longer knows it."
        elif worker.claim["ending"]:
            pilot.ending = f"Its task on the Dask worker {pilot.address} {worker.claim['ending']}."
            pilot.log = worker.claim["log"]
        elif pilot.task is not None and pilot.task.status == "error":
            await self._call(pilot.address, on_worker.stop, pilot.tag)
            pilot.ending = f"Its Dask task failed: {describe(await pilot.task.exception())}."
        else:
            if pilot.lacks_task:
                self._submit_task(pilot)
            if not pilot.is_wanted:
                has_heard = await self._call(pilot.address, on_worker.stop, pilot.tag)
                if not has_heard and self._ends_used_workers:
                    pilot.ending = f"Its Dask worker {pilot.address} did not answer, and was ended."
        if pilot.ending and pilot.task is not None:
            pilot.task.release()
            pilot.task = None

    async def _place(self, idle: list[str]) -> None:
        if self._unusable and not self._workers:
            for pilot in self.queued:
                pilot.ending = self._unusable
        free = [address for address in idle if self._is_free(self._workers[address])]
        free.sort(key=lambda address: -self._workers[address].threads)
        for pilot, address in zip(self.queued, free, strict=False):
            await self._start(pilot, address)
        # A user's adaptive cluster that has shrunk to nothing grows only for a task.
        if not self.queued or self._present or self.scaler:
            self._demand = None
        elif self._demand is None:
            self._demand = self._client.submit(int, key=f"{self._settings['name']}-demand")
            self._demand.add_done_callback(lambda _: self._wake())

    def _is_free(self, worker: DaskWorker) -> bool:
        is_admitted = not self.scaler or self.scaler.admits(worker.name)
        return is_admitted and not worker.has_pilot

    async def _start(self, pilot: Pilot, address: str) -> None:
        settings, worker = self._settings, self._workers[address]
        try:
            files = {path.name: path.read_bytes() for path in Path(pilot.folder).iterdir()}
        except OSError as error:
            pilot.ending = f"Cannot read {error.filename}: {error.strerror}."
            return
        granted = grant(worker, self._workers.values(), settings, is_new=self._ends_used_workers)
        facts = {"tag": pilot.tag, "helper": settings["name"], "gpus": granted["gpus"]}
        env = settings["env"] | {GRANT_VARIABLE: json.dumps(granted)}
        if await self._call(address, on_worker.claim, facts, files, env) is False:
            return
        # A claim whose answer is lost may have been made, so the pilot goes nowhere else.
        pilot.address = address
        self._workers[address] = replace(worker, claim=facts | {"ending": None})
        self._submit_task(pilot)

    def _submit_task(self, pilot: Pilot) -> None:
        pilot.task = self._client.submit(
            on_worker.headway_pilot,
            pilot.tag,
            key=pilot.tag,
            workers=[pilot.address],
            allow_other_workers=False,
            retries=0,
        )
        pilot.task.add_done_callback(lambda _: self._wake())

    async def _scale(self) -> None:
        if not self.scaler:
            return
        running = {pilot.address for pilot in self.by_tag.values() if pilot.is_running}
        if not running <= self._workers.keys():
            return  # Without a worker's name, it is not known which job must stay.
        busy = [self._workers[address].name for address in running if address]
        present = [worker.name for worker in self._workers.values()]
        queued = self.queued
        try:
            await self.scaler.scale(len(queued), busy, present)
        except ClusterError as error:
            for pilot in queued[len(queued) - self.scaler.shortfall(len(queued)) :]:
                pilot.ending = str(error)

    async def _call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """What a function returns on a worker, or None if the worker does not answer."""
        try:
            call = self._client.run(function, *arguments, workers=[address])
            return (await asyncio.wait_for(call, CALL_SECONDS))[address]
        except Exception as error:
            logger.warning("The Dask worker %s did not answer: %s", address, describe(error))
            return None
