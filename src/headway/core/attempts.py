"""What becomes of a task when its attempt starts, ends, comes back unstarted or is lost."""

from msgspec.structs import replace

from headway.core.dispatch.lanes import learn_run_time
from headway.core.jobs import Job
from headway.core.membership import outcasts, suspects
from headway.core.pauses import for_whom
from headway.core.planning.leases import Lease, Place
from headway.core.promises.coverage import saved_by
from headway.core.tasks import UNSENT, Stage
from headway.core.world import World
from headway.model.jobs import Attempt, Failure, Outcome, Preempt
from headway.model.resources import Needs
from headway.model.units import plural


def start(world: World, lease: Lease, index: int, at: float) -> None:
    job = world.jobs[lease.job]
    _record(world, lease, index, at, None)
    lease.tasks[index] = at
    job.tasks.move(index, Stage.RUNNING)


def end(world: World, lease: Lease, index: int, outcome: Outcome) -> None:
    job = world.jobs[lease.job]
    if outcome.interrupted and index in lease.cancelled:
        outcome = replace(outcome, failure=None, message="It was cancelled.")
    elif outcome.interrupted and outcome.failure is None:
        outcome = _preempted(world, job, lease, outcome)
    elif outcome.interrupted and not lease.nodes:
        outcome = _blamed(world, lease, lease.worker, index, outcome)
    if outcome.checkpointed and outcome.failure:
        occasion = "at its time limit" if outcome.failure is Failure.TIME else "before it was ended"
        world.note(job, f"Checkpointed {occasion}")
        outcome = outcome.noting("It has checkpointed, and its next attempt goes on from there.")
    elif outcome.failure is Failure.TIME and lease.preempt is Preempt.CHECKPOINT:
        world.note(job, "Reached its time limit, and did not checkpoint")
    _record(world, lease, index, outcome.started, outcome)
    if not outcome.interrupted and outcome.failure is not Failure.LOST:
        job.progress.saved = 0.0
        if job.spec.deadline is not None:
            job.progress.last_exit = max(min(outcome.ended, world.now), job.progress.last_exit or 0)
        if lease.tasks[index] is not None or outcome.failure is not Failure.FILES:
            learn_run_time(job, outcome.ended - outcome.started)
            world.catalog.learn_run_time(
                job.spec.user, job.spec.name, outcome.ended - outcome.started
            )
    _take_back(world, lease, index, _stage_after(job, lease, index, outcome))
    limit = job.spec.max_failures
    if limit and job.tasks.stage(index) is Stage.FAILED and job.tasks.counts[Stage.FAILED] >= limit:
        _halt(world, job)
    outcasts.note_result(world, lease, index, outcome)


def end_on_node(world: World, lease: Lease, worker: str, outcome: Outcome) -> None:
    """A task across nodes ends with its last node, and fares as its first node that fares badly."""
    (index,) = lease.tasks
    if not (outcome.succeeded or is_doomed(lease)):
        if outcome.failure is Failure.LOST:
            outcome = _blamed(world, lease, worker, index, outcome)
        elif outcome.failure:
            where = f"It failed first on {lease.nodes[worker]}."
            outcome = replace(outcome, message=" ".join(filter(None, [outcome.message, where])))
    verdict = lease.verdict or outcome
    if verdict.succeeded:
        verdict = replace(outcome, started=min(outcome.started, verdict.started))
    if lease.verdict:
        verdict = replace(
            verdict,
            ended=max(outcome.ended, lease.verdict.ended),
            checkpointed=_all_checkpointed(lease.verdict, outcome),
            partial_outputs=lease.verdict.partial_outputs or outcome.partial_outputs,
        )
    if len(lease.places) == 1:
        end(world, lease, index, verdict)
        return
    first_bad = not verdict.succeeded and (lease.verdict is None or lease.verdict.succeeded)
    lease.verdict = verdict
    world.calendar.leave(lease, worker)
    world.save(lease)
    if first_bad and not lease.going(world.now):
        world.stop(lease, [index])
    elif lease.pausing(world.now):
        world.grant(lease)  # The others may all have paused already, and will say so again.


def lose_node(world: World, lease: Lease, worker: str, why: str, *, unbegun: bool = False) -> None:
    """It may have started there unseen, unless its nodes still waited for their inputs."""
    (started,) = lease.tasks.values()
    if unbegun or lease.unready:
        lease.unbegun += 1
    end_on_node(world, lease, worker, _lost(world, started, why))


def miss_node(world: World, lease: Lease, worker: str) -> None:
    """The worker says that its part never started."""
    lose_node(
        world, lease, worker, f"It did not start on {world.roster.name(worker)}.", unbegun=True
    )


def is_doomed(lease: Lease) -> bool:
    """Whether its task has failed on one node, so that the others must stop."""
    return lease.verdict is not None and not lease.verdict.succeeded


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
        if suspects.mark(world, world.roster.workers[lease.worker], lease, index):
            end(world, lease, index, _killer(world, _lost(world, started, ""), lease.worker))
            return
        _take_back(world, lease, index, _stage_to_wait_in(job, lease, index))
        return
    why = f"Worker {world.roster.name(lease.worker)} was lost."
    end(world, lease, index, _lost(world, started, why))


def vacate(world: World, lease: Lease) -> None:
    """Free what a task held while its files are on their way. A lane keeps the slot."""
    if lease.tasks and not (lease.lane or lease.nodes or lease.vacated):
        place, course = lease.places[0], replace(lease.course, kept_memory=0)
        nothing = (Place(place.worker, Needs(cpus=0)),)
        world.amend(lease, places=nothing, course=course, measured_memory=0, vacated=place)


def fit_to_tasks(world: World, lease: Lease) -> None:
    """Free what a lease no longer needs. A worker cannot run tasks that it does not have."""
    if not lease.tasks:
        world.remove_lease(lease)
        return
    if len(lease.tasks) < lease.width:
        world.amend(lease, width=len(lease.tasks))
    world.save(lease)


def _all_checkpointed(*nodes: Outcome) -> bool:
    """A node that has already succeeded has nothing to save."""
    unfinished = [outcome for outcome in nodes if not outcome.succeeded]
    return bool(unfinished) and all(outcome.checkpointed for outcome in unfinished)


def _lost(world: World, started: float | None, why: str) -> Outcome:
    started = world.now if started is None else min(started, world.now)
    return Outcome(started, world.now, failure=Failure.LOST, message=why, interrupted=True)


def _blamed(world: World, lease: Lease, worker: str, index: int, outcome: Outcome) -> Outcome:
    guilty = suspects.mark(world, world.roster.workers[worker], lease, index)
    return _killer(world, outcome, worker) if guilty else outcome


def _killer(world: World, outcome: Outcome, worker: str) -> Outcome:
    why = f"One worker after another was lost while it ran, {world.roster.name(worker)} last."
    return replace(outcome, interrupted=False, message=f"{why} It may be what kills them.")


def _preempted(world: World, job: Job, lease: Lease, outcome: Outcome) -> Outcome:
    course, checkpoints = lease.course, outcome.checkpointed
    if checkpoints:
        job.progress.saved += saved_by(job, lease, min(world.now, course.end - lease.notice))
    lifetimes = (world.roster.workers[place.worker].traits.until for place in lease.places)
    if min(lifetimes) <= course.end and lease.preempt is not Preempt.CHECKPOINT:
        job.progress.outlasted = max(job.progress.outlasted, outcome.ended - outcome.started)
    world.tally["checkpoint" if checkpoints else "restart"] += 1
    whom = for_whom(world, lease, course.end)
    world.note(job, f"{'Checkpointed' if checkpoints else 'Restarted'}{whom}")
    return outcome.headed(f"It was preempted{whom}.")


def _stage_after(job: Job, lease: Lease, index: int, outcome: Outcome) -> Stage:
    if outcome.succeeded:
        return Stage.SUCCEEDED
    if index in lease.cancelled:
        return Stage.CANCELLED
    if outcome.interrupted:
        may_have_begun = not lease.nodes or lease.unbegun < len(lease.nodes)
        if job.spec.no_rerun and may_have_begun:
            return Stage.FAILED
        return _stage_to_wait_in(job, lease, index)
    spent = job.progress.retries_spent.get(index, 0)
    if spent < job.spec.retries and not (job.progress.halted or outcome.failure is Failure.LOST):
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
    lease.moves.pop(index, None)
    job.tasks.move(index, stage)
    if stage is Stage.READY:
        world.touch(job)
        world.doubted_jobs.update(job.roots)
    else:
        job.progress.retries_spent.pop(index, None)
        job.progress.marks.pop(index, None)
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
    worker, place = (
        ",".join(lease.nodes.values()) or world.roster.name(lease.worker),
        lease.vacated or lease.places[0],
    )
    if job.progress.started is None:
        job.progress.started = started
        told = f". {lease.why.rstrip('.')}" if job.spec.reads else ""
        world.note(job, f"Started on {worker}{told}")
    number = job.tasks.attempt(index)
    ran = not (outcome and outcome.exit_code is None and outcome.signal is None)
    if ran and number == 1 and lease.tasks[index] is None:  # Its end may be the first news of it.
        since = max(job.progress.submitted, job.spec.not_before or 0)
        world.actions.changes.waits.append(max(started - since, 0.0))
    given = (worker, place.needs, place.gpus, lease.time)
    how = (started, outcome, lease.moves.get(index, lease.why), lease.time_paused(world.now))
    world.actions.changes.attempts.append(Attempt(job.id, index, number, *given, *how))
