"""The arithmetic of charts: where each bar of a timeline goes, and the series under the others."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate

Stretch = tuple[int, int, float, float]
"""A worker's number, how many of its CPUs, and from when until when."""

Bar = tuple[int, float, float, int, int]
"""Its item, its start and end, its first row, and how many rows."""


def lay_out(cpus: Sequence[int], items: Iterable[Iterable[Stretch]]) -> list[Bar]:
    """Give each CPU a row. CPUs are not told apart, so a stretch takes the first that are free."""
    firsts = [0, *accumulate(cpus)]
    free = [[(firsts[worker], firsts[worker + 1])] for worker in range(len(cpus))]
    held: list[tuple[float, int, tuple[int, int]]] = []
    bars: list[Bar] = []
    stretches = (
        (x[2], item, x) for item, theirs in enumerate(items) for x in theirs if x[2] < x[3]
    )
    for start, item, (worker, wanted, _, end) in sorted(stretches):
        while held and held[0][0] <= start:
            _, owner, rows = heappop(held)
            _give(free[owner], rows)
        for first, stop in _take(free[worker], wanted):
            heappush(held, (end, worker, (first, stop)))
            if bars and bars[-1][:3] == (item, start, end) and sum(bars[-1][3:]) == first:
                first = bars.pop()[3]
            bars.append((item, start, end, first, stop - first))
    return bars


def busy(bars: Iterable[Bar], start: float, end: float, bins: int) -> list[float]:
    """How many rows are in use, on average, in each of so many equal spans of time."""
    width, partial, whole = (end - start) / bins or 1.0, [0.0] * (bins + 1), [0] * (bins + 2)
    for _, begin, stop, _, rows in bars:
        for time, change in ((begin, rows), (stop, -rows)):
            place, part = divmod((time - start) / width, 1)
            partial[int(place)] += change * (1 - part)
            whole[int(place) + 1] += change
    return [a + b for a, b in zip(partial[:bins], accumulate(whole), strict=False)]


def shares(values: Sequence[float], edges: Sequence[float]) -> list[float]:
    """The share of the values below the first edge, between each two, and from the last."""
    counts = [0] * (len(edges) + 1)
    for value in values:
        counts[bisect_right(edges, value)] += 1
    return [count / (len(values) or 1) for count in counts]


def _take(free: list[tuple[int, int]], wanted: int) -> Iterator[tuple[int, int]]:
    while wanted and free:
        place = next((n for n, (first, stop) in enumerate(free) if stop - first >= wanted), 0)
        first, stop = free.pop(place)
        if stop - first > wanted:
            free.insert(place, (first + wanted, stop))
            stop = first + wanted
        wanted -= stop - first
        yield first, stop


def _give(free: list[tuple[int, int]], rows: tuple[int, int]) -> None:
    first, stop = rows
    for other in [x for x in free if x[1] == first or x[0] == stop]:
        free.remove(other)
        first, stop = min(first, other[0]), max(stop, other[1])
    insort(free, (first, stop))
