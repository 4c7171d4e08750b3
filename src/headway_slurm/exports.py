"""Which of the submitter's variables a job gets: `--export` and `--export-file`."""

import os
import re
from typing import NamedTuple

from headway_slurm.errors import invalid
from headway_slurm.values import Values

_OF_A_LOGIN = ("SHELL", "TZ")
"""What a login would set, besides those that Headway keeps in a clean environment."""


class Exports(NamedTuple):
    everything: bool
    stated: dict[str, str]
    """These are added to everything, or else to the few that a login would set."""


def exports(values: Values) -> Exports:
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", values.get("export", ""))
    keywords = {word.upper() for word in words} & {"ALL", "NONE", "NIL"}
    everything = "ALL" in keywords or not (words or values.get("export-file"))
    stated = _own_settings()
    if not everything:
        stated |= {name: os.environ[name] for name in _OF_A_LOGIN if name in os.environ}
    if values.get("export-file"):
        stated |= _read(values["export-file"])
    for word in words:
        name, equals, value = word.partition("=")
        if not name:
            raise invalid("export", f"{word!r} names no variable")
        if equals:
            stated[name] = value
        elif name in os.environ and name.upper() not in keywords:
            stated[name] = os.environ[name]
    return Exports(everything, stated)


def _own_settings() -> dict[str, str]:
    """Slurm always passes SLURM_* on. Those of an enclosing job would mislead, and are left."""
    if "SLURM_JOB_ID" in os.environ:
        return {}
    return {name: value for name, value in os.environ.items() if name.startswith("SLURM_")}


def _read(source: str) -> dict[str, str]:
    """The definitions in a file, or behind a descriptor, each of which ends with a NUL."""
    try:
        with open(int(source) if re.fullmatch("[0-9]{1,9}", source) else source, "rb") as file:
            definitions = [os.fsdecode(each).partition("=") for each in file.read().split(b"\0")]
    except OSError as error:
        raise invalid("export-file", f"cannot read {source}: {error.strerror}") from None
    return {name: value for name, equals, value in definitions if name and equals}
