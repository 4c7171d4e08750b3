"""The indexes of a job's tasks, kept as ranges however many there are."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from math import gcd

from headway.model.errors import BadInputError
from headway.model.limits import MAX_ARRAY_PARTS, MAX_NUMBER, MAX_TASKS

_PART = r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*(?::\s*([0-9]{1,18})\s*)?)?"
# Ranges that interleave are merged index by index, which is quick only up to here.
_MAX_INTERLEAVED = 1_000_000


class Indexes:
    """An ascending set of indexes. An index's *position* is its place in that order, from 0."""

    __slots__ = ("_firsts", "_offsets", "runs")

    def __init__(self, runs: Iterable[range]) -> None:
        """Take runs that ascend and do not interleave."""
        self.runs = tuple(runs)
        self._firsts = [run.start for run in self.runs]
        self._offsets = [0, *accumulate(map(len, self.runs))]

    @classmethod
    def of(cls, indexes: Iterable[int]) -> "Indexes":
        """Gather indexes into as few runs as one pass finds."""
        return cls(()).union(indexes)

    def union(self, indexes: Iterable[int]) -> "Indexes":
        """These and some more. Only those from the least of the new ones on are gathered again."""
        if not (later := set(indexes)):
            return self
        runs, least = [*self.runs], min(later)
        while runs and runs[-1][-1] >= least:
            run = runs.pop()
            below = bisect_left(run, least)
            later.update(run[below:])
            if below:
                runs.append(run[:below])
        for index in sorted(later):
            if runs and (len(last := runs[-1]) == 1 or index - last[-1] == last.step):
                runs[-1] = range(last.start, index + 1, index - last[-1])
            else:
                runs.append(range(index, index + 1))
        return Indexes(runs)

    def difference(self, indexes: Iterable[int]) -> "Indexes":
        """These without some, all of which must be among them."""
        runs: list[range] = []
        start = 0
        for stop in [*sorted(map(self.position, indexes)), len(self)]:
            if start < stop:
                runs += self.runs_at(range(start, stop))
            start = stop + 1
        return Indexes(runs)

    @classmethod
    @lru_cache(maxsize=16)
    def parse(cls, text: str) -> "Indexes":
        """Read `0-99:2,200`. An index that is named twice counts once.

        A job's are read at each step of its submission, and may have 100,000 parts.
        """
        if text == "1":
            return cls([range(1, 2)])
        parts = text.split(",")
        if len(parts) > MAX_ARRAY_PARTS:
            raise BadInputError(
                f"The array has {len(parts):,} parts, and the limit is {MAX_ARRAY_PARTS:,}. "
                "Put the values in a file, and use --each-line."
            )
        runs = sorted(map(_parse_run, parts), key=lambda run: run.start)
        count = sum(map(len, runs))
        if count > MAX_TASKS:
            raise BadInputError(
                f"The array has {count:,} tasks, and the limit for one job is {MAX_TASKS:,}. "
                "Split it into several jobs."
            )
        if all(earlier[-1] < later.start for earlier, later in pairwise(runs)):
            return cls(runs)
        return _merge(tuple(runs))

    @classmethod
    def normalise(cls, text: str) -> str:
        """The usual spelling of an array, or the given one if that has fewer parts."""
        indexes = cls.parse(text)
        if len(indexes.runs) > text.count(",") + 1:
            return "".join(text.split())
        return str(indexes)

    def position(self, index: int) -> int:
        """Find where an index stands. Raises ValueError if it is not one of these."""
        number = max(bisect_right(self._firsts, index) - 1, 0)
        return self._offsets[number] + self.runs[number].index(index)

    def count_below(self, index: int) -> int:
        number = max(bisect_right(self._firsts, index) - 1, 0)
        run = self.runs[number]
        return self._offsets[number] + len(range(run.start, min(index, run.stop), run.step))

    def runs_at(self, positions: range) -> Iterator[range]:
        """The indexes at these consecutive positions."""
        number = bisect_right(self._offsets, positions.start) - 1
        while (offset := self._offsets[number]) < positions.stop:
            yield self.runs[number][max(positions.start - offset, 0) : positions.stop - offset]
            number += 1

    def positions_among(self, chosen: range) -> Iterator[range]:
        """The positions of those of the chosen indexes that are among these, in order."""
        number = max(bisect_right(self._firsts, chosen.start) - 1, 0)
        while number < len(self.runs) and (run := self.runs[number]).start <= chosen[-1]:
            if common := _intersection(run, chosen):
                first = self._offsets[number] + run.index(common.start)
                step = common.step // run.step
                yield range(first, first + len(common) * step, step)
            number += 1

    def first_not_in(self, others: "Indexes") -> int | None:
        for run in self.runs:
            if sum(map(len, others.positions_among(run))) < len(run):
                # Of its beginnings, the shortest that has a missing index ends in that.
                return run[bisect_left(range(len(run)), True, key=partial(others._lacks, run))]
        return None

    def _lacks(self, run: range, last: int) -> bool:
        """Whether any index of a run, up to the one at this place in it, is not among these."""
        return sum(map(len, self.positions_among(run[: last + 1]))) <= last

    def select(self, values: bytes, chosen: "Indexes") -> bytes:
        """From a byte for each of these indexes, those of the chosen ones."""
        spans = (span for run in chosen.runs for span in self.positions_among(run))
        return b"".join(values[span.start : span.stop : span.step] for span in spans)

    def __getitem__(self, position: int) -> int:
        number = bisect_right(self._offsets, position) - 1
        return self.runs[number][position - self._offsets[number]]

    def __contains__(self, index: int) -> bool:
        number = bisect_right(self._firsts, index) - 1
        return number >= 0 and index in self.runs[number]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.runs)

    def __len__(self) -> int:
        return self._offsets[-1]

    def __str__(self) -> str:
        return ",".join(map(_format_run, self.runs))


@lru_cache(maxsize=4)
def _merge(runs: tuple[range, ...]) -> Indexes:
    """The union of runs that overlap. A job's are parsed again whenever it is read from disk."""
    union: set[int] = set()
    for run in runs:
        union.update(run[: _MAX_INTERLEAVED + 1])
        if len(union) > _MAX_INTERLEAVED:
            raise BadInputError(
                f"The array's ranges overlap, which is allowed up to {_MAX_INTERLEAVED:,} tasks. "
                "Write ranges that follow one another."
            )
    return Indexes.of(union)


def _intersection(one: range, other: range) -> range:
    """By the Chinese remainder theorem."""
    divisor, gap = gcd(one.step, other.step), other.start - one.start
    if gap % divisor:
        return range(0)
    period = other.step // divisor
    common = one.start + gap // divisor * pow(one.step // divisor, -1, period) * one.step
    step, least = one.step * period, max(one.start, other.start)
    return range(least + (common - least) % step, min(one.stop, other.stop), step)


def _parse_run(part: str) -> range:
    match = re.fullmatch(_PART, part)
    if not match:
        remedy = "Write it like 1-100 or 0-99:2,200."
        if "%" in part:
            remedy = "To limit how many tasks run at once, use --max-parallel."
        raise BadInputError(f"{part.strip()!r} is not an index or a range of them. {remedy}")
    first = int(match[1])
    last = int(match[2] or first)
    step = int(match[3] or 1)
    if last < first:
        raise BadInputError(f"The range {first}-{last} runs backwards. Write {last}-{first}.")
    if step == 0:
        raise BadInputError(f"The range {part.strip()} has a step of 0. Use 1 or more.")
    if last > MAX_NUMBER:
        raise BadInputError(f"The index {last} is above the limit of {MAX_NUMBER}.")
    return range(first, last + 1, step)


def _format_run(run: range) -> str:
    if len(run) == 1:
        return str(run.start)
    return f"{run.start}-{run[-1]}" + (f":{run.step}" if run.step > 1 else "")


parse_cached = Indexes.parse
"""For a job's indexes, where they are read again for each of its tasks."""
