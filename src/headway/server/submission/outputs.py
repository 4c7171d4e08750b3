"""The outputs that an earlier job declares. A large sweep's are never all held at once."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import NamedTuple

from headway.core.queries import Job
from headway.model.commands import Command, Expander
from headway.model.grids import GridRows
from headway.model.indexes import Indexes
from headway.model.templates import INDEX_COLUMN, Row, Template
from headway.store.reader import Reader


class JobTasks(NamedTuple):
    """All that decides the paths of a job's tasks."""

    command: Command
    indexes: Indexes
    rows: Sequence[Row]


class Outputs:
    def __init__(self, reader: Reader, job: Job) -> None:
        command = reader.command(job.id)
        self._templates = Expander(command).output_templates if command.outputs else []
        self._varies = any(template.placeholders for template in self._templates)
        has_table = command.grid.table_rows if command.grid else command.columns
        table = reader.table(job.id) if self._varies and has_table else []
        rows = GridRows(command.grid, table) if self._varies and command.grid else table
        self._tasks = JobTasks(command, job.tasks.indexes, rows)

    def __len__(self) -> int:
        return len(self._templates) * (len(self._tasks.indexes) if self._varies else 1)

    def __iter__(self) -> Iterator[bytes]:
        """As full paths."""
        if not self._templates:
            return
        command, indexes, rows = self._tasks
        expander = Expander(command)
        tasks = zip(indexes, rows or repeat(()), strict=False)
        for index, row in islice(tasks, None if self._varies else 1):
            for path in expander.outputs(index, row):
                yield os.path.normpath(os.path.join(command.cwd, path))

    def cover(self, template: Template, later: JobTasks) -> bool:
        """Whether the templates alone show that these have a later job's input, for every task."""
        if later.command.cwd != self._tasks.command.cwd or b".." in template.text:
            return False
        return any(self._covers(output, template, later) for output in self._templates)

    def _covers(self, output: Template, wanted: Template, later: JobTasks) -> bool:
        """The input is the output or lies in it, and has only values that the output has too."""
        made, read = _literals(output), _literals(wanted)
        if made[:-1] != read[:-1] or not (read[-1] + b"/").startswith(made[-1] + b"/"):
            return False
        pairs = [*zip(output.placeholders, wanted.placeholders, strict=True)]
        if not pairs or any(theirs.modifier != ours.modifier for theirs, ours in pairs):
            return False
        return _has_values(self._tasks, later, {(x.column, y.column) for x, y in pairs})


def _literals(template: Template) -> list[bytes]:
    """Without a `./` at the beginning, or a `/` at the end."""
    literals = [*template.literals]
    literals[0] = literals[0].removeprefix(b"./")
    literals[-1] = literals[-1].rstrip(b"/")
    return literals


def _has_values(earlier: JobTasks, later: JobTasks, columns: set[tuple[int, int]]) -> bool:
    """Whether each later task has an earlier one with the same values in these pairs of columns."""
    if columns == {(INDEX_COLUMN, INDEX_COLUMN)}:
        return later.indexes.first_not_in(earlier.indexes) is None
    if all(theirs == ours for theirs, ours in columns) and _has_same_rows(earlier, later):
        return True
    if len(dict(columns)) < len(columns):  # One value of theirs would have to be two of ours.
        return False
    axes = [(_axis(earlier, theirs), _axis(later, ours)) for theirs, ours in columns]
    return all(theirs and ours and ours <= theirs for theirs, ours in axes)


def _has_same_rows(one: JobTasks, other: JobTasks) -> bool:
    tables = [x.rows.table if isinstance(x.rows, GridRows) else x.rows for x in (one, other)]
    return one.command.grid == other.command.grid and tables[0] == tables[1]


def _axis(tasks: JobTasks, column: int) -> set[bytes]:
    """The values of a column that is an axis of a grid, and else none."""
    if (grid := tasks.command.grid) is None:
        return set()
    place = column - (len(tasks.command.columns or ()) - len(grid.axes))
    return set(grid.axes[place]) if place >= 0 else set()
