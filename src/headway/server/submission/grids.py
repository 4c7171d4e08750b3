"""Checking a submission's grid: its names, its size, and that no two points give the same run."""

import re
from collections import Counter
from collections.abc import Sequence

from headway.model import limits
from headway.model.commands import Command, Expander
from headway.model.errors import BadInputError
from headway.model.grids import Grid
from headway.model.indexes import Indexes
from headway.model.requests import Submission, to_bytes
from headway.model.templates import Row, Template, fold
from headway.model.units import format_size

_NAME = r"[^\W\d][\w.-]*"


def columns_of(submission: Submission) -> tuple[str, ...] | None:
    """The names of the values in each task's row, or None if the job is no sweep."""
    if not submission.is_sweep:
        return None
    if submission.grid and submission.array is not None:
        return ("index", *submission.grid)
    return (*(submission.columns or ()), *submission.grid)


def parse_grid(submission: Submission) -> Grid | None:
    if not submission.grid:
        return None
    _check_names([*submission.grid], submission.columns or ())
    grid = Grid(
        axes=tuple(tuple(map(to_bytes, values)) for values in submission.grid.values()),
        array=None if submission.array is None else Indexes.normalise(submission.array),
        table_rows=len(submission.rows or ()),
    )
    _check_size(grid)
    for name, values in zip(submission.grid, grid.axes, strict=True):
        _check_values(name, values)
    return grid


def check_axes_used(command: Command, table: Sequence[Row]) -> None:
    """Refuse an axis that reaches no task: equal runs would be listed under different values.

    The name of a file that a task writes does not count, since its program never sees that.
    """
    if command.grid is None or command.columns is None:
        return
    texts = [
        *(() if command.scripts else command.argv),
        *(command.env[name] for name in command.env_stated),
        *(text.encode() for text in command.per_task.values()),
        *(each.path for each in command.inputs),
        command.stdin or b"",
    ]
    templates = [Template(text, command.columns, command.literal) for text in texts]
    used = {column for template in templates for column in template.columns}
    first = len(command.columns) - len(command.grid.axes)
    unused = set(range(first, len(command.columns))) - used
    if command.scripts:
        expander = Expander(command)
        for number, row in enumerate(table, 1):
            if missing := unused - expander.script_of(row).columns:
                raise _unused(f"Command {number}", command.columns[min(missing)])
    elif unused:
        raise _unused("The command", command.columns[min(unused)])


def _unused(what: str, name: str) -> BadInputError:
    return BadInputError(
        f"{what} does not use --grid {name}, so every value would give the same run. Write "
        f"{{{name}}} in it, or add --env 'NAME={{{name}}}'. To repeat a run, use --array."
    )


def _check_names(names: list[str], columns: Sequence[str]) -> None:
    if len(names) > limits.MAX_GRID_AXES:
        raise BadInputError(
            f"The grid has {len(names):,} axes, and the limit is {limits.MAX_GRID_AXES}. "
            "Write those that have one value in the command."
        )
    taken = {"index": "{index} is Headway's own"}
    taken |= {fold(column): f"the sweep has a column {column}" for column in columns}
    for name in names:
        if not re.fullmatch(_NAME, fold(name)):
            raise BadInputError(
                f"{name!r} cannot name an axis of --grid. "
                "Begin with a letter, and go on with letters, digits, _, . or -."
            )
        if cause := taken.get(fold(name)):
            raise BadInputError(f"--grid cannot have an axis {name}, since {cause}. Rename it.")
        taken[fold(name)] = f"it has {name}, and letter case does not count"


def _check_size(grid: Grid) -> None:
    values = [value for axis in grid.axes for value in axis]
    if len(values) > limits.MAX_GRID_VALUES or sum(map(len, values)) > limits.MAX_GRID_BYTES:
        raise BadInputError(
            f"The axes of a grid may have {limits.MAX_GRID_VALUES:,} values and "
            f"{format_size(limits.MAX_GRID_BYTES)} in all, and these have more. "
            "Give the longest as --array, or in a file as --each-line."
        )
    if grid.tasks > limits.MAX_TASKS:
        raise BadInputError(
            f"The grid has {grid.tasks:,} tasks, and the limit for one job is "
            f"{limits.MAX_TASKS:,}. Split it into several jobs."
        )


def _check_values(name: str, values: Sequence[bytes]) -> None:
    if not values:
        raise BadInputError(f"--grid {name} has no values, so there is nothing to run.")
    if any(b"\0" in value for value in values):
        raise BadInputError(f"--grid {name} has a NUL byte, which no command can be given.")
    ((commonest, count),) = Counter(values).most_common(1)
    if count > 1:
        shown = commonest[:60].decode(errors="backslashreplace")
        raise BadInputError(
            f"--grid {name} has {shown!r} more than once, which would give the same run again. "
            "Remove one. To repeat every run, add --array."
        )
