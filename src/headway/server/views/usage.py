"""How much each user held over a period: what is in the ledger, and what they hold still."""

from collections import defaultdict
from collections.abc import Iterator

from headway.core.world import World
from headway.model.errors import BadInputError
from headway.model.times import stamp
from headway.model.views import Usage, UserUsage, instant
from headway.store.ledger import Charge
from headway.store.reader import Reader


def usage(world: World, reader: Reader, since: float, until: float, now: float) -> Usage:
    if since >= until:
        raise BadInputError(
            f"The period's start, {stamp(since)}, is not before its end, {stamp(until)}."
        )
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * 4)
    for charge in (*reader.charges(since, until), *_open_charges(world, now)):
        if share := charge.share_within(since, until):
            sums[charge.user][2 * charge.booked] += share * charge.cpu_seconds
            sums[charge.user][2 * charge.booked + 1] += share * charge.gpu_seconds
    users = [UserUsage(user, *(round(x, 3) for x in sums[user])) for user in sorted(sums)]
    return Usage(instant(since), instant(until), users)


def _open_charges(world: World, now: float) -> Iterator[Charge]:
    for lease in world.calendar.leases.values():
        for started in lease.tasks.values():
            if started is not None:
                yield Charge.of_task(
                    world.jobs[lease.job].spec, started, now, lease.time_paused(now)
                )
    for booking in world.bookings.values():
        yield Charge.of_booking(booking, min(now, booking.end))
