"""What a snapshot must know of all the jobs that a new one waits for.

Each link of a long chain takes over what was found for the link before it, and adds that one job.
What it takes over may include jobs that have succeeded since, whose files it then reads as they
are, and not as they were frozen. Every doubling of a chain's length has it walked afresh.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.reasons.story import RequeueRequested
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec
from headway.server.driver import Driver
from headway.server.forks import off_loop
from headway.server.pacing import paced
from headway.server.submission.outputs import Outputs
from headway.server.submission.upstream import ancestors

_LEAST_WORTH_KEEPING = 16
"""Fewer jobs than this are walked each time."""
_MOST_KEPT = 128
_PATHS_PER_BATCH = 1000


class Ancestry(NamedTuple):
    jobs: Indexes
    """The job's dependencies, and all before them that have not succeeded."""
    outputs: list[bytes]
    """The full paths that those declare, in batches that are joined by NUL."""
    untracked: int | None
    """An unfinished one that declares none, and has no tree in which to see what it writes."""


class _Found(NamedTuple):
    jobs: Indexes = Indexes(())
    outputs: tuple[bytes, ...] = ()
    sweeps: tuple[int, ...] = ()
    """The jobs that have too many outputs to keep."""
    without_outputs: int = 0
    """The latest job that declares no outputs."""
    without_either: int = 0
    """The latest that has no snapshot either."""
    walk_again_at: int = 0
    """At how many jobs."""


class Ancestries:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._kept: dict[tuple[int, ...], _Found] = {}
        """By the dependencies that each was found for, oldest first."""
        driver.after_commit.append(self._on_commit)

    async def of(self, spec: JobSpec) -> Ancestry:
        driver = self._driver
        found = await self._find(spec)
        sweeps = [Outputs(driver.reader, driver.job(id)) for id in found.sweeps]
        of_sweeps = await off_loop(sum(map(len, sweeps)), _in_batches, sweeps)
        untracked = found.without_outputs if spec.portable else found.without_either
        job = driver.queries.jobs.get(untracked)
        return Ancestry(
            jobs=found.jobs.union(spec.dependencies),
            outputs=[*found.outputs, *of_sweeps],
            untracked=job.id if job and not job.finished else None,
        )

    async def _find(self, spec: JobSpec) -> _Found:
        kept, reader = self._kept, self._driver.reader
        base = max(self._kept_for(spec), key=lambda each: len(each.jobs), default=_Found())
        ids, sweeps = [], []
        outputs: dict[bytes, None] = {}
        without_outputs, without_either = base.without_outputs, base.without_either
        async for job in paced(ancestors(self._driver.job, spec, base.jobs.__contains__)):
            ids.append(job.id)
            declared = Outputs(reader, job)
            if len(declared) > _PATHS_PER_BATCH:
                sweeps.append(job.id)
            elif declared:
                outputs[b"\0".join(declared)] = None
            elif not job.finished:
                without_outputs = max(without_outputs, job.id)
                if not reader.command(job.id).snapshot:
                    without_either = max(without_either, job.id)
        found = _Found(
            jobs=base.jobs.union(ids),
            outputs=base.outputs + tuple(x for x in outputs if x not in base.outputs[-1:]),
            sweeps=(*base.sweeps, *sweeps),
            without_outputs=without_outputs,
            without_either=without_either,
            walk_again_at=base.walk_again_at or 2 * len(ids),
        )
        if len(found.jobs) >= _LEAST_WORTH_KEEPING:
            kept[tuple(spec.dependencies)] = found
            if len(kept) > _MOST_KEPT:
                del kept[next(iter(kept))]
        return found

    def _kept_for(self, spec: JobSpec) -> Iterator[_Found]:
        """What was found for a job's unfinished dependencies, or for a job with the same ones."""
        jobs = map(self._driver.queries.jobs.get, spec.dependencies)
        unfinished = [job.spec for job in jobs if job and not job.finished]
        for each in [spec, *unfinished] if unfinished else ():
            found = self._kept.get(tuple(each.dependencies))
            if found and len(found.jobs) < found.walk_again_at:
                yield found

    def _on_commit(self, changes: Changes) -> None:
        """A walk stops at a job that has succeeded, which only a requeue undoes."""
        if any(isinstance(x.event, RequeueRequested) for x in changes.history.notes):
            self._kept = {}  # A walk that is under way adds to the old one.


def _in_batches(sweeps: list[Outputs]) -> list[bytes]:
    paths = (path for outputs in sweeps for path in outputs)
    return [*iter(lambda: b"\0".join(islice(paths, _PATHS_PER_BATCH)), b"")]
