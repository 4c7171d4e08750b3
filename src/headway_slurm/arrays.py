"""The value of `--array`."""

import re
from typing import NamedTuple

from headway_slurm.errors import RejectedError
from headway_slurm.ids import format_indexes, parse_indexes

_MAX_OVERLAPPING = 1_000_000


class Array(NamedTuple):
    runs: tuple[range, ...]
    limit: int | None
    """How many elements may run at once."""

    @property
    def indexes(self) -> str:
        return format_indexes(self.runs)

    @property
    def size(self) -> int:
        """An index that is named twice counts once."""
        total = sum(map(len, self.runs))
        if len(self.runs) == 1 or total > _MAX_OVERLAPPING:
            return total
        return len(set[int]().union(*self.runs))

    def variables(self) -> dict[str, str]:
        """Slurm reports the first step that is written, even where the ranges differ in theirs."""
        step = next((run.step for run in self.runs if run.step > 1), 1)
        return {
            "SLURM_ARRAY_TASK_COUNT": str(self.size),
            "SLURM_ARRAY_TASK_MIN": str(min(run.start for run in self.runs)),
            "SLURM_ARRAY_TASK_MAX": str(max(run[-1] for run in self.runs)),
            "SLURM_ARRAY_TASK_STEP": str(step),
        }


def parse_array(text: str) -> Array:
    """Read `0-15:4,20%2`. Slurm also takes the brackets in which squeue shows that."""
    match = re.fullmatch(r"\[?(.*?),?\]?(?:%([0-9]{1,15}))?\]?", text)
    try:
        if match:
            return Array(parse_indexes(match[1]), int(match[2] or 0) or None)
    except ValueError:
        pass
    cause = f"{text!r} is not a list of indexes, such as 1-100, 0-15:4,20 or 1-100%10."
    raise RejectedError("Invalid job array specification", cause)
