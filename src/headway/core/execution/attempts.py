"""What becomes of a task when its attempt starts, ends, comes back unstarted or is lost."""

from dataclasses import dataclass

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Place
from headway.core.execution.crashes import Crashes
from headway.core.execution.lanes import SHORT_TASK_SECONDS
from headway.core.execution.memory_growth import MemoryGrowth
from headway.core.execution.orders import LeaseOrders
from headway.core.execution.pauses import displacer_of
from headway.core.execution.quarantine import Quarantine
from headway.core.reasons import story
from headway.core.reasons.story import Ending
from headway.core.state.clock import Clock
from headway.core.state.history import AttemptUpdate
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster, Worker
from headway.core.state.tasks import Stage
from headway.model.jobs import Attempt, Failure, Outcome, Preempt
from headway.model.resources import Needs


@dataclass(frozen=True)
class Attempts:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    roster: Roster
    replicas: Replicas
    orders: LeaseOrders
    crashes: Crashes
    quarantine: Quarantine
    memory_growth: MemoryGrowth

    def start(self, lease: Lease, index: int, at: float) -> None:
        self._record(lease, index, at, None)
        self.leases.start_task(lease, index, at)
        self.jobs.record_start(self.jobs[lease.job], index)

    def end(self, lease: Lease, index: int, ending: Ending) -> None:
        job = self.jobs[lease.job]
        if index in lease.requeued:
            ending = _as_requeued(ending)
        elif ending.outcome.interrupted:
            ending = self._explain_interruption(job, lease, index, ending)
        outcome = ending.outcome
        if outcome.checkpointed and outcome.failure:
            self.jobs.note(job, story.CheckpointedAtEnd(outcome.failure is Failure.TIME))
            ending = ending.adding(story.ResumesFromCheckpoint())
        elif outcome.failure is Failure.TIME and lease.preempt is Preempt.CHECKPOINT:
            self.jobs.note(job, story.TimedOutUnsaved())
        stage = _stage_after(job, lease, index, outcome)
        if stage is Stage.FAILED:
            had = _first_place(lease).needs.memory
            ending, stage = self._with_more_memory(job, index, had, ending)
        self._record(lease, index, outcome.started, ending)
        if not outcome.interrupted and outcome.failure is not Failure.LOST:
            failed_in_staging = lease.tasks[index] is None and outcome.failure is Failure.FILES
            was_cut_short = failed_in_staging or outcome.out_of_memory
            self._learn_from_exit(job, index, outcome, was_timed=not was_cut_short)

        self.leases.remove_task(lease, index)
        self._move_on(job, index, stage, outcome)
        self.quarantine.on_result(lease, index, outcome)

    def end_unleased(self, job: Job, index: int, had_memory: int, outcome: Outcome) -> None:
        """Act on the result of an attempt that ended by itself, after it had been given up."""
        self._learn_from_exit(job, index, outcome, was_timed=outcome.failure is not Failure.FILES)
        stage = Stage.SUCCEEDED
        if not outcome.succeeded:
            _, stage = self._with_more_memory(job, index, had_memory, Ending(outcome))
        self._move_on(job, index, stage, outcome)

    def give_back(self, lease: Lease, index: int, *, never_started: bool) -> None:
        """Have a queued task wait again. One that may have started unseen keeps its number."""
        job = self.jobs[lease.job]
        stage = _stage_to_wait_in(job, lease, index)
        self.leases.remove_task(lease, index)
        self.jobs.take_back(job, index, stage, never_started)

    def lose(self, lease: Lease, index: int, cause: story.Remark) -> None:
        """Give up an attempt whose worker is out of contact, or whose deputy has died."""
        worker, started = self.roster[lease.worker], lease.tasks[index]
        ending = self.lost_ending(started, cause)
        if started is not None or self.jobs[lease.job].spec.no_rerun:
            self.end(lease, index, ending)
        elif self.crashes.charge(worker, lease, index):
            self.end(lease, index, _as_killer(ending, worker))
        else:
            self.give_back(lease, index, never_started=False)

    def vacate(self, lease: Lease) -> None:
        """Free what a task held while its files are on their way. A lane keeps the slot."""
        if lease.tasks and not (lease.lane or lease.gang or lease.vacated):
            self.leases.amend(
                lease,
                places=(Place(lease.worker, Needs(cpus=0)),),
                schedule=replace(lease.schedule, kept_memory=0),
                measured_memory=0,
                vacated=lease.places[0],
            )

    def lost_ending(self, started: float | None, remark: story.Remark) -> Ending:
        now = self.clock.now
        started = now if started is None else min(started, now)
        return Ending(Outcome(started, now, failure=Failure.LOST, interrupted=True), (remark,))

    def charge_for_loss(self, lease: Lease, worker: Worker, index: int, ending: Ending) -> Ending:
        """Turn an ending into a failure, if the task is to blame for the loss of its worker."""
        return _as_killer(ending, worker) if self.crashes.charge(worker, lease, index) else ending

    def _explain_interruption(self, job: Job, lease: Lease, index: int, ending: Ending) -> Ending:
        outcome = ending.outcome
        if index in lease.cancelled:
            return Ending(replace(outcome, failure=None, message=None), (story.WasCancelled(),))
        if outcome.failure is None:
            return ending.adding(self._record_eviction(job, lease, outcome))
        if lease.gang:  # It was charged for the node that was lost.
            return ending
        return self.charge_for_loss(lease, self.roster[lease.worker], index, ending)

    def _record_eviction(self, job: Job, lease: Lease, outcome: Outcome) -> story.WasPreempted:
        end = lease.schedule.end
        if outcome.checkpointed:
            asked = min(self.clock.now, end - lease.notice)
            self.jobs.record_saved(job, job.work_saved_by(lease, asked))
        lifetime_end = min(self.roster[place.worker].traits.until for place in lease.places)
        if lifetime_end <= end and lease.preempt is not Preempt.CHECKPOINT:
            self.jobs.record_outlasted(job, outcome.ended - outcome.started)
        displacer = displacer_of(self.calendar, lease, end)
        self.jobs.count("checkpoint" if outcome.checkpointed else "restart", 1)
        self.jobs.note(job, story.Evicted(outcome.checkpointed, displacer))
        return story.WasPreempted(displacer)

    def _learn_from_exit(self, job: Job, index: int, outcome: Outcome, was_timed: bool) -> None:
        self.jobs.record_exit(job, outcome.ended)
        self.crashes.clear(job, index)
        if was_timed:
            seconds = outcome.ended - outcome.started
            self.jobs.record_run_time(job, seconds)
            self.replicas.record_run_time(job.spec.user, job.spec.name, seconds)
            if len(job.tasks) == 1:
                self._follow_streak(job.spec.user, seconds)

    def _follow_streak(self, user: str, seconds: float) -> None:
        if seconds < SHORT_TASK_SECONDS:
            self.leases.relays.extend_streak(user, max(seconds, 0.0), self.clock.now)
        else:
            self.leases.relays.end_streak(user)

    def _with_more_memory(
        self, job: Job, index: int, had: int, failed: Ending
    ) -> tuple[Ending, Stage]:
        """A task that ran out of memory is ready again, at no retry's cost, if it can have more."""
        remark = self.memory_growth.on_failure(job, index, had, failed.outcome)
        stage = Stage.READY if isinstance(remark, story.GetsMoreMemory) else Stage.FAILED
        return failed.adding(remark) if remark else failed, stage

    def _move_on(self, job: Job, index: int, stage: Stage, outcome: Outcome) -> None:
        if stage is Stage.FAILED and _may_retry(job, index, outcome):
            self.jobs.spend_retry(job, index)
            stage = Stage.READY
        self.jobs.take_back(job, index, stage)
        if stage is Stage.FAILED:
            self._halt_if_failing(job)

    def _halt_if_failing(self, job: Job) -> None:
        """At a job's limit on failures, what is running may finish, and nothing more starts."""
        limit = job.spec.max_failures
        if limit and job.tasks.counts[Stage.FAILED] >= limit and not job.progress.halted:
            self.jobs.halt(job)
            for lease in job.leases.values():
                self.orders.recall(lease)

    def _record(self, lease: Lease, index: int, started: float, ending: Ending | None) -> None:
        job = self.jobs[lease.job]
        self.jobs.drop_missing(job, index)
        outcome = ending.outcome if ending else None
        place = _first_place(lease)
        workers = (
            ",".join(lease.gang.names.values()) if lease.gang else self.roster[place.worker].name
        )
        if job.progress.started is None:
            is_notable = job.spec.reads or isinstance(lease.placement, story.QuickStart)
            placement = lease.placement if is_notable else None
            self.jobs.record_first_start(job, started, story.Started(workers, placement))

        # The end of a short attempt may be the first news of it.
        number = job.tasks.attempt(index)
        ran = outcome is None or outcome.exit_code is not None or outcome.signal is not None
        was_tried = ran or (outcome is not None and outcome.failure is Failure.START)
        if was_tried and number == 1 and lease.tasks[index] is None:
            waiting_since = max(job.progress.submitted, job.spec.not_before or 0)
            self.jobs.record_wait(max(started - waiting_since, 0.0))

        attempt = Attempt(
            job=job.id,
            index=index,
            number=number,
            worker=workers,
            needs=place.granted,
            gpus=place.gpus,
            time=lease.time,
            started=started,
            outcome=outcome,
            paused=lease.time_paused(self.clock.now),
        )
        placement = lease.stolen.get(index, lease.placement)
        self.jobs.record_attempt(
            AttemptUpdate(attempt, placement, ending.remarks if ending else ())
        )


def _first_place(lease: Lease) -> Place:
    """What the first node was given, even if the lease no longer holds that."""
    return (lease.gang and lease.gang.first_place) or lease.vacated or lease.places[0]


def _as_killer(ending: Ending, worker: Worker) -> Ending:
    outcome = replace(ending.outcome, interrupted=False, message=None)
    verdict = story.KillsItsDeputies if worker.ready else story.KillsItsWorkers
    return Ending(outcome, (verdict(worker.name),))


def _as_requeued(ending: Ending) -> Ending:
    """However the command has ended, that is not the task's result."""
    outcome = replace(ending.outcome, failure=None, message=None, interrupted=True)
    return Ending(outcome, (story.WasRequeued(),))


def _stage_after(job: Job, lease: Lease, index: int, outcome: Outcome) -> Stage:
    if outcome.succeeded:
        return Stage.SUCCEEDED
    if index in lease.cancelled:
        return _stage_to_wait_in(job, lease, index)
    if not outcome.interrupted:
        return Stage.FAILED
    may_have_begun = not lease.gang or lease.gang.never_started < len(lease.gang.names)
    if job.spec.no_rerun and may_have_begun:
        return Stage.FAILED
    return _stage_to_wait_in(job, lease, index)


def _may_retry(job: Job, index: int, outcome: Outcome) -> bool:
    if outcome.interrupted or outcome.failure is Failure.LOST or job.progress.halted:
        return False
    return job.progress.retries_spent.get(index, 0) < job.spec.retries


def _stage_to_wait_in(job: Job, lease: Lease, index: int) -> Stage:
    if index in lease.cancelled:
        return Stage.READY if index in lease.requeued else Stage.CANCELLED
    return Stage.ABANDONED if job.progress.halted else Stage.READY
