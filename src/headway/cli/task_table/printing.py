"""Printing a table of tasks for people, and naming the columns for which there was no room."""

import os
import sys
from collections.abc import Iterable, Iterator

from headway.cli.output import plain, print_lines, say
from headway.cli.task_table import layout
from headway.cli.task_table.columns import Source, Table
from headway.model.task_table import TablePage
from headway.model.task_values import shortened
from headway.model.units import listed

WIDTH_OFF_A_TERMINAL = 100
_HIDDEN_COLUMNS_NAMED = 6


def gather(pages: Iterable[TablePage], changed: set[str]) -> layout.Texts:
    """Join the pages. Each one's cells are written out while the server builds the next."""
    table, texts = Table(changed), []
    for page in pages:
        table.add(page)
        texts.append(layout.Texts(Table.of([page], changed)))
        _fit(texts[-1], sorted_by=[])
    return layout.Texts(table, texts)


def print_whole(texts: layout.Texts, sorted_by: list[str], order: list[int], wide: bool) -> None:
    table = texts.table
    if wide:
        table.check_column_count()
    chosen = layout.whole(texts) if wide else _fit(texts, sorted_by)
    print_lines([chosen.header()])
    print_lines(chosen.lines(texts, order))
    _name_hidden(_hidden(table, chosen))


def print_as_they_come(pages: Iterator[TablePage], changed: set[str]) -> None:
    """The first page decides the columns, so that a job of millions is never held whole."""
    chosen = None
    hidden: dict[str, None] = {}
    for page in pages:
        texts = layout.Texts(Table.of([page], changed))
        if chosen is None:
            chosen = _fit(texts, sorted_by=[])
            print_lines([chosen.header()])
        print_lines(chosen.lines(texts))
        hidden |= dict.fromkeys(_hidden(texts.table, chosen))
    _name_hidden(list(hidden))


def _fit(texts: layout.Texts, sorted_by: list[str]) -> layout.Layout:
    on_terminal = sys.stdout.isatty()
    room = (on_terminal and os.get_terminal_size().columns) or WIDTH_OFF_A_TERMINAL
    return layout.fitted(texts, room, sorted_by, cuts_outcome=on_terminal)


def _hidden(table: Table, chosen: layout.Layout) -> list[str]:
    """The values and results for which there was no room."""
    own = (column for column in table.columns.values() if column.source is not Source.BUILT_IN)
    return [x.name for x in own if x.name not in chosen.widths and not layout.is_echo(x, table)]


def _name_hidden(names: list[str]) -> None:
    if names:
        shown = [shortened(plain(name), layout.SHORT_CELL) for name in names]
        say(f"Not shown: {listed(shown, _HIDDEN_COLUMNS_NAMED)}. Add --wide or --csv.")
