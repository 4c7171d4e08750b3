"""One column against another, with a point for each task and a count of those that have none."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from headway.model.cells import as_number, finite_number
from headway.model.jobs import State
from headway.model.task_values import shortened
from headway.server.views.job_page import axes
from headway.server.views.job_page.axes import Axis, NumberLine, ScaleChoice, Setting, Steps
from headway.server.views.job_page.columns import STATE, Column
from headway.server.views.job_page.scans import Matches

MOST_POINTS = 3000
MOST_SERIES = 8
_MOST_MEDIANS = 200
"""Of one series. With more settings than this, a line through them says nothing."""
_FINEST_GRID = 256
_LABEL_WIDTH = 30

Omission = Literal["unfinished", "no_result", "text_result", "no_setting", "off_x", "off_y"]
"""Why a task has no point. The last two mean that an axis has no place for its cell."""


@dataclass(frozen=True)
class PlotChoice:
    x: Column
    y: Column
    colour: Column | None = None
    x_scale: ScaleChoice = "auto"
    y_scale: ScaleChoice = "auto"

    @property
    def columns(self) -> tuple[Column, ...]:
        """What `plot_of` needs to have been read."""
        return (STATE, self.x, self.y, self.colour or STATE)


class Point(Struct, frozen=True):
    """`y` is null for NaN and the infinities. `tasks` counts this one and those that it hides."""

    index: int
    x: float
    y: float | None
    x_text: str
    y_text: str
    series: int
    state: State
    tasks: int


class Median(Struct, frozen=True):
    x: float
    y: float


class Series(Struct, frozen=True):
    """The tasks of one colour. `medians` is empty unless some of them share a setting."""

    label: str
    medians: list[Median]


class Plot(Struct, frozen=True):
    """`drawn` counts tasks, and `not_finite` those of them that have NaN or an infinity.

    `colours` counts the colouring column's different cells. With too many, there is one series.
    """

    x: Axis
    y: Axis
    points: list[Point]
    series: list[Series]
    drawn: int
    not_finite: int
    left_out: dict[Omission, int]
    colours: int


class _Task(Struct, gc=False):
    index: int
    state: State
    x_cell: Any
    y_cell: Any
    colour_cell: Any
    setting: Setting
    amount: float | None
    x: float = 0.0
    y: float | None = None
    series: int = 0
    tasks: int = 1


def plot_of(matches: Matches, choice: PlotChoice) -> Plot:
    left_out: Counter[Omission] = Counter()
    tasks = _with_results(matches, left_out)
    settings = {task.setting: task.x_cell for task in tasks}
    labels = {setting: _label(choice.x, cell) for setting, cell in settings.items()}
    x_axis = axes.setting_axis(choice.x, labels, choice.x_scale)
    tasks = _placed_along_x(tasks, x_axis, left_out)
    amounts = [task.amount for task in tasks if task.amount is not None]
    y_axis = axes.result_axis(choice.y, amounts, choice.y_scale)
    tasks = _placed_along_y(tasks, y_axis, left_out)
    series_labels, colours = _assign_series(tasks, choice.colour)
    series = [
        Series(label, _medians([task for task in tasks if task.series == number], y_axis))
        for number, label in enumerate(series_labels)
    ]
    return Plot(
        x=x_axis.axis,
        y=y_axis.axis,
        points=[_point(task, choice) for task in _thinned(tasks)],
        series=series,
        drawn=len(tasks),
        not_finite=sum(task.y is None for task in tasks),
        left_out=dict(left_out),
        colours=colours,
    )


def _with_results(matches: Matches, left_out: Counter[Omission]) -> list[_Task]:
    tasks = []
    columns = map(matches.cells, range(4))
    for index, state, x, y, colour in zip(matches.indexes(), *columns, strict=True):
        if y in (None, ""):
            left_out["no_result" if state.finished else "unfinished"] += 1
        elif isinstance(y, str) and as_number(y) is None:
            left_out["text_result"] += 1
        elif x in (None, ""):
            left_out["no_setting"] += 1
        else:
            tasks.append(_Task(index, state, x, y, colour, _setting(x), finite_number(y)))
    return tasks


def _setting(cell: object) -> Setting:
    """`1e-3` and `0.001` are one setting."""
    number = finite_number(cell)
    if number is not None:
        return number
    return "" if cell is None else str(cell)


def _label(column: Column, cell: object) -> str:
    return shortened(column.show(cell), _LABEL_WIDTH)


def _placed_along_x(
    tasks: list[_Task], axis: Steps | NumberLine, left_out: Counter[Omission]
) -> list[_Task]:
    placed = []
    for task in tasks:
        if (x := axis.place(task.setting)) is None:
            left_out["off_x"] += 1
        else:
            task.x = x
            placed.append(task)
    return placed


def _placed_along_y(
    tasks: list[_Task], axis: NumberLine, left_out: Counter[Omission]
) -> list[_Task]:
    placed = []
    for task in tasks:
        if task.amount is not None:
            task.y = axis.place(task.amount)
            if task.y is None:
                left_out["off_y"] += 1
                continue
        placed.append(task)
    return placed


def _assign_series(tasks: list[_Task], colour: Column | None) -> tuple[list[str], int]:
    """Returns the label of each series, and how many colours it would take to tell all apart."""
    if colour is None:
        return [""], 1
    cells = {_setting(task.colour_cell): task.colour_cell for task in tasks}
    if len(cells) > MOST_SERIES:
        return [""], len(cells)
    numbers = {setting: number for number, setting in enumerate(axes.in_order(cells))}
    for task in tasks:
        task.series = numbers[_setting(task.colour_cell)]
    title = shortened(colour.title, _LABEL_WIDTH)
    labels = [f"no {title}" if x == "" else f"{title} {_label(colour, cells[x])}" for x in numbers]
    return labels, len(cells)


def _medians(tasks: list[_Task], y_axis: NumberLine) -> list[Median]:
    """Only tasks that succeeded count, since one that failed may have reported half of its run."""
    amounts: defaultdict[float, list[float]] = defaultdict(list)
    for task in tasks:
        if task.amount is not None and task.state is State.SUCCEEDED:
            amounts[task.x].append(task.amount)
    if len(amounts) > _MOST_MEDIANS or all(len(each) == 1 for each in amounts.values()):
        return []
    medians = []
    for x, each in sorted(amounts.items()):
        if (y := y_axis.place(axes.median(each))) is not None:
            medians.append(Median(x, y))
    return medians


def _thinned(tasks: list[_Task]) -> list[_Task]:
    """Let one task stand for each cell of a grid, which is made coarser until few are left.

    The one furthest from the middle is kept, so that the lowest and the highest can be picked.
    """
    grid = _FINEST_GRID
    if len(tasks) > MOST_POINTS:
        tasks = sorted(tasks, key=lambda task: -abs((task.y or 0) - 0.5))
    while len(tasks) > MOST_POINTS:
        kept: dict[object, _Task] = {}
        for task in tasks:
            row = None if task.y is None else int(task.y * grid)
            first = kept.setdefault((int(task.x * grid), row, task.series, task.state), task)
            if first is not task:
                first.tasks += task.tasks
        tasks = list(kept.values())
        grid //= 2
    return sorted(tasks, key=lambda task: (task.x, task.y is None, task.y, task.index))


def _point(task: _Task, choice: PlotChoice) -> Point:
    return Point(
        index=task.index,
        x=round(task.x, 4),
        y=None if task.y is None else round(task.y, 4),
        x_text=_label(choice.x, task.x_cell),
        y_text=_label(choice.y, task.y_cell),
        series=task.series,
        state=task.state,
        tasks=task.tasks,
    )
