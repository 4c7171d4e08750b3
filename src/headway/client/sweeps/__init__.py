"""Sweep files, as people and their programs save them.

    files       a file's lines, within the limits
    workbooks   the same for a sheet of a workbook
    cells       a line's cells, under one separator
    headers     which line is the header, which also decides the separator
    sections    which part of a file in sections has the table
    rows        the rows under the header, each value in its own column
    footers     last rows that are not tasks

A file gives the same tasks as its clean form or, where it could mean two things, is refused.
"""

from collections.abc import Collection
from typing import NamedTuple

from headway.client.sweeps import cells, files, rows, sections
from headway.client.sweeps.files import Lines, Path
from headway.client.transport import warn
from headway.model.errors import BadInputError
from headway.model.requests import Text
from headway.model.units import plural


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[Text]]


def read_rows(
    path: Path,
    wanted: Collection[str] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    section: str | None = None,
) -> Table:
    """One task for each row under the header. `wanted` has the names that the command uses."""
    lines = files.read_table(path, encoding, sheet)
    header = sections.find_header(lines, wanted, section)
    if header.matches < len(wanted) and files.is_undecoded(header.text):
        raise lines.undecodable(header.line, "the header")
    records, comments_below = rows.under(header)
    table = Table(*rows.read(header, records, wanted))
    above = header.lines.texts[: header.line - header.lines.first]
    if any(map(cells.is_content, above)):
        warn(f"{lines.name}: line {header.line} is the header, and what is above it was skipped.")
    _tell_of_comments(lines, sum(map(cells.is_comment, above)) + comments_below)
    return table


def read_lines(path: Path, encoding: str | None = None) -> Table:
    """One task for each line that is not blank. Names of files are bytes, and stay as they are."""
    lines = files.read_plain(path, encoding)
    return _one_column(lines, [line for line in lines.texts if line.strip()], strict=bool(encoding))


def read_commands(path: Path, encoding: str | None = None) -> Table:
    """One task for each command. As in a script, `#` begins a comment and `\\` continues a line."""
    lines = files.read_plain(path, encoding)
    commands: list[list[str]] = []
    comments, continued = 0, False
    for text in lines.texts:
        if continued:
            commands[-1].append(text)
        elif text.lstrip().startswith("#"):
            comments += 1
            continue
        elif text.strip():
            commands.append([text])
        continued = (len(text) - len(text.rstrip("\\"))) % 2 == 1
    table = _one_column(lines, ["\n".join(parts) for parts in commands], strict=bool(encoding))
    _tell_of_comments(lines, comments)
    return table


def _one_column(lines: Lines, values: list[str], strict: bool) -> Table:
    """If it is `strict`, an encoding was named, so bytes that do not fit it are a fault."""
    if not values:
        raise BadInputError(f"{lines.name} has no lines, so there is nothing to run.")
    files.check_row_count(lines.name, len(values))
    for number, text in enumerate(lines.texts if strict else (), 1):
        if files.is_undecoded(text):
            raise lines.undecodable(number, "the line")
    return Table(["line"], [[files.as_value(value)] for value in values])


def _tell_of_comments(lines: Lines, count: int) -> None:
    if count:
        warn(f"{lines.name}: skipped {plural(count, 'line')} beginning with #, as comments.")
