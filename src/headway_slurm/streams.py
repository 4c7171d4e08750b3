"""A batch script's standard streams: from Slurm's file name patterns to Headway's."""

import os
import shlex
from typing import Any, NamedTuple, Self

from headway_slurm import patterns
from headway_slurm.patterns import NO_INDEX, Field
from headway_slurm.values import Values, choice
from headway_slurm.variables import user_name

_OWN_STREAMS = ("/dev/stdout", "/dev/stderr")
_PLACEHOLDERS = {"A": "job", "a": "index", "J": "number", "j": "number", "N": "worker"}
_VARIABLES = {
    "job": "HEADWAY_JOB_ID",
    "index": "HEADWAY_TASK_INDEX",
    "number": "SLURM_JOB_ID",
    "worker": "HEADWAY_WORKER",
}


class Streams(NamedTuple):
    """The three patterns, and what their fields depend on."""

    stdin: str
    stdout: str
    stderr: str
    append: bool
    name: str
    elements: int
    """0 if the job is no array."""

    @classmethod
    def of(cls, values: Values, name: str, elements: int) -> Self:
        def pattern(option: str, default: str) -> str:
            given = values.get(option) or default
            return os.devnull if given.lower() == "none" else given

        stdout = pattern("output", "slurm-%A_%a.out" if elements else "slurm-%j.out")
        mode = choice(values, "open-mode", "append", "truncate", "a", "t")
        return cls(
            stdin=pattern("input", os.devnull),
            stdout=stdout,
            stderr=pattern("error", stdout),
            append=mode in ("append", "a"),
            name=name,
            elements=elements,
        )

    def keywords(self) -> dict[str, Any]:
        """Elements that share a file append to it. In Slurm they would overwrite each other."""
        return {
            "stdout": self._for_headway(self.stdout),
            "stderr": self._for_headway(self.stderr),
            "append": self.append or self._is_shared(self.stdout) or self._is_shared(self.stderr),
        }

    def prologue(self) -> str:
        if self.stdin == os.devnull:
            return ""
        return f"exec <{''.join(map(_for_shell, self._parts(self.stdin)))}\n"

    def _parts(self, pattern: str) -> list[str | Field]:
        """With the fields filled in that are known at submission."""
        known: dict[str, int | str] = {"n": 0, "t": 0, "s": "batch", "x": self.name}
        known["u"] = user_name()
        if not self.elements:
            known["a"] = NO_INDEX
        return [
            patterns.fill(part, known) if isinstance(part, Field) and part.letter in known else part
            for part in patterns.split(pattern)
        ]

    def _for_headway(self, pattern: str) -> str | None:
        """What Slurm would send to its daemon's own streams goes to `headway logs`."""
        if pattern in _OWN_STREAMS:
            return None
        return "".join(map(_for_headway, self._parts(pattern)))

    def _is_shared(self, pattern: str) -> bool:
        letters = {part.letter for part in patterns.split(pattern) if isinstance(part, Field)}
        is_file = pattern not in (os.devnull, *_OWN_STREAMS)
        return self.elements > 1 and is_file and letters.isdisjoint("ajJ")


def _for_headway(part: str | Field) -> str:
    if isinstance(part, str):
        return part.replace("{", "{{").replace("}", "}}")
    padding = f":0{part.width}" if part.width and part.letter != "N" else ""
    return f"{{{_PLACEHOLDERS[part.letter]}{padding}}}"


def _for_shell(part: str | Field) -> str:
    if isinstance(part, str):
        return shlex.quote(part)
    value = f'"${_VARIABLES[_PLACEHOLDERS[part.letter]]}"'
    return f'"$(printf %0{part.width}d {value})"' if part.width and part.letter != "N" else value
