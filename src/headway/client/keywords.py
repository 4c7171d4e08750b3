"""The values that keywords of the Python API take, and reading them for a request."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import isfinite
from typing import Any, Protocol

from headway.model.errors import BadInputError
from headway.model.names import JobReference, parse_booking, parse_job
from headway.model.requests import Text, to_text
from headway.model.steps import Terminal
from headway.model.units import parse_duration


class _HasId(Protocol):
    id: int


class _HasLabel(Protocol):
    id: str


class NewJobBase:
    """A job that has no number yet. See `NewJob`."""


Path = str | os.PathLike[str]
Word = str | bytes | os.PathLike[str] | int | float
CommandLine = Sequence[Word] | str
Duration = str | float | timedelta
"""Text such as `1h30m`, or a number of seconds."""
Size = str | int
"""Text such as `4G`, or a number of bytes."""
Time = str | datetime | timedelta
"""Text such as `thu 14:00`, a moment (local, if it has no zone), or a time from now."""
AnyJob = _HasId | int | str
Awaited = AnyJob | NewJobBase
AnyBooking = _HasLabel | str


def seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, str):
        return parse_duration(duration)
    if not (isinstance(duration, int | float) and isfinite(duration)):
        raise BadInputError(f"{duration!r} is not a duration. Give text, seconds or a timedelta.")
    return duration


def point(time: Time, after: datetime | None = None) -> datetime:
    """Read a time as a moment. A time of day without a date follows `after`, or else now."""
    from headway.model.times import from_local, parse_time

    now = datetime.now(UTC)
    if isinstance(time, str):
        return parse_time(time, now, after)
    if isinstance(time, timedelta):
        return now + time
    if not isinstance(time, datetime):
        raise BadInputError(f"{time!r} is not a time. Give text, a datetime or a timedelta.")
    return time.astimezone(UTC) if time.tzinfo else from_local(time)


def past(time: Time) -> datetime:
    """A time that has been: a duration counts back from now, and a date is its first moment."""
    if isinstance(time, str) and not re.match(r"\s*(now\s*$|today|[0-9]{4}-[0-9]{2}-)", time, re.I):
        try:
            time = timedelta(seconds=parse_duration(time))
        except BadInputError:
            raise BadInputError(
                f"{time!r} is not a past time. Write it like 7d, for a week ago, or 2027-01-07."
            ) from None
    return point(-time if isinstance(time, timedelta) else time)


def words(given: str | Iterable[str] | None) -> list[str]:
    """The values of an option that can be repeated."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    values = list(given) if is_several else [given]
    names = [value for value in values if isinstance(value, str)]
    if len(names) < len(values):
        wrong = next(value for value in values if not isinstance(value, str))
        raise BadInputError(f"{wrong!r} is not a name. Give a string, or a list of strings.")
    return names


def terminal_of(size: tuple[int, int] | None) -> Terminal | None:
    if size is None:
        return None
    if not (isinstance(size, tuple) and len(size) == 2):
        raise BadInputError(f"{size!r} is not the size of a terminal. Give (rows, columns).")
    return Terminal(*size)


def text_of(word: Word) -> Text:
    return to_text(raw(word))


def booking_label(booking: AnyBooking) -> str:
    return f"b{parse_booking(str(getattr(booking, 'id', booking)))}"


def reference(job: Awaited) -> JobReference:
    if isinstance(job, NewJobBase):
        raise BadInputError("A NewJob has no number. Name the Job that `submit_many` gave for it.")
    return parse_job(str(getattr(job, "id", job)))


def given_of(options: Mapping[str, object], kind: type) -> dict[str, Any]:
    """The options that are not None. One that the TypedDict `kind` lacks is a TypeError."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {name: value for name, value in options.items() if value is not None}


def mapping(given: Mapping[str, Any], option: str) -> dict[str, Any]:
    if not isinstance(value := given.get(option, {}), Mapping):
        raise BadInputError(f"{option} is a dictionary, and not {type(value).__name__}.")
    return dict(value)


def raw(word: Word) -> bytes:
    if not isinstance(word, str | bytes | os.PathLike | int | float):
        raise BadInputError(f"{word!r} is not text, a path or a number.")
    return os.fsencode(str(word) if isinstance(word, int | float) else word)


def is_path(source: object) -> bool:
    return isinstance(source, str | bytes | os.PathLike)
