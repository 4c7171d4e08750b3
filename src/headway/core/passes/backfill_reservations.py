"""Which of the jobs that cannot start have room kept for them, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from math import inf

from headway.core.calendar import packing
from headway.core.calendar.availability import Vector
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.calendar.overlay import BackfillOverlay, BackfillReservation
from headway.core.calendar.schedules import shortest_slice
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.passes.making_way import MakingWay
from headway.core.policies import HostPolicy, QueuePolicy
from headway.core.promises.moves import BookingMover
from headway.core.state.backfill import BackfillState
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster
from headway.core.state.timers import Subject, Timers
from headway.model.resources import Needs, Shape

WORKERS_LOOKED_AT = 128
MAX_RESERVATIONS_TIMES_WORKERS = 20_000


@dataclass(frozen=True)
class Reserver:
    """What is worth keeping room for. Explanations ask this too, so that they agree with passes."""

    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    queues: Queues
    roster: Roster
    state: BackfillState
    mover: BookingMover
    policy: QueuePolicy
    host_policy: HostPolicy

    def waiting_to_resume(self, partition: Partition) -> list[Lease]:
        """The paused leases that lack only CPUs, and have none planned."""
        calendar = self.calendar
        return [
            lease
            for lease in calendar.preempted.values()
            if lease.paused
            and lease.schedule.next_run == inf
            and not (lease.paused_by_user or lease.yields_to or lease.cancelled)
            and not lease.is_newcomer
            and not lease.is_being_evicted(self.clock.now)
            and calendar.partitions.get(lease.booking, calendar) is partition
            and self.roster.reaches(lease)
        ]

    def lenders(self) -> list[Lease]:
        """The leases that are paused for quick starts."""
        preempted = self.calendar.preempted.values()
        return [x for x in preempted if x.lent_to and x.paused and not x.paused_by_user]

    def worth_waiting_for(self, group: Group, partition: Partition) -> list[WorkerTimeline]:
        """The workers where one more task of a group would fit once others' running tasks end.

        Elsewhere a reservation would only keep resources idle. Among many workers this takes a
        sample, which includes those of the job's last reservation, so that it never moves later.
        """
        shape, timelines = group.shape, partition.timelines
        most = max(WORKERS_LOOKED_AT, 2 * shape.count)
        is_sampled = len(timelines) > 2 * most
        candidates: Iterable[WorkerTimeline] = timelines.values()
        if is_sampled:
            former = self.state.reservations.get(group.job.id, BackfillReservation(inf)).places
            known = (timelines[place.worker] for place in former if place.worker in timelines)
            candidates = chain(known, islice(partition.open.values(), most // 2), candidates)

        staying = self._held_for_good(group)
        must_last_until = self.clock.now + group.least_life
        found: dict[WorkerTimeline, None] = {}
        for timeline in candidates:
            if not timeline.takes(shape) or timeline.traits.until < must_last_until:
                continue
            left = timeline.capacity - staying.get(timeline, 0)
            if self.roster[timeline.worker].ready and packing.most_nodes(shape, timeline, left):
                found[timeline] = None
                if is_sampled and len(found) == most:
                    break
        return list(found)

    def _held_for_good(self, group: Group) -> dict[WorkerTimeline, Vector]:
        """A group gets its own slots back anyway, and what a user has paused may never go on.

        Nor would a parked lease, while room was kept for a job that needs its memory.
        """
        paused = {
            id: lease
            for id, lease in self.calendar.preempted.items()
            if lease.paused_by_user or (lease.paused and lease.is_newcomer)
        }
        held: dict[WorkerTimeline, Vector] = {}
        for lease in (paused | group.leases).values():
            for footprint in self.calendar.footprints(lease):
                if footprint.start == -inf:
                    amounts = footprint.running
                    if lease.paused:
                        amounts = footprint.kept(lease.schedule.kept_memory)
                    held[footprint.timeline] = held.get(footprint.timeline, 0) + amounts
        return held


class PassReservations:
    """The backfill reservations of one pass. They are made only once something could overtake them.

    Paused tasks come before them all: one that cannot tell when it will go on gathers its CPUs.
    Where the policy makes several, each is kept until its job's next turn, so it can only move up.
    A job has at most one, for the first of its groups that is worth waiting for.
    """

    def __init__(
        self, reserver: Reserver, partition: Partition, yielding: Mapping[int, Lease]
    ) -> None:
        self._reserver = reserver
        self._partition = partition
        self._now = reserver.clock.now
        self._is_main = partition is reserver.calendar
        workers = min(len(partition.timelines), WORKERS_LOOKED_AT)
        self._most = min(reserver.policy.holds, MAX_RESERVATIONS_TIMES_WORKERS // (workers + 1))
        self._stuck: list[Group] = []
        self._examined = 0
        self._due: set[int] = set()
        """Of so many of the stuck groups, the jobs that `make` will keep room for."""
        self._has_begun = False
        self._made: dict[int, BackfillReservation] = {}
        self.overlay = BackfillOverlay(reserver.calendar, partition.timelines, self._now, yielding)
        self.making_way: MakingWay | None = None
        """None where there is no booking to move."""
        if self._is_main and reserver.mover.bookings.by_id:
            self.making_way = MakingWay(reserver.mover, self.overlay, reserver.host_policy)
        self.wants_more = True
        """Whether the policy would keep room for one more job."""
        self.carries_over = self._most > 1 and self._is_main
        """Whether reservations are carried from one pass to the next."""
        self.carried: dict[int, BackfillReservation] = {}
        self._may_move = bool(reserver.state.freed)
        if self.carries_over:
            self._carry_over()
        self.awaited = set(self.carried)
        """The jobs with carried reservations whose turn is yet to come."""

    @property
    def head(self) -> int:
        """The job that later ones may overtake on condition of giving way to it, or 0."""
        if self._most != 1:
            return 0
        return next((id for id, each in self._made.items() if each.start < inf), 0)

    def stands(self, job: Job) -> bool:
        """Keep a job's reservation as it is, if nothing has happened that could move it."""
        self.awaited.discard(job.id)
        old = self.carried.get(job.id)
        if old is None or self._may_move or old.start <= self._now or job.with_lanes:
            return False
        if not job.only_group:  # Another of its groups may have become ready.
            return False
        self._keep(job, self.carried.pop(job.id))
        return True

    def add(self, group: Group) -> None:
        self._stuck.append(group)

    def add_parked(self, lease: Lease) -> None:
        """Keep CPUs on its own worker for a lease that waits for its turn after a quick start."""
        self.make()
        job = self._reserver.jobs[lease.job]
        if self.wants_more and job.id not in self._made:
            self._lift(job)
            shape = Shape(((Needs(lease.places[0].needs.cpus), 1),))
            timeline, least = self._partition.timelines[lease.worker], shortest_slice(0)
            span = max(lease.span - lease.ran, least)
            self._keep(job, self.overlay.reserve(shape, span, least, [timeline]))

    def is_worth_room(self, group: Group) -> bool:
        timelines = self._reserver.worth_waiting_for(group, self._partition)
        return len(timelines) >= group.shape.fewest_workers

    def would_keep_more(self) -> bool:
        """What `wants_more` will be after `make`, which this does not call."""
        while self.wants_more and len(self._made) + len(self._due) < self._most:
            if self._examined == len(self._stuck):
                return True
            group = self._stuck[self._examined]
            self._examined += 1
            if group.job.id not in self._made and self.is_worth_room(group):
                self._due.add(group.job.id)
        return False

    def make(self, before: Job | None = None) -> bool:
        """Reserve for the jobs ahead of this one, and lift its own. Says if any stand."""
        if not self._has_begun:
            self._has_begun = True
            if self._is_main:
                self._withhold_lent_cpus()
            for lease in self._reserver.waiting_to_resume(self._partition):
                for place in lease.places:
                    timeline = self._partition.timelines[place.worker]
                    self.overlay.claim(timeline, Needs(place.needs.cpus), lease.schedule.end)
        for group in self._stuck:
            if self.wants_more and group.job.id not in self._made:
                self._lift(group.job)
                timelines = self._reserver.worth_waiting_for(group, self._partition)
                if len(timelines) >= group.shape.fewest_workers:
                    self._keep(group.job, self._reserve(group, timelines))
        self._stuck.clear()
        self._due.clear()
        self._examined = 0
        if before:
            self._lift(before)
        return bool(self._made)

    def close(self) -> None:
        if self.carries_over:
            self.make()
            starts = (each.start for each in self._made.values() if each.start > self._now)
            self._reserver.timers.set(Subject.BACKFILL, 0, min(starts, default=inf))
        if self._is_main and (self._made or self.carries_over):
            self._reserver.state.keep(self._made | self.carried)

    def _reserve(self, group: Group, timelines: list[WorkerTimeline]) -> BackfillReservation:
        """Bookings move for the first job only, so that a pass costs at most one such search."""
        overlay, making_way = self.overlay, self.making_way
        start, places = overlay.earliest(group.shape, group.least_span, timelines)
        if making_way and not self._made and making_way.to_reserve(group, timelines, before=start):
            start, places = overlay.earliest(group.shape, group.least_span, timelines)
        return overlay.reserve_at(start, places, group.shape, group.span, timelines)

    def _withhold_lent_cpus(self) -> None:
        """A task that began in the CPUs that a quick start leaves over would only be paused."""
        for lease in self._reserver.lenders():
            if self._now < (goes_on := lease.schedule.next_run) < inf:
                self.overlay.withhold(self._partition.timelines[lease.worker], goes_on + 1)

    def _carry_over(self) -> None:
        reserver = self._reserver
        for id, reservation in reserver.state.reservations.items():
            job = reserver.jobs.by_id.get(id)
            if job and job in reserver.queues.main and job.startable and reservation.start < inf:
                if not self.overlay.restore(reservation):
                    break  # One that has slipped must not lose its place to those behind it.
                self.carried[id] = reservation
        self._may_move |= len(self.carried) < len(reserver.state.reservations)

    def _keep(self, job: Job, reservation: BackfillReservation) -> None:
        self._made[job.id] = reservation
        self.wants_more = len(self._made) < self._most

    def _lift(self, job: Job) -> None:
        if reservation := self.carried.pop(job.id, None):
            self.awaited.discard(job.id)
            self.overlay.release(reservation)
