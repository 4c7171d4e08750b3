"""Which task of an earlier sweep each task waits for, under `--after-each`.

A sheet is often filtered or sorted between two steps, so a row's number does not identify it. Rows
are paired by their values, and by position only where nothing speaks against that.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.partners import Partners
from headway.model.templates import Row, fold

Values = list[bytes]
_Listed = tuple[int, ...]
"""For each of a job's rows, the index of the task that it waits for."""


class Sweep(NamedTuple):
    """An array has no columns and no rows."""

    tasks: int
    columns: Sequence[str]
    rows: Sequence[Row]

    @property
    def values(self) -> dict[str, Values]:
        named = ((fold(name), place) for place, name in enumerate(self.columns) if name)
        rows = list(self.rows)
        return {name: [row[place] for row in rows] for name, place in named}

    @property
    def is_lines(self) -> bool:
        return list(self.columns) == ["line"]


class Pairing(NamedTuple):
    partners: Partners
    by: str
    """The columns that decided it."""


class _Found(NamedTuple):
    partners: _Listed
    by: str


class _Column(NamedTuple):
    """A column that both sweeps have."""

    name: str
    ours: Values
    theirs: Values

    @property
    def agrees(self) -> bool:
        return self.ours == self.theirs[: len(self.ours)]

    @property
    def identifies(self) -> bool:
        return len(set(self.theirs)) == len(self.theirs)

    @property
    def overlaps(self) -> bool:
        return bool(set(self.ours).intersection(self.theirs) - {b""})

    @property
    def seems_reordered(self) -> bool:
        """As `b.bam, a.bam` do after `a.fq, b.fq`."""
        ours, theirs = ([_stem(value) for value in x] for x in (self.ours, self.theirs))
        return ours != theirs and set(ours) <= set(theirs)

    @property
    def is_numeric(self) -> bool:
        """Such a column is more often a setting than a name."""
        return all(re.fullmatch(rb"[-+.,0-9eE]*", value) for value in self.theirs)

    @property
    def numbers_rows(self) -> bool:
        """Such a column is made anew when a sheet is filtered, and says no more than position."""
        return _counts_up(self.ours) and _counts_up(self.theirs)


class _UncertainError(Exception):
    """Rows cannot be paired for sure. The text is a clause, in which "it" is the earlier job."""


def pair_rows(ours: Sweep, theirs: Sweep, job: int) -> Pairing | None:
    """None means that they pair by index. `job` is the earlier sweep's number."""
    try:
        found = _pair(ours, theirs)
    except _UncertainError as cause:
        raise BadInputError(
            f"--after-each cannot pair these rows with the tasks of job {job}: {cause}. Give both "
            "sheets a column that names each row or, to wait for the whole job, use --after."
        ) from None
    if found is None or found.partners == tuple(range(1, ours.tasks + 1)):
        return None
    return Pairing(Partners.listed(found.partners, theirs.tasks), found.by)


def _pair(ours: Sweep, theirs: Sweep) -> _Found | None:
    same_length = ours.tasks == theirs.tasks
    # An array has nothing but its indexes.
    if not (ours.columns and theirs.columns):
        if ours.columns and ours.tasks < theirs.tasks:
            raise _UncertainError(f"it has {theirs.tasks:,} tasks, and no rows to match these to")
        return None

    # The same sheet again, or its first rows.
    shared = _shared_columns(ours, theirs)
    is_copy = len(shared) == len(ours.columns) and all(column.agrees for column in shared)
    if is_copy and (same_length or _match(shared)):
        return None

    # A column, or several together, that names each of the earlier rows.
    telling = [column for column in shared if column.overlaps and not column.numbers_rows]
    if keys := [column for column in telling if column.identifies]:
        return _by_key(min(keys, key=lambda column: column.is_numeric), keys)
    if partners := _match(telling):
        return _Found(partners, " and ".join(column.name for column in telling))

    # As many rows, with something that speaks for their order and nothing against it.
    is_reordered = any(column.seems_reordered for column in shared)
    if same_length and all(column.agrees for column in telling) and not is_reordered:
        varies = any(column.agrees and len(set(column.ours)) > 1 for column in shared)
        if varies or ours.tasks == 1 or ours.is_lines or theirs.is_lines:
            return None
    raise _UncertainError("no column identifies the rows of both")


def _shared_columns(ours: Sweep, theirs: Sweep) -> list[_Column]:
    """In the earlier sweep's order. Lines may hold the values of any column of a table."""
    our_values, their_values = ours.values, theirs.values
    if names := [name for name in their_values if name in our_values]:
        return [_Column(name, our_values[name], their_values[name]) for name in names]
    if ours.is_lines:
        return [_Column(name, our_values["line"], x) for name, x in their_values.items()]
    if theirs.is_lines:
        return [_Column(name, x, their_values["line"]) for name, x in our_values.items()]
    return []


def _by_key(key: _Column, keys: list[_Column]) -> _Found:
    """Every row must have a partner by the key, and no other column may name a different one."""
    places = _places(key)
    for row, value in enumerate(key.ours, 1):
        if value not in places:
            shown = value[:60].decode(errors="backslashreplace")
            raise _UncertainError(f"it has no {key.name} {shown!r}, which is in row {row}")
    partners = tuple(places[value] for value in key.ours)
    if key.is_numeric and len(set(partners)) < len(partners):
        raise _UncertainError(f"only {key.name} could identify the rows, and here it is repeated")
    for other in keys:
        places = _places(other)
        for row, (value, partner) in enumerate(zip(other.ours, partners, strict=True), 1):
            if value and places.get(value, partner) != partner:
                raise _UncertainError(
                    f"row {row} is its row {partner} by {key.name}, "
                    f"and its row {places[value]} by {other.name}"
                )
    return _Found(partners, key.name)


def _places(column: _Column) -> dict[bytes, int]:
    return {value: index for index, value in enumerate(column.theirs, 1)}


def _match(columns: list[_Column]) -> _Listed | None:
    """Pair rows by these columns together, if that finds exactly one partner for each."""
    if not columns:
        return None
    theirs = zip(*(x.theirs for x in columns), strict=True)
    places = {key: index for index, key in enumerate(theirs, 1)}
    if len(places) < len(columns[0].theirs):
        return None
    partners = tuple(places.get(key, 0) for key in zip(*(x.ours for x in columns), strict=True))
    return partners if all(partners) else None


def _stem(path: bytes) -> bytes:
    return path.rpartition(b"/")[2].partition(b".")[0]


def _counts_up(values: Values) -> bool:
    first = 0 if values[0] == b"0" else 1
    return all(value == b"%d" % number for number, value in enumerate(values, first))
