"""Holding a user to the administrator's limits on bookings."""

from headway.core.world import World
from headway.model.bookings import BookingSpec
from headway.model.errors import RefusedError
from headway.model.times import stamp
from headway.model.units import format_duration, format_hours
from headway.model.users import Allowance


def check_allowance(
    world: World, spec: BookingSpec, allowance: Allowance, start: float, end: float
) -> None:
    """Refuse to add this interval, as a booking or as an extension, to what a user has."""
    if allowance.ahead is not None and end > (last := world.now + allowance.ahead):
        raise RefusedError(
            f"{spec.user} may book {format_duration(allowance.ahead)} ahead: until {stamp(last)}."
        )
    theirs = [x for x in world.bookings.values() if x.spec.user == spec.user]
    for kind, limit in (("cpus", allowance.cpu_time), ("gpus", allowance.gpu_time)):
        if limit is not None and (more := _amount(spec, kind) * (end - start)):
            held = sum(_amount(x.spec, kind) * (x.end - max(x.start, world.now)) for x in theirs)
            if held + more > limit:
                raise RefusedError(
                    f"{spec.user} may have {format_hours(limit, kind[:3].upper())} booked "
                    f"at a time, has {format_hours(held)}, and this would add {format_hours(more)}."
                )


def _amount(spec: BookingSpec, kind: str) -> int:
    return sum(needs.amounts().get(kind, 0) * count for needs, count in spec.shape.nodes)
