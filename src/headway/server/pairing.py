"""Which task of an earlier sweep each task waits for, under `--after-each`.

A sheet is often filtered or sorted between two steps, so a row's number does not identify it. Rows
are paired by their values, and by position only where nothing speaks against that.
"""

from collections.abc import Sequence
from typing import NamedTuple

from headway.model.errors import BadInputError
from headway.model.templates import Row, fold

_LINES = ["line"]

Values = list[bytes]
Partners = tuple[int, ...]
"""For each of a job's rows, the index of the task that it waits for."""


class Sweep(NamedTuple):
    """An array has no columns and no rows."""

    tasks: int
    columns: Sequence[str]
    rows: Sequence[Row]

    @property
    def values(self) -> dict[str, Values]:
        named = ((fold(name), place) for place, name in enumerate(self.columns) if name)
        return {name: [row[place] for row in self.rows] for name, place in named}


class _Column(NamedTuple):
    """A column that both sweeps have."""

    name: str
    ours: Values
    theirs: Values

    @property
    def identifies(self) -> bool:
        return len(set(self.theirs)) == len(self.theirs)

    @property
    def overlaps(self) -> bool:
        return bool(set(self.ours).intersection(self.theirs) - {b""})

    @property
    def numbers_rows(self) -> bool:
        """Such a column is made anew when a sheet is filtered, and says no more than position."""
        return all(map(_counts_up, (self.ours, self.theirs)))


def pair_rows(ours: Sweep, theirs: Sweep, job: int) -> Partners | None:
    """None means that they pair by index. `job` is the earlier sweep's number."""
    if not ours.columns:
        return None
    if not theirs.columns:
        if ours.tasks < theirs.tasks:
            raise _uncertain(job, f"it has {theirs.tasks:,} tasks, and no rows to match these to")
        return None

    same_length = ours.tasks == theirs.tasks
    our_values, their_values = ours.values, theirs.values
    shared = [_Column(x, our_values[x], their_values[x]) for x in our_values if x in their_values]
    agree = shared and all(x.ours == x.theirs[: ours.tasks] for x in shared)
    if agree and (same_length or _match(shared)):
        return None
    has_lines = _LINES in (list(our_values), list(their_values))
    if has_lines and not shared:  # Lines may hold the values of any column of a table.
        shared = [
            _Column(theirs_name if name == "line" else name, values, their_values[theirs_name])
            for name, values in our_values.items()
            for theirs_name in their_values
        ]

    telling = [x for x in shared if x.overlaps and not x.numbers_rows]
    if partners := _by_values(telling, job):
        return None if partners == tuple(range(1, ours.tasks + 1)) else partners
    if same_length and not any(x.identifies for x in telling):
        if has_lines and not telling:
            return None
        if any(x.numbers_rows and x.ours == x.theirs for x in shared):
            return None
    raise _uncertain(job, _what_is_missing(telling))


def _by_values(columns: list[_Column], job: int) -> Partners | None:
    complete = [x for x in columns if set(x.ours) <= set(x.theirs)]
    keys = [x for x in complete if x.identifies]
    partners = _match(keys[:1] or complete)
    if partners is None:
        return None
    for column in (x for x in columns if x.identifies):
        places = {value: index for index, value in enumerate(column.theirs, 1) if value}
        for row, (value, partner) in enumerate(zip(column.ours, partners, strict=True), 1):
            if places.get(value, partner) != partner:
                other = " and ".join(x.name for x in keys[:1] or complete)
                raise _uncertain(
                    job,
                    f"row {row} is its row {partner} by {other}, "
                    f"and its row {places[value]} by {column.name}",
                )
    return partners


def _match(columns: list[_Column]) -> Partners | None:
    """Pair rows by these columns together, if that finds exactly one partner for each."""
    if not columns:
        return None
    theirs = zip(*(x.theirs for x in columns), strict=True)
    places = {key: index for index, key in enumerate(theirs, 1)}
    if len(places) < len(columns[0].theirs):
        return None
    partners = tuple(places.get(key, 0) for key in zip(*(x.ours for x in columns), strict=True))
    return partners if all(partners) else None


def _counts_up(values: Values) -> bool:
    first = 0 if values[0] == b"0" else 1
    return all(value == b"%d" % number for number, value in enumerate(values, first))


def _what_is_missing(columns: list[_Column]) -> str:
    for column in (x for x in columns if x.identifies):
        known = set(column.theirs)
        for row, value in enumerate(column.ours, 1):
            if value not in known:
                shown = value[:60].decode(errors="backslashreplace")
                return f"it has no {column.name} {shown!r}, which is in row {row}"
    return "no column identifies the rows of both"


def _uncertain(job: int, cause: str) -> BadInputError:
    return BadInputError(
        f"--after-each cannot pair these rows with the tasks of job {job}: {cause}. Give both "
        "sheets a column that names each row or, to wait for the whole job, use --after."
    )
