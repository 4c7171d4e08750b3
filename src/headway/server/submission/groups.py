"""What each task of a job needs, and the groups of those that need the same.

A need that has placeholders is worked out for each row. In a grid, that is only for each
combination of the axes that it names. Where its cells are blank, it is as if it had been left out.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from headway.model.commands import Command
from headway.model.errors import BadInputError
from headway.model.gpus import parse_gpus
from headway.model.grids import GridRows, first_positions
from headway.model.grouping import MAX_TASK_GROUPS, Axis, Grouping
from headway.model.indexes import Indexes
from headway.model.jobs import Preempt, TaskGroup
from headway.model.limits import MAX_SWEEP_ROWS
from headway.model.names import check_resource_name
from headway.model.requests import BookingRequest, Submission
from headway.model.resources import Needs, gpu_needs
from headway.model.templates import INDEX_COLUMN, Row, Template
from headway.model.units import parse_duration, parse_size


class Groups(NamedTuple):
    groups: tuple[TaskGroup, ...]
    grouping: Grouping
    time: float | None
    """The longest limit of any task, or None if one has none."""


def needs_of(request: Submission | BookingRequest) -> Needs:
    named = sorted((check_resource_name(name), n) for name, n in request.resources.items())
    gpus = gpu_needs(request.gpus, request.gpu_memory, request.gpu_model)
    return replace(gpus, cpus=request.cpus or 1, memory=request.memory or 0, resources=tuple(named))


def group_tasks(
    submission: Submission, command: Command, indexes: Indexes, rows: Sequence[Row]
) -> Groups:
    if not command.per_task:
        return Groups((TaskGroup(needs_of(submission)),), Grouping(), submission.time)
    templates = _templates(submission, command)
    columns = {column for template in templates.values() for column in template.columns}
    axes, positions = _axes(columns, indexes, rows)
    if (count := prod(axis.size for axis in axes)) > MAX_SWEEP_ROWS:
        raise BadInputError(
            f"The needs would have to be worked out for {count:,} rows or points, and the limit "
            f"is {MAX_SWEEP_ROWS:,}. Split the sweep into several jobs."
        )
    numbers: dict[TaskGroup, int] = {}
    known: dict[object, int] = {}
    cells_of = itemgetter(*columns)
    table = []
    for position in positions:
        index, row = indexes[position], rows[position] if rows else ()
        key = index if INDEX_COLUMN in columns else cells_of(row)
        if key not in known:
            texts = {name: _fill(template, index, row) for name, template in templates.items()}
            try:
                group = _group(submission, texts)
            except BadInputError as error:
                raise BadInputError(f"{_name(command, columns, index, row)}: {error}") from None
            known[key] = numbers.setdefault(group, len(numbers))
            if len(numbers) > MAX_TASK_GROUPS:
                raise BadInputError(
                    f"The tasks have more than {MAX_TASK_GROUPS:,} different needs, which is the "
                    "limit for one job. Round the values up, so that more of them are the same."
                )
        table.append(known[key])
    grouping = Grouping(axes, tuple(table)) if len(numbers) > 1 else Grouping()
    return _with_time([*numbers], grouping)


def _templates(submission: Submission, command: Command) -> dict[str, Template]:
    templates: dict[str, Template] = {}
    for name, text in command.per_task.items():
        if getattr(submission, name) is not None:
            raise BadInputError(f"`{name}` is also in `per_task`. Give one of them.")
        templates[name] = Template(text.encode(), command.columns, command.literal)
        if not (templates[name].placeholders and command.placeholders):
            raise BadInputError(
                f"{_option(name)} {text} has no placeholder of a sweep. Give an amount, "
                "or add the --grid or --each-row that it comes from."
            )
    return templates


def _axes(
    columns: set[int], indexes: Indexes, rows: Sequence[Row]
) -> tuple[tuple[Axis, ...], Iterable[int]]:
    """What these columns vary with, and a task's position for each combination of that."""
    if isinstance(rows, GridRows) and INDEX_COLUMN not in columns:
        factors = rows.factors_of(columns)
        return tuple(Axis(x.stride, x.size) for x in factors), first_positions(factors)
    return (Axis(1, len(indexes)),), range(len(indexes))


def _fill(template: Template, index: int, row: Row) -> bytes | None:
    """None if its cells are blank, so that `{gb}G` is then nothing, and not `G`."""
    if any(each.value(index, row).strip() for each in template.placeholders):
        return template.expand(index, row)
    return None


def _group(submission: Submission, texts: dict[str, bytes | None]) -> TaskGroup:
    amounts = {name: _amount(name, text) for name, text in texts.items() if text is not None}
    task = replace(submission, **amounts)
    has_no_gpu = "gpus" in texts and not task.gpus
    if "gpus" not in texts and "gpu_memory" in texts:
        has_no_gpu = task.gpus is None and task.gpu_memory is None
    if has_no_gpu and "gpu_memory" not in amounts:  # The kind of GPU is for the rows that have one.
        task = replace(task, gpu_memory=None, gpu_model=[])
    if task.time is None and (task.deadline or task.preempt is Preempt.NEVER):
        option = "--deadline" if task.deadline else "--preempt never"
        raise BadInputError(f"--time is blank, and {option} needs it. Give every row a time.")
    return TaskGroup(needs_of(task), task.time)


def _parse_cpus(text: str) -> int:
    """Pandas writes `4.0` for 4 in a column that has blanks."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,15})(?:\.0*)?\s*", text)):
        raise BadInputError(f"{text!r} is not a whole number.")
    return int(match[1])


_PARSERS: dict[str, Callable[[str], float]] = {
    "cpus": _parse_cpus,
    "memory": parse_size,
    "gpus": parse_gpus,
    "gpu_memory": parse_size,
    "time": parse_duration,
}
_LONGEST_AMOUNT = 100


def _amount(name: str, raw: bytes) -> Any:
    text = raw.decode(errors="backslashreplace")
    if len(text) > _LONGEST_AMOUNT:
        raise BadInputError(f"{_option(name)} is too long to be an amount. Check the column.")
    try:
        amount = _PARSERS[name](text)
    except BadInputError as error:
        raise BadInputError(f"{_option(name)}: {error}") from None
    if not amount and name != "gpus":
        raise BadInputError(f"{_option(name)} must be more than 0. For none, leave the cell blank.")
    return amount


def _with_time(groups: list[TaskGroup], grouping: Grouping) -> Groups:
    """A limit that all the groups share is the job's, and not theirs."""
    times = {group.time for group in groups}
    if len(times) == 1:
        return Groups(tuple(TaskGroup(group.needs) for group in groups), grouping, groups[0].time)
    return Groups(tuple(groups), grouping, None if None in times else max(filter(None, times)))


def _name(command: Command, columns: set[int], index: int, row: Row) -> str:
    """The row or the task, with the values that its needs come from."""
    if command.grid and command.grid.table_rows:
        name = f"Row {command.grid.table_row_of(index)}"
    else:
        name = f"Row {index}" if row and not command.grid else f"Task {index}"
    values = [
        f"{column}={row[place][:60].decode(errors='backslashreplace')!r}"
        for place, column in enumerate(command.columns or ())
        if place in columns
    ]
    return f"{name} ({', '.join(values)})" if values else name


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
