"""`tasks --sort`: which columns its keys name. `model.cells` has the order of their cells."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from headway.cli.output import plain, say
from headway.cli.task_table.columns import Column, Source, Table
from headway.model.cells import sorted_places
from headway.model.errors import BadInputError
from headway.model.jobs import State
from headway.model.task_values import shortened

_KEYS_LISTED = 60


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
        places = sorted_places(places, column.cells, descending)
    return places
