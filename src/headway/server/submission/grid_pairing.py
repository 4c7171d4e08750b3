"""`--after-each` where either sweep has a grid: a task waits for the one with the same values.

Each of the earlier sweep's factors is paired by itself, so the axes may come in any order, and the
later sweep may have more of them, or fewer values. Two tables pair as they would without a grid.
"""

from collections.abc import Sequence
from typing import NamedTuple

from headway.model.commands import Command
from headway.model.errors import BadInputError
from headway.model.grids import Factor, Grid, GridRows
from headway.model.grouping import Axis
from headway.model.indexes import Indexes
from headway.model.partners import Partners, Term
from headway.model.templates import fold
from headway.server.submission.pairing import Pairing, Sweep, pair_rows


class GridSweep(NamedTuple):
    """A table alone is a grid with no axes, and so is an array, with the column `index`."""

    columns: Sequence[str]
    rows: GridRows

    @classmethod
    def of(cls, command: Command, indexes: str, table: Sequence[list[bytes]]) -> "GridSweep":
        if command.grid:
            return cls(command.columns or (), GridRows(command.grid, table))
        if command.columns:
            return cls(command.columns, GridRows(Grid((), table_rows=len(table)), table))
        return cls(["index"], GridRows(Grid((), array=indexes)))

    @property
    def is_array(self) -> bool:
        return not (self.rows.table or self.rows.grid.axes)

    @property
    def table(self) -> Sweep:
        table = self.rows.table
        return Sweep(len(table), self.columns[: len(table[0])], table)

    def is_table(self, factor: Factor) -> bool:
        return bool(self.rows.table) and factor == self.rows.factors[0]

    def place_of(self, name: str) -> int | None:
        places = (place for place, x in enumerate(self.columns) if x and fold(x) == fold(name))
        return next(places, None)


class _Match(NamedTuple):
    """For each value of one of our loops, which of the values of one of theirs it goes with."""

    ours: Factor
    theirs: Factor
    places: list[int]


def pair_grids(ours: GridSweep, theirs: GridSweep, job: int) -> Pairing | None:
    """None means that they pair by index. `job` is the earlier sweep's number."""
    if _is_same(ours, theirs):
        return None
    if ours.is_array or (theirs.is_array and not ours.rows.grid.array):
        _check_by_index(ours, theirs, job)
        return None
    matches = [_match(ours, theirs, factor, job) for factor in theirs.rows.factors]
    loops = ours.rows.factors
    if any(match.ours not in loops for match in matches):
        loops = [_as_one_loop(ours.rows)]
        matches = [_spread(match, ours.rows) for match in matches]
    offsets = {loop: _offsets(loop, matches) for loop in loops}
    indexes = theirs.rows.grid.array if theirs.is_array else None
    indexes = indexes or f"1-{len(theirs.rows)}"
    is_in_order = all(offsets[loop] == [*loop.positions] for loop in loops)
    if is_in_order and _begins_with(Indexes.parse(indexes), len(ours.rows)):
        return None
    terms = (Term.of(x.stride, offsets[x], _decided_by(x, matches)) for x in loops)
    return Pairing(Partners(indexes, tuple(terms)), "their values")


def _offsets(loop: Factor, matches: list[_Match]) -> list[int]:
    """What each value of one of our loops adds to the position of a task's partner."""
    offsets = [0] * loop.size
    for match in matches:
        if match.ours == loop:
            pairs = zip(offsets, match.places, strict=True)
            offsets = [offset + place * match.theirs.stride for offset, place in pairs]
    return offsets


def _decided_by(loop: Factor, matches: list[_Match]) -> list[Axis]:
    return [Axis(x.theirs.stride, x.theirs.size) for x in matches if x.ours == loop]


def _begins_with(indexes: Indexes, count: int) -> bool:
    """Whether its first indexes are those from 1 to `count`."""
    return indexes[0] == 1 and indexes[count - 1] == count


def _is_same(ours: GridSweep, theirs: GridSweep) -> bool:
    return (
        [*map(fold, ours.columns)] == [*map(fold, theirs.columns)]
        and ours.rows.grid == theirs.rows.grid
        and ours.rows.table == theirs.rows.table
    )


def _check_by_index(ours: GridSweep, theirs: GridSweep, job: int) -> None:
    """An array has nothing but its indexes, which must mean the same in the other sweep."""
    if ours.is_array and theirs.rows.grid.array:
        raise _refusal(job, "it has several tasks for each index of its array")
    if theirs.is_array and len(ours.rows) != len(theirs.rows):
        raise _refusal(job, "it has another number of tasks, and no values to match these to")


def _match(ours: GridSweep, theirs: GridSweep, factor: Factor, job: int) -> _Match:
    found = {column: ours.place_of(theirs.columns[column]) for column in factor.columns}
    shared = {column: own for column, own in found.items() if own is not None}
    own_factors = ours.rows.factors_of(shared.values())
    if theirs.is_table(factor) and ours.rows.table and all(map(ours.is_table, own_factors)):
        pairing = pair_rows(ours.table, theirs.table, job)
        numbers = pairing.partners if pairing else range(1, len(ours.rows.table) + 1)
        return _Match(ours.rows.factors[0], factor, [number - 1 for number in numbers])
    keys = (tuple(theirs.rows[position][x] for x in shared) for position in factor.positions)
    places = {key: place for place, key in enumerate(keys)}
    if len(places) < factor.size:
        names = (theirs.columns[x] for x in factor.columns if x not in shared)
        lacking = next(filter(None, names), "row")
        raise _refusal(job, f"several of its tasks differ only in {lacking}")

    def place_of(position: int) -> int:
        row = ours.rows[position]
        if (key := tuple(row[own] for own in shared.values())) in places:
            return places[key]
        values = (value[:60].decode(errors="backslashreplace") for value in key)
        pairs = (f"{theirs.columns[x]}={value!r}" for x, value in zip(shared, values, strict=True))
        raise _refusal(job, f"it has no task with {' and '.join(pairs)}")

    own = _as_one_loop(ours.rows)
    if len(own_factors) <= 1:  # With none, they have one value, to which any of our loops leads.
        own = (own_factors or ours.rows.factors)[-1]
    return _Match(own, factor, [*map(place_of, own.positions)])


def _as_one_loop(rows: GridRows) -> Factor:
    """For when a table of theirs is matched by several of our loops together."""
    return Factor(range(rows.factors[-1].columns.stop), len(rows), 1)


def _spread(match: _Match, rows: GridRows) -> _Match:
    """The same match, with a place for each task."""
    once = [place for place in match.places for _ in range(match.ours.stride)]
    return _Match(_as_one_loop(rows), match.theirs, once * (len(rows) // len(once)))


def _refusal(job: int, cause: str) -> BadInputError:
    return BadInputError(
        f"--after-each cannot pair these tasks with those of job {job}: {cause}. Give this sweep "
        "the same settings or, to wait for the whole job, use --after."
    )
