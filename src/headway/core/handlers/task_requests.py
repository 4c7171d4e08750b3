"""Signalling the tasks of a job, and requeueing them."""

from dataclasses import dataclass

from headway.core.calendar.leases import Lease
from headway.core.events import Accepted, Requeue, SendSignal
from headway.core.execution.dependencies import Dependencies, Revival
from headway.core.execution.eligibility import Eligibility
from headway.core.execution.orders import LeaseOrders
from headway.core.reasons import notices, refusals, story
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Roster
from headway.core.state.tasks import Stage
from headway.core.state.timers import Subject, Timers

REQUEUE_DELAY_SECONDS = 1.0
"""A task that requeues itself has so long to take the answer, before it is told to end."""

_REVIVABLE = (Stage.SUCCEEDED, Stage.FAILED, Stage.CANCELLED, Stage.ABANDONED)


@dataclass(frozen=True)
class TaskRequests:
    clock: Clock
    timers: Timers
    jobs: Jobs
    leases: Leases
    roster: Roster
    dependencies: Dependencies
    eligibility: Eligibility
    orders: LeaseOrders

    def on_signal(self, request: SendSignal) -> Accepted:
        """A signal is not stored, so it never reaches a worker that is out of contact now."""
        job, index = self.jobs.find(request.job, request.index), request.index
        if not (sent := _sent(job, index)):
            raise RefusalError(refusals.NothingRuns(job.id, index, job.state_of_task(index)))
        away, count = set[str](), 0
        for lease, indexes in sent.items():
            if absent := self.roster.away.keys() & {place.worker for place in lease.places}:
                away.update(self.roster[worker].name for worker in absent)
            else:
                self.orders.signal(lease, indexes, request.number, request.to)
                count += min(len(indexes), lease.width)
        if not count:
            raise RefusalError(refusals.SignalCannotReach(sorted(away)))
        self.jobs.note(job, story.TasksSignalled(index, request.number))
        warnings: list[notices.Notice] = [notices.SignalMissed(sorted(away))] if away else []
        return Accepted(job=job.id, tasks=count, warnings=warnings)

    def on_requeue(self, request: Requeue) -> Accepted:
        """Have tasks wait again, whether they run or have finished. A cancel under way stands."""
        self.check_requeue(request)
        job, index = self.jobs[request.job], request.index
        if count := job.tasks.count_among(index, _REVIVABLE):
            self.jobs.revive(job, index, _REVIVABLE)
            self.dependencies.on_revived(job)
        sent = _sent(job, index)
        for lease, indexes in sent.items():
            if wanted := indexes - (lease.cancelled - lease.requeued):
                self.leases.requeue_tasks(lease, wanted)
                self.timers.set(Subject.REQUEUE, job.id, self._stop_at(job))
                count += len(wanted)
                if lease.is_standby:  # It could otherwise run before the stop, and then again.
                    self.orders.recall(lease)
        if not count:
            notice = notices.NothingToRequeue(job.id, index, is_being_cancelled=bool(sent))
            return Accepted(job=job.id, warnings=[notice])
        self.jobs.note(job, story.RequeueRequested(index))
        return Accepted(job=job.id, tasks=count)

    def check_requeue(self, request: Requeue) -> Revival:
        job, index = self.jobs.find(request.job, request.index), request.index
        if job.spec.no_rerun:
            raise RefusalError(refusals.MayNotRerun(job.id))
        if job.tasks.count_among(index, _REVIVABLE):
            self.eligibility.check_sizes(job.largest_groups_among(index, _REVIVABLE))
        return Revival(job.id, index, _REVIVABLE)

    def _stop_at(self, job: Job) -> float:
        """Requests that keep coming must not put off the end of the first."""
        due = self.timers.get(Subject.REQUEUE, job.id)
        return min(due, self.clock.now + REQUEUE_DELAY_SECONDS)


def _sent(job: Job, index: int | None) -> dict[Lease, set[int]]:
    """The tasks that workers have. Any of them may run, since a start is not reported at once."""
    if index is None:
        return {lease: {*lease.tasks} for lease in job.leases.values()}
    return {lease: {index} for lease in job.leases.values() if index in lease.tasks}
