"""The CPUs and GPUs that are free on all workers together, over time.

Moving a booking changes neither sum. So no search for moves is needed where they are too small.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from math import inf

from headway.core.calendar.availability import FIELD_BITS, Availability, Vector
from headway.core.calendar.layout import Layout, cpus_in
from headway.core.calendar.packing import View
from headway.core.calendar.timelines import WorkerTimeline
from headway.model.resources import Shape

_GUARD = 1 << (FIELD_BITS - 1)


def _pair(cpus: int, thousandths: int) -> Vector:
    return cpus + (thousandths << FIELD_BITS)


def total_of(layout: Layout, vector: Vector) -> Vector:
    return _pair(cpus_in(vector), layout.total_share_in(vector))


class Totals:
    def __init__(self, changes: dict[float, Vector]) -> None:
        times = sorted(time for time, change in changes.items() if change or time == -inf)
        self._free = Availability(0, _pair(_GUARD, _GUARD))
        self._free.times = times
        self._free.amounts = [*accumulate(changes[time] for time in times)]

    @classmethod
    def of(cls, timelines: Iterable[WorkerTimeline], view: View) -> "Totals":
        changes: dict[float, Vector] = defaultdict(int, {-inf: 0})
        for timeline in timelines:
            line, layout, before = view(timeline), timeline.layout, 0
            for time, amounts in zip(line.times, line.amounts, strict=True):
                total = total_of(layout, amounts) if layout.offer.gpus else cpus_in(amounts)
                changes[time] += total - before
                before = total
        return cls(changes)

    @classmethod
    def unlimited(cls) -> "Totals":
        return cls({-inf: _pair(_GUARD - 1, _GUARD - 1)})

    def until(self, start: float, total: Vector) -> float:
        """The first time from `start` at which less than a `total_of` some amounts is free."""
        return self._free.until(start, total)

    def hold(self, shape: Shape, start: float, end: float) -> bool:
        return self.until(start, _least_for(shape)) >= end

    def earliest(self, shape: Shape, start: float, span: float) -> float:
        return self._free.earliest(start, span, _least_for(shape))


def _least_for(shape: Shape) -> Vector:
    return sum(
        count * _pair(needs.cpus, needs.gpus * needs.each_gpu.share) for needs, count in shape.nodes
    )
