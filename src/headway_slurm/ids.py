"""Job ids as Slurm writes them: `7`, `7_3`, `7_[1-5,8]`, `7.0` and `7_3.batch`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_NUMBER = "[0-9]{1,15}"


class JobId(NamedTuple):
    job: int
    """A job's number, or the number that one element of an array has for itself."""
    indexes: tuple[range, ...] | None = None
    """The elements that are meant, or None for all."""
    step: str | None = None


def parse_id(text: str) -> JobId:
    """Raises ValueError for what is no id."""
    pattern = rf"({_NUMBER})(?:_(?:\*|({_NUMBER})|\[(.+?)(?:%[0-9]+)?\]))?(?:\.(\w+))?"
    match = re.fullmatch(pattern, text.strip())
    if not match:
        raise ValueError(text)
    indexes = match[2] or match[3]
    return JobId(int(match[1]), parse_indexes(indexes) if indexes else None, match[4])


def parse_ids(text: str) -> list[JobId]:
    return [parse_id(part) for part in split_ids(text)]


def split_ids(text: str) -> list[str]:
    """Split a list at its commas, which may also stand within brackets."""
    return [part for part in re.split(r",(?![^\[]*\])", text) if part]


def parse_indexes(text: str) -> tuple[range, ...]:
    """Read `0-15:4,20`. Raises ValueError for anything else."""
    runs = []
    for part in text.split(","):
        match = re.fullmatch(f"({_NUMBER})(?:-({_NUMBER})(?::({_NUMBER}))?)?", part.strip())
        if not match:
            raise ValueError(text)
        run = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not run:
            raise ValueError(text)
        runs.append(run)
    return tuple(runs)


def format_indexes(runs: Iterable[range]) -> str:
    return ",".join(map(_format_run, runs))


def _format_run(run: range) -> str:
    if len(run) == 1:
        return str(run.start)
    return f"{run.start}-{run[-1]}" + (f":{run.step}" if run.step > 1 else "")
