"""The words of scontrol's commands, which may be in any case, and cut short."""

from collections.abc import Iterable

from headway_slurm.errors import SlurmError


def find(word: str, known: Iterable[str]) -> str | None:
    """The keyword that this is, or the only one that it begins."""
    matches = {name.lower(): name for name in known if name.lower().startswith(word.lower())}
    if word.lower() in matches:
        return matches[word.lower()]
    return next(iter(matches.values())) if len(matches) == 1 else None


def too_few(command: str) -> SlurmError:
    what = "update keyword" if command == "update" else f"keyword:{command}"
    return SlurmError(f"too few arguments for {what}", bare=True)
