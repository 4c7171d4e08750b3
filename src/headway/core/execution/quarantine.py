"""Setting aside a worker that fails every task, and giving it another chance later."""

from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.execution.dependencies import Dependencies
from headway.core.reasons import story
from headway.core.state.clock import Clock
from headway.core.state.health import Health, Kind
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker
from headway.core.state.tasks import Stage
from headway.model.jobs import Failure, Outcome

FIRST_SECONDS = 60.0
GROWTH = 4
MAX_SECONDS = 3600.0
_MAY_BE_THE_WORKERS_FAULT = (Failure.EXIT, Failure.SIGNAL, Failure.START)


@dataclass(frozen=True)
class Quarantine:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    health: Health
    dependencies: Dependencies

    def on_result(self, lease: Lease, index: int, outcome: Outcome) -> None:
        """Call it once the task has been given its new stage."""
        if lease.gang or len(self.roster.workers) == 1:
            return
        job, worker = self.jobs[lease.job], self.roster[lease.worker]
        if outcome.succeeded:
            self.health.record_success(worker.identity, _kind(job), self.clock.now, lease.lane)
            worker.traits.set_failing(False)
        elif outcome.failure in _MAY_BE_THE_WORKERS_FAULT:
            self._on_failure(worker, job, index)

    def release_due(self) -> None:
        for worker in [*self.roster.quarantined.values()]:
            if worker.quarantined_until is not None and worker.quarantined_until <= self.clock.now:
                self.release(worker)

    def release(self, worker: Worker) -> None:
        self.roster.set_quarantine(worker, None)
        self.health.end_streak(worker.identity)
        self.calendar.mark_freed(self.calendar.timelines[worker.identity])

    def _on_failure(self, worker: Worker, job: Job, index: int) -> None:
        failures = job.progress.retries_spent.get(index, job.spec.retries + 1)
        failures_here = 1 + self.health.failed_tasks(worker.identity).count((job.id, index))
        if failures > failures_here:
            return  # A task that has failed elsewhere too says nothing about this worker.
        self.health.record_failure(worker.identity, _kind(job), (job.id, index), self.clock.now)
        worker.traits.set_failing(True)
        if worker.quarantined_until is None and self._is_at_fault(worker, job):
            self._quarantine(worker, job)
        if worker.quarantined_until is not None:
            self._refund_retries(worker)

    def _is_at_fault(self, worker: Worker, job: Job) -> bool:
        def going_well(kind: Kind) -> int:
            if kind != _kind(job):
                return 0
            hosts = ((lease, self.roster[lease.worker]) for lease in job.leases.values())
            return sum(
                x.tasks_started for x, host in hosts if host.ready and not host.traits.failing
            )

        if not self.health.is_unlikely(worker.identity, going_well):
            return False
        if self._may_be_a_bad_stretch(worker, job):
            return False
        # Where most of the workers seem bad, it is more likely the work that is.
        return 2 * (len(self.roster.quarantined) + 1) <= len(self.roster.workers)

    def _may_be_a_bad_stretch(self, worker: Worker, job: Job) -> bool:
        """A lane is filled with neighbours, and neighbours in a sweep often fail for one reason."""
        if not self.health.was_quick_on(worker.identity, _kind(job)):
            return False
        failed = [index for id, index in self.health.failed_tasks(worker.identity) if id == job.id]
        success = next(job.tasks.find([Stage.SUCCEEDED], min(failed)), None)
        return success is None or success > max(failed)

    def _quarantine(self, worker: Worker, job: Job) -> None:
        earlier = self.health.record_quarantine(worker.identity)
        seconds = min(FIRST_SECONDS * GROWTH ** min(earlier, 10), MAX_SECONDS)
        self.roster.set_quarantine(worker, self.clock.now + seconds)
        failures = self.health.streak_length(worker.identity)
        self.jobs.note(job, story.WorkerQuarantined(worker.name, seconds, failures))

    def _refund_retries(self, worker: Worker) -> None:
        """A job that has no retries is left alone, since it may not be safe to repeat."""
        revived: dict[int, Job] = {}
        for id, index in self.health.take_failed_tasks(worker.identity):
            job = self.jobs.by_id.get(id)
            if job is None or not job.spec.retries or job.progress.ended is not None:
                continue
            if self.jobs.refund_retries(job, index):
                revived[id] = job
        for job in revived.values():
            self.dependencies.decide_all(job)
            self.jobs.recheck_deadlines(job)


def _kind(job: Job) -> Kind:
    return job.id if len(job.tasks) > 1 else (job.spec.user, job.spec.name, job.spec.on)
