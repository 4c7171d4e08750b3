"""Free amounts over time, as a step function. It knows nothing of what the amounts are."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from math import inf
from operator import add, sub

Vector = tuple[int, ...]


class Timeline:
    """`free[i]` is what is free from `times[i]` until `times[i + 1]`; the last step never ends.

    Neighbouring steps always differ, so a span that is taken and given back leaves no trace.
    """

    __slots__ = ("free", "times")

    def __init__(self, capacity: Vector) -> None:
        self.times = [-inf]
        self.free = [capacity]

    def copy(self) -> "Timeline":
        twin = Timeline(())
        twin.times, twin.free = self.times.copy(), self.free.copy()
        return twin

    def take(self, start: float, end: float, amounts: Vector) -> None:
        self._change(start, end, amounts, sub)

    def give(self, start: float, end: float, amounts: Vector) -> None:
        self._change(start, end, amounts, add)

    def least(self, start: float, end: float) -> Vector:
        """What is free throughout `[start, end)`."""
        first = bisect_right(self.times, start) - 1
        steps = self.free[first : max(bisect_left(self.times, end), first + 1)]
        return steps[0] if len(steps) == 1 else tuple(map(min, *steps))

    def earliest(self, now: float, duration: float, enough: Callable[[Vector], object]) -> float:
        """The first time from which there is enough for `duration`, or infinity.

        A step that is already past counts as imminent: its lease is overdue, and not yet gone.
        """
        for time, free in zip(self.times, self.free, strict=True):
            if enough(free) and enough(self.least(time, max(time, now) + duration)):
                return time
        return inf

    def _change(
        self, start: float, end: float, amounts: Vector, operation: Callable[[int, int], int]
    ) -> None:
        if start >= end:
            return
        times, free = self.times, self.free
        first, stop = self._split(start), self._split(end)
        for step in range(first, stop):
            free[step] = tuple(map(operation, free[step], amounts))
        for step in (stop, first):
            if 0 < step < len(times) and free[step] == free[step - 1]:
                del times[step], free[step]

    def _split(self, time: float) -> int:
        """Make a step begin at `time`, and return its number."""
        if time == inf:
            return len(self.times)
        step = bisect_left(self.times, time)
        if step == len(self.times) or self.times[step] != time:
            self.times.insert(step, time)
            self.free.insert(step, self.free[step - 1])
        return step
