"""Finding reservations in which a job's tasks end by a deadline.

The search tries, in turn:

1. Free room, filled evenly so that the last task ends as early as it can.
2. Free room for some tasks, and pauses for the rest. A pause loses no work, so they start as soon
   as they can, in as few slots as leave time to run one of them again. A task that has a deadline
   itself is paused only if pausing ordinary work will not do.
3. Free room for some tasks, and evictions too for the rest. They take as few slots as will do, and
   take them late, since the victims may end by themselves before then.
4. For one task that can be suspended, slices between other promises.

A brief search takes only the first two steps, and looks only near each end of a job's window. Its
cost does not grow with the number of promises in between.
"""

from collections.abc import Sequence
from functools import cache, partial
from math import ceil, inf
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.availability import on_grid
from headway.core.calendar.blocks import Block, BlockFinder, Work, earliest_end, reserve_block, trim
from headway.core.calendar.leases import Place, Places, Reservation
from headway.core.calendar.packing import View
from headway.core.calendar.preemption import Exactly, Preemptor
from headway.core.calendar.replanning import FreeSpace
from headway.core.calendar.schedules import Interval, RunSchedule, shortest_slice
from headway.core.calendar.timelines import WorkerTimeline

MIN_MARGIN_SECONDS = 30.0
MARGIN_OF_SLACK = 0.1
"""Reservations that are made late still end this long before they are due."""

MAX_TRIES = 12
MAX_EFFORT = 400_000

STEPS_AT_EACH_END = 64
"""How far a brief search looks along a timeline."""

_reclaimable: View = attrgetter("reclaimable")


class Slicing(NamedTuple):
    """How a task can be suspended: what it keeps meanwhile, and the time that it loses."""

    kept_memory: int | None
    overhead: float


class DeadlineSearch:
    def __init__(
        self,
        preemptor: Preemptor,
        pausers: Sequence[Preemptor],
        timelines: Sequence[WorkerTimeline],
        *,
        brief: bool,
    ) -> None:
        """The `pausers` evict nothing, and are tried in turn before the `preemptor`."""
        self._preemptor = preemptor
        self._pausers = pausers
        self._brief = brief
        self._calendar = preemptor.calendar
        self._timelines = timelines

    def plan(self, work: Work, slicing: Slicing | None, *, late: bool) -> bool:
        """Reserve room for all of the work, or change nothing."""
        with self._calendar.trial() as trial:
            left = self._fill_free_room(work)
            trial.keep_if(not left or self._make_room(work._replace(tasks=left), late))
        if trial.kept or slicing is None or self._brief:
            return trial.kept
        views = (packing.as_free, self._preemptor.best_case)
        return any(self._slice(view, work, slicing) for view in views)

    def soonest_end(self, work: Work) -> float:
        """When the work would end, unsliced, if all that runs gave way to it."""
        return earliest_end(self._blocks(self._preemptor.best_case, work), work)

    def _blocks(self, view: View, work: Work, bound: View = _reclaimable) -> list[Block]:
        if self._brief:
            view, bound = _near_ends(view, work), _near_ends(bound, work)
        blocks = BlockFinder(self._calendar, view, work, bound).find(self._timelines)
        self._preemptor.add_effort(len(self._timelines) + 10 * len(blocks))
        return blocks

    def _timelines_of(self, block: Block) -> list[WorkerTimeline]:
        timelines = self._calendar.timelines_in(block.inside)
        return [timelines[place.worker] for place in block.places]

    def _fill_free_room(self, work: Work) -> int:
        """Returns how many tasks found none."""
        blocks = self._blocks(packing.as_free, work, bound=packing.as_free)
        level, left = earliest_end(blocks, work), work.tasks
        for block in blocks:
            if rounds := block.rounds if level == inf else block.rounds_by(level, work.span):
                part = block._replace(rounds=rounds)
                left -= reserve_block(self._calendar, work, part, work.span).tasks
        trim(self._calendar, work.job, work.group, -left)
        return max(left, 0)

    def _make_room(self, work: Work, late: bool) -> bool:
        """Call it in a trial, and keep the trial only if it succeeds."""
        preemptor = self._preemptor
        if preemptor.rules is None or not _hold(self._blocks(preemptor.best_case, work), work):
            return False
        for pauser in self._pausers:
            pauser.reset_effort()
            with self._calendar.trial() as trial:
                trial.keep_if(self._displace(pauser, pauser.within_reach, work, late=False))
            preemptor.add_effort(pauser.effort)
            if trial.kept:
                return True
        return not self._brief and self._displace(preemptor, preemptor.best_case, work, late=late)

    def _displace(self, preemptor: Preemptor, view: View, work: Work, *, late: bool) -> bool:
        for _ in range(MAX_TRIES):
            if not _hold(blocks := self._blocks(cache(view), work), work):
                break
            for block in sorted(blocks, key=lambda block: -block.rounds):
                placed = self._preempt_for(preemptor, block, work, late)
                work = work._replace(tasks=work.tasks - placed)
                if work.tasks <= 0 or preemptor.effort > MAX_EFFORT:
                    trim(self._calendar, work.job, work.group, -work.tasks)
                    return work.tasks <= 0
            lines = (timeline.free for timeline in self._timelines_of(blocks[0]))
            work = work._replace(start=min(line.next_change(blocks[0].start) for line in lines))
            if work.start == inf:
                break
        return False

    def _preempt_for(self, preemptor: Preemptor, block: Block, work: Work, late: bool) -> int:
        """Take as much of a block as is needed and can be had. Returns for how many tasks."""
        rounds = block.rounds
        if preemptor in self._pausers:
            rounds = block.rounds_by(work.due - work.span, work.span) or rounds
        width = min(block.width, ceil(work.tasks / rounds))
        while width:
            rounds = min(block.rounds, ceil(work.tasks / width))
            timelines = self._timelines
            if width * rounds < work.tasks:
                timelines = self._timelines_of(block)
            starts = [block.start]
            if late:
                slack = work.due - block.start - rounds * work.span
                margin = on_grid(max(slack * MARGIN_OF_SLACK, MIN_MARGIN_SECONDS))
                latest = min(block.until, work.due - margin) - rounds * work.span
                starts = [latest, *starts] if latest > block.start else starts
            for start in starts:
                if self._reserve(
                    preemptor, work, timelines, Block((), start, width, rounds, inside=work.inside)
                ):
                    return width * rounds
            width //= 2
        return 0

    def _reserve(
        self, preemptor: Preemptor, work: Work, timelines: Sequence[WorkerTimeline], block: Block
    ) -> bool:
        shape, needs = work.shape, work.shape.nodes[0][0]
        if block.width > 1:
            shape = replace(shape, nodes=((needs * block.width, 1),))

        def enter(places: Places) -> None:
            if block.width > 1:
                places = tuple(Place(place.worker, needs, place.devices) for place in places)
            reserve_block(self._calendar, work, block._replace(places=places), work.span)

        request = preemptor.anywhere(shape, timelines)
        return preemptor.reserve(
            request, block.start, block.start + block.rounds * work.span, enter
        )

    def _slice(self, view: View, work: Work, slicing: Slicing) -> bool:
        start, shortest = work.start, on_grid(shortest_slice(slicing.overhead))
        for _ in range(MAX_TRIES):
            self._preemptor.add_effort(len(self._timelines))
            start, places = packing.earliest(view, self._timelines, work.shape, start, shortest)
            if start + work.span > work.due or start == inf:
                break
            footprints = self._calendar.footprints(
                Reservation(0, places, RunSchedule.continuous(start, start), inside=work.inside)
            )
            runs, whole = FreeSpace(footprints, view=view).slices(
                start, work.span, slicing.overhead
            )
            if whole and runs[-1][1] <= work.due and self._enter(work, places, runs, slicing):
                return True
            start = min(view(footprint.timeline).next_change(start) for footprint in footprints)
            if start == inf:
                break
        return False

    def _enter(self, work: Work, places: Places, runs: list[Interval], slicing: Slicing) -> bool:
        calendar = self._calendar
        pieces: dict[Interval, Reservation] = {}
        reserve = partial(
            calendar.reserve, job=work.job, group=work.group, tasks=1, inside=work.inside
        )
        schedule = RunSchedule(
            start=runs[0][0],
            end=runs[-1][1],
            runs=tuple(runs),
            evicted=False,
            kept_memory=slicing.kept_memory,
        )
        with calendar.trial() as trial:
            for run in runs:

                def enter(places: Places, run: Interval = run) -> None:
                    pieces[run] = reserve(places, RunSchedule.continuous(*run))

                if not self._preemptor.reserve(Exactly(calendar, places, work.inside), *run, enter):
                    return False
            space = FreeSpace(calendar.footprints(pieces[runs[0]]))
            for piece in pieces.values():
                calendar.release(piece)
            if space.keeps_through(schedule) == inf:
                reserve(places, schedule)
                trial.keep_if(True)
        return trial.kept


def _near_ends(view: View, work: Work) -> View:
    return cache(lambda timeline: view(timeline).ends_of(work.start, work.due, STEPS_AT_EACH_END))


def _hold(blocks: Sequence[Block], work: Work) -> bool:
    return sum(block.width * block.rounds for block in blocks) >= work.tasks
