"""The arithmetic of charts: where each bar of a timeline goes, and the series under the others."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate

Stretch = tuple[int, int, float, float]
"""A worker's number, how many of its CPUs, and from when until when."""

Bar = tuple[int, float, float, int, int]
"""A bar's item, its start and end, its first row, and how many rows."""


def lay_out(cpus: Sequence[int], items: Iterable[Iterable[Stretch]]) -> list[Bar]:
    """Give each CPU a row. CPUs are not told apart, so a stretch takes the first that are free."""
    firsts = [0, *accumulate(cpus)]
    free = [[(firsts[worker], firsts[worker + 1])] for worker in range(len(cpus))]
    held: list[tuple[float, int, tuple[int, int]]] = []
    bars: list[Bar] = []
    by_start = sorted(
        (start, item, worker, wanted, end)
        for item, stretches in enumerate(items)
        for worker, wanted, start, end in stretches
        if start < end
    )
    for start, item, worker, wanted, end in by_start:
        while held and held[0][0] <= start:
            _, owner, rows = heappop(held)
            _release_rows(free[owner], rows)
        for first, stop in _take_rows(free[worker], wanted):
            heappush(held, (end, worker, (first, stop)))
            _add_bar(bars, (item, start, end, first, stop - first))
    return bars


def _add_bar(bars: list[Bar], bar: Bar) -> None:
    """Append a bar, or widen the last one if that is the same item and times, one row above."""
    item, start, end, first, rows = bar
    if bars:
        last_item, last_start, last_end, last_first, last_rows = bars[-1]
        same_span = (last_item, last_start, last_end) == (item, start, end)
        if same_span and last_first + last_rows == first:
            bars[-1] = (item, start, end, last_first, last_rows + rows)
            return
    bars.append(bar)


def busy(bars: Iterable[Bar], start: float, end: float, bins: int) -> list[float]:
    """How many rows are in use, on average, in each of so many equal spans of time."""
    width = (end - start) / bins or 1.0
    # A change counts in part in its own bin, and whole in every later bin.
    partial = [0.0] * (bins + 1)
    whole = [0] * (bins + 2)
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


def _take_rows(free: list[tuple[int, int]], wanted: int) -> Iterator[tuple[int, int]]:
    """Take `wanted` rows from the free ranges, in one piece if a range is large enough."""
    while wanted and free:
        place = next((n for n, (first, stop) in enumerate(free) if stop - first >= wanted), 0)
        first, stop = free.pop(place)
        if stop - first > wanted:
            free.insert(place, (first + wanted, stop))
            stop = first + wanted
        wanted -= stop - first
        yield first, stop


def _release_rows(free: list[tuple[int, int]], rows: tuple[int, int]) -> None:
    """Return a range of rows to the free ones, and merge it with its neighbours."""
    first, stop = rows
    for other in [x for x in free if x[1] == first or x[0] == stop]:
        free.remove(other)
        first, stop = min(first, other[0]), max(stop, other[1])
    insort(free, (first, stop))
