"""The order in which jobs get their turn."""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import merge

from headway.core.jobs import Job

Rank = tuple[int, int]


class Queue:
    """First come, first served. Priority reorders a user's own jobs, and nobody else's."""

    def __init__(self) -> None:
        self._lines: dict[str, tuple[list[Rank], list[Job]]] = {}
        self._ranks: dict[int, Rank] = {}

    def place(self, job: Job) -> None:
        """Put a job where it now belongs, which may be out of the queue."""
        old = self._ranks.get(job.id)
        new = (-job.spec.priority, job.id) if job.wants_turn else None
        if new == old:
            return
        ranks, jobs = self._lines.setdefault(job.spec.user, ([], []))
        if old is not None:
            place = bisect_left(ranks, self._ranks.pop(job.id))
            del ranks[place], jobs[place]
        if new is not None:
            self._ranks[job.id] = new
            place = bisect_left(ranks, new)
            ranks.insert(place, new)
            jobs.insert(place, job)
        if not jobs:
            del self._lines[job.spec.user]

    def in_order(self) -> Iterable[Job]:
        lines = [jobs for _, jobs in self._lines.values()]
        return lines[0] if len(lines) == 1 else merge(*lines, key=lambda job: job.id)
