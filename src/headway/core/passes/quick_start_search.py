"""One search for workers on which new jobs could have a quick start, within a bound on steps."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from headway.core.calendar import lending
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import cpus_in, memory_in, with_cpus
from headway.core.calendar.leases import Lease, Place
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.launcher import Launcher
from headway.core.execution.quick_start_rules import lends_from
from headway.core.reasons.waits import NoQuickStart
from headway.core.state.group import Group
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster

MAX_EFFORT = 4000
"""A search ends once it has looked at so many jobs, workers and leases."""
EFFORT_PER_TRIAL = 100

MAX_LOAD = 4
"""A worker's tasks, running and paused, have at most so many times its CPUs between them."""
MAX_LOAD_FOR_MORE = 3
"""The same for a user who has a task parked there, so that one user cannot fill a worker."""
UNDECLARED_MEMORY_BYTES = 256 << 20
"""What must be spare for a newcomer without `--memory`."""
MARGIN_SECONDS = 30.0
"""Pausing takes a moment, so a quick start must fit even if it ends this much later."""


class Room(NamedTuple):
    worker: str
    lenders: list[Lease]


class _Host(NamedTuple):
    """What one worker could do for a newcomer."""

    lenders: list[Lease]
    """The leases to pause, the longest running first."""
    free_cpus: int
    load: int
    """The CPUs of all its leases, running and paused."""
    parked_users: set[str]
    newcomers_memory: int
    """What its newcomers will keep while they are parked."""
    spare_memory: int


def propose(launcher: Launcher, group: Group, worker: str, now: float, seconds: float) -> Lease:
    places = (Place(worker, group.shape.nodes[0][0]),)
    return launcher.propose(group, places, now, quick_until=now + seconds)


class Search:
    def __init__(
        self,
        *,
        now: float,
        seconds: float,
        calendar: Calendar,
        jobs: Jobs,
        roster: Roster,
        launcher: Launcher,
        head: Group | None,
        next_worker: int,
    ) -> None:
        """A quick start lasts `seconds`. `head` is what is first in the queue."""
        self._now = now
        self._seconds = seconds
        self._calendar = calendar
        self._jobs = jobs
        self._roster = roster
        self._launcher = launcher
        self._head = head
        self._timelines: Sequence[WorkerTimeline] = [*calendar.timelines.values()]
        self._hosts: dict[str, _Host | NoQuickStart] = {}
        self._effort = 0
        self.next_worker = next_worker
        self.retry_at = inf
        """When a task that it has passed over may be paused."""

    @property
    def is_exhausted(self) -> bool:
        return self._effort >= MAX_EFFORT

    def rule_out(self, worker: str) -> None:
        """Tasks there are pausing for another job."""
        self._hosts[worker] = NoQuickStart.NOTHING_TO_PAUSE

    def room_for(self, group: Group) -> Room | NoQuickStart:
        """Workers are taken in rotation, from one search to the next."""
        self._effort += 1
        obstacle = NoQuickStart.NOTHING_TO_PAUSE
        for _ in self._timelines:
            if self.is_exhausted:
                break
            self._effort += 1
            self.next_worker = (self.next_worker + 1) % len(self._timelines)
            timeline = self._timelines[self.next_worker]
            if timeline.takes(group.shape):
                found = self._room_on(timeline, group)
                if isinstance(found, Room):
                    return found
                if obstacle is NoQuickStart.NOTHING_TO_PAUSE:
                    obstacle = found
        return obstacle

    def _room_on(self, timeline: WorkerTimeline, group: Group) -> Room | NoQuickStart:
        if timeline.worker not in self._hosts:
            self._hosts[timeline.worker] = self._survey(timeline)
        host = self._hosts[timeline.worker]
        if isinstance(host, NoQuickStart):
            return host
        # If enough CPUs are free, the queue is keeping them for another job.
        lacking = max(group.shape.nodes[0][0].cpus - host.free_cpus, 1)
        if not (lenders := lending.choose_lenders(host.lenders, lacking)):
            return NoQuickStart.NOTHING_TO_PAUSE
        if self._is_overloaded(timeline, host, group):
            return NoQuickStart.TOO_MANY_PAUSED
        if not self._has_memory(timeline, host, group):
            return NoQuickStart.MEMORY
        self._effort += EFFORT_PER_TRIAL
        seconds = self._seconds + MARGIN_SECONDS
        newcomer = propose(self._launcher, group, timeline.worker, self._now, seconds)
        with self._calendar.trial():
            schedule = lending.make_room(
                self._calendar, timeline, newcomer, lenders, self._now, self._jobs.can_wait
            )
        return Room(timeline.worker, lenders) if schedule else NoQuickStart.PROMISE

    def _is_overloaded(self, timeline: WorkerTimeline, host: _Host, group: Group) -> bool:
        adds_to_parked = group.job.spec.user in host.parked_users and group.span > self._seconds
        most = cpus_in(timeline.capacity) * (MAX_LOAD_FOR_MORE if adds_to_parked else MAX_LOAD)
        return host.load + group.shape.nodes[0][0].cpus > most

    def _has_memory(self, timeline: WorkerTimeline, host: _Host, group: Group) -> bool:
        needs, cpus = group.shape.nodes[0][0], cpus_in(timeline.capacity)
        if (needs.memory or UNDECLARED_MEMORY_BYTES) > host.spare_memory:
            return False
        if not timeline.layout.slots(with_cpus(timeline.free_now, cpus), needs):
            return False
        # Else one parked task after another could keep the first job of the queue out for ever.
        head = self._head
        if head and head is not group and group.span > self._seconds and timeline.takes(head.shape):
            memory, wanted = memory_in(timeline.capacity), head.shape.nodes[0][0].memory
            return not memory - host.newcomers_memory - needs.memory < wanted <= memory
        return True

    def _survey(self, timeline: WorkerTimeline) -> _Host | NoQuickStart:
        """What a worker could do, or why it has no quick start for anyone now."""
        now, worker = self._now, self._roster[timeline.worker]
        if not worker.ready or worker.spare_memory is None:
            return NoQuickStart.NOTHING_TO_PAUSE
        self._effort += len(timeline.leases) + len(timeline.reservations)
        end = now + self._seconds + MARGIN_SECONDS
        # A promise that begins meanwhile has counted on what runs now to end or to pause.
        starts = (each.schedule.start for each in timeline.reservations.values())
        if near := [start for start in starts if now <= start < end]:
            self.retry_at = min(self.retry_at, max(near))
            return NoQuickStart.PROMISE

        lenders = []
        for lease in timeline.leases.values():
            start = lends_from(self._jobs[lease.job], lease, now)
            if start <= now:
                lenders.append(lease)
            else:
                self.retry_at = min(self.retry_at, start)
        newcomers = [lease for lease in timeline.leases.values() if lease.is_newcomer]
        yet_to_take = sum(_memory_of(lease) for lease in newcomers if not lease.paused)
        return _Host(
            lenders=sorted(lenders, key=lambda lease: (lease.origin, lease.id)),
            free_cpus=cpus_in(timeline.free.least(-inf, end)),
            load=sum(timeline.place_of(x).needs.cpus * x.width for x in timeline.leases.values()),
            parked_users={lease.user for lease in newcomers if lease.paused},
            newcomers_memory=sum(_memory_of(lease) for lease in newcomers),
            spare_memory=worker.spare_memory - yet_to_take,
        )


def _memory_of(lease: Lease) -> int:
    return max(lease.places[0].needs.memory, lease.measured_memory)
