"""What users ask about bookings: to make one, to extend it, to cancel it, or to run a job in it."""

from bisect import bisect_left
from collections.abc import Sequence
from math import ceil, floor, inf

from msgspec.structs import replace

from headway.core.eligibility import check_could_serve, why_nowhere
from headway.core.events import Accepted, Book, BookingRequest, CancelBooking, Extend
from headway.core.planning import mapper
from headway.core.planning.calendar import Column
from headway.core.planning.courses import rechart
from headway.core.planning.leases import Course, Planned
from headway.core.planning.mapper import Places
from headway.core.planning.preemption import Exactly
from headway.core.planning.timeline import on_grid
from headway.core.promises import refusals, seats
from headway.core.promises.allowances import check_allowance
from headway.core.promises.deadlines import RETYPING_SECONDS
from headway.core.promises.planner import Planner
from headway.core.roster import shortfall
from headway.core.world import World, no_such_booking
from headway.model.bookings import Booking, BookingSpec
from headway.model.errors import BadInputError, RefusedError
from headway.model.jobs import BookingState, JobSpec, Preempt
from headway.model.limits import MAX_SECONDS
from headway.model.times import stamp
from headway.model.units import format_duration
from headway.model.users import Allowance

JUST_NOW_SECONDS = 60.0
"""A start that is no further back than this is taken to mean now."""

MAX_STARTS_TRIED = 40
MAX_SEARCH_EFFORT = 40_000


def answer(world: World, request: BookingRequest) -> Accepted:
    match request:
        case Book():
            return _book(world, request.spec, request.allowance)
        case Extend():
            return _extend(world, _live(world, request.booking), request)
        case CancelBooking():
            booking = _live(world, request.booking)
            seats.close(world, booking, BookingState.CANCELLED)
            return Accepted(booking=booking)


def check_job(world: World, spec: JobSpec, span: float) -> list[str]:
    """Refuse a job that could not run in its booking, and warn of one that may outlast it."""
    booking = _live(world, spec.booking)
    if booking.spec.user != spec.user:
        raise RefusedError(
            f"{booking.label} is {booking.spec.user}'s, and only their jobs run in it."
        )
    check_fits(world, spec, booking)
    if span < inf and max(world.now, booking.start, spec.not_before or -inf) + span > booking.end:
        fate = "It is ordinary work from then, and may be paused or restarted."
        if spec.preempt is Preempt.NEVER:
            fate = "It starts in it only if nothing else needs the room afterwards."
        return [
            f"Its --time and --grace run past the end of {booking.label} at {stamp(booking.end)}. "
            + fate
        ]
    return []


def check_fits(world: World, spec: JobSpec, booking: Booking) -> None:
    """Refuse a job whose tasks need more than its booking holds."""
    named = {worker.profile.name for worker in world.roster.matching(spec.on)}.union(spec.on)
    offers = [
        (x.worker, x.needs.amounts()) for x in booking.seats if not spec.on or x.worker in named
    ]
    if not offers:
        raise RefusedError(f"{booking.label} has no part of {' or '.join(spec.on)}.")
    if reason := shortfall(spec.shape, offers, f"node of {booking.label}"):
        raise RefusedError(f"A task {reason}. Ask for less, or book more.")


def _live(world: World, id: int) -> Booking:
    if booking := world.bookings.get(id):
        return booking
    if id > world.counters.booking:
        raise no_such_booking(id)
    raise BadInputError(f"b{id} is over. `headway book` makes a new booking.")


def _book(world: World, spec: BookingSpec, allowance: Allowance) -> Accepted:
    for booking in world.bookings.values():
        if spec.key and (booking.spec.key, booking.spec.user) == (spec.key, spec.user):
            return Accepted(booking=booking)
    start, length = _interval(world, spec)
    check_could_serve(world, spec.shape, booking=True)
    if not (columns := world.columns_for(spec.shape)):
        raise RefusedError(
            "A booking is promised only on workers that are present. "
            + why_nowhere(world, spec.shape)
        )
    request = _Request(Planner(world, spec.user, spec.force), spec, columns)
    displaced = refusals.Displaced(world)
    if spec.start is None and spec.duration is None:
        end = start + length
        start = request.earliest_until(end)
        length = end - start
    elif spec.start is None and (earliest := request.earliest(start, length, rounded=False)) < inf:
        start = earliest
    check_allowance(world, spec, allowance, start, start + length)
    if not request.seat(request.planner, start, length):
        raise request.refusal(start, length)

    world.counters.booking += 1
    id, calendar = world.counters.booking, world.calendar
    held = tuple(seats.describe(world, seat) for seat in calendar.seats_of(id))
    world.add_booking(booking := Booking(id, spec, start, start + length, held, held))
    world.actions.changes.bookings[id] = booking
    world.doubted_bookings.add(id)
    return Accepted(warnings=displaced.warnings(), booking=booking)


def _interval(world: World, spec: BookingSpec) -> tuple[float, float]:
    if spec.start is not None and spec.start < world.now - JUST_NOW_SECONDS:
        raise BadInputError(f"The start, {stamp(spec.start)}, has passed.")
    start = max(on_grid(spec.start or world.now), world.now)
    if spec.duration is not None:
        return start, on_grid(spec.duration)
    assert spec.end is not None
    if spec.end <= start:
        raise BadInputError(f"The end, {stamp(spec.end)}, is not after the start, {stamp(start)}.")
    return start, on_grid(spec.end) - start


class _Request:
    def __init__(self, planner: Planner, spec: BookingSpec, columns: Sequence[Column]) -> None:
        self.planner = planner
        self._world = planner.world
        self._spec = spec
        self._columns = columns

    def seat(self, planner: Planner, start: float, length: float) -> bool:
        world, course = self._world, Course.unbroken(start, start + length)

        def enter(places: Places) -> None:
            for place in places:
                world.calendar.plan((place,), course, booking=world.counters.booking + 1)

        want = planner.preemptor.anywhere(self._spec.shape, self._columns)
        return planner.seat(want, start, course.end, enter)

    def earliest(self, start: float, length: float, *, rounded: bool) -> float:
        """The first start from this one that would be accepted, or infinity."""
        world, preemptor = self._world, self.planner.preemptor
        preemptor.effort = 0
        for _ in range(MAX_STARTS_TRIED):
            start, places = mapper.earliest(
                preemptor.at_best, self._columns, self._spec.shape, start, length
            )
            if start == inf:
                break
            start = self._to_offer(start, places) if rounded else start
            if self._would_seat(start, length):
                return start
            lines = (world.calendar.columns[place.worker].timeline for place in places)
            start = min(line.next_change(start) for line in lines)
            if start == inf or preemptor.effort > MAX_SEARCH_EFFORT:
                break
        # What is free without any preemption is sure to work.
        start, _ = mapper.earliest(
            mapper.as_it_is, self._columns, self._spec.shape, world.now, length
        )
        return start

    def earliest_until(self, end: float) -> float:
        """The first start, to the second, from which there is room until `end`. Else now."""
        now = self._world.now
        starts = [now] if self._would_seat(now, end - now) else range(floor(now) + 1, ceil(end))
        first = bisect_left(starts, True, key=lambda start: self._would_seat(start, end - start))
        return float(starts[first]) if first < len(starts) else now

    def _to_offer(self, start: float, places: Places) -> float:
        """A victim's notice will count from when the request has been typed again."""
        world = self._world
        for place in places:
            for lease in world.calendar.columns[place.worker].leases.values():
                if lease.evictable and lease.course.end > start:
                    start = max(start, world.now + RETYPING_SECONDS + lease.notice)
        return refusals.rounded_up(start, world.now)

    def _would_seat(self, start: float, length: float) -> bool:
        with self._world.calendar.trial():
            return self.seat(self.planner, start, length)

    def refusal(self, start: float, length: float) -> RefusedError:
        spec, planner = self._spec, self.planner
        cause = None
        if not spec.force:
            cause = refusals.needs_force(
                self._world, spec.user, lambda p: self.seat(p, start, length)
            )
        cause = cause or refusals.obstacle(
            planner, spec.shape, self._columns, start, start + length
        )
        earliest = inf if spec.start is None else self.earliest(start, length, rounded=True)
        if earliest == inf:
            return refusals.refusal(
                cause, "No later start can be promised either, as things stand."
            )
        options = f"--from {stamp(earliest)}"
        if spec.duration is None:
            options += f" --until {stamp(earliest + length)}"
        remedy = f"The earliest start is {stamp(earliest)}: use {options}, or --from earliest."
        return refusals.refusal(cause, remedy, earliest)


def _extend(world: World, booking: Booking, request: Extend) -> Accepted:
    if request.key and request.key == booking.extension_key:
        return Accepted(booking=booking)
    if (end := booking.end + on_grid(request.by)) - booking.start > MAX_SECONDS:
        raise BadInputError(f"A booking lasts at most {format_duration(MAX_SECONDS)}.")
    check_allowance(world, booking.spec, request.allowance, booking.end, end)
    user, held = booking.spec.user, world.calendar.seats_of(booking.id)
    planner, displaced = Planner(world, user, request.force), refusals.Displaced(world)
    if booking.trouble:
        raise RefusedError(f"{booking.label} is at risk, and cannot be extended. {booking.trouble}")
    if not _lengthen(planner, booking, held, end):
        cause = refusals.needs_force(world, user, lambda p: _lengthen(p, booking, held, end))
        raise refusals.refusal(cause or _in_the_way(planner, booking, held, end), "")
    booking.end, booking.extension_key = end, request.key
    for lease in seats.leases_in(world, booking):
        world.save(lease)
    world.actions.changes.bookings[booking.id] = booking
    world.doubted_bookings.add(booking.id)
    return Accepted(warnings=displaced.warnings(), booking=booking)


def _lengthen(planner: Planner, booking: Booking, held: list[Planned], end: float) -> bool:
    world, calendar = planner.world, planner.world.calendar

    def enter(_: Places) -> None:
        for seat in held:
            calendar.replan(seat, course=Course.unbroken(seat.course.start, end))

    with calendar.trial() as trial:
        inside = seats.leases_in(world, booking)
        for lease in inside:
            # A paused lease may have counted on more room than the booking has.
            course = lease.course.without(booking.end, end) if lease.paused else lease.course
            calendar.amend(lease, booked_until=end, course=course)
        want = Exactly(calendar, tuple(seat.places[0] for seat in held))
        trial.kept = planner.seat(want, booking.end, end, enter)
        for lease in inside:
            if lease.paused:
                rechart(calendar, lease, world.now, last_resort=True)
    return trial.kept


def _in_the_way(planner: Planner, booking: Booking, held: list[Planned], end: float) -> str:
    calendar, blocked = planner.world.calendar, []
    for seat in held:
        column = calendar.columns[seat.worker]
        until = planner.preemptor.at_best(column).until(booking.end, column.held_by(seat))
        blocked.append((until, seat.id, column))
    until, _, column = min(blocked)
    others = [refusals.owner(other) for other in column.planned_at(until)]
    if until >= end or not others:
        shape = replace(booking.spec.shape, nodes=((booking.seats[0].needs, 1),))
        return refusals.obstacle(planner, shape, [column], booking.end, end)
    most = f" It can be extended by {format_duration(until - booking.end)} at most."
    return (
        f"What {booking.label} has on {column.name} is promised to {others[0]} from {stamp(until)}."
        + most * (until - booking.end >= 1)
    )
