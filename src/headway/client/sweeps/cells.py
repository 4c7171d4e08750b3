"""The cells of a table's lines. `csv` cannot say which were quoted, and much here depends on that.

Spaces around a value are part of it only inside quotes. There, `""` is a quote, and a separator, a
line break and `#` are text.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from headway.client.sweeps.files import Lines

SPACES = " "
"""As a separator: any run of spaces and tabs."""
GAPS = "  "
"""As a separator: a tab or several spaces, so that a value may have single ones."""

DELIMITERS = ("\t", ",", ";", "|")

_FILLER = "".join(DELIMITERS) + ' "\N{NO-BREAK SPACE}'
_QUOTED_TEXT = re.compile(r'(?:[^"]++|"")*+')


class Record(NamedTuple):
    line: int
    cells: list[str]
    quoted: bool = False
    """Whether the first cell that has anything in it was."""
    comment: bool = False

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell)

    @property
    def width(self) -> int:
        """Without the empty cells at its end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))


def is_number(cell: str) -> bool:
    return bool(re.match(r"[-+.]?[0-9]", cell))


def is_comment(text: str) -> bool:
    return text.lstrip(" ").startswith("#")


def is_blank(text: str) -> bool:
    """A row of empty cells is, and so is the fence around a table in Markdown."""
    return not text.strip(_FILLER) or text.startswith("```")


def is_content(text: str) -> bool:
    return not (is_blank(text) or is_comment(text))


def records(lines: Lines, start: int, separator: str) -> Iterator[Record]:
    """The records that are not empty, from line `start` on. A comment has no cells."""
    place, texts = start - lines.first, lines.texts
    while place < len(texts):
        if is_comment(texts[place]):
            yield Record(place + lines.first, [], comment=True)
            place += 1
            continue
        record, place = split(lines, place, texts[place], separator)
        if any(record.cells):
            yield record


def split(lines: Lines, place: int, text: str, separator: str) -> tuple[Record, int]:
    """The record that begins with this text, and the place of the line after its last."""
    if '"' in text:
        return _split_quoted(lines, place, text, separator)
    if separator in (SPACES, GAPS):
        cells = _patterns(separator)[0].split(text.strip())
    else:
        cells = text.split(separator)
    return Record(place + lines.first, [cell.strip() for cell in cells]), place + 1


def spans(text: str, values: list[str]) -> list[range]:
    """Where each of a line's values stands in it."""
    found, at = [], 0
    for value in values:
        start = max(text.find(value, at), at)
        found.append(range(start, at := start + len(value)))
    return found


def names_above(names: list[range], value: range) -> list[int]:
    """The columns whose names stand above any part of a value."""
    return [
        n for n, name in enumerate(names) if name.start < value.stop and value.start < name.stop
    ]


def _split_quoted(lines: Lines, place: int, text: str, separator: str) -> tuple[Record, int]:
    number, by_spaces = place + lines.first, separator in (SPACES, GAPS)
    boundary, opening, closing = _patterns(separator)
    cells: list[str] = []
    quoted = None
    at = len(text) - len(text.lstrip()) if by_spaces else 0
    while True:
        if quote := opening.match(text, at):
            parts: list[str] = []
            at = quote.end()
            while (end := _end_of_quoted(text, at)) == len(text) and place + 1 < len(lines.texts):
                parts.append(text[at:])
                place, text, at = place + 1, lines.texts[place + 1], 0
            if (after := closing.match(text, end)) is None:
                raise lines.error(
                    number,
                    "a quote is opened here and not closed rightly. Close it at the end of the "
                    'value, and write a quote inside one as "".',
                )
            cells.append("\n".join([*parts, text[at:end]]).replace('""', '"'))
            following = after if after["separator"] else None
        else:
            following = boundary.search(text, at)
            cells.append(text[at : following.start() if following else None].strip())
        if quoted is None and cells[-1]:
            quoted = bool(quote)
        if following is None or (by_spaces and following.end() == len(text)):
            return Record(number, cells, bool(quoted)), place + 1
        at = following.end()


def _end_of_quoted(text: str, start: int) -> int:
    match = _QUOTED_TEXT.match(text, start)
    assert match
    return match.end()


@cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """What parts two cells, what opens a quoted one, and what closes it."""
    if separator in (SPACES, GAPS):
        boundary = r"[ \t]+" if separator == SPACES else r"[ \t]{2,}|\t"
        opening, closing = '"', r'"(?:\Z|(?P<separator>[ \t]+))'
    else:
        boundary = re.escape(separator)
        padding = rf"(?:(?!{boundary})\s)*+"
        opening, closing = f'{padding}"', rf'"{padding}(?:\Z|(?P<separator>{boundary}))'
    return re.compile(boundary), re.compile(opening), re.compile(closing)
