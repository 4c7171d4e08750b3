"""A task's result: the small JSON object that it may write to `$HEADWAY_RESULT`.

JSON has no NaN or infinity, though Python writes them and a loss that diverges is one. They are
kept as the strings `"NaN"`, `"Infinity"` and `"-Infinity"`, which most languages read as numbers.
"""

import json
import math
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from headway.model import text
from headway.model.errors import BadInputError
from headway.model.limits import MAX_RESULT_BYTES, MAX_RESULT_DEPTH

RESULT_VARIABLE = "HEADWAY_RESULT"

_GROWTH = 5
"""How much longer a result can become when it is written again, as `1e15` does."""

_EXAMPLE = 'Write one object, such as {"loss": 0.25}.'
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class WrittenResult(Struct, frozen=True, array_like=True):
    """What an attempt has left: an object as strict JSON, or else why it cannot be used.

    Every user can read the `problem`, so it quotes nothing of the file.
    """

    json: Annotated[str, Meta(max_length=_GROWTH * MAX_RESULT_BYTES)] | None = None
    problem: str | None = None


def refused(cause: str) -> WrittenResult:
    return WrittenResult(problem=f"${RESULT_VARIABLE} was ignored: {cause}")


def parse_result(data: bytes) -> WrittenResult:
    try:
        source = text.decode(data, RESULT_VARIABLE)
    except BadInputError:
        return refused("it is not UTF-8 text. Write it as UTF-8.")
    if not source.strip():
        return refused(f"it is empty. {_EXAMPLE}")
    too_deep = refused(f"it is nested more than {MAX_RESULT_DEPTH} deep. Flatten it.")
    try:
        value = json.loads(source, parse_constant=str, parse_float=_parse_float)
    except json.JSONDecodeError as error:
        return refused(_explain(error))
    except RecursionError:
        return too_deep
    except ValueError:
        return refused("it has an integer of thousands of digits. Write that as a string.")
    if not isinstance(value, dict):
        return refused(f"it is JSON, but not an object. {_EXAMPLE}")
    if _is_deeper(value, MAX_RESULT_DEPTH):
        return too_deep
    try:
        return WrittenResult(msgspec.json.encode(value).decode())
    except UnicodeEncodeError:
        return refused("it has half of a surrogate pair, which is no character. Remove that.")


def decode_result(stored: str | None) -> dict[str, Any] | None:
    """Only the worker has checked what is stored, and any user's account can pass for a deputy."""
    if stored is None:
        return None
    try:
        return _decode(stored)
    except (msgspec.DecodeError, RecursionError):
        return None


def _parse_float(digits: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else json.dumps(number)


def _explain(error: json.JSONDecodeError) -> str:
    where = f"line {error.lineno}, column {error.colno}"
    if error.msg == "Extra data" and error.doc.lstrip().startswith("{"):
        return f"more follows its object, at {where}. Write it from one process, and do not append."
    return f"it is not JSON at {where}. {_EXAMPLE}"


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)
