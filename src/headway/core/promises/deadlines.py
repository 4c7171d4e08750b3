"""Deadlines: accepting or refusing one, and keeping it covered as things happen."""

from math import ceil, inf

from msgspec.structs import replace

from headway.core.eligibility import why_nowhere
from headway.core.jobs import Job
from headway.core.planning import rows
from headway.core.promises import coverage, refusals
from headway.core.promises.planner import Planner
from headway.core.world import World
from headway.model.errors import BadInputError, RefusedError
from headway.model.jobs import Promise, State
from headway.model.times import stamp
from headway.model.units import format_duration, listed, plural

REVIEW_SECONDS = 10.0
"""How often a promise that is at risk is tried again."""

RETYPING_SECONDS = 30.0
"""A time that is offered instead still holds this much later, if nothing else has changed."""

MAX_SEARCH_EFFORT = 30_000
MAX_DOUBLINGS = 24


def admit(world: World, job: Job) -> None:
    """Plan a job that is about to be accepted, or refuse it and change nothing."""
    spec = job.spec
    assert spec.deadline is not None
    if spec.deadline <= world.now:
        raise BadInputError(f"The deadline, {stamp(spec.deadline)}, has passed.")
    for other in coverage.group_of(world, job)[:-1]:
        if reason := _why_unplannable(world, other):
            raise RefusedError(f"It waits for job {other.id}, which {reason}.")
    if not world.columns_for(spec.shape):
        raise RefusedError(
            "A deadline is promised only on workers that could run the job today. "
            + why_nowhere(world, spec.shape)
        )
    planner = Planner(world, spec.user, spec.force)
    if not planner.admit(job):
        raise _refusal(planner, job)
    job.progress.promise = Promise.PLANNED


def check_change(world: World, job: Job) -> None:
    """Plan again for a job whose terms have changed. Call it in a trial, as it may refuse."""
    for root in job.roots.values():
        planner = Planner(world, job.spec.user, root.spec.force)
        if not planner.plan_afresh(root):
            if root.progress.promise is Promise.PLANNED:
                raise RefusedError(
                    f"With these terms, job {root.id} could not keep its deadline of "
                    f"{stamp(root.spec.deadline or 0)}."
                )
            world.calendar.unplan_job(job.id)


def pledge(world: World, root: Job, group: list[Job]) -> None:
    """Record which jobs are planned under a deadline."""
    for job in world.pledges.pop(root.id, ()):
        del job.roots[root.id]
        if not job.finished:  # One that has finished may have been archived since.
            world.touch(job)
    for job in group:
        job.roots[root.id] = root
        world.touch(job)
    if group:
        world.pledges[root.id] = group


def upkeep(world: World) -> None:
    """Look at the deadlines that the latest events may have uncovered."""
    if not (world.pledges or world.doubted_jobs):
        return
    doubted, world.doubted_jobs = world.doubted_jobs, set()
    for id in sorted(doubted & world.jobs.keys()):
        world.touch(world.jobs[id])
    reviews: dict[int, Job] = {}
    for id, job in list(world.actions.changes.jobs.items()):
        if job.spec.deadline is not None and _settle(world, job):
            reviews[id] = job
        if id in doubted:
            reviews |= job.roots
        elif job.roots and coverage.missing(world, job) > 0:
            planned = Promise.PLANNED
            reviews |= {id: x for id, x in job.roots.items() if x.progress.promise is planned}
    for root in sorted(reviews.values(), key=lambda root: (root.spec.deadline, root.id)):
        if root.id in world.pledges:
            _review(world, root)


def trim_plans(world: World) -> None:
    """Free the rows of tasks that no longer need them."""
    for job in world.actions.changes.jobs.values() if world.calendar.plans else ():
        if job.id in world.calendar.plans:
            if job.roots or job.spec.immediate:
                rows.trim(world.calendar, job.id, -coverage.missing(world, job))
            else:
                world.calendar.unplan_job(job.id)


def _settle(world: World, job: Job) -> bool:
    """Give a deadline its verdict once it has one. Says whether it has newly come to life."""
    assert job.spec.deadline is not None
    progress = job.progress
    if progress.cancelled or (job.finished and job.state not in (State.SUCCEEDED, State.FAILED)):
        verdict = None
    elif job.finished:
        in_time = (progress.last_exit or world.now) <= job.spec.deadline
        verdict = Promise.MET if in_time else Promise.MISSED
    elif world.now > job.spec.deadline:
        verdict = Promise.MISSED
    else:
        if revived := job.id not in world.pledges:
            progress.promise = Promise.PLANNED
            pledge(world, job, coverage.group_of(world, job))
        return revived
    pledge(world, job, [])
    if verdict is not progress.promise:
        progress.promise, job.review_at = verdict, inf
        world.touch(job)
        if verdict:
            world.note(job, "Met its deadline" if verdict is Promise.MET else "Missed its deadline")
    return False


def _review(world: World, root: Job) -> None:
    if (group := coverage.group_of(world, root)) != world.pledges[root.id]:
        pledge(world, root, group)
    if world.shutting_down:
        return
    covered = Planner(world, root.spec.user, root.spec.force).admit(root)
    root.review_at = inf if covered else world.now + REVIEW_SECONDS
    world.touch(root)
    if (promise := Promise.PLANNED if covered else Promise.AT_RISK) is not root.progress.promise:
        root.progress.promise = promise
        world.note(root, "Its deadline is " + ("covered again" if covered else "at risk"))
        for job in group:
            world.touch(job)


def _why_unplannable(world: World, job: Job) -> str | None:
    if job.spec.time is None or any(lease.time is None for lease in job.leases.values()):
        return f"has no --time. Give it one with `headway update {job.id} --time DURATION`"
    if job.progress.paused:
        return f"is paused. `headway resume {job.id}` lets it go on"
    if booking := world.booking_of(job):
        return f"runs in {booking.label}, where nothing is planned ahead"
    return None


def _refusal(planner: Planner, job: Job) -> RefusedError:
    world, spec = planner.world, job.spec
    assert spec.deadline is not None
    cause = None if spec.force else refusals.needs_force(world, spec.user, lambda p: p.admit(job))
    cause = cause or f"It cannot be sure to end by {stamp(spec.deadline)}. {_cause(planner, job)}"
    if (earliest := _earliest(planner, job)) == inf:
        return refusals.refusal(cause, "No later deadline can be promised either, as things stand.")
    remedy = f"The earliest deadline is {stamp(earliest)}: use --deadline {stamp(earliest)}."
    return refusals.refusal(cause, remedy, earliest)


def _cause(planner: Planner, job: Job) -> str:
    world, spec = planner.world, job.spec
    assert spec.deadline is not None
    least, start = planner.least_time(job), max(world.now, spec.not_before or -inf)
    if start + least > spec.deadline:
        subject = "It" if len(job.tasks) == 1 else f"Its {plural(len(job.tasks), 'task')}"
        fetching = f", and {format_duration(job.progress.staging)} to fetch inputs"
        limits = f"at the full --time and --grace{fetching * bool(job.progress.staging)}"
        return f"{subject} may take {format_duration(least)}, {limits}."
    if others := coverage.awaited(world, job):
        ready = max(planner.soonest_end(other, world.now) for other in others)
        if ready + least > spec.deadline:
            names = listed([f"job {other.id}" for other in others], 3)
            when = f"may not end until {stamp(ready)}" if ready < inf else "cannot be planned"
            return f"It waits for {names}, which {when}."
        start = max(start, ready)
    columns = world.columns_for(spec.shape)
    return refusals.obstacle(planner, spec.shape, columns, start, spec.deadline)


def _earliest(planner: Planner, job: Job) -> float:
    """The earliest deadline that would be accepted, to the minute as far as effort allows."""
    world, spec = planner.world, job.spec
    assert spec.deadline is not None
    start = max(world.now + RETYPING_SECONDS, spec.not_before or -inf)

    def works(minute: int) -> bool:
        with world.calendar.trial():
            terms = replace(spec, deadline=minute * 60.0, not_before=start)
            world.calendar.assign(job, spec=terms)
            return planner.admit(job)

    if (guess := planner.soonest_end(job, start)) == inf:
        return inf
    low = ceil(max(spec.deadline, start + planner.least_time(job)) / 60) - 1
    high = max(ceil(guess / 60), low + 1)
    planner.preemptor.effort = 0
    for doubling in range(MAX_DOUBLINGS):
        if works(high):
            break
        if planner.preemptor.effort > 10 * MAX_SEARCH_EFFORT:
            return inf
        low, high = high, high + 2**doubling
    else:
        return inf
    # The guess is usually right, which one look just below it shows.
    middle = high - 1
    while low < middle and planner.preemptor.effort < MAX_SEARCH_EFFORT:
        low, high = (low, middle) if works(middle) else (middle, high)
        middle = (low + high) // 2
    return high * 60.0
