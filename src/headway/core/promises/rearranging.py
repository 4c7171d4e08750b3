"""The last resort for a deadline: planning all that is promised on a small calendar together.

The deadlines and movable bookings near the new one are taken off the calendar, in a trial, and
`calendar.rearranging` looks for slots for all of their tasks. The trial is kept only if each of
those deadlines is then covered again.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import ceil, inf

from headway.core.calendar.availability import Availability
from headway.core.calendar.blocks import Block, Work, parallel_room, reserve_block
from headway.core.calendar.leases import Lease, Move, Place, Places, Reservation
from headway.core.calendar.preemption import Exactly, Preemptor
from headway.core.calendar.rearranging import Plan, Problem, Search, Slot, Task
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

    def could_offer(self, deadline_job: Job) -> bool:
        """Whether `cover` would succeed at any time in the next `RETYPING_SECONDS`.

        A search from another start takes another course, and may fail. So this one starts on a
        whole minute, from which `cover` will search too.
        """
        start = _next_minute(self.planning.clock.now + RETYPING_SECONDS)
        with self.planning.calendar.trial():
            return self._cover(deadline_job, start, MAX_STEPS_FOR_AN_OFFER)

    def _cover(self, deadline_job: Job, start: float, max_steps: int) -> bool:
        """Whatever is planned to begin before `start` stays where it is."""
        calendar, coverage = self.planning.calendar, self.planning.coverage
        if len(calendar.timelines) > MAX_WORKERS or len(calendar.reservations) > MAX_RESERVATIONS:
            return False
        if not (deadlines := self._deadlines_near(deadline_job, start)):
            return False
        jobs = self._members(deadlines)
        relying = {x for job in jobs for x in job.deadline_jobs.values() if coverage.is_covered(x)}
        with calendar.trial() as trial:
            draft = _Draft(self.planning, self.planner, start)
            for node in self._bookings_near(deadline_job, jobs, start):
                draft.add_booking(node)
            trial.keep_if(
                draft.add_jobs(jobs, deadlines)
                and self._solve(draft, max_steps)
                and all(map(coverage.is_covered, relying | {*deadlines}))
            )
        return trial.kept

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

    def _deadlines_near(self, deadline_job: Job, start: float) -> list[Job]:
        """This deadline and those nearest to it in time, or none if it has too many tasks."""
        calendar, jobs = self.planning.calendar, self.planning.jobs
        if (tasks := self._count_tasks(deadline_job)) > MAX_TASKS:
            return []
        distances: dict[Job, float] = {}
        for each in calendar.reservations.values():
            for other in jobs[each.job].deadline_jobs.values() if each.job else ():
                distance = _distance(each, deadline_job, start)
                distances[other] = min(distances.get(other, inf), distance)
        distances.pop(deadline_job, None)
        found = [deadline_job]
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

    def _bookings_near(self, deadline_job: Job, jobs: list[Job], start: float) -> list[Reservation]:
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
        return sorted(nodes, key=lambda node: _distance(node, deadline_job, start))[:MAX_BOOKINGS]


class _Draft:
    """Takes promises off the calendar as a `Problem`, and enters its answer. Use it in a trial."""

    def __init__(self, planning: Planning, planner: Planner, start: float) -> None:
        self.start = start
        self.job_ids: set[int] = set()
        self._planning, self._planner, self._calendar = planning, planner, planning.calendar
        self._owners: dict[Task, Work | Reservation] = {}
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

    def add_jobs(self, jobs: list[Job], deadlines: list[Job]) -> bool:
        """False if there is nothing to plan, or a task that no search could place."""
        planner, awaited_by = self._planner, self._planning.jobs.awaited_by
        # The terms of the first deadline may have changed, so its reservations are no guide.
        new = self._planning.jobs.with_awaited(deadlines[0])
        former = {x: self._calendar.reservations_of_job(x.id) for x in jobs if x not in new}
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
            if not self._add_job(job, works, former.get(job, [])):
                return False
        return bool(self._owners)

    def _add_job(self, job: Job, works: list[Work], former: list[Reservation]) -> bool:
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
                for each in former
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


def _distance(reservation: Reservation, deadline_job: Job, start: float) -> float:
    """How far a reservation is from the time in which a job may run."""
    opens, schedule = max(start, deadline_job.spec.not_before or -inf), reservation.schedule
    return max(schedule.start - deadline_job.deadline, opens - schedule.end, 0)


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
