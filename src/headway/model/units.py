"""Durations, sizes and counts: read as users type them, and written as they read them."""

import math
import re
from collections.abc import Sequence

from headway.model.errors import BadInputError
from headway.model.limits import MAX_NUMBER, MAX_SECONDS

_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = rf"({_NUMBER}) ?(ms|[wdhms]) ?"
_CLOCK = r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])"
_SIZE_PREFIXES = "KMGTP"


def parse_duration(text: str) -> float:
    """Read `90s`, `1h30m`, `01:30:00` or `2-12:00:00` as seconds."""
    typed = text.strip().lower()
    if clock := re.fullmatch(_CLOCK, typed):
        days, hours, minutes, rest = (int(part or 0) for part in clock.groups())
        seconds = float(((days * 24 + hours) * 60 + minutes) * 60 + rest)
    elif re.fullmatch(f"(?:{_DURATION_PART})+", typed):
        seconds = sum(float(n) * _SECONDS_IN[unit] for n, unit in re.findall(_DURATION_PART, typed))
    elif re.fullmatch(_NUMBER, typed):
        raise BadInputError(f"{text!r} has no unit. Write {typed}s, {typed}m or {typed}h.")
    else:
        raise BadInputError(
            f"{text!r} is not a duration. Write it like 90s, 1h30m, 2d, 01:30:00 or 2-12:00:00."
        )
    if seconds > MAX_SECONDS:
        raise BadInputError(f"{text!r} is longer than the limit of {format_duration(MAX_SECONDS)}.")
    return seconds


def parse_size(text: str) -> int:
    """Read `512M`, `4G` or `4GiB` as bytes. Every prefix is binary."""
    typed = text.strip().upper()
    if re.fullmatch(_NUMBER, typed):
        raise BadInputError(f"{text!r} has no unit. Write {typed}M or {typed}G.")
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([{_SIZE_PREFIXES}])(?:I?B|I)?|B)", typed)
    if not match:
        raise BadInputError(f"{text!r} is not a size. Write it like 512M, 4G or 4GiB.")
    power = _SIZE_PREFIXES.index(match[2]) + 1 if match[2] else 0
    size: int = math.ceil(float(match[1]) * 1024**power)
    if size > MAX_NUMBER:
        raise BadInputError(f"{text!r} is larger than the limit of {format_size(MAX_NUMBER)}.")
    return size


def format_duration(seconds: float) -> str:
    """Write the two largest units of a duration, in a form that `parse_duration` reads."""
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds > 0 else "0s"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        amount, rest = divmod(rest, int(_SECONDS_IN[unit]))
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2])


def format_hours(seconds: float, of: str = "") -> str:
    """Write `1.5`, or `1.5 GPU hours`."""
    hours = f"{seconds / 3600:,.2f}".rstrip("0").rstrip(".")
    if not of:
        return hours
    unit = "hour" if hours == "1" else "hours"
    return f"{hours} {of} {unit}"


def format_size(size: int) -> str:
    """Write a size to a tenth of its largest unit, in a form that `parse_size` reads."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_PREFIXES))
    return f"{round(size / 1024**power, 1):g}{('B' + _SIZE_PREFIXES)[power]}"


def plural(count: int, noun: str) -> str:
    """Write `1 task` or `2,000 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Write `a`, `a and b`, or `a, b and 3 more`."""
    shown = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else list(names)
    if not shown:
        return ""
    *others, last = shown
    return " and ".join(filter(None, [", ".join(others), last]))
