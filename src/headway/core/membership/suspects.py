"""Telling a task that kills its workers from one that is merely on them when they die.

Each task that is on a worker when it dies gets a mark. A marked task next runs outside any lane, so
that a queue of bystanders is not marked with it again. With enough marks it is failed, unless other
tasks on that worker are as suspect: each of those then runs apart from the others.
"""

from headway.core.jobs import Job
from headway.core.planning.calendar import Column
from headway.core.planning.leases import Lease
from headway.core.roster import Worker
from headway.core.world import World

MARKS_FOR_A_DEATH = 4
MARKS_FOR_A_SIGNAL = 1
"""A worker that leaves on a signal was most likely ended by a person or by a batch system."""
MARKS_TO_FAIL = 3 * MARKS_FOR_A_DEATH


def count_on(world: World, worker: Worker) -> None:
    """Take stock when a worker goes, since its tasks are then given up one by one."""
    column = world.calendar.columns[worker.profile.identity]
    worker.suspects = _marked(world, column, MARKS_TO_FAIL - MARKS_FOR_A_DEATH)


def mark(world: World, worker: Worker, lease: Lease, index: int) -> bool:
    """Note that a task's worker went from under it. Says whether the task is to blame."""
    if worker.suspects is None or index in lease.cancelled:
        return False
    marks = world.jobs[lease.job].progress.marks
    marks[index] = marks.get(index, 0) + (
        MARKS_FOR_A_SIGNAL if worker.leaving else MARKS_FOR_A_DEATH
    )
    return marks[index] >= MARKS_TO_FAIL and worker.suspects <= 1 and not lease.lane


def must_keep_apart(world: World, job: Job, column: Column) -> bool:
    """Whether a job's next task and one that runs here could not be told apart."""
    marks = job.progress.marks
    if not (marks and job.startable) or marks.get(job.tasks.next_ready(), 0) < MARKS_TO_FAIL:
        return False
    return bool(_marked(world, world.calendar.columns[column.worker], MARKS_TO_FAIL))


def _marked(world: World, column: Column, least: int) -> int:
    return sum(
        marks.get(index, 0) >= least
        for lease in column.leases.values()
        if (marks := world.jobs[lease.job].progress.marks)
        for index in lease.tasks
    )
