"""The order in which jobs get their turn: in the main queue, and in each booking's.

Each user has a line, ordered by priority and then by the policy. The lines are merged by the policy
and by each user's recent use, so priority reorders a user's own jobs and nobody else's.

By cost alone, a flood of short tasks would keep everyone else out while it lasted. So during a
flood the lines are merged by what their users hold, and of equals a flooding user goes last.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from heapq import heapify, heappop, heapreplace
from math import inf
from typing import Final

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.timelines import Partition
from headway.core.policies import QueuePolicy, Waiting
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.usage import Usage

_Entry = tuple[float, float, int, Job]
"""The negated priority, the cost and the id, which sort a line; and the job."""
_FloodRank = tuple[float, bool, float]
"""A user's share of the cluster, whether they flood the queue, and if so their recent use."""
_UNRANKED: _FloodRank = (0.0, False, 0.0)
_URGENT_COST = -1.0


class Queue:
    def __init__(self, policy: QueuePolicy, usage: Usage) -> None:
        self._policy = policy
        self._usage = usage
        self._lines: dict[str, list[_Entry]] = {}
        self._entries: dict[int, _Entry] = {}
        self._ready_by_job: dict[int, int] = {}
        self._ready_by_user: dict[str, int] = {}

    def __contains__(self, job: Job) -> bool:
        return job.id in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def flooded(self) -> bool:
        return len(self._lines) > 1 and max(self._ready_by_user.values()) >= self._policy.flood

    def place(self, job: Job, now: float) -> None:
        """Put a job where it now belongs."""
        spec = job.spec
        if job.urgent:
            entry = (-inf, _URGENT_COST, job.id, job)
        elif now >= job.waiting_since + self._policy.patience:
            entry = (-spec.priority, 0.0, job.id, job)
        else:
            cost = self._policy.cost(Waiting(job.id, spec.time, job.most_cpus))
            entry = (-spec.priority, cost, job.id, job)
        if self._entries.get(job.id) != entry:
            self.remove(job)
            self._entries[job.id] = entry
            insort(self._lines.setdefault(spec.user, []), entry)
        more = job.ready - self._ready_by_job.get(job.id, 0)
        self._ready_by_job[job.id] = job.ready
        self._ready_by_user[spec.user] = self._ready_by_user.get(spec.user, 0) + more

    def remove(self, job: Job) -> None:
        if entry := self._entries.pop(job.id, None):
            user = job.spec.user
            line = self._lines[user]
            del line[bisect_left(line, entry[:3])]
            self._ready_by_user[user] -= self._ready_by_job.pop(job.id)
            if not line:
                del self._lines[user], self._ready_by_user[user]

    def in_order(self, now: float) -> Iterator[Job]:
        """The queue must not change while this is read."""
        if len(self._lines) == 1:
            for line in self._lines.values():
                for entry in line:
                    yield entry[3]
            return
        heads = []
        flooded = self.flooded
        for user, line in self._lines.items():
            use = self._usage.of(user)
            weight = self._policy.weight(use.by(now)) if self._policy.weight else 1.0
            rank = _UNRANKED
            if flooded:
                floods = self._ready_by_user[user] >= self._policy.flood
                rank = (round(use.share, 6), floods, use.by(now) if floods else 0.0)
            heads.append(_head(line, 0, weight, rank))
        heapify(heads)
        while heads:
            *_, place, weight, rank, line = heads[0]
            yield line[place][3]
            if place + 1 == len(line):
                heappop(heads)
            else:
                heapreplace(heads, _head(line, place + 1, weight, rank))


def _head(
    line: list[_Entry], place: int, weight: float, rank: _FloodRank
) -> tuple[_FloodRank, float, int, int, float, _FloodRank, list[_Entry]]:
    """The sort key of the job at one place of a line, and then all that the next one's needs.

    A job that is urgent, or has waited too long, goes first whatever its user holds.
    """
    _, cost, id, _ = line[place]
    return rank if cost > 0 else _UNRANKED, cost * weight, id, place, weight, rank, line


class Queues:
    def __init__(self, clock: Clock, calendar: Calendar, policy: QueuePolicy, usage: Usage) -> None:
        self._clock = clock
        self._calendar = calendar
        self._policy = policy
        self._usage = usage
        self.main: Final = Queue(policy, usage)
        self._by_booking: dict[int, Queue] = {}
        self.by_booking: Final[Mapping[int, Queue]] = self._by_booking

    def of(self, job: Job) -> Queue:
        return self._by_booking.get(job.spec.booking, self.main)

    def partition_of(self, job: Job) -> Partition:
        """Where a job may run now. A booking that has not begun has no room at all."""
        if job.spec.booking in self._by_booking:
            return self._calendar.partitions.get(job.spec.booking) or Partition()
        return self._calendar

    def all_jobs(self) -> list[Job]:
        queues = (self.main, *self._by_booking.values())
        return [job for queue in queues for job in queue.in_order(self._clock.now)]

    def belongs(self, job: Job) -> bool:
        """A job that has reservations starts by those, unless its promise is at risk."""
        if not job.wants_turn or self._clock.now < (job.spec.not_before or -inf):
            return False
        return job.urgent if job.deadline_jobs else job.id not in self._calendar.by_job

    def requeue(self, job: Job) -> None:
        if self.belongs(job):
            self.of(job).place(job, self._clock.now)
        else:
            self.of(job).remove(job)

    def open(self, booking: int) -> None:
        self._by_booking[booking] = Queue(self._policy, self._usage)

    def close(self, booking: int) -> list[Job]:
        """Returns the jobs that were in the booking's queue."""
        return [*self._by_booking.pop(booking).in_order(self._clock.now)]
