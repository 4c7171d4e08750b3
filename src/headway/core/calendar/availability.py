"""Free amounts over time, as a step function. What the amounts are is for `layout` to say.

A *vector* of amounts is one integer, with a field of `FIELD_BITS` bits for each. Adding and
subtracting vectors is then one operation, and so is comparing them: the top bit of each field, its
*guard*, is set before subtracting, and stays set exactly where the field had enough.

Times lie on a grid of `TICK_SECONDS`, on which sums of floats are exact. So three hours from a
start are the same instant as one hour and then two, and leases that should touch never overlap.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from math import ceil, inf

Vector = int
FIELD_BITS = 56
TICK_SECONDS = 1 / 1024


def on_grid(seconds: float) -> float:
    """A finite time or duration, rounded up to the grid."""
    return ceil(seconds / TICK_SECONDS) * TICK_SECONDS


def covers(free: Vector, amounts: Vector, guards: Vector) -> bool:
    return ((free | guards) - amounts) & guards == guards


def lesser(a: Vector, b: Vector, guards: Vector) -> Vector:
    """The smaller of each amount."""
    a_is_enough = ((a | guards) - b) & guards
    return a ^ ((a ^ b) & (a_is_enough - (a_is_enough >> (FIELD_BITS - 1))))


class Availability:
    """`amounts[i]` is what is free from `times[i]` until `times[i + 1]`; the last step never ends.

    Neighbouring steps always differ, so a span that is taken and given back leaves no trace.
    Nothing may be taken that is not free.
    """

    __slots__ = ("amounts", "guards", "times")

    def __init__(self, capacity: Vector, guards: Vector) -> None:
        self.times = [-inf]
        self.amounts = [capacity]
        self.guards = guards

    def copy(self) -> "Availability":
        twin = Availability(0, self.guards)
        twin.times, twin.amounts = self.times.copy(), self.amounts.copy()
        return twin

    def ends_of(self, start: float, end: float, steps: int) -> "Availability":
        """A line with only so many steps from `start` and before `end`, and nothing else free.

        It is this very line if that has few steps in between.
        """
        times, free = self.times, self.amounts
        first, stop = bisect_right(times, start) - 1, bisect_left(times, end)
        if stop - first <= 2 * steps:
            return self
        twin = Availability(0, self.guards)
        head, tail = first + steps, stop - steps
        twin.times = [-inf, *times[first + 1 : head + 1], *times[tail : stop + 1]]
        twin.amounts = [*free[first:head], 0, *free[tail:stop]]
        if stop < len(times):
            twin.amounts.append(0)
        twin.take(-inf, start, free[first])
        return twin

    def without_negatives(self) -> "Availability":
        """For a plain count, which is the one kind of amount that may be overdrawn."""
        twin = self.copy()
        twin.amounts = [max(amount, 0) for amount in self.amounts]
        return twin

    def take(self, start: float, end: float, amounts: Vector) -> None:
        """Take amounts over `[start, end)`, or give them back if the vector is negated."""
        if start >= end or not amounts:
            return
        times, free = self.times, self.amounts
        first = 0 if start == -inf else self._split(start)
        stop = len(times) if end == inf else self._split(end)
        for step in range(first, stop):
            free[step] -= amounts
        if stop < len(times) and free[stop] == free[stop - 1]:
            del times[stop], free[stop]
        if first and free[first] == free[first - 1]:
            del times[first], free[first]

    def take_up_to(self, start: float, end: float, amounts: Vector) -> None:
        """Take as much of these amounts as is free at each time."""
        while start < end:
            stop = min(self.next_change(start), end)
            self.take(start, stop, lesser(self.least(start, start), amounts, self.guards))
            start = stop

    def least(self, start: float, end: float) -> Vector:
        """What is free throughout `[start, end)`."""
        first = bisect_right(self.times, start) - 1
        least, guards = self.amounts[first], self.guards
        for step in self.amounts[first + 1 : bisect_left(self.times, end)]:
            if ((step | guards) - least) & guards != guards:
                least = lesser(least, step, guards)
        return least

    def until(self, start: float, amounts: Vector) -> float:
        """The first time from `start` at which these amounts are not free, or infinity."""
        free, guards = self.amounts, self.guards
        for step in range(bisect_right(self.times, start) - 1, len(free)):
            if ((free[step] | guards) - amounts) & guards != guards:
                return max(self.times[step], start)
        return inf

    def earliest(
        self,
        start: float,
        duration: float,
        amounts: Vector,
        suits: Callable[[Vector], object] | None = None,
    ) -> float:
        """The first time from `start` at which these amounts are free for `duration`, or infinity.

        `suits` is a further test of what is free throughout that time.
        """
        if duration == inf and suits is None:
            return max(start, self._for_good(amounts))
        times, free, guards = self.times, self.amounts, self.guards
        first = bisect_right(times, start) - 1
        while first < len(times):
            begin, step = max(times[first], start), first
            while ((free[step] | guards) - amounts) & guards == guards:
                step += 1
                if step == len(times) or times[step] >= begin + duration:
                    if suits is None or suits(self.least(begin, begin + duration)):
                        return begin
                    step = first
                    break
            first = step + 1
        return inf

    def latest(
        self,
        end: float,
        duration: float,
        amounts: Vector,
        suits: Callable[[Vector], object] | None = None,
    ) -> float:
        """The mirror of `earliest`: the last start that is done by `end`, or minus infinity."""
        times, free, guards = self.times, self.amounts, self.guards
        last = bisect_left(times, end) - 1
        while last >= 0:
            begin, step = end - duration, last
            while ((free[step] | guards) - amounts) & guards == guards:
                if times[step] <= begin:
                    if suits is None or suits(self.least(begin, end)):
                        return begin
                    step = last
                    break
                step -= 1
            end, last = times[step], step - 1
        return -inf

    def next_change(self, time: float) -> float:
        step = bisect_right(self.times, time)
        return self.times[step] if step < len(self.times) else inf

    def _for_good(self, amounts: Vector) -> float:
        """The time from which these amounts stay free, or infinity."""
        since = inf
        for time, free in zip(reversed(self.times), reversed(self.amounts), strict=True):
            if not covers(free, amounts, self.guards):
                break
            since = time
        return since

    def _split(self, time: float) -> int:
        """Make a step begin at `time`, and return its number."""
        step = bisect_left(self.times, time)
        if step == len(self.times) or self.times[step] != time:
            self.times.insert(step, time)
            self.amounts.insert(step, self.amounts[step - 1])
        return step
