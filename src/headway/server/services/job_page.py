"""Answering for the table and the plot on a job's web page, from scans that are kept a while."""

import asyncio
import secrets
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from headway.core.queries import Job
from headway.model.errors import BadInputError
from headway.model.jobs import State
from headway.server.forks import off_loop
from headway.server.views.job_page import table as tables
from headway.server.views.job_page.axes import ScaleChoice
from headway.server.views.job_page.columns import INDEX, STATE, Columns, TaskSource
from headway.server.views.job_page.filters import Comparison, parse_filter
from headway.server.views.job_page.plot import Plot, PlotChoice, plot_of
from headway.server.views.job_page.scans import Matches, Question, Scan
from headway.server.views.task_table import stages_in

MOST_TASKS_SCANNED = 1_000_000
MOST_SORT_KEYS = 4
MOST_SCANS_KEPT = 32
MOST_TASKS_KEPT = 4_000_000
"""In all scans together. Those that were used longest ago make room."""
KEPT_SECONDS = 300
SCAN_SECONDS = 1.5
"""A request goes on with a scan for so long, and then says how far it has come."""
SURVEY_SECONDS = 0.2
"""The same for finding the keys of a job's results, which no request waits for."""
_AGE_WORTH_TELLING = 2
_WITH_RESULTS = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})

T = TypeVar("T")


class Selection(Struct, frozen=True):
    """Which tasks the table and the plot cover."""

    state: State | None = None
    filter: str = ""

    @property
    def states(self) -> frozenset[State]:
        return frozenset([self.state] if self.state else State)


class PlotRequest(Struct, frozen=True):
    """Columns are given by their ids. `known_version` is of the plot that the caller has."""

    x: str
    y: str
    colour: str | None = None
    x_scale: ScaleChoice = "auto"
    y_scale: ScaleChoice = "auto"
    known_version: str | None = None


class Answer(Struct, frozen=True):
    problem: str | None = None
    """What is wrong with the filter, the sort or the plot's columns."""
    progress: float | None = None
    """How much of the job has been read, while there is no answer yet. Ask again to go on."""
    as_of: float | None = None
    """When a large job was last gone through, if it may have changed since."""


class TableAnswer(Answer, frozen=True):
    table: tables.TablePage | None = None
    default_x: str = INDEX.id
    default_y: str | None = None


class PlotAnswer(Answer, frozen=True):
    version: str | None = None
    plot: Plot | None = None
    """Left out if the caller has this version."""


class _KeptScan:
    """A scan, with the order or the plot that was last worked out from it."""

    def __init__(self, question: Question, job: Job) -> None:
        self.scan = Scan(question, job)
        self.tasks = min(len(job.tasks), MOST_TASKS_SCANNED)
        self.expiry: asyncio.TimerHandle | None = None
        self.version = ""
        self._lock = asyncio.Lock()
        self._matches: Matches | None = None
        self._options: Hashable = None
        self._value: Any = None

    async def derive(self, options: Hashable, work_out: Callable[[Matches], T]) -> T:
        async with self._lock:
            matches = self.scan.matches
            assert matches
            if matches is not self._matches or options != self._options:
                self._value = await off_loop(matches.count(), work_out, matches)
                self._matches = matches
                self._options = options
                self.version = secrets.token_hex(8)
            value: T = self._value
            return value

    def as_of(self, job: Job) -> float | None:
        is_current = job.progress.ended and job.progress.ended <= self.scan.checked_at
        if is_current or self.scan.rest_seconds < _AGE_WORTH_TELLING:
            return None
        return self.scan.checked_at


class JobPageService:
    def __init__(self) -> None:
        self._kept: dict[Question, _KeptScan] = {}
        """The one that was used longest ago comes first."""

    async def table(
        self, source: TaskSource, selection: Selection, sort: Sequence[str], page: int
    ) -> TableAnswer:
        """Each of `sort` is a column's id, with a minus in front to put the highest first."""
        job = source.job
        result_keys = await self._result_keys(source)
        columns = Columns(source.values, result_keys)
        if len(sort) > MOST_SORT_KEYS:
            return TableAnswer(problem=f"Sort by up to {MOST_SORT_KEYS} columns.")
        try:
            keys = tuple(columns.find(word.removeprefix("-")) for word in sort)
            terms = parse_filter(selection.filter, columns)
            if keys or terms:
                _check_size(job, selection)
        except BadInputError as error:
            return TableAnswer(problem=str(error))

        as_of = None
        if keys or terms:
            question = Question(
                job.id, source.values.is_owner, selection.states, terms, keys or (STATE,)
            )
            kept = await self._scanned(question, source, SCAN_SECONDS)
            if kept.scan.matches is None:
                return TableAnswer(progress=kept.scan.progress)
            descending = tuple(word.startswith("-") for word in sort)
            by_keys = partial(tables.sorted_indexes, descending=descending)
            order = await kept.derive(descending, by_keys if keys else tables.failed_first)
            matching = len(order)
            span = tables.page_span(page, matching)
            indexes = order[span.start : span.stop]
            as_of = kept.as_of(job)
        else:
            matching = job.tasks.count(stages_in(job, selection.states))
            span = tables.page_span(page, matching)
            indexes = tables.failed_first_page(job, selection.states, span)

        asked_for = [*keys, *(term.column for term in terms if isinstance(term, Comparison))]
        return TableAnswer(
            as_of=as_of,
            table=tables.table_page(source, columns, asked_for, indexes, span, matching),
            default_x=columns.values[0].id if source.values.used else INDEX.id,
            default_y=_first_measure(columns, result_keys),
        )

    async def plot(
        self, source: TaskSource, selection: Selection, request: PlotRequest
    ) -> PlotAnswer:
        job = source.job
        columns = Columns(source.values, await self._result_keys(source))
        try:
            terms = parse_filter(selection.filter, columns)
            choice = PlotChoice(
                x=columns.find(request.x),
                y=columns.find(request.y),
                colour=columns.find(request.colour) if request.colour else None,
                x_scale=request.x_scale,
                y_scale=request.y_scale,
            )
            _check_size(job, selection)
        except BadInputError as error:
            return PlotAnswer(problem=str(error))
        question = Question(job.id, source.values.is_owner, selection.states, terms, choice.columns)
        kept = await self._scanned(question, source, SCAN_SECONDS)
        if kept.scan.matches is None:
            return PlotAnswer(progress=kept.scan.progress)
        plot = await kept.derive(choice, partial(plot_of, choice=choice))
        return PlotAnswer(
            as_of=kept.as_of(job),
            version=kept.version,
            plot=None if kept.version == request.known_version else plot,
        )

    async def _result_keys(self, source: TaskSource) -> dict[str, bool]:
        """Those found so far. In a large job, a rare one may take several requests to find."""
        if not source.values.is_owner:
            return {}
        question = Question(source.job.id, is_owner=True, states=_WITH_RESULTS)
        kept = await self._scanned(question, source, SURVEY_SECONDS)
        return dict(kept.scan.result_keys)

    async def _scanned(self, question: Question, source: TaskSource, seconds: float) -> _KeptScan:
        kept = self._forget(question) or _KeptScan(question, source.job)
        while self._kept and self._is_full(kept.tasks):
            self._forget(next(iter(self._kept)))
        self._kept[question] = kept
        kept.expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._forget, question)
        await kept.scan.advance(source, seconds)
        return kept

    def _is_full(self, more_tasks: int) -> bool:
        tasks = sum(kept.tasks for kept in self._kept.values())
        return len(self._kept) >= MOST_SCANS_KEPT or tasks + more_tasks > MOST_TASKS_KEPT

    def _forget(self, question: Question) -> _KeptScan | None:
        kept = self._kept.pop(question, None)
        if kept and kept.expiry:
            kept.expiry.cancel()
        return kept


def _check_size(job: Job, selection: Selection) -> None:
    if job.tasks.count(stages_in(job, selection.states)) > MOST_TASKS_SCANNED:
        raise BadInputError(
            f"The page sorts, filters and plots up to {MOST_TASKS_SCANNED:,} tasks. "
            "Choose a state that has fewer."
        )


def _first_measure(columns: Columns, result_keys: dict[str, bool]) -> str | None:
    """The first result that is a number, and is not a setting that the script has repeated."""
    settings = {column.key for column in columns.values}
    measures = [
        column
        for column in columns.results
        if result_keys[column.key] and column.key not in settings
    ]
    return measures[0].id if measures else None
