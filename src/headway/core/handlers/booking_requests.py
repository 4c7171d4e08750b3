"""Making, extending and cancelling a booking."""

from dataclasses import dataclass

from msgspec.structs import replace

from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Places, Reservation
from headway.core.calendar.preemption import Exactly
from headway.core.calendar.replanning import replan
from headway.core.calendar.schedules import RunSchedule
from headway.core.events import Accepted, Book, CancelBooking, Extend
from headway.core.execution.eligibility import Eligibility, shortfall_of
from headway.core.promises.allowances import check_allowance
from headway.core.promises.booking_search import BookingSearch
from headway.core.promises.bookings import BookingReconciler
from headway.core.promises.obstacles import Obstacles
from headway.core.promises.planner import Planner, Planning
from headway.core.reasons import fit, refusals
from headway.core.reasons.obstacles import Obstacle, PromisedAfterBooking
from headway.core.reasons.refusals import Refusal, RefusalError
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.leases import Leases
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster
from headway.model.bookings import BookedNode, BookingSpec
from headway.model.gpus import GpuNeeds
from headway.model.jobs import BookingState, JobSpec
from headway.model.limits import MAX_SECONDS

JUST_NOW_SECONDS = 60.0
"""A start that is no further back than this is taken to mean now."""


def check_fits_booking(roster: Roster, spec: JobSpec, booking: Booking) -> None:
    """Refuse a job whose tasks need more than its booking holds."""
    named = {worker.name for worker in roster.matching(spec.on)}.union(spec.on)
    nodes = [node for node in booking.nodes if not spec.on or node.worker in named]
    if not nodes:
        raise RefusalError(refusals.BookingIsElsewhere(booking.id, spec.on))
    offers = ((node.worker, _room_in(node, roster, spec.group.needs.each_gpu)) for node in nodes)
    if shortfall := shortfall_of(spec.shape, offers, fit.Providers(booking=booking.id)):
        raise RefusalError(refusals.TooLargeForBooking(shortfall))


@dataclass(frozen=True)
class BookingRequests:
    clock: Clock
    calendar: Calendar
    leases: Leases
    queues: Queues
    bookings: Bookings
    eligibility: Eligibility
    planning: Planning
    obstacles: Obstacles
    reconciler: BookingReconciler

    def on_book(self, request: Book) -> Accepted:
        spec, now, others = request.spec, self.clock.now, self.bookings.by_id.values()
        for booking in others:
            if spec.key and (booking.spec.key, booking.spec.user) == (spec.key, spec.user):
                return Accepted(booking=booking)
        start, end = _interval(spec, now)
        self.eligibility.check_size(spec.shape, is_booking=True)
        if not (timelines := self.eligibility.usable(spec.shape)):
            nowhere = self.eligibility.why_nowhere(spec.shape)
            raise RefusalError(refusals.NoWorkerToPromise("booking", nowhere))

        id = self.bookings.last_id + 1
        planner = self.planning.planner(force=spec.force)
        search = BookingSearch(
            now=now,
            calendar=self.calendar,
            planner=planner,
            booking=id,
            shape=spec.shape,
            timelines=timelines,
        )
        before = self.obstacles.evictions()
        if spec.start is None and spec.duration is None:
            start = search.earliest_until(end)
        elif spec.start is None and (first := search.earliest(start, end - start)) is not None:
            start, end = first, first + (end - start)
        check_allowance(request.allowance, spec, (start, end), others, now)
        if not search.reserve(planner, start, end):
            raise RefusalError(self._cannot_book(spec, search, start, end))

        nodes = tuple(map(self.reconciler.node_of, self.calendar.reservations_of_booking(id)))
        booking = self.bookings.add(spec, start, end, nodes)
        self.queues.open(id)
        return Accepted(booking=booking, warnings=self.obstacles.warn_of_restarts(before))

    def on_extend(self, request: Extend) -> Accepted:
        booking = self.bookings.find(request.booking)
        if request.key and request.key == booking.extension_key:
            return Accepted(booking=booking)
        if (end := booking.end + on_grid(request.by)) - booking.start > MAX_SECONDS:
            raise RefusalError(refusals.BookingTooLong(MAX_SECONDS))
        others = self.bookings.by_id.values()
        check_allowance(request.allowance, booking.spec, (booking.end, end), others, self.clock.now)
        if booking.risk:
            raise RefusalError(refusals.BookingAtRisk(booking.id, booking.risk))

        before = self.obstacles.evictions()
        held = self.calendar.reservations_of_booking(booking.id)
        planner = self.planning.planner(force=request.force)
        if not self._lengthen(planner, booking, held, end):
            obstacle = self.obstacles.needs_force(
                lambda forced: self._lengthen(forced, booking, held, end)
            ) or self._after_booking(planner, booking, held, end)
            raise RefusalError(refusals.CannotExtend(obstacle))
        self.bookings.extend(booking, end, request.key)
        for lease in self.calendar.leases_in(booking.id):
            self.leases.mark_changed(lease)
        return Accepted(booking=booking, warnings=self.obstacles.warn_of_restarts(before))

    def on_cancel(self, request: CancelBooking) -> Accepted:
        booking = self.bookings.find(request.booking)
        self.reconciler.close(booking, BookingState.CANCELLED)
        return Accepted(booking=booking)

    def _cannot_book(
        self, spec: BookingSpec, search: BookingSearch, start: float, end: float
    ) -> Refusal:
        obstacle: Obstacle | None = None
        if not spec.force:
            obstacle = self.obstacles.needs_force_over(search.reserve, start, end)
        if obstacle is None:
            obstacle = self.obstacles.find(search.planner, spec.shape, search.timelines, start, end)
        if (
            spec.start is None
            or (first := search.earliest(start, end - start, rounded=True)) is None
        ):
            return refusals.CannotBook(obstacle, earliest=None)
        later_end = first + (end - start) if spec.duration is None else None
        return refusals.CannotBook(obstacle, earliest=first, end=later_end)

    def _lengthen(
        self, planner: Planner, booking: Booking, held: list[Reservation], end: float
    ) -> bool:
        calendar = self.calendar

        def enter(_: Places) -> None:
            for each in held:
                calendar.reschedule(each, RunSchedule.continuous(each.schedule.start, end))

        with calendar.trial() as trial, self.bookings.planning(booking):
            inside = calendar.leases_in(booking.id)
            for lease in inside:
                schedule = lease.schedule
                if lease.paused:  # It may have counted on more room than the booking has.
                    schedule = schedule.without(booking.end, end)
                calendar.amend(lease, booked_until=end, schedule=schedule)
            request = Exactly(calendar, tuple(each.places[0] for each in held))
            trial.keep_if(planner.reserve(request, booking.end, end, enter))
            for lease in inside:
                if lease.paused:
                    replan(calendar, lease, self.clock.now, last_resort=True)
        return trial.kept

    def _after_booking(
        self, planner: Planner, booking: Booking, held: list[Reservation], end: float
    ) -> Obstacle:
        """What stands in the way of an extension, on the worker where that comes first."""

        def free_until(reservation: Reservation) -> float:
            timeline = self.calendar.timelines[reservation.worker]
            best_case = planner.preemptor.best_case(timeline)
            return best_case.until(booking.end, timeline.held_by(reservation))

        first = min(held, key=free_until)
        timeline, until = self.calendar.timelines[first.worker], free_until(first)
        if until < end and (others := timeline.reservations_at(until)):
            return PromisedAfterBooking(
                booking=booking.id,
                worker=timeline.name,
                occupant=others[0].occupant,
                start=until,
                free_seconds=until - booking.end,
            )
        shape = replace(booking.spec.shape, nodes=((booking.nodes[0].needs, 1),))
        return self.obstacles.find(planner, shape, [timeline], booking.end, end)


def _room_in(node: BookedNode, roster: Roster, each_gpu: GpuNeeds) -> dict[str, int]:
    """While a node's worker is gone, its GPUs are taken to be of whatever kind is asked for."""
    if worker := roster.by_name.get(node.worker):
        spec_of = worker.profile.offer.spec_of
        gpus = each_gpu.count_in((spec_of(gpu.device), gpu.amount) for gpu in node.devices)
    else:
        gpus = sum(gpu.amount // each_gpu.share for gpu in node.devices)
    return node.needs.amounts() | {"gpus": gpus}


def _interval(spec: BookingSpec, now: float) -> tuple[float, float]:
    """The start and the end that are asked for. A request for the earliest start begins now."""
    if spec.start is not None and spec.start < now - JUST_NOW_SECONDS:
        raise RefusalError(refusals.TimeHasPassed("start", spec.start))
    start = max(on_grid(spec.start or now), now)
    if spec.duration is not None:
        return start, start + on_grid(spec.duration)
    assert spec.end is not None
    if spec.end <= start:
        raise RefusalError(refusals.EndsBeforeStart(start, spec.end))
    return start, on_grid(spec.end)
