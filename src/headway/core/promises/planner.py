"""Planning on behalf of one user: seats for a booking, and rows for all that a deadline covers.

Every method either succeeds or leaves the calendar as it was, and none breaks another promise.
"""

from collections.abc import Callable, Sequence
from heapq import nlargest
from math import ceil, inf

from headway.core import inputs
from headway.core.jobs import Job
from headway.core.planning.calendar import Column
from headway.core.planning.courses import go_ahead
from headway.core.planning.deadlines import DeadlineMapper, Slicing
from headway.core.planning.leases import Lease
from headway.core.planning.mapper import Places
from headway.core.planning.preemption import Preemptor, Want
from headway.core.planning.rows import Work
from headway.core.promises import coverage
from headway.core.world import World
from headway.model.jobs import Preempt, Promise

MAX_JOBS_MOVED = 100
MAX_JOBS_MOVED_TIMES_WORKERS = 3000
"""These bound how many other deadlines are planned afresh to make way for a request."""


class Planner:
    def __init__(self, world: World, user: str, force: bool, *, preempts: bool = True) -> None:
        self.world = world
        self.preemptor = Preemptor(
            world.calendar, world.now, world.policies, self if preempts else None
        )
        self._user = user
        self._force = force
        self._in_hand: set[int] = set()
        """The jobs that are being planned. Nothing else may move them meanwhile."""

    def may_touch(self, lease: Lease) -> bool:
        return lease.job not in self._in_hand and self.world.in_reach(lease)

    def may_evict(self, lease: Lease) -> bool:
        return self._force or lease.preempt is not Preempt.AUTO or lease.user == self._user

    def priority(self, lease: Lease) -> int:
        return self.world.jobs[lease.job].spec.priority

    def keeps_promises(self, lease: Lease) -> bool:
        """If need be, a deadline goes ahead of the ordinary leases that wait to go on."""
        world = self.world
        return self._still_covered(lease) or go_ahead(
            world.calendar, lease, world.now, world.can_wait, lambda: self._still_covered(lease)
        )

    def seat(self, want: Want, start: float, end: float, enter: Callable[[Places], object]) -> bool:
        """Find room over an interval. Moving other deadlines is better than cutting into work."""
        movable = self._movable(want.columns, start, end)
        for planner in (self._gentle(), self) if movable else (self,):

            def attempt(planner: Planner = planner) -> bool:
                return planner.preemptor.seat(want, start, end, enter)

            if attempt() or (movable and planner._ahead_of(movable, attempt)):
                return True
        return False

    def admit(self, root: Job) -> bool:
        """Cover a deadline. Failing that, plan it together with others, least slack first."""
        if self.mend(root):
            return True
        world, deadline = self.world, _deadline(root)
        group = coverage.group_of(world, root)
        columns = {column: None for job in group for column in world.columns_for(job.shape)}
        others = [job for job in self._movable([*columns], world.now, deadline) if job is not root]
        if not others:
            return False
        orders = (sorted([*others, root], key=key) for key in (self._slack, _deadline))
        return any(
            self._ahead_of(order, lambda: True) for order in dict.fromkeys(map(tuple, orders))
        )

    def mend(self, root: Job) -> bool:
        """Cover a deadline, keeping the rows that it has if that is possible."""
        if coverage.is_covered(self.world, root):
            return True
        group = coverage.group_of(self.world, root)
        planned = any(job.id in self.world.calendar.plans for job in group)
        return (planned and self._plan(root, group)) or self.plan_afresh(root)

    def plan_afresh(self, root: Job) -> bool:
        group = coverage.group_of(self.world, root)
        with self.world.calendar.trial() as trial:
            self._unplan(group)
            trial.kept = self._plan(root, group) or (
                len(group) > 1 and self._plan(root, group, hurry=True)
            )
        return trial.kept

    def soonest_end(self, root: Job, start: float) -> float:
        """When a job could end at best, were it and what it waits for to start from then."""
        ends: dict[int, float] = {}
        for job in coverage.group_of(self.world, root):
            ready = max([start, *(ends[other.id] for other in coverage.awaited(self.world, job))])
            ends[job.id] = end = max(ready, coverage.finish(self.world, job))
            for work in self._work(job, ready, inf) if end < inf else ():
                ends[job.id] = max(ends[job.id], self._mapper(job).soonest_end(work))
        return ends[root.id]

    def least_time(self, job: Job) -> float:
        """How long a job's waiting tasks would take on idle workers."""
        shape, tasks = job.shape, coverage.batches(job)[0].tasks
        if tasks <= 1:
            return job.work_left if tasks else 0.0
        columns = self.world.columns_for(shape)
        slots = sum(column.layout.slots(column.capacity, job.spec.needs) for column in columns)
        width = min(slots // shape.count, job.spec.max_parallel or tasks)
        return job.work_left * ceil(tasks / max(width, 1))

    def _still_covered(self, lease: Lease) -> bool:
        roots = self.world.jobs[lease.job].roots.values()
        return all(
            root.progress.promise is Promise.PLANNED and self._gentle().mend(root) for root in roots
        )

    def _gentle(self) -> "Planner":
        planner = Planner(self.world, self._user, self._force, preempts=False)
        planner._in_hand = self._in_hand
        return planner

    def _slack(self, root: Job) -> float:
        return _deadline(root) - sum(map(self.least_time, coverage.group_of(self.world, root)))

    def _movable(self, columns: Sequence[Column], start: float, end: float) -> list[Job]:
        """Deadlines that have rows in the way: the latest, if there are many."""
        world = self.world
        if not world.pledges:
            return []
        roots = {
            id: root
            for column in columns
            for row in column.planned.values()
            if row.job and row.course.start < end and start < row.course.end
            for id, root in world.jobs[row.job].roots.items()
            if root.progress.promise is Promise.PLANNED
        }
        most = min(MAX_JOBS_MOVED, max(MAX_JOBS_MOVED_TIMES_WORKERS // (len(columns) + 1), 1))
        return sorted(nlargest(most, roots.values(), key=_deadline), key=self._slack)

    def _ahead_of(self, roots: Sequence[Job], attempt: Callable[[], bool]) -> bool:
        """Make an attempt with these deadlines off the calendar, and then plan them in turn."""
        with self.world.calendar.trial() as trial:
            for root in roots:
                self._unplan(coverage.group_of(self.world, root))
            trial.kept = attempt() and all(map(self.mend, roots))
        return trial.kept

    def _unplan(self, group: list[Job]) -> None:
        for job in group:
            if job.id not in self._in_hand and not job.spec.immediate:
                self.world.calendar.unplan_job(job.id)

    def _plan(self, root: Job, group: list[Job], hurry: bool = False) -> bool:
        """Add the rows that a group lacks. In a hurry, dependencies end as soon as they can."""
        world, dues = self.world, self._dues(root, group)
        taken = {job.id for job in group} - self._in_hand
        self._in_hand |= taken
        with world.calendar.trial() as trial:
            trial.kept = all(
                self._plan_job(job, dues[job.id], hurry=hurry and job is not root)
                for job in group
                if job.id in taken
            ) and coverage.is_covered(world, root)
        self._in_hand -= taken
        return trial.kept

    def _dues(self, root: Job, group: list[Job]) -> dict[int, float]:
        """By when each job must end, for its own sake and for what waits for it."""
        world, dues = self.world, {root.id: _deadline(root)}
        for job in reversed(group):
            waiting = (x for x in job.dependants.values() if job in coverage.awaited(world, x))
            own = _deadline(job) if job.progress.promise is Promise.PLANNED else inf
            due = min(dues[job.id], own, *(coverage.first_start(world, x) for x in waiting))
            dues[job.id] = due
            for other in coverage.awaited(world, job):
                dues[other.id] = min(dues.get(other.id, inf), due - self.least_time(job))
        return dues

    def _plan_job(self, job: Job, due: float, *, hurry: bool) -> bool:
        world = self.world
        ends = (coverage.finish(world, other) for other in coverage.awaited(world, job))
        if (ready := max([world.now, *ends])) > due or coverage.running_until(job) > due:
            return False
        planner = self._mapper(job)
        for work in self._work(job, ready, due):
            if work.span == inf or world.booking_of(job):
                return False
            if hurry:
                work = work._replace(due=min(due, planner.soonest_end(work)))
            if not planner.plan(work, _slicing(job), late=not hurry):
                return False
        return True

    def _work(self, job: Job, ready: float, due: float) -> list[Work]:
        """What a job's rows lack."""
        spec, works = job.spec, []
        planned = sum(row.tasks for row in self.world.calendar.plan_of(job.id))
        busy = coverage.busy_slots(job) if spec.max_parallel else ()
        for tasks, span, start in coverage.batches(job):
            if tasks > planned:
                start = max(start, ready, spec.not_before or -inf)
                limits = (spec.max_parallel, busy)
                works.append(Work(job.id, job.shape, span, tasks - planned, start, due, *limits))
            planned = max(planned - tasks, 0)
        return works

    def _mapper(self, job: Job) -> DeadlineMapper:
        columns = inputs.nearest_first(self.world, job, self.world.columns_for(job.shape))
        return DeadlineMapper(self.preemptor, columns)


def _deadline(job: Job) -> float:
    return inf if job.spec.deadline is None else job.spec.deadline


def _slicing(job: Job) -> Slicing | None:
    if len(job.tasks) > 1 or job.progress.staging or not job.may_be_cut:
        return None
    return (
        Slicing(None, job.notice + job.restore)
        if job.preempt is Preempt.CHECKPOINT
        else Slicing(0, 0.0)
    )
