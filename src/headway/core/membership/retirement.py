"""Sending a worker away: when it is asked for, when it is idle, and when its time is up."""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.execution.orders import LeaseOrders
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.reasons import sites
from headway.core.state.clock import Clock
from headway.core.state.outbox import Dismissal, Outbox
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster, Worker
from headway.model.sites import PilotState


@dataclass(frozen=True)
class Retirement:
    clock: Clock
    calendar: Calendar
    roster: Roster
    pilots: Pilots
    outbox: Outbox
    orders: LeaseOrders
    affected_promises: AffectedPromises

    def retire(self, worker: Worker, reason: sites.Transition) -> None:
        self.roster.on_leave(worker)
        self.roster.set_suspects(worker, None)
        if not worker.profile.joined:
            self.roster.set_dismissed_local(worker.name)
        elif pilot := self.pilots.by_id.get(worker.profile.pilot):
            self.pilots.move(pilot, PilotState.LEAVING, reason)
        self.outbox.send(worker.identity, Dismissal(reason))
        self.affected_promises.recheck_on(worker)

    def retire_due(self) -> None:
        roster, now = self.roster, self.clock.now
        for worker in [*(roster.workers if roster.disbanding else roster.timed).values()]:
            timeline = self.calendar.timelines[worker.identity]
            if timeline.leases or timeline.reservations or not worker.ready:
                roster.set_idle_since(worker, None)
            elif worker.idle_since is None:
                roster.set_idle_since(worker, now)
            if not worker.ready:
                continue
            if roster.disbanding and worker.profile.joined and not timeline.leases:
                self.retire(worker, sites.ClusterStopped())
            elif now >= worker.traits.until:
                self.retire(worker, sites.LifetimeOver())
            elif now >= _idle_until(worker):
                self.retire(worker, sites.IdleTooLong(worker.profile.idle_timeout or 0))

    def wind_down(self, worker: Worker) -> None:
        """For a server that stops. Its own worker goes too, and the others await the next one."""
        if worker.profile.joined:
            for lease in self.calendar.timelines[worker.identity].leases.values():
                self.orders.stop(lease, lease.tasks)
        else:
            self.roster.on_leave(worker)
            self.outbox.send(worker.identity, Dismissal(sites.ServerStopped()))

    def next_wake(self) -> float:
        """When a worker is next due to retire, or to come out of quarantine."""
        soonest = inf
        for worker in self.roster.timed.values():
            if worker.ready:
                soonest = min(soonest, worker.traits.until, _idle_until(worker))
            if worker.quarantined_until is not None:
                soonest = min(soonest, worker.quarantined_until)
        return soonest


def _idle_until(worker: Worker) -> float:
    timeout, since = worker.profile.idle_timeout, worker.idle_since
    return inf if timeout is None or since is None else since + timeout
