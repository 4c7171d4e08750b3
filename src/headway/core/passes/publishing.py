"""What follows from a turn's changes: new terms for workers, places in the queue, and timers."""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.availability import TICK_SECONDS
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Reservation
from headway.core.calendar.schedules import LATE_SECONDS, RunSchedule
from headway.core.execution.orders import LeaseOrders
from headway.core.execution.quick_start_rules import moves_from
from headway.core.policies import QueuePolicy
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queues
from headway.core.state.timers import Subject, Timers
from headway.core.state.usage import Usage


@dataclass(frozen=True)
class Publishing:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    queues: Queues
    usage: Usage
    orders: LeaseOrders
    policy: QueuePolicy

    def order_queues(self) -> None:
        for job in self.jobs.changed.values():
            self.queues.requeue(job)
        if self.queues.main.flooded:  # Its order then rests on what each user holds by now.
            for id, lease in self.leases.changed.items():
                self.usage.update(id, lease)

    def send_schedules(self) -> None:
        """Workers are told only of what they enforce: the next pause, and the eviction."""
        for lease, old in self.calendar.take_rescheduled():
            if _enforced(lease.schedule) == _enforced(old):
                self.leases.mark_changed(lease)
            else:
                self.orders.grant(lease)

    def follow_changes(self) -> None:
        """Bring usage, the queues and the timers up to date with all that has changed."""
        for id, lease in self.leases.changed.items():
            self.follow_lease(id, lease)
        for id, reservation in self.calendar.changed_reservations().items():
            self.follow_reservation(id, reservation)
        for job in self.jobs.changed.values():
            self.follow_job(job)

    def follow_lease(self, id: int, lease: Lease | None) -> None:
        """Wake when a paused lease is due, is late or may move, or when a lane's window closes."""
        now = self.clock.now
        wake = inf
        if lease and lease.paused and lease.is_newcomer:
            wake = moves_from(lease)
        elif lease and lease.paused:
            due = lease.schedule.next_run
            wake = due if due > now else due + LATE_SECONDS + TICK_SECONDS
        elif lease and lease.refillable:
            wake = lease.origin
        self.timers.set(Subject.LEASE, id, wake if wake > now else inf)
        self.usage.update(id, lease)

    def follow_reservation(self, id: int, reservation: Reservation | None) -> None:
        """Wake when a job's reservation is due, and again when it is late."""
        if reservation is None:
            self.timers.set(Subject.RESERVATION, id, inf)
        elif reservation.job:
            start = reservation.schedule.start
            wake = start if start > self.clock.now else reservation.late_at
            self.timers.set(Subject.RESERVATION, id, wake)

    def follow_job(self, job: Job) -> None:
        """Wake when it has waited too long or may start, or its deadline needs looking at."""
        self.queues.requeue(job)
        now, spec = self.clock.now, job.spec
        wake = job.waiting_since + self.policy.patience
        if wake <= now or job not in self.queues.of(job):
            wake = inf
        if (spec.not_before or job.id in self.jobs.deadline_groups) and not job.finished:
            times = (wake, job.review_at, spec.not_before or inf, job.deadline + TICK_SECONDS)
            wake = min((time for time in times if time > now), default=inf)
        self.timers.set(Subject.JOB, job.id, wake)


def _enforced(schedule: RunSchedule) -> tuple[float, bool, float]:
    return schedule.pause_at, schedule.pauses_indefinitely, schedule.evict_by
