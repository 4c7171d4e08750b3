"""Shrinking bookings' extras, wherever that keeps a task from being restarted or short of memory.

Without its extras, a booking may also fit on another worker, and so move out of the task's way.
"""

from dataclasses import dataclass
from functools import partial
from heapq import nsmallest
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.calendar.replanning import replan
from headway.core.passes.sparing import Sparing
from headway.core.promises.extras import Extras
from headway.core.promises.moves import BookingMover
from headway.core.reasons.moves import SparedJob
from headway.core.state.backfill import BackfillState
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt

MAX_LEASES_PER_TURN = 32


@dataclass(frozen=True)
class Shrinking:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    roster: Roster
    backfill: BackfillState
    extras: Extras
    mover: BookingMover
    sparing: Sparing

    def run(self) -> None:
        """Unless something has come free, only a lease that is new or changed has a new chance."""
        preempted = self.calendar.preempted
        if not (preempted and (workers := self.extras.workers())):
            return
        ids = preempted if self.backfill.freed else preempted.keys() & self.leases.changed.keys()
        squeezed = (preempted[id] for id in ids if self._is_squeezed(preempted[id], workers))
        leases = nsmallest(
            MAX_LEASES_PER_TURN, squeezed, key=lambda x: (_safety(x), x.origin, x.id)
        )
        if not leases:
            return
        with self.extras.withdrawn():
            leases = [lease for lease in leases if self._relieve(lease)]
        for lease in leases:
            is_safer = partial(_is_safer, lease, _safety(lease))
            if self.extras.attempt_without(partial(self._relieve, lease), is_safer):
                self.mover.record(SparedJob(lease.job))

    def _is_squeezed(self, lease: Lease, workers: set[str]) -> bool:
        """Whether a lease is to be restarted, or to pause with less memory than it really has.

        A checkpoint loses no work, and the restart of a task with a deadline is planned for.
        """
        return (
            any(place.worker in workers for place in lease.places)
            and _safety(lease) < (inf, lease.measured_memory)
            and lease.preempt is not Preempt.CHECKPOINT
            and not (lease.yields_to or self.jobs[lease.job].deadline_jobs)
            and self.roster.reaches(lease)
        )

    def _relieve(self, lease: Lease) -> bool:
        before, old = _safety(lease), lease.schedule
        replan(self.calendar, lease, self.clock.now, lambda new: not new.worse_than(old))
        if lease.schedule.evicted and not lease.lane:
            self.sparing.move_out_of_the_way(lease)
        return _is_safer(lease, before)


def _safety(lease: Lease) -> tuple[float, int]:
    """When a lease is evicted, and how much of its measured memory is kept for it until then."""
    schedule = lease.schedule
    kept = (schedule.kept_memory or 0) if schedule.gaps() else lease.measured_memory
    return schedule.evict_by, min(kept, lease.measured_memory)


def _is_safer(lease: Lease, before: tuple[float, int]) -> bool:
    return _safety(lease) > before
