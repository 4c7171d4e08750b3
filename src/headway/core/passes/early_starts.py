"""Which jobs with reservations are tried for an early start, so that a turn need not try all.

They stand in lines, nearest deadline first. Jobs that compete for the same things share a line, so
thousands that wait for a GPU do not hide one that needs only a CPU.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heappush
from math import inf

from headway.core.state.job import Job

MAX_PASSED_OVER = 16
"""A turn leaves a line once so many of its jobs have started nothing."""

_Entry = tuple[float, int, Job]


class EarlyStartLines:
    def __init__(self) -> None:
        self._lines: dict[Hashable, list[_Entry]] = {}
        self._places: dict[int, tuple[Hashable, _Entry]] = {}
        self.cut_short = False
        """Whether the last walk left out any job."""

    def __bool__(self) -> bool:
        return bool(self._places)

    def place(self, job: Job) -> None:
        kind, entry = _kind_of(job), (nearest_deadline(job), job.id, job)
        if self._places.get(job.id) != (kind, entry):
            self.remove(job)
            self._places[job.id] = kind, entry
            insort(self._lines.setdefault(kind, []), entry)

    def remove(self, job: Job) -> None:
        if place := self._places.pop(job.id, None):
            kind, entry = place
            line = self._lines[kind]
            del line[bisect_left(line, entry[:2])]
            if not line:
                del self._lines[kind]

    def walk(self) -> Iterator[Job]:
        """The jobs of all lines, nearest deadline first. The lines must not change meanwhile.

        The caller tries each job before it asks for the next.
        """
        self.cut_short = False
        heads = [(line[0], 0, 0, line) for line in self._lines.values()]
        heapify(heads)
        while heads:
            (*_, job), place, passed_over, line = heappop(heads)
            ready = job.ready
            yield job
            if job.ready == ready:
                passed_over += 1
            if place + 1 == len(line):
                continue
            if passed_over < MAX_PASSED_OVER:
                heappush(heads, (line[place + 1], place + 1, passed_over, line))
            else:
                self.cut_short = True


def nearest_deadline(job: Job) -> float:
    """A job that is to start at once has none, and goes first."""
    return min((other.deadline for other in job.deadline_jobs.values()), default=-inf)


def _kind_of(job: Job) -> Hashable:
    """Memory and time are left out, as they can differ for every job."""
    spec, needs = job.spec, job.spec.groups[0].needs
    resources = tuple(name for name, _ in needs.resources)
    gpus = needs.gpus, needs.each_gpu.is_part, needs.each_gpu.models
    return spec.booking, spec.on, job.nodes, needs.cpus, needs.exclusive, gpus, resources
