"""The deadline mapper: rows in which a job's tasks end in time.

It tries, in turn:

1. Free room, filled evenly so that the last task ends as early as it can.
2. Free room for some tasks, and preemption for the rest. They take as few slots as will do, and
   take them late, since the victims may end by themselves before then.
3. For one task that can be suspended, slices between other promises.
"""

from collections.abc import Sequence
from math import ceil, inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.planning import mapper, rows
from headway.core.planning.calendar import Column
from headway.core.planning.courses import Way, shortest_slice
from headway.core.planning.leases import Course, Interval, Place, Planned
from headway.core.planning.mapper import Places, View
from headway.core.planning.preemption import Exactly, Preemptor
from headway.core.planning.rows import Block, BlockFinder, Work
from headway.core.planning.timeline import on_grid

MIN_MARGIN_SECONDS = 30.0
MARGIN_OF_SLACK = 0.1
"""Rows that are planned late still end this long before they are due."""

MAX_TRIES = 12
MAX_EFFORT = 400_000


class Slicing(NamedTuple):
    """How a task can be suspended: what it keeps meanwhile, and the time that it loses."""

    kept_memory: int | None
    overhead: float


class DeadlineMapper:
    def __init__(self, preemptor: Preemptor, columns: Sequence[Column]) -> None:
        self._preemptor = preemptor
        self._calendar = preemptor.calendar
        self._columns = columns

    def plan(self, work: Work, slicing: Slicing | None, *, late: bool) -> bool:
        """Enter rows for all of the work, or change nothing."""
        with self._calendar.trial() as trial:
            left = self._fill_free_room(work)
            trial.kept = not (left and self._displace(work._replace(tasks=left), late))
        if trial.kept or slicing is None:
            return trial.kept
        views = (mapper.as_it_is, self._preemptor.at_best)
        return any(self._slice(view, work, slicing) for view in views)

    def soonest_end(self, work: Work) -> float:
        """When the work would end, unsliced, if all that runs gave way to it."""
        return rows.level(self._blocks(self._preemptor.at_best, work), work)

    def _blocks(self, view: View, work: Work) -> list[Block]:
        blocks = BlockFinder(self._calendar, view, work).find(self._columns)
        self._preemptor.effort += len(self._columns) + 10 * len(blocks)
        return blocks

    def _fill_free_room(self, work: Work) -> int:
        """Returns how many tasks found none."""
        blocks = self._blocks(mapper.as_it_is, work)
        level, left = rows.level(blocks, work), work.tasks
        for block in blocks:
            if rounds := block.rounds if level == inf else block.rounds_by(level, work.span):
                left -= rows.enter(
                    self._calendar, work.job, block._replace(rounds=rounds), work.span
                ).tasks
        rows.trim(self._calendar, work.job, -left)
        return max(left, 0)

    def _displace(self, work: Work, late: bool) -> int:
        """Returns how many tasks found no room even so."""
        preemptor = self._preemptor
        if preemptor.referee is None:
            return work.tasks
        for _ in range(MAX_TRIES):
            blocks = self._blocks(preemptor.at_best, work)
            if sum(block.width * block.rounds for block in blocks) < work.tasks:
                break
            for block in sorted(blocks, key=lambda block: -block.rounds):
                work = work._replace(tasks=work.tasks - self._seize(block, work, late))
                if work.tasks <= 0 or preemptor.effort > MAX_EFFORT:
                    rows.trim(self._calendar, work.job, -work.tasks)
                    return max(work.tasks, 0)
            lines = (self._calendar.columns[place.worker].timeline for place in blocks[0].places)
            work = work._replace(start=min(line.next_change(blocks[0].start) for line in lines))
            if work.start == inf:
                break
        return work.tasks

    def _seize(self, block: Block, work: Work, late: bool) -> int:
        """Take as much of a block as is needed and can be had. Returns for how many tasks."""
        width = min(block.width, ceil(work.tasks / block.rounds))
        while width:
            rounds = min(block.rounds, ceil(work.tasks / width))
            columns = self._columns
            if width * rounds < work.tasks:
                columns = [self._calendar.columns[place.worker] for place in block.places]
            starts = [block.start]
            if late:
                slack = work.due - block.start - rounds * work.span
                margin = on_grid(max(slack * MARGIN_OF_SLACK, MIN_MARGIN_SECONDS))
                latest = min(block.until, work.due - margin) - rounds * work.span
                starts = [latest, *starts] if latest > block.start else starts
            for start in starts:
                if self._seat(work, columns, Block((), start, width, rounds)):
                    return width * rounds
            width //= 2
        return 0

    def _seat(self, work: Work, columns: Sequence[Column], block: Block) -> bool:
        shape, needs = work.shape, work.shape.nodes[0][0]
        if block.width > 1:
            shape = replace(shape, nodes=((needs * block.width, 1),))

        def enter(places: Places) -> None:
            if block.width > 1:
                places = tuple(Place(place.worker, needs, place.gpus) for place in places)
            rows.enter(self._calendar, work.job, block._replace(places=places), work.span)

        want = self._preemptor.anywhere(shape, columns)
        return self._preemptor.seat(
            want, block.start, block.start + block.rounds * work.span, enter
        )

    def _slice(self, view: View, work: Work, slicing: Slicing) -> bool:
        start, shortest = work.start, on_grid(shortest_slice(slicing.overhead))
        for _ in range(MAX_TRIES):
            self._preemptor.effort += len(self._columns)
            start, places = mapper.earliest(view, self._columns, work.shape, start, shortest)
            if start + work.span > work.due or start == inf:
                break
            tracks = self._calendar.tracks(Planned(0, places, Course.unbroken(start, start)))
            runs, whole = Way(tracks, view=view).slices(start, work.span, slicing.overhead)
            if whole and runs[-1][1] <= work.due and self._enter(work.job, places, runs, slicing):
                return True
            if (start := min(view(t.column).next_change(start) for t in tracks)) == inf:
                break
        return False

    def _enter(self, job: int, places: Places, runs: list[Interval], slicing: Slicing) -> bool:
        calendar, pieces = self._calendar, []
        course = Course(runs[0][0], runs[-1][1], tuple(runs), False, slicing.kept_memory)
        with calendar.trial() as trial:
            for run in runs:

                def enter(places: Places, run: Interval = run) -> None:
                    pieces.append(calendar.plan(places, Course.unbroken(*run), job=job, tasks=1))

                if not self._preemptor.seat(Exactly(calendar, places), *run, enter):
                    return False
            way = Way(calendar.tracks(pieces[0]))
            for piece in pieces:
                calendar.unplan(piece)
            if way.keeps_through(course) == inf:
                calendar.plan(places, course, job=job, tasks=1)
                trial.kept = True
        return trial.kept
