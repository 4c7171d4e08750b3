"""A task on several workers. It ends with its last node, and the first bad outcome is its own.

If only the first node runs the command, that node's end stops the others, and no later one counts.
It is no result if another node's worker is stopping, since that has cut short the steps there.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from headway.core.calendar.leases import Gang, Lease, LeaseState
from headway.core.execution.attempts import Attempts
from headway.core.execution.orders import LeaseOrders
from headway.core.reasons import story
from headway.core.reasons.story import Ending
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Roster, Worker
from headway.model.jobs import Failure, Outcome
from headway.model.measurements import Measurements, average, scaled


@dataclass(frozen=True)
class Gangs:
    clock: Clock
    jobs: Jobs
    leases: Leases
    roster: Roster
    orders: LeaseOrders
    attempts: Attempts

    def end_node(self, lease: Lease, worker: Worker, ending: Ending) -> None:
        gang = lease.gang
        assert gang
        (index,) = lease.tasks
        is_first_node = worker.identity == next(iter(gang.names))
        decides = is_first_node and self.jobs[lease.job].spec.first_node_only
        lost_with = worker
        if decides and not ending.outcome.interrupted and (other := self._leaving(lease, worker)):
            outcome = replace(ending.outcome, failure=Failure.LOST, interrupted=True)
            ending, lost_with = Ending(outcome, (story.LostItsWorker(other.name),)), other
        is_first_failure = not (ending.outcome.succeeded or gang.is_stopping)
        if is_first_failure and ending.outcome.failure is Failure.LOST:
            ending = self.attempts.charge_for_loss(lease, lost_with, index, ending)
        elif is_first_failure and ending.outcome.failure:
            ending = ending.adding(story.FailedFirstOn(worker.name))
        if gang.ending:
            decisive = _decisive(gang, ending, decides)
            earlier_nodes = len(gang.names) - len(lease.places)
            ending = _combine(gang.ending, ending, decisive, earlier_nodes, is_first_node)
        if len(lease.places) == 1:
            self.attempts.end(lease, index, ending)
            return
        self.leases.end_node(lease, worker.identity, ending, decides=decides)
        if decides or (is_first_failure and not lease.is_being_evicted(self.clock.now)):
            self.orders.stop(lease, [index])
        elif lease.is_pausing(self.clock.now):
            self.orders.grant(lease)  # The others may all have paused, and will say so again.

    def lose_node(self, lease: Lease, worker: Worker, cause: story.Remark) -> None:
        """The task may have started there unseen, unless the nodes still awaited their inputs."""
        if lease.state is LeaseState.STAGING:
            self.leases.record_never_started(lease)
        self._end_as_lost(lease, worker, cause)

    def miss_node(self, lease: Lease, worker: Worker) -> None:
        """The worker says that its part never started."""
        self.leases.record_never_started(lease)
        self._end_as_lost(lease, worker, story.NeverStarted(worker.name))

    def _leaving(self, lease: Lease, besides: Worker) -> Worker | None:
        """A worker that is stopping, and has not yet ended its node."""
        workers = (self.roster[place.worker] for place in lease.places)
        return next((x for x in workers if x.leaving and x is not besides), None)

    def _end_as_lost(self, lease: Lease, worker: Worker, remark: story.Remark) -> None:
        (started,) = lease.tasks.values()
        self.end_node(lease, worker, self.attempts.lost_ending(started, remark))


def _decisive(gang: Gang, latest: Ending, decides: bool) -> Ending:
    """What stands for the task, of the nodes that had ended and the latest."""
    assert gang.ending
    earlier, own = gang.ending.outcome, latest.outcome
    if gang.decided:
        return gang.ending
    if decides and earlier.interrupted and not earlier.failure:
        # The command has lost the steps on a node that was told to go, whatever it says now.
        return Ending(replace(own, interrupted=True, failure=None))
    decisive = latest if earlier.succeeded else gang.ending
    checkpointed = _all_checkpointed(earlier, own)
    return replace(decisive, outcome=replace(decisive.outcome, checkpointed=checkpointed))


def _combine(
    earlier: Ending, latest: Ending, decisive: Ending, earlier_nodes: int, is_first_node: bool
) -> Ending:
    first, last = earlier.outcome, latest.outcome
    # The first node's result stands, and another's only if that has written none.
    leading, other = (last, first) if is_first_node else (first, last)
    outcome = replace(
        decisive.outcome,
        started=min(first.started, last.started) if first.succeeded else first.started,
        ended=max(first.ended, last.ended),
        partial_outputs=first.partial_outputs or last.partial_outputs,
        result=leading.result or other.result,
        scripts=other.scripts | leading.scripts,
    )
    use = _use_of_each_node([(first, earlier_nodes), (last, 1)], outcome.ended - outcome.started)
    peak_memory = max(first.peak_memory or 0, last.peak_memory or 0) or None
    return Ending(replace(outcome, use=use, peak_memory=peak_memory), decisive.remarks)


def _use_of_each_node(outcomes: list[tuple[Outcome, int]], seconds: float) -> Measurements | None:
    """The average over the task's `seconds`. Each outcome stands for so many nodes."""
    parts = []
    for outcome, nodes in outcomes:
        if use := outcome.use:
            ran = max(outcome.ended - outcome.started, 0.0)
            share_of_time = ran / seconds if ran < seconds else 1.0
            parts.append((replace(use, mean=scaled(use.mean, share_of_time)), nodes))
    return average(parts) if parts else None


def _all_checkpointed(*nodes: Outcome) -> bool:
    """A node that has already succeeded has nothing to save."""
    unfinished = [outcome for outcome in nodes if not outcome.succeeded]
    return bool(unfinished) and all(outcome.checkpointed for outcome in unfinished)
