"""Holds for jobs that cannot start yet, pencilled over the calendar for the length of one pass.

This is EASY backfilling. The head of the queue gets a hold at the earliest time that it fits, and
whatever comes after it may start only where that hold is left whole. Two things are added:

- Lanes of later jobs are left out when the hold is placed, since their tasks are short and their
  queues can be recalled. Each must then fit around the hold like a newcomer, or drain.
- Behind tasks without a time limit there is no earliest time. The hold then claims as much of its
  needs as is free, and so grows with each task that ends until the head can start.
"""

from collections.abc import Container, Iterable
from math import inf
from typing import NamedTuple

from headway.core.planning.calendar import Column
from headway.core.planning.leases import Lease
from headway.core.planning.timeline import Timeline, Vector
from headway.model.resources import Needs

# A claim begins this far ahead, so tasks with a shorter limit can use what it has gathered.
CLAIM_AHEAD_SECONDS = 3600.0


class Hold(NamedTuple):
    column: Column
    start: float
    """Infinite where it is not known."""


class Draft:
    def __init__(self, now: float, yielding: Container[int]) -> None:
        """`yielding` has the ids of the lanes that have not yet had their turn."""
        self._now = now
        self._yielding = yielding
        self._timelines: dict[str, Timeline] = {}

    def free_until(self, column: Column, end: float) -> Vector:
        """What a lease that starts now can have without touching any hold."""
        free = column.free_until(end)
        if timeline := self._timelines.get(column.worker):
            return tuple(map(min, free, timeline.least(-inf, end)))
        return free

    def admit(self, column: Column, lease: Lease) -> None:
        """Record a lease that was fitted around the holds."""
        if timeline := self._timelines.get(column.worker):
            timeline.take(-inf, lease.end, column.held_by(lease))

    def lift(self, column: Column, lease: Lease) -> None:
        """Forget a lease that is about to be admitted in another shape."""
        if timeline := self._timelines.get(column.worker):
            timeline.give(-inf, lease.end, column.held_by(lease))

    def hold(self, needs: Needs, span: float, columns: Iterable[Column]) -> Hold | None:
        """Hold room for one task on whichever of these workers has it soonest."""
        options = [self._option(column, needs, span) for column in columns]
        if not options:
            return None
        start, _, column, timeline = min(options, key=lambda option: option[:2])
        self._timelines[column.worker] = timeline
        if start == inf:
            begin, end = self._now + CLAIM_AHEAD_SECONDS, inf
        else:
            begin, end = start, max(start, self._now) + span
        timeline.take(begin, end, column.layout.claim(timeline.least(begin, end), needs))
        return Hold(column, max(start, self._now))

    def _option(
        self, column: Column, needs: Needs, span: float
    ) -> tuple[float, float, Column, Timeline]:
        layout = column.layout
        timeline = self._timelines.get(column.worker) or self._without_yielding_lanes(column)
        start = timeline.earliest(self._now, span, lambda free: layout.slots(free, needs))
        lacking = 0.0
        if start == inf:
            # Choosing the nearest to enough keeps a claim on the worker where it has been growing.
            free = layout.amounts(timeline.free[-1])
            lacking = sum(max(1 - free[kind] / n, 0) for kind, n in needs.amounts().items())
        return start, lacking, column, timeline

    def _without_yielding_lanes(self, column: Column) -> Timeline:
        timeline = column.timeline.copy()
        for lease in column.leases.values():
            if lease.id in self._yielding:
                timeline.give(-inf, lease.end, column.held_by(lease))
        return timeline
