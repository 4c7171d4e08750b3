"""What a task has a cell for: its values, its results and what it uses.

A column's id is its source and its key, as in `values.lr`, `result.val.acc` and `task.elapsed`.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from headway.core.queries import Job
from headway.model.cells import flattened, rounded
from headway.model.errors import BadInputError
from headway.model.task_table import TaskRow
from headway.model.task_values import shortened
from headway.model.task_words import gpus_of, outcome_of
from headway.model.units import format_duration, format_size, parse_duration, parse_size
from headway.server.views.task_table import task_rows
from headway.server.views.task_values import TaskValues
from headway.server.views.use import JobUse
from headway.store.reader import Reader

Source = Literal["task", "values", "result"]


@dataclass(frozen=True)
class Unit:
    """How amounts of one kind are written and read."""

    show: Callable[[Any], str]
    parse: Callable[[str], float]
    example: str


def _parse_percent(text: str) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?%?", text):
        raise BadInputError(f"{text!r} is not a percentage. Write it like 50%.")
    return float(text.removesuffix("%")) / 100


DURATION = Unit(format_duration, parse_duration, "10m")
SIZE = Unit(lambda size: format_size(round(size)), parse_size, "2G")
PERCENT = Unit("{:.0%}".format, _parse_percent, "50%")


@dataclass(frozen=True)
class Column:
    source: Source
    key: str
    title: str
    unit: Unit | None = None
    of_row: Callable[[TaskRow], object] | None = None
    """Where a built-in column's cells come from."""

    @property
    def id(self) -> str:
        return f"{self.source}.{self.key}"

    def show(self, cell: object) -> str:
        return self.unit.show(cell) if self.unit else rounded(cell)


INDEX = Column("task", "index", "Task", None, attrgetter("index"))
STATE = Column("task", "state", "State", None, attrgetter("state"))
OUTCOME = Column("task", "outcome", "Outcome", None, outcome_of)
WORKER = Column("task", "worker", "Worker", None, attrgetter("worker"))
ATTEMPTS = Column("task", "attempts", "Attempts", None, attrgetter("attempts"))
STARTED = Column("task", "started", "Started", None, attrgetter("started"))
AFTER_RESULTS = (
    OUTCOME,
    Column("task", "elapsed", "Elapsed", DURATION, attrgetter("elapsed")),
    Column("task", "cpu", "CPU", PERCENT, attrgetter("use.cpus")),
    Column("task", "memory", "Memory", SIZE, attrgetter("use.memory")),
    Column("task", "gpu_use", "GPU use", PERCENT, attrgetter("use.gpus")),
    Column("task", "gpu_mem", "GPU mem", SIZE, attrgetter("use.gpu_memory")),
    WORKER,
    Column("task", "gpu", "GPU", None, lambda row: gpus_of(row) if row.gpus else None),
    ATTEMPTS,
    STARTED,
)


class Columns:
    """The columns of one job, as far as its caller may see them."""

    def __init__(self, values: TaskValues, result_keys: Iterable[str]) -> None:
        names = dict.fromkeys([*values.used, *filter(None, values.names)])
        self.values = [Column("values", name, name) for name in names]
        """Those that make one run differ from another come first."""
        keys = sorted(result_keys, key=names.__contains__)
        self.results = [self._result(key, names) for key in keys]
        """Those with the name of a value come last, since they seldom do more than repeat it."""
        self._all = [*self.values, *self.results, INDEX, STATE, *AFTER_RESULTS]

    @staticmethod
    def _result(key: str, values: dict[str, None]) -> Column:
        return Column("result", key, f"result.{key}" if key in values or not key else key)

    def find(self, name: str) -> Column:
        """Take an id or a title. As in `tasks --sort`, users' own go before built-in ones."""
        loose = _loosely(name)
        tests: list[Callable[[Column], bool]] = [
            lambda column: column.id == name,
            lambda column: column.title == name,
            lambda column: loose in (_loosely(column.title), _loosely(column.key)),
        ]
        for test in tests:
            if found := next(filter(test, self._all), None):
                return found
        if name.startswith("result."):  # A task may yet write it.
            return self._result(name.removeprefix("result."), {})
        raise BadInputError(
            f"There is no column “{shortened(name, 60)}”. Use a name from the head of the table."
        )


def _loosely(name: str) -> str:
    return re.sub("[ _-]", " ", name.casefold())


@dataclass(frozen=True)
class TaskSource:
    """What reading a job's tasks takes."""

    reader: Reader
    job: Job
    use: JobUse
    values: TaskValues
    live_jobs: Mapping[int, Job]
    """Those that the scheduler has."""

    def renewed(self) -> "TaskSource":
        """Call it after a pause. A finished job is another object once it has been retried."""
        return replace(self, job=self.live_jobs.get(self.job.id, self.job))


class Batch:
    """Some tasks of a job, with ascending indexes. Their cells are read when first needed."""

    def __init__(self, source: TaskSource, indexes: Sequence[int]) -> None:
        self._source = source
        self.indexes = indexes

    @cached_property
    def rows(self) -> list[TaskRow]:
        source = self._source
        is_owner = source.values.is_owner
        return list(task_rows(source.reader, source.job, source.use, self.indexes, is_owner))

    @cached_property
    def values(self) -> dict[str, list[str]]:
        return self._source.values.columns(self.indexes)

    @cached_property
    def results(self) -> list[dict[str, Any]]:
        return [flattened(row.result or {}) for row in self.rows]

    def cells(self, column: Column) -> Sequence[Any]:
        """A cell for each task. None stands for a missing one."""
        if column.of_row:
            return [column.of_row(row) for row in self.rows]
        if column.source == "values":
            return self.values[column.key]
        return [result.get(column.key) for result in self.results]
