"""The life of a booking: its seats open at its start, move if a worker is lost, and close.

A seat is open once the leases that it displaces have been reported gone. From then it counts from
the beginning of time, like any lease that has begun, and the booking's room has a column there.
"""

from math import inf

from msgspec.structs import replace

from headway.core.alarms import Subject
from headway.core.membership.suitability import withhold_occupied
from headway.core.planning.calendar import Column
from headway.core.planning.leases import LATE_SECONDS, Course, Lease, Place, Planned
from headway.core.planning.mapper import Places
from headway.core.planning.preemption import Anywhere, Exactly, Want
from headway.core.promises.deadlines import REVIEW_SECONDS
from headway.core.promises.planner import Planner
from headway.core.world import World
from headway.model.bookings import Booking, Seat
from headway.model.jobs import BookingState, Promise


def describe(world: World, seat: Planned) -> Seat:
    return Seat(world.roster.name(seat.worker), seat.places[0].needs, seat.places[0].gpus)


def leases_in(world: World, booking: Booking) -> list[Lease]:
    room = world.calendar.rooms.get(booking.id)
    columns = room.columns.values() if room else ()
    return list({id: lease for c in columns for id, lease in c.leases.items()}.values())


def upkeep(world: World) -> None:
    if not world.doubted_bookings:
        return
    doubted, world.doubted_bookings = sorted(world.doubted_bookings), set()
    for id in doubted:
        if booking := world.bookings.get(id):
            _tend(world, booking)


def close(world: World, booking: Booking, state: BookingState) -> None:
    """End a booking. What is still in it becomes ordinary work."""
    for seat in world.calendar.seats_of(booking.id):
        world.calendar.unplan(seat)
        withhold_occupied(world, world.roster.workers[seat.worker])
    for lease in leases_in(world, booking):
        course = replace(lease.course, kept_memory=0)
        world.amend(lease, booking=0, booked_until=-inf, course=course)
    world.calendar.rooms.pop(booking.id, None)
    del world.bookings[booking.id]
    for job in world.queues.pop(booking.id).in_order(world.now):
        world.note(job, f"Left {booking.label} for the ordinary queue")
    world.alarms.set(Subject.BOOKING, booking.id, inf)
    booking.state, booking.promise, booking.ended = state, None, min(world.now, booking.end)
    if state is BookingState.ENDED:
        booking.promise = Promise.MISSED if booking.trouble else Promise.MET
    world.actions.changes.bookings[booking.id] = booking


def hand_over(world: World, old: str, new: str) -> None:
    """Move what is promised on a worker to its successor, as far as that has the same to offer."""
    calendar = world.calendar
    for planned in list(calendar.columns[old].planned.values()):
        calendar.unplan(planned)
        _shut(world, planned)
        course = planned.course
        if planned.booking:
            course = Course.unbroken(world.bookings[planned.booking].start, course.end)
        places = tuple(replace(x, worker=new) if x.worker == old else x for x in planned.places)
        moved, column = replace(planned, places=places, course=course), calendar.columns[new]
        place = next(place for place in places if place.worker == new)
        owner = world.jobs[planned.job] if planned.job else world.bookings[planned.booking]
        if (
            _has(column, place)
            and not column.traits.bars(owner.spec.shape)
            and column.timeline.until(course.start, column.held_by(moved)) >= course.end
        ):
            calendar.restore(moved)


def _tend(world: World, booking: Booking) -> None:
    calendar, now, before = world.calendar, world.now, replace(booking)
    if not world.shutting_down:
        _reseat(world, booking)
    held = calendar.seats_of(booking.id)
    waiting = []
    if now >= booking.start:
        booking.state = BookingState.ACTIVE
        waiting = [seat for seat in held if not _open(world, seat)]
        for seat in held:
            withhold_occupied(world, world.roster.workers[seat.worker])
    absent = [s for s in held if not world.roster.workers[s.worker].trusted(now)]
    late = [seat for seat in waiting if now >= seat.course.start + LATE_SECONDS]
    booking.trouble = None
    if len(held) < len(booking.seats):
        booking.trouble = "It has lost its place, and no worker has room for it."
    elif absent:
        worker = world.roster.workers[absent[0].worker]
        how = "has left" if worker.leaving else "is out of contact"
        booking.trouble = f"{worker.profile.name} {how}."
    elif intruder := _intruder(world, held):
        booking.trouble = intruder
    elif late:
        booking.trouble = f"What ran on {world.roster.name(late[0].worker)} has not yet made way."
    booking.promise = Promise.AT_RISK if booking.trouble else Promise.PLANNED
    if booking != before:
        world.actions.changes.bookings[booking.id] = booking
    if waiting:
        world.doubted_bookings.add(booking.id)
    times = [booking.start, booking.end, *(seat.course.start + LATE_SECONDS for seat in waiting)]
    times += [now + REVIEW_SECONDS] * bool(booking.trouble)
    world.alarms.set(Subject.BOOKING, booking.id, min(time for time in times if time > now))


def _intruder(world: World, held: list[Planned]) -> str | None:
    for seat in held:
        worker = world.roster.workers[seat.worker]
        taken = sorted(world.calendar.columns[seat.worker].layout.withheld)
        if holders := worker.holders(id for id in taken if id in seat.places[0].gpus):
            return f"On {worker.profile.name}, {'; '.join(holders)}."
    return None


def _open(world: World, seat: Planned) -> bool:
    if seat.course.start == -inf:
        return True
    calendar = world.calendar
    column = calendar.columns[seat.worker]
    if column.timeline.until(-inf, column.held_by(seat)) < seat.course.start:
        return False
    calendar.open_seat(calendar.replan(seat, course=Course.unbroken(-inf, seat.course.end)))
    return True


def _shut(world: World, seat: Planned) -> None:
    if seat.booking and seat.course.start == -inf:
        world.calendar.rooms[seat.booking].remove_column(seat.worker)


def _reseat(world: World, booking: Booking) -> None:
    """Find a place for each seat that has none or whose worker is lost, and bring strays home."""
    calendar = world.calendar
    held = {world.roster.name(x.worker): x for x in calendar.seats_of(booking.id)}
    for seat, first in zip(booking.seats, booking.first_seats, strict=True):
        old = held.get(seat.worker)
        homeless = old is None or world.roster.workers[old.worker].lost
        if not (homeless or (seat.worker != first.worker and world.now < booking.start)):
            continue
        shape = replace(booking.spec.shape, nodes=((seat.needs, 1),))
        columns = [c for c in world.columns_for(shape) if c.name not in held]
        # Its owner may have noted the worker and the GPUs, so the same ones are tried first.
        wants: list[Want] = [
            Exactly(calendar, (place,))
            for known in dict.fromkeys((first, seat))
            for column in columns
            if column.name == known.worker
            and _has(column, place := Place(column.worker, known.needs, known.gpus))
        ]
        if homeless:
            wants.append(Anywhere(shape, columns, world.policies.host))
        if any(_seat(world, booking, want, preempts=homeless) for want in wants):
            if old:
                calendar.unplan(held.pop(seat.worker))
                _shut(world, old)
            new = describe(world, entry := calendar.seats_of(booking.id)[-1])
            held[new.worker] = entry
            booking.seats = tuple(new if each is seat else each for each in booking.seats)


def _seat(world: World, booking: Booking, want: Want, *, preempts: bool) -> bool:
    planner = Planner(world, booking.spec.user, booking.spec.force, preempts=preempts)
    course = Course.unbroken(max(booking.start, world.now), booking.end)

    def enter(places: Places) -> None:
        world.calendar.plan(places, course, booking=booking.id)

    return planner.seat(want, course.start, course.end, enter)


def _has(column: Column, place: Place) -> bool:
    fits = column.layout.slots(column.capacity, place.needs)
    return bool(fits) and set(place.gpus) <= set(column.layout.offer.gpus)
