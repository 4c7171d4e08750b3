"""Whether a deadline is covered.

It is when every unfinished task of the job, and of the jobs that it waits for, either runs under a
lease that ends in time or has a reservation, and when no job's reservations begin before the jobs
that it waits for have ended.
"""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Entry, Lease
from headway.core.calendar.schedules import RunSchedule
from headway.core.execution.lanes import START_WINDOW_SECONDS
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.core.state.tasks import UNSENT, Stage
from headway.model.grouping import GroupId
from headway.model.jobs import Preempt


class Batch(NamedTuple):
    """Tasks that need reservations, each so long, and that cannot start before some time."""

    tasks: int
    span: float
    start: float = -inf


def done_by(job: Job, lease: Lease, schedule: RunSchedule) -> float:
    """When a lease's running tasks will have had all their time on this schedule, or infinity."""
    if lease.is_standby:  # The slot that it takes may be kept for standbys that were sent later.
        return schedule.end + START_WINDOW_SECONDS
    if job.progress.saved:
        end = lease.origin + job.group(lease.group).work_left
        if schedule.first_stop >= end:
            return end
    return schedule.end if schedule.completes else inf


def batches(group: Group) -> list[Batch]:
    """The tasks that no lease will see to their end: first all that wait, then the evicted."""
    job, waiting = group.job, group.tasks.count(UNSENT)
    evicted = []
    for lease in group.leases.values():
        schedule = lease.schedule
        will_start = len(lease.tasks)
        if lease.is_standby or (lease.lane and (schedule.interrupted or not lease.reserved)):
            will_start = lease.tasks_started
            waiting += len(lease.tasks) - will_start
        to_rerun = will_start - len(lease.cancelled)
        if schedule.evicted and to_rerun > 0 and done_by(job, lease, schedule) == inf:
            saved = job.work_saved_by(lease, schedule.end - lease.notice)
            restore = job.restore if saved and not job.progress.saved else 0.0
            evicted.append(Batch(to_rerun, group.work_left - saved + restore, schedule.end))
    return [Batch(waiting, group.work_left), *evicted]


def running_until(job: Job) -> float:
    """When a job's leases end, or are evicted."""
    ends = (min(done_by(job, x, x.schedule), x.schedule.evict_by) for x in job.leases.values())
    return max(ends, default=-inf)


def busy_slots(job: Job) -> list[RunSchedule]:
    return [lease.schedule for lease in job.leases.values() for _ in range(lease.width)]


def waits_only_for_room(job: Job) -> bool:
    """Whether each task that a job's reservations are for could start as soon as there is room."""
    evicted = any(lease.schedule.evicted for lease in job.leases.values())
    return not (job.tasks.counts[Stage.BLOCKED] or evicted)


@dataclass(frozen=True)
class Coverage:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster

    def is_covered(self, deadline_job: Job) -> bool:
        ends: dict[int, float] = {}
        for job in self.jobs.with_awaited(deadline_job):
            ends[job.id] = self.finish(job)
            if job.progress.paused or self.lacks_room(job) or ends[job.id] > deadline_job.deadline:
                return False
            if not (self._has_time_for_the_rest(job) and self._trusts_workers(job)):
                return False
            start = self.calendar.first_reserved(job.id)
            if any(ends[other.id] > start for other in self.jobs.awaited_by(job)):
                return False
        return True

    def lacks_room(self, job: Job) -> bool:
        return any(tasks < 0 for tasks in self.surplus(job).values())

    def surplus(self, job: Job) -> dict[GroupId, int]:
        """For how many tasks too many each group has reservations. Negative for too few."""
        surplus = self.reserved(job)
        for group in job.unfinished_groups():
            surplus[group.id] -= sum(batch.tasks for batch in batches(group))
        return surplus

    def reserved(self, job: Job) -> defaultdict[GroupId, int]:
        """For how many tasks each of a job's groups has reservations."""
        reserved: defaultdict[GroupId, int] = defaultdict(int)
        for each in self.calendar.reservations_of_job(job.id):
            reserved[each.group] += each.tasks
        return reserved

    def finish(self, job: Job) -> float:
        """When the last of a job's leases and reservations ends."""
        ends = (each.schedule.end for each in self.calendar.reservations_of_job(job.id))
        return max([running_until(job), *ends])

    def _trusts_workers(self, job: Job) -> bool:
        entries: list[Entry] = [*job.leases.values(), *self.calendar.reservations_of_job(job.id)]
        workers = (self.roster[place.worker] for entry in entries for place in entry.places)
        return all(worker.trusted(self.clock.now) for worker in workers)

    def _has_time_for_the_rest(self, job: Job) -> bool:
        """A task that checkpoints counts on work that may not have been saved after all."""
        if job.preempt is not Preempt.CHECKPOINT or len(job.tasks) > 1:
            return True
        group = job.group_of(job.tasks.indexes[0])
        needed = max((batch.span for batch in batches(group) if batch.tasks), default=0.0)
        runs = [run for x in self.calendar.reservations_of_job(job.id) for run in x.schedule.runs]
        overhead = job.notice + job.restore
        return sum(end - start - overhead for start, end in runs) + overhead >= needed
