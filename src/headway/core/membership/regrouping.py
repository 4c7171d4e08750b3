"""Letting workers that were cut off together all come back, before any is given new work.

They return within seconds of each other. The first would otherwise be given the tasks of the others
to run again, and those would return to find their work spoilt.
"""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker
from headway.model import patience
from headway.model.messages import SILENCE_SECONDS

REGROUP_SECONDS = 15.0
TOGETHER_SECONDS = SILENCE_SECONDS / 2
"""Workers whose contact ended within this time of each other are taken to have met one cut."""


@dataclass(frozen=True)
class Regrouping:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    affected_promises: AffectedPromises

    def on_return(self, worker: Worker, went: float | None) -> None:
        """`went` is when contact with it ended, or None if it is new or never left."""
        if went is None or self.clock.now < went + patience.MIN_SECONDS:
            return
        missing = (each for job in self.jobs.by_id.values() for each in job.progress.missing)
        others = frozenset(
            identity
            for identity, name in {each.worker: each.name for each in missing}.items()
            if (since := self.roster.out_of_contact_since(identity, name)) is not None
            and abs(since - went) <= TOGETHER_SECONDS
        )
        if others:
            self.roster.begin_regrouping(worker, others, self.clock.now + REGROUP_SECONDS)

    def end_due(self) -> None:
        workers = self.roster.workers
        for worker in [*self.roster.regrouping.values()]:
            are_back = all(x in workers and x not in self.roster.away for x in worker.awaits)
            if are_back or worker.awaits_until <= self.clock.now:
                self.roster.end_regrouping(worker)
                self.calendar.mark_freed(self.calendar.timelines[worker.identity])
                self.affected_promises.recheck_at_risk()

    def next_wake(self) -> float:
        return min((worker.awaits_until for worker in self.roster.regrouping.values()), default=inf)
