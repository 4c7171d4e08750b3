"""Holding a user to the administrator's limits on bookings."""

from collections.abc import Iterable

from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Booking
from headway.model.bookings import BookingSpec
from headway.model.users import Allowance


def check_allowance(
    allowance: Allowance,
    spec: BookingSpec,
    interval: tuple[float, float],
    bookings: Iterable[Booking],
    now: float,
) -> None:
    """Refuse to add an interval, as a booking or as an extension, to what a user has."""
    start, end = interval
    if allowance.ahead is not None and end > now + allowance.ahead:
        raise RefusalError(refusals.TooFarAhead(spec.user, allowance.ahead, now + allowance.ahead))
    theirs = [booking for booking in bookings if booking.spec.user == spec.user]
    for kind, limit in (("cpus", allowance.cpu_time), ("gpus", allowance.gpu_time)):
        more = _amount(spec, kind) * (end - start)
        held = sum(_amount(x.spec, kind) * (x.end - max(x.start, now)) for x in theirs)
        if limit is not None and more and held + more > limit:
            raise RefusalError(
                refusals.OverAllowance(user=spec.user, kind=kind, limit=limit, held=held, more=more)
            )


def _amount(spec: BookingSpec, kind: str) -> int:
    return sum(needs.amounts().get(kind, 0) * count for needs, count in spec.shape.nodes)
