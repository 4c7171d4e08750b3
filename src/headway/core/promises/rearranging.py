"""The last resort before a refusal: planning all that is promised on a small calendar together.

The deadlines and movable bookings near the request are taken off the calendar, in a trial, and
`calendar.rearranging` looks for slots for all of their tasks. The trial is kept only if each of
those deadlines is then covered again.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import ceil, inf

from headway.core.calendar.availability import Availability
from headway.core.calendar.blocks import Block, Work, parallel_room, reserve_block
from headway.core.calendar.leases import Lease, Move, Place, Places, Reservation
from headway.core.calendar.preemption import Exactly, Preemptor
from headway.core.calendar.rearranging import Plan, Problem, Search, Slot, Task
from headway.core.calendar.schedules import Interval
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.promises.coverage import batches, busy_slots
from headway.core.promises.obstacles import RETYPING_SECONDS
from headway.core.promises.planner import Planner, Planning
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.model.jobs import Promise
from headway.model.resources import Shape

# A calendar with more workers or reservations than these is not searched.
MAX_WORKERS = 64
MAX_RESERVATIONS = 1000

# How much is taken off the calendar. The rest stays where it is.
MAX_TASKS = 120
MAX_BOOKINGS = 30

MAX_STEPS = 50_000
MAX_STEPS_FOR_AN_EXPLANATION = 10_000
MAX_STEPS_FOR_AN_OFFER = 2000


@dataclass(frozen=True)
class Rearranger:
    planning: Planning
    planner: Planner

    def cover(self, deadline_job: Job) -> bool:
        """Cover a deadline, or change nothing.

        The short searches come last, and repeat any that `could_offer` made a moment ago.
        """
        now = self.planning.clock.now
        minutes = dict.fromkeys([_next_minute(now), _next_minute(now + RETYPING_SECONDS)])
        return self._cover(deadline_job, now, MAX_STEPS) or any(
            self._cover(deadline_job, minute, MAX_STEPS_FOR_AN_OFFER) for minute in minutes
        )

    def cover_briefly(self, deadline_job: Job) -> bool:
        """The beginning of the search that `cover` makes, for the explanation of a refusal."""
        return self._cover(deadline_job, self.planning.clock.now, MAX_STEPS_FOR_AN_EXPLANATION)

    def could_offer(self, deadline_job: Job) -> bool:
        """Whether `cover` would succeed at any time in the next `RETYPING_SECONDS`.

        A search from another start takes another course, and may fail. So this one starts on a
        whole minute, from which `cover` will search too.
        """
        start = _next_minute(self.planning.clock.now + RETYPING_SECONDS)
        with self.planning.calendar.trial():
            return self._cover(deadline_job, start, MAX_STEPS_FOR_AN_OFFER)

    def attempt(self, reserve: Callable[[], bool], window: Interval) -> bool:
        """Reserve room at fixed times: if need be first, with the deadlines planned around it."""
        if reserve():
            return True
        now = self.planning.clock.now
        if not (self._is_small() and (deadlines := self._deadlines_near(window, now, []))):
            return False
        jobs = self._members(deadlines)
        promised = self._relying_on(jobs)
        with self.planning.calendar.trial() as trial:
            draft = _Draft(self.planning, self.planner, now)
            draft.lift(jobs)
            trial.keep_if(
                reserve()
                and draft.add_jobs(jobs, deadlines)
                and self._solve(draft, MAX_STEPS)
                and all(map(self.planning.coverage.is_covered, promised))
            )
        return trial.kept

    def _cover(self, deadline_job: Job, start: float, max_steps: int) -> bool:
        """Whatever is planned to begin before `start` stays where it is."""
        if not self._is_small() or self._count_tasks(deadline_job) > MAX_TASKS:
            return False
        window = (max(start, deadline_job.spec.not_before or -inf), deadline_job.deadline)
        deadlines = self._deadlines_near(window, start, [deadline_job])
        jobs = self._members(deadlines)
        promised = {deadline_job, *self._relying_on(jobs)}
        with self.planning.calendar.trial() as trial:
            draft = _Draft(self.planning, self.planner, start)
            for node in self._bookings_near(window, jobs, start):
                draft.add_booking(node)
            # The deadline's own terms may have changed, so its reservations are no guide.
            own = self._members([deadline_job])
            draft.lift(job for job in jobs if job not in own)
            trial.keep_if(
                draft.add_jobs(jobs, deadlines)
                and self._solve(draft, max_steps)
                and all(map(self.planning.coverage.is_covered, promised))
            )
        return trial.kept

    def _is_small(self) -> bool:
        calendar = self.planning.calendar
        has_few_workers = len(calendar.timelines) <= MAX_WORKERS
        return has_few_workers and len(calendar.reservations) <= MAX_RESERVATIONS

    def _relying_on(self, jobs: list[Job]) -> set[Job]:
        """The deadlines that these jobs are under, and that hold at present."""
        deadlines = {each for job in jobs for each in job.deadline_jobs.values()}
        return set(filter(self.planning.coverage.is_covered, deadlines))

    def _solve(self, draft: "_Draft", max_steps: int) -> bool:
        """Look in the most room that there is first, and then for a plan that preempts less."""
        problem, found, searched = draft.problem(), None, None
        timelines = dict.fromkeys(x for task in problem.tasks for x in task.timelines)
        for pauses, evicts in ((True, True), (True, False), (False, False)):
            rules = _Rules(self.planner, self.planning.jobs, draft.job_ids, pauses, evicts)
            lines = {timeline: self._room(timeline, rules, draft.start) for timeline in timelines}
            if (room := [(line.times, line.amounts) for line in lines.values()]) != searched:
                search, searched = Search(problem, lines.__getitem__), room
                plan = search.run(max_steps)
                max_steps -= search.steps
                self.planner.preemptor.add_effort(search.steps)
            if plan is None:
                break
            found = plan, rules
        if found is None:
            return False
        planning, (plan, rules) = self.planning, found
        preemptor = Preemptor(planning.calendar, planning.clock.now, planning.policies, rules)
        return draft.enter(plan, preemptor)

    def _room(self, timeline: WorkerTimeline, rules: "_Rules", start: float) -> Availability:
        """What would be free if the leases gave up all that these rules allow."""
        line = timeline.free.copy()
        for lease in filter(rules.may_preempt, timeline.leases.values()):
            gone = start + lease.notice if lease.evictable and rules.may_evict(lease) else inf
            for footprint in self.planning.calendar.footprints(lease):
                if footprint.timeline is timeline:
                    footprint.take(line, lease.schedule, -1)
                    end = min(gone, lease.schedule.end, footprint.end)
                    line.take_up_to(footprint.start, end, footprint.unyielding(lease))
        return line

    # What is taken off the calendar

    def _deadlines_near(self, window: Interval, start: float, first: list[Job]) -> list[Job]:
        """The `first` deadlines, and as many of those nearest to a window as can be searched."""
        calendar, jobs = self.planning.calendar, self.planning.jobs
        distances: dict[Job, float] = {}
        for each in calendar.reservations.values():
            for other in jobs[each.job].deadline_jobs.values() if each.job else ():
                if other not in first:
                    distances[other] = min(distances.get(other, inf), _distance(each, window))
        found, tasks = [*first], sum(map(self._count_tasks, first))
        for other in sorted(distances, key=lambda job: (distances[job], job.id))[:MAX_TASKS]:
            more = self._count_tasks(other)
            if tasks + more <= MAX_TASKS and self._may_move(other, start):
                found.append(other)
                tasks += more
        return found

    def _count_tasks(self, deadline_job: Job) -> int:
        """How many tasks under a deadline need reservations."""
        groups = (x for job in self._members([deadline_job]) for x in job.unfinished_groups())
        return sum(batch.tasks for group in groups for batch in batches(group))

    def _may_move(self, deadline_job: Job, start: float) -> bool:
        """Whether a deadline holds, and could be given its present plan again."""
        planning = self.planning
        if deadline_job.progress.promise is not Promise.PLANNED:
            return False
        for job in self._members([deadline_job]):
            for each in planning.calendar.reservations_of_job(job.id):
                usable = {timeline.worker for timeline in planning.usable(job.group(each.group))}
                if each.schedule.start < start or any(x.worker not in usable for x in each.places):
                    return False
        return planning.coverage.is_covered(deadline_job)

    def _members(self, deadlines: list[Job]) -> list[Job]:
        """The jobs that these deadlines cover. Each comes after those that it waits for."""
        members = {job for each in deadlines for job in self.planning.jobs.with_awaited(each)}
        return sorted((job for job in members if not job.spec.immediate), key=lambda job: job.id)

    def _bookings_near(self, window: Interval, jobs: list[Job], start: float) -> list[Reservation]:
        """The nearest movable bookings that have one node, and no deadline in them."""
        calendar = self.planning.calendar
        in_use = {job.spec.booking for job in jobs}
        nodes = [
            node
            for node in self.planning.mover.in_the_way(calendar.timelines.values(), start, inf)
            if node.schedule.start > start
            and calendar.count_nodes(node.booking) == 1
            and not (node.booking in in_use or calendar.inside(node))
        ]
        return sorted(nodes, key=lambda node: _distance(node, window))[:MAX_BOOKINGS]


class _Draft:
    """Takes promises off the calendar as a `Problem`, and enters its answer. Use it in a trial."""

    def __init__(self, planning: Planning, planner: Planner, start: float) -> None:
        self.start = start
        self.job_ids: set[int] = set()
        self._planning, self._planner, self._calendar = planning, planner, planning.calendar
        self._owners: dict[Task, Work | Reservation] = {}
        self._former: dict[Job, list[Reservation]] = {}
        self._present: Plan = {}
        self._order: list[tuple[int, int]] = []
        self._parallel: dict[int, Availability] = {}

    def problem(self) -> Problem:
        return Problem([*self._owners], self._present, self._order, self._parallel)

    def add_booking(self, node: Reservation) -> None:
        """A booking is a task with no slack. One whose GPUs cannot be exchanged freely stays."""
        if not (timelines := self._planning.mover.interchangeable_hosts(node)):
            return
        start, end = node.schedule.start, node.schedule.end
        task = Task(Shape(((node.places[0].needs, 1),)), end - start, start, end, timelines)
        self._owners[task] = node
        self._present[task] = Slot(start, (self._calendar.timelines[node.worker],), node.places)
        self._calendar.release(node)

    def lift(self, jobs: Iterable[Job]) -> None:
        """Release these jobs' reservations, from which the search will begin."""
        for job in jobs:
            self._former[job] = self._calendar.reservations_of_job(job.id)
            self._calendar.release_job(job.id)

    def add_jobs(self, jobs: list[Job], deadlines: list[Job]) -> bool:
        """False if there is nothing to plan, or a task that no search could place."""
        planner, awaited_by = self._planner, self._planning.jobs.awaited_by
        for job in jobs:
            self._calendar.release_job(job.id)
        dues: dict[int, float] = {}
        for each in deadlines:
            for id, due in planner.due_times(each, self._planning.jobs.with_awaited(each)).items():
                dues[id] = min(dues.get(id, inf), due)
        ends: dict[Job, float] = {}
        finish = self._planning.coverage.finish
        for job in jobs:
            ready = max([self.start, *(ends.get(x, finish(x)) for x in awaited_by(job))])
            works = planner.unreserved_work(job, ready, dues[job.id])
            ends[job] = max([finish(job), *(work.start + work.span for work in works)])
            if not self._add_job(job, works):
                return False
        return bool(self._owners)

    def _add_job(self, job: Job, works: list[Work]) -> bool:
        self.job_ids.add(job.id)
        self._order += ((other.id, job.id) for other in self._planning.jobs.awaited_by(job))
        if most := job.spec.max_parallel:
            room = parallel_room(self._calendar, job.id, most, busy_slots(job))
            self._parallel[job.id] = room.without_negatives()
        for work in works:
            timelines = self._planning.usable(job.group(work.group))
            if not timelines or work.start + work.span > work.due:
                return False
            slots = (
                slot
                for each in self._former.get(job, ())
                if each.group == work.group
                for slot in _slots_of(each, self._calendar.timelines_in(each.inside))
            )
            for _ in range(work.tasks):
                task = Task(work.shape, work.span, work.start, work.due, timelines, job.id)
                self._owners[task] = work
                if (slot := next(slots, None)) and {*slot.timelines} <= {*timelines}:
                    self._present[task] = slot
        return True

    def enter(self, plan: Plan, preemptor: Preemptor) -> bool:
        for task, owner in self._owners.items():
            slot = plan[task]
            request = Exactly(self._calendar, slot.places, owner.inside)
            enter = partial(self._enter, owner, slot.start)
            if not preemptor.reserve(request, slot.start, slot.start + task.span, enter):
                return False
        return True

    def _enter(self, owner: Work | Reservation, start: float, places: Places) -> None:
        if isinstance(owner, Work):
            block = Block(places, start, width=1, rounds=1, inside=owner.inside)
            reserve_block(self._calendar, owner, block, owner.span)
        else:
            self._calendar.move([Move(owner, places[0])])


@dataclass(frozen=True)
class _Rules:
    """A planner's preemption rules, for ordinary work only, and as far as the two flags allow."""

    planner: Planner
    jobs: Jobs
    being_planned: set[int]
    pauses: bool
    evicts: bool

    def may_preempt(self, lease: Lease) -> bool:
        is_ordinary = not (lease.job in self.being_planned or self.jobs[lease.job].deadline_jobs)
        return self.pauses and is_ordinary and self.planner.may_preempt(lease)

    def may_evict(self, lease: Lease) -> bool:
        return self.evicts and self.planner.may_evict(lease)

    def priority(self, lease: Lease) -> int:
        return self.planner.priority(lease)

    def keeps_promises(self, lease: Lease) -> bool:
        return True


def _next_minute(time: float) -> float:
    return ceil(time / 60) * 60.0


def _distance(reservation: Reservation, window: Interval) -> float:
    (opens, closes), schedule = window, reservation.schedule
    return max(schedule.start - closes, opens - schedule.end, 0)


def _slots_of(reservation: Reservation, timelines: Mapping[str, WorkerTimeline]) -> Iterator[Slot]:
    """A slot for each task of a reservation."""
    hosts = tuple(timelines[place.worker] for place in reservation.places)
    for column in range(reservation.width):
        places = reservation.places
        if reservation.width > 1:
            (place,) = places
            gpus = place.devices[column * place.needs.gpus : (column + 1) * place.needs.gpus]
            places = (Place(place.worker, place.needs, gpus),)
        for row in range(reservation.rounds):
            yield Slot(reservation.schedule.start + row * reservation.round_seconds, hosts, places)
