"""Keeping the deadlines that are planned inside a booking, as that booking changes.

Their reservations are on the booking's own timelines, between its start and its end. The calendar
takes them along when the booking moves to equal GPUs, and leaves them in place when it is closed.
"""

from dataclasses import dataclass
from functools import partial

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Reservation
from headway.core.promises.obstacles import Obstacles
from headway.core.promises.planner import Planner, Planning
from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.jobs import Jobs
from headway.model.jobs import Promise


@dataclass(frozen=True)
class BookedDeadlines:
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    planning: Planning
    obstacles: Obstacles

    def recheck(self, booking: Booking) -> None:
        """Give up the reservations that can no longer be used, and have each deadline reviewed."""
        if planned := self.calendar.reservations_in(booking.id):
            self.calendar.timelines_to_plan_in(booking.id)
            for reservation in planned:
                if not self._is_usable(reservation):
                    self.calendar.release(reservation)
        for job in self.jobs.submitted_into(booking.id):
            self.jobs.recheck_deadlines(job)

    def release(self, booking: Booking, after: float) -> None:
        """Give up what is planned to end after some time, ahead of a change to the booking."""
        for reservation in self.calendar.reservations_in(booking.id):
            if reservation.schedule.end > after:
                self.calendar.release(reservation)

    def keep(self, booking: Booking, *, force: bool) -> None:
        """Cover the deadlines again in a changed booking. Call it in a trial, as it may refuse."""
        inside = self.jobs.submitted_into(booking.id)
        promised = {x for job in inside for x in job.deadline_jobs.values()}
        with self.bookings.planning(booking):
            for job in sorted(promised, key=lambda job: (job.deadline, job.id)):
                if job.progress.promise is not Promise.PLANNED:
                    continue
                if not self.planning.planner(force=force).cover(job):
                    restarts = self.obstacles.needs_force(partial(Planner.cover, deadline_job=job))
                    raise RefusalError(
                        refusals.BookingHoldsDeadline(booking.id, job.id, job.deadline, restarts)
                    )

    def _is_usable(self, reservation: Reservation) -> bool:
        shape = self.jobs[reservation.job].where
        timelines = self.calendar.timelines_in(reservation.inside)
        return all(
            timelines[place.worker].layout.withheld.isdisjoint(place.gpus)
            and not timelines[place.worker].traits.bars(shape)
            for place in reservation.places
        )
