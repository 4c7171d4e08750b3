"""`--multi-prog`: a file whose lines give the command for some ranks, as in `0,2-3 echo %t`."""

import shlex
from collections.abc import Sequence

from headway_slurm.errors import SlurmError
from headway_slurm.ids import parse_indexes


def commands(path: str, arguments: Sequence[str], tasks: int) -> list[list[str]]:
    """Each task's command. `%t` is its rank, and `%o` its offset among the ranks of its line."""
    try:
        with open(path, errors="surrogateescape") as file:
            lines = file.read().replace("\\\n", "").splitlines()
    except OSError as error:
        raise SlurmError(f"Unable to open configuration file {path}: {error.strerror}") from None
    found: dict[int, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if line.startswith("#") or not line.strip():
            continue
        try:
            text, program, *words = shlex.split(line)
            ranks = _ranks(text, tasks, found)
        except ValueError:
            raise SlurmError(f"Line {number} of configuration file {path} invalid") from None
        for offset, rank in enumerate(ranks):
            filled = (x.replace("%t", str(rank)).replace("%o", str(offset)) for x in words)
            found[rank] = [program, *filled, *arguments]
    if missing := set(range(tasks)).difference(found):
        raise SlurmError(f"Configuration file {path} invalid, no record for task id {min(missing)}")
    return [found[rank] for rank in range(tasks)]


def _ranks(text: str, tasks: int, taken: dict[int, list[str]]) -> list[int]:
    if text == "*":
        return [rank for rank in range(tasks) if rank not in taken]
    runs = parse_indexes(text)
    if any(run[-1] >= tasks or taken.keys() & run for run in runs):
        raise ValueError(text)
    return [rank for run in runs for rank in run]
