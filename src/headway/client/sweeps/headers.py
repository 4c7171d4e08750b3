"""Finding a table's header, which decides its whole shape: its section, start and separator.

Each line near the top is tried with each separator that it has. The header is the one that names
most of what the command uses, and of those, the one that the next rows fit best.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, pairwise

from msgspec.structs import replace

from headway.client.sweeps import cells
from headway.client.sweeps.cells import GAPS, SPACES, Record
from headway.client.sweeps.files import Lines, is_undecoded
from headway.model.errors import BadInputError
from headway.model.templates import fold
from headway.model.units import listed

_DELIMITERS = "\t,;|"
_LINES_TRIED = 100
"""So many that are not comments, and so many comments directly above the first of those."""
_ROWS_SAMPLED = 20
_MAX_SECTIONS = 100
_HEADING = re.compile(r'\s*"?\[([A-Za-z][\w -]*)\]"?[,;\s]*')
_USUAL_SECTION = r"header|settings|reads|(\w+_)?data"
_NUMBER = r"[-+.]?[0-9]"


class Header:
    """One way to read a table: with one line as its header, under one separator."""

    def __init__(self, lines: Lines, line: int, separator: str, wanted: Collection[str]) -> None:
        self.lines, self.line, self.separator = lines, line, separator
        self.by_spaces = separator in (SPACES, GAPS)
        self.text = lines.texts[line - lines.first]
        self.is_comment = cells.is_comment(self.text)
        if self.is_comment:  # A space in its place keeps aligned names above their columns.
            self.text = self.text.replace("#", " ", 1)
        self.record, end = cells.split(lines, line - lines.first, self.text, separator)
        self.first_row = end + lines.first
        first, *others = (name.strip() for name in self.record.cells)
        marked = "#" + first if self.is_comment else first
        self.names = [marked if fold(marked) in wanted else marked.lstrip("# "), *others]
        self._matched = {fold(name) for name in self.names if name}.intersection(wanted)
        self.matches = len(self._matched)
        self.titled = False
        """Whether there is anything above it, apart from comments."""
        self.comments = 0
        """How many lines have been skipped as such."""

    def rows(self) -> Iterator[Record]:
        return cells.records(self.lines, self.first_row, self.separator)

    def sample(self) -> list[Record]:
        """The first rows, as far as they can be read."""
        rows: list[Record] = []
        with suppress(BadInputError):
            rows.extend(islice((row for row in self.rows() if not row.comment), _ROWS_SAMPLED))
        return rows

    def is_title(self) -> bool:
        """A title may mention what the command uses. The real header then names it again."""
        others = (row.cells for row in self.sample() if row.cells != self.names)
        return self.by_spaces and any(self._matched <= set(map(fold, x)) for x in others)

    def fit(self) -> int:
        """How many of the first rows have a cell for each name."""
        return sum(row.width <= self.record.width <= len(row.cells) for row in self.sample())

    def alignment(self) -> int:
        """How many values of the first rows stand under their own name, and no other."""
        names, count = cells.spans(self.text, self.names), 0
        for row in self.sample() if self.by_spaces else ():
            values = cells.spans(_text(self.lines, row.line), row.cells)
            count += sum(cells.names_above(names, x) == [place] for place, x in enumerate(values))
        return count


def find(lines: Lines, wanted: Collection[str], section: str | None) -> Header:
    sections = _sections(lines)
    if section is not None:
        sections = {x: part for x, part in sections.items() if fold(x) == fold(section.strip("[]"))}
        if not sections:
            raise BadInputError(f"{lines.name} has no section [{section.strip('[]')}].")
    if sections:
        header = _in_sections(sections, wanted)
    elif found := _in_part(lines, wanted):
        header = found
    else:
        raise BadInputError(f"{lines.name} is empty, so there is nothing to run.")
    if header.matches < len(wanted) and is_undecoded(header.text):
        raise lines.undecodable(header.line, "the header")
    above = header.lines.texts[: header.line - header.lines.first]
    header.comments = sum(map(cells.is_comment, above))
    header.titled = any(_has_content(text) and not cells.is_comment(text) for text in above)
    return header


def _sections(lines: Lines) -> dict[str, Lines]:
    """As in Illumina's sample sheets. In an ordinary table, `[x]` is only a value."""
    found = ((place, _HEADING.fullmatch(x)) for place, x in enumerate(lines.texts) if "[" in x)
    headings = [(place, match[1]) for place, match in found if match]
    if not 0 < len(headings) <= _MAX_SECTIONS:
        return {}
    begins_with_one = all(
        cells.is_comment(x) or not _has_content(x) for x in lines.texts[: headings[0][0]]
    )
    if not (begins_with_one or any(re.fullmatch(_USUAL_SECTION, fold(x)) for _, x in headings)):
        return {}
    sections = {}
    for (start, name), (end, _) in pairwise([*headings, (len(lines.texts), "")]):
        if name in sections:
            raise lines.error(lines.first + start, f"the section [{name}] is repeated. Rename one.")
        texts = lines.texts[start + 1 : end]
        sections[name] = replace(lines, texts=texts, first=lines.first + start + 1)
    return sections


def _in_sections(sections: dict[str, Lines], wanted: Collection[str]) -> Header:
    """A section's header is its first line, so a key in a list of settings names no column."""
    found = {name: _in_part(lines, wanted, lines_tried=1) for name, lines in sections.items()}
    headers = {name: header for name, header in found.items() if header}
    file = next(iter(sections.values()))
    if not headers:
        raise BadInputError(
            f"{file.name} has no table in its sections, so there is nothing to run."
        )
    most = max(header.matches for header in headers.values())
    best = [name for name, header in headers.items() if header.matches == most]
    best = [name for name in best if fold(name).endswith("data")] or best
    if len(best) > 1:
        names = listed([f"[{name}] on line {sections[name].first - 1}" for name in best], 8)
        raise BadInputError(f"{file.name}: the table could be {names}. Choose with --section.")
    return headers[best[0]]


def _in_part(
    lines: Lines, wanted: Collection[str], lines_tried: int = _LINES_TRIED
) -> Header | None:
    numbers = (n for n, text in enumerate(lines.texts, lines.first) if _has_content(text))
    plain = [*islice((n for n in numbers if not cells.is_comment(_text(lines, n))), lines_tried)]
    if not plain:
        return None
    above = range(max(plain[0] - _LINES_TRIED, lines.first), plain[-1])
    comments = [number for number in reversed(above) if cells.is_comment(_text(lines, number))]
    readings = [
        header
        for number in (*plain, *comments[-2 * _LINES_TRIED :])
        if any(name in fold(_text(lines, number)) for name in wanted)
        for header in _readings(lines, number, wanted)
        if header.matches and not (header.is_comment and _is_only_a_comment(header))
    ]
    if not readings:
        return _first_table(lines, plain, comments, wanted)
    most = max(header.matches for header in readings)
    best = max((header for header in readings if header.matches == most), key=_likelihood)
    rivals = [x for x in readings if x.matches == most and x.line == best.line]
    return _checked(
        max(rivals, key=lambda header: (header.fit(), header.alignment())), plain, wanted
    )


def _likelihood(header: Header) -> tuple[bool, bool, bool, bool]:
    """Of equals, the first is taken: the highest line, or the lowest comment."""
    return not header.is_title(), not header.is_comment, header.fit() > 0, not header.by_spaces


def _readings(lines: Lines, number: int, wanted: Collection[str]) -> Iterator[Header]:
    for separator in _separators(lines, number):
        with suppress(BadInputError):
            yield Header(lines, number, separator, wanted)


def _separators(lines: Lines, number: int) -> list[str]:
    if lines.separator:
        return [lines.separator]
    text = re.sub(r'"[^"]*"', '""', _text(lines, number)).lstrip("# ").rstrip(" ")
    separators = sorted((x for x in _DELIMITERS if x in text), key=text.count, reverse=True)
    if " " in text and set(separators) <= {"\t"}:
        separators += [GAPS, SPACES] if "  " in text else [SPACES]
    if set(separators) <= {GAPS, SPACES}:
        separators.append(_separator_under_one_name(lines, number))
    return separators


def _separator_under_one_name(lines: Lines, number: int) -> str:
    """Only the row names that R writes make a second column. `John Smith` is one value."""
    below = islice(lines.texts, number - lines.first + 1, None)
    row = next((text for text in below if text.strip() and not cells.is_comment(text)), "")
    if "\t" in row.strip():
        return "\t"
    if _text(lines, number).startswith('"') and (name := re.match(r'"[^"]*"([ ;]) *\S', row)):
        return name[1]
    return ","


def _is_only_a_comment(header: Header) -> bool:
    """`# sample sheet of May` names a sample, and no row fits it."""
    if header.separator in _DELIMITERS and header.record.width > 1:
        return all(len(row.cells) == 1 for row in header.sample())
    return header.fit() == 0


def _checked(header: Header, plain: list[int], wanted: Collection[str]) -> Header:
    """Refuse a line that has the right names, and yet looks like a row of the table above it."""
    lines, number = header.lines, header.line - 1
    for above in _readings(lines, number, wanted) if number in plain else ():
        is_alike = (
            above.separator == header.separator and above.record.filled == header.record.filled
        )
        if is_alike and not (_is_sentence(above.record) or (above.matches and above.is_title())):
            raise lines.error(
                header.line,
                f"it has names that the command uses, but line {number} looks like a part of the "
                "same table. If this is the header, put # before the lines above it.",
            )
    return header


def _first_table(
    lines: Lines, plain: list[int], comments: list[int], wanted: Collection[str]
) -> Header:
    """With no name to go by, the header is the first line that is not a title."""
    best = (max(_readings(lines, x, wanted), key=_size, default=None) for x in plain)
    readings = [*islice(filter(None, best), _ROWS_SAMPLED)]
    if not readings:  # This raises the cause.
        return Header(lines, plain[0], _separators(lines, plain[0])[0], wanted)
    first = readings[0]
    for number in (number for number in reversed(comments) if number < first.line):
        for header in _readings(lines, number, wanted):
            same_shape = (header.separator, header.record.width) == (
                first.separator,
                first.record.width,
            )
            is_marked = (
                not _text(lines, number).lstrip().startswith("# ") and first.record.width > 1
            )
            if same_shape and (is_marked or _has_number(first.record)):
                return header
    for above, header in pairwise(readings):
        is_title = _is_sentence(above.record) or above.record.width < len(above.record.cells)
        is_apart = header.line > above.line + 1 and not _has_content(_text(lines, header.line - 1))
        is_narrower = above.record.filled < header.record.filled
        if is_narrower and (is_title or is_apart) and not _has_number(header.record):
            return header
    return first


def _size(header: Header) -> tuple[bool, int]:
    """Spaces part the names of a line only if they part the next rows in the same way."""
    return not header.by_spaces or header.fit() > 0, header.record.width


def _is_sentence(record: Record) -> bool:
    return record.filled == 1 and any(" " in cell for cell in record.cells)


def _has_number(record: Record) -> bool:
    return any(re.match(_NUMBER, cell) for cell in record.cells)


def _has_content(text: str) -> bool:
    return bool(text.strip(_DELIMITERS + ' "\N{NO-BREAK SPACE}')) and not text.startswith("```")


def _text(lines: Lines, number: int) -> str:
    return lines.texts[number - lines.first]
