"""Which tasks may run, given the jobs that they come after.

Being skipped is not a verdict but a consequence: it is worked out again whenever a dependency
changes, so retrying a failed task also revives everything that it blocked.

The end of a job may concern more jobs than one turn should deal with. The rest are left behind, and
each later turn catches up with some. That only keeps tasks blocked for longer, so none starts or
is skipped wrongly, and it can all be found again from what is stored.

A retry or requeue is spread in the opposite order. The skipped jobs are blocked again a few at a
time, and the request itself comes last. If it never comes, they are just jobs that are behind.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from msgspec import Struct

from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.prerequisites import Gate, Prerequisite
from headway.core.state.tasks import STAGES, UNFINISHED, UNSENT, UNSUCCESSFUL, Stage
from headway.model.jobs import Condition

_UNDECIDED = (Stage.BLOCKED, Stage.SKIPPED)
_FAILURES = (Stage.FAILED, Stage.CANCELLED, Stage.ABANDONED)
_MOST_PAIRED_IN_BULK = 20
"""With more jobs in `after_each`, going task by task is quicker than reading all of those jobs."""


def _gate_after(stage: Stage) -> Gate:
    if stage is Stage.SUCCEEDED:
        return Gate.OPEN
    return Gate.NEVER if stage in UNSUCCESSFUL else Gate.WAIT


# Tables for `bytes.translate`, which decides a million tasks at once.
_GATE_AFTER = bytes(map(_gate_after, STAGES)).ljust(256)
_STAGE_BEHIND = bytes([Stage.READY, Stage.BLOCKED, Stage.SKIPPED]).ljust(256)


class Revival(Struct, frozen=True):
    """The tasks of a job that a request has wait again: those in these stages, of all or of one."""

    job: int
    index: int | None
    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Dependencies:
    jobs: Jobs
    per_turn: int
    """So many jobs hear at once of the ends in a turn, and so many more are caught up with."""
    _told: set[int] = field(default_factory=set, init=False)
    """The jobs that count towards `per_turn`."""
    reviving: dict[int, Revival] = field(default_factory=dict, init=False)
    """What is being prepared, by job. Those tasks are waited for as if they had not ended."""

    def gate(self, job: Job) -> Gate:
        """What holds for all of a job's tasks: every dependency but those of `after_each`."""
        return max([self._gate_of_namesakes(job), *map(self.gate_of, job.prerequisites)])

    def gate_of(self, prerequisite: Prerequisite) -> Gate:
        """A task that is skipped has neither started nor failed. One that is cancelled has both."""
        condition = prerequisite.condition
        job = self.jobs[prerequisite.job]
        awaits_its_end = condition is not Condition.START and prerequisite.index is None
        if awaits_its_end and not job.finished:
            return Gate.WAIT
        count = partial(job.tasks.count_among, prerequisite.index)
        if condition is Condition.START:
            if count([Stage.SKIPPED]):
                return Gate.NEVER
            return Gate.WAIT if count((*UNSENT, Stage.QUEUED)) else Gate.OPEN
        if not awaits_its_end and count(UNFINISHED):
            return Gate.WAIT
        if self._is_reviving(job, prerequisite.index):
            return Gate.WAIT
        if condition is Condition.SUCCESS:
            return Gate.NEVER if count(UNSUCCESSFUL) else Gate.OPEN
        if condition is Condition.FAILURE:
            return Gate.OPEN if count(_FAILURES) else Gate.NEVER
        return Gate.OPEN

    def partner_stage(self, job: Job, dependency: int, index: int) -> Stage:
        """The stage of the task that one of a job's tasks is paired with."""
        other, partner = self.jobs[dependency], job.spec.partner(dependency, index)
        return Stage.BLOCKED if self._is_reviving(other, partner) else other.tasks.stage(partner)

    def decide_all(self, job: Job) -> None:
        """Work out again whether each task that has not been let through is blocked or skipped."""
        if job.progress.cancelled or job.progress.halted or not job.tasks.count(_UNDECIDED):
            job.prerequisites.drop_tally()
            return
        job.prerequisites.start_tally(map(self.gate_of, job.prerequisites))
        gate = self._tallied_gate(job)
        if not job.spec.after_each or gate is Gate.NEVER:
            self.jobs.move_tasks(job, _UNDECIDED, STAGES[_STAGE_BEHIND[gate]])
            return
        gates = None if gate is Gate.OPEN else bytes([gate]) * len(job.tasks)
        for id in job.spec.after_each:
            theirs = self._paired_gates(job, self.jobs[id])
            gates = theirs if gates is None else _greatest(gates, theirs)
        assert gates is not None
        self.jobs.move_tasks(job, _UNDECIDED, gates.translate(_STAGE_BEHIND))

    def release_dependants(self) -> list[int]:
        """Pass every change on to the dependants, and theirs, or leave them behind.

        Returns the jobs that had changed.
        """
        changed = []
        while news := self.jobs.take_news():
            job, indexes = news
            changed.append(job.id)
            ended_or_revived = self.jobs.update_ended(job)
            start_changed = self.jobs.record_start_gate(job, self._start_gate(job))
            if ended_or_revived:
                has_ended = job.finished
                for dependant in job.dependants.values():
                    if has_ended and self._hears_later(dependant):
                        self.jobs.leave_behind(dependant)
                    else:
                        self._told.add(dependant.id)
                        self._tell(dependant, job.id, None)
                    if not has_ended:  # Its deadlines rest on this job again.
                        self.jobs.recheck_deadlines(dependant)
                self._tell_namesakes(job)
            elif job.dependants:
                for dependant in job.watchers(indexes, start_changed):
                    self._tell(dependant, job.id, indexes)
        return changed

    def catch_up(self) -> None:
        """Deal with a turn's share of the jobs that are behind, and any that a deadline needs."""
        behind = self.jobs.behind
        if self.jobs.deadline_groups:
            for job in [job for job in behind.values() if job.deadline_jobs]:
                self._catch_up_with(job)
        self._told.clear()
        while behind:
            self._catch_up_with(self.jobs.take_behind())
            if len(self._told) >= self.per_turn:
                break
        self._told.clear()

    def before_revival(self, id: int) -> None:
        """Have all of a job's dependants hear of its end, or only some would have acted on it."""
        if (job := self.jobs.by_id.get(id)) and job.dependants:
            self._catch_up_fully()

    def revive_ahead(self, revival: Revival, dependants: Iterable[int]) -> list[int]:
        """Decide some jobs as they will be after a revival. Returns all that have changed."""
        self.reviving[revival.job] = revival
        for job in filter(None, map(self.jobs.by_id.get, dependants)):  # Any may have been pruned.
            self.decide_all(job)
        return self.release_dependants()

    def on_revived(self, job: Job) -> None:
        self.reviving.pop(job.id, None)
        self.decide_all(job)
        if job.finished:  # Its tasks were skipped at once, so there will be no news of its end.
            self._leave_dependants_behind(job)

    def call_off_revival(self, id: int) -> None:
        if self.reviving.pop(id, None) and (job := self.jobs.by_id.get(id)):
            self._leave_dependants_behind(job)

    def before_cancel(self, id: int) -> None:
        """Cancelling a job that is due to be skipped would count as its failure."""
        job = self.jobs.by_id.get(id)
        if not (self.jobs.behind and job and job.tasks.counts[Stage.BLOCKED]):
            return
        awaited = (x for other in job.dependants.values() for x in other.prerequisites.on(id, None))
        if any(each.condition is Condition.FAILURE for each in awaited):
            self._catch_up_fully()

    def restore(self) -> None:
        """Which jobs were behind is not stored, so take all that may have been.

        A job that has not ended may have had a revival prepared, of those tasks that have.
        """
        for job in self.jobs.by_id.values():
            if job.dependants and job.tasks.count(UNFINISHED) < len(job.tasks):
                self._leave_dependants_behind(job)

    def _is_reviving(self, job: Job, index: int | None) -> bool:
        """Whether a revival is being prepared of one task of a job, or for None of any."""
        if (revival := self.reviving.get(job.id)) is None:
            return False
        if index is None:
            index = revival.index
        return revival.index in (None, index) and job.tasks.count_among(index, revival.stages) > 0

    def _paired_gates(self, job: Job, dependency: Job) -> bytes:
        """For each of a job's tasks, what its partner says."""
        gates = self._stages_once_revived(dependency).translate(_GATE_AFTER)
        if partners := job.spec.partners.get(dependency.id):
            return partners.select(gates)
        return dependency.tasks.indexes.select(gates, job.tasks.indexes)

    def _stages_once_revived(self, job: Job) -> bytes:
        stages = job.tasks.stages
        if (revival := self.reviving.get(job.id)) is None:
            return bytes(stages)
        revived = bytes.maketrans(
            bytes(revival.stages), bytes([Stage.BLOCKED]) * len(revival.stages)
        )
        if revival.index is None:
            return bytes(stages).translate(revived)
        changed, position = stages.copy(), job.tasks.indexes.position(revival.index)
        changed[position] = revived[stages[position]]
        return bytes(changed)

    def _leave_dependants_behind(self, job: Job) -> None:
        for dependant in job.dependants.values():
            if dependant.tasks.counts[Stage.BLOCKED]:
                self.jobs.leave_behind(dependant)

    def _hears_later(self, job: Job) -> bool:
        """Not if a deadline needs it, or if it has skipped tasks, which the news might revive."""
        counts = job.tasks.counts
        if job.deadline_jobs or counts[Stage.SKIPPED] or not counts[Stage.BLOCKED]:
            return False
        if job.id in self.jobs.behind:
            return True
        return len(self._told) >= self.per_turn and job.id not in self._told

    def _catch_up_fully(self) -> None:
        while self.jobs.behind:
            self._catch_up_with(self.jobs.take_behind())

    def _catch_up_with(self, job: Job) -> None:
        self._told.add(job.id)
        if not job.finished:  # One that has finished meanwhile may have left memory.
            self.decide_all(job)
            self.release_dependants()

    def _start_gate(self, job: Job) -> Gate | None:
        """None without dependants, since such a job makes no news of its starts."""
        return self.gate_of(Prerequisite(job.id, None, Condition.START)) if job.dependants else None

    def _tell(self, job: Job, dependency: int, indexes: set[int] | None) -> None:
        """Pass on news of some tasks of one of a job's dependencies, or of any of them."""
        prerequisites = job.prerequisites
        if (before := prerequisites.tallied) is not None:
            for prerequisite in prerequisites.on(dependency, indexes):
                prerequisites.record(prerequisite, self.gate_of(prerequisite))
        if before is None or prerequisites.tallied is not before:
            self.decide_all(job)
        elif not prerequisites.is_paired_with(dependency):
            return
        elif indexes is not None:
            waiting = (x for index in indexes for x in job.waiting_for(dependency, index))
            self._decide(job, dependency, sorted(waiting))
        elif len(job.spec.after_each) > _MOST_PAIRED_IN_BULK:
            self._decide(job, dependency, job.tasks.find(_UNDECIDED))
        else:
            self.decide_all(job)

    def _gate_of_namesakes(self, job: Job) -> Gate:
        if job.spec.singleton and any(id < job.id for id in self.jobs.namesakes(job)[:1]):
            return Gate.WAIT
        return Gate.OPEN

    def _tallied_gate(self, job: Job) -> Gate:
        tallied = job.prerequisites.tallied
        assert tallied is not None
        return max(tallied, self._gate_of_namesakes(job))

    def _tell_namesakes(self, job: Job) -> None:
        """The oldest may now have its turn. If the job is revived, later deadlines wait for it."""
        ids = self.jobs.namesakes(job)
        has_deadlines = not job.finished and self.jobs.deadline_groups
        for other in (self.jobs[id] for id in (ids if has_deadlines else ids[:1])):
            if other.spec.singleton:
                self.decide_all(other)
                self.jobs.recheck_deadlines(other)

    def _decide(self, job: Job, dependency: int, indexes: Iterable[int]) -> None:
        """Decide some tasks again, on news of their partners in one job."""
        if job.progress.cancelled or job.progress.halted:
            return
        if job.prerequisites.tallied is Gate.OPEN:
            for start in job.prerequisites.starts:  # A return to the queue makes no news.
                if self.gate_of(start) is Gate.WAIT:
                    job.prerequisites.record(start, Gate.WAIT)
        for index in indexes:
            if (old := job.tasks.stage(index)) in _UNDECIDED:
                new = STAGES[_STAGE_BEHIND[self._gate_of_task(job, index, dependency)]]
                if new is not old:
                    self.jobs.move_task(job, index, new)

    def _gate_of_task(self, job: Job, index: int, dependency: int) -> Gate:
        """The other partners are looked at only until one keeps the task where it is.

        If one of the rest has failed, its own news will say so.
        """
        holding = Gate.NEVER if job.tasks.stage(index) is Stage.SKIPPED else Gate.WAIT
        gate = max(self._tallied_gate(job), _gate_after(self.partner_stage(job, dependency, index)))
        if gate < holding:
            for id in job.prerequisites.paired_in_turn():
                gate = max(gate, _gate_after(self.partner_stage(job, id, index)))
                if gate >= holding:
                    break
        return gate


def _greatest(ones: bytes, others: bytes) -> bytes:
    """The greater gate for each task. They are joined by one bitwise or, of two long numbers."""
    joined = (int.from_bytes(ones) | int.from_bytes(others)).to_bytes(len(ones))
    return joined.replace(bytes([Gate.WAIT | Gate.NEVER]), bytes([Gate.NEVER]))
