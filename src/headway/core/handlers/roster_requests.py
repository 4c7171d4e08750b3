"""What the administrator asks of workers, and stopping the cluster or the server."""

from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.events import (
    Accepted,
    DrainWorker,
    RemoveWorker,
    RestartWorker,
    ResumeWorker,
    SetTarget,
    Shutdown,
    StopCluster,
    StopWorker,
)
from headway.core.execution.quarantine import Quarantine
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.membership.retirement import Retirement
from headway.core.pilots.lifecycle import PilotLifecycle
from headway.core.reasons import notices, refusals, sites, story
from headway.core.reasons.notices import Notice
from headway.core.reasons.refusals import RefusalError
from headway.core.state.jobs import Jobs
from headway.core.state.outbox import Outbox
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster, Worker
from headway.model.messages import Restart


@dataclass(frozen=True)
class RosterRequests:
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    pilots: Pilots
    outbox: Outbox
    quarantine: Quarantine
    affected_promises: AffectedPromises
    retirement: Retirement
    pilot_lifecycle: PilotLifecycle

    def on_drain(self, request: DrainWorker) -> Accepted:
        if request.worker in self.roster.absences:
            self.roster.set_absence_draining(request.worker, True)
            return Accepted()
        worker = self.roster.find(request.worker)
        self.roster.set_draining(worker, True)
        warnings: list[Notice] = []
        if promised := self.affected_promises.promised_on([worker]):
            warnings.append(notices.StillServesPromises(worker.name, promised))
        return Accepted(tasks=self.affected_promises.running_on([worker]), warnings=warnings)

    def on_resume(self, request: ResumeWorker) -> Accepted:
        if is_absent := request.worker in self.roster.absences:
            self.roster.set_absence_draining(request.worker, False)
        if request.worker == self.roster.dismissed_local:
            self.roster.set_dismissed_local("")
            if leaving := self.roster.by_name.get(request.worker):
                self.roster.set_draining(leaving, False)
            return Accepted()
        if is_absent:
            return Accepted()
        worker = self.roster.find(request.worker)
        if self.roster.disbanding and worker.profile.joined:
            raise RefusalError(refusals.ClusterIsStopping())
        if not worker.draining and worker.quarantined_until is None:
            return Accepted(warnings=[notices.TakesWorkAlready(worker.name)])
        self.roster.set_draining(worker, False)
        self.quarantine.release(worker)
        return Accepted()

    def on_stop_worker(self, request: StopWorker) -> Accepted:
        worker = self._in_contact(request.worker)
        self.retirement.retire(worker, sites.StoppedOnRequest())
        warnings: list[Notice] = []
        if promised := self.affected_promises.promised_on([worker]):
            warnings.append(notices.WorkerHadPromises(worker.name, promised))
        return Accepted(tasks=self.affected_promises.running_on([worker]), warnings=warnings)

    def on_restart(self, request: RestartWorker) -> Accepted:
        worker = self._in_contact(request.worker)
        if worker.profile.pilot:
            raise RefusalError(refusals.PilotCannotRestart(worker.name))
        if worker.leaving:
            raise RefusalError(refusals.WorkerIsLeaving(worker.name))
        self.roster.expect_restart(worker)
        self.outbox.send(worker.identity, Restart())
        return Accepted(tasks=self.affected_promises.running_on([worker]))

    def on_remove(self, request: RemoveWorker) -> Accepted:
        if request.worker not in self.roster.absences:
            worker = self.roster.find(request.worker)
            raise RefusalError(refusals.WorkerNotLost(worker.name, worker.state))
        self.roster.remove_absence(request.worker)
        return Accepted()

    def on_set_target(self, request: SetTarget) -> Accepted:
        self.roster.set_target(request.size)
        return Accepted()

    def on_stop_cluster(self, request: StopCluster) -> Accepted:
        joined = [worker for worker in self.roster.workers.values() if worker.profile.joined]
        warnings: list[Notice] = []
        if not self.roster.disbanding and (promised := self.affected_promises.promised_on(joined)):
            warnings.append(notices.ClusterHadPromises(promised))
        self.roster.begin_disbanding()
        for worker in joined:
            self.roster.drain_to_disband(worker)
            if request.force and worker.ready:
                self.retirement.retire(worker, sites.ClusterStopped())
        return Accepted(tasks=self.affected_promises.running_on(joined), warnings=warnings)

    def on_shutdown(self, request: Shutdown) -> Accepted:
        leases = self.calendar.leases.values()
        running = sum(lease.width for lease in leases)
        if running and not request.force:
            raise RefusalError(refusals.TasksStillRunning(running))
        self.roster.begin_shutdown()
        for worker in self.roster.workers.values():
            self.retirement.wind_down(worker)
        for job in dict.fromkeys(lease.job for lease in leases):
            self.jobs.note(self.jobs[job], story.InterruptedByShutdown())
        if not request.keeps_pilots:
            for pilot in self.pilots.by_id.values():
                self.pilot_lifecycle.withdraw(pilot, sites.ServerStopped())
        return Accepted(tasks=running)

    def _in_contact(self, name: str) -> Worker:
        if (
            name in self.roster.absences
            or (worker := self.roster.find(name)).away_since is not None
        ):
            raise RefusalError(refusals.WorkerUnreachable(name))
        return worker
