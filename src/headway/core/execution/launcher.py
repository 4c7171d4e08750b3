"""Proposing a lease for a job, putting it on the calendar, and sending it tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Gang, Lease, Places
from headway.core.calendar.schedules import RunSchedule
from headway.core.execution.inputs import Inputs, lookahead
from headway.core.execution.orders import LeaseOrders
from headway.core.policies import PlacementPolicy
from headway.core.reasons import story
from headway.core.state.backfill import DataWaits
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.replicas import Replicas
from headway.core.state.steals import Steals


@dataclass(frozen=True)
class Launcher:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    bookings: Bookings
    replicas: Replicas
    steals: Steals
    data_waits: DataWaits
    inputs: Inputs
    orders: LeaseOrders
    placement_policy: PlacementPolicy

    def propose(
        self,
        group: Group,
        places: Places,
        origin: float,
        lane_width: int = 0,
        quick_until: float = inf,
    ) -> Lease:
        """A lease that is not yet on the calendar: for a lane, or else for one task."""
        job = group.job
        booking = self.bookings.of(job)
        gang = None
        if len(places) > 1:
            gang = Gang({x.worker: self.calendar.timelines[x.worker].name for x in places})
        span = group.span
        return Lease(
            job=job.id,
            group=group.id,
            user=job.spec.user,
            time=group.time,
            grace=job.spec.grace,
            span=span,
            staging=job.progress.staging,
            preempt=job.preempt,
            notice=job.notice,
            places=places,
            width=lane_width or 1,
            origin=origin,
            schedule=RunSchedule.continuous(-inf, origin + span),
            booking=booking.id if booking else 0,
            booked_until=booking.end if booking else -inf,
            quick_until=quick_until,
            lane=lane_width > 0,
            gang=gang,
        )

    def launch(self, group: Group, proposal: Lease, tasks: int, chosen: Sequence[int] = ()) -> None:
        job = group.job
        lease = replace(proposal, placement=proposal.placement or self._placement(job, proposal))
        timelines = self.calendar.timelines
        # A job from a trace has no command, and so no use for its nodes' addresses.
        gated = lease.gang is not None and (
            not job.spec.stacked
            or any(job.is_staged(timelines[x].traits) for x in lease.gang.names)
        )
        self.leases.begin(lease, gated)
        self.fill(group, lease, tasks, chosen)
        if lease.booking and lease.schedule.evicted:
            self.calendar.mark_freed(timelines[lease.worker])

    def fill(self, group: Group, lease: Lease, tasks: int, chosen: Sequence[int] = ()) -> None:
        """Send a lease its terms, and so many of the ready tasks that suit its worker best."""
        job = group.job
        self.data_waits.end(job.id)
        chosen = chosen or self._best_tasks(group, lease.worker, tasks)
        attempts = self.jobs.send_tasks(group, tasks, chosen)
        if self.steals.stolen_of(group):
            for index, _ in attempts:
                stolen = self.steals.claim(group, index)
                if stolen and stolen.thief == lease.worker:
                    self.leases.record_stolen(lease, index, stolen.reason)
        if job.spec.reads and attempts:
            self._expect_inputs(job, lease, [index for index, _ in attempts])
        self.orders.grant(lease, attempts)

    def stand_by(self, job: Job, behind: Lease) -> None:
        """Send a job's only task to wait for a slot of the relay in which `behind` holds one."""
        group = job.next_group()
        lease = replace(
            self.propose(group, behind.places, behind.origin),
            relay=behind.relay,
            placement=story.NextInRelay(self.calendar.timelines[behind.worker].name),
        )
        self.leases.begin(lease)
        self.orders.grant(lease, self.jobs.send_to_stand_by(group))

    def _expect_inputs(self, job: Job, lease: Lease, indexes: list[int]) -> None:
        self.replicas.record_turn(place.worker for place in lease.places)
        distinct = indexes if job.reads_vary else indexes[:1]
        for place in lease.places:
            for index in distinct:
                self.inputs.expect(job, place.worker, index)
        first = self.inputs.estimate(job, lease.worker, self.inputs.of_task(job, indexes[0]))
        self.leases.expect_inputs(lease, self.clock.now + first.ready_in)

    def _best_tasks(self, group: Group, worker: str, count: int) -> list[int]:
        """What a worker has stolen, then what it has the inputs of, and last what others have."""
        job, stolen = group.job, self.steals.stolen_of(group)
        by_data = job.reads_vary and self.placement_policy.looks_ahead
        if not (stolen or by_data):
            return []

        def rank(index: int) -> tuple[bool, int]:
            inputs = self.inputs.of_task(job, index)
            if not self.inputs.estimate(job, worker, inputs).missing:
                return False, 0
            return True, sum(each.size for each in inputs if self.replicas.holders_of(each.name))

        own = sorted(index for index, task in stolen.items() if task.thief == worker)
        others = [
            *islice((x for x in group.tasks.ready() if x not in stolen), count + lookahead(job))
        ]
        if by_data:
            others.sort(key=rank)
        return (own + others)[:count]

    def _placement(self, job: Job, lease: Lease) -> story.Placement:
        timeline = self.calendar.timelines[lease.worker]
        if lease.reserved:
            return story.Reserved(for_deadline=bool(job.deadline_jobs))
        if lease.booking:
            return story.InBooking(lease.booking)
        if timeline.traits.is_among(job.spec.prefer):
            return story.Preferred(timeline.name)
        if lease.lane:
            return story.NextInLane(timeline.name)
        return story.HadRoom(tuple(lease.gang.names.values()) if lease.gang else (timeline.name,))
