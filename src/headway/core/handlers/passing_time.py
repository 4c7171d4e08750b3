"""What time does by itself: timers fall due, and now and then the wall clock is stepped."""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.execution.orders import LeaseOrders
from headway.core.promises.bookings import BookingReconciler
from headway.core.state.backfill import BackfillState, DataWaits
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.pilots import Pilots
from headway.core.state.quick_starts import QuickStarts
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites
from headway.core.state.steals import Steals
from headway.core.state.timers import Subject, Timers
from headway.model.jobs import BookingState


@dataclass(frozen=True)
class DueTimers:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    orders: LeaseOrders
    booking_reconciler: BookingReconciler

    def fire(self) -> None:
        """Any other subject only has to cause a turn, since every turn sees to it."""
        for subject, id in self.timers.take_due(self.clock.now):
            if subject is Subject.JOB:
                self.jobs.mark_dirty([id])
            elif subject is Subject.LEASE:
                for footprint in self.calendar.footprints(self.calendar.leases[id]):
                    self.calendar.mark_freed(footprint.timeline)
            elif subject is Subject.REQUEUE:
                self._on_requeue(id)
            elif subject is Subject.RESERVATION:
                self._on_reservation(id)
            elif subject is Subject.BOOKING:
                self._on_booking(id)

    def _on_requeue(self, id: int) -> None:
        job = self.jobs.by_id.get(id)
        for lease in job.leases.values() if job else ():
            if lease.requeued:
                self.orders.stop(lease, lease.requeued)

    def _on_reservation(self, id: int) -> None:
        """A reservation that its job has missed is given up, and the job is planned again."""
        if (reservation := self.calendar.reservations.get(id)) is None:
            return
        now, start = self.clock.now, reservation.schedule.start
        self.timers.set(Subject.RESERVATION, id, start if start > now else reservation.late_at)
        if now >= reservation.late_at:
            self.calendar.release(reservation)
            self.jobs.mark_dirty([reservation.job])

    def _on_booking(self, id: int) -> None:
        booking = self.bookings.by_id[id]
        if booking.end <= self.clock.now:
            self.booking_reconciler.close(booking, BookingState.ENDED)
        else:
            self.bookings.mark_dirty(id)


@dataclass(frozen=True)
class ClockStep:
    """Whatever has begun keeps its length, so its times move with the clock.

    Whatever has not was promised for a time of day, and is planned again for that time.
    """

    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    backfill: BackfillState
    data_waits: DataWaits
    quick_starts: QuickStarts
    steals: Steals
    bookings: Bookings
    roster: Roster
    replicas: Replicas
    sites: Sites
    pilots: Pilots

    def apply(self, by: float) -> None:
        calendar, seconds = self.calendar, on_grid(by)
        leases, reservations = [*calendar.leases.values()], [*calendar.reservations.values()]
        for reservation in reservations:
            calendar.release(reservation)
        for lease in leases:
            calendar.remove(lease)
        leases += self.leases.relays.standbys()

        for owner in (
            self.jobs,
            self.roster,
            self.bookings,
            self.data_waits,
            self.quick_starts,
            self.steals,
            self.leases.relays,
            self.sites,
            self.pilots,
        ):
            owner.shift(seconds)
        self.replicas.forget_transfers()
        self.backfill.clear()

        for timeline in calendar.timelines.values():
            timeline.follow_lifetime()
        for lease in leases:
            self.leases.shift(lease, seconds)
            if lease.requeued:
                self.timers.set(Subject.REQUEUE, lease.job, -inf)
        for reservation in reservations:
            if self._has_begun(reservation.job, reservation.booking):
                calendar.restore(
                    replace(reservation, schedule=reservation.schedule.shifted(seconds))
                )
        for id in self.bookings.by_id:
            self.timers.set(Subject.BOOKING, id, -inf)
        self.jobs.mark_dirty(self.jobs.by_id)

    def _has_begun(self, job: int, booking: int) -> bool:
        if booking:
            return self.bookings.by_id[booking].state is BookingState.ACTIVE
        return self.jobs[job].spec.immediate
