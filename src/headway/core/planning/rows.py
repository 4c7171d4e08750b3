"""Rows of planned tasks: finding blocks of room for them, and peeling tasks off them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import floor, inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.planning import mapper
from headway.core.planning.calendar import Calendar, Column
from headway.core.planning.courses import Way
from headway.core.planning.leases import Course, Place, Planned
from headway.core.planning.mapper import Places, View
from headway.core.planning.timeline import FIELD_BITS, TICK_SECONDS, Timeline
from headway.model.resources import Shape

MAX_BLOCKS = 20_000
MAX_BLOCKS_ACROSS_NODES = 200


class Work(NamedTuple):
    """So many tasks of a job, to be run between two times."""

    job: int
    shape: Shape
    span: float
    tasks: int
    start: float
    due: float
    max_parallel: int | None = None
    busy: Sequence[Course] = ()
    """With `max_parallel`: the course of each of the job's slots that runs already."""


class Block(NamedTuple):
    """Room for `width` tasks side by side, `rounds` times over."""

    places: Places
    start: float
    width: int
    rounds: int
    until: float = inf
    """For how long the room lasts."""

    def rounds_by(self, time: float, span: float) -> int:
        return max(min(self.rounds, floor((time - self.start) / span)), 0)


def parallel_room(calendar: Calendar, job: int, most: int, busy: Sequence[Course]) -> Timeline:
    """How many more of a job's tasks may run at each time. It goes negative where too many do."""
    line = Timeline(most, 1 << (FIELD_BITS - 1))
    for course in busy:
        line.take(course.start, course.end, 1)
    for row in calendar.plan_of(job):
        line.take(row.course.start, row.course.end, row.width)
    return line


class BlockFinder:
    """Finds blocks in order of their start, each as wide and then as long as it can be."""

    def __init__(self, calendar: Calendar, view: View, work: Work) -> None:
        self._calendar, self._view, self._work = calendar, view, work
        self._lines: dict[Column, Timeline] = {}
        self._parallel = None
        if work.max_parallel:
            self._parallel = parallel_room(calendar, work.job, work.max_parallel, work.busy)
            self._parallel.free = [max(free, 0) for free in self._parallel.free]

    def find(self, columns: Sequence[Column]) -> list[Block]:
        """Enough for every task to have a slot of its own, or else all that end in time."""
        across = self._work.shape.count > 1
        blocks, slots = [], 0
        for block in self._across_nodes(columns) if across else self._on_one_node(columns):
            blocks.append(block)
            slots += block.width
            if slots >= self._work.tasks or len(blocks) >= MAX_BLOCKS:
                break
        return blocks

    def _line(self, column: Column) -> Timeline:
        return self._lines.get(column) or self._view(column)

    def _on_one_node(self, columns: Sequence[Column]) -> Iterator[Block]:
        work, needs = self._work, self._work.shape.nodes[0][0]

        def first(number: int, start: float) -> tuple[float, int]:
            column = columns[number]
            return column.layout.earliest(self._line(column), start, work.span, needs), number

        # The floor is a bound that costs little. Each entry is checked when it comes to the top.
        heap = [
            (column.layout.earliest(column.floor, work.start, work.span, needs), number)
            for number, column in enumerate(columns)
        ]
        heapify(heap)
        while heap and heap[0][0] < inf and heap[0][0] + work.span <= work.due:
            start, number = heappop(heap)
            if (entry := first(number, self._when_parallel_allows(start)))[0] == start:
                column = columns[number]
                free = self._line(column).least(start, start + work.span)
                width = min(column.layout.slots(free, needs), work.tasks)
                if self._parallel:
                    width = min(width, self._parallel.least(start, start + work.span))
                gpus = column.layout.gpus_in(free)[: width * needs.gpus] if needs.gpus else ()
                yield self._take((Place(column.worker, needs, gpus),), start, width)
            heappush(heap, entry)

    def _across_nodes(self, columns: Sequence[Column]) -> Iterator[Block]:
        work, start = self._work, self._work.start
        for _ in range(MAX_BLOCKS_ACROSS_NODES):
            if (start := self._when_parallel_allows(start)) < inf:
                start, places = mapper.earliest(self._line, columns, work.shape, start, work.span)
            if start == inf or start + work.span > work.due:
                return
            if self._when_parallel_allows(start) == start:
                yield self._take(places, start, 1)

    def _when_parallel_allows(self, start: float) -> float:
        return self._parallel.earliest(start, self._work.span, 1) if self._parallel else start

    def _take(self, places: Places, start: float, width: int) -> Block:
        work = self._work
        lines = [(self._parallel, width)] if self._parallel else []
        for place in places:
            column = self._calendar.columns[place.worker]
            if column not in self._lines:
                self._lines[column] = self._view(column).copy()
            lines.append(
                (self._lines[column], column.layout.vector(place.needs, width, place.gpus))
            )
        until = min(work.due, *(line.until(start, amounts) for line, amounts in lines))
        rounds = floor(min((until - start) / work.span, work.tasks))
        for line, amounts in lines:
            line.take(start, start + rounds * work.span, amounts)
        return Block(places, start, width, rounds, until)


def level(blocks: Sequence[Block], work: Work) -> float:
    """The earliest time by which these blocks hold all the tasks, or infinity."""
    if sum(block.width * block.rounds for block in blocks) < work.tasks:
        return inf
    first = blocks[0].start + work.span
    last = max(block.start + block.rounds * work.span for block in blocks)
    ticks = range(round(first / TICK_SECONDS), round(last / TICK_SECONDS) + 1)

    def tasks_by(tick: int) -> int:
        time = tick * TICK_SECONDS
        return sum(block.width * block.rounds_by(time, work.span) for block in blocks)

    return ticks[bisect_left(ticks, work.tasks, key=tasks_by)] * TICK_SECONDS


def enter(calendar: Calendar, job: int, block: Block, span: float) -> Planned:
    course = Course.unbroken(block.start, block.start + block.rounds * span)
    tasks = block.width * block.rounds
    return calendar.plan(block.places, course, job=job, width=block.width, tasks=tasks)


def peel(
    calendar: Calendar, row: Planned, slots: int, rounds: int, *, front: bool
) -> Planned | None:
    """Take the first or last rounds of some of a row's slots. Returns the rest of those slots."""
    calendar.unplan(row)
    taken = left = row.places
    if slots < row.width:
        (place,) = row.places
        column = calendar.columns[place.worker]
        free = column.layout.gpus_in(column.free_now) if place.gpus else ()
        gpus, cut = sorted(place.gpus, key=lambda gpu: gpu not in free), slots * place.needs.gpus
        taken = (replace(place, gpus=tuple(gpus[:cut])),)
        left = (replace(place, gpus=tuple(gpus[cut:])),)
        width = row.width - slots
        calendar.plan(left, row.course, job=row.job, width=width, tasks=width * row.rounds)
    if rounds == row.rounds:
        return None
    start = row.course.start + front * rounds * row.round_seconds
    rest = Block(taken, start, slots, row.rounds - rounds)
    return enter(calendar, row.job, rest, row.round_seconds)


def move_up(calendar: Calendar, row: Planned, start: float) -> bool:
    """Have a row begin sooner, if there is room. Call it in a trial, and keep that only if so."""
    calendar.unplan(row)
    course = row.course.shifted(start - row.course.start)
    if Way(calendar.tracks(row)).runs_until(start) < course.end:
        return False
    calendar.restore(replace(row, course=course))
    return True


def trim(calendar: Calendar, job: int, tasks: int) -> None:
    """Take room for so many tasks off the end of a job's plan."""
    while tasks > 0:
        for row in sorted(calendar.plan_of(job), key=lambda row: -row.course.end):
            slots = min(row.width, tasks)
            rounds = min(row.rounds, tasks // slots)
            peel(calendar, row, slots, rounds, front=False)
            if not (tasks := tasks - slots * rounds):
                break
