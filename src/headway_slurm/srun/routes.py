"""Where each task's standard streams lead: `--input`, `--output`, `--error` and `--label`."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headway_slurm import patterns
from headway_slurm.errors import SlurmError
from headway_slurm.srun import stdin
from headway_slurm.srun.output import Sinks, Writer
from headway_slurm.values import Values, choice

Fields = Mapping[str, int | str]
"""What the letters of a file name pattern stand for in one task."""

_OF_A_TASK = "tnN"


class Route(NamedTuple):
    """The streams of one task. Those that have a file are opened on its node."""

    files: dict[str, str]
    source: stdin.Source | None
    writers: dict[str, Writer]


def appends(values: Values) -> bool:
    return choice(values, "open-mode", "append", "truncate", "a", "t") in ("append", "a")


def plan(values: Values, fields: Sequence[Fields], cwd: str, has_terminal: bool) -> list[Route]:
    """With a terminal, that has all three streams of the first task, and the others have none."""
    tasks = len(fields)
    output = values.get("output", "")
    modes = {"stdout": output, "stderr": values.get("error") or output}
    if has_terminal:
        modes = dict.fromkeys(modes, "0")
    inputs = _targets("0" if has_terminal else values.get("input", ""), fields, cwd)
    outputs = {stream: _targets(mode, fields, cwd) for stream, mode in modes.items()}
    writing = Counter(x for each in zip(*outputs.values(), strict=True) for x in set(each))
    sinks = Sinks(appends(values))
    labelled = "label" in values and not has_terminal
    buffered = tasks > 1 and "unbuffered" not in values and not has_terminal
    source = _source(values.get("input", ""), inputs)
    routes = []
    for rank in range(tasks):
        is_fed = source and inputs[rank] != os.devnull
        files = {} if is_fed else {"stdin": inputs[rank] or os.devnull}
        label = b"%*d: " % (len(str(tasks - 1)), rank) if labelled else b""
        writers = {}
        for stream, paths in outputs.items():
            sink, path = sinks.own[stream], paths[rank]
            is_own = _varies(modes[stream]) and writing[path] == 1 and not labelled
            if path and (is_own or path == os.devnull):
                files[stream] = path  # srun then gets only complaints about opening it.
            elif path:
                sink = sinks.open(path, stream)
            writers[stream] = Writer(sink, label, buffered)
        routes.append(Route(files, source if is_fed else None, writers))
    return routes


def _targets(mode: str, fields: Sequence[Fields], cwd: str) -> list[str]:
    """A path for each task, or "" for srun's own stream."""
    tasks = len(fields)
    if mode.lower() in ("", "all", "-"):
        return [""] * tasks
    if mode.lower() == "none":
        return [os.devnull] * tasks
    if mode.isdecimal() and len(mode) < 10 and int(mode) < tasks:
        return ["" if rank == int(mode) else os.devnull for rank in range(tasks)]
    return [os.path.join(cwd, patterns.expand(mode, each)) for each in fields]


def _varies(pattern: str) -> bool:
    fields = (part for part in patterns.split(pattern) if isinstance(part, patterns.Field))
    return any(field.letter in _OF_A_TASK for field in fields)


def _source(mode: str, paths: Sequence[str]) -> stdin.Source | None:
    """The input that srun reads for the tasks, unless there is none or they have their own."""
    fed = [path for path in paths if path != os.devnull]
    if not fed or (fed[0] and _varies(mode)) or (not fed[0] and stdin.is_empty(0)):
        return None
    try:
        return stdin.Source(os.open(fed[0], os.O_RDONLY) if fed[0] else 0, len(fed))
    except OSError as error:
        raise SlurmError(f"Could not open stdin file {fed[0]}: {error.strerror}") from None
