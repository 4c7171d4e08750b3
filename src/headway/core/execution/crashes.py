"""Telling a task that kills its workers from one that is merely on them when they die.

Each task that is on a worker when it dies gets crash points. It next runs outside any lane, so that
a queue of bystanders does not get points with it again. With enough points it is failed, unless
other tasks on that worker are as suspect: each of those then runs apart from the others.
"""

from dataclasses import dataclass

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker

POINTS_FOR_A_DEATH = 4
POINTS_FOR_A_SIGNAL = 1
"""A worker that leaves on a signal was most likely ended by a person or by a batch system."""
POINTS_TO_FAIL = 3 * POINTS_FOR_A_DEATH


@dataclass(frozen=True)
class Crashes:
    calendar: Calendar
    jobs: Jobs
    roster: Roster

    def count_suspects(self, worker: Worker) -> None:
        """Call it when a worker goes without being told to, before its tasks are given up."""
        one_death_short = POINTS_TO_FAIL - POINTS_FOR_A_DEATH
        self.roster.set_suspects(worker, self._tasks_with(one_death_short, worker.identity))

    def charge(self, worker: Worker, lease: Lease, index: int) -> bool:
        """Record that a task's worker went from under it. Says whether the task is to blame."""
        if worker.crash_suspects is None or index in lease.cancelled:
            return False
        points = POINTS_FOR_A_SIGNAL if worker.leaving else POINTS_FOR_A_DEATH
        total = self.jobs.add_crash_points(self.jobs[lease.job], index, points)
        return total >= POINTS_TO_FAIL and worker.crash_suspects <= 1 and not lease.lane

    def must_keep_apart(self, job: Job, worker: str) -> bool:
        """Whether a job's next task and one that runs on this worker could not be told apart."""
        points = job.progress.crash_points
        if not (points and job.startable) or points.get(job.tasks.next_ready(), 0) < POINTS_TO_FAIL:
            return False
        return self._tasks_with(POINTS_TO_FAIL, worker) > 0

    def _tasks_with(self, least_points: int, worker: str) -> int:
        return sum(
            points.get(index, 0) >= least_points
            for lease in self.calendar.timelines[worker].leases.values()
            if (points := self.jobs[lease.job].progress.crash_points)
            for index in lease.tasks
        )
