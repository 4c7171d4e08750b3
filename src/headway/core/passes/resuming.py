"""Giving what has come free to the leases that were preempted for want of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.calendar.replanning import go_ahead, replan
from headway.core.calendar.schedules import LATE_SECONDS, RunSchedule
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.pauses import Pauses
from headway.core.promises.coverage import done_by
from headway.core.state.backfill import BackfillState
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster

MAX_LEASES_PER_TURN = 2000


@dataclass(frozen=True)
class Resuming:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    backfill: BackfillState
    pauses: Pauses

    def run(self) -> None:
        freed = [*dict.fromkeys(self.calendar.take_freed())]
        self.backfill.record_freed(freed)
        self.improve_on(freed)

    def improve_on(self, freed: Iterable[WorkerTimeline]) -> None:
        if not (preempted := self.calendar.preempted):
            return
        leases: dict[int, Lease] = {}
        for timeline in freed:
            if len(leases) < MAX_LEASES_PER_TURN:
                leases |= {id: lease for id, lease in timeline.leases.items() if id in preempted}
            else:
                self.calendar.mark_freed(timeline)
        self.improve(leases.values())

    def improve(self, leases: Iterable[Lease]) -> None:
        """The leases that stand to lose most go first: the evicted, and then the oldest."""
        for lease in sorted(leases, key=lambda lease: (not lease.schedule.evicted, lease.origin)):
            is_busy = lease.yields_to or lease.is_pausing(self.clock.now)
            if self.roster.reaches(lease) and not is_busy:
                self._improve(lease)

    def is_better(self, lease: Lease, old: RunSchedule, new: RunSchedule) -> bool:
        if new == old or new.worse_than(old):
            return False
        # Under a deadline, running on only delays the attempt that is reserved after eviction.
        job = self.jobs[lease.job]
        return not job.deadline_jobs or (
            new.completes and done_by(job, lease, new) <= done_by(job, lease, old)
        )

    def _improve(self, lease: Lease) -> None:
        if lease.paused and self.pauses.resume(lease):
            return
        job, old, now = self.jobs[lease.job], lease.schedule, self.clock.now
        missed_its_time = lease.paused and old.next_run + LATE_SECONDS < now
        if missed_its_time:
            replan(self.calendar, lease, now, last_resort=True)
            self.jobs.recheck_deadlines(job)
        else:
            replan(self.calendar, lease, now, partial(self.is_better, lease, old))

        if lease.paused:
            self.pauses.resume(lease)
        elif lease.booking and (end := lease.schedule.evict_by) < inf:
            # What a booking paused can wait a little longer, rather than have this work restarted.
            go_ahead(
                self.calendar, lease, now, self.jobs.can_wait, lambda: lease.schedule.evict_by > end
            )
