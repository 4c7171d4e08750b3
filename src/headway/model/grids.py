"""A grid: every combination of some settings, worked out from a task's index and never stored.

Its tasks are numbered from 1 in the order of nested loops. The outermost goes through the table's
rows or the array, if there is one, and the innermost through the last axis. A task's row has that
table's values or the array's index, and then a value of each axis.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from msgspec import Struct

from headway.model.indexes import parse_cached


class Grid(Struct, frozen=True, omit_defaults=True):
    """Each of the `axes` has the values of one setting."""

    axes: tuple[tuple[bytes, ...], ...]
    array: str | None = None
    table_rows: int = 0

    @property
    def points(self) -> int:
        """How many tasks there are for each of the table's rows, or each index of the array."""
        return prod(map(len, self.axes))

    @property
    def tasks(self) -> int:
        return self.points * (len(parse_cached(self.array)) if self.array else self.table_rows or 1)

    def table_row_of(self, index: int) -> int:
        """Which of the table's rows a task has. Both count from 1."""
        return (index - 1) // self.points + 1

    def values(self, index: int) -> list[bytes]:
        """A task's row, without the table's part of it."""
        position, values = index - 1, []
        for axis in reversed(self.axes):
            position, place = divmod(position, len(axis))
            values.append(axis[place])
        if self.array:
            values.append(b"%d" % parse_cached(self.array)[position])
        return values[::-1]


class Factor(NamedTuple):
    """One of the loops: the table, the array or an axis.

    It fills these `columns` of a row, and takes the next of its `size` values every `stride` tasks.
    """

    columns: range
    size: int
    stride: int

    @property
    def positions(self) -> range:
        """The first task with each of its values, counted from 0."""
        return range(0, self.size * self.stride, self.stride)


class GridRows(Sequence[list[bytes]]):
    """The row of each task, in their order."""

    def __init__(self, grid: Grid, table: Sequence[list[bytes]] = ()) -> None:
        self.grid = grid
        self.table = table
        self._length = grid.tasks
        self._points = stride = grid.points
        self.factors: list[Factor] = []
        width = len(table[0]) if table else 1 if grid.array else 0
        if width:
            self.factors.append(Factor(range(width), self._length // stride, stride))
        for column, axis in enumerate(grid.axes, width):
            stride //= len(axis)
            self.factors.append(Factor(range(column, column + 1), len(axis), stride))

    def factors_of(self, columns: Collection[int]) -> list[Factor]:
        return [x for x in self.factors if any(column in x.columns for column in columns)]

    def __getitem__(self, position: int) -> list[bytes]:  # type: ignore[override]
        if not 0 <= position < self._length:
            raise IndexError(position)
        values = self.grid.values(position + 1)
        return self.table[position // self._points] + values if self.table else values

    def __len__(self) -> int:
        return self._length


def first_positions(factors: Iterable[Factor]) -> Iterator[int]:
    """The first task with each combination of these factors' values, counted from 0."""
    return map(sum, product(*(factor.positions for factor in factors)))
