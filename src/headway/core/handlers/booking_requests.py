"""Making, keeping alive and cancelling a booking."""

from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.events import Accepted, Book, CancelBooking, KeepAlive
from headway.core.execution.eligibility import room_in, shortfall_of
from headway.core.promises.allowances import Allowances
from headway.core.promises.booking_admission import BookingAdmission
from headway.core.promises.bookings import BookingReconciler
from headway.core.promises.idle_bookings import IdleBookings
from headway.core.promises.moves import BookingMover
from headway.core.promises.obstacles import Obstacles
from headway.core.reasons import fit, refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster
from headway.model.bookings import BookedNode
from headway.model.gpus import total_gpus
from headway.model.jobs import BookingState


def check_fits_booking(roster: Roster, job: Job, groups: list[Group], booking: Booking) -> None:
    """Refuse a job if the tasks of any of these groups need more than its booking holds."""
    spec = job.spec
    named = {worker.name for worker in roster.matching(spec.on)}.union(spec.on)
    nodes = [node for node in booking.nodes if not spec.on or node.worker in named]
    if not nodes:
        raise RefusalError(refusals.BookingIsElsewhere(booking.id, spec.on))
    for group in groups:
        offers = ((node.worker, room_in(node, roster, group.needs.each_gpu)) for node in nodes)
        if shortfall := shortfall_of(group.shape, offers, fit.Providers(booking=booking.id)):
            raise RefusalError(refusals.TooLargeForBooking(shortfall, job.example_of(group)))
    if spec.exclusive and sum(_may_be_whole(x, roster) for x in nodes) < spec.nodes:
        raise RefusalError(refusals.BookingNotWhole(booking.id))


def _may_be_whole(node: BookedNode, roster: Roster) -> bool:
    """Whether a booking has all the CPUs and GPUs of a worker, as far as that is known now."""
    if (worker := roster.by_name.get(node.worker)) is None:
        return True
    offer = worker.profile.offer
    return node.needs.cpus == offer.cpus and total_gpus(node.devices) == len(offer.gpus)


@dataclass(frozen=True)
class BookingRequests:
    calendar: Calendar
    queues: Queues
    bookings: Bookings
    obstacles: Obstacles
    allowances: Allowances
    admission: BookingAdmission
    mover: BookingMover
    reconciler: BookingReconciler
    idle_bookings: IdleBookings

    def on_book(self, request: Book) -> Accepted:
        spec = request.spec
        for booking in self.bookings.by_id.values():
            if spec.key and (booking.spec.key, booking.spec.user) == (spec.key, spec.user):
                return Accepted(booking=booking)
        id, before = self.bookings.last_id + 1, self.calendar.evictions()
        start, end = self.admission.admit(id, spec, request.allowance)

        nodes = tuple(map(self.mover.node_of, self.calendar.reservations_of_booking(id)))
        booking = self.bookings.add(spec, start, end, nodes)
        self.queues.open(id)
        self.allowances.give_extras(booking, request.allowance)
        return Accepted(booking=booking, warnings=self.obstacles.warn_of_restarts(before))

    def on_keep_alive(self, request: KeepAlive) -> Accepted:
        booking = self.bookings.find(request.booking)
        self.idle_bookings.keep_alive(booking)
        return Accepted(booking=booking)

    def on_cancel(self, request: CancelBooking) -> Accepted:
        booking = self.bookings.find(request.booking)
        self.reconciler.close(booking, BookingState.CANCELLED)
        return Accepted(booking=booking)
