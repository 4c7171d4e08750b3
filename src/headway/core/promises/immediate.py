"""`--now`: room for a job's tasks at once, or a refusal. Once started, they are ordinary work."""

from math import inf

from msgspec.structs import replace

from headway.core.eligibility import why_nowhere
from headway.core.jobs import Job
from headway.core.planning import mapper
from headway.core.planning.calendar import Column
from headway.core.planning.courses import shortest_slice
from headway.core.planning.leases import Course, Place
from headway.core.planning.mapper import Places
from headway.core.promises import coverage, refusals
from headway.core.promises.planner import Planner
from headway.core.world import World
from headway.model.errors import RefusedError
from headway.model.resources import Shape
from headway.model.times import stamp
from headway.model.units import plural

MAX_DELAY_SECONDS = 120.0
"""A start still counts as now if it waits this long for the grace time of what it displaces."""

_MAX_TIMES_TRIED = 4
_QUEUE = "Without --now, it waits its turn."


def admit(world: World, job: Job) -> None:
    spec = job.spec
    if others := coverage.awaited(world, job):
        raise RefusedError(f"It cannot start now, since it waits for job {others[0].id}.")
    columns = world.columns_for(spec.shape)
    if not columns:
        raise RefusedError(f"It cannot start now. {why_nowhere(world, spec.shape)}")
    tasks = min(len(job.tasks), spec.max_parallel or len(job.tasks))
    planner = Planner(world, spec.user, spec.force)
    if _seat(planner, job, columns, tasks):
        return
    shape = _together(job, tasks)
    if not mapper.pack(shape, ((column, column.capacity) for column in columns)):
        raise RefusedError(
            f"{plural(tasks, 'task')} cannot all start now, even on idle workers. "
            "With --max-parallel, only so many have to."
        )
    cause = refusals.needs_force(world, spec.user, lambda p: _seat(p, job, columns, tasks))
    length = job.least_span if spec.time is None else job.span
    cause = cause or refusals.obstacle(planner, shape, columns, world.now, world.now + length)
    for view in (planner.preemptor.at_best, mapper.as_it_is):
        start, _ = mapper.earliest(view, columns, shape, world.now, length)
        if world.now < (start := refusals.rounded_up(start, world.now)) < inf:
            with world.calendar.trial():
                if _seat_over(planner, job, columns, tasks, start, start + length):
                    raise refusals.refusal(
                        cause, f"There is room from {stamp(start)}. {_QUEUE}", start
                    )
    raise refusals.refusal(cause, _QUEUE)


def _together(job: Job, tasks: int) -> Shape:
    spec = job.spec
    nodes = ((spec.needs, tasks * spec.nodes),)
    return replace(job.shape, nodes=nodes, stacks=True) if tasks > 1 else job.shape


def _seat(planner: Planner, job: Job, columns: list[Column], tasks: int) -> bool:
    now = planner.world.now
    notices = {x.notice for column in columns for x in column.leases.values() if x.evictable}
    delays = sorted(notice for notice in {0.0, *notices} if notice <= MAX_DELAY_SECONDS)
    if len(delays) > _MAX_TIMES_TRIED:
        del delays[_MAX_TIMES_TRIED - 1 : -1]
    return any(
        _seat_over(planner, job, columns, tasks, now + delay, end)
        for delay in delays
        for end in _ends(job, columns, now + delay)
    )


def _ends(job: Job, columns: list[Column], start: float) -> list[float]:
    """A task without a limit has room until a promise cuts it: the later the better."""
    if job.least_span == inf or job.span < inf:
        return [start + job.span]
    cuts = {row.course.start for column in columns for row in column.planned.values()}
    ends = sorted(cut for cut in cuts if cut >= start + shortest_slice(job.notice))
    return [inf, *reversed(ends[: _MAX_TIMES_TRIED - 1])]


def _seat_over(
    planner: Planner, job: Job, columns: list[Column], tasks: int, start: float, end: float
) -> bool:
    calendar, needs, course = planner.world.calendar, job.spec.needs, Course.unbroken(start, end)

    def enter_side_by_side(places: Places) -> None:
        for place in places:
            width, slot = place.needs.cpus // needs.cpus, Place(place.worker, needs, place.gpus)
            calendar.plan((slot,), course, job=job.id, width=width, tasks=width)

    def enter_one(places: Places) -> None:
        calendar.plan(places, course, job=job.id, tasks=1)

    if job.spec.nodes == 1:
        want = planner.preemptor.anywhere(_together(job, tasks), columns)
        return planner.seat(want, start, end, enter_side_by_side)
    with calendar.trial() as trial:
        want = planner.preemptor.anywhere(job.shape, columns)
        trial.kept = all(planner.seat(want, start, end, enter_one) for _ in range(tasks))
    return trial.kept
