"""Recalling the standbys of a relay, and making its holders ordinary leases again."""

from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Place
from headway.core.calendar.replanning import replan, replan_no_worse
from headway.core.execution.attempts import Attempts
from headway.core.execution.orders import LeaseOrders
from headway.core.reasons import story
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.relays import Relays


@dataclass(frozen=True)
class RelayClosing:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    relays: Relays
    orders: LeaseOrders
    attempts: Attempts

    def close(self, worker: str) -> None:
        """Recall a worker's standbys, if it has any, and send no worker more for a while."""
        self.relays.rest(self.clock.now)
        if relay := self.relays.by_worker.get(worker):
            self.relays.close(worker)
            for lease in relay.standbys.values():
                self.orders.recall(lease)

    def release(self, holder: Lease) -> None:
        """Take a holder out of its relay. Standbys that it leaves alone have been recalled."""
        relay = self.relays.by_worker[holder.worker]
        self.leases.leave_relay(holder)
        for standby in [] if relay.holders else [*relay.standbys.values()]:
            for index in [*standby.tasks]:
                self.attempts.give_back(standby, index, never_started=False)
            self.leases.fit_to_tasks(standby)
        self._catch_up(holder)

    def _catch_up(self, lease: Lease) -> None:
        """Do what its user asked while it stood by, or while its slot had to suit a standby."""
        calendar, now, job = self.calendar, self.clock.now, self.jobs[lease.job]
        group = job.group(lease.group)
        if lease.tasks_started and now < lease.origin and not lease.schedule.interrupted:
            replan_no_worse(calendar, lease, now, origin=now)
        if (lease.places[0].needs, lease.time) != (group.needs, group.time):
            places = (Place(lease.worker, group.needs),)
            if replan_no_worse(
                calendar, lease, now, places=places, time=group.time, span=group.span
            ):
                self.orders.grant(lease)
            else:
                self.jobs.note(job, story.KeptOldLimits())
        must_pause = job.stops_its_tasks and not (lease.paused_by_user or lease.cancelled)
        if must_pause and not replan(calendar, lease, now, paused_by_user=True):
            self.jobs.set_paused(job, True, only_held=True)
