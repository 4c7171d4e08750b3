"""Sending a worker away: when it is asked for, when it is idle, and when its time is up."""

from dataclasses import dataclass, field
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.execution.orders import LeaseOrders
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.reasons import sites
from headway.core.state.clock import Clock
from headway.core.state.leases import Leases
from headway.core.state.outbox import Dismissal, Outbox
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster, Worker
from headway.core.state.timers import Subject, Timers
from headway.model.sites import PilotState


@dataclass(frozen=True)
class Retirement:
    clock: Clock
    calendar: Calendar
    leases: Leases
    roster: Roster
    pilots: Pilots
    outbox: Outbox
    orders: LeaseOrders
    affected_promises: AffectedPromises
    wakes: Timers = field(default_factory=Timers)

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
        """Only the workers that have changed, or whose time has come, are looked at."""
        roster, touched = self.roster, self.calendar.take_touched()
        numbers = roster.take_to_review()
        numbers.update(roster[x].number for x in touched if x in roster.workers)
        numbers.update(number for _, number in self.wakes.take_due(self.clock.now))
        if roster.disbanding:
            numbers.update(roster.by_number)
        for number in sorted(numbers):
            if worker := roster.by_number.get(number):
                self._review(worker)
            self.wakes.set(Subject.WORKER, number, _next_change(worker) if worker else inf)

    def wind_down(self, worker: Worker) -> None:
        """For a server that stops. Its own worker goes too, and the others await the next one."""
        if worker.profile.joined:
            for lease in self.leases.on(worker.identity):
                self.orders.stop(lease, lease.tasks)
        else:
            self.roster.on_leave(worker)
            self.outbox.send(worker.identity, Dismissal(sites.ServerStopped()))

    def next_wake(self) -> float:
        """When a worker is next due to retire, or to come out of quarantine."""
        return self.wakes.next()

    def _review(self, worker: Worker) -> None:
        roster, now = self.roster, self.clock.now
        timeline = self.calendar.timelines[worker.identity]
        if timeline.leases or timeline.reservations or not worker.ready:
            roster.set_idle_since(worker, None)
        elif worker.idle_since is None and worker.profile.idle_timeout is not None:
            roster.set_idle_since(worker, now)
        if not worker.ready:
            return
        if roster.disbanding and worker.profile.joined and not timeline.leases:
            self.retire(worker, sites.ClusterStopped())
        elif now >= worker.traits.until:
            self.retire(worker, sites.LifetimeOver())
        elif now >= _idle_until(worker):
            self.retire(worker, sites.IdleTooLong(worker.profile.idle_timeout or 0))


def _next_change(worker: Worker) -> float:
    """When time alone will next change a worker."""
    retires = min(worker.traits.until, _idle_until(worker)) if worker.ready else inf
    return retires if worker.quarantined_until is None else min(retires, worker.quarantined_until)


def _idle_until(worker: Worker) -> float:
    timeout, since = worker.profile.idle_timeout, worker.idle_since
    return inf if timeout is None or since is None else since + timeout
