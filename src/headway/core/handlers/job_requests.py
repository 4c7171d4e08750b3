"""Cancelling, holding, pausing, resuming, updating and retrying a job."""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, LeaseState, Place
from headway.core.calendar.replanning import replan
from headway.core.calendar.schedules import RunSchedule
from headway.core.events import (
    Accepted,
    Cancel,
    CancelSome,
    Hold,
    Pause,
    Resume,
    Retry,
    Update,
)
from headway.core.execution.dependencies import Dependencies, Revival
from headway.core.execution.eligibility import Eligibility
from headway.core.execution.orders import LeaseOrders
from headway.core.handlers import amendments
from headway.core.handlers.booking_requests import check_fits_booking
from headway.core.promises.admission import DeadlineAdmission
from headway.core.reasons import notices, refusals, story
from headway.core.reasons.refusals import Refusal, RefusalError
from headway.core.state.backfill import BackfillState
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group, span_of
from headway.core.state.job import Job
from headway.core.state.jobs import YET_TO_RUN, Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Roster
from headway.core.state.tasks import SENT, UNFINISHED, UNSENT, Stage
from headway.model.gpus import Allocation
from headway.model.jobs import Amendment, JobSpec, Promise


@dataclass(frozen=True)
class JobRequests:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    backfill: BackfillState
    bookings: Bookings
    roster: Roster
    dependencies: Dependencies
    eligibility: Eligibility
    orders: LeaseOrders
    deadlines: DeadlineAdmission

    def on_cancel(self, request: Cancel) -> Accepted:
        job, index = self.jobs.find(request.job, request.index), request.index
        if not (count := job.tasks.count_among(index, (*YET_TO_RUN, *SENT))):
            state = job.state_of_task(index)
            return Accepted(job=job.id, warnings=[notices.AlreadyEnded(job.id, index, state)])
        self.jobs.cancel_unsent(job, index)
        for lease in job.leases.values():
            if indexes := lease.tasks.keys() if index is None else lease.tasks.keys() & {index}:
                self.leases.cancel_tasks(lease, indexes)
                self.orders.stop(lease, indexes)
        self.jobs.note(job, story.CancelRequested(index))
        return Accepted(job=job.id, tasks=count)

    def on_cancel_some(self, request: CancelSome) -> Accepted:
        job, chosen = self.jobs.find(request.job), request.indexes
        count = self.jobs.cancel_unsent_among(job, chosen)
        for lease in job.leases.values():
            is_waiting = lease.is_standby and not lease.tasks_started
            if request.waiting and not (is_waiting or lease.state is LeaseState.STAGING):
                continue
            if indexes := [x for x in lease.tasks if chosen is None or x in chosen]:
                self.leases.cancel_tasks(lease, indexes)
                self.orders.stop(lease, indexes)
                count += len(indexes)
        if count:
            self.jobs.note(job, story.SomeCancelled(count))
        return Accepted(job=job.id, tasks=count)

    def on_hold(self, request: Hold) -> Accepted:
        job = self._unfinished(request.job)
        if job.progress.paused:
            return Accepted(job=job.id, warnings=[notices.AlreadyPaused(job.id)])
        _check_no_deadline_needs(job)
        self.jobs.set_paused(job, True, only_held=True)
        for lease in job.leases.values():
            if lease.lane:
                self.orders.recall(lease)
        self.jobs.note(job, story.HoldRequested())
        return Accepted(job=job.id, tasks=job.tasks.count(UNSENT))

    def on_pause(self, request: Pause) -> Accepted:
        job, now = self._unfinished(request.job), self.clock.now
        if job.stops_its_tasks:
            return Accepted(job=job.id, warnings=[notices.AlreadyPaused(job.id)])
        _check_no_deadline_needs(job)
        with self.calendar.trial() as trial:
            for lease in _on_calendar(job):
                if lease.is_being_evicted(now):
                    continue
                if not replan(self.calendar, lease, now, paused_by_user=True):
                    raise RefusalError(self._cost_of_pause(lease))
            trial.keep_if(True)
        self.jobs.set_paused(job, True)
        for lease in _on_calendar(job):
            self.leases.amend(lease, yields_to=0)
            self.orders.grant(lease)  # One that is paused already must take no more turns.
        self.jobs.note(job, story.PauseRequested())
        return Accepted(job=job.id, tasks=job.tasks.count(UNFINISHED))

    def on_resume(self, request: Resume) -> Accepted:
        job = self._unfinished(request.job)
        if not job.progress.paused:
            return Accepted(job=job.id, warnings=[notices.NotPaused(job.id)])
        self.jobs.set_paused(job, False)
        for lease in _on_calendar(job):
            self.leases.amend(lease, paused_by_user=False)
            self.orders.grant(lease)
        self.jobs.mark_dirty([job.id])
        self.jobs.note(job, story.ResumeRequested())
        return Accepted(job=job.id, tasks=job.tasks.count(UNFINISHED))

    def on_update(self, request: Update) -> Accepted:
        job, amendment = self._unfinished(request.job), request.amendment
        if amendment == Amendment():
            raise RefusalError(refusals.NothingToChange())
        old, spec = job.spec, self._amended(job, amendment, revived=[])
        changes_limits = amendment.time or amendment.memory or amendment.gpu_memory
        leases = _on_calendar(job) if changes_limits else []
        leases = [x for x in leases if not (x.relay and _lowers_limits(amendment, x))]
        unfinished = job.tasks.count(UNFINISHED)
        replans = bool(job.deadline_jobs) and _changes_plans(old, spec)
        warnings: list[notices.Notice] = []
        with self.jobs.trying(job, spec), self.calendar.trial() as trial:
            if replans:
                self.calendar.release_job(job.id)
            amended = [lease for lease in leases if self._amend_lease(lease, amendment)]
            stuck = sum(min(len(x.tasks), x.width) for x in leases if x not in amended)
            if stuck == unfinished:
                raise RefusalError(refusals.NoRoomToGrow(job.id, amendment))
            if replans:
                warnings += self.deadlines.admit_change(job, force=amendment.force)
            trial.keep_if(True)
        self._respecify(job, spec)
        for lease in amended:
            self.orders.grant(lease)
        self.jobs.note(job, story.Updated(amendment))
        if stuck and spec != old:
            warnings.append(notices.OldLimitsStay(stuck))
        warnings += _kept_limits(spec, amendment)
        return Accepted(job=job.id, tasks=unfinished - stuck, warnings=warnings)

    def on_retry(self, request: Retry) -> Accepted:
        job, index = self.jobs.find(request.job, request.index), request.index
        spec, stages = self._spec_for_retry(job, request), _retried_stages(request)
        count = job.tasks.count_among(index, stages)
        if _changes_plans(job.spec, spec):
            self.calendar.release_job(job.id)
        self._respecify(job, spec)
        self.jobs.revive(job, index, stages)
        self.jobs.note(job, story.Retrying(count, request.amendment))
        self.dependencies.on_revived(job)
        return Accepted(job=job.id, tasks=count, warnings=_kept_limits(spec, request.amendment))

    def check_retry(self, request: Retry) -> Revival:
        self._spec_for_retry(self.jobs.find(request.job, request.index), request)
        return Revival(request.job, request.index, _retried_stages(request))

    def _spec_for_retry(self, job: Job, request: Retry) -> JobSpec:
        """The job's terms after a retry. It raises the refusal, if there is one."""
        index, stages = request.index, _retried_stages(request)
        if not job.tasks.count_among(index, stages):
            raise RefusalError(_nothing_to_retry(job, index))
        revived = job.largest_groups_among(index, stages)
        spec = self._amended(job, request.amendment, revived)
        with self.jobs.trying(job, spec):
            self.eligibility.check_sizes(revived)
        return spec

    def _unfinished(self, id: int) -> Job:
        job = self.jobs.find(id)
        if job.finished:
            raise RefusalError(refusals.JobHasEnded(id, job.state))
        return job

    def _cost_of_pause(self, lease: Lease) -> Refusal:
        for worker in (self.roster[place.worker] for place in lease.places):
            if worker.traits.until < inf:
                return refusals.PauseOutlastsWorker(lease.job, worker.name)
        return refusals.PauseKeepsTooMuch(lease.job)

    def _amended(self, job: Job, amendment: Amendment, revived: list[Group]) -> JobSpec:
        """A task that has ended for good need not fit: its worker may have gone since."""
        if amendment.gpu_memory and not any(group.needs.gpus for group in job.spec.groups):
            raise RefusalError(refusals.JobHasNoGpu(job.id))
        spec = amendments.amended(job.spec, amendment)
        if amendment.max_memory:
            amendments.check_max_memory(spec)
        if amendment.memory or amendment.gpu_memory:
            groups = revived + job.largest_groups_among(None, UNFINISHED)
            with self.jobs.trying(job, spec):
                self.eligibility.check_sizes(groups)
                if booking := self.bookings.by_id.get(spec.booking):
                    check_fits_booking(self.roster, job, groups, booking)
        return spec

    def _amend_lease(self, lease: Lease, amendment: Amendment) -> bool:
        """Give running tasks new limits, if the calendar has room for them."""
        if lease.vacated or (lease.lane and lease.reserved):
            return False
        amendment = _for_group(self.jobs[lease.job].group(lease.group), amendment)
        old, time = lease.schedule, amendment.time or lease.time
        places = tuple(self._amended_place(place, amendment) for place in lease.places)
        if not all(device.amount for place in places for device in place.devices):
            return False

        def is_no_worse(new: RunSchedule) -> bool:
            if new.evict_by < old.evict_by:
                return False
            return not new.interrupted or new.first_stop >= old.first_stop

        span = span_of(time, lease.grace) + lease.staging
        return replan(
            self.calendar, lease, self.clock.now, is_no_worse, places=places, time=time, span=span
        )

    def _amended_place(self, place: Place, amendment: Amendment) -> Place:
        """A place with amended needs, on the same GPUs. A GPU that is too small has amount 0."""
        needs, devices = amendment.applied_to(place.needs), place.devices
        if amendment.gpu_memory:
            spec_of = self.roster[place.worker].profile.offer.spec_of
            devices = tuple(Allocation(x, needs.each_gpu.amount_of(spec_of(x))) for x in place.gpus)
        return Place(place.worker, needs, devices)

    def _respecify(self, job: Job, spec: JobSpec) -> None:
        if spec.immediate and spec != job.spec:
            self.calendar.release_job(job.id)
        self.backfill.forget(job.id)
        self.jobs.respecify(job, spec)


def _on_calendar(job: Job) -> list[Lease]:
    """A standby is recalled when its job changes. If it has started, it catches up then."""
    return [lease for lease in job.leases.values() if not lease.is_standby]


def _lowers_limits(amendment: Amendment, lease: Lease) -> bool:
    """A holder gets lower limits once its relay has closed, since a standby may have its slot."""
    if amendment.time and amendment.time < (lease.time or inf):
        return True
    return bool(amendment.memory and amendment.memory < lease.places[0].needs.memory)


def _for_group(group: Group, amendment: Amendment) -> Amendment:
    """The limits that an amendment names, as they have come out for one group."""
    return Amendment(
        time=amendment.time and group.limit,
        memory=amendment.memory and group.needs.memory,
        gpu_memory=amendment.gpu_memory and group.needs.each_gpu.memory,
    )


def _kept_limits(spec: JobSpec, amendment: Amendment) -> list[notices.Notice]:
    return [notices.HigherLimitsStay()] if amendments.some_keep_more(spec, amendment) else []


def _check_no_deadline_needs(job: Job) -> None:
    for other in job.deadline_jobs.values():
        if other.progress.promise is Promise.PLANNED:
            raise RefusalError(refusals.PauseRisksDeadline(other.id))


def _changes_plans(old: JobSpec, new: JobSpec) -> bool:
    """A new priority is the one change that has no bearing on reservations."""
    return replace(new, priority=old.priority) != old


def _retried_stages(request: Retry) -> tuple[Stage, ...]:
    if request.cancelled or request.index is not None:
        return Stage.FAILED, Stage.ABANDONED, Stage.CANCELLED
    return Stage.FAILED, Stage.ABANDONED


def _nothing_to_retry(job: Job, index: int | None) -> Refusal:
    if index is not None:
        return refusals.TaskHasNotFailed(job.id, index, job.state_of(job.tasks.stage(index)))
    return refusals.NoFailedTasks(
        job.id,
        has_cancelled=job.tasks.counts[Stage.CANCELLED] > 0,
        has_skipped=job.tasks.counts[Stage.SKIPPED] > 0,
    )
