"""Which tasks may run, given the jobs that they come after.

Being skipped is not a verdict but a consequence: it is worked out again whenever a dependency
changes, so retrying a failed task also revives everything that it blocked.
"""

from collections.abc import Iterable
from enum import IntEnum

from headway.core.jobs import Job
from headway.core.tasks import STAGES, UNSUCCESSFUL, Stage
from headway.core.world import World
from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.jobs import State
from headway.model.units import plural

_UNDECIDED = (Stage.BLOCKED, Stage.SKIPPED)


class Gate(IntEnum):
    """What one dependency says. Of several, the greatest holds."""

    OPEN = 0
    WAIT = 1
    NEVER = 2


def _gate_after(stage: Stage) -> Gate:
    if stage is Stage.SUCCEEDED:
        return Gate.OPEN
    return Gate.NEVER if stage in UNSUCCESSFUL else Gate.WAIT


_GATE_AFTER = bytes(map(_gate_after, STAGES)).ljust(256)
_STAGE_BEHIND = bytes([Stage.READY, Stage.BLOCKED, Stage.SKIPPED]).ljust(256)


def check_pairing(indexes: Indexes, dependency: Job) -> None:
    """Refuse `--after-each` where a task would have no task to wait for."""
    theirs = dependency.tasks.indexes
    if indexes.runs != theirs.runs:
        for index in indexes:
            if index not in theirs:
                raise BadInputError(
                    f"--after-each pairs tasks by index, and job {dependency.id} has no task "
                    f"{index}. To wait for the whole job, use --after."
                )


def job_gate(world: World, job: Job) -> Gate:
    """What `--after` and `--after-any` say, which holds for all of the job's tasks."""
    gate = Gate.OPEN
    for id in job.spec.after:
        if not (dependency := world.jobs[id]).succeeded:
            if dependency.finished:
                return Gate.NEVER
            gate = Gate.WAIT
    if any(not world.jobs[id].finished for id in job.spec.after_any):
        return Gate.WAIT
    return gate


def partner_stage(world: World, job: Job, dependency: int, index: int) -> Stage:
    """The stage of the task that one of a job's tasks is paired with."""
    return world.jobs[dependency].tasks.stage(job.spec.partner(dependency, index))


def decide_all(world: World, job: Job) -> None:
    """Work out again whether each task that has not been let through is blocked or skipped."""
    if job.progress.cancelled or job.progress.halted or not job.tasks.count(_UNDECIDED):
        return
    gate = job_gate(world, job)
    target: Stage | bytes = STAGES[_STAGE_BEHIND[gate]]
    if job.spec.after_each and gate is not Gate.NEVER:
        gates = bytes([gate]) * len(job.tasks)
        for id in job.spec.after_each:
            theirs = _paired_stages(job, world.jobs[id]).translate(_GATE_AFTER)
            gates = bytes(map(max, gates, theirs)) if any(gates) else theirs
        target = gates.translate(_STAGE_BEHIND)
    if job.tasks.move_all(_UNDECIDED, target):
        world.tell_dependants(job)


def settle(world: World) -> None:
    """Pass every change on to the dependants, and theirs, until nothing more follows."""
    while world.unsettled:
        # A job depends only on older ones, so taking the oldest first visits each just once.
        job = world.jobs[min(world.unsettled)]
        indexes = world.unsettled.pop(job.id)
        turned = _mark_end(world, job)
        for dependant in job.dependants.values():
            paired = job.id in dependant.spec.after_each
            if turned or (paired and indexes is None):
                decide_all(world, dependant)
            elif paired and indexes:
                waiting = (x for index in indexes for x in dependant.waiting_for(job.id, index))
                _decide(world, dependant, sorted(waiting))


def _decide(world: World, job: Job, indexes: Iterable[int]) -> None:
    if job.progress.cancelled or job.progress.halted:
        return
    common = job_gate(world, job)
    for index in indexes:
        if (old := job.tasks.stage(index)) in _UNDECIDED:
            gates = (
                _GATE_AFTER[partner_stage(world, job, id, index)] for id in job.spec.after_each
            )
            new = STAGES[_STAGE_BEHIND[max(common, *gates)]]
            if new is not old:
                job.tasks.move(index, new)
                world.tell_dependants(job, index)


def _paired_stages(job: Job, dependency: Job) -> bytes:
    ours, theirs = job.tasks.indexes, dependency.tasks.indexes
    partners = job.spec.partners.get(dependency.id)
    if partners is None and ours.runs == theirs.runs:
        return bytes(dependency.tasks.stages)
    return bytes(dependency.tasks.stages[theirs.position(index)] for index in partners or ours)


def _mark_end(world: World, job: Job) -> bool:
    """Record that a job has just finished, or come back to life. Says whether it did either."""
    if job.finished == (job.progress.ended is not None):
        return False
    if job.spec.deadline is not None:
        world.doubted_jobs.add(job.id)
    if job.finished:
        job.progress.ended, job.progress.paused = world.now, False
        world.note(job, _ending(job))
    else:
        job.progress.ended = None
    return True


def _ending(job: Job) -> str:
    state = job.state
    text: str = "Skipped: a dependency did not succeed" if state is State.SKIPPED else state
    if len(job.tasks) > 1 and len(counts := {s: n for s, n in job.counts().items() if n}) > 1:
        text += ": " + ", ".join(f"{plural(n, 'task')} {s}" for s, n in counts.items())
    return text[0].upper() + text[1:]
