"""Taking back the attempts of a worker that was given up, and has returned.

An attempt is taken back unless its task has been cancelled, or sent to a worker again. One that has
ended counts as if it had been heard in time. One that still runs gets a new lease, which adopts it.
What has been promised keeps its room, so that lease may have to pause or end early.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, LeaseState, Place
from headway.core.calendar.replanning import FreeSpace, best_schedule
from headway.core.calendar.schedules import RunSchedule
from headway.core.execution.attempts import Attempts
from headway.core.execution.dependencies import Dependencies
from headway.core.execution.launcher import Launcher
from headway.core.execution.orders import LeaseOrders
from headway.core.reasons import story
from headway.core.state.clock import Clock
from headway.core.state.history import AttemptUpdate
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.missing import Missing
from headway.core.state.roster import Worker
from headway.core.state.tasks import Stage
from headway.core.state.usage import Usage
from headway.model.jobs import Outcome
from headway.model.messages import Ended, Started
from headway.model.resources import Needs


@dataclass(frozen=True)
class Returns:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    usage: Usage
    launcher: Launcher
    orders: LeaseOrders
    attempts: Attempts
    dependencies: Dependencies

    def count_results(self, worker: str, reports: Iterable[Ended]) -> None:
        """They need no room, so they count even if their worker is not let in again."""
        counted: Counter[tuple[Job, str]] = Counter()
        results = [(x, *found) for x in reports if (found := self._find(worker, x))]
        for report, job, missing in results:
            if not report.outcome.interrupted:
                counted[job, missing.name] += 1
        for (job, name), count in counted.items():
            self.jobs.note(job, story.ResultsReturned(name, count))
        for report, job, missing in results:
            self._count_result(job, missing, report)

    def adopt(self, worker: Worker, reports: Iterable[Started]) -> list[Started]:
        """Give a lease to each attempt that can be kept. Returns the others, which must end."""
        unwanted, candidates = [], []
        for report in reports:
            if found := self._find(worker.identity, report):
                candidates.append((report, *found))
            else:
                unwanted.append(report)
        kept: Counter[Job] = Counter()
        # What was paused comes last, since it has made room for the others.
        for report, job, missing in sorted(candidates, key=lambda x: self._is_paused(x[2])):
            if lease := self._fit(job, missing, report):
                self._begin(job, missing, report, lease)
                kept[job] += 1
            else:
                unwanted.append(report)
        for job, count in kept.items():
            self.jobs.note(job, story.TasksReturned(worker.name, count))
        return unwanted

    def _find(self, worker: str, report: Started | Ended) -> tuple[Job, Missing] | None:
        job = self.jobs.by_id.get(report.job)
        missing = job and job.missing(report.index, report.attempt)
        return (job, missing) if job and missing and missing.worker == worker else None

    def _count_result(self, job: Job, missing: Missing, report: Ended) -> None:
        index, outcome = report.index, report.outcome
        ending = story.Ending(outcome)
        if outcome.interrupted:
            ending = ending.adding(story.LostItsWorker(missing.name))
        update = AttemptUpdate(
            missing.attempt(job.id, index, outcome), missing.placement, ending.remarks
        )
        self._settle(job, missing, report, outcome.ended)
        self.jobs.record_attempt(update)
        if outcome.interrupted:
            if job.has_failed(index) and not job.spec.no_rerun:  # It was blamed for a death.
                self._reopen(job, index)
                self.jobs.take_back(
                    job, index, Stage.ABANDONED if job.progress.halted else Stage.READY
                )
            return
        was_retried = index in missing.failed and not job.has_failed(index)
        if was_retried and not outcome.succeeded:
            return
        if job.progress.started is None:
            self.jobs.record_first_start(job, outcome.started, story.Started(missing.name, None))
        self._reopen(job, index)
        self.attempts.end_unleased(job, index, missing.place.needs.memory, outcome)

    def _is_paused(self, missing: Missing) -> bool:
        return missing.pause_at is not None and missing.pause_at <= self.clock.now

    def _fit(self, job: Job, missing: Missing, report: Started) -> Lease | None:
        """A lease for an attempt that runs, under its job's terms as they now are."""
        had, wanted = missing.place.needs, job.group_of(report.index).needs
        updated = replace(had, memory=wanted.memory) if wanted.exclusive else wanted
        for needs in dict.fromkeys((updated, had)):
            lease = self._propose(job, missing, report, replace(missing.place, needs=needs))
            if schedule := self._schedule(lease):
                return replace(lease, schedule=schedule)
            if lease.pausable and not lease.paused:
                lease = replace(lease, state=LeaseState.PAUSED, ran=self._ran(missing))
                if schedule := self._schedule(lease):
                    return replace(lease, schedule=schedule)
        return None

    def _propose(self, job: Job, missing: Missing, report: Started, place: Place) -> Lease:
        lease = replace(
            self.launcher.propose(job.group_of(report.index), (place,), missing.origin),
            state=LeaseState.RUNNING,
            adopts=(report.index, report.attempt),
            split_from=report.lease,
            placement=missing.placement,
            paused_by_user=job.stops_its_tasks,
            paused_for=missing.paused,
        )
        partition = self.calendar.partitions.get(lease.booking)
        if partition is None or place.worker not in partition.timelines:
            lease = replace(lease, booking=0, booked_until=-inf)
        if missing.vacated:
            places = (Place(place.worker, Needs(cpus=0)),)
            schedule = RunSchedule.continuous(-inf, self.clock.now)
            return replace(lease, places=places, vacated=place, schedule=schedule)
        if missing.pause_at is not None and self._is_paused(missing):
            since_given_up = self.clock.now - max(missing.pause_at, missing.given_up)
            return replace(
                lease,
                state=LeaseState.PAUSED,
                ran=self._ran(missing),
                paused_for=missing.paused + max(since_given_up, 0.0),
            )
        return lease

    def _ran(self, missing: Missing) -> float:
        stop = inf if missing.pause_at is None else missing.pause_at
        return max(min(stop, self.clock.now) - missing.origin, 0.0)

    def _schedule(self, lease: Lease) -> RunSchedule | None:
        """None unless all that the lease holds at this moment is free."""
        now = self.clock.now
        if not lease.paused and FreeSpace(self.calendar.footprints(lease)).runs_until(-inf) <= now:
            return None
        schedule = best_schedule(self.calendar, lease, now, evict=True, last_resort=True)
        return schedule if schedule and (schedule.end > now or not schedule.evicted) else None

    def _begin(self, job: Job, missing: Missing, report: Started, planned: Lease) -> None:
        index, (_, started) = report.index, missing.attempts[report.index]
        self._settle(job, missing, report, self.clock.now)
        self._reopen(job, index)
        lease = replace(planned, state=LeaseState.PROPOSED, tasks={index: started})
        self.leases.begin(lease)
        self.attempts.start(lease, index, report.at)
        if planned.paused:
            self.calendar.assign(lease, state=LeaseState.PAUSED)
            self.leases.record_paused(lease)
        self.jobs.recheck_deadlines(job)
        self.orders.grant(lease)

    def _settle(self, job: Job, missing: Missing, report: Started | Ended, until: float) -> None:
        """An attempt is missing no more. Put right what was recorded when it was given up."""
        if report.stamps:
            self.jobs.record_output_stamps(job.id, report.index, report.stamps)
        _, started = missing.attempts[report.index]
        if started is not None:
            lost = Outcome(min(started, missing.given_up), missing.given_up)
            self.jobs.withdraw_attempt(missing.attempt(job.id, report.index, lost))
            unseen = min(until, self.clock.now, missing.pause_at or inf) - missing.given_up
            self.usage.add(job.spec.user, missing.place.needs, max(unseen, 0.0))
        self.jobs.drop_missing(job, report.index, has_returned=True)

    def _reopen(self, job: Job, index: int) -> None:
        """If the loss ended its job, the job's dependants must see it come back to life."""
        self.dependencies.before_revival(job.id)
        self.jobs.reopen(job, index)
        self.dependencies.decide_all(job)
        self.dependencies.release_dependants()
