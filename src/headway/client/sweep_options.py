"""From the keywords that make a job a sweep to its array, or its columns and rows."""

import os
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from headway.client.keywords import (
    is_path,
    raw,
)
from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.limits import MAX_NUMBER, MAX_TASKS
from headway.model.requests import Text, to_text

_SOURCES = ("array", "each_line", "each_row", "each_command")
"""A sweep has at most one of these, which a grid multiplies."""
SWEEPS = (*_SOURCES, "grid")


def sweep_fields(given: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    kinds = [kind for kind in _SOURCES if kind in given]
    if len(kinds) > 1:
        raise BadInputError("Give only one of --array, --each-line, --each-row and --each-command.")
    kind = kinds[0] if kinds else ""
    from_file = kind != "array" and is_path(given.get(kind))
    if "encoding" in given and not from_file:
        raise BadInputError("--encoding is that of a sweep's file, and there is none.")
    for option in ("sheet", "section"):
        if option in given and not (from_file and kind == "each_row"):
            raise BadInputError(f"--{option} chooses a part of the file of --each-row.")
    if not kind:
        return {}
    source = given[kind]
    if kind == "array":
        return {"array": _array(source)}
    if from_file:
        return _read_file(kind, os.fsdecode(source), wanted, given)
    return _table_of(kind, source)


def _table_of(kind: str, source: Iterable[Any]) -> dict[str, Any]:
    """The columns and rows of a sweep that was given as Python values, and not as a file."""
    records = list(source) if kind == "each_row" else [{"line": line} for line in source]
    if not records:
        raise BadInputError(f"{kind} is empty, so there is nothing to run.")
    rows: list[list[Text]] = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise BadInputError(f"Row {number} is not a dictionary of columns.")
        if record.keys() != records[0].keys():
            raise BadInputError(f"Row {number} has other keys than row 1.")
        rows.append([to_text(raw(record[name])) for name in records[0]])
    return {"columns": list(records[0]), "rows": rows}


def _read_file(kind: str, path: str, wanted: set[str], given: dict[str, Any]) -> dict[str, Any]:
    from headway.client import sweeps

    if kind == "each_row":
        how = {option: given.get(option) for option in ("encoding", "sheet", "section")}
        return sweeps.read_rows(path, wanted, **how)._asdict()
    read = sweeps.read_lines if kind == "each_line" else sweeps.read_commands
    return read(path, given.get("encoding"))._asdict()


def _array(array: str | Iterable[int]) -> str:
    if isinstance(array, str):
        return array
    if not isinstance(array, Iterable):
        raise BadInputError(f"array is a range or a list of indexes. Write range({array}).")
    if isinstance(array, range) and array and min(array[0], array[-1]) >= 0:
        return f"{min(array[0], array[-1])}-{max(array[0], array[-1])}:{abs(array.step)}"
    indexes = list(islice(array, MAX_TASKS + 1))
    if not indexes or not all(hasattr(i, "__index__") and 0 <= i <= MAX_NUMBER for i in indexes):
        raise BadInputError("array must have at least one index, and each a whole number from 0.")
    return str(Indexes.of(map(int, indexes)))
