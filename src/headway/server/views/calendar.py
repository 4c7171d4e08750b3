"""Building what users see of bookings and of the calendar."""

from collections.abc import Iterable, Iterator
from math import inf
from typing import Literal

from headway.core.planning.calendar import Column
from headway.core.planning.leases import Lease, Planned
from headway.core.planning.timeline import Vector
from headway.core.world import World
from headway.model.bookings import Booking
from headway.model.views import (
    BookingInfo,
    Free,
    Plan,
    PlanEntry,
    SeatInfo,
    WorkerPlan,
    instant,
)

_Kind = Literal["running", "paused", "planned", "booked"]


def booking_info(booking: Booking, warnings: Iterable[str] = ()) -> BookingInfo:
    seats = [
        SeatInfo(x.worker, x.needs.cpus, x.needs.memory or None, x.gpus, dict(x.needs.resources))
        for x in booking.seats
    ]
    return BookingInfo(
        booking.label,
        booking.spec.name,
        booking.spec.user,
        instant(booking.start),
        instant(booking.end),
        booking.state,
        booking.promise,
        booking.trouble if booking.promise else None,
        seats,
        list(warnings),
    )


def plan(world: World) -> Plan:
    workers = []
    for column in sorted(world.calendar.columns.values(), key=lambda column: column.name):
        offer, state = column.layout.offer, world.roster.workers[column.worker].state
        held: list[Lease | Planned] = [*column.leases.values(), *column.planned.values()]
        entries = [entry for x in held for entry in _entries(world, column, x)]
        free = list(_free(world, column))
        workers.append(
            WorkerPlan(column.name, state, offer.cpus, offer.memory, offer.gpus, entries, free)
        )
    return Plan(instant(world.now), workers)


def _entries(world: World, column: Column, held: Lease | Planned) -> Iterator[PlanEntry]:
    course, running = held.course, column.held_by(held)
    owner = world.jobs[held.job].spec if held.job else world.bookings[held.booking].spec
    first: _Kind = "running" if held.job else "booked"
    later: _Kind = "planned" if held.job else "booked"
    parts: list[tuple[float, float, _Kind, Vector]] = [
        (start, end, first if start == -inf else later, running) for start, end in course.runs
    ]
    if course.kept_memory is not None:
        kept = column.layout.kept(running, course.kept_memory)
        parts += ((start, end, "paused", kept) for start, end in course.gaps())
    for start, end, kind, vector in sorted(parts):
        if end > world.now:
            amounts = column.layout.amounts(vector)
            yield PlanEntry(
                kind,
                held.job or None,
                f"b{held.booking}" if held.booking else None,
                owner.name,
                owner.user,
                instant(max(start, world.now)),
                instant(end) if end < inf else None,
                amounts["cpus"],
                amounts["memory"],
                column.place_of(held).gpus,
            )


def _free(world: World, column: Column) -> Iterator[Free]:
    time = world.now
    while time < inf:
        amounts = column.layout.amounts(column.timeline.least(time, time))
        yield Free(instant(time), amounts["cpus"], amounts["memory"], amounts["gpus"])
        time = column.timeline.next_change(time)
