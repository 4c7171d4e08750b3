"""Holds for jobs that cannot start yet, pencilled over the calendar for the length of one pass.

This is backfilling. A job gets a hold at the earliest time that it fits, and whatever comes after
it may start only where that hold is left whole. Two things are added:

- Some running leases are *yielding*: lanes of later jobs, whose tasks are short and whose queues
  can be recalled, and tasks that were started on condition of giving way. Holds are placed as if
  they had yielded, and each must then fit around the holds like a newcomer.
- Behind tasks without a time limit there is no earliest time. The hold then claims as much of its
  needs as is free, and so grows with each task that ends until the job can start.
"""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from math import inf
from typing import NamedTuple

from headway.core.planning import mapper
from headway.core.planning.calendar import Calendar, Column
from headway.core.planning.leases import Course, Lease
from headway.core.planning.mapper import Places
from headway.core.planning.timeline import Timeline, Vector, lesser
from headway.model.resources import Needs, Shape

CLAIM_AHEAD_SECONDS = 3600.0
"""A claim begins this far ahead, so tasks with a shorter limit can use what it has gathered."""


class Hold(NamedTuple):
    start: float
    """Infinite where it is not known."""
    end: float = inf
    places: Places = ()


class Draft:
    def __init__(
        self,
        calendar: Calendar,
        columns: Mapping[str, Column],
        now: float,
        yielding: Mapping[int, Lease],
    ) -> None:
        """`yielding` has the leases that have yet to be fitted around the holds."""
        self._calendar = calendar
        self._columns = columns
        self._now = now
        self._yielding = yielding
        self._lines: dict[Column, Timeline] = {}

    def overlay(self, column: Column) -> Timeline | None:
        return self._lines.get(column)

    def free_until(self, column: Column, end: float) -> Vector:
        """What a lease that starts now can have without touching any hold."""
        free = column.timeline.least(-inf, end)
        if line := self._lines.get(column):
            return lesser(free, line.least(-inf, end), line.guards)
        return free

    def lift(self, lease: Lease) -> None:
        """Forget a yielding lease altogether, to fit it in afresh."""
        self.admit(lease, yielded(lease), -1)

    def admit(self, lease: Lease, course: Course, sign: int = 1) -> None:
        """Record a course that was fitted around the holds."""
        if self._lines:
            for track in self._calendar.tracks(lease):
                if line := self._lines.get(track.column):
                    track.take(line, course, sign)

    def hold(self, shape: Shape, span: float, least: float, columns: Sequence[Column]) -> Hold:
        """Hold room for one task where it can first run for at least `least` seconds."""
        start, places = mapper.earliest(self._view, columns, shape, self._now, least)
        if start == inf:
            self._claim_nearest(shape, columns)
            return Hold(inf)
        parts = self._parts(places)
        hold = Hold(start, min(start + span, *(line.until(start, v) for line, v in parts)), places)
        self._mark(hold, 1)
        for place in places:
            # Tasks without a limit may end long before the promise that would cut them.
            column = self._columns[place.worker]
            if any(x.time is None and x.course.broken for x in column.leases.values()):
                self.claim(column, place.needs, start)
        return hold

    def restore(self, hold: Hold) -> bool:
        """Enter a hold of an earlier pass, if it is still ahead and still fits."""
        if not self._now <= hold.start < inf:
            return False
        if any(place.worker not in self._columns for place in hold.places):
            return False
        if fits := all(x.until(hold.start, v) >= hold.end for x, v in self._parts(hold.places)):
            self._mark(hold, 1)
        return fits

    def release(self, hold: Hold) -> None:
        self._mark(hold, -1)

    def _mark(self, hold: Hold, sign: int) -> None:
        for line, amounts in self._parts(hold.places):
            line.take(hold.start, hold.end, sign * amounts)

    def _parts(self, places: Places) -> list[tuple[Timeline, Vector]]:
        columns = [self._columns[place.worker] for place in places]
        return [
            (self._own(column), column.layout.vector(place.needs, 1, place.gpus))
            for column, place in zip(columns, places, strict=True)
        ]

    def _view(self, column: Column) -> Timeline:
        if column in self._lines or not self._yielding.keys().isdisjoint(column.leases):
            return self._own(column)
        return column.timeline

    def _own(self, column: Column) -> Timeline:
        if (line := self._lines.get(column)) is None:
            line = self._lines[column] = column.timeline.copy()
            for id in self._yielding.keys() & column.leases.keys():
                lease = self._yielding[id]
                for track in self._calendar.tracks(lease):
                    if track.column is column:
                        track.take(line, lease.course, -1)
                        track.take(line, yielded(lease))
        return line

    def _claim_nearest(self, shape: Shape, columns: Sequence[Column]) -> None:
        """Choosing the nearest to enough keeps a claim where it has been growing."""
        needs = mapper.largest_first(shape)[0][0]
        wanted = needs.amounts().items()

        def lacking(column: Column) -> float:
            free = column.layout.amounts(self._view(column).free[-1])
            return sum(max(1 - free.get(kind, 0) / amount, 0) for kind, amount in wanted)

        able = (column for column in columns if column.layout.slots(column.capacity, needs))
        for column in nsmallest(shape.count, able, key=lacking):
            self.claim(column, needs, inf)

    def claim(self, column: Column, needs: Needs, end: float) -> None:
        """Keep as much of these needs as is free, until `end`."""
        line, start = self._own(column), self._now + CLAIM_AHEAD_SECONDS
        while start < end:
            stop = min(line.next_change(start), end)
            line.take(start, stop, column.layout.claim(line.least(start, start), needs))
            start = stop


def yielded(lease: Lease) -> Course:
    """What a yielding lease would hold once it had given way."""
    if lease.yields_to and lease.pausable:
        return Course(-inf, lease.course.end, ())
    return Course(-inf, -inf, ())
