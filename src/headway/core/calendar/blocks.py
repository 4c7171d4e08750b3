"""Room for many tasks of one job: finding it in blocks, reserving it, and giving parts back."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from math import floor, inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.availability import FIELD_BITS, TICK_SECONDS, Availability
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Place, Places, Reservation
from headway.core.calendar.packing import View
from headway.core.calendar.replanning import FreeSpace
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import WorkerTimeline
from headway.model.grouping import GroupId
from headway.model.resources import Shape

MAX_BLOCKS = 20_000
MAX_BLOCKS_ACROSS_NODES = 200


class Work(NamedTuple):
    """So many tasks of one group of a job, to be run between two times."""

    job: int
    group: GroupId
    shape: Shape
    span: float
    tasks: int
    start: float
    due: float
    max_parallel: int | None = None
    busy: Sequence[RunSchedule] = ()
    """With `max_parallel`: the schedule of each of the job's slots that runs already."""
    inside: int = 0
    """The booking in which they run."""


class Block(NamedTuple):
    """Room for `width` tasks side by side, `rounds` times over."""

    places: Places
    start: float
    width: int
    rounds: int
    until: float = inf
    """When the room ends."""
    inside: int = 0

    def rounds_by(self, time: float, span: float) -> int:
        return max(min(self.rounds, floor((time - self.start) / span)), 0)


def parallel_room(
    calendar: Calendar, job: int, most: int, busy: Sequence[RunSchedule]
) -> Availability:
    """How many more of a job's tasks may run at each time. It goes negative where too many do."""
    line = Availability(most, 1 << (FIELD_BITS - 1))
    for schedule in busy:
        line.take(schedule.start, schedule.end, 1)
    for reservation in calendar.reservations_of_job(job):
        line.take(reservation.schedule.start, reservation.schedule.end, reservation.width)
    return line


class BlockFinder:
    """Finds blocks in order of their start, each as wide and then as long as it can be."""

    def __init__(self, calendar: Calendar, view: View, work: Work, bound: View) -> None:
        """`bound` has at least what `view` has, and is cheap to work out."""
        self._calendar, self._view, self._work, self._bound = calendar, view, work, bound
        self._lines: dict[WorkerTimeline, Availability] = {}
        self._parallel = None
        if work.max_parallel:
            room = parallel_room(calendar, work.job, work.max_parallel, work.busy)
            self._parallel = room.without_negatives()

    def find(self, timelines: Sequence[WorkerTimeline]) -> list[Block]:
        """Enough for every task to have a slot of its own, or else all that end in time."""
        across = self._work.shape.count > 1
        blocks, slots = [], 0
        for block in self._across_nodes(timelines) if across else self._on_one_node(timelines):
            blocks.append(block)
            slots += block.width
            if slots >= self._work.tasks or len(blocks) >= MAX_BLOCKS:
                break
        return blocks

    def _line(self, timeline: WorkerTimeline) -> Availability:
        return self._lines.get(timeline) or self._view(timeline)

    def _on_one_node(self, timelines: Sequence[WorkerTimeline]) -> Iterator[Block]:
        work, needs = self._work, self._work.shape.nodes[0][0]

        def first(number: int, start: float) -> tuple[float, int]:
            timeline = timelines[number]
            return timeline.layout.earliest(self._line(timeline), start, work.span, needs), number

        # Each entry begins as a lower bound, and is checked when it reaches the top.
        heap = [
            (timeline.layout.earliest(self._bound(timeline), work.start, work.span, needs), number)
            for number, timeline in enumerate(timelines)
        ]
        heapify(heap)
        while heap and heap[0][0] < inf and heap[0][0] + work.span <= work.due:
            start, number = heappop(heap)
            if (entry := first(number, self._when_parallel_allows(start)))[0] == start:
                timeline = timelines[number]
                free = self._line(timeline).least(start, start + work.span)
                width = min(timeline.layout.slots(free, needs), work.tasks)
                if self._parallel:
                    width = min(width, self._parallel.least(start, start + work.span))
                sized = timeline.layout.sized(needs)
                gpus = timeline.layout.pick_gpus(free, sized, width)
                yield self._take((Place(timeline.worker, sized, gpus),), start, width)
            heappush(heap, entry)

    def _across_nodes(self, timelines: Sequence[WorkerTimeline]) -> Iterator[Block]:
        work, start = self._work, self._work.start
        for _ in range(MAX_BLOCKS_ACROSS_NODES):
            if (start := self._when_parallel_allows(start)) < inf:
                start, places = packing.earliest(
                    self._line, timelines, work.shape, start, work.span
                )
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
            timeline = self._calendar.timelines_in(work.inside)[place.worker]
            if timeline not in self._lines:
                self._lines[timeline] = self._view(timeline).copy()
            lines.append(
                (self._lines[timeline], timeline.layout.vector(place.needs, width, place.devices))
            )
        until = min(work.due, *(line.until(start, amounts) for line, amounts in lines))
        rounds = floor(min((until - start) / work.span, work.tasks))
        for line, amounts in lines:
            line.take(start, start + rounds * work.span, amounts)
        return Block(
            places=places, start=start, width=width, rounds=rounds, until=until, inside=work.inside
        )


def earliest_end(blocks: Sequence[Block], work: Work) -> float:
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


def reserve_block(
    calendar: Calendar, owner: Work | Reservation, block: Block, span: float
) -> Reservation:
    """Reserve a block for the job and the group that `owner` is for."""
    schedule = RunSchedule.continuous(block.start, block.start + block.rounds * span)
    tasks = block.width * block.rounds
    return calendar.reserve(
        block.places,
        schedule,
        job=owner.job,
        group=owner.group,
        width=block.width,
        tasks=tasks,
        inside=block.inside,
    )


def take_rounds(
    calendar: Calendar, reservation: Reservation, slots: int, rounds: int, *, front: bool
) -> Reservation | None:
    """Take the first or last rounds of some slots. Returns what is left of those slots."""
    calendar.release(reservation)
    taken = left = reservation.places
    if slots < reservation.width:
        (place,) = reservation.places
        timeline = calendar.timelines_in(reservation.inside)[place.worker]
        free = timeline.layout.gpus_with_room(timeline.free_now, place.needs.each_gpu)
        gpus = sorted(place.devices, key=lambda gpu: gpu not in free)
        cut = slots * place.needs.gpus
        taken = (replace(place, devices=tuple(gpus[:cut])),)
        left = (replace(place, devices=tuple(gpus[cut:])),)
        width = reservation.width - slots
        calendar.reserve(
            left,
            reservation.schedule,
            job=reservation.job,
            group=reservation.group,
            width=width,
            tasks=width * reservation.rounds,
            inside=reservation.inside,
        )
    if rounds == reservation.rounds:
        return None
    start = reservation.schedule.start
    if front:
        start += rounds * reservation.round_seconds
    rest = Block(taken, start, slots, reservation.rounds - rounds, inside=reservation.inside)
    return reserve_block(calendar, reservation, rest, reservation.round_seconds)


def move_up(calendar: Calendar, reservation: Reservation, start: float) -> bool:
    """Start a reservation sooner. Call it in a trial, and keep the trial only if it succeeds."""
    calendar.release(reservation)
    schedule = reservation.schedule.shifted(start - reservation.schedule.start)
    if FreeSpace(calendar.footprints(reservation)).runs_until(start) < schedule.end:
        return False
    calendar.restore(replace(reservation, schedule=schedule))
    return True


def trim(calendar: Calendar, job: int, group: GroupId, tasks: int) -> None:
    """Take room for so many tasks off the end of a group's reservations."""
    while tasks > 0:
        own = (each for each in calendar.reservations_of_job(job) if each.group == group)
        for reservation in sorted(own, key=lambda reservation: -reservation.schedule.end):
            slots = min(reservation.width, tasks)
            rounds = min(reservation.rounds, tasks // slots)
            take_rounds(calendar, reservation, slots, rounds, front=False)
            if not (tasks := tasks - slots * rounds):
                break
