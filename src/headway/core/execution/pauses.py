"""A lease pausing, the memory that it keeps meanwhile, and its going on."""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, LeaseState
from headway.core.calendar.replanning import FreeSpace, best_schedule, replan
from headway.core.calendar.schedules import LATE_SECONDS, RunSchedule
from headway.core.execution.orders import LeaseOrders
from headway.core.reasons import story
from headway.core.reasons.base import Displacer
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.quick_starts import QuickStarts
from headway.model.messages import Paused


def displacer_of(calendar: Calendar, lease: Lease, time: float) -> Displacer | None:
    """What a lease gives way to at this time, if that is known."""
    if lease.lent_to and time < lease.schedule.end:
        return Displacer("quick_start", lease.lent_to)
    if lease.quick_until <= time < lease.schedule.end:
        return Displacer("end_of_quick_start")
    for place in lease.places:
        timeline = calendar.timelines[place.worker]
        if timeline.traits.until <= time:
            return Displacer("lifetime", worker=timeline.name)
        if time < lease.booked_until:
            timeline = calendar.timelines_in(lease.booking)[place.worker]
        for reservation in timeline.reservations_at(time):
            if reservation.booking:
                return Displacer("booking", reservation.booking)
            return Displacer("job", reservation.job)
    return Displacer("overtaken", lease.yields_to) if lease.yields_to else None


@dataclass(frozen=True)
class Pauses:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    orders: LeaseOrders
    quick_starts: QuickStarts

    def on_paused(self, lease: Lease, worker: str, report: Paused) -> None:
        """Free a lease's CPUs once all its workers have stopped it under its latest terms."""
        if report.revision != lease.revision or lease.state is not LeaseState.RUNNING:
            return
        is_lender = lease.id in self.quick_starts.pauses
        if is_lender and lease.is_being_evicted(self.clock.now):
            return
        if not self.leases.record_worker_paused(lease, worker, report.memory):
            return
        if is_lender:  # Its CPUs are freed with the other lenders'.
            self.quick_starts.record_pause(report, lease)
        elif lease.is_being_evicted(self.clock.now):
            self._free_cpus_for_good(lease, report)
        else:
            self.complete(lease, report)

    def complete(self, lease: Lease, report: Paused) -> list[Lease]:
        """Act on the last report of a pause. Returns the lease, or one for each task of a lane."""
        if lease.is_being_evicted(self.clock.now):
            return [lease]
        job, stop = self.jobs[lease.job], lease.schedule.first_stop
        if not lease.paused_by_user:
            self.jobs.count("pause", len(lease.tasks))
            self.jobs.note(job, story.Paused(displacer_of(self.calendar, lease, stop)))

        # The worker's clock and the plan differ by the time that messages take: the plan stands.
        planned = stop - lease.origin
        ran = on_grid(report.ran) + lease.staging
        if planned - LATE_SECONDS <= ran < planned:
            ran = planned
        pieces = self.leases.split(lease) if lease.lane else [lease]
        for piece in pieces:
            self._pause(piece, ran)
            if lease.lane:
                self.orders.grant(piece)
        self.jobs.recheck_deadlines(job)
        return pieces

    def _free_cpus_for_good(self, lease: Lease, report: Paused) -> None:
        """A pause has come during the notice of an eviction, and others count on it.

        The tasks may use the rest of their notice to end, as they could after an earlier pause.
        """
        ran = on_grid(report.ran) + lease.staging
        for piece in self.leases.split(lease) if lease.lane else [lease]:
            schedule = piece.schedule.without(-inf, inf)
            self.leases.amend(piece, state=LeaseState.PAUSED, schedule=schedule, ran=ran)
            self.leases.record_paused(piece)
            if lease.lane:
                self.orders.grant(piece)

    def on_memory_grew(self, lease: Lease, memory: int) -> None:
        """A lease that is to pause must keep more. If it cannot, its schedule stands."""
        self.leases.record_memory(lease, memory)
        has_deadline = self.jobs[lease.job].deadline_jobs
        if lease.schedule.interrupted and not (lease.yields_to or lease.lent_to or has_deadline):
            replan(self.calendar, lease, self.clock.now)

    def resume(self, lease: Lease) -> bool:
        """Let a paused lease go on, if its time has come and its CPUs are really free."""
        calendar, now = self.calendar, self.clock.now
        due = lease.schedule.next_run
        if due > now or lease.paused_by_user or lease.vacated or lease.is_being_evicted(now):
            return False
        origin = (due if now - due <= LATE_SECONDS else now) - lease.ran
        with calendar.trial() as trial, calendar.lifted(lease):
            if FreeSpace(calendar.footprints(lease)).runs_until(-inf) > now:
                evict = lease.evictable
                open_ended = RunSchedule.continuous(-inf, inf)
                calendar.assign(lease, state=LeaseState.RUNNING, origin=origin, schedule=open_ended)
                if schedule := best_schedule(calendar, lease, now, evict=evict):
                    calendar.assign(lease, schedule=schedule)
                trial.keep_if(schedule)
        if trial.kept:
            self.record_resumed(lease)
        return trial.kept

    def record_resumed(self, lease: Lease) -> None:
        """Tell a lease's workers and its story that the calendar has it running again."""
        job = self.jobs[lease.job]
        self.leases.record_resumed(lease)
        if lease.overtook and not (lease.yields_to or job.deadline_jobs):
            self.leases.amend(lease, yields_to=lease.overtook)
        self.jobs.note(job, story.Continued())
        self.orders.grant(lease)

    def _pause(self, lease: Lease, ran: float) -> None:
        """A lease that has outgrown its plan keeps only the planned memory, to save its work."""
        calendar, now, old = self.calendar, self.clock.now, lease.schedule

        def evicts_no_sooner(new: RunSchedule) -> bool:
            return new.evict_by >= old.evict_by

        if not replan(calendar, lease, now, evicts_no_sooner, state=LeaseState.PAUSED, ran=ran):
            replan(
                calendar,
                lease,
                now,
                last_resort=True,
                state=LeaseState.PAUSED,
                ran=ran,
                measured_memory=old.kept_memory or 0,
            )
        self.leases.record_paused(lease)
