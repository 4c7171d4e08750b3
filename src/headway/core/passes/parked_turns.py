"""The turn in the queue of a task whose quick start is over. It fares as a new task would."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import cpus_in
from headway.core.calendar.leases import Lease, LeaseState
from headway.core.calendar.replanning import FreeSpace, best_schedule
from headway.core.calendar.schedules import RunSchedule, shortest_slice
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.orders import LeaseOrders
from headway.core.execution.pauses import Pauses
from headway.core.execution.quick_start_rules import moves_from
from headway.core.passes.backfill_hosts import PassHosts
from headway.core.passes.backfill_reservations import PassReservations
from headway.core.passes.preemptible_backfill import may_overtake
from headway.core.reasons import story
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt
from headway.model.resources import Needs

MAX_TRIED_FOR_A_MOVE = 32
OVERDUE_SECONDS = 3600.0
"""So long after it could move to idle room, a lease may move to room that later jobs want."""


@dataclass(frozen=True)
class ParkedTurns:
    clock: Clock
    calendar: Calendar
    leases: Leases
    roster: Roster
    jobs: Jobs
    pauses: Pauses
    orders: LeaseOrders

    def serve(self, lease: Lease, reservations: PassReservations, hosts: PassHosts) -> bool:
        """Let a parked lease go on, or else keep room for it. Says whether it went on."""
        now = self.clock.now
        if lease.cancelled or lease.paused_by_user or lease.vacated:
            return False
        if lease.is_being_evicted(now) or not self.roster.reaches(lease):
            return False
        timeline, cpus = self.calendar.timelines[lease.worker], lease.places[0].needs.cpus
        if timeline.free_cpus >= cpus:
            reservations.make()
            has_cpus = cpus_in(reservations.overlay.free_until(timeline, now)) >= cpus
            if has_cpus and self._resume(lease, reservations):
                return True
        if moves_from(lease) + OVERDUE_SECONDS <= now:
            self._move(lease, hosts, patience=OVERDUE_SECONDS)
        if not (lease.requeued or _can_only_await_eviction(lease, now)):
            reservations.add_parked(lease)
        return False

    def move_one(self, parked: Sequence[Lease], hosts: PassHosts) -> None:
        """Requeue a lease whose task could start in room that a whole pass has left unused."""
        due = (x for x in parked if moves_from(x) <= self.clock.now and not x.cancelled)
        for lease in islice(due, MAX_TRIED_FOR_A_MOVE):
            self._move(lease, hosts, patience=lease.ran)

    def _move(self, lease: Lease, hosts: PassHosts, patience: float) -> None:
        """Requeue a lease if another worker has room now, and its own has none within `patience`.

        They go one at a time, since each would count on the same room.
        """
        now, job = self.clock.now, self.jobs[lease.job]
        own, group = self.calendar.timelines[lease.worker], job.group(lease.group)
        if not self.roster.reaches(lease) or self._has_cpus_by(lease, own, now + patience):
            return
        end = now + (max(lease.ran, shortest_slice(0)) if group.time is None else group.span)
        others = (timeline for timeline, _ in hosts.best_first(group, end) if timeline is not own)
        idle = next((timeline for timeline in others if hosts.place(group, timeline, end)), None)
        if idle and not any(each.requeued for each in self.leases.newcomers.values()):
            self.leases.requeue_tasks(lease, [*lease.tasks])
            self.orders.stop(lease, lease.requeued)
            self.jobs.note(job, story.RequeuedForIdleWorker(own.name, idle.name))

    def _has_cpus_by(self, lease: Lease, timeline: WorkerTimeline, time: float) -> bool:
        cpus = lease.places[0].needs.cpus
        if timeline.free_cpus >= cpus:  # They are kept for a job ahead of it.
            return False
        wanted = timeline.layout.vector(Needs(cpus))
        return timeline.free.earliest(self.clock.now, 0, wanted) <= time

    def _resume(self, lease: Lease, reservations: PassReservations) -> bool:
        calendar, overlay = self.calendar, reservations.overlay
        overlay.admit(lease, lease.schedule, -1)
        with calendar.trial() as trial, calendar.lifted(lease):
            if FreeSpace(calendar.footprints(lease)).runs_until(-inf) > self.clock.now:
                calendar.assign(
                    lease,
                    state=LeaseState.RUNNING,
                    origin=self.clock.now - lease.ran,
                    quick_until=inf,
                    schedule=RunSchedule.continuous(-inf, inf),
                )
                if schedule := self._schedule(lease, reservations):
                    calendar.assign(lease, schedule=schedule)
                trial.keep_if(schedule)
        overlay.admit(lease, lease.schedule)
        if trial.kept:
            self.leases.reindex(lease)
            self.pauses.record_resumed(lease)
        return trial.kept

    def _schedule(self, lease: Lease, reservations: PassReservations) -> RunSchedule | None:
        """One that leaves the reservations whole, if need be by giving way to the head."""
        calendar, now, left_of = self.calendar, self.clock.now, reservations.overlay.left_of
        evict = lease.evictable
        if (unhindered := best_schedule(calendar, lease, now, evict=evict)) is None:
            return None
        schedule = best_schedule(calendar, lease, now, evict=evict, overlay=left_of)
        if schedule != unhindered:
            if not reservations.head:
                return None
            calendar.assign(lease, yields_to=reservations.head)
            schedule = best_schedule(calendar, lease, now, evict=evict, overlay=left_of)
            if schedule is None or not may_overtake(lease, schedule, unhindered):
                return None
        assert schedule is not None
        stop = min(schedule.pause_at, schedule.evict_by - lease.notice)
        return schedule if stop - now >= shortest_slice(0) else None


def _can_only_await_eviction(lease: Lease, now: float) -> bool:
    """Whether a promise needs its memory before it could end, and it may not run until then."""
    restarts = lease.preempt is Preempt.AUTO and lease.time is None
    return not restarts and lease.schedule.end < now + lease.span - lease.ran
