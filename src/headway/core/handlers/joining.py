"""Letting a worker in: as a newcomer, back from a silence, or in place of one that had its name."""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.execution.crashes import Crashes
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.membership.loss import WorkerLoss
from headway.core.membership.regrouping import Regrouping
from headway.core.membership.suitability import Suitability
from headway.core.pilots.lifecycle import PilotLifecycle
from headway.core.promises.bookings import BookingReconciler
from headway.core.reasons import sites as reasons
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.outbox import Dismissal, Outbox
from headway.core.state.pilots import Pilots
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster, Worker, WorkerRecord
from headway.model.messages import Hello, InventoryUpdate, Profile
from headway.model.sites import PilotState


@dataclass(frozen=True)
class Joining:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    replicas: Replicas
    pilots: Pilots
    outbox: Outbox
    crashes: Crashes
    affected_promises: AffectedPromises
    loss: WorkerLoss
    regrouping: Regrouping
    suitability: Suitability
    booking_reconciler: BookingReconciler
    pilot_lifecycle: PilotLifecycle

    def register(self, record: WorkerRecord) -> Worker:
        worker = self.roster.add(record)
        self.calendar.add_worker(record.profile, worker.traits)
        self.replicas.reset(worker.identity, record.profile.locality)
        self.suitability.on_new_worker(worker)
        return worker

    def on_hello(self, hello: Hello) -> Worker | None:
        """Take a worker as present, or tell it to go and return None."""
        profile = hello.profile
        self.crashes.on_alive(profile.identity)
        went = self.roster.out_of_contact_since(profile.identity, profile.name)
        worker = self.roster.workers.get(profile.identity) or self._admit(hello)
        if worker is None:
            return None
        self.roster.on_hello(worker, hello.leaving, self.clock.now)
        self.roster.set_process(worker, profile.pid, profile.version)
        self.regrouping.on_return(worker, went)
        self.replicas.reset(worker.identity, profile.locality, hello.bytes_fetched)
        self.replicas.on_inventory(worker.identity, InventoryUpdate(hello.inventory))
        self.suitability.on_offer(worker, profile.offer)
        self.suitability.on_gpu_holders(worker, hello.occupied)
        self.roster.set_gpu_problems(worker, hello.gpu_problems)
        self.affected_promises.recheck_at_risk()
        if hello.leaving:  # After a restart of the server, it was trusted until now.
            self.affected_promises.recheck_on(worker)
        if profile.pilot and not hello.leaving:
            self.pilot_lifecycle.on_worker_joined(worker)
        return worker

    def on_leaving(self, worker: Worker) -> None:
        if not worker.leaving:
            self.crashes.count_suspects(worker)
            if pilot := self.pilots.by_id.get(worker.profile.pilot):
                self.pilots.move(pilot, PilotState.LEAVING, reasons.Signalled())
            self.roster.on_leave(worker)
        self.affected_promises.recheck_on(worker)

    def _admit(self, hello: Hello) -> Worker | None:
        profile = hello.profile
        namesake = self.roster.by_name.get(profile.name)
        if profile.joined and (refusal := self._refusal(profile, namesake)):
            self.outbox.send(profile.identity, refusal)
            return None
        until = on_grid(self.clock.now + hello.lifetime) if hello.lifetime < inf else None
        worker = self.register(WorkerRecord(profile, until=until, lost=True))
        if namesake:
            self._replace(namesake, worker)
        return worker

    def _refusal(self, profile: Profile, namesake: Worker | None) -> Dismissal | None:
        name = profile.name
        if self.roster.disbanding:
            return Dismissal(reasons.ClusterStopped())
        if profile.pilot and not self.pilot_lifecycle.is_wanted(profile.pilot):
            return Dismissal(reasons.PilotUnwanted(profile.pilot))
        if name == self.roster.dismissed_local or (namesake and not namesake.profile.joined):
            return Dismissal(reasons.NameTaken(name), refused=True)
        if namesake is None or _has_ended(namesake, profile):
            return None
        if namesake.ready:
            taken = reasons.NameTaken(name, namesake.profile.host, namesake.profile.pid)
            return Dismissal(taken, refused=True)
        leases = self.calendar.timelines[namesake.identity].leases.values()
        if leases and (not namesake.lost or any(self.jobs[x.job].spec.no_rerun for x in leases)):
            return Dismissal(reasons.PredecessorMayRun(name), refused=True)
        return None

    def _replace(self, old: Worker, new: Worker) -> None:
        """A worker that starts again first ends all that its predecessor left: no need to wait."""
        self.outbox.send(old.identity, Dismissal(reasons.Replaced(old.name)))
        self.loss.disconnect(old.identity)
        if old.identity in self.roster.workers:
            self.loss.give_up_tasks(old)
            self.affected_promises.recheck_on(old)
            self.booking_reconciler.hand_over(old, new)
            self.loss.deregister(old)


def _has_ended(old: Worker, new: Profile) -> bool:
    """Two machines may have one host name, so a new kernel counts only once the old is silent."""
    rebooted = new.host == old.profile.host and new.boot != old.profile.boot
    return new.succeeds == old.identity or (rebooted and not old.ready)
