"""Growing and shrinking a cluster that the helper has made, to one Dask worker for each pilot."""

import asyncio
import inspect
import json
import os
import shlex
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from distributed import SpecCluster

from .protocol import ClusterError, describe

JOBS_FILE = Path("jobs.json")
"""The commands that cancel the cluster's batch jobs, in case this helper is killed."""
CANCEL_SECONDS = 30
SILENCE_SECONDS = 120.0
"""A batch job that has begun its log, and brings no Dask worker for so long, has failed."""


class Scaler:
    """For a cluster that can only be told a number, and chooses for itself which workers go."""

    def __init__(self, cluster: Any) -> None:
        self.cluster = cluster
        self.failures: dict[str, str] = {}
        """Why each of some batch jobs, by its id, will bring no worker."""
        self._size = 0

    def waiting_slurm_jobs(self) -> list[str]:
        """The ids of the jobs in Slurm that have yet to bring a worker."""
        return []

    def admits(self, name: object) -> bool:
        """Whether a pilot may start on the Dask worker of this name."""
        return True

    async def scale(
        self, queued: int, busy: Collection[object], present: Collection[object]
    ) -> None:
        """Have a worker for each queued pilot. `busy` names those with one, of all `present`."""
        size = queued + len(busy)
        if size > self._size or (size < self._size and not busy):
            if inspect.isawaitable(result := self.cluster.scale(size)):
                await result
            self._size = size

    def shortfall(self, queued: int) -> int:
        """How many of so many queued pilots have no worker on its way."""
        return queued


class SpecScaler(Scaler):
    """For a `SpecCluster`, whose *jobs* can be ended by name. A job has one or more workers.

    A worker serves one pilot and then goes, so that each pilot has a whole walltime.
    """

    def __init__(self, cluster: Any, prefix: str) -> None:
        super().__init__(cluster)
        # Dask would use a name again, and then take the new job for the one that it has lost.
        self._names = (f"{prefix}-job{number}" for number in count(1))
        self._seen: set[object] = set()
        self._spent: set[object] = set()
        self._logging_since: dict[object, float] = {}

    def waiting_slurm_jobs(self) -> list[str]:
        return [x.job_id for x in self._waiting().values() if "scancel" in x.cancel_command]

    def admits(self, name: object) -> bool:
        return name not in self._spent

    async def scale(
        self, queued: int, busy: Collection[object], present: Collection[object]
    ) -> None:
        self._spent |= {*busy, *self._seen.difference(present)}
        self._seen.update(present)
        surplus, wanted = [], queued
        for job in sorted(self.cluster.worker_spec, key=lambda job: not self._has(job, busy)):
            if self._has(job, busy) or (wanted > 0 and not self._has(job, self._spent)):
                wanted -= self._spare(job)
            else:
                surplus.append(job)
        await self._remove(surplus)
        await self._check_for_failures()
        while wanted > 0:
            wanted -= self._spare(await self._add())

    def shortfall(self, queued: int) -> int:
        return max(0, queued - sum(map(self._spare, self.cluster.worker_spec)))

    def _batch_jobs(self) -> dict[object, Any]:
        """dask-jobqueue's objects for the jobs that it has submitted."""
        return {
            job: batch_job
            for job, batch_job in self.cluster.workers.items()
            if getattr(batch_job, "job_id", None) and hasattr(batch_job, "cancel_command")
        }

    def _waiting(self) -> dict[object, Any]:
        """Those of them that have yet to bring a worker."""
        return {
            job: batch_job
            for job, batch_job in self._batch_jobs().items()
            if job in self.cluster.worker_spec and not self._has(job, self._seen)
        }

    def _workers_of(self, job: object) -> list[object]:
        suffixes = self.cluster.worker_spec[job].get("group")
        return [f"{job}{suffix}" for suffix in suffixes] if suffixes else [job]

    def _has(self, job: object, names: Collection[object]) -> bool:
        return any(name in names for name in self._workers_of(job))

    def _spare(self, job: object) -> int:
        return sum(map(self.admits, self._workers_of(job)))

    async def _add(self) -> str:
        job = next(self._names)
        self.cluster.worker_spec[job] = self.cluster.new_spec
        try:
            await self.cluster
        except Exception as error:
            await self._remove([job])
            cause = describe(error).rpartition("stderr: ")[2]
            raise ClusterError(f"Dask could not start a worker: {cause}.") from error
        self._record_jobs()
        return job

    async def _remove(self, jobs: list[Any]) -> None:
        if not jobs:
            return
        names = [name for job in jobs for name in self._workers_of(job)]
        await self.cluster.scale_down(jobs)
        self._seen.difference_update(names)
        self._spent.difference_update(names)
        self._record_jobs()

    async def _check_for_failures(self) -> None:
        """dask-jobqueue cannot tell a job that waits from one that has failed."""
        now = time.monotonic()
        waiting = self._waiting()
        logs = {job: log for job, batch_job in waiting.items() if (log := _log_of(batch_job))}
        self._logging_since = {job: self._logging_since.get(job, now) for job in logs}
        causes = {}
        for job, batch_job in waiting.items():
            if batch_job.job_id in self.failures:
                causes[job] = self.failures[batch_job.job_id]
            elif job in logs and now > self._logging_since[job] + SILENCE_SECONDS:
                causes[job] = "Its batch job brought no Dask worker."
        if causes:
            await self._remove([*causes])
            job, cause = causes.popitem()
            raise ClusterError(f"{cause} It said: {logs[job]}" if job in logs else cause)

    def _record_jobs(self) -> None:
        commands = [[*shlex.split(x.cancel_command), x.job_id] for x in self._batch_jobs().values()]
        temporary = JOBS_FILE.with_suffix(".new")
        with suppress(OSError):  # A full disk must not stop the scaling.
            temporary.write_text(json.dumps(commands))
            temporary.replace(JOBS_FILE)


def scaler_for(cluster: Any, prefix: str) -> Scaler:
    if not isinstance(cluster, SpecCluster):
        return Scaler(cluster)
    if not cluster.new_spec:
        raise ClusterError(f"{type(cluster).__name__} cannot scale. Give its address instead.")
    return SpecScaler(cluster, prefix)


async def cancel_leftover_jobs() -> None:
    """Cancel the batch jobs of a helper that was killed. Their scheduler has died with it."""
    with suppress(FileNotFoundError):
        for command in json.loads(JOBS_FILE.read_text()):
            with suppress(OSError, subprocess.TimeoutExpired):
                await asyncio.to_thread(subprocess.run, command, timeout=CANCEL_SECONDS)
        JOBS_FILE.unlink()


def _log_of(job: Any) -> str | None:
    """The last two lines that a batch job has written, or None if it has written nothing."""
    folder = Path(getattr(job, "log_directory", None) or os.curdir)
    with suppress(OSError):
        for path in folder.glob(f"*[!0-9]{job.job_id}.*"):
            if lines := path.read_text(errors="replace").strip().splitlines():
                return " ".join(lines[-2:])
    return None
