"""The options of one job, from all the places that give them, and reading their values."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from headway_slurm.errors import SlurmError, invalid
from headway_slurm.getopt import Option, Takes
from headway_slurm.units import parse_count

T = TypeVar("T")

Values = Mapping[str, str]
"""By the options' long names. One that takes no value has ""."""

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_REQUEUE_OPTIONS = ("requeue", "no-requeue")


def merge(*sources: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A later source wins, also over another way to state the same thing.

    Only `--mail-type` adds up, so all its values are kept, with spaces between them.
    """
    merged: dict[str, str] = {}
    for source in map(list, sources):
        if len(dict(source).keys() & MEMORY_OPTIONS) > 1:
            raise SlurmError("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")
        for name, value in source:
            for rivals in (MEMORY_OPTIONS, _REQUEUE_OPTIONS):
                if name in rivals:
                    merged = {x: each for x, each in merged.items() if x not in rivals}
            adds_up = name == "mail-type" and name in merged
            merged[name] = f"{merged[name]} {value}" if adds_up else value
    return merged


def as_arguments(
    env: Mapping[str, str], variables: Mapping[str, str], table: Iterable[Option]
) -> list[str]:
    """The command line that input variables stand for. `variables` has the option of each."""
    takes = {option.name: option.takes for option in table}
    arguments = []
    for variable, name in variables.items():
        value = env.get(variable)
        if value is None:
            continue
        if takes[name] is not Takes.VALUE and re.fullmatch("|yes|0*[1-9][0-9]*", value.lower()):
            arguments.append(f"--{name}")
        elif takes[name] is not Takes.NOTHING and value:
            arguments.append(f"--{name}={value}")
    return arguments


def parsed(values: Values, name: str, parse: Callable[[str], T]) -> T | None:
    """An option's value, or None if it was not given. `parse` raises ValueError."""
    if name not in values:
        return None
    try:
        return parse(values[name])
    except ValueError:
        raise invalid(name, repr(values[name])) from None


def count(values: Values, name: str) -> int:
    """A number of at least 1, or 0 if the option was not given."""
    if name not in values:
        return 0
    try:
        if number := parse_count(values[name]):
            return number
    except ValueError:
        pass
    raise SlurmError(f'Invalid numeric value "{values[name]}" for --{name}.')


def choice(values: Values, name: str, *choices: str) -> str | None:
    value = values[name].lower() if name in values else None
    if value is not None and value not in choices:
        raise invalid(name, f"{values[name]!r}. Use {' or '.join(filter(None, choices))}")
    return value
