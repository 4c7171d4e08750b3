"""The columns of a table of tasks: those that are built in, the values, and the results' keys.

Built-in columns are in capitals, and users' are as they wrote them. One whose name is taken gets
its source in front, as in `result.lr`. The keys of a nested object are joined by dots.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property, lru_cache, partial
from itertools import chain
from operator import attrgetter
from typing import Any

from headway.cli import use
from headway.cli.output import local_time
from headway.cli.results import short_digest
from headway.model.cells import flattened, rounded
from headway.model.errors import BadInputError
from headway.model.limits import MAX_RESULT_COLUMNS
from headway.model.task_table import TablePage, TaskRow
from headway.model.task_words import gpus_of, outcome_of
from headway.model.units import format_duration


class Source(StrEnum):
    BUILT_IN = "task"
    VALUES = "values"
    RESULT = "result"


@dataclass(frozen=True)
class Column:
    """A column, whose `cells` are found when first needed. None stands for a missing cell."""

    name: str
    source: Source
    key: str
    """The column's name within its source, before any prefix is added."""
    find_cells: Callable[[], list[Any]]
    show: Callable[[Any], str | None] = rounded
    export: Callable[[Any], object] | None = None
    """What a CSV file has for a cell, if not the cell itself."""

    @cached_property
    def cells(self) -> list[Any]:
        return self.find_cells()


@lru_cache(maxsize=4096)
def _time_of_day(second: int) -> str | None:
    return local_time(datetime.fromtimestamp(second, UTC))


_whole_seconds = lru_cache(maxsize=4096)(format_duration)


def _duration(seconds: float) -> str:
    """From 10 s on, no fraction is shown, so many tasks have the same text."""
    return _whole_seconds(round(seconds)) if seconds >= 10 else format_duration(seconds)


def _local_timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


@dataclass
class Table:
    """`changed` names the scripts of which the job's tasks had several versions."""

    changed: Collection[str] = ()
    rows: list[TaskRow] = field(default_factory=list)
    values: dict[str, list[str]] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, pages: Iterable[TablePage], changed: Collection[str] = ()) -> "Table":
        table = cls(changed)
        for page in pages:
            table.add(page)
        return table

    def add(self, page: TablePage) -> None:
        """Add every page before the columns are first asked for."""
        self.rows += page.rows
        self.used = page.used
        for name, cells in page.values.items():
            self.values.setdefault(name, []).extend(cells)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """By name, in the order in which they are shown."""
        index, state, *later = self._built_in()
        taken = {column.name for column in (index, state, *later)}
        own = []
        for source, key, find_cells in chain(self._values(), self._results()):
            name = key
            while name in taken or not name:
                name = f"{source}.{name}"
            taken.add(name)
            own.append(Column(name, source, key, find_cells))
        return {column.name: column for column in (index, state, *own, *later)}

    def check_column_count(self) -> None:
        """If each task had keys of its own, the whole table would grow with their square."""
        count = sum(column.source is Source.RESULT for column in self.columns.values())
        if count > MAX_RESULT_COLUMNS:
            raise BadInputError(
                f"The results have {count:,} keys between them, and a table takes up to "
                f"{MAX_RESULT_COLUMNS:,}. Use --json."
            )

    def _built_in(self) -> list[Column]:
        def column(
            name: str,
            get: Callable[[TaskRow], object],
            show: Callable[[Any], str | None] = str,
            export: Callable[[Any], object] | None = None,
        ) -> Column:
            return Column(name, Source.BUILT_IN, name, lambda: [*map(get, self.rows)], show, export)

        return [
            column("INDEX", attrgetter("index")),
            column("STATE", attrgetter("state")),
            *([column("VERSION", self._version)] if self.changed else []),
            column("ATTEMPTS", attrgetter("attempts")),
            column("WORKER", attrgetter("worker")),
            column("GPU", lambda row: gpus_of(row) if row.gpus else None),
            column(
                "STARTED", attrgetter("started"), lambda x: _time_of_day(int(x)), _local_timestamp
            ),
            column("ELAPSED", attrgetter("elapsed"), _duration, lambda x: round(x, 3)),
            column("CPU", attrgetter("use.cpus"), use.percent),
            column("MEMORY", attrgetter("use.memory"), use.size),
            column("GPU USE", attrgetter("use.gpus"), use.percent),
            column("GPU MEM", attrgetter("use.gpu_memory"), use.size),
            column("OUTCOME", outcome_of),
        ]

    def _version(self, row: TaskRow) -> str | None:
        digests = [digest for name, digest in (row.scripts or {}).items() if name in self.changed]
        return ",".join(map(short_digest, digests)) or None

    def _values(self) -> Iterator[tuple[Source, str, Callable[[], list[Any]]]]:
        for name, cells in self.values.items():
            yield Source.VALUES, name, cells.copy

    def _results(self) -> Iterator[tuple[Source, str, Callable[[], list[Any]]]]:
        results = [row.result or {} for row in self.rows]
        if dict in set(map(type, chain.from_iterable(map(dict.values, results)))):
            results = [flattened(result) for result in results]
        for key in dict.fromkeys(chain.from_iterable(results)):
            yield Source.RESULT, key, partial(_cells_under, key, results)


def _cells_under(key: str, results: list[dict[str, Any]]) -> list[Any]:
    return [result.get(key) for result in results]
