"""What users ask of the scheduler. Each request checks all that it must before it changes any."""

from msgspec.structs import asdict, replace

from headway.core import reports
from headway.core.dependencies import check_pairing, decide_all
from headway.core.events import (
    Accepted,
    Amendment,
    Cancel,
    Pause,
    Request,
    Resume,
    Retry,
    Shutdown,
    Submit,
    Update,
)
from headway.core.jobs import Job, Progress
from headway.core.planning.layout import MEMORY
from headway.core.planning.leases import Lease, Phase
from headway.core.tasks import SENT, UNSENT, Stage, Tasks
from headway.core.world import World
from headway.model.errors import BadInputError, RefusedError
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec, State
from headway.model.units import format_duration, format_size, plural

NO_WORKER = "There is no worker yet. The job waits until one joins."


def answer(world: World, request: Request) -> Accepted:
    match request:
        case Submit():
            return _submit(world, request.spec)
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
        case Shutdown():
            return _shut_down(world, request.force)


def _submit(world: World, spec: JobSpec) -> Accepted:
    indexes = Indexes.parse(spec.indexes)
    for id in spec.dependencies:
        world.job(id)
    for id in spec.after_each:
        check_pairing(indexes, world.jobs[id])
    world.roster.check_could_serve(spec.needs)

    world.counters.job += 1
    job = Job(world.counters.job, spec, Progress(world.now), Tasks(indexes))
    world.add_job(job)
    world.actions.changes.respecified.add(job.id)
    world.note(job, f"Submitted by {spec.user}")
    decide_all(world, job)
    warnings = [] if world.roster.workers else [NO_WORKER]
    if skipped := job.tasks.counts[Stage.SKIPPED]:
        warnings.append(
            f"A dependency has already ended without success: {plural(skipped, 'task')} skipped. "
            "Retrying the dependency brings this job back too."
        )
    return Accepted(job.id, len(indexes), tuple(warnings))


def _cancel(world: World, job: Job, index: int | None) -> Accepted:
    tasks = job.tasks
    if index is None:
        count = tasks.count((*UNSENT, *SENT))
    else:
        count = int(tasks.stage(index) in (*UNSENT, *SENT))
    if not count:
        state = job.state if index is None else job.state_of(tasks.stage(index))
        name = f"Job {job.id}" if index is None else f"Task {job.id}.{index}"
        return Accepted(job.id, 0, (f"{name} has already ended ({state}).",))

    if index is None:
        job.progress.cancelled, job.progress.paused = True, False
        tasks.move_all(UNSENT, Stage.CANCELLED)
    elif tasks.stage(index) in UNSENT:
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
    job.progress.paused = True
    for lease in job.leases_in(Phase.ACTIVE):
        with world.changing(lease):
            lease.phase, lease.lane = Phase.PAUSING, False
        world.grant(lease)
    world.note(job, "Paused")
    return Accepted(job.id, job.tasks.count((*UNSENT, *SENT)))


def _resume(world: World, job: Job) -> Accepted:
    if not job.progress.paused:
        return Accepted(job.id, 0, (f"Job {job.id} is not paused.",))
    job.progress.paused = False
    world.note(job, "Resumed")
    return Accepted(job.id, job.tasks.count((*UNSENT, *SENT)))


def _update(world: World, job: Job, amendment: Amendment) -> Accepted:
    if amendment == Amendment():
        raise BadInputError(
            "Nothing to change. Give --time, --memory, --priority or --max-parallel."
        )
    old, spec = job.spec, _amended(world, job.spec, amendment)
    leases = list(job.leases.values()) if amendment.time or amendment.memory else []
    unchanged = [lease for lease in leases if not _amend_lease(world, lease, amendment)]
    stuck = sum(min(len(lease.tasks), lease.width) for lease in unchanged)
    unfinished = job.tasks.count((*UNSENT, *SENT))
    shortage = f"{format_size(spec.needs.memory)} of memory is not free for"
    if stuck == unfinished:
        raise RefusedError(
            f"{shortage} what job {job.id} has running, and it has nothing waiting. "
            f"If it fails, use `headway retry {job.id} --memory {format_size(spec.needs.memory)}`."
        )
    _respecify(world, job, spec)
    world.note(job, f"Updated: {_describe(amendment)}")
    warning = f"{shortage} {plural(stuck, 'running task')}, which will keep the old limits."
    return Accepted(job.id, unfinished - stuck, (warning,) if stuck and spec != old else ())


def _amend_lease(world: World, lease: Lease, amendment: Amendment) -> bool:
    """Give running tasks new limits, if the calendar has room for them."""
    memory = amendment.memory or lease.needs.memory
    with world.changing(lease) as column:
        fits = memory * lease.width <= column.free_until(lease.end)[MEMORY]
        if fits:
            lease.needs = replace(lease.needs, memory=memory)
            lease.time = amendment.time or lease.time
            lease.paused_memory = max(lease.paused_memory, memory * lease.width)
    if fits:
        world.grant(lease)
    return fits


def _retry(world: World, job: Job, request: Retry) -> Accepted:
    tasks, index = job.tasks, request.index
    stages = [Stage.FAILED, Stage.ABANDONED]
    if request.cancelled or index is not None:
        stages.append(Stage.CANCELLED)
    count = tasks.count(stages) if index is None else int(tasks.stage(index) in stages)
    if not count:
        raise BadInputError(_nothing_to_retry(job, index))
    spec = _amended(world, job.spec, request.amendment)
    world.roster.check_could_serve(spec.needs)

    _respecify(world, job, spec)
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


def _shut_down(world: World, force: bool) -> Accepted:
    running = sum(lease.width for lease in world.calendar.leases.values())
    if running and not force:
        raise RefusedError(
            f"{plural(running, 'task')} still running or paused. "
            "Wait, or use --force: what is stopped then runs again at the next start."
        )
    world.shutting_down = True
    for identity in world.roster.workers:
        reports.retire(world, identity)
    for job in dict.fromkeys(lease.job for lease in world.calendar.leases.values()):
        world.note(world.jobs[job], "Interrupted by `server stop`")
    return Accepted(tasks=running)


def _unfinished(job: Job) -> Job:
    if job.finished:
        remedy = f" `headway retry {job.id}` runs it again." if job.state is State.FAILED else ""
        raise BadInputError(f"Job {job.id} has already ended ({job.state}).{remedy}")
    return job


def _amended(world: World, spec: JobSpec, amendment: Amendment) -> JobSpec:
    changes = {name: value for name, value in asdict(amendment).items() if value is not None}
    if memory := changes.pop("memory", None):
        changes["needs"] = replace(spec.needs, memory=memory)
        world.roster.check_could_serve(changes["needs"])
    return replace(spec, **changes)


def _respecify(world: World, job: Job, spec: JobSpec) -> None:
    job.spec = spec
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
