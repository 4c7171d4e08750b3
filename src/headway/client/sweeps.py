"""Sweep files, as people and spreadsheets save them. Values stay exactly as they were typed."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from headway.client.decoding import TextFile
from headway.client.transport import warn
from headway.model.errors import BadInputError
from headway.model.limits import MAX_SWEEP_ROWS
from headway.model.requests import Text, to_text
from headway.model.templates import fold
from headway.model.units import plural

_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 50
_MAX_TITLE_ROWS = 10


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[Text]]


class _Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def read_lines(path: str | os.PathLike[str]) -> Table:
    """One task for each line that is not blank."""
    file = TextFile(path)
    lines = file.as_bytes().removesuffix(b"\x1a").splitlines()
    _check_count(file, len(lines))
    rows = [[to_text(line)] for line in lines if line.strip()]
    if not rows:
        raise BadInputError(f"{file.name} has no lines, so there is nothing to run.")
    return Table(["line"], rows)


def read_rows(path: str | os.PathLike[str], wanted: Collection[str] = ()) -> Table:
    """One task for each row under the header. `wanted` has the names that the command uses."""
    file = TextFile(path)
    text = file.as_text().lstrip("\ufeff").removesuffix("\x1a")
    if hint := re.match(r'"?sep=(.)"?(?=\r|\n)', text, re.IGNORECASE):
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda each: _likelihood(file, text, each, wanted))
    records = _records(file, text, separator)
    head = list(islice(records, _SAMPLE_ROWS))
    if not head:
        raise BadInputError(f"{file.name} is empty, so there is nothing to run.")
    place = _header_place(head, wanted)
    header = head[place]
    columns = _columns(file, header)
    if place:
        warn(f"{file.name}: line {header.line} is the header, and what is above it was skipped.")

    rows: list[list[Text]] = []
    width = len(columns)
    for record in (*head[place + 1 :], *records):
        cells = record.cells
        if len(cells) < width or (len(cells) > width and any(record.names[width:])):
            found = len(cells) if len(cells) < width else len(_without_padding(record.names))
            remedy = f"Quote a value that contains {separator!r}, and keep empty ones."
            raise file.error(
                record.line,
                f"the row has {plural(found, 'value')}, and the header on line {header.line} has "
                f"{plural(width, 'column')}. {remedy}",
            )
        if cells[0] == header.cells[0] and cells == header.cells:
            raise file.error(record.line, "the header is repeated here. Remove this line.")
        rows.append([*cells[:width]])
    if not rows:
        raise file.error(header.line, "there is a header and no row, so there is nothing to run.")
    _warn_of_spaces(file, columns, head[place + 1 :], wanted)
    return Table(columns, rows)


def _warn_of_spaces(
    file: TextFile, columns: list[str], records: list[_Record], wanted: Collection[str]
) -> None:
    """Spaces after the separators are easy to type, and become part of the arguments."""
    for record in records:
        for name, cell in zip(columns, record.cells, strict=False):
            if fold(name) in wanted and cell != cell.strip():
                warn(f"{file.name}, line {record.line}: {name} is {cell!r}, and keeps its spaces.")
                return


def _records(file: TextFile, text: str, separator: str) -> Iterator[_Record]:
    """The rows that have anything in them, each with the line on which it begins."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    line = 1
    try:
        for count, cells in enumerate(reader):
            if "".join(cells).strip():
                yield _Record(line, cells)
            line = reader.line_num + 1
            _check_count(file, count)
    except csv.Error:
        remedy = 'Close it at the end of the value, and write a quote inside one as "".'
        raise file.error(line, f"a quote is opened here and not closed rightly. {remedy}") from None


def _likelihood(
    file: TextFile, text: str, separator: str, wanted: Collection[str]
) -> tuple[int, bool, float, int, bool]:
    """How well a separator explains the top of the file. Only the header is sure to have one."""
    head = []
    try:
        for record in islice(_records(file, text[: 1 << 20], separator), _SAMPLE_ROWS):
            head.append(record)
    except BadInputError:
        pass  # It is reported if this separator wins even so.
    if not head:
        return 0, False, 0.0, 0, separator == ","
    place = _header_place(head, wanted)
    header, body = head[place], head[place + 1 :]
    even = sum(len(record.cells) == len(header.cells) for record in body) / max(len(body), 1)
    split = len(header.cells) > 1
    return _matches(header, wanted), split, even * split, header.filled, separator == ","


def _header_place(head: list[_Record], wanted: Collection[str]) -> int:
    """Skip a title: narrower rows above one that names what the command uses, or looks to."""
    candidates = head[: _MAX_TITLE_ROWS + 1]
    if wanted:
        header = max(candidates, key=lambda record: _matches(record, wanted))
    else:
        header = next((record for record in candidates[:-1] if record.filled > 1), head[0])
    above = head[: head.index(header)]
    set_apart = len(above) == 1 and header.line > above[0].line + 1
    if not (set_apart or all(record.filled < header.filled for record in above)):
        return 0
    if not wanted:
        # A lone cell above rows of several is a title only if a sentence, or padded to their width.
        titles = all(len(r.cells) > 1 or " " in r.cells[0].strip() for r in above)
        if not titles or any(re.match(r"[-+.]?[0-9]", name) for name in header.names):
            return 0
    return len(above)


def _matches(record: _Record, wanted: Collection[str]) -> int:
    return len({fold(name) for name in record.names if name}.intersection(wanted))


def _columns(file: TextFile, header: _Record) -> list[str]:
    columns = _without_padding(header.names)
    seen = set()
    for name in filter(None, columns):
        if fold(name) in seen:
            raise file.error(
                header.line, f"the column {name!r} is repeated. Rename one of the two."
            )
        seen.add(fold(name))
    return columns


def _without_padding(names: list[str]) -> list[str]:
    while not names[-1]:
        names.pop()
    return names


def _check_count(file: TextFile, rows: int) -> None:
    if rows > MAX_SWEEP_ROWS:
        raise BadInputError(
            f"{file.name} has more rows than the limit of {MAX_SWEEP_ROWS:,}. "
            "Split it into several jobs."
        )
