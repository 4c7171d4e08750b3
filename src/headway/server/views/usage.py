"""How much each user held and used over a period: what is in the ledger, and what is still held."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from headway import text
from headway.core.queries import Queries
from headway.model.errors import BadInputError
from headway.model.sentences import plain_text
from headway.model.views import Usage, UserUsage, instant
from headway.server.background.live_use import LiveFigures
from headway.server.views.use import live_use_of
from headway.store.ledger import Charge
from headway.store.reader import Reader


def usage(
    queries: Queries, reader: Reader, live: LiveFigures, since: float, until: float, now: float
) -> Usage:
    if since >= until:
        parts = text.in_parts(
            lambda time: f"The period's start, {time(since)}, is not before its end, {time(until)}."
        )
        raise BadInputError(plain_text(parts)).with_reason(None, parts)
    by_user: defaultdict[str, list[Charge]] = defaultdict(list)
    for charge in (
        *reader.charges(since, until),
        *running_charges(queries, live, now),
        *(Charge.of_booking(each, min(now, each.end)) for each in queries.bookings.values()),
    ):
        if share := charge.share_within(since, until):
            by_user[charge.user].append(charge.times(share))
    users = [_user_usage(user, charges) for user, charges in sorted(by_user.items())]
    return Usage(instant(since), instant(until), users)


def running_charges(queries: Queries, live: LiveFigures, now: float) -> Iterator[Charge]:
    for task in queries.timelines.running_tasks(now):
        yield Charge.of_task(
            queries.jobs[task.key.job].spec,
            granted=task.place.granted,
            started=task.started,
            ended=now,
            paused=task.seconds_paused,
            use=live_use_of(task, live) if task.place.devices else None,
        )


def _user_usage(user: str, charges: list[Charge]) -> UserUsage:
    tasks = [charge for charge in charges if not charge.booked]
    bookings = [charge for charge in charges if charge.booked]
    held = _total(x.gpu_seconds for x in tasks)
    measured = _total(x.measured_gpu_seconds for x in tasks)
    is_unknown = held and not measured
    return UserUsage(
        user=user,
        cpu_seconds=_total(x.cpu_seconds for x in tasks),
        gpu_seconds=held,
        booked_cpu_seconds=_total(x.cpu_seconds for x in bookings),
        booked_gpu_seconds=_total(x.gpu_seconds for x in bookings),
        used_gpu_seconds=None if is_unknown else _total(x.used_gpu_seconds for x in tasks),
        measured_gpu_seconds=measured,
    )


def _total(seconds: Iterable[float]) -> float:
    return round(sum(seconds, 0.0), 3)
