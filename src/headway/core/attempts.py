"""What becomes of a task when its attempt starts, ends, comes back unstarted or is lost."""

from msgspec.structs import replace

from headway.core.dispatch.lanes import learn_run_time
from headway.core.jobs import Job
from headway.core.planning.leases import Lease, Phase
from headway.core.tasks import UNSENT, Stage
from headway.core.world import World
from headway.model.jobs import Attempt, Failure, Outcome
from headway.model.units import plural


def start(world: World, lease: Lease, index: int, at: float) -> None:
    job = world.jobs[lease.job]
    lease.tasks[index] = at
    job.tasks.move(index, Stage.RUNNING)
    _record(world, lease, index, at, None)


def end(world: World, lease: Lease, index: int, outcome: Outcome) -> None:
    job = world.jobs[lease.job]
    if outcome.interrupted and index in lease.cancelled:
        outcome = replace(outcome, failure=None, message="It was cancelled.")
    _record(world, lease, index, outcome.started, outcome)
    if not outcome.interrupted:
        learn_run_time(job, outcome.ended - outcome.started)
    _take_back(world, lease, index, _stage_after(job, lease, index, outcome))
    limit = job.spec.max_failures
    if limit and job.tasks.stage(index) is Stage.FAILED and job.tasks.counts[Stage.FAILED] >= limit:
        _halt(world, job)


def give_back(world: World, lease: Lease, index: int) -> None:
    """The worker says that this attempt never started, so its number can be used again."""
    job = world.jobs[lease.job]
    job.tasks.unsend(index)
    _take_back(world, lease, index, _stage_to_wait_in(job, lease, index))


def lose(world: World, lease: Lease, index: int) -> None:
    """Give up an attempt. One that was queued may have started unseen, and keeps its number."""
    job = world.jobs[lease.job]
    started = lease.tasks[index]
    if started is None and not job.spec.no_rerun:
        _take_back(world, lease, index, _stage_to_wait_in(job, lease, index))
        return
    outcome = Outcome(
        started=world.now if started is None else min(started, world.now),
        ended=world.now,
        failure=Failure.LOST,
        message=f"Worker {world.roster.name(lease.worker)} was lost.",
        interrupted=True,
    )
    end(world, lease, index, outcome)


def fit_to_tasks(world: World, lease: Lease) -> None:
    """Free what a lease no longer needs. A worker cannot run tasks that it does not have."""
    if not lease.tasks:
        world.remove_lease(lease)
        return
    if len(lease.tasks) < lease.width:
        with world.changing(lease):
            lease.width = len(lease.tasks)
    world.save(lease)


def move_tasks(world: World, lease: Lease, phase: Phase) -> None:
    """Show a lease's tasks as paused, or as running again."""
    tasks = world.jobs[lease.job].tasks
    for index in lease.tasks:
        tasks.move(index, Stage.PAUSED if phase is Phase.PAUSED else Stage.RUNNING)


def _stage_after(job: Job, lease: Lease, index: int, outcome: Outcome) -> Stage:
    if outcome.failure is None and not outcome.interrupted:
        return Stage.SUCCEEDED
    if index in lease.cancelled:
        return Stage.CANCELLED
    if outcome.interrupted:
        return Stage.FAILED if job.spec.no_rerun else _stage_to_wait_in(job, lease, index)
    spent = job.progress.retries_spent.get(index, 0)
    if spent < job.spec.retries and not job.progress.halted:
        job.progress.retries_spent[index] = spent + 1
        return Stage.READY
    return Stage.FAILED


def _stage_to_wait_in(job: Job, lease: Lease, index: int) -> Stage:
    if index in lease.cancelled:
        return Stage.CANCELLED
    return Stage.ABANDONED if job.progress.halted else Stage.READY


def _take_back(world: World, lease: Lease, index: int, stage: Stage) -> None:
    job = world.jobs[lease.job]
    del lease.tasks[index]
    lease.cancelled.discard(index)
    job.tasks.move(index, stage)
    if stage is Stage.READY:
        world.touch(job)
    else:
        job.progress.retries_spent.pop(index, None)
        world.tell_dependants(job, index)


def _halt(world: World, job: Job) -> None:
    """Start nothing more of a job that has failed too often. What is running may finish."""
    if job.progress.halted:
        return
    job.progress.halted = True
    failed = plural(job.tasks.counts[Stage.FAILED], "task")
    world.note(job, f"Reached --max-failures with {failed} failed: no more will start")
    job.tasks.move_all(UNSENT, Stage.ABANDONED)
    world.tell_dependants(job)
    for lease in job.leases.values():
        world.recall(lease)


def _record(
    world: World, lease: Lease, index: int, started: float, outcome: Outcome | None
) -> None:
    job = world.jobs[lease.job]
    worker = world.roster.name(lease.worker)
    if job.progress.started is None:
        job.progress.started = started
        world.note(job, f"Started on {worker}")
    number = job.tasks.attempt(index)
    world.actions.changes.attempts.append(
        Attempt(
            job.id, index, number, worker, lease.needs, lease.gpus, lease.time, started, outcome
        )
    )
