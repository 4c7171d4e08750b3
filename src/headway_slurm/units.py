"""Durations, sizes, signals and counts in Slurm's notation. Bad text raises ValueError."""

import re
import signal
from collections.abc import Iterable
from itertools import groupby

MEGABYTE = 1 << 20
_NUMBER = "[0-9]{1,15}"


def parse_limit(text: str) -> int | None:
    """A time limit in seconds, rounded up to whole minutes, or None for no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    return -(-parse_duration(text) // 60) * 60 or None


def parse_duration(text: str) -> int:
    """The seconds in `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    match = re.fullmatch(f"(?:({_NUMBER})-)?({_NUMBER}(?::{_NUMBER}){{0,2}})", text)
    if not match:
        raise ValueError(text)
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    days = int(match[1] or 0)
    return days * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def format_duration(seconds: float, *, padded: bool = False) -> str:
    """`5:07` and `1:05:07`, as squeue has them, or `00:05:07`, as sacct and scontrol do."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}-{hour:02}:{minute:02}:{second:02}"
    if padded:
        return f"{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def parse_megabytes(text: str) -> int:
    """Read `4000`, `573M`, `4g` or `16GB`. Kilobytes are rounded up."""
    match = re.fullmatch(f"({_NUMBER})(?:([KMGT])B?)?", text.upper())
    if not match:
        raise ValueError(text)
    kilobytes = int(match[1]) << 10 * "KMGT".index(match[2] or "M")
    return -(-kilobytes // 1024)


def format_megabytes(megabytes: int) -> str:
    """In the largest unit that keeps it whole: `573M`, `4G`."""
    for unit, shift in (("T", 20), ("G", 10)):
        if megabytes and megabytes % (1 << shift) == 0:
            return f"{megabytes >> shift}{unit}"
    return f"{megabytes}M" if megabytes else "0"


def parse_count(text: str) -> int:
    """A whole number, which may end in `k`, `m` or `g` for powers of 1024."""
    match = re.fullmatch(f"({_NUMBER})([KMG]?)", text.strip().upper())
    if not match:
        raise ValueError(text)
    return int(match[1]) << 10 * ("", "K", "M", "G").index(match[2])


def parse_signal(text: str) -> int:
    """Read `10`, `USR1` or `SIGUSR1`, in either case."""
    if text.isascii() and text.isdigit() and 0 < int(text) < signal.NSIG:
        return int(text)
    try:
        return int(signal.Signals["SIG" + text.strip().upper().removeprefix("SIG")])
    except KeyError:
        raise ValueError(text) from None


def format_counts(counts: Iterable[int]) -> str:
    """A count for each node, as in `2(x3),1`."""
    runs = [(count, len(list(same))) for count, same in groupby(counts)]
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def parse_counts(text: str) -> list[int]:
    counts = []
    for part in text.split(","):
        match = re.fullmatch(rf"({_NUMBER})(?:\(x([0-9]{{1,6}})\))?", part)
        if not match:
            raise ValueError(text)
        counts += [int(match[1])] * int(match[2] or 1)
    return counts
