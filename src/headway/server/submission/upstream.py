"""Finding, among all that a job waits for, the jobs that will make its missing inputs.

The search goes outwards from the job and ends as soon as it has its answer, so a link of a long
chain costs no more than a link of a short one.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from typing import NamedTuple

from headway.core.queries import Job
from headway.files import folders
from headway.model.jobs import JobSpec
from headway.server.driver import Driver
from headway.server.forks import in_queued_fork, off_loop
from headway.server.submission.outputs import Outputs

_SOURCES_KEPT = 1000
_JOBS_SEARCHED_FOR_A_WARNING = 10
"""Once a job is found that may leave any file, a search can spare its user only a warning."""


class _Source(NamedTuple):
    """The job that makes a path, and the latest job that was found to lead to that one."""

    maker: int
    through: int


class Upstream:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._sources: dict[bytes, _Source] = {}
        """Of the paths that were last asked for. Every link of a chain may read the first's."""

    def jobs(self, spec: JobSpec) -> Iterator[tuple[Job, int]]:
        """All that a job waits for and that have not succeeded, nearest first.

        Each comes with the job's own dependency through which it was reached.
        """
        unseen = deque((id, id) for id in reversed(spec.dependencies))
        found = {id for id, _ in unseen}
        while unseen:
            id, through = unseen.popleft()
            if not (job := self._driver.job(id)).succeeded:
                yield job, through
                further = [each for each in job.spec.dependencies if each not in found]
                found.update(further)
                unseen.extend((each, through) for each in reversed(further))

    def outputs(self, spec: JobSpec) -> Iterator[Outputs]:
        return (Outputs(self._driver.reader, job) for job, _ in self.jobs(spec))

    async def first_unpromised(
        self, spec: JobSpec, paths: Iterable[bytes]
    ) -> tuple[int | None, bool]:
        """As `unpromised`, for millions of paths, of which it gives only the place of the first."""
        outputs = [*self.outputs(spec)]

        def find() -> int | None:
            listed = [*paths]
            left = _Missing(set(listed))
            for each in outputs:
                left.paths -= left.made_by(each)
            return next((place for place, x in enumerate(listed) if x in left.paths), None)

        return await in_queued_fork(find), not all(outputs)

    async def unpromised(self, spec: JobSpec, paths: set[bytes]) -> tuple[set[bytes], bool]:
        """Those of some paths that no earlier job declares as an output.

        If there are any, it also says whether an earlier job declares none, and may leave any file.
        """
        left = await off_loop(len(paths), _Missing, paths)
        remembered: dict[int, list[tuple[bytes, int]]] = {}
        for path in paths & self._sources.keys():
            source = self._sources[path]
            remembered.setdefault(source.through, []).append((path, source.maker))
        last_place = inf
        for place, (job, through) in enumerate(self.jobs(spec)):
            for path, maker in remembered.get(job.id, ()):
                if not self._driver.job(maker).succeeded:
                    left.paths.discard(path)
                    self._remember(path, _Source(maker, through))
            outputs = Outputs(self._driver.reader, job)
            made = await off_loop(len(outputs), left.made_by, outputs)
            left.paths -= made
            for path in islice(made, _SOURCES_KEPT):
                self._remember(path, _Source(job.id, through))
            if not left.paths:
                break
            if not outputs:
                last_place = min(last_place, place + _JOBS_SEARCHED_FOR_A_WARNING)
            if place >= last_place:
                break
        return left.paths, last_place < inf

    def _remember(self, path: bytes, source: _Source) -> None:
        self._sources.pop(path, None)
        self._sources[path] = source
        if len(self._sources) > _SOURCES_KEPT:
            del self._sources[next(iter(self._sources))]


class _Missing:
    """Paths for which no maker has been found yet."""

    def __init__(self, paths: set[bytes]) -> None:
        self.paths = set(paths)
        self._within: dict[bytes, list[bytes]] = {}
        """By each of the paths, and each folder above one."""
        for path in paths:
            for folder in folders.with_ancestors(path):
                self._within.setdefault(folder, []).append(path)

    def made_by(self, outputs: Iterable[bytes]) -> set[bytes]:
        """An output makes itself, all that is in it, and the folders above it."""
        made: set[bytes] = set()
        for output in outputs:
            related = (self._within.pop(output, ()), folders.with_ancestors(output))
            made.update(*map(self.paths.intersection, related))
            if len(made) == len(self.paths):
                break
        return made
