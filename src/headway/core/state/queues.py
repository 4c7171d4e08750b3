"""The order in which jobs get their turn: in the main queue, and in each booking's.

Each user has a line, ordered by priority and then by the policy. The lines are merged by the policy
and by each user's recent use, so priority reorders a user's own jobs and nobody else's.

By cost alone, a flood of short tasks would keep everyone else out while it lasted. So during a
flood the lines are merged by what their users hold, and of equals a flooding user goes last.
"""

from collections.abc import Collection, Iterator, Mapping
from heapq import merge
from math import inf
from typing import Final

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.timelines import Partition
from headway.core.policies import QueuePolicy, Waiting
from headway.core.state.clock import Clock
from headway.core.state.demands import demands_of
from headway.core.state.job import Job
from headway.core.state.lines import Line, Node, Position, Wanted
from headway.core.state.usage import Usage

SHORT_QUEUE = 64
"""Up to so many jobs, it is cheaper to give each its turn than to keep track of their demands."""

_FloodRank = tuple[float, bool, float]
"""A user's share of the cluster, whether they flood the queue, and if so their recent use."""
_UNRANKED: _FloodRank = (0.0, False, 0.0)
_URGENT_COST = -1.0


class Queue:
    def __init__(self, policy: QueuePolicy, usage: Usage) -> None:
        self._policy = policy
        self._usage = usage
        self._lines: dict[str, Line] = {}
        self._nodes: dict[int, Node] = {}
        self._undescribed: dict[int, Job] = {}
        """The jobs whose demands may be out of date. A long queue has none."""
        self._ready_by_job: dict[int, int] = {}
        self._ready_by_user: dict[str, int] = {}

    def __contains__(self, job: Job) -> bool:
        return job.id in self._nodes

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def is_long(self) -> bool:
        return len(self._nodes) > SHORT_QUEUE

    @property
    def flooded(self) -> bool:
        return len(self._lines) > 1 and max(self._ready_by_user.values()) >= self._policy.flood

    @property
    def users(self) -> Collection[str]:
        return self._lines.keys()

    def position(self, job: Job, now: float) -> Position:
        """Where a job belongs in its user's line."""
        spec = job.spec
        if job.urgent:
            return Position(-inf, _URGENT_COST, job.id)
        if now >= job.waiting_since + self._policy.patience:
            return Position(-spec.priority, 0.0, job.id)
        cost = self._policy.cost(Waiting(job.id, spec.time, job.most_cpus))
        return Position(-spec.priority, cost, job.id)

    def place(self, job: Job, now: float) -> None:
        """Put a job where it now belongs."""
        spec, position = job.spec, self.position(job, now)
        node = self._nodes.get(job.id)
        if node is None or node.position != position or node.job is not job:
            self.remove(job)
            if spec.user not in self._lines:
                self._lines[spec.user] = Line()
            node = self._nodes[job.id] = Node(position, job)
            self._lines[spec.user].add(node)
        more = job.ready - self._ready_by_job.get(job.id, 0)
        self._ready_by_job[job.id] = job.ready
        self._ready_by_user[spec.user] = self._ready_by_user.get(spec.user, 0) + more
        self._undescribed[job.id] = job
        if self.is_long:
            for each in self._undescribed.values():
                self._lines[each.spec.user].describe(self._nodes[each.id], demands_of(each))
            self._undescribed.clear()

    def remove(self, job: Job) -> None:
        if node := self._nodes.pop(job.id, None):
            user = job.spec.user
            line = self._lines[user]
            line.remove(node)
            self._undescribed.pop(job.id, None)
            self._ready_by_user[user] -= self._ready_by_job.pop(job.id)
            if not line:
                del self._lines[user], self._ready_by_user[user]

    def in_order(self, now: float, wanted: Wanted | None = None) -> Iterator[Job]:
        """The queue must not change while this is read.

        A long queue leaves out stretches whose demands are not `wanted`. It asks as it gets there.
        """
        if not self.is_long:
            wanted = None
        if len(self._lines) == 1:
            for line in self._lines.values():
                for node in line.walk(wanted):
                    if node.job:
                        yield node.job
            return
        flooded = self.flooded
        lines = (self._keyed(user, now, flooded, wanted) for user in self._lines)
        for *_, job in merge(*lines):
            if job:
                yield job

    def check(self) -> None:
        """Raise AssertionError if what it knows of any job's demands is out of date."""
        assert not (self.is_long and self._undescribed)
        for line in self._lines.values():
            line.check()
        for id, node in self._nodes.items():
            assert node.job
            is_outdated = id in self._undescribed or node.job.withheld
            assert is_outdated or node.demands == demands_of(node.job), id

    def _keyed(
        self, user: str, now: float, flooded: bool, wanted: Wanted | None
    ) -> Iterator[tuple[_FloodRank, float, int, Job | None]]:
        """A line's jobs with the keys that merge it. A stretch that is left out keeps its key.

        A job that is urgent, or has waited too long, goes first whatever its user holds.
        """
        use = self._usage.of(user)
        weight = self._policy.weight(use.by(now)) if self._policy.weight else 1.0
        rank = _UNRANKED
        if flooded:
            floods = self._ready_by_user[user] >= self._policy.flood
            rank = (round(use.share, 6), floods, use.by(now) if floods else 0.0)
        for node in self._lines[user].walk(wanted):
            cost, id = node.greatest_cost
            yield rank if cost > 0 else _UNRANKED, cost * weight, id, node.job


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

    def check(self) -> None:
        for queue in (self.main, *self._by_booking.values()):
            queue.check()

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
