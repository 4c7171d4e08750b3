"""The order in which jobs get their turn.

Each user has a line, ordered by priority and then by the policy. The lines are merged by the policy
and by each user's recent use, so priority reorders a user's own jobs and nobody else's.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from heapq import heapify, heappop, heapreplace
from math import inf

from headway.core.jobs import Job
from headway.core.planning.policies import QueuePolicy, Waiting
from headway.core.planning.usage import Use

_Entry = tuple[float, float, int, Job]
"""Priority, cost and id, which sort it; and the job."""

_URGENT = -1.0
"""The cost of a job whose promise could not be kept by planning."""


class Queue:
    def __init__(self, policy: QueuePolicy, usage: Mapping[str, Use]) -> None:
        self._policy = policy
        self._usage = usage
        self._lines: dict[str, list[_Entry]] = {}
        self._entries: dict[int, _Entry] = {}

    def __contains__(self, job: Job) -> bool:
        return job.id in self._entries

    def __len__(self) -> int:
        return len(self._entries)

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

    def remove(self, job: Job) -> None:
        if entry := self._entries.pop(job.id, None):
            line = self._lines[job.spec.user]
            del line[bisect_left(line, entry[:3])]
            if not line:
                del self._lines[job.spec.user]

    def in_order(self, now: float) -> Iterator[Job]:
        """The queue must not change while this is read."""
        if len(self._lines) == 1:
            for line in self._lines.values():
                for entry in line:
                    yield entry[3]
            return
        heads, weigh, weight = [], self._policy.weight, 1.0
        for user, line in self._lines.items():
            if weigh:
                weight = weigh(use.by(now) if (use := self._usage.get(user)) else 0.0)
            heads.append((line[0][1] * weight, line[0][2], 0, weight, line))
        heapify(heads)
        while heads:
            _, _, place, weight, line = heads[0]
            yield line[place][3]
            if place + 1 == len(line):
                heappop(heads)
            else:
                _, cost, id, _ = line[place + 1]
                heapreplace(heads, (cost * weight, id, place + 1, weight, line))
