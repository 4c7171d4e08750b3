"""Signals, by their names and their numbers."""

from signal import Signals

from headway.model.errors import BadInputError
from headway.model.limits import MAX_SIGNAL


def parse_signal(text: str) -> int:
    """Read `USR1`, `SIGUSR1` or `10`."""
    if text.isascii() and text.isdigit() and len(text) < 4 and 1 <= int(text) <= MAX_SIGNAL:
        return int(text)
    if known := Signals.__members__.get(f"SIG{text.upper().removeprefix('SIG')}"):
        return known.value
    raise BadInputError(
        f"{text!r} is not a signal. Give a name such as USR1, or a number up to {MAX_SIGNAL}."
    )


def describe_signal(number: int) -> str:
    return next((each.name for each in Signals if each == number), f"signal {number}")
