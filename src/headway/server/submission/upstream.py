"""Finding, among all that a job waits for, the jobs that will make its missing inputs.

The maker of a path is looked up among the outputs that earlier searches have seen. Otherwise the
search goes outwards from the job, and ends when it has its answer. So a link of a long chain costs
no more than a link of a short one.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice
from typing import NamedTuple

from headway.core.queries import Job
from headway.files import folders
from headway.model.files import Input
from headway.model.jobs import JobSpec
from headway.server.driver import Driver
from headway.server.forks import off_loop
from headway.server.pacing import paced
from headway.server.submission.lineage import Lineage
from headway.server.submission.outputs import Outputs

_FEW_PATHS = 1000
"""So many paths of one job are looked up or remembered on the event loop."""
_MOST_REMEMBERED = 200_000
_JOBS_SEARCHED_FOR_A_WARNING = 10
"""Once a job is found that may leave any file, a search can spare its user only a warning."""
_GROWTH_OF_ROUNDS = 4

Missing = Callable[[], dict[bytes, Input]]
"""Gives inputs by their full paths. There may be millions, so it may be called in a fork."""


class Unpromised(NamedTuple):
    """An input that no earlier job declares as an output."""

    input: Input
    may_appear: bool
    """Whether an earlier job declares no outputs, and so may leave any file."""


def ancestors(
    job_of: Callable[[int], Job],
    spec: JobSpec,
    is_known: Callable[[int], bool] = lambda id: False,
) -> Iterator[Job]:
    """All that a job waits for and that have not succeeded, nearest first.

    It neither gives a job that `is_known`, nor goes past one.
    """
    unseen = deque(reversed(spec.dependencies))
    found = set(unseen)
    while unseen:
        id = unseen.popleft()
        if not is_known(id) and not (job := job_of(id)).succeeded:
            yield job
            further = [each for each in reversed(job.spec.dependencies) if each not in found]
            found.update(further)
            unseen += further


class Upstream:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._lineage = Lineage()
        self._makers: dict[bytes, int] = {}
        """A job that makes each path. With a `/` at its end, it makes all that is in it too."""

    async def first_unpromised(
        self, spec: JobSpec, missing: Missing, count: int
    ) -> Unpromised | None:
        """`count` is about how many are missing. Each round searches more jobs than the last."""
        if count <= _FEW_PATHS:
            if not (left := self._without_known_makers(spec, missing())):
                return None
            missing = left.copy
        earlier: dict[int, Outputs] = {}
        async for is_last in self._rounds(spec, earlier, max(len(spec.dependencies), count)):
            items = count + sum(map(len, earlier.values()))
            first, makers = await off_loop(items, _search, missing, earlier)
            self._remember(makers)
            if first is None:
                break
            may_appear = not all(earlier.values())
            if is_last or (may_appear and len(earlier) >= _JOBS_SEARCHED_FOR_A_WARNING):
                return Unpromised(first, may_appear)
        return None

    def _without_known_makers(
        self, spec: JobSpec, inputs: dict[bytes, Input]
    ) -> dict[bytes, Input]:
        makers = {path: self._makers_of(path) for path in inputs}
        awaited = self._lineage.surely_awaited(
            self._driver.queries.jobs, spec.dependencies, set[int]().union(*makers.values())
        )
        return {path: each for path, each in inputs.items() if awaited.isdisjoint(makers[path])}

    def _makers_of(self, path: bytes) -> list[int]:
        keys = (path, *(folder + b"/" for folder in folders.with_ancestors(path)))
        return [self._makers[key] for key in keys if key in self._makers]

    async def _rounds(
        self, spec: JobSpec, earlier: dict[int, Outputs], size: int
    ) -> AsyncIterator[bool]:
        """Add ancestors' outputs to `earlier`. After each round, yield whether it was the last."""
        async for job in paced(ancestors(self._driver.job, spec)):
            outputs = earlier[job.id] = Outputs(self._driver.reader, job)
            if len(outputs) <= _FEW_PATHS:
                self._remember({path + b"/": job.id for path in outputs})
            if len(earlier) == size:
                yield False
                size *= _GROWTH_OF_ROUNDS
        yield True

    def _remember(self, makers: dict[bytes, int]) -> None:
        if len(self._makers) > _MOST_REMEMBERED:
            self._makers.clear()
        self._makers |= makers


def _search(missing: Missing, earlier: dict[int, Outputs]) -> tuple[Input | None, dict[bytes, int]]:
    """The first input that none of these jobs makes, and the makers of a few of the others.

    An output makes itself, all that is in it, and the folders above it.
    """
    left = missing()
    within: dict[bytes, list[bytes]] = {}
    for path in left:
        for folder in folders.with_ancestors(path):
            within.setdefault(folder, []).append(path)
    makers: dict[bytes, int] = {}
    for id, output in ((id, output) for id, outputs in earlier.items() for output in outputs):
        for path in (*within.pop(output, ()), *folders.with_ancestors(output)):
            if path in left:
                del left[path]
                makers[path] = id
        if not left:
            break
    return next(iter(left.values()), None), dict(islice(makers.items(), _FEW_PATHS))
