"""Why a job waits, in words, and when it is expected to start."""

from math import inf
from typing import NamedTuple

from headway.core.dispatch.dispatcher import resumable, worth_waiting_for
from headway.core.jobs import Job
from headway.core.planning.calendar import Column
from headway.core.planning.draft import Draft
from headway.core.planning.leases import Phase
from headway.core.tasks import SENT, UNSENT, Stage
from headway.core.world import World
from headway.model.resources import describe_amount
from headway.model.units import plural

MAX_TASKS_FORECAST = 200
"""With more tasks than this ahead of it, a job's start is not known."""

_MAX_NAMED = 5


class Explanation(NamedTuple):
    reason: str
    expected_start: float | None = None


def explain(world: World, job: Job, index: int | None = None) -> Explanation:
    """Say why a job's next task, or the task with this index, is not running."""
    tasks = job.tasks
    if index is not None:
        stage = tasks.stage(index)
    else:
        stages = (Stage.PAUSED, Stage.READY, Stage.BLOCKED, Stage.QUEUED, Stage.RUNNING)
        stage = next((stage for stage in stages if tasks.counts[stage]), Stage.SUCCEEDED)
    if stage not in (*UNSENT, *SENT):
        state = job.state if index is None else job.state_of(stage)
        return Explanation(f"It has ended: {state}.")
    if job.progress.paused:
        return Explanation(f"It is paused. `headway resume {job.id}` lets it go on.")
    if stage is Stage.BLOCKED:
        explanation = Explanation(_blocked(world, job, index))
    elif stage is Stage.READY:
        explanation = _ready(world, job)
    else:
        return _sent(world, job, stage)
    if index is None and (running := tasks.counts[Stage.RUNNING]):
        status = f"{running:,} running and {tasks.count((*UNSENT, Stage.QUEUED)):,} waiting."
        return explanation._replace(reason=f"{status} {explanation.reason}")
    return explanation


def _blocked(world: World, job: Job, index: int | None) -> str:
    spec = job.spec
    for ids, goal in ((spec.after, "to succeed"), (spec.after_any, "to end")):
        if pending := [id for id in ids if not world.jobs[id].finished]:
            return f"It waits for {_name_jobs(pending)} {goal}."
    if index is None:
        index = next(job.tasks.find([Stage.BLOCKED]))
    id = next(id for id in spec.after_each if world.jobs[id].tasks.stage(index) != Stage.SUCCEEDED)
    return f"Task {index} waits for task {index} of job {id} to succeed."


def _sent(world: World, job: Job, stage: Stage) -> Explanation:
    leases = job.leases.values()
    if away := [lease.worker for lease in leases if lease.worker in world.roster.away]:
        return Explanation(
            f"It is on {world.roster.name(away[0])}, which is out of contact. "
            "Unless that worker returns soon, its tasks are given up."
        )
    if any(lease.cancelled for lease in leases):
        return Explanation("It is being cancelled, and its processes have their grace time to end.")
    if stage is Stage.PAUSED:
        worker = world.roster.name(job.leases_in(Phase.PAUSED)[0].worker)
        return Explanation(f"It was resumed, and goes on when enough CPUs are free on {worker}.")
    if stage is Stage.QUEUED:
        return Explanation("It has been sent to a worker, and is next to start there.", world.now)
    return Explanation("It is running.")


def _ready(world: World, job: Job) -> Explanation:
    roster = world.roster
    if not roster.workers:
        return Explanation("There is no worker. It waits for one to join.")
    if reason := roster.why_too_large(job.spec.needs):
        return Explanation(f"It {reason}.")
    if job.spare_width <= 0:
        return Explanation(f"It is at its --max-parallel of {job.spec.max_parallel}.")
    columns = _could_run_on(world, job)
    if not columns:
        return Explanation("Every worker that could run it is out of contact or leaving.")
    ahead = []
    for other in world.queue.in_order():
        if other is job:
            break
        if other.startable:
            ahead.append(other)
    reason = _shortage(world, job, columns) or _held_for(world, ahead)
    if ahead:
        reason += f" Ahead of it in the queue: {_name_jobs([other.id for other in ahead])}."
    return Explanation(reason, _forecast(world, job, ahead))


def _could_run_on(world: World, job: Job) -> list[Column]:
    return [
        column
        for worker, column in world.calendar.columns.items()
        if world.roster.workers[worker].ready
        and column.layout.slots(column.layout.capacity, job.spec.needs)
    ]


def _shortage(world: World, job: Job, columns: list[Column]) -> str | None:
    """What is lacking on the worker that lacks least, and who has it."""
    wanted = job.spec.needs.amounts()

    def lacking(column: Column) -> list[str]:
        free = column.layout.amounts(column.free_now)
        return [kind for kind, amount in wanted.items() if free[kind] < amount]

    column = min(columns, key=lambda column: len(lacking(column)))
    if not lacking(column):
        return None
    kind = lacking(column)[-1]
    amounts = column.layout.amounts
    holders = {
        lease.job for lease in column.leases.values() if amounts(column.held_by(lease))[kind]
    }
    return (
        f"It needs {describe_amount(kind, wanted[kind])}, and {world.roster.name(column.worker)} "
        f"has {describe_amount(kind, amounts(column.free_now)[kind])} free; "
        f"the rest is held by {_name_jobs(sorted(holders))}."
    )


def _held_for(world: World, ahead: list[Job]) -> str:
    heads = [lease.job for lease in resumable(world)]
    heads += [job.id for job in ahead if worth_waiting_for(world, job)][:1]
    if not heads:
        return "It is about to start."
    return (
        f"What is free is being kept for job {heads[0]}. "
        "With a --time short enough not to delay that job, this one would start now."
    )


def _forecast(world: World, job: Job, ahead: list[Job]) -> float | None:
    """When a job would start if every task ahead of it ran to its limit."""
    if sum(other.startable for other in ahead) > MAX_TASKS_FORECAST:
        return None
    draft = Draft(world.now, ())
    for other in ahead:
        for _ in range(other.startable):
            draft.hold(other.spec.needs, other.span, _could_run_on(world, other))
    hold = draft.hold(job.spec.needs, job.span, _could_run_on(world, job))
    return hold.start if hold and hold.start < inf else None


def _name_jobs(ids: list[int]) -> str:
    names = [str(id) for id in ids[:_MAX_NAMED]]
    if len(ids) > _MAX_NAMED:
        names.append(plural(len(ids) - _MAX_NAMED, "other"))
    if len(names) == 1:
        return f"job {names[0]}"
    return f"jobs {', '.join(names[:-1])} and {names[-1]}"
