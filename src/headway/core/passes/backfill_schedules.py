"""Whether a lease that a pass proposes is worth starting, and on what schedule."""

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.calendar.replanning import Overlay, best_schedule
from headway.core.calendar.schedules import RunSchedule, shortest_slice
from headway.core.calendar.timelines import Partition
from headway.core.passes.backfill_reservations import PassReservations
from headway.core.passes.preemptible_backfill import may_overtake
from headway.core.state.job import Job
from headway.model.jobs import Preempt

EFFORT_PER_PROPOSAL = 5
"""Finding a schedule costs as much as looking at so many workers."""


class PassSchedules:
    def __init__(
        self, now: float, calendar: Calendar, partition: Partition, reservations: PassReservations
    ) -> None:
        self._now = now
        self._calendar = calendar
        self._partition = partition
        self._reservations = reservations
        self.effort = 0

    def scheduled(self, job: Job, lease: Lease, may_yield: bool) -> Lease | None:
        """The lease with a schedule that is worth starting and leaves the reservations whole."""
        self.effort += EFFORT_PER_PROPOSAL
        schedule = unhindered = self._first_schedule(lease)
        if unhindered is None:
            return None
        left_of, timelines = self._reservations.overlay.left_of, self._partition.timelines
        if any(left_of(timelines[place.worker]) for place in lease.places):
            schedule = self._first_schedule(lease, left_of)
        if schedule != unhindered:
            # A task that was suspended for its own job would count against --max-parallel.
            if not may_yield or (head := self._reservations.head) in (0, job.id):
                return None
            lease = replace(lease, yields_to=head)
            schedule = self._first_schedule(lease, left_of)
            if schedule is None or not may_overtake(lease, schedule, unhindered):
                return None
        assert schedule is not None
        pauses_too_soon = schedule.pause_at - self._now < shortest_slice(0)
        goes_too_soon = schedule.evict_by - self._now < shortest_slice(lease.notice + job.restore)
        return None if pauses_too_soon or goes_too_soon else replace(lease, schedule=schedule)

    def _first_schedule(self, lease: Lease, overlay: Overlay | None = None) -> RunSchedule | None:
        """The schedule on which a lease could start now. It may be too short to be worth that."""
        evict = lease.evictable
        if lease.preempt in (Preempt.AUTO, Preempt.RESTART):
            # In a booking, its owner would rather use the room than wait for a surer end.
            evict = lease.time is None or bool(lease.booking)
        schedule = best_schedule(self._calendar, lease, self._now, evict=evict, overlay=overlay)
        if schedule is None or schedule.first_stop <= self._now:
            return None
        # It could finish after a deadline that is planned in its booking, and so waits for that.
        would_lose_work = lease.time is not None and lease.preempt is not Preempt.CHECKPOINT
        return None if would_lose_work and schedule.evict_by < lease.booked_until else schedule
