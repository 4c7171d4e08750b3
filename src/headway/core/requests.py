"""What users ask of the scheduler. Each request checks all that it must before it changes any."""

from math import inf

from msgspec.structs import asdict, replace

from headway.core.dependencies import decide_all
from headway.core.eligibility import check_could_serve
from headway.core.events import (
    Accepted,
    Amendment,
    ApplySites,
    Book,
    Cancel,
    CancelBooking,
    CancelPilot,
    CheckSite,
    Extend,
    Pause,
    RemoveSite,
    Request,
    Resume,
    Retry,
    Shutdown,
    Submit,
    Update,
)
from headway.core.jobs import Job, span_of
from headway.core.membership import dismissal
from headway.core.pilots import lifecycle
from headway.core.pilots import requests as sites
from headway.core.planning.courses import rechart
from headway.core.planning.leases import Course, Lease
from headway.core.promises import bookings, deadlines
from headway.core.submissions import submit
from headway.core.tasks import SENT, UNSENT, Stage
from headway.core.world import World
from headway.model.errors import BadInputError, RefusedError
from headway.model.jobs import JobSpec, Promise, State
from headway.model.units import format_duration, format_size, plural

# A skipped task would run once its dependency was retried, so it can be cancelled too.
_YET_TO_RUN = (*UNSENT, Stage.SKIPPED)


def answer(world: World, request: Request) -> Accepted:
    match request:
        case Submit():
            return submit(world, request.spec)
        case Cancel():
            return _cancel(world, world.job(request.job, request.index), request.index)
        case Pause():
            return _pause(world, _unfinished(world.job(request.job)))
        case Resume():
            return _resume(world, _unfinished(world.job(request.job)))
        case Update():
            return _update(world, _unfinished(world.job(request.job)), request.amendment)
        case Retry():
            return _retry(world, world.job(request.job, request.index), request)
        case Book() | Extend() | CancelBooking():
            return bookings.answer(world, request)
        case ApplySites() | RemoveSite() | CheckSite() | CancelPilot():
            return sites.answer(world, request)
        case Shutdown(keeps_pilots=False):
            accepted = dismissal.answer(world, request)
            for pilot in world.pool.pilots.values():
                lifecycle.withdraw(world, pilot, "The server was stopped.")
            return accepted
        case _:
            return dismissal.answer(world, request)


def _cancel(world: World, job: Job, index: int | None) -> Accepted:
    tasks = job.tasks
    if index is None:
        count = tasks.count((*_YET_TO_RUN, *SENT))
    else:
        count = int(tasks.stage(index) in (*_YET_TO_RUN, *SENT))
    if not count:
        state = job.state if index is None else job.state_of(tasks.stage(index))
        name = f"Job {job.id}" if index is None else f"Task {job.id}.{index}"
        return Accepted(job.id, 0, (f"{name} has already ended ({state}).",))

    if index is None:
        if not job.finished:  # A job that has failed stays failed.
            job.progress.cancelled, job.progress.paused = True, False
        tasks.move_all(_YET_TO_RUN, Stage.CANCELLED)
    elif tasks.stage(index) in _YET_TO_RUN:
        tasks.move(index, Stage.CANCELLED)
    for lease in job.leases.values():
        if indexes := lease.tasks.keys() if index is None else lease.tasks.keys() & {index}:
            lease.cancelled.update(indexes)
            world.save(lease)
            world.stop(lease, indexes)
    world.note(job, "Asked to cancel" + ("" if index is None else f" task {index}"))
    world.tell_dependants(job, index)
    return Accepted(job.id, count)


def _pause(world: World, job: Job) -> Accepted:
    if job.progress.paused:
        return Accepted(job.id, 0, (f"Job {job.id} is already paused.",))
    for root in job.roots.values():
        if root.progress.promise is Promise.PLANNED:
            raise RefusedError(f"Pausing it could break the deadline of job {root.id}.")
    with world.calendar.trial() as trial:
        for lease in job.leases.values():
            if not (
                lease.going(world.now) or rechart(world.calendar, lease, world.now, suspended=True)
            ):
                raise RefusedError(
                    f"While paused, job {job.id} would {_cost_of_pause(world, lease)}"
                )
        trial.kept = True
    job.progress.paused = True
    for lease in job.leases.values():
        world.amend(lease, yields_to=0)
    world.note(job, "Paused")
    return Accepted(job.id, job.tasks.count((*UNSENT, *SENT)))


def _cost_of_pause(world: World, lease: Lease) -> str:
    for column in (world.calendar.columns[place.worker] for place in lease.places):
        if column.traits.until < inf:
            return f"be lost at the end of the lifetime of {column.name}."
    return (
        "keep GPUs or memory that are promised to another later on. `headway plan` shows to whom."
    )


def _resume(world: World, job: Job) -> Accepted:
    if not job.progress.paused:
        return Accepted(job.id, 0, (f"Job {job.id} is not paused.",))
    job.progress.paused = False
    for lease in job.leases.values():
        world.amend(lease, suspended=False)
    world.doubted_jobs.add(job.id)
    world.note(job, "Resumed")
    return Accepted(job.id, job.tasks.count((*UNSENT, *SENT)))


def _update(world: World, job: Job, amendment: Amendment) -> Accepted:
    if amendment == Amendment():
        raise BadInputError(
            "Nothing to change. Give --time, --memory, --priority or --max-parallel."
        )
    old, spec = job.spec, _amended(world, job.spec, amendment)
    leases = list(job.leases.values()) if amendment.time or amendment.memory else []
    unfinished = job.tasks.count((*UNSENT, *SENT))
    with world.calendar.trial() as trial:
        world.calendar.assign(job, spec=spec)
        if replans := job.roots and replace(spec, priority=old.priority) != old:
            world.calendar.unplan_job(job.id)
        amended = [lease for lease in leases if _amend_lease(world, lease, amendment)]
        stuck = sum(min(len(x.tasks), x.width) for x in leases if x not in amended)
        if stuck == unfinished:
            raise RefusedError(
                f"That much is not free where job {job.id} runs, and it has nothing waiting. "
                f"If it fails, use `headway retry {job.id} {_describe(amendment)}`."
            )
        if replans:
            deadlines.check_change(world, job)
        trial.kept = True
    _respecify(world, job, old, spec)
    for lease in amended:
        world.grant(lease)
    world.note(job, f"Updated: {_describe(amendment)}")
    warning = f"That much is not free for {plural(stuck, 'running task')}: the old limits stay."
    return Accepted(job.id, unfinished - stuck, (warning,) if stuck and spec != old else ())


def _amend_lease(world: World, lease: Lease, amendment: Amendment) -> bool:
    """Give running tasks new limits, if the calendar has room for them."""
    old, time = lease.course, amendment.time or lease.time
    places = tuple(
        replace(place, needs=replace(place.needs, memory=amendment.memory or place.needs.memory))
        for place in lease.places
    )

    def no_worse(new: Course) -> bool:
        if new.evict_by < old.evict_by:
            return False
        return not new.broken or new.first_stop >= old.first_stop

    if lease.vacated or (lease.lane and lease.pledged):
        return False
    fields = {"places": places, "time": time, "span": span_of(time, lease.grace) + lease.staging}
    return rechart(world.calendar, lease, world.now, no_worse, last_resort=False, **fields)


def _retry(world: World, job: Job, request: Retry) -> Accepted:
    tasks, index = job.tasks, request.index
    stages = [Stage.FAILED, Stage.ABANDONED]
    if request.cancelled or index is not None:
        stages.append(Stage.CANCELLED)
    count = tasks.count(stages) if index is None else int(tasks.stage(index) in stages)
    if not count:
        raise BadInputError(_nothing_to_retry(job, index))
    spec = _amended(world, job.spec, request.amendment)
    check_could_serve(world, spec.shape)

    if replace(spec, priority=job.spec.priority) != job.spec:
        world.calendar.unplan_job(job.id)
    _respecify(world, job, job.spec, spec)
    job.progress.saved = 0.0
    if index is None:
        tasks.move_all(stages, Stage.BLOCKED)
        job.progress.retries_spent.clear()
    else:
        tasks.move(index, Stage.BLOCKED)
        job.progress.retries_spent.pop(index, None)
    job.progress.cancelled = job.progress.halted = False
    changes = _describe(request.amendment)
    world.note(job, f"Retrying {plural(count, 'task')}" + (f" with {changes}" if changes else ""))
    decide_all(world, job)
    world.tell_dependants(job)
    return Accepted(job.id, count)


def _nothing_to_retry(job: Job, index: int | None) -> str:
    if index is not None:
        state = job.state_of(job.tasks.stage(index))
        return f"Task {job.id}.{index} has not failed and was not cancelled: its state is {state}."
    text = f"Job {job.id} has no failed tasks."
    if job.tasks.counts[Stage.CANCELLED]:
        return f"{text} To run its cancelled tasks, add --cancelled."
    if job.tasks.counts[Stage.SKIPPED]:
        return f"{text} To run its skipped tasks, retry the job that they come after."
    return text


def _unfinished(job: Job) -> Job:
    if job.finished:
        remedy = f" `headway retry {job.id}` runs it again." if job.state is State.FAILED else ""
        raise BadInputError(f"Job {job.id} has already ended ({job.state}).{remedy}")
    return job


def _amended(world: World, spec: JobSpec, amendment: Amendment) -> JobSpec:
    changes = {name: value for name, value in asdict(amendment).items() if value is not None}
    if memory := changes.pop("memory", None):
        spec = replace(spec, needs=replace(spec.needs, memory=memory))
        check_could_serve(world, spec.shape)
        if booking := world.bookings.get(spec.booking):
            bookings.check_fits(world, spec, booking)
    return replace(spec, **changes)


def _respecify(world: World, job: Job, old: JobSpec, spec: JobSpec) -> None:
    if spec.immediate and spec != old:
        world.calendar.unplan_job(job.id)
    job.spec = spec
    world.holds.pop(job.id, None)
    world.actions.changes.respecified.add(job.id)
    world.touch(job)


def _describe(amendment: Amendment) -> str:
    values = {
        "--time": amendment.time and format_duration(amendment.time),
        "--memory": amendment.memory and format_size(amendment.memory),
        "--priority": amendment.priority,
        "--max-parallel": amendment.max_parallel,
    }
    return " ".join(f"{name} {value}" for name, value in values.items() if value is not None)
