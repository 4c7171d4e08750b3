"""Fitting tasks with time windows on a few workers, where planning them in turn has failed.

This is a large neighbourhood search, of the kind called ruin and recreate. It begins with the
present plan, in which some tasks have no slot. Each round takes out the tasks around one moment,
may slide the others away from it, and puts back as many as fit, in one of several orders. The round
is undone if what is then left out weighs more than before. A task gains weight for as long as it
is left out, so in the end it displaces others, and those get their turn.

The search works on copies. Its choices come from a fixed sequence and it ends after a number of
steps, so the same problem always has the same answer.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from headway.core.calendar import packing
from headway.core.calendar.availability import Availability, Vector
from headway.core.calendar.layout import GpuTest
from headway.core.calendar.leases import Place, Places
from headway.core.calendar.noise import Noise
from headway.core.calendar.packing import View
from headway.core.calendar.timelines import WorkerTimeline
from headway.model.resources import Shape

TASKS_TAKEN_OUT = range(2, 10)
"""How many tasks a round takes out. One of these is picked each time."""
WORKERS_RUINED = (1, 2, 2, 3)
"""From how many workers it takes them, likewise."""
WEIGHT_GAIN = 0.05
"""The share of its first weight that a task gains in each round that leaves it out."""
FOCUS_CHANCE = 0.7
"""How often a round works in the window of a task that is left out, and not in that of any task."""
TIES_CHANCE = 0.5
"""How often a round also takes out the tasks that are tied to the one whose window it works in."""
SLIDE_CHANCE = 0.6
"""How often a round slides the tasks that stay."""
DETOUR_CHANCE = 0.02
"""How often a worker is passed over, since the one that is free first may be needed by another."""


class Slot(NamedTuple):
    start: float
    timelines: tuple[WorkerTimeline, ...]
    places: Places


@dataclass(frozen=True, eq=False)
class Task:
    """Something that needs room for `span` seconds between `start` and `due`."""

    shape: Shape
    span: float
    start: float
    due: float
    timelines: Sequence[WorkerTimeline]
    job: int = 0

    @cached_property
    def size(self) -> float:
        """Roughly how many seconds of a whole worker it takes."""
        timeline, needs = self.timelines[0], self.shape.nodes[0][0]
        side_by_side = max(timeline.layout.slots(timeline.capacity, needs), 1)
        return self.span * self.shape.count / side_by_side


class Problem(NamedTuple):
    tasks: Sequence[Task]
    present: Mapping[Task, Slot]
    """Where the search begins. A slot that no longer fits is ignored."""
    order: Sequence[tuple[int, int]]
    """Pairs of jobs. All tasks of the first must end before any of the second starts."""
    parallel: Mapping[int, Availability]
    """For each job with `max_parallel`, how many of its tasks may run at each time."""


Plan = dict[Task, Slot]


class _Room(NamedTuple):
    """Where a task runs, and what it holds of each line."""

    timelines: tuple[WorkerTimeline, ...]
    places: Places
    held: list[tuple[Availability, Vector]]


class _Seat(NamedTuple):
    start: float
    room: _Room


class Search:
    def __init__(self, problem: Problem, view: View) -> None:
        self.steps = 0
        """How often it has read or changed a line, roughly."""
        self._problem = problem
        self._noise = Noise()
        timelines = dict.fromkeys(x for task in problem.tasks for x in task.timelines)
        self._lines = {timeline: view(timeline).copy() for timeline in timelines}
        self._parallel = {job: line.copy() for job, line in problem.parallel.items()}
        self._seats: dict[Task, _Seat] = {}
        self._former_lines: dict[Availability, Availability] = {}
        """Each line that this round has changed, as it was before."""
        self._options: dict[Task, list[tuple[_Room, GpuTest | None]]] = {}
        # Squared, since one large task is harder to fit than several small ones.
        self._weights = {task: task.size**2 for task in problem.tasks}
        self._typical_span = sorted(task.span for task in problem.tasks)[len(problem.tasks) // 2]
        tasks_of = defaultdict(list)
        for task in problem.tasks:
            tasks_of[task.job].append(task)
        self._before: defaultdict[int, list[Task]] = defaultdict(list)
        self._after: defaultdict[int, list[Task]] = defaultdict(list)
        for first, second in problem.order:
            self._before[second] += tasks_of[first]
            self._after[first] += tasks_of[second]

    def run(self, max_steps: int) -> Plan | None:
        """A slot for every task, or None if none was found."""
        tasks, present = self._problem.tasks, self._problem.present
        if not all(self._present_seat(task) or self._find(task, late=False) for task in tasks):
            return None
        for task in present:
            if seat := self._present_seat(task):
                self._put(task, seat)
        left_out = [task for task in tasks if task not in self._seats]
        while left_out:
            if self.steps >= max_steps:
                return None
            left_out = self._play_round(left_out)
            for task in left_out:
                self._weights[task] += WEIGHT_GAIN * task.size**2
        self._tidy()
        seats = self._seats.items()
        return {task: Slot(start, room.timelines, room.places) for task, (start, room) in seats}

    # One round

    def _play_round(self, left_out: list[Task]) -> list[Task]:
        """Returns what is left out afterwards."""
        noise, former_seats = self._noise, self._seats.copy()
        self._former_lines.clear()
        centre = noise.choice(left_out if noise.fraction() < FOCUS_CHANCE else self._problem.tasks)
        moment = centre.start + noise.fraction() * (centre.due - centre.start)
        workers = set(noise.shuffled(centre.timelines)[: noise.choice(WORKERS_RUINED)])
        near = self._nearest(moment, workers)
        count = noise.choice(TASKS_TAKEN_OUT)
        taken_out = near[:count]
        if noise.fraction() < TIES_CHANCE:
            taken_out = [*dict.fromkeys([*taken_out, *self._tied_to(centre)])]
        for task in taken_out:
            self._take_out(task)
        if noise.fraction() < SLIDE_CHANCE:
            self._slide_away([task for task in near[count:] if task in self._seats], moment)
        allowance = sum(self._weights[task] for task in left_out)
        if (failed := self._put_back([*taken_out, *left_out], moment, allowance)) is not None:
            return failed
        self._seats = former_seats
        for line, former in self._former_lines.items():
            line.times, line.amounts = former.times, former.amounts
        return left_out

    def _nearest(self, moment: float, workers: set[WorkerTimeline]) -> list[Task]:
        """The tasks on these workers, roughly by how near they are to a moment."""
        seats, noise, blur = self._seats, self._noise.fraction, self._typical_span / 2

        def distance(task: Task) -> float:
            start = seats[task].start
            return max(start - moment, moment - start - task.span, 0) + noise() * blur

        there = [task for task, x in seats.items() if not workers.isdisjoint(x.room.timelines)]
        self.steps += 4 + len(seats) // 16 + len(there) // 2
        return sorted(there, key=distance)

    def _tied_to(self, task: Task) -> list[Task]:
        """The seated tasks that can be in this one's way even from other workers."""
        tied = [*self._before[task.job], *self._after[task.job]]
        if task.job in self._parallel:
            tied += (other for other in self._problem.tasks if other.job == task.job)
        return [other for other in tied if other in self._seats]

    def _slide_away(self, tasks: list[Task], moment: float) -> None:
        """Move tasks as far from a moment as they can go in their own room, the farthest first."""
        for task in reversed(tasks):
            start, room = self._seats[task]
            opens, due = self._window(task)
            is_after = start + task.span / 2 > moment
            if len(room.held) > 1 or start == (due - task.span if is_after else opens):
                continue
            ((line, amounts),) = room.held
            self._take_out(task)
            self.steps += 1
            if is_after:
                start = line.latest(due, task.span, amounts)
            else:
                start = line.earliest(opens, task.span, amounts)
            self._put(task, _Seat(start, room))

    def _put_back(self, tasks: list[Task], moment: float, allowance: float) -> list[Task] | None:
        """Returns those that find no seat, or None once they weigh more than the allowance."""
        noise, failed, weight = self._noise.fraction, [], 0.0
        late = noise() < 0.5
        for task in sorted(tasks, key=self._pick_order(late)):
            is_after = (task.start + task.due) / 2 > moment
            if seat := self._find(task, late=late if noise() < 0.5 else is_after):
                self._put(task, seat)
                continue
            failed.append(task)
            weight += self._weights[task]
            if weight > allowance:
                return None
        return failed

    def _pick_order(self, late: bool) -> Callable[[Task], float]:
        """A sort key with some noise in it."""
        noise = self._noise.fraction

        def most_urgent(task: Task) -> float:
            limit = -task.start if late else task.due
            return limit - noise() * (task.span + self._typical_span)

        def heaviest(task: Task) -> float:
            return -self._weights[task] * (0.5 + noise())

        def tightest(task: Task) -> float:
            return (task.due - task.start) / task.size * (0.5 + noise())

        return self._noise.choice((most_urgent, heaviest, tightest))

    def _tidy(self) -> None:
        """Put back what need not have moved, and start the rest as early as it can."""
        for task in sorted(self._seats, key=lambda task: self._seats[task].start):
            seat = self._take_out(task)
            choices = (self._present_seat(task), seat, self._find(task, late=False))
            self._put(task, min(filter(None, choices), key=lambda each: each.start))

    # Finding a seat

    def _window(self, task: Task) -> tuple[float, float]:
        """A task's own window, narrowed by the seats of the jobs before and after it."""
        start, due, seats = task.start, task.due, self._seats
        if before := self._before[task.job]:
            self.steps += 1 + len(before) // 8
            start = max([start, *(seats[x].start + x.span for x in before if x in seats)])
        if after := self._after[task.job]:
            self.steps += 1 + len(after) // 8
            due = min([due, *(seats[x].start for x in after if x in seats)])
        return start, due

    def _present_seat(self, task: Task) -> _Seat | None:
        """The slot that a task had before the search, if that is free."""
        if not (slot := self._problem.present.get(task)):
            return None
        opens, due = self._window(task)
        room, end = self._room(task, slot.timelines, slot.places), slot.start + task.span
        is_free = all(line.until(slot.start, amounts) >= end for line, amounts in room.held)
        return _Seat(slot.start, room) if is_free and opens <= slot.start and end <= due else None

    def _find(self, task: Task, *, late: bool) -> _Seat | None:
        """The earliest seat, or with `late` the latest where that is simple to find."""
        start, due = self._window(task)
        parallel = self._parallel.get(task.job)
        while start < inf:
            if task.shape.count > 1:
                seat = self._across_nodes(task, start, due)
            else:
                seat = self._on_one_node(task, start, due, late and not parallel)
            if seat is None or parallel is None:
                return seat
            if (start := parallel.earliest(seat.start, task.span, 1)) == seat.start:
                return seat
        return None

    def _on_one_node(self, task: Task, start: float, due: float, late: bool) -> _Seat | None:
        span, best, best_rank = task.span, None, (True, inf, inf)
        for room, gpu_test in self._options.get(task) or self._list_options(task):
            self.steps += 6 if gpu_test else 1
            line, amounts = room.held[0]  # The worker's. That of `max_parallel` may follow it.
            if late:
                begin = line.latest(due, span, amounts, gpu_test)
            else:
                begin = line.earliest(start, span, amounts, gpu_test)
            if start <= begin <= due - span:
                chance = self._noise.fraction()
                rank = (chance < DETOUR_CHANCE, -begin if late else begin, chance)
                if rank < best_rank:
                    best, best_rank = _Seat(begin, room), rank
        if best is None or (needs := best.room.places[0].needs).gpus <= 1:
            return best
        self.steps += 4
        (timeline,) = best.room.timelines
        free = self._lines[timeline].least(best.start, best.start + span)
        place = Place(timeline.worker, needs, timeline.layout.pick_gpus(free, needs))
        return _Seat(best.start, self._room(task, (timeline,), (place,)))

    def _list_options(self, task: Task) -> list[tuple[_Room, GpuTest | None]]:
        """For a task of one node: its room on each worker, or on each GPU if it needs one.

        Several GPUs have too many combinations to list, so they are left open, with a test.
        """
        options = self._options[task] = []
        for timeline in task.timelines:
            layout = timeline.layout
            needs = layout.sized(task.shape.nodes[0][0])
            if needs.gpus == 1:
                gpus = layout.gpus_with_room(timeline.capacity, needs.each_gpu)
                places, test = [Place(timeline.worker, needs, (gpu,)) for gpu in gpus], None
            else:
                places, test = [Place(timeline.worker, needs)], layout.gpu_test(needs)
            options += ((self._room(task, (timeline,), (place,)), test) for place in places)
        return options

    def _across_nodes(self, task: Task, start: float, due: float) -> _Seat | None:
        def line_of(timeline: WorkerTimeline) -> Availability:
            self.steps += 1
            return self._lines[timeline]

        timelines = self._noise.shuffled(task.timelines)
        begin, places = packing.earliest(line_of, timelines, task.shape, start, task.span)
        if begin + task.span > due:
            return None
        by_worker = {timeline.worker: timeline for timeline in timelines}
        return _Seat(begin, self._room(task, tuple(by_worker[x.worker] for x in places), places))

    def _room(self, task: Task, timelines: tuple[WorkerTimeline, ...], places: Places) -> _Room:
        self.steps += len(places)
        held = [
            (self._lines[timeline], timeline.layout.vector(place.needs, 1, place.devices))
            for timeline, place in zip(timelines, places, strict=True)
        ]
        if parallel := self._parallel.get(task.job):
            held.append((parallel, 1))
        return _Room(timelines, places, held)

    # Changing the plan

    def _put(self, task: Task, seat: _Seat) -> None:
        self._seats[task] = seat
        self._mark(task, seat, 1)

    def _take_out(self, task: Task) -> _Seat:
        seat = self._seats.pop(task)
        self._mark(task, seat, -1)
        return seat

    def _mark(self, task: Task, seat: _Seat, sign: int) -> None:
        start, room = seat
        for line, amounts in room.held:
            self.steps += 1
            if line not in self._former_lines:
                self._former_lines[line] = line.copy()
            line.take(start, start + task.span, sign * amounts)
