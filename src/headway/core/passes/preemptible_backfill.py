"""Tasks that start ahead of the head of the queue, on condition of being suspended for it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.calendar.overlay import BackfillOverlay
from headway.core.calendar.replanning import best_schedule
from headway.core.calendar.schedules import RunSchedule
from headway.core.passes.backfill_reservations import PassReservations
from headway.core.passes.resuming import Resuming
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt


def may_overtake(lease: Lease, schedule: RunSchedule, unhindered: RunSchedule) -> bool:
    """Whether a task may start on a schedule, in place of the one it would have with no head."""
    if schedule.evicted and lease.preempt is not Preempt.CHECKPOINT:
        return False
    if lease.pausable and lease.places[0].devices:
        return False  # It would keep its GPUs idle for as long as the head runs.
    return lease.time is not None or schedule.first_stop == unhindered.first_stop


def _was_waiting_at_start(job: Job, lease: Lease) -> bool:
    return any(job.waiting_since <= at for at in lease.tasks.values() if at is not None)


@dataclass(frozen=True)
class PreemptibleBackfill:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    queues: Queues
    roster: Roster
    resuming: Resuming

    def refit(
        self, reservations: PassReservations, leases: Iterable[Lease], started: Container[int]
    ) -> None:
        """Have each lease give way just when the head can start. Once that has, they are free.

        One that pauses loses nothing by it, so it goes on giving way while any job that it has
        overtaken is at the head. Otherwise it would keep a wide job out for all of its run.
        """
        reservations.make()
        head, now = reservations.head, self.clock.now
        released = []

        def waits(id: int) -> bool:
            job = self.jobs.by_id.get(id)
            return bool(head and job and job in self.queues.of(job)) and id not in started

        for lease in leases:
            first = next(filter(waits, (lease.overtook, lease.yields_to)), 0)
            if head and not first and _was_waiting_at_start(self.jobs[head], lease):
                first = head
            overtook = first if lease.pausable and self.jobs.can_wait(lease) else 0
            has_stopped = lease.paused or lease.is_pausing(now) or lease.is_being_evicted(now)
            if not waits(lease.yields_to) and (has_stopped or not overtook):
                self.leases.amend(lease, yields_to=0, overtook=overtook)
                released.append(lease)
            elif not has_stopped and self.roster.reaches(lease):
                schedule = self._around(reservations.overlay, lease)
                if (schedule, head) != (lease.schedule, lease.yields_to):
                    self.leases.amend(lease, schedule=schedule, yields_to=head, overtook=overtook)
        self.resuming.improve([lease for lease in released if lease.schedule.interrupted])

    def _around(self, overlay: BackfillOverlay, lease: Lease) -> RunSchedule:
        now, old = self.clock.now, lease.schedule
        overlay.lift(lease)
        with self.calendar.lifted(lease):
            new = best_schedule(
                self.calendar, lease, now, evict=False, overlay=overlay.left_of, last_resort=True
            )
        assert new is not None
        overlay.admit(lease, new)
        if new.evicted and lease.pausable:
            return old  # It would keep what the head needs, and may not be evicted for that.
        if new.evicted and new.end < (soonest := now + lease.notice):
            return old.cut_at(soonest) if soonest < old.end else old
        return new
