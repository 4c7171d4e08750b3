"""What the scheduler makes of a worker's reports."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.calendar.replanning import replan_no_worse
from headway.core.calendar.schedules import LATE_SECONDS
from headway.core.events import Entered, Reported
from headway.core.execution.attempts import Attempts
from headway.core.execution.gangs import Gangs
from headway.core.execution.memory_shortage import MemoryShortage
from headway.core.execution.orders import LeaseOrders
from headway.core.execution.pauses import Pauses
from headway.core.execution.relay_closing import RelayClosing
from headway.core.handlers.joining import Joining
from headway.core.membership.loss import WorkerLoss
from headway.core.membership.retirement import Retirement
from headway.core.membership.returns import Returns
from headway.core.membership.suitability import Suitability
from headway.core.reasons import story
from headway.core.state.backfill import BackfillState
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.outbox import Outbox
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster, Worker
from headway.core.state.steals import Steals, StolenTask
from headway.model.messages import (
    Ended,
    GpuProblems,
    Hello,
    InventoryUpdate,
    LeaseReport,
    Leaving,
    Lost,
    MemoryGrew,
    Occupied,
    Paused,
    Ready,
    Returned,
    SpareMemory,
    Started,
    Stop,
    Vacated,
)

MIN_SECOND_TRY_SECONDS = 5.0
"""The least that is allowed for inputs that have come late once."""


@dataclass(frozen=True)
class WorkerReports:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    backfill: BackfillState
    steals: Steals
    roster: Roster
    replicas: Replicas
    outbox: Outbox
    orders: LeaseOrders
    attempts: Attempts
    gangs: Gangs
    pauses: Pauses
    relay_closing: RelayClosing
    memory_shortage: MemoryShortage
    suitability: Suitability
    retirement: Retirement
    loss: WorkerLoss
    returns: Returns
    joining: Joining

    def on_reported(self, event: Reported) -> None:
        touched: dict[int, Lease] = {}
        lost: set[int] = set()
        for report in event.reports:
            if isinstance(report, Hello):
                worker = self.joining.on_hello(report)
                self.returns.count_results(event.worker, report.ended)
                if worker:
                    self._reconcile(worker, report)
            elif (worker := self.roster.workers.get(event.worker)) is None:
                return  # It was refused or replaced, and has been told to go.
            elif isinstance(report, Occupied):
                self.suitability.on_gpu_holders(worker, report.gpus)
            elif isinstance(report, GpuProblems):
                self.roster.set_gpu_problems(worker, report)
            elif isinstance(report, SpareMemory):
                self.memory_shortage.on_spare_memory(worker, report.memory)
            elif isinstance(report, InventoryUpdate):
                self.replicas.on_inventory(worker.identity, report)
            elif isinstance(report, Leaving):
                self.joining.on_leaving(worker)
            elif isinstance(report, Lost):
                lost.add(report.lease)
            elif lease := self._on_lease_report(worker, report):
                touched[lease.id] = lease
            elif isinstance(report, Ended):
                self.returns.count_results(event.worker, [report])
        # Standbys go first, so that none that has ended is given a slot.
        for lease in sorted(touched.values(), key=lambda each: not each.is_standby):
            if not lease.has_ended:
                self.leases.fit_to_tasks(lease)
        if lost:  # All at once, since a task is blamed only if no other could be the cause.
            leases = self.leases.on(event.worker)
            attempts = {lease: [*lease.tasks] for lease in leases if lease.is_among(lost)}
            self.loss.lose_with_deputy(self.roster[event.worker], attempts)

    def on_entered(self, news: Entered) -> None:
        job = self.jobs.by_id.get(news.job)
        for lease in job.leases.values() if job else ():
            if news.index in lease.tasks and not lease.entered:
                self.leases.record_entered(lease)

    def _on_lease_report(self, worker: Worker, report: LeaseReport) -> Lease | None:
        """Act on a report and return its lease, or None if it is about something that is over."""
        if isinstance(report, Started | Ended):
            return self._on_attempt_report(worker, report)
        if (lease := self.leases.find(worker.identity, report.lease)) is None:
            return None
        match report:
            case Returned():
                self._on_returned(worker, lease, report)
            case Ready():
                self._on_ready(worker, lease, report)
            case Vacated():
                self.attempts.vacate(lease)
            case MemoryGrew():
                self.pauses.on_memory_grew(lease, report.memory)
            case Paused() if lease.tasks:
                self.leases.fit_to_tasks(lease)
                if lease.relay:
                    self.relay_closing.release(lease)
                self.pauses.on_paused(lease, worker.identity, report)
        return lease

    def _on_attempt_report(self, worker: Worker, report: Started | Ended) -> Lease | None:
        if (lease := self._lease_of(worker, report)) is None:
            return None
        if report.stamps:
            self.jobs.record_output_stamps(report.job, report.index, report.stamps)
        if isinstance(report, Started):
            self.leases.record_node_started(lease, worker.identity)
            if lease.tasks[report.index] is None:
                self.attempts.start(lease, report.index, report.at)
        elif lease.gang:
            self.gangs.end_node(lease, worker, story.Ending(report.outcome))
        else:
            self.attempts.end(lease, report.index, story.Ending(report.outcome))
        return lease

    def _lease_of(self, worker: Worker, report: Started | Ended) -> Lease | None:
        """None unless the report is of a task's current attempt."""
        lease = self.leases.find(worker.identity, report.lease)
        if lease is None or report.index not in lease.tasks:  # Another may have adopted it.
            leases = self.calendar.timelines[worker.identity].leases
            attempt = (report.job, (report.index, report.attempt))
            lease = next((x for x in leases.values() if (x.job, x.adopts) == attempt), None)
        if lease is None or report.index not in lease.tasks:
            return None
        return lease if self.jobs[lease.job].tasks.attempt(report.index) == report.attempt else None

    def _on_ready(self, worker: Worker, lease: Lease, report: Ready) -> None:
        """A gang whose last node is late starts only if it still has room for all its time."""
        is_last = lease.gang is not None and lease.gang.unready == (worker.identity,)
        late_by = self.clock.now - lease.origin - lease.staging
        is_late = lease.time is not None and late_by > LATE_SECONDS
        if is_last and is_late and not self._restart_clock(lease):
            self.orders.stop(lease, lease.tasks)
        elif self.leases.record_ready(lease, worker.identity, report.address, report.port):
            self.orders.grant(lease)

    def _on_returned(self, worker: Worker, lease: Lease, report: Returned) -> None:
        if report.steal:
            self._set_aside_for_thief(worker, lease, report)
        else:
            self.leases.end_recall(lease)
        if report.late:
            self._allow_longer_staging(lease)
        tasks = self.jobs[lease.job].tasks
        for index, attempt in report.attempts:
            if index not in lease.tasks or tasks.attempt(index) != attempt:
                continue
            if lease.gang:
                self.gangs.miss_node(lease, worker)
            elif lease.tasks[index] is None:
                self.attempts.give_back(lease, index, never_started=True)

    def _set_aside_for_thief(self, victim: Worker, lane: Lease, report: Returned) -> None:
        request = self.steals.take_request(report.steal)
        if request is None or request.lane != lane.id or request.thief not in self.roster.workers:
            return
        job, thief = self.jobs[lane.job], self.roster[request.thief]
        given_up = [x for x, _ in report.attempts if x in lane.tasks and x not in lane.cancelled]
        for index in given_up:
            earlier = lane.stolen[index].steals if index in lane.stolen else ()
            reason = story.Stolen((*earlier, (thief.name, victim.name)))
            self.steals.set_aside(job.group(lane.group), index, StolenTask(thief.identity, reason))
        if given_up:
            self.jobs.count("steal", len(given_up))
            self.jobs.note(job, story.TasksStolen(thief.name, victim.name, len(given_up)))

    def _allow_longer_staging(self, lease: Lease) -> None:
        """The transfer goes on meanwhile, and the next lease allows twice as long for it."""
        job = self.jobs[lease.job]
        seconds = max(2 * lease.staging, MIN_SECOND_TRY_SECONDS)
        if seconds > job.progress.staging and not lease.lane:
            self.calendar.release_job(job.id)
            self.backfill.forget(job.id)
            self.jobs.extend_staging(job, seconds)

    def _reconcile(self, worker: Worker, hello: Hello) -> None:
        """Make the calendar agree with what a worker says that it holds."""
        timeline = self.calendar.timelines[worker.identity]
        leases = self.leases.on(worker.identity)
        for ended in hello.ended:
            self._on_attempt_report(worker, ended)
        running: defaultdict[Lease, set[int]] = defaultdict(set)
        unleased = []
        for started in hello.running:
            if lease := self._on_attempt_report(worker, started):
                running[lease].add(started.index)
            else:
                unleased.append(started)
        self.loss.lose_with_deputy(worker, self._gone(worker, hello, running))
        for lease in leases:
            if not lease.has_ended:
                is_here = self.leases.find(worker.identity, lease.id) is not None
                is_complete = is_here and not lease.is_among(hello.unknown)
                self._reconcile_lease(worker, lease, is_complete, bool(running[lease]))
        if leases:  # If the worker has restarted, new leases go to a deputy that lacks these.
            self.relay_closing.close(worker.identity)
        for started in self.returns.adopt(worker, unleased):
            attempt = (started.index, started.attempt)
            self.outbox.send(worker.identity, Stop(started.lease, (attempt,)))
        self.calendar.mark_freed(timeline)
        if self.roster.shutting_down:
            self.retirement.wind_down(worker)

    def _gone(
        self, worker: Worker, hello: Hello, running: Mapping[Lease, Container[int]]
    ) -> dict[Lease, list[int]]:
        """The tasks of the leases that are lost, and those that started and are listed nowhere."""
        lost = {each.lease for each in hello.lost}
        gone = {}
        for lease in self.leases.on(worker.identity):
            if lease.is_among(lost):
                gone[lease] = [*lease.tasks]
            elif lease.has_started_on(worker.identity) and not lease.is_among(hello.unknown):
                started = (index for index, at in lease.tasks.items() if at is not None)
                if missing := [index for index in started if index not in running.get(lease, ())]:
                    gone[lease] = missing
        return gone

    def _reconcile_lease(self, worker: Worker, lease: Lease, is_complete: bool, runs: bool) -> None:
        """Send a lease's terms afresh.

        If the `Hello` lists all that it holds, any of its tasks that are left never started.
        """
        self.leases.end_recall(lease)
        catches_up = False
        if is_complete and not lease.gang:
            for index in [index for index, at in lease.tasks.items() if at is None]:
                self.attempts.give_back(lease, index, never_started=True)
        elif is_complete and lease.tasks and not runs:
            catches_up = self._restart_clock(lease)
            if not catches_up:
                self.gangs.miss_node(lease, worker)
        self.leases.fit_to_tasks(lease)
        if not lease.tasks:
            return
        if catches_up:
            (index,) = lease.tasks
            attempt = (index, self.jobs[lease.job].tasks.attempt(index))
            self.orders.grant_missed(lease, worker.identity, attempt)
        else:
            self.orders.grant(lease)
        if lease.gang and lease.gang.is_stopping:
            self.orders.stop(lease, lease.tasks)
        elif lease.cancelled:
            self.orders.stop(lease, lease.cancelled)

    def _restart_clock(self, lease: Lease) -> bool:
        """Let a gang count its time from now, for a node that is late. Says if there was room."""
        assert lease.gang
        now = self.clock.now
        if lease.gang.is_stopping or lease.cancelled or lease.schedule.pause_at <= now:
            return False
        if has_room := replan_no_worse(self.calendar, lease, now, origin=now):
            self.jobs.recheck_deadlines(self.jobs[lease.job])
        return has_room
