"""Whether a deadline is covered.

It is when every unfinished task of the job, and of the jobs that it waits for, either runs under a
lease that ends in time or has room in a planned row, and when no job's rows begin before the jobs
that it waits for have ended.
"""

from math import inf
from typing import NamedTuple

from headway.core.jobs import Job
from headway.core.planning.leases import Course, Lease, Planned
from headway.core.tasks import UNSENT, Stage
from headway.core.world import World
from headway.model.jobs import Preempt


class Batch(NamedTuple):
    """Tasks that need rows, each so long, and that cannot start before some time."""

    tasks: int
    span: float
    start: float = -inf


def awaited(world: World, job: Job) -> list[Job]:
    if not job.tasks.counts[Stage.BLOCKED]:
        return []
    return [other for id in job.spec.dependencies if not (other := world.jobs[id]).finished]


def group_of(world: World, root: Job) -> list[Job]:
    """A job and all that it waits for, directly or not. Each comes after those it waits for."""
    group, unseen = {root.id: root}, [root]
    while unseen:
        for job in awaited(world, unseen.pop()):
            if job.id not in group:
                group[job.id] = job
                unseen.append(job)
    return [group[id] for id in sorted(group)]


def done_by(job: Job, lease: Lease, course: Course) -> float:
    """When a lease's running tasks will have had all their time on this course, or infinity."""
    if job.progress.saved and course.first_stop >= (end := lease.origin + job.work_left):
        return end
    return course.end if course.completes else inf


def saved_by(job: Job, lease: Lease, time: float) -> float:
    """How much of a job's work a checkpoint of this lease would hold, if asked for at this time."""
    if lease.preempt is not Preempt.CHECKPOINT or len(job.tasks) > 1:
        return 0.0
    restored = lease.origin + lease.staging + (job.restore if job.progress.saved else 0.0)
    return max(min(time, lease.course.first_stop) - restored, 0.0)


def batches(job: Job) -> list[Batch]:
    """The tasks that no lease will see to their end."""
    waiting, evicted = job.tasks.count(UNSENT), []
    for lease in job.leases.values():
        course, started = lease.course, len(lease.tasks)
        if lease.lane and (course.broken or not lease.pledged):
            started = sum(at is not None for at in lease.tasks.values())
            waiting += len(lease.tasks) - started
        if course.evicted and done_by(job, lease, course) == inf and started > len(lease.cancelled):
            saves = saved_by(job, lease, course.end - lease.notice)
            span = (
                job.work_left - saves + (job.restore if saves and not job.progress.saved else 0.0)
            )
            evicted.append(Batch(started - len(lease.cancelled), span, course.end))
    return [Batch(waiting, job.work_left), *evicted]


def missing(world: World, job: Job) -> int:
    """How many more tasks its rows should hold. Negative if they hold too many."""
    planned = sum(row.tasks for row in world.calendar.plan_of(job.id))
    return sum(batch.tasks for batch in batches(job)) - planned


def running_until(job: Job) -> float:
    """When its leases end, or are evicted."""
    ends = (
        min(done_by(job, lease, lease.course), lease.course.evict_by)
        for lease in job.leases.values()
    )
    return max(ends, default=-inf)


def finish(world: World, job: Job) -> float:
    return max([running_until(job), *(row.course.end for row in world.calendar.plan_of(job.id))])


def first_start(world: World, job: Job) -> float:
    return min((row.course.start for row in world.calendar.plan_of(job.id)), default=inf)


def busy_slots(job: Job) -> list[Course]:
    return [lease.course for lease in job.leases.values() for _ in range(lease.width)]


def is_covered(world: World, root: Job) -> bool:
    assert root.spec.deadline is not None
    ends: dict[int, float] = {}
    for job in group_of(world, root):
        ends[job.id] = finish(world, job)
        if job.progress.paused or missing(world, job) > 0 or ends[job.id] > root.spec.deadline:
            return False
        if not _has_time_for_the_rest(world, job):
            return False
        start = first_start(world, job)
        if any(ends[other.id] > start for other in awaited(world, job)):
            return False
        entries: list[Lease | Planned] = [*job.leases.values(), *world.calendar.plan_of(job.id)]
        workers = (world.roster.workers[place.worker] for x in entries for place in x.places)
        if not all(worker.trusted(world.now) for worker in workers):
            return False
    return True


def _has_time_for_the_rest(world: World, job: Job) -> bool:
    """The row of a task that checkpoints counts on work that may not have been saved after all."""
    if job.preempt is not Preempt.CHECKPOINT or len(job.tasks) > 1:
        return True
    needed = max((batch.span for batch in batches(job) if batch.tasks), default=0.0)
    runs = [run for row in world.calendar.plan_of(job.id) for run in row.course.runs]
    overhead = job.notice + job.restore
    return sum(end - start - overhead for start, end in runs) + overhead >= needed
