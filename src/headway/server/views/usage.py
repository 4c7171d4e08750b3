"""How much each user held over a period: what is in the ledger, and what they hold still."""

from collections import defaultdict
from collections.abc import Iterator

from headway import text
from headway.core.queries import Queries
from headway.model.errors import BadInputError
from headway.model.sentences import plain_text
from headway.model.views import Usage, UserUsage, instant
from headway.store.ledger import Charge
from headway.store.reader import Reader


def usage(queries: Queries, reader: Reader, since: float, until: float, now: float) -> Usage:
    if since >= until:
        parts = text.in_parts(
            lambda time: f"The period's start, {time(since)}, is not before its end, {time(until)}."
        )
        raise BadInputError(plain_text(parts)).with_reason(None, parts)
    cpu: defaultdict[tuple[str, bool], float] = defaultdict(float)
    gpu: defaultdict[tuple[str, bool], float] = defaultdict(float)
    for charge in (*reader.charges(since, until), *_open_charges(queries, now)):
        if share := charge.share_within(since, until):
            cpu[charge.user, bool(charge.booked)] += share * charge.cpu_seconds
            gpu[charge.user, bool(charge.booked)] += share * charge.gpu_seconds
    users = [
        UserUsage(
            user=user,
            cpu_seconds=round(cpu[user, False], 3),
            gpu_seconds=round(gpu[user, False], 3),
            booked_cpu_seconds=round(cpu[user, True], 3),
            booked_gpu_seconds=round(gpu[user, True], 3),
        )
        for user in sorted({user for user, _ in cpu})
    ]
    return Usage(instant(since), instant(until), users)


def _open_charges(queries: Queries, now: float) -> Iterator[Charge]:
    for task in queries.timelines.running_tasks(now):
        yield Charge.of_task(queries.jobs[task.job].spec, task.started, now, task.seconds_paused)
    for booking in queries.bookings.values():
        yield Charge.of_booking(booking, min(now, booking.end))
