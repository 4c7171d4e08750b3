"""Sentences whose times are values, so that each reader can write them in its own zone."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct


class Time(Struct, frozen=True):
    """A time in a sentence. One that is `typed` is the value of an option, to be copied."""

    at: datetime
    typed: bool = False


Sentence = list[str | Time]


def utc_text(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def plain_text(sentence: Sentence, write: Callable[[Time], str] | None = None) -> str:
    """Without `write`, the times are in UTC."""
    write = write or (lambda time: utc_text(time.at))
    return "".join(part if isinstance(part, str) else write(part) for part in sentence)
