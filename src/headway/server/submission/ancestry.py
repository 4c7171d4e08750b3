"""What a snapshot must know of all the jobs that a new one waits for.

Each link of a long chain takes over the ancestors of the link before it, drops those that have
succeeded since, and adds that one job. The result is always what a walk of the graph would give.
"""

from itertools import filterfalse, islice
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.queries import Job
from headway.core.reasons.story import RequeueRequested
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec
from headway.server.driver import Driver
from headway.server.forks import off_loop
from headway.server.pacing import paced
from headway.server.submission.outputs import Outputs
from headway.server.submission.upstream import ancestors
from headway.store.reader import Reader

_LEAST_WORTH_KEEPING = 16
"""Fewer jobs than this are walked each time."""
_MOST_WALKS = 128
_MOST_BYTES = 64 << 20
_BYTES_PER_JOB = 256
_PATHS_PER_BATCH = 1000


class Ancestry(NamedTuple):
    jobs: Indexes
    """The job's dependencies, and all before them that have not succeeded."""
    outputs: list[bytes]
    """The full paths that those declare, in batches that are joined by NUL."""
    untracked: int | None
    """An unfinished one that declares none, and has no tree in which to see what it writes."""


class _Cache:
    def __init__(self) -> None:
        self.walks: dict[tuple[int, ...], Indexes] = {}
        """The ancestors that were found for each list of dependencies, oldest first."""
        self.outputs: dict[int, bytes] = {}
        """A batch, which may be empty, for each job that a walk has met, until it succeeds."""
        self.sweeps: set[int] = set()
        """The jobs that have too many outputs to keep."""
        self.without_outputs: set[int] = set()
        self.without_outputs_or_snapshot: set[int] = set()
        self.bytes_added = 0

    def add_job(self, job: Job, reader: Reader) -> None:
        declared, batch = Outputs(reader, job), b""
        if len(declared) > _PATHS_PER_BATCH:
            self.sweeps.add(job.id)
        elif declared:
            batch = b"\0".join(declared)
        else:
            self.without_outputs.add(job.id)
            if not reader.command(job.id).snapshot:
                self.without_outputs_or_snapshot.add(job.id)
        self.outputs[job.id] = batch
        self.bytes_added += _BYTES_PER_JOB + len(batch)

    def add_walk(self, spec: JobSpec, found: Indexes) -> None:
        if len(found) >= _LEAST_WORTH_KEEPING:
            self.walks[tuple(spec.dependencies)] = found
            if len(self.walks) > _MOST_WALKS:
                del self.walks[next(iter(self.walks))]


class Ancestries:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._cache = _Cache()
        """It is replaced and never cleared, since a walk that is under way relies on it."""
        driver.after_commit.append(self._on_commit)

    async def of(self, spec: JobSpec) -> Ancestry:
        if self._cache.bytes_added > _MOST_BYTES:
            self._cache = _Cache()
        driver, cache = self._driver, self._cache
        found = await self._find(spec, cache)
        outputs = [*dict.fromkeys(filter(None, map(cache.outputs.get, found)))]
        sweeps = [Outputs(driver.reader, driver.job(id)) for id in cache.sweeps.intersection(found)]
        outputs += await off_loop(sum(map(len, sweeps)), _in_batches, sweeps)
        silent = cache.without_outputs if spec.portable else cache.without_outputs_or_snapshot
        untracked = filter(self._is_unfinished, filter(silent.__contains__, found))
        return Ancestry(found.union(spec.dependencies), outputs, next(untracked, None))

    async def _find(self, spec: JobSpec, cache: _Cache) -> Indexes:
        """The ancestors that have not succeeded."""
        known = await self._without_succeeded(self._longest_earlier_walk(spec, cache), cache)
        new = []
        async for job in paced(ancestors(self._driver.job, spec, known.__contains__)):
            new.append(job.id)
            if job.id not in cache.outputs:
                cache.add_job(job, self._driver.reader)
        found = known.union(new)
        cache.add_walk(spec, found)
        return found

    def _longest_earlier_walk(self, spec: JobSpec, cache: _Cache) -> Indexes:
        """Of those for a job's unfinished dependencies, and for a job with the same ones."""
        jobs = self._driver.queries.jobs
        specs = [spec, *(jobs[id].spec for id in spec.dependencies if self._is_unfinished(id))]
        walks = (cache.walks.get(tuple(each.dependencies)) for each in specs)
        return max(filter(None, walks), key=len, default=Indexes(()))

    async def _without_succeeded(self, walk: Indexes, cache: _Cache) -> Indexes:
        """A walk stops at a job that has succeeded. If it had gone past one, none of it is used."""
        succeeded = [*filterfalse(cache.outputs.__contains__, walk)]
        rest = walk.difference(succeeded)
        async for id in paced(succeeded):
            if not rest or any(each in rest for each in self._driver.job(id).spec.dependencies):
                return Indexes(())
        return rest

    def _is_unfinished(self, id: int) -> bool:
        job = self._driver.queries.jobs.get(id)
        return job is not None and not job.finished

    def _on_commit(self, changes: Changes) -> None:
        """A requeue may undo a success, at which earlier walks have stopped."""
        if any(isinstance(x.event, RequeueRequested) for x in changes.history.notes):
            self._cache = _Cache()
        for id in self._cache.outputs.keys() & changes.jobs.keys():
            if changes.jobs[id].succeeded:
                del self._cache.outputs[id]


def _in_batches(sweeps: list[Outputs]) -> list[bytes]:
    paths = (path for outputs in sweeps for path in outputs)
    return [*iter(lambda: b"\0".join(islice(paths, _PATHS_PER_BATCH)), b"")]
