"""The cells of a table of tasks, for the command line and the page alike: their text and order.

In either direction, numbers come first and then text. NaN and the infinities follow, since they
mean that a run diverged, and must not pass for the best. Tasks that have no value are last.
"""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

ROUNDED = "%.6g"
_NUMERIC = (int, float)
_NUMBER = re.compile(r"(?i)\s*[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)\s*")
_DIGITS = re.compile(r"([0-9]+)")


def as_text(value: object) -> str:
    """A value of JSON, with all its digits."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def rounded(value: object) -> str:
    if type(value) is float:
        return ROUNDED % value
    return str(value) if type(value) is int else as_text(value)


def flattened(result: Mapping[str, Any]) -> dict[str, Any]:
    """If a result has both `a.b` and a `b` within `a`, the second is `a..b`."""
    flat = {}
    for key, value in result.items():
        if not isinstance(value, dict):
            flat[key] = value
            continue
        for inner, leaf in flattened(value).items():
            while (path := f"{key}.{inner}") in result or path in flat:
                inner = f".{inner}"
            flat[path] = leaf
    return flat


def sorted_places(places: Iterable[int], cells: Sequence[Any], descending: bool) -> list[int]:
    """Order places in a column by the cells that they have. Equal ones keep their order."""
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


def finite_number(cell: object) -> float | None:
    """The number that a cell is or spells, if a float can hold it and it is not NaN or infinite."""
    number = cell if isinstance(cell, _NUMERIC) else as_number(cell)
    return float(number) if number is not None and abs(number) <= sys.float_info.max else None
