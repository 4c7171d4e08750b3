"""Telling workers about a lease: its terms and tasks, to give its queue back, or to stop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf

from headway.core.calendar.leases import Lease, LeaseState, Place
from headway.core.state.clock import Clock
from headway.core.state.health import MIN_STREAK
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.outbox import Outbox
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt, Recipient
from headway.model.messages import AttemptId, Grant, Recall, Signal, Stop, Terms

MAX_GATE_SECONDS = 60.0
"""For how long a node that is ready waits for the others, if its task has a time limit."""


@dataclass(frozen=True)
class LeaseOrders:
    clock: Clock
    jobs: Jobs
    leases: Leases
    roster: Roster
    outbox: Outbox

    def grant(self, lease: Lease, attempts: Sequence[AttemptId] = ()) -> None:
        """Send a lease's terms as they now stand, with any new tasks."""
        self.leases.revise(lease, (index for index, _ in attempts))
        for place in lease.places:
            self.outbox.send(place.worker, Grant(self._terms(lease, place), tuple(attempts)))

    def grant_missed(self, lease: Lease, worker: str, attempt: AttemptId) -> None:
        """Send a gang's terms, and its task to the one node that never heard of it."""
        self.leases.revise(lease, ())
        for place in lease.places:
            attempts = (attempt,) if place.worker == worker else ()
            self.outbox.send(place.worker, Grant(self._terms(lease, place), attempts))

    def recall(self, lease: Lease) -> bool:
        """Ask for a lane's queue, and say whether there was any to ask for.

        Its tasks stay the worker's until the worker answers.
        """
        if lease.recalling or lease.gang or None not in lease.tasks.values():
            return False
        self.leases.begin_recall(lease)
        self.outbox.send(lease.worker, Recall(lease.id))
        return True

    def stop(self, lease: Lease, indexes: Iterable[int]) -> None:
        attempts = self._attempts(lease, indexes)
        for place in lease.places:
            self.outbox.send(place.worker, Stop(lease.id, attempts))

    def signal(self, lease: Lease, indexes: Iterable[int], number: int, to: Recipient) -> None:
        for place in lease.places:
            order = Signal(lease.id, self._attempts(lease, indexes), number, to)
            self.outbox.send(place.worker, order)

    def _attempts(self, lease: Lease, indexes: Iterable[int]) -> tuple[AttemptId, ...]:
        tasks = self.jobs[lease.job].tasks
        return tuple((index, tasks.attempt(index)) for index in sorted(indexes))

    def _terms(self, lease: Lease, place: Place) -> Terms:
        job = self.jobs[lease.job]
        traits = self.roster[place.worker].traits
        nodes = lease.gang.names if lease.gang else {}
        gated = lease.state is LeaseState.STAGING
        addresses: tuple[str, ...] = ()
        if lease.gang and lease.gang.addresses and not gated:
            addresses = tuple(lease.gang.addresses.get(worker, "") for worker in nodes)
        start_by = lease.origin + lease.staging
        if lease.time is None and not lease.is_standby:
            start_by = inf
        if gated and not job.is_staged(traits):
            start_by = max(start_by, lease.origin + min(lease.span, MAX_GATE_SECONDS))
        halt_after = 0
        if job.spec.max_failures:
            halt_after = 1
        elif len(self.roster.workers) > 1:
            # A worker that fails every task must not burn a lane's queue before that is noticed.
            halt_after = MIN_STREAK
        return Terms(
            lease=lease.id,
            job=lease.job,
            needs=place.granted,
            width=lease.width,
            gpus=place.gpus,
            time=lease.time,
            grace=lease.grace,
            start_within=max(start_by - self.clock.now, 0.0),
            pause_at=lease.schedule.pause_at,
            evict_by=lease.schedule.evict_by,
            notice=lease.notice,
            checkpoints=lease.preempt is Preempt.CHECKPOINT,
            halt_after=halt_after,
            revision=lease.revision,
            adopts=lease.adopts,
            rank=list(nodes).index(place.worker) if nodes else 0,
            nodes=tuple(nodes.values()),
            sandbox=job.runs_in_sandbox(traits),
            account=job.spec.account,
            staged=job.is_staged(traits),
            carries_checkpoints=job.carries_checkpoints(traits),
            gated=gated,
            addresses=addresses,
            main_port=lease.gang.main_port if lease.gang else 0,
            takes_turns=_takes_turns(lease),
            relay=lease.relay,
            relay_slots=len(self.leases.relays.by_worker[place.worker].holders)
            if lease.relay
            else 0,
            standby=lease.is_standby,
        )


def _takes_turns(lease: Lease) -> bool:
    """A pause that a user asked for, or that is planned to end with a promise, is unbroken."""
    if lease.paused_by_user or lease.gang:
        return False
    return bool(lease.lent_to) or lease.schedule.pauses_indefinitely
