"""Until when a task is waited for, once its worker is out of contact.

Usually that is in proportion to how long it has run, since that is what a rerun would cost.

A worker that hung up has most likely died. One that has only fallen silent may be running its tasks
behind a network cut, so two kinds of task are *awaited* beyond their time:

- One with `--no-rerun`, since giving it up would only tell its user that it has failed, which
  nobody knows. It is awaited until the worker returns, or is known to be gone.
- A gang, for as long as there are too few workers to run it again. Giving it up would end its other
  nodes, so unlike other tasks it could not be taken back.
"""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.leases import Lease, LeaseState
from headway.core.execution.eligibility import Eligibility
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker
from headway.core.state.sites import Sites
from headway.model import patience

LAST_REPORT_SECONDS = 60.0
"""A worker may still deliver results for so long after the end of its lifetime."""


@dataclass(frozen=True)
class Awaiting:
    jobs: Jobs
    roster: Roster
    sites: Sites
    eligibility: Eligibility

    def until(self, worker: Worker, lease: Lease) -> float:
        """Until when a lease is awaited, whatever the patience for its tasks. May be infinite."""
        job = self.jobs[lease.job]
        if not (job.spec.no_rerun or lease.gang) or not self._may_return(worker):
            return -inf
        if lease.cancelled or (lease.gang and lease.gang.is_stopping):
            return -inf
        if lease.state is LeaseState.STAGING:  # No node may start before all are ready.
            return -inf
        last_chance = worker.traits.until + LAST_REPORT_SECONDS
        if job.spec.no_rerun:
            return last_chance
        shape = job.group(lease.group).shape
        if self.sites.matching(job.spec.on) or len(self.eligibility.usable(shape)) >= job.nodes:
            return -inf
        return min(last_chance, self._holds_others_until(worker, lease))

    def _may_return(self, worker: Worker) -> bool:
        """A lost worker is unlisted when it is removed, or when its pilot has ended."""
        if worker.hung_up or worker.leaving:
            return False
        return not worker.lost or worker.name in self.roster.absences

    def _holds_others_until(self, worker: Worker, lease: Lease) -> float:
        """A gang keeps room on its nodes that are in contact, and may not do so for ever."""
        assert worker.away_since is not None
        nodes = (self.roster[place.worker] for place in lease.places)
        back_at = max((node.back_at for node in nodes if node.away_since is None), default=inf)
        return max(back_at, worker.away_since) + patience.MAX_SECONDS


def patience_ends(worker: Worker, started: float | None) -> float:
    """When to give up a task that is not awaited. `started` is None if it has not started."""
    assert worker.away_since is not None
    ran = 0.0 if started is None else max(worker.away_since - started, 0.0)
    return max(worker.away_since + patience.seconds_for(ran), worker.restart_grace_until)
