"""`tasks --sort`.

In either direction, numbers come first and then text. NaN and the infinities follow, since they
mean that a run diverged, and must not pass for the best. Tasks that have no value are last.
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from headway.cli.output import plain, say
from headway.cli.results import as_text
from headway.cli.task_table.columns import Column, Source, Table
from headway.model.errors import BadInputError
from headway.model.jobs import State
from headway.model.task_values import shortened

_KEYS_LISTED = 60
_NUMERIC = (int, float)
_NUMBER = re.compile(r"(?i)\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)\s*")
_DIGITS = re.compile(r"([0-9]+)")


class SortKey(NamedTuple):
    column: Column
    descending: bool


def parse_keys(options: Iterable[str], table: Table) -> list[SortKey]:
    """Read `loss` or `model,-accuracy`. A name that itself has a comma or a minus comes first."""
    if not table.rows:  # Then no key is known, and none is needed.
        return []
    keys = []
    for option in options:
        whole = _key(option, table)
        for word in [option] if whole else option.split(","):
            if key := whole or _key(word.strip(), table):
                keys.append(key)
            elif _lacks_results_so_far(table):
                say(f"Warning: No task has a result yet, so they are not sorted by {word!r}.")
            else:
                raise _unknown(word, table)
    return keys


def _lacks_results_so_far(table: Table) -> bool:
    """If tasks have yet to end, or have failed, their table says why there is nothing to sort."""
    return not any(row.result or row.state is State.SUCCEEDED for row in table.rows)


def _key(word: str, table: Table) -> SortKey | None:
    if column := _find(word, table):
        return SortKey(column, descending=False)
    if word.startswith("-") and (column := _find(word[1:], table)):
        return SortKey(column, descending=True)
    return None


def _find(name: str, table: Table) -> Column | None:
    """Case counts only where it tells two columns apart, and users' own go before built-in ones."""
    if name in table.columns:
        return table.columns[name]
    columns = sorted(table.columns.values(), key=lambda column: column.source is Source.BUILT_IN)
    for column in columns:
        if name == f"{column.source}.{column.key}":
            return column
    return next((column for column in columns if _loosely(column.name) == _loosely(name)), None)


def _loosely(name: str) -> str:
    return re.sub("[ _-]", " ", name.casefold())


def _unknown(word: str, table: Table) -> BadInputError:
    columns = table.columns.values()
    own = [shortened(plain(x.name), 60) for x in columns if x.source is not Source.BUILT_IN]
    built_in = [x.name.lower().replace(" ", "_") for x in columns if x.source is Source.BUILT_IN]
    cause = f"There is no column {word!r} to sort by."
    if not any(column.source is Source.RESULT for column in columns):
        cause += " No task has written to $HEADWAY_RESULT, or the results are not yours to see."
    keys = ", ".join([*own[:_KEYS_LISTED], *built_in])
    return BadInputError(f"{cause} The keys are: {keys}.")


def order(keys: Sequence[SortKey], count: int) -> list[int]:
    """The places of a table's rows, as the keys order them. Equal ones keep their order."""
    places = list(range(count))
    for column, descending in reversed(keys):
        places = _sorted(places, column.cells, descending)
    return places


def _sorted(places: list[int], cells: list[Any], descending: bool) -> list[int]:
    numbers: list[int] = []
    texts: list[int] = []
    not_finite: list[int] = []
    missing: list[int] = []
    amounts: list[Any] = [cell if isinstance(cell, _NUMERIC) else as_number(cell) for cell in cells]
    for place in places:
        if (amount := amounts[place]) is None:
            (missing if cells[place] in (None, "") else texts).append(place)
        elif -math.inf < amount < math.inf:
            numbers.append(place)
        else:
            not_finite.append(place)
    numbers.sort(key=amounts.__getitem__, reverse=descending)
    texts.sort(key=lambda place: _naturally(as_text(cells[place])), reverse=descending)
    return numbers + texts + not_finite + missing


def as_number(cell: object) -> float | None:
    """The number that a text spells, such as `1e-3`."""
    return _parse_number(cell) if isinstance(cell, str) else None


@lru_cache(maxsize=4096)  # The same few values fill a grid's column.
def _parse_number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None


@lru_cache(maxsize=4096)
def _naturally(text: str) -> tuple[str, str]:
    """Put `run2` before `run10`, and `b` between `A` and `C`."""
    return _DIGITS.sub(lambda match: match[0].zfill(20), text.casefold()), text
