"""The order in which jobs get their turn.

Each user has a line, ordered by priority and then by the policy. The lines are merged by the policy
and by each user's recent use, so priority reorders a user's own jobs and nobody else's.

By cost alone, a flood of short tasks would keep everyone else out while it lasted. So during a
flood the lines are merged by what their users hold, and of equals a flooding user goes last.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from heapq import heapify, heappop, heapreplace
from math import inf

from headway.core.jobs import Job
from headway.core.planning.policies import QueuePolicy, Waiting
from headway.core.planning.usage import Use
from headway.core.tasks import Stage

_Entry = tuple[float, float, int, Job]
"""Priority, cost and id, which sort it; and the job."""

_Standing = tuple[float, bool, float]
_FIRST: _Standing = (0.0, False, 0.0)
_NO_USE = Use()
_URGENT = -1.0
"""The cost of a job whose promise could not be kept by planning."""


class Queue:
    def __init__(self, policy: QueuePolicy, usage: Mapping[str, Use]) -> None:
        self._policy = policy
        self._usage = usage
        self._lines: dict[str, list[_Entry]] = {}
        self._entries: dict[int, _Entry] = {}
        self._tasks: dict[int, int] = {}
        self._waiting: dict[str, int] = {}
        """These two count the tasks that wait for room, by job and by user."""

    def __contains__(self, job: Job) -> bool:
        return job.id in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def flooded(self) -> bool:
        return len(self._lines) > 1 and max(self._waiting.values()) >= self._policy.flood

    def place(self, job: Job, now: float) -> None:
        """Put a job where it now belongs."""
        spec = job.spec
        if urgent := job.urgent:
            cost = _URGENT
        elif now >= job.waiting_since + self._policy.patience:
            cost = 0.0
        else:
            cost = self._policy.cost(Waiting(job.id, spec.time, job.cpus))
        entry = (-inf if urgent else -spec.priority, cost, job.id, job)
        if self._entries.get(job.id) != entry:
            self.remove(job)
            self._entries[job.id] = entry
            insort(self._lines.setdefault(spec.user, []), entry)
        more = (tasks := job.tasks.counts[Stage.READY]) - self._tasks.get(job.id, 0)
        self._tasks[job.id], self._waiting[spec.user] = (
            tasks,
            self._waiting.get(spec.user, 0) + more,
        )

    def remove(self, job: Job) -> None:
        if entry := self._entries.pop(job.id, None):
            line = self._lines[job.spec.user]
            del line[bisect_left(line, entry[:3])]
            self._waiting[job.spec.user] -= self._tasks.pop(job.id)
            if not line:
                del self._lines[job.spec.user], self._waiting[job.spec.user]

    def in_order(self, now: float) -> Iterator[Job]:
        """The queue must not change while this is read."""
        if len(self._lines) == 1:
            for line in self._lines.values():
                for entry in line:
                    yield entry[3]
            return
        policy, heads = self._policy, []
        flooded = self.flooded
        for user, line in self._lines.items():
            use = self._usage.get(user) or _NO_USE
            weight = policy.weight(use.by(now)) if policy.weight else 1.0
            standing = _FIRST
            if flooded:
                floods = self._waiting[user] >= policy.flood
                standing = (round(use.share, 6), floods, use.by(now) * floods)
            heads.append(_head(line, 0, weight, standing))
        heapify(heads)
        while heads:
            *_, place, weight, standing, line = heads[0]
            yield line[place][3]
            if place + 1 == len(line):
                heappop(heads)
            else:
                heapreplace(heads, _head(line, place + 1, weight, standing))


def _head(
    line: list[_Entry], place: int, weight: float, standing: _Standing
) -> tuple[_Standing, float, int, int, float, _Standing, list[_Entry]]:
    """A job that is urgent, or has waited too long, goes first whatever its user holds."""
    _, cost, id, _ = line[place]
    return standing if cost > 0 else _FIRST, cost * weight, id, place, weight, standing, line
