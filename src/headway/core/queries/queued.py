"""Why a job that has its place in a queue has not started, and a forecast of when it will."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from math import inf

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import Layout
from headway.core.calendar.overlay import BackfillOverlay
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution.crashes import Crashes
from headway.core.execution.eligibility import Eligibility
from headway.core.passes.backfill_groups import MAX_GROUPS_PASSED_OVER
from headway.core.passes.backfill_reservations import Reserver
from headway.core.queries.forecast import Forecast
from headway.core.reasons import waits
from headway.core.reasons.outlook import Unforeseeable
from headway.core.reasons.waits import Explanation
from headway.core.state.backfill import DataWaits
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster


@dataclass(frozen=True)
class QueueWaits:
    clock: Clock
    calendar: Calendar
    queues: Queues
    data_waits: DataWaits
    bookings: Bookings
    roster: Roster
    eligibility: Eligibility
    crashes: Crashes
    reserver: Reserver

    def explain(self, group: Group) -> Explanation:
        partition, booking = self.queues.partition_of(group.job), self.bookings.of(group.job)
        everywhere = partition.timelines.values()
        usable = self._lasting(group, partition)
        if barred := self._barred(group, usable):
            return Explanation(barred)

        ahead = [*self._ahead_of(group.job)]
        cause = self._shortage(group, usable) or self._short_gap(group, usable)
        start = self._forecast(group, ahead, partition)
        return Explanation(
            cause or self.kept_for(group, self.worth_room(ahead, partition)),
            expected_start=start,
            own_booking=None if booking else self._own_booking(group, usable, start),
            jobs_ahead=[other.id for other in ahead],
            exclusions=self.eligibility.exclusions(group.shape, everywhere, group.least_life),
        )

    def obstacle(self, group: Group) -> waits.Wait | None:
        """What would keep a job waiting even at the head of its queue."""
        usable = self._lasting(group, self.queues.partition_of(group.job))
        return (
            self._barred(group, usable)
            or self._shortage(group, usable)
            or self._short_gap(group, usable)
        )

    def kept_for(self, group: Group, stuck: Iterator[int]) -> waits.Wait:
        """There is room for the group, so it is being kept for a paused job or for work ahead.

        `stuck` has the jobs ahead of it that room is worth keeping for.
        """
        partition = self.queues.partition_of(group.job)
        lenders = self.reserver.lenders() if partition is self.calendar else []
        paused = (lease.job for lease in (*self.reserver.waiting_to_resume(partition), *lenders))
        is_worth = partial(self.reserver.worth_waiting_for, partition=partition)
        if (head := next(paused, None) or next(stuck, None)) is None:
            before = islice(_groups_before(group), MAX_GROUPS_PASSED_OVER)
            own = next(filter(is_worth, before), None)
            return waits.KeptForEarlierTask(own.tasks.next_ready()) if own else waits.AboutToStart()
        if not self.reserver.policy.backfills and any(self._ahead_of(group.job)):
            return waits.NoBackfilling()
        return waits.KeptForAnother(head)

    def worth_room(self, jobs: Iterable[Job], partition: Partition) -> Iterator[int]:
        """The ids of the given jobs that would fit once others' running tasks end."""
        is_worth = partial(self.reserver.worth_waiting_for, partition=partition)
        return (job.id for job in jobs if job.parked or any(map(is_worth, _first_groups(job))))

    def forecast(self, partition: Partition) -> Forecast:
        """An empty one, for the queue that is served from this partition."""
        return Forecast(
            overlay=BackfillOverlay(self.calendar, partition.timelines, self.clock.now, {}),
            usable=partial(self._lasting, partition=partition),
            workers=len(partition.timelines),
            now=self.clock.now,
            backfills=self.reserver.policy.backfills,
        )

    def latest_end(self, job: Job) -> float:
        """The end of a job's booking, or infinity."""
        booking = self.bookings.of(job)
        return booking.end if booking else inf

    def _barred(self, group: Group, usable: list[WorkerTimeline]) -> waits.Wait | None:
        """What keeps a job from starting, however much is free."""
        everywhere, booking = (
            self.queues.partition_of(group.job).timelines.values(),
            self.bookings.of(group.job),
        )
        if booking and not usable and (booking.risk or not everywhere):
            return booking.risk or waits.AwaitsRoomInBooking(booking.id)
        if len(usable) < group.shape.fewest_workers:
            return self.eligibility.why_nowhere(group.shape, everywhere, group.least_life)
        if all(self.crashes.must_keep_apart(group, timeline.worker) for timeline in usable):
            return waits.KeptApart()
        return self.data_waits.reasons.get(group.job.id)

    def _ahead_of(self, job: Job) -> Iterator[Job]:
        before = takewhile(lambda x: x is not job, self.queues.of(job).in_order(self.clock.now))
        return (other for other in before if other.startable or other.parked)

    def _lasting(self, group: Group, partition: Partition) -> list[WorkerTimeline]:
        end = self.clock.now + group.least_life
        return [x for x in self.eligibility.usable(group.shape, partition) if x.traits.until >= end]

    def _shortage(self, group: Group, usable: list[WorkerTimeline]) -> waits.Wait | None:
        def lacking(timeline: WorkerTimeline) -> list[str]:
            needs = timeline.layout.sized(group.needs)
            free = timeline.layout.room(timeline.free_now, needs.each_gpu)
            return [kind for kind, amount in needs.amounts().items() if free[kind] < amount]

        timeline = sorted(usable, key=lambda x: len(lacking(x)))[group.shape.fewest_workers - 1]
        if not lacking(timeline):
            return None
        needs = timeline.layout.sized(group.needs)
        wanted, each_gpu = needs.amounts(), needs.each_gpu
        kind, amounts = lacking(timeline)[-1], timeline.layout.amounts
        opened = (each for each in timeline.reservations.values() if each.is_open)
        foreign_holders = []
        if kind == "gpus":
            own = Layout.of(timeline.layout.offer).gpus_with_room(timeline.capacity, each_gpu)
            foreign_holders = [*self.roster[timeline.worker].holders_of(gpu.device for gpu in own)]
        return waits.Shortage(
            kind=kind,
            needed=wanted[kind],
            nodes=group.job.nodes,
            free=timeline.layout.room(timeline.free_now, each_gpu)[kind],
            worker=timeline.name,
            booking=group.job.spec.booking if timeline.booked else 0,
            reservations=[x.occupant for x in opened if amounts(timeline.held_by(x))[kind]],
            foreign_holders=foreign_holders,
            jobs=_jobs_holding(timeline, kind),
            each_gpu=each_gpu,
            exclusive=group.needs.exclusive,
        )

    def _short_gap(self, group: Group, usable: list[WorkerTimeline]) -> waits.Wait | None:
        """Whether what is free now is promised to another too soon."""
        shape, end = group.shape, self.clock.now + group.least_span
        booking = self.bookings.of(group.job)
        has_no_plans = booking and not any(timeline.reservations for timeline in usable)
        if has_no_plans or packing.pack(shape, ((x, x.free.least(-inf, end)) for x in usable)):
            return waits.OutlastsBooking(booking.id) if booking and end > booking.end else None
        timeline = next(x for x in usable if packing.most_nodes(shape, x, x.free_now))
        until = timeline.free.until(-inf, timeline.layout.claim(timeline.free_now, group.needs))
        reservations = timeline.reservations_at(until)
        return waits.PromisedTooSoon(
            job=group.job.id,
            occupant=reservations[0].occupant if reservations else None,
            start=until if self.clock.now < until < inf else None,
            span=group.span,
            least_span=group.least_span,
        )

    def _own_booking(
        self, group: Group, usable: list[WorkerTimeline], expected_start: float | None
    ) -> int | None:
        """The first of its owner's bookings that is in a job's way, and would run it sooner."""
        now, by_worker = self.clock.now, {timeline.worker: timeline for timeline in usable}
        length = group.least_span if group.limit is None else group.span
        own = (x for x in self.bookings.by_id.values() if x.spec.user == group.job.spec.user)
        for booking in sorted(own, key=lambda booking: booking.start):
            start = max(booking.start, now)
            if start >= min(now + group.least_span, expected_start or inf):
                break
            nodes = self.calendar.reservations_of_booking(booking.id)
            room = ((x, x.held_by(node)) for node in nodes if (x := by_worker.get(node.worker)))
            if (
                not booking.risk
                and start + length <= booking.end
                and packing.pack(group.shape, room)
            ):
                return booking.id
        return None

    def _forecast(self, group: Group, ahead: list[Job], partition: Partition) -> float | None:
        """When a job would start, if every task ahead of it ran to its time limit."""
        forecast = self.forecast(partition)
        for job in takewhile(lambda _: not forecast.is_too_long, ahead):
            forecast.add_job(job)
        for earlier in takewhile(lambda _: not forecast.is_too_long, _groups_before(group)):
            forecast.add(earlier, 1)
        start = forecast.start_of(group, self.latest_end(group.job))
        return None if isinstance(start, Unforeseeable) else start


def _first_groups(job: Job) -> Iterator[Group]:
    return islice(job.ready_groups(), MAX_GROUPS_PASSED_OVER)


def _groups_before(group: Group) -> Iterator[Group]:
    """The groups of its own job that have their turn first."""
    return takewhile(lambda other: other is not group, group.job.ready_groups())


def _jobs_holding(timeline: WorkerTimeline, kind: str) -> list[int]:
    """Work in a booking is left out on the main timeline, where the booking itself is named."""
    jobs = set()
    for lease in timeline.leases.values():
        holds = timeline.layout.amounts(timeline.held_by(lease))[kind] > 0
        if lease.paused:
            holds = kind == "memory" or (holds and kind != "cpus")
        if holds and bool(lease.booking) == timeline.booked:
            jobs.add(lease.job)
    return sorted(jobs)
