"""`tasks --csv`: every column, with numbers in full and without units."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from headway.cli.output import plain, write
from headway.cli.task_table.columns import Column, Table
from headway.model.cells import as_text

_ROWS_PER_PIECE = 5000
# Where lists are written with semicolons, a spreadsheet begins a new cell after each.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")  # noqa: RUF001
# To Excel, `-Infinity` is no number, but a formula that negates a name.
_NUMBER = re.compile(r"\s*[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?\s*")


def print_csv(table: Table, order: Sequence[int]) -> None:
    table.check_column_count()
    columns = list(table.columns.values())
    _write_rows([[inert(column.name) for column in columns]])
    for start in range(0, len(order), _ROWS_PER_PIECE):
        places = order[start : start + _ROWS_PER_PIECE]
        _write_rows(zip(*(_fields(column, places) for column in columns), strict=True))


@lru_cache(maxsize=4096)
def inert(text: str) -> str:
    """Text that neither a spreadsheet nor a terminal acts on. A number such as -0.5 stays one."""
    text = plain(text)
    if _FORMULA.search(text) and not _NUMBER.fullmatch(text):
        return _FORMULA.sub(r"\1'", text)
    return text


def _fields(column: Column, places: Sequence[int]) -> list[object]:
    cells = [column.cells[place] for place in places]
    if export := column.export:
        return [None if cell is None else export(cell) for cell in cells]
    return [x if x is None or type(x) in (int, float) else inert(as_text(x)) for x in cells]


def _write_rows(rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write(text.getvalue().encode())
