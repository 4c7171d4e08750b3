"""Giving up a worker that is out of contact, and what is lost with a deputy.

`awaiting` says when each of a worker's tasks is given up. The worker itself goes when the patience
for the last of them has ended. If it returns, `returns` takes back what it can.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.execution.attempts import Attempts
from headway.core.execution.crashes import Crashes
from headway.core.execution.dependencies import Dependencies
from headway.core.execution.gangs import Gangs
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.membership.awaiting import Awaiting, patience_ends
from headway.core.reasons import story
from headway.core.state.clock import Clock
from headway.core.state.health import Health
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.missing import Missing
from headway.core.state.pilots import Pilots
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster, Worker
from headway.model import patience


@dataclass(frozen=True)
class WorkerLoss:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    roster: Roster
    pilots: Pilots
    health: Health
    replicas: Replicas
    attempts: Attempts
    gangs: Gangs
    crashes: Crashes
    dependencies: Dependencies
    affected_promises: AffectedPromises
    awaiting: Awaiting

    def disconnect(
        self, identity: str, *, after_restart: bool = False, hung_up: bool = False
    ) -> None:
        """After a restart of the server, the engine or itself, a worker has longer to come back."""
        worker = self.roster.workers.get(identity)
        if worker is None or identity in self.roster.away:
            return
        if not worker.leaving:
            if not worker.restarting:
                self.crashes.count_suspects(worker)
            if (after_restart or worker.restarting) and not worker.lost:
                self.roster.spare(worker, self.clock.now + patience.RESTART_SECONDS)
        self.roster.on_disconnect(worker, self.clock.now, hung_up)
        self.affected_promises.recheck_on(worker)
        if worker.leaving and not self.calendar.timelines[identity].leases:
            self.deregister(worker)

    def give_up_overdue(self) -> None:
        for worker in [*self.roster.away.values()]:
            self.give_up_tasks(worker, only_overdue=True)
            if worker.lost or self._last_patience_ends(worker) <= self.clock.now:
                self.deregister(worker)

    def give_up_remote_workers(self) -> None:
        """The cluster has stopped, so no task is to blame, and nothing is waited for."""
        self.roster.end_disbanding()
        for worker in [*self.roster.away.values()]:
            if worker.profile.joined:
                self.roster.set_suspects(worker, None)
                self.roster.spare(worker, -inf)
                self.give_up_tasks(worker)
                self.deregister(worker)
        for name, absence in [*self.roster.absences.items()]:
            if absence.profile.joined:
                self.roster.unlist(name)

    def next_wake(self) -> float:
        soonest = inf
        for worker in self.roster.away.values():
            for lease in self.leases.on(worker.identity):
                first = min(patience_ends(worker, started) for started in lease.tasks.values())
                soonest = min(soonest, max(first, self.awaiting.until(worker, lease)))
            if not worker.lost:
                soonest = min(soonest, self._last_patience_ends(worker))
        return soonest

    def give_up_tasks(self, worker: Worker, only_overdue: bool = False) -> None:
        """All of them are given up at once only if the worker cannot return."""
        were_running: Counter[int] = Counter()
        for lease in self.leases.on(worker.identity):
            due = self._overdue(worker, lease) if only_overdue else [*lease.tasks]
            were_running.update(lease.job for index in due if lease.tasks[index] is not None)
            missing = self._missing(worker, lease, due) if only_overdue else None
            self._lose(worker, lease, due, story.LostItsWorker(worker.name))
            if missing:
                self.jobs.add_missing(self.jobs[lease.job], missing)
        for job, count in were_running.items():
            self.jobs.note(self.jobs[job], story.WorkerLost(worker.name, count))
        self.dependencies.release_dependants()

    def lose_with_deputy(self, worker: Worker, attempts: Mapping[Lease, Sequence[int]]) -> None:
        """Give up these tasks of each lease. The worker lives, and says that none of them runs."""
        were_running: Counter[int] = Counter()
        with self.crashes.suspecting(worker, attempts):
            for lease, indexes in attempts.items():
                were_running.update(lease.job for x in indexes if lease.tasks[x] is not None)
                self._lose(worker, lease, indexes, story.LostItsDeputy(worker.name))
        for job, count in were_running.items():
            self.jobs.note(self.jobs[job], story.DeputyLost(worker.name, count))

    def deregister(self, worker: Worker) -> None:
        """Take a worker off the roster. Its timeline stays while anything is still on it."""
        if not worker.lost:
            self.roster.on_give_up(worker)
            pilot = worker.profile.pilot
            if not pilot or pilot in self.pilots.by_id:  # A pilot that is over cannot return.
                self.roster.record_absence(worker)
            self.affected_promises.recheck_on(worker)
        timeline = self.calendar.timelines[worker.identity]
        if not (timeline.reservations or timeline.leases):
            self.roster.remove(worker)
            self.calendar.remove_timeline(worker.identity)
            self.health.forget(worker.identity)
            self.replicas.forget(worker.identity)

    def _last_patience_ends(self, worker: Worker) -> float:
        leases = self.leases.on(worker.identity)
        starts = (started for lease in leases for started in lease.tasks.values())
        return max(patience_ends(worker, started) for started in (None, *starts))

    def _overdue(self, worker: Worker, lease: Lease) -> list[int]:
        now = self.clock.now
        due = [index for index, at in lease.tasks.items() if patience_ends(worker, at) <= now]
        return due if due and self.awaiting.until(worker, lease) <= now else []

    def _missing(self, worker: Worker, lease: Lease, indexes: Sequence[int]) -> Missing | None:
        """What to remember of attempts that are about to be given up."""
        tasks = self.jobs[lease.job].tasks
        wanted = () if lease.gang else (x for x in indexes if x not in lease.cancelled)
        attempts = {index: (tasks.attempt(index), lease.tasks[index]) for index in wanted}
        return Missing.of(lease, worker.name, attempts, self.clock.now) if attempts else None

    def _lose(
        self, worker: Worker, lease: Lease, indexes: Sequence[int], cause: story.Remark
    ) -> None:
        for index in indexes:
            if lease.gang:
                self.gangs.lose_node(lease, worker, cause)
            else:
                self.attempts.lose(lease, index, cause)
        if indexes:
            self.leases.fit_to_tasks(lease)
