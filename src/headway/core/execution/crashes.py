"""Telling a task that kills its workers from one that is merely on them when they die.

Each task that is on a worker when it dies gets crash points. It next runs outside any lane, so that
a queue of bystanders does not get points with it again. With enough points it is failed, unless
other tasks on that worker are as suspect: each of those then runs apart from the others.
Those are the *prime suspects*. The job's other tasks go past the ones that must wait.

A task is cleared when it exits by itself, or has run for much longer than any of its job had when a
worker died. Each prime suspect that is cleared lets its job run one more of them together, so the
number doubles with each round. Another death takes it back to one.

A worker that is cut off looks like one that has died. If the same process is heard from again, the
points that were given for it are taken back.

The death of a deputy counts like that of a worker, for the tasks that it ran.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster, Worker

POINTS_FOR_A_DEATH = 4
POINTS_FOR_A_SIGNAL = 1
"""A worker that leaves on a signal was most likely ended by a person or by a batch system."""
POINTS_TO_FAIL = 3 * POINTS_FOR_A_DEATH
_ONE_DEATH_SHORT = POINTS_TO_FAIL - POINTS_FOR_A_DEATH
PROOF_PER_SECOND_RUN = 2.0
PROOF_MARGIN_SECONDS = 60.0
MIN_REVIEW_SECONDS = 1.0
"""A task that is paused just short of its proof is looked at no more often than this."""


@dataclass(frozen=True)
class Crashes:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster

    def count_suspects(self, worker: Worker) -> None:
        """Call it when a worker goes without being told to, before its tasks are given up."""
        self.roster.set_suspects(
            worker, self._tasks_with(_ONE_DEATH_SHORT, self._on(worker.identity))
        )

    @contextmanager
    def suspecting(self, worker: Worker, leases: Iterable[Lease]) -> Iterator[None]:
        """Charge the tasks of these leases as they are given up, since their deputy has died."""
        before = worker.crash_suspects
        if worker.ready:
            self.roster.set_suspects(worker, self._tasks_with(_ONE_DEATH_SHORT, leases))
        yield
        self.roster.set_suspects(worker, before)

    def charge(self, worker: Worker, lease: Lease, index: int) -> bool:
        """Record that a task's worker went from under it. Says whether the task is to blame."""
        if worker.crash_suspects is None or index in lease.cancelled:
            return False
        points = POINTS_FOR_A_SIGNAL if worker.leaving else POINTS_FOR_A_DEATH
        went = self.clock.now if worker.away_since is None else worker.away_since
        started = lease.tasks[index]
        ran = 0.0 if started is None else went - started
        total = self.jobs.add_crash_points(self.jobs[lease.job], index, points, ran)
        if not (worker.leaving or worker.ready):
            self.jobs.record_presumed_death(self.jobs[lease.job], index, worker.identity, points)
        return total >= POINTS_TO_FAIL and worker.crash_suspects <= 1 and not lease.lane

    def on_alive(self, worker: str) -> None:
        """The process of this identity has been heard from, so no task has killed it."""
        for job in [*self.jobs.suspected.values()]:
            self.jobs.refund_crash_points(job, worker)

    def clear(self, job: Job, index: int) -> None:
        """A task has shown that it does not kill its worker."""
        progress = job.progress
        if points := progress.crash_points.get(index):
            at_once = progress.suspects_at_once
            if points >= POINTS_TO_FAIL:
                at_once += 1
            self.jobs.clear_suspect(job, index, at_once)

    def clear_survivors(self) -> None:
        for lease, index, seconds_left in [*self._running_suspects()]:
            if seconds_left <= 0:
                self.clear(self.jobs[lease.job], index)
                for place in lease.places:
                    self.calendar.mark_freed(self.calendar.timelines[place.worker])

    def next_wake(self) -> float:
        seconds = min((left for _, _, left in self._running_suspects()), default=inf)
        return self.clock.now + max(seconds, MIN_REVIEW_SECONDS)

    def next_task(self, group: Group, worker: str) -> int | None:
        """The first of a group's ready tasks that may join those on a worker. It must have one."""
        points, first = group.job.progress.crash_points, group.tasks.next_ready()
        if points.get(first, 0) < POINTS_TO_FAIL:
            return first
        if self._tasks_with(POINTS_TO_FAIL, self._on(worker)) < group.job.progress.suspects_at_once:
            return first
        if group.shape.count > 1:  # All its workers must agree on the task.
            return None
        return next((x for x in group.tasks.ready() if points.get(x, 0) < POINTS_TO_FAIL), None)

    def must_keep_apart(self, group: Group, worker: str) -> bool:
        """Whether no ready task of a group could be told apart from those on this worker."""
        if not (group.job.progress.crash_points and group.startable):
            return False
        return self.next_task(group, worker) is None

    def _running_suspects(self) -> Iterator[tuple[Lease, int, float]]:
        """Those on workers in contact, each with the seconds that it must yet run to be cleared."""
        now = self.clock.now
        for job in self.jobs.suspected.values():
            proof = job.progress.fatal_run * PROOF_PER_SECOND_RUN + PROOF_MARGIN_SECONDS
            for lease in job.leases.values():
                if lease.lane or not self.roster.reaches(lease):
                    continue
                for index, started in lease.tasks.items():
                    if started is not None and index in job.progress.crash_points:
                        yield lease, index, proof - (now - started - lease.time_paused(now))

    def _on(self, worker: str) -> Iterable[Lease]:
        return self.calendar.timelines[worker].leases.values()

    def _tasks_with(self, least_points: int, leases: Iterable[Lease]) -> int:
        return sum(
            points.get(index, 0) >= least_points
            for lease in leases
            if (points := self.jobs[lease.job].progress.crash_points)
            for index in lease.tasks
        )
