"""The order of the table's rows, and one page of them."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

from msgspec import Struct

from headway.core.queries import Job
from headway.model.cells import as_text, sorted_places
from headway.model.jobs import State
from headway.model.task_values import shortened
from headway.server.views.job_page.columns import (
    AFTER_RESULTS,
    ATTEMPTS,
    INDEX,
    OUTCOME,
    STARTED,
    STATE,
    Batch,
    Column,
    Columns,
    Source,
    TaskSource,
)
from headway.server.views.job_page.scans import Matches
from headway.server.views.task_table import stages_in

PAGE_ROWS = 50
COLUMNS_SHOWN = 100
"""Of values, and as many of results. Any other is added once it is sorted or filtered by."""
_CELL_WIDTH = 40
_LONGEST_TEXT = 400
_COUNTED_AT_ONCE = 4096
_NEED_ATTENTION = (State.FAILED, State.RUNNING)
"""Without a sort, tasks in these states come first."""


class Heading(Struct, frozen=True):
    id: str
    title: str
    source: Source
    is_empty: bool
    """Whether it is a built-in column that has nothing to tell about this page's tasks."""
    is_amount: bool


class Cell(Struct, frozen=True, omit_defaults=True):
    """`whole` is given where `text` is rounded or cut. A time has only `at`."""

    text: str = ""
    whole: str | None = None
    at: float | None = None


class Row(Struct, frozen=True):
    index: int
    state: State
    attempts: int
    cells: list[Cell | None]


class TablePage(Struct, frozen=True):
    """Pages count from 1. `columns_left_out` counts values and results that have no heading."""

    headings: list[Heading]
    rows: list[Row]
    matching: int
    page: int
    page_rows: int
    columns_left_out: int


def page_span(page: int, matching: int) -> range:
    """The places of a page's rows in the whole order. A page past the end gives the last."""
    start = min(page - 1, max(matching - 1, 0) // PAGE_ROWS) * PAGE_ROWS
    return range(start, min(start + PAGE_ROWS, matching))


def sorted_indexes(matches: Matches, descending: Sequence[bool]) -> Sequence[int]:
    """Order by each of the columns that were read, as `tasks --sort` does."""
    indexes = matches.indexes()
    places: Sequence[int] = range(len(indexes))
    for number in reversed(range(len(descending))):
        places = sorted_places(places, matches.cells(number), descending[number])
    return array("q", (indexes[place] for place in places))


def failed_first(matches: Matches) -> Sequence[int]:
    """The first column that was read has the states."""
    indexes, states = matches.indexes(), matches.cells(0)
    order = array("q")
    for group in _state_groups(frozenset(State)):
        order.extend(x for x, state in zip(indexes, states, strict=True) if state in group)
    return order


def failed_first_page(job: Job, states: frozenset[State], span: range) -> list[int]:
    """A part of the same order, for which the stages are enough and no task is read."""
    skip = span.start
    found: list[Iterator[int]] = []
    for group in _state_groups(states):
        stages = stages_in(job, group)
        count = job.tasks.count(stages)
        if skip < count:
            found.append(_marked_positions(job.tasks.mask(stages), skip))
        skip = max(skip - count, 0)
    return [job.tasks.indexes[position] for position in islice(chain(*found), len(span))]


def _state_groups(states: frozenset[State]) -> list[frozenset[State]]:
    first = [states & {state} for state in _NEED_ATTENTION]
    return [*first, states.difference(_NEED_ATTENTION)]


def _marked_positions(mask: bytearray, skip: int) -> Iterator[int]:
    """The positions of the ones in a mask, after so many of them. It has more than that."""
    start = 0
    while (count := mask.count(1, start, start + _COUNTED_AT_ONCE)) <= skip:
        skip -= count
        start += _COUNTED_AT_ONCE
    position = start - 1
    while (position := mask.find(1, position + 1)) >= 0:
        if skip:
            skip -= 1
        else:
            yield position


def table_page(
    source: TaskSource,
    columns: Columns,
    asked_for: Collection[Column],
    indexes: Sequence[int],
    span: range,
    matching: int,
) -> TablePage:
    """The rows of these tasks, as they are now. The columns that were `asked_for` always show."""
    values = _with_asked(columns.values, asked_for, "values")
    results = _with_asked(columns.results, asked_for, "result")
    shown = [INDEX, STATE, *values, *results, *AFTER_RESULTS]
    batch = Batch(source, sorted(indexes))
    cells = [batch.cells(column) for column in shown]
    rows = {
        row.index: Row(
            index=row.index,
            state=row.state,
            attempts=row.attempts,
            cells=[_cell(column, own[place]) for column, own in zip(shown, cells, strict=True)],
        )
        for place, row in enumerate(batch.rows)
    }
    headings = [
        Heading(
            id=column.id,
            title=shortened(column.title, _CELL_WIDTH),
            source=column.source,
            is_empty=column not in asked_for and _tells_nothing(column, own),
            is_amount=column.unit is not None,
        )
        for column, own in zip(shown, cells, strict=True)
    ]
    return TablePage(
        headings=headings,
        rows=[rows[index] for index in indexes],
        matching=matching,
        page=span.start // PAGE_ROWS + 1,
        page_rows=PAGE_ROWS,
        columns_left_out=len({*columns.values, *columns.results}.difference(shown)),
    )


def _with_asked(columns: list[Column], asked: Collection[Column], source: Source) -> list[Column]:
    shown = [*columns[:COLUMNS_SHOWN], *(x for x in asked if x.source == source)]
    return list(dict.fromkeys(shown))


def _tells_nothing(column: Column, cells: Sequence[object]) -> bool:
    if column is ATTEMPTS:
        return all(cell in (0, 1) for cell in cells)
    return column in AFTER_RESULTS and all(cell is None for cell in cells)


def _cell(column: Column, cell: object) -> Cell | None:
    if cell is None:
        return None
    if column is STARTED:
        assert isinstance(cell, float)
        return Cell(at=cell)
    if column.unit or column is OUTCOME:
        return Cell(shortened(column.show(cell), _LONGEST_TEXT))
    text = shortened(column.show(cell), _CELL_WIDTH)
    whole = shortened(as_text(cell), _LONGEST_TEXT)
    return Cell(text, None if whole == text else whole)
