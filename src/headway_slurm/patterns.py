"""File name patterns, such as `%x-%A_%4a.out`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

NO_INDEX = 4294967294
"""What `%a` is in a job that is no array."""

_MAX_WIDTH = 10


class Field(NamedTuple):
    letter: str
    width: int


def split(pattern: str) -> Iterator[str | Field]:
    """A pattern's text and fields. One with a backslash has no fields, and loses the backslash."""
    if "\\" in pattern:
        yield re.sub(r"\\(.?)", r"\1", pattern)
        return
    for match in re.finditer(r"%([0-9]*)([AaJjNnstux])|%%|%|[^%]+", pattern):
        if match[2]:
            yield Field(match[2], min(int(match[1] or 0), _MAX_WIDTH))
        else:
            yield "%" if match[0] == "%%" else match[0]


def expand(pattern: str, values: Mapping[str, int | str]) -> str:
    """Fill in the fields by their letters. Numbers are padded. A field with no value stays."""
    return "".join(x if isinstance(x, str) else fill(x, values) for x in split(pattern))


def fill(field: Field, values: Mapping[str, int | str]) -> str:
    value = values.get(field.letter, f"%{field.width or ''}{field.letter}")
    return f"{value:0{field.width}}" if isinstance(value, int) else value
