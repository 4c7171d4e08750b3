"""From `--grid NAME=A,B,C`, or a dictionary of lists, to the axes that are sent."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Number

from headway.client.transport import warn
from headway.model.errors import BadInputError
from headway.model.limits import MAX_GRID_VALUES
from headway.model.requests import Text, to_text

_QUOTED = r"""\s*(?:"((?:[^"]|"")*+)"|'((?:[^']|'')*+)')\s*(?=,|\Z)"""
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_RANGE = r"\{?([0-9]+)(?:-|\.\.|:)([0-9]+)\}?"
_AXIS_OR_NUMBERS = rb"[\w.-]+=|[0-9.,][0-9.,eE+-]*\Z"


def axes(grid: Mapping[str, object]) -> dict[str, list[Text]]:
    """Each axis is a list of values, or text as `--grid` takes it."""
    if not grid:
        raise BadInputError("grid is empty, so there is nothing to run.")
    return {name: [*map(to_text, _values(name, given))] for name, given in grid.items()}


def refuse_stray_axis(argv: Sequence[bytes]) -> None:
    """After `--grid lr=1,2 seed=1,2` or `--grid lr=1 2`, the last word would be the program."""
    if re.match(_AXIS_OR_NUMBERS, argv[0]) and b"--" in argv:
        word = os.fsdecode(argv[0])
        raise BadInputError(
            f"The command would begin at {word!r}. Write --grid before each NAME=A,B,C, "
            "with commas and no spaces between the values."
        )


def _values(name: object, given: object) -> list[bytes]:
    if not isinstance(name, str):
        raise BadInputError(f"{name!r} cannot name an axis of the grid. Give text.")
    if isinstance(given, str):
        if ends := re.fullmatch(_RANGE, given):
            warn(
                f"--grid {name}={given} is one value, and not a range. "
                f"For a range, use --array {ends[1]}-{ends[2]} and {{index}}."
            )
        try:
            return [os.fsencode(value) for value in _split(given)]
        except BadInputError as error:
            raise BadInputError(f"--grid {name}: {error}") from None
    if isinstance(given, bytes | Mapping) or not isinstance(given, Iterable):
        raise BadInputError(f"grid[{name!r}] is not a list of values. Write [{given!r}].")
    # One more than the limit is enough for the server to refuse.
    return [_raw(name, value) for value in islice(given, MAX_GRID_VALUES + 1)]


def _raw(name: str, value: object) -> bytes:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsencode(value)
    if isinstance(value, Number):
        return str(value).encode()
    raise BadInputError(
        f"grid[{name!r}] has {value!r}, which is not text, a path or a number. "
        "Give it as the command should get it."
    )


def _split(text: str) -> Iterator[str]:
    """Commas part the values, except inside brackets, or in quotes around a whole value."""
    quoted = re.compile(_QUOTED)
    start = 0
    while start <= len(text):
        if match := quoted.match(text, start):
            end = match.end()
            yield match[2].replace("''", "'") if match[1] is None else match[1].replace('""', '"')
        else:
            end = _end_of_value(text, start)
            yield _unquoted(text[start:end].strip())
        start = end + 1


def _end_of_value(text: str, start: int) -> int:
    awaited: list[str] = []
    for place in range(start, len(text)):
        character = text[place]
        if character in _CLOSING:
            awaited.append(_CLOSING[character])
        elif awaited and character == awaited[-1]:
            awaited.pop()
        elif character == "," and not awaited:
            return place
    if awaited:
        raise BadInputError(
            f"{text[start:][:60]!r} lacks a closing {awaited[-1]}. "
            "Add that, or put the value in quotes, as in 'NAME=\"(a\",b'."
        )
    return len(text)


def _unquoted(value: str) -> str:
    if not value:
        raise BadInputError(
            "A value is empty. Remove the stray comma or, if it is meant, write 'NAME=\"\",b'."
        )
    if value[0] in "\"'" or value.endswith("\\"):
        raise BadInputError(
            f"It is unclear where {value[:60]} ends. Put quotes around the whole of a value that "
            "has a comma, a quote or a last backslash, as in 'NAME=\"a,b\",c'."
        )
    return value
