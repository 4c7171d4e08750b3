"""What a request for a promise is told: whom it displaces, or what stands in its way."""

from collections.abc import Callable, Sequence
from math import ceil, inf

from headway.core.eligibility import why_nowhere
from headway.core.planning import mapper
from headway.core.planning.calendar import Column
from headway.core.planning.leases import Course, Lease, Planned
from headway.core.promises.planner import Planner
from headway.core.world import World
from headway.model.errors import RefusedError
from headway.model.jobs import Preempt
from headway.model.resources import Shape, describe_amount
from headway.model.times import stamp
from headway.model.units import format_duration, listed
from headway.model.views import instant

MAX_WORKERS_LOOKED_AT = 50
_MAX_NAMED = 3

Attempt = Callable[[Planner], bool]


class Displaced:
    """Tells which tasks have been marked for a restart since it was made."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._before = {id: lease.course for id, lease in world.calendar.broken.items()}

    def restarts(self) -> list[Lease]:
        return [
            lease
            for id, lease in self._world.calendar.broken.items()
            if lease.course.evict_by < self._before.get(id, Course.unbroken(0, 0)).evict_by
            and lease.preempt is not Preempt.CHECKPOINT
        ]

    def warnings(self) -> tuple[str, ...]:
        if not (leases := self.restarts()):
            return ()
        first = min(lease.course.end - lease.notice for lease in leases)
        names = listed([_name(self._world, lease) for lease in leases], _MAX_NAMED)
        return (f"This restarts {names} at {stamp(first)}, if still running then.",)


def needs_force(world: World, user: str, attempt: Attempt) -> str | None:
    """If only `--force` is lacking, say whose tasks it would restart."""

    def protected(lease: Lease) -> bool:
        return lease.preempt is Preempt.AUTO and lease.evictable and lease.user != user

    if not any(map(protected, world.calendar.leases.values())):
        return None
    displaced = Displaced(world)
    with world.calendar.trial():
        if not attempt(Planner(world, user, force=True)):
            return None
        names = [
            f"{_name(world, lease)} of {lease.user} "
            f"(running for {format_duration(max(world.now - lease.origin, 0))})"
            for lease in filter(protected, displaced.restarts())
        ]
    return (
        f"It would restart {listed(names, _MAX_NAMED)}. To do that, add --force." if names else None
    )


def refusal(cause: str, remedy: str, earliest: float = inf) -> RefusedError:
    when = instant(earliest) if earliest < inf else None
    return RefusedError(f"{cause}\n{remedy}" if remedy else cause, when)


def rounded_up(time: float, now: float) -> float:
    """A time that is easy to type: on a minute, unless it is close."""
    step = 60.0 if time - now > 600 else 1.0
    return ceil(time / step) * step if time < inf else inf


def obstacle(
    planner: Planner, shape: Shape, columns: Sequence[Column], start: float, end: float
) -> str:
    """What keeps a request from this interval, as it is on the worker that lacks least."""
    if len(columns) < shape.fewest_workers:
        return why_nowhere(planner.world, shape)
    if sum(column.traits.until >= end for column in columns) < shape.fewest_workers:
        column = max((c for c in columns if c.traits.until < end), key=lambda c: c.traits.until)
        return f"The lifetime of {column.name} ends at {stamp(column.traits.until)}."
    wanted, short = mapper.largest_first(shape)[0][0].amounts(), []
    for column in columns[: max(MAX_WORKERS_LOOKED_AT, shape.count)]:
        free = column.layout.amounts(planner.preemptor.at_best(column).least(start, end))
        if lacking := [kind for kind, amount in wanted.items() if free.get(kind, 0) < amount]:
            short.append((len(lacking), lacking[-1], free.get(lacking[-1], 0), column))
    interval = f"from {stamp(start)} " + (f"to {stamp(end)}" if end < inf else "on")
    if not short:
        names = {
            owner(entry): None
            for column in columns[:MAX_WORKERS_LOOKED_AT]
            for entry in _over(column, start, end)
        }
        return f"Too little is free {interval}, or can be made free, beside {listed([*names], 5)}."
    _, kind, free_amount, column = min(short, key=lambda entry: (entry[0], -entry[2]))
    held = (_holder(planner, column, entry, kind, start) for entry in _over(column, start, end))
    worker = planner.world.roster.workers[column.worker]
    holders = worker.holders(worker.occupied if kind == "gpus" else ())
    holders += dict.fromkeys(filter(None, held))
    more = [f"{len(holders) - _MAX_NAMED:,} more"] * (len(holders) > _MAX_NAMED)
    return (
        f"It needs {describe_amount(kind, wanted[kind])}, and {interval} {column.name} has "
        f"{'only ' * bool(free_amount)}{describe_amount(kind, free_amount)} free "
        f"({'; '.join([*holders[:_MAX_NAMED], *more])})."
    )


def owner(entry: Lease | Planned) -> str:
    if isinstance(entry, Lease):
        return f"job {entry.job}"
    return f"b{entry.booking}" if entry.booking else f"the plan for job {entry.job}"


def _over(column: Column, start: float, end: float) -> list[Lease | Planned]:
    entries: list[Lease | Planned] = [*column.planned.values(), *column.leases.values()]
    return [x for x in entries if x.course.start < end and start < x.course.end]


def _holder(
    planner: Planner, column: Column, entry: Lease | Planned, kind: str, start: float
) -> str | None:
    if not (amount := column.layout.amounts(column.held_by(entry)).get(kind)):
        return None
    holds = f"holds {describe_amount(kind, amount)}"
    until = f" until {stamp(entry.course.end)}" if entry.course.end < inf else ""
    if isinstance(entry, Planned):
        return f"{owner(entry)} {holds}{until}"
    if entry.booked_until >= entry.course.end or (kind == "cpus" and entry.pausable):
        return None
    if entry.evictable and planner.may_evict(entry):
        notice = f"needs {format_duration(entry.notice)} of notice"
        too_soon = start < planner.world.now + entry.notice
        return f"job {entry.job} {holds} and {notice}" if too_soon else None
    return f"job {entry.job} {holds}{until or ' with no --time'}"


def _name(world: World, lease: Lease) -> str:
    if len(world.jobs[lease.job].tasks) > 1 and not lease.lane:
        return f"task {lease.job}.{next(iter(lease.tasks))}"
    return f"job {lease.job}"
