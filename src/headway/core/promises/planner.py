"""Finding room for one request: for a booking, or for all that a deadline covers.

Every method either succeeds or leaves the calendar as it was, and none breaks another promise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from math import ceil, inf
from operator import attrgetter

from headway.core.calendar import packing
from headway.core.calendar.availability import Availability
from headway.core.calendar.blocks import Work
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.deadline_search import DeadlineSearch, Slicing
from headway.core.calendar.layout import cpus_in
from headway.core.calendar.leases import Lease, Places, Reservation
from headway.core.calendar.packing import as_free
from headway.core.calendar.preemption import PlacementRequest, Preemptor
from headway.core.calendar.replanning import go_ahead
from headway.core.calendar.schedules import Interval
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.eligibility import Eligibility
from headway.core.execution.inputs import Inputs
from headway.core.policies import Policies
from headway.core.promises.coverage import Coverage, batches, busy_slots, running_until
from headway.core.promises.moves import MAX_WORKERS, BookingMover
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group, group_size
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt, Promise
from headway.model.resources import Shape

# Bounds on how many other deadlines are planned afresh to make way for a request.
MAX_JOBS_MOVED = 100
MAX_JOBS_MOVED_TIMES_WORKERS = 3000

LONG_PLAN = 64
"""Once a worker has more reservations than this, a deadline is first planned by a brief search."""
NEIGHBOURS_MOVED = (2, 8, 32)
"""How many reservations on each side of the deadline that search moves, in each of its tries."""

_by_deadline = attrgetter("deadline")


@dataclass(frozen=True)
class Planning:
    """What every planner works with."""

    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    eligibility: Eligibility
    inputs: Inputs
    coverage: Coverage
    mover: BookingMover
    policies: Policies

    def usable(self, group: Group) -> list[WorkerTimeline]:
        """Where a group can be planned: in its job's booking if it has one, open or not."""
        if not (booking := self.bookings.of(group.job)):
            return self.eligibility.usable(group.shape)
        timelines = self.calendar.timelines_to_plan_in(booking.id)
        return packing.usable(self.roster.ready_among(timelines), group.shape)

    def window(self, job: Job) -> Interval:
        """When a job can be planned. It reads the calendar, on which changes are tried first."""
        if not self.bookings.of(job):
            return -inf, inf
        nodes = [x.schedule for x in self.calendar.reservations_of_booking(job.spec.booking)]
        return max((x.start for x in nodes), default=inf), min((x.end for x in nodes), default=-inf)

    def planner(self, *, force: bool, preempts: bool = True) -> "Planner":
        """Only with `force` may it restart an `auto` task, whoever's that is."""
        return Planner(self, force, preempts, set())


class Planner:
    def __init__(
        self,
        planning: Planning,
        force: bool,
        preempts: bool,
        being_planned: set[int],
        brief_from: float | None = None,
    ) -> None:
        """With `brief_from`, its searches are brief, and plan nothing to start before then."""
        self._planning = planning
        self._calendar = planning.calendar
        self._jobs = planning.jobs
        self._coverage = planning.coverage
        self._now = planning.clock.now
        self._force = force
        self._being_planned = being_planned
        """The jobs that are being planned. Nothing else may move them meanwhile."""
        rules = self if preempts else None
        self.preemptor = Preemptor(self._calendar, self._now, planning.policies, rules)
        self._brief = brief_from is not None
        self._first_start = self._now if brief_from is None else max(brief_from, self._now)
        pauses = [_PausesOnly(self, self._jobs, spares_deadlines=True)]
        if self._jobs.deadline_groups and not self._brief:
            pauses.append(_PausesOnly(self, self._jobs, spares_deadlines=False))
        self._pausers = [Preemptor(self._calendar, self._now, planning.policies, x) for x in pauses]

    # The preemption rules

    def may_preempt(self, lease: Lease) -> bool:
        return lease.job not in self._being_planned and self._planning.roster.reaches(lease)

    def may_evict(self, lease: Lease) -> bool:
        return self._force or not lease.needs_force

    def priority(self, lease: Lease) -> int:
        return self._jobs[lease.job].spec.priority

    def keeps_promises(self, lease: Lease) -> bool:
        """If need be, a deadline goes ahead of the ordinary leases that wait to go on."""

        def is_covered() -> bool:
            return all(
                job.progress.promise is Promise.PLANNED and self._without_preemption().repair(job)
                for job in self._jobs[lease.job].deadline_jobs.values()
            )

        return is_covered() or go_ahead(
            self._calendar, lease, self._now, self._jobs.can_wait, is_covered
        )

    # Planning

    def reserve(
        self, request: PlacementRequest, start: float, end: float, enter: Callable[[Places], object]
    ) -> bool:
        """Find room over an interval. Moving bookings is better than cutting into work."""
        mover = self._planning.mover
        attempt = partial(self._reserve, request, start, end, enter)
        if self.preemptor.rules is None:
            return attempt()

        def has_room(timeline: WorkerTimeline, line: Availability) -> bool:
            return request.parts_that_fit(timeline, line.least(start, end)) > 0

        nodes = mover.in_the_way(request.timelines, start, end)
        if mover.worth_lifting(nodes, as_free, has_room) and (
            self._without_preemption()._reserve(request, start, end, enter)
            or mover.reserve(request, start, end, enter)
        ):
            return True
        return attempt() or mover.attempt_without(
            mover.worth_lifting(nodes, self.preemptor.best_case, has_room),
            attempt,
            len(request.timelines),
        )

    def cover(self, deadline_job: Job) -> bool:
        """Cover a deadline. Moving bookings is better than cutting into work."""
        mover, attempt = self._planning.mover, partial(self._cover, deadline_job)
        if self._coverage.is_covered(deadline_job) or self._cover_briefly(deadline_job):
            return True
        chain, due = self._jobs.with_awaited(deadline_job), deadline_job.deadline
        timelines = self._calendar.timelines.values()
        nodes = mover.in_the_way(timelines, self._now, due)
        groups = [group for job in chain for group in job.unfinished_groups()]

        def has_room(timeline: WorkerTimeline, line: Availability) -> bool:
            layout = timeline.layout
            return any(
                not self._planning.bookings.of(group.job)
                and timeline.takes(group.shape)
                and layout.slots(timeline.capacity, group.needs)
                and layout.earliest(line, self._now, group.least_span, group.needs) < due
                for group in groups
            )

        if worth := mover.worth_lifting(nodes, as_free, has_room):
            gently = partial(self._without_preemption().repair, deadline_job)
            if gently() or mover.attempt_without(worth, gently, len(timelines)):
                return True
        return attempt() or mover.attempt_without(
            mover.worth_lifting(nodes, self.preemptor.best_case, has_room), attempt, len(timelines)
        )

    def _reserve(
        self, request: PlacementRequest, start: float, end: float, enter: Callable[[Places], object]
    ) -> bool:
        """Find room over an interval. Moving other deadlines is better than cutting into work."""
        if not (movable := self._movable(request.timelines, start, end)):
            return self.preemptor.reserve(request, start, end, enter)
        for planner in (self._without_preemption(), self):
            attempt = partial(planner.preemptor.reserve, request, start, end, enter)
            if attempt() or planner.plan_ahead_of(movable, attempt):
                return True
        return False

    def _cover_briefly(self, deadline_job: Job) -> bool:
        """In a long plan, look only where room is likely: soon, or just before the deadline.

        If there is none, the deadlines that are planned around then make way. Those that have
        time go to the end of the plan, and the others share the room that this leaves.
        """
        if len(self._calendar.reservations) <= LONG_PLAN:
            return False
        usable = self._usable_for(deadline_job)
        if not (timelines := [x for x in usable if len(x.reservations) > LONG_PLAN]):
            return False
        if self._briefly_from(self._now).repair(deadline_job):
            return True
        for count in NEIGHBOURS_MOVED:
            neighbours = max(
                (x.around_for_jobs(deadline_job.deadline, count) for x in timelines),
                key=lambda each: max(map(_by_deadline, self._deadlines_of(each)), default=-inf),
            )
            others = [job for job in self._deadlines_of(neighbours) if job is not deadline_job]
            if any(job.deadline > deadline_job.deadline for job in others):
                planner = self._briefly_from(neighbours[0].schedule.start)
                order = sorted([*others, deadline_job], key=_by_deadline)
                if planner.plan_ahead_of(order, lambda: True):
                    return True
        return False

    def _cover(self, deadline_job: Job) -> bool:
        """Cover a deadline. Failing that, plan it together with others, least slack first."""
        if self.repair(deadline_job):
            return True
        movable = self._movable(self._usable_for(deadline_job), self._now, deadline_job.deadline)
        if not (others := [job for job in movable if job is not deadline_job]):
            return False
        together = [*others, deadline_job]
        by_slack, by_deadline = (
            sorted(together, key=self._slack),
            sorted(together, key=_by_deadline),
        )
        orders = [by_slack] if by_slack == by_deadline else [by_slack, by_deadline]
        return any(self.plan_ahead_of(order, lambda: True) for order in orders)

    def repair(self, deadline_job: Job) -> bool:
        """Cover a deadline, keeping the reservations that it has if that is possible."""
        if self._coverage.is_covered(deadline_job):
            return True
        chain = self._jobs.with_awaited(deadline_job)
        has_some = any(job.id in self._calendar.by_job for job in chain)
        return (has_some and self._plan(deadline_job, chain)) or self.plan_afresh(deadline_job)

    def plan_afresh(self, deadline_job: Job) -> bool:
        chain = self._jobs.with_awaited(deadline_job)
        with self._calendar.trial() as trial:
            self._release(chain)
            trial.keep_if(
                self._plan(deadline_job, chain)
                or (len(chain) > 1 and self._plan(deadline_job, chain, hurry=True))
            )
        return trial.kept

    def plan_ahead_of(self, deadline_jobs: Sequence[Job], attempt: Callable[[], bool]) -> bool:
        """Make an attempt with these deadlines off the calendar, and then plan them in turn."""
        with self._calendar.trial() as trial:
            for job in deadline_jobs:
                self._release(self._jobs.with_awaited(job))
            trial.keep_if(attempt() and all(map(self.repair, deadline_jobs)))
        return trial.kept

    def starts_with_moves(
        self,
        shape: Shape,
        timelines: Sequence[WorkerTimeline],
        start: float,
        span: float,
        before: float,
    ) -> Iterator[tuple[float, Places]]:
        """When a request might first fit if bookings moved: with preemption, and then without."""
        mover = self._planning.mover
        if len(timelines) <= MAX_WORKERS and mover.in_the_way(timelines, start, before + span):
            request = self.preemptor.anywhere(shape, timelines)
            for view in (self.preemptor.best_case, as_free):
                if found := mover.shuffler(view).earliest(shape, request, start, span, before):
                    yield found[0], found[1].places

    def soonest_end(self, last: Job, start: float) -> float:
        """When a job could end at best, were it and what it waits for to start from then."""
        ends: dict[int, float] = {}
        for job in self._jobs.with_awaited(last):
            ready = max([start, *(ends[other.id] for other in self._jobs.awaited_by(job))])
            ends[job.id] = max(ready, self._coverage.finish(job))
            if ends[job.id] < inf:
                for work in self.unreserved_work(job, ready, inf):
                    search = self._search(job.group(work.group))
                    ends[job.id] = max(ends[job.id], search.soonest_end(work))
        return ends[last.id]

    def least_time(self, job: Job) -> float:
        """How long a job's waiting tasks would take on idle workers, at the least."""
        waiting = {x: tasks for x in job.unfinished_groups() if (tasks := batches(x)[0].tasks)}
        alone = max((self._least_time_of(*each) for each in waiting.items()), default=0.0)
        if len(waiting) <= 1:
            return alone
        timelines = {x for group in waiting for x in self._planning.usable(group)}
        cpus = sum(cpus_in(timeline.capacity) for timeline in timelines)
        seconds = sum(group.work_left * tasks for group, tasks in waiting.items())
        cpu_seconds = sum(group.cpus * group.work_left * tasks for group, tasks in waiting.items())
        return max(alone, seconds / job.most_parallel, cpu_seconds / max(cpus, 1))

    def _least_time_of(self, group: Group, tasks: int) -> float:
        if tasks == 1:
            return group.work_left
        timelines = self._planning.usable(group)
        slots = sum(x.layout.slots(x.capacity, group.needs) for x in timelines)
        width = min(slots // group.shape.count, group.job.spec.max_parallel or tasks)
        return group.work_left * ceil(tasks / max(width, 1))

    def _without_preemption(self) -> "Planner":
        return Planner(self._planning, self._force, False, self._being_planned)

    def _briefly_from(self, start: float) -> "Planner":
        preempts = self.preemptor.rules is not None
        return Planner(self._planning, self._force, preempts, self._being_planned, start)

    def _usable_for(self, deadline_job: Job) -> list[WorkerTimeline]:
        chain, usable = self._jobs.with_awaited(deadline_job), self._planning.usable
        groups = (group for job in chain for group in job.unfinished_groups())
        return [*dict.fromkeys(x for group in groups for x in usable(group))]

    def _slack(self, deadline_job: Job) -> float:
        chain = self._jobs.with_awaited(deadline_job)
        return deadline_job.deadline - sum(map(self.least_time, chain))

    def _movable(self, timelines: Sequence[WorkerTimeline], start: float, end: float) -> list[Job]:
        """The deadlines that have reservations in the way: the latest, if there are many."""
        if not self._jobs.deadline_groups:
            return []
        in_the_way = self._deadlines_of(
            each
            for timeline in timelines
            for each in timeline.reservations.values()
            if each.job and each.schedule.start < end and start < each.schedule.end
        )
        most = min(MAX_JOBS_MOVED, max(MAX_JOBS_MOVED_TIMES_WORKERS // (len(timelines) + 1), 1))
        return sorted(nlargest(most, in_the_way, key=_by_deadline), key=self._slack)

    def _deadlines_of(self, reservations: Iterable[Reservation]) -> list[Job]:
        """The deadlines that rest on these reservations of jobs, and are not at risk."""
        jobs = (x for each in reservations for x in self._jobs[each.job].deadline_jobs.values())
        return [job for job in dict.fromkeys(jobs) if job.progress.promise is Promise.PLANNED]

    def _release(self, chain: list[Job]) -> None:
        for job in chain:
            if job.id not in self._being_planned and not job.spec.immediate:
                self._calendar.release_job(job.id)

    def _plan(self, deadline_job: Job, chain: list[Job], hurry: bool = False) -> bool:
        """Reserve what a deadline's jobs lack. In a hurry, dependencies end as soon as they can."""
        dues = self.due_times(deadline_job, chain)
        taken = {job.id for job in chain} - self._being_planned
        self._being_planned |= taken
        with self._calendar.trial() as trial:
            planned = all(
                self._plan_job(job, dues[job.id], hurry=hurry and job is not deadline_job)
                for job in chain
                if job.id in taken
            )
            trial.keep_if(planned and self._coverage.is_covered(deadline_job))
        self._being_planned -= taken
        return trial.kept

    def due_times(self, deadline_job: Job, chain: list[Job]) -> dict[int, float]:
        """By when each job must end, for its own sake and for what waits for it."""
        dues = {deadline_job.id: deadline_job.deadline}
        for job in reversed(chain):
            waiting = (x for x in job.dependants.values() if job in self._jobs.awaited_by(x))
            own = job.deadline if job.progress.promise is Promise.PLANNED else inf
            due = min(dues[job.id], own, *(self._calendar.first_reserved(x.id) for x in waiting))
            dues[job.id] = due
            for other in self._jobs.awaited_by(job):
                last_end = min(due, self._planning.window(job)[1])
                dues[other.id] = min(dues.get(other.id, inf), last_end - self.least_time(job))
        return dues

    def _plan_job(self, job: Job, due: float, *, hurry: bool) -> bool:
        ready = max([self._first_start, *map(self._coverage.finish, self._jobs.awaited_by(job))])
        if ready > due or running_until(job) > due:
            return False
        works = self.unreserved_work(job, ready, due)
        if job.only_group:
            return self._plan_in_order(job, works, hurry)
        for order in _orders(works):
            with self._calendar.trial() as trial:
                trial.keep_if(self._plan_in_order(job, order, hurry))
            if trial.kept:
                return True
        return False

    def _plan_in_order(self, job: Job, works: Sequence[Work], hurry: bool) -> bool:
        for work in works:
            if work.span == inf:
                return False
            group = job.group(work.group)
            search = self._search(group)
            if hurry:
                work = work._replace(due=min(work.due, search.soonest_end(work)))
            if not search.plan(work, _slicing(group), late=not hurry):
                return False
        return True

    def unreserved_work(self, job: Job, ready: float, due: float) -> list[Work]:
        spec, reserved = job.spec, self._coverage.reserved(job)
        busy = busy_slots(job) if spec.max_parallel else ()
        opens, closes = self._planning.window(job)
        found = []
        for group in job.unfinished_groups():
            for batch in batches(group):
                if batch.tasks > reserved[group.id]:
                    work = Work(
                        job=job.id,
                        group=group.id,
                        shape=group.shape,
                        span=batch.span,
                        tasks=batch.tasks - reserved[group.id],
                        start=max(batch.start, ready, opens, spec.not_before or -inf),
                        due=min(due, closes),
                        max_parallel=spec.max_parallel,
                        busy=busy,
                        inside=spec.booking if self._planning.bookings.of(job) else 0,
                    )
                    found.append(work)
                reserved[group.id] = max(reserved[group.id] - batch.tasks, 0)
        return found

    def _search(self, group: Group) -> DeadlineSearch:
        usable = self._planning.usable(group)
        timelines = self._planning.inputs.nearest_first(group, usable)
        return DeadlineSearch(self.preemptor, self._pausers, timelines, brief=self._brief)


@dataclass(frozen=True)
class _PausesOnly:
    """A planner's preemption rules, less all evictions."""

    planner: Planner
    jobs: Jobs
    spares_deadlines: bool

    def may_preempt(self, lease: Lease) -> bool:
        if self.spares_deadlines and self.jobs[lease.job].deadline_jobs:
            return False
        return self.planner.may_preempt(lease)

    def may_evict(self, lease: Lease) -> bool:
        return False

    def priority(self, lease: Lease) -> int:
        return self.planner.priority(lease)

    def keeps_promises(self, lease: Lease) -> bool:
        return self.planner.keeps_promises(lease)


def _orders(works: list[Work]) -> list[list[Work]]:
    """The orders in which to try planning several groups: largest first, and longest first."""
    largest = sorted(works, key=lambda x: group_size(x.shape.nodes[0][0], x.span), reverse=True)
    longest = sorted(largest, key=lambda work: work.span, reverse=True)
    return [largest] if longest == largest else [largest, longest]


def _slicing(group: Group) -> Slicing | None:
    """How a job could run in slices between other promises, if it could."""
    job = group.job
    if len(job.tasks) > 1 or job.progress.staging or not group.may_be_cut:
        return None
    if job.preempt is Preempt.CHECKPOINT:
        return Slicing(kept_memory=None, overhead=job.notice + job.restore)
    return Slicing(kept_memory=0, overhead=0.0)
