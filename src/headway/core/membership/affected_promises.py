"""Which promises rest on a worker, and having them checked again when that worker changes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Reservation
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.reasons.base import Occupant
from headway.core.state.bookings import Bookings
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Worker
from headway.model.jobs import Promise


@dataclass(frozen=True)
class AffectedPromises:
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    bookings: Bookings

    def promised_on(self, workers: Iterable[Worker]) -> list[Occupant]:
        timelines = (self.calendar.timelines[worker.identity] for worker in workers)
        occupants = (each.occupant for x in timelines for each in x.reservations.values())
        return [*dict.fromkeys(occupants)]

    def running_on(self, workers: Iterable[Worker]) -> int:
        return sum(self.calendar.timelines[worker.identity].running for worker in workers)

    def recheck_on(self, worker: Worker) -> None:
        timeline = self.calendar.timelines[worker.identity]
        for reservation in timeline.reservations.values():
            if reservation.job:
                self.jobs.mark_dirty([reservation.job])
            else:
                self.bookings.mark_dirty(reservation.booking)
        for lease in self.leases.on(worker.identity):
            self.jobs.recheck_deadlines(self.jobs[lease.job])

    def recheck_at_risk(self) -> None:
        """There may be new room for the promises that are at risk, or that had to move."""
        for booking in self.bookings.by_id.values():
            if booking.risk or booking.nodes != booking.first_nodes:
                self.bookings.mark_dirty(booking.id)
        self.jobs.mark_dirty(
            id
            for id in self.jobs.deadline_groups
            if self.jobs[id].progress.promise is Promise.AT_RISK
        )

    def move_off(self, timeline: WorkerTimeline, which: Callable[[Reservation], bool]) -> None:
        """Have some of the jobs' reservations on a worker planned again elsewhere.

        Those inside a booking are looked at with that booking.
        """
        for node in (x for x in timeline.reservations.values() if x.booking):
            if self.calendar.reservations_in(node.booking):
                self.bookings.mark_dirty(node.booking)
        for reservation in [x for x in timeline.reservations.values() if x.job and which(x)]:
            self.calendar.release(reservation)
            self.jobs.mark_dirty([reservation.job])
