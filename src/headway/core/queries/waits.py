"""Why a job waits, and when it is expected to start.

It asks the same calendar, queue and rules as the passes do, at the moment of the question.
"""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.execution import quick_start_rules
from headway.core.execution.dependencies import Dependencies
from headway.core.execution.eligibility import Eligibility
from headway.core.execution.pauses import displacer_of
from headway.core.membership.awaiting import Awaiting
from headway.core.pilots.prospects import Prospects
from headway.core.queries.queued import QueueWaits
from headway.core.reasons import waits
from headway.core.reasons.waits import Explanation
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.prerequisites import Gate, Prerequisite
from headway.core.state.queues import Queues
from headway.core.state.quick_starts import QuickStarts
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites
from headway.core.state.tasks import SENT, UNFINISHED, UNSENT, Stage
from headway.model.jobs import Condition, Preempt, Promise

_MOST_TELLING = (Stage.PAUSED, Stage.READY, Stage.BLOCKED, Stage.QUEUED, Stage.RUNNING)
"""A job is explained by a task in the first of these stages that it has any in."""


@dataclass(frozen=True)
class Waits:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    queues: Queues
    bookings: Bookings
    roster: Roster
    sites: Sites
    dependencies: Dependencies
    eligibility: Eligibility
    awaiting: Awaiting
    prospects: Prospects
    queue_waits: QueueWaits
    quick_starts: QuickStarts

    def explain(self, job: Job, index: int | None = None) -> Explanation:
        """Why a job's next task, or the task with this index, is not running."""
        tasks = job.tasks
        if index is None:
            stage = next((x for x in _MOST_TELLING if tasks.counts[x]), Stage.SUCCEEDED)
        else:
            stage = tasks.stage(index)
        if stage not in UNFINISHED:
            return Explanation(waits.Ended(job.state if index is None else job.state_of(stage)))
        if job.stops_its_tasks or (job.progress.paused and stage in UNSENT):
            return Explanation(waits.PausedByUser(job.id))

        at_risk = job.progress.promise is Promise.AT_RISK
        if stage in SENT:
            return replace(self._sent(job, stage, index), deadline_at_risk=at_risk, is_sent=True)
        if stage is Stage.BLOCKED:
            start = _if_known(self.calendar.first_reserved(job.id))
            explanation = Explanation(self._blocked(job, index), start)
        else:
            group = job.next_group() if index is None else job.group_of(index)
            explanation = self._out_of_queue(group) or self.queue_waits.explain(group)
            if index is None and len(tasks) > 1 and not job.only_group:
                explanation = replace(explanation, next_task=group.tasks.next_ready())
            if job in self.queues.main and job.startable:
                explanation = replace(explanation, prospects=self.prospects.of(group))
                if isinstance(explanation.cause, waits.Shortage | waits.KeptForAnother):
                    explanation = replace(explanation, no_quick_start=self._no_quick_start(group))
        if index is None and (running := tasks.counts[Stage.RUNNING]):
            waiting = tasks.count((*UNSENT, Stage.QUEUED))
            explanation = replace(explanation, running=running, waiting=waiting)
        return replace(explanation, deadline_at_risk=at_risk)

    def obstacle(self, group: Group) -> waits.Wait | None:
        """What would keep a job's ready tasks waiting even at the head of its queue."""
        explanation = self._out_of_queue(group)
        return explanation.cause if explanation else self.queue_waits.obstacle(group)

    def _no_quick_start(self, group: Group) -> waits.NoQuickStart | str | None:
        """Nothing is said to a job with GPUs, since every explanation in a GPU queue would."""
        job = group.job
        if not (self.quick_starts.is_active and quick_start_rules.is_new(job)) or group.needs.gpus:
            return None
        return quick_start_rules.barring_option(group) or self.quick_starts.obstacle_of(job)

    def _blocked(self, job: Job, index: int | None) -> waits.Wait:
        spec = job.spec
        if unmet := [x for x in job.prerequisites if self.dependencies.gate_of(x) is Gate.WAIT]:
            return _awaiting(unmet)
        if spec.singleton and (earlier := self.jobs.earlier_namesakes(job)):
            return waits.AwaitsNamesakes([*earlier])
        # A job that is behind may wait for nothing any more. It is told what it did wait for.
        if not spec.after_each:
            return _awaiting([*job.prerequisites])
        if index is None:
            index = next(job.tasks.find([Stage.BLOCKED]))
        stage_of = self.dependencies.partner_stage
        awaited = (id for id in spec.after_each if stage_of(job, id, index) != Stage.SUCCEEDED)
        id = next(awaited, spec.after_each[0])
        return waits.AwaitsPartner(index=index, job=id, partner=spec.partner(id, index))

    def _out_of_queue(self, group: Group) -> Explanation | None:
        """The first that applies of what keeps a job with ready tasks out of the queue."""
        job = group.job
        spec, now, booking = job.spec, self.clock.now, self.bookings.of(job)
        if job.withheld:
            return Explanation(waits.AwaitsCancel())
        sites = self.sites.matching(spec.on)
        is_early = now < (spec.not_before or -inf)
        if sites and is_early and not (booking or job.deadline_jobs):
            return Explanation(waits.NotBefore(), spec.not_before)
        if sites and not any(self.roster.matching(spec.on)):
            return Explanation(waits.AwaitsPilot())
        if not self.roster.workers:
            return Explanation(waits.AwaitsWorker())
        if shortfall := self.eligibility.shortfall(group.shape, with_sites=False):
            return Explanation(waits.TooLarge(shortfall))
        if job.spare_width <= 0:
            return Explanation(waits.AtMaxParallel(spec.max_parallel or len(job.tasks)))
        reserved = self.calendar.first_reserved(job.id)
        if reserved < inf and not (job.deadline_jobs and job.urgent):
            return Explanation(_reserved_for(job), max(reserved, now))
        if booking and now < booking.start and (spec.not_before or -inf) <= booking.start:
            return Explanation(waits.AwaitsBooking(booking.id), booking.start)
        if is_early:
            return Explanation(waits.NotBefore(), spec.not_before)
        return None

    def _sent(self, job: Job, stage: Stage, index: int | None) -> Explanation:
        now = self.clock.now
        leases = [lease for lease in job.leases.values() if index is None or index in lease.tasks]
        for lease in leases:
            for worker in filter(None, (self.roster.away.get(x.worker) for x in lease.places)):
                if self.awaiting.until(worker, lease) > now:
                    return Explanation(waits.AwaitsSilentWorker(worker.name, job.spec.no_rerun))
                return Explanation(waits.WorkerAway(worker.name))
        if any(lease.cancelled - lease.requeued for lease in leases):
            return Explanation(waits.BeingCancelled())
        if any(x.requeued if index is None else index in x.requeued for x in leases):
            return Explanation(waits.BeingRequeued())
        if stage is Stage.PAUSED:
            paused = (lease for lease in leases if lease.paused)
            return self._paused(min(paused, key=lambda lease: lease.schedule.next_run))
        if stage is Stage.QUEUED:
            for lease in leases:
                worker = self.roster[lease.worker]
                if None in lease.tasks.values() and not lease.lane and job.is_staged(worker.traits):
                    return Explanation(waits.Staging(worker.name), max(lease.staged_by, now))
            return Explanation(waits.NextOnWorker(), now)
        if all(lease.vacated for lease in leases):
            return Explanation(waits.Uploading())
        return Explanation(self._running(leases, index is None and len(job.tasks) > 1))

    def _running(self, leases: list[Lease], is_one_of_several: bool) -> waits.Wait:
        first = min(leases, key=lambda x: min(x.schedule.pause_at, x.schedule.evict_by))
        parks_first = first.quick_until < first.schedule.evict_by
        if not parks_first and (preemption := _eviction(first)):
            gone_by = first.schedule.end
        elif (gone_by := first.schedule.pause_at) < inf:
            preemption = waits.Preemption(Preempt.PAUSE, gone_by)
        else:
            return waits.Running()
        displacer = displacer_of(self.calendar, first, gone_by)
        return waits.RunningUntilPreempted(preemption, displacer, is_one_of_several)

    def _paused(self, lease: Lease) -> Explanation:
        timeline = self.calendar.timelines[lease.worker]
        displacer = displacer_of(self.calendar, lease, self.clock.now)
        running = {other.job for other in timeline.leases.values() if not other.paused}
        if lease.is_newcomer:
            is_held = self.jobs[lease.job].progress.paused
            turn = waits.AwaitsTurn(timeline.name, sorted(running), _eviction(lease), is_held)
            return Explanation(turn)
        cause = waits.AwaitsCpus(
            worker=timeline.name,
            displacer=displacer,
            jobs=[] if displacer else sorted(running),
            eviction=_eviction(lease),
        )
        return Explanation(cause, _if_known(max(lease.schedule.next_run, self.clock.now)))


def _awaiting(unmet: list[Prerequisite]) -> waits.Wait:
    """The first of them, with any other whole jobs that have the same condition."""
    first, condition = unmet[0], unmet[0].condition
    if first.index is not None:
        return waits.AwaitsTask(first.job, first.index, condition)
    jobs = [each.job for each in unmet if each.index is None and each.condition is condition]
    if condition is Condition.FAILURE:
        return waits.AwaitsFailure(jobs)
    if condition is Condition.START:
        return waits.AwaitsStart(jobs)
    return waits.AwaitsJobs(jobs, must_succeed=condition is Condition.SUCCESS)


def _eviction(lease: Lease) -> waits.Preemption | None:
    if not lease.schedule.evicted:
        return None
    mode = Preempt.CHECKPOINT if lease.preempt is Preempt.CHECKPOINT else Preempt.RESTART
    return waits.Preemption(mode, lease.schedule.end - lease.notice)


def _reserved_for(job: Job) -> waits.Wait:
    if not job.deadline_jobs:
        return waits.AwaitsDisplaced()
    nearest = min(job.deadline_jobs.values(), key=lambda other: other.deadline)
    return waits.ReservedForDeadline(None if nearest is job else nearest.id)


def _if_known(time: float) -> float | None:
    return time if time < inf else None
