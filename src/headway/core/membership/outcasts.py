"""Setting aside a worker that fails every task, and giving it another chance later."""

from headway.core.dependencies import decide_all
from headway.core.jobs import Job
from headway.core.membership.health import Kind, Streak
from headway.core.planning.leases import Lease
from headway.core.roster import Worker
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.jobs import Failure, Outcome
from headway.model.units import format_duration, plural

FIRST_SECONDS = 60.0
GROWTH = 4
MAX_SECONDS = 3600.0

_MAY_BE_THE_WORKERS_FAULT = (Failure.EXIT, Failure.SIGNAL, Failure.START)


def note_result(world: World, lease: Lease, index: int, outcome: Outcome) -> None:
    """Call it once the task has been given its new stage."""
    roster, health, job = world.roster, world.health, world.jobs[lease.job]
    if lease.nodes or len(roster.workers) == 1:
        return
    worker = roster.workers[lease.worker]
    if outcome.succeeded:
        health.succeeded(lease.worker, _kind(job), world.now, lease.lane)
        worker.traits.failing = False
    elif outcome.failure in _MAY_BE_THE_WORKERS_FAULT and not _failed_elsewhere(
        world, lease, index
    ):
        streak = health.failed(lease.worker, _kind(job), (job.id, index), world.now)
        worker.traits.failing = True
        if worker.aside_until is None and _is_at_fault(world, lease.worker, job, streak):
            _set_aside(world, worker, job, streak)
        if worker.aside_until is not None:
            _refund(world, streak)


def release_those_due(world: World) -> None:
    for worker in world.roster.timed.values():
        if worker.aside_until is not None and worker.aside_until <= world.now:
            take_back(world, worker)


def take_back(world: World, worker: Worker) -> None:
    identity = worker.profile.identity
    worker.close(draining=worker.draining, aside_until=None)
    world.health.streaks.pop(identity, None)
    world.calendar.loosened.append(world.calendar.columns[identity])


def _kind(job: Job) -> Kind:
    return job.id if len(job.tasks) > 1 else (job.spec.user, job.spec.name, job.spec.on)


def _failed_elsewhere(world: World, lease: Lease, index: int) -> bool:
    """Such a task says nothing about this worker, and its other failures get no refund."""
    job, streak = world.jobs[lease.job], world.health.streaks.get(lease.worker)
    failures = job.progress.retries_spent.get(index, job.spec.retries + 1)
    return failures > 1 + (streak.tasks.count((job.id, index)) if streak else 0)


def _may_be_a_bad_stretch(job: Job, streak: Streak) -> bool:
    """A lane is filled with neighbours, and neighbours in a sweep often fail for one reason."""
    indexes = [index for id, index in streak.tasks if id == job.id]
    success = next(job.tasks.find([Stage.SUCCEEDED], min(indexes)), None)
    return success is None or success > max(indexes)


def _is_at_fault(world: World, identity: str, job: Job, streak: Streak) -> bool:
    workers = world.roster.workers

    def going_well(kind: Kind) -> int:
        leases = job.leases.values() if kind == _kind(job) else ()
        sound = (
            x for x in leases if workers[x.worker].ready and not workers[x.worker].traits.failing
        )
        return sum(at is not None for lease in sound for at in lease.tasks.values())

    if not world.health.damns(streak, going_well):
        return False
    if world.health.was_quick_on(identity, _kind(job)) and _may_be_a_bad_stretch(job, streak):
        return False
    # Where most of the workers seem bad, it is more likely the work that is.
    aside = sum(worker.aside_until is not None for worker in workers.values())
    return 2 * (aside + 1) <= len(workers)


def _set_aside(world: World, worker: Worker, job: Job, streak: Streak) -> None:
    identity, times = worker.profile.identity, world.health.times_set_aside
    seconds = min(FIRST_SECONDS * GROWTH ** min(times[identity], 10), MAX_SECONDS)
    times[identity] += 1
    worker.close(draining=worker.draining, aside_until=world.now + seconds)
    world.roster.timed[identity] = worker
    failed = plural(streak.kinds.total(), "task")
    world.note(
        job,
        f"{worker.profile.name} is set aside for {format_duration(seconds)}: "
        f"it failed {failed} in a row, of work that goes well elsewhere",
    )


def _refund(world: World, streak: Streak) -> None:
    """Its failures spend no retries. A job without `--retries` may not be safe to repeat."""
    tasks, streak.tasks = streak.tasks, []
    revived: dict[int, Job] = {}
    for id, index in tasks:
        job = world.jobs.get(id)
        if not (job and job.spec.retries) or job.progress.ended is not None:
            continue
        progress = job.progress
        progress.retries_spent.pop(index, None)
        world.touch(job)
        if job.tasks.stage(index) is Stage.FAILED and not (progress.cancelled or progress.halted):
            job.tasks.move(index, Stage.BLOCKED)
            revived[id] = job
    for job in revived.values():
        decide_all(world, job)
        world.doubted_jobs.update(job.roots)
