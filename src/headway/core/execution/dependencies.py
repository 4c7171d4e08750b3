"""Which tasks may run, given the jobs that they come after.

Being skipped is not a verdict but a consequence: it is worked out again whenever a dependency
changes, so retrying a failed task also revives everything that it blocked.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.tasks import STAGES, UNSUCCESSFUL, Stage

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


# Tables for `bytes.translate`, which decides a million tasks at once.
_GATE_AFTER = bytes(map(_gate_after, STAGES)).ljust(256)
_STAGE_BEHIND = bytes([Stage.READY, Stage.BLOCKED, Stage.SKIPPED]).ljust(256)


@dataclass(frozen=True)
class Dependencies:
    jobs: Jobs

    def gate(self, job: Job) -> Gate:
        """What `after` and `after_any` say, which holds for all of the job's tasks."""
        gate = Gate.OPEN
        for id in job.spec.after:
            if not (dependency := self.jobs[id]).succeeded:
                if dependency.finished:
                    return Gate.NEVER
                gate = Gate.WAIT
        if any(not self.jobs[id].finished for id in job.spec.after_any):
            return Gate.WAIT
        return gate

    def partner_stage(self, job: Job, dependency: int, index: int) -> Stage:
        """The stage of the task that one of a job's tasks is paired with."""
        return self.jobs[dependency].tasks.stage(job.spec.partner(dependency, index))

    def decide_all(self, job: Job) -> None:
        """Work out again whether each task that has not been let through is blocked or skipped."""
        if job.progress.cancelled or job.progress.halted or not job.tasks.count(_UNDECIDED):
            return
        gate = self.gate(job)
        if not job.spec.after_each or gate is Gate.NEVER:
            self.jobs.move_tasks(job, _UNDECIDED, STAGES[_STAGE_BEHIND[gate]])
            return
        gates = bytes([gate]) * len(job.tasks)
        for id in job.spec.after_each:
            theirs = _paired_stages(job, self.jobs[id]).translate(_GATE_AFTER)
            gates = bytes(map(max, gates, theirs)) if any(gates) else theirs
        self.jobs.move_tasks(job, _UNDECIDED, gates.translate(_STAGE_BEHIND))

    def release_dependants(self) -> None:
        """Pass every change on to the dependants, and theirs, until nothing more follows."""
        while news := self.jobs.take_news():
            job, indexes = news
            ended_or_revived = self.jobs.update_ended(job)
            for dependant in job.dependants.values():
                paired = job.id in dependant.spec.after_each
                if ended_or_revived or (paired and indexes is None):
                    self.decide_all(dependant)
                elif paired and indexes:
                    waiting = (x for index in indexes for x in dependant.waiting_for(job.id, index))
                    self._decide(dependant, sorted(waiting))

    def _decide(self, job: Job, indexes: Iterable[int]) -> None:
        if job.progress.cancelled or job.progress.halted:
            return
        common = self.gate(job)
        for index in indexes:
            if (old := job.tasks.stage(index)) in _UNDECIDED:
                partners = (self.partner_stage(job, id, index) for id in job.spec.after_each)
                gate = max(common, *map(_gate_after, partners))
                if (new := STAGES[_STAGE_BEHIND[gate]]) is not old:
                    self.jobs.move_task(job, index, new)


def _paired_stages(job: Job, dependency: Job) -> bytes:
    """For each of a job's tasks, the stage of its partner."""
    ours, theirs = job.tasks.indexes, dependency.tasks.indexes
    partners = job.spec.partners.get(dependency.id)
    if partners is None and ours.runs == theirs.runs:
        return bytes(dependency.tasks.stages)
    return bytes(dependency.tasks.stages[theirs.position(index)] for index in partners or ours)
