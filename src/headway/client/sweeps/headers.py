"""Finding a table's header, which decides where the table starts and what separates its columns.

Each line near the top is tried with each separator that it has. The header is the one that names
most of what the command uses. Where a comment or a row could be taken for it, the file is refused.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise

from headway.client.sweeps import cells
from headway.client.sweeps.cells import DELIMITERS, GAPS, SPACES, Record
from headway.client.sweeps.files import Lines
from headway.model.errors import BadInputError
from headway.model.templates import fold

_LINES_TRIED = 100
_COMMENTS_TRIED = 200
_ROWS_SAMPLED = 20


class Header:
    """One way to read a table: with one line as its header, under one separator."""

    def __init__(self, lines: Lines, line: int, separator: str, wanted: Collection[str]) -> None:
        self.lines = lines
        self.line = line
        self.separator = separator
        self.by_spaces = separator in (SPACES, GAPS)
        self.text = lines.at(line)
        self.is_comment = cells.is_comment(self.text)
        self.is_prose = self.text.lstrip().startswith(("# ", "##"))
        """Whether it begins as a remark does, unlike `#SampleID`."""
        if self.is_comment:  # A space in its place keeps aligned names above their columns.
            self.text = self.text.replace("#", " ", 1)
        self.record, end = cells.split(lines, line - lines.first, self.text, separator)
        self.first_row = end + lines.first
        first, *others = (name.strip() for name in self.record.cells)
        marked = "#" + first if self.is_comment else first
        self.names = [marked if fold(marked) in wanted else marked.lstrip("# "), *others]
        self.matched = {fold(x): place for place, x in enumerate(self.names) if fold(x) in wanted}
        """The place of each name that the command uses."""
        self.matches = len(self.matched)

    def rows(self) -> Iterator[Record]:
        return cells.records(self.lines, self.first_row, self.separator)

    @cached_property
    def sample(self) -> list[Record]:
        """The first rows, as far as they can be read."""
        rows: list[Record] = []
        with suppress(BadInputError):
            rows.extend(islice((row for row in self.rows() if not row.comment), _ROWS_SAMPLED))
        return rows

    def is_title(self) -> bool:
        """A title may mention what the command uses. The real header then names it again."""
        others = (row.cells for row in self.sample if row.cells != self.names)
        return self.by_spaces and any(self.matched.keys() <= set(map(fold, x)) for x in others)

    def fit(self) -> int:
        """How many of the first rows have a cell for each name."""
        return sum(row.width <= self.record.width <= len(row.cells) for row in self.sample)

    def alignment(self) -> int:
        """How many values of the first rows stand under their own name, and no other."""
        if not self.by_spaces:
            return 0
        names = cells.spans(self.text, self.names)
        return sum(
            cells.names_above(names, value) == [place]
            for row in self.sample
            for place, value in enumerate(cells.spans(self.lines.at(row.line), row.cells))
        )


def find(lines: Lines, wanted: Collection[str], lines_tried: int = _LINES_TRIED) -> Header | None:
    """None if there is nothing but comments and blank lines."""
    numbers = (n for n, text in enumerate(lines.texts, lines.first) if cells.is_content(text))
    plain = [*islice(numbers, lines_tried)]
    if not plain:
        return None
    near = range(max(plain[0] - _COMMENTS_TRIED // 2, lines.first), plain[-1])
    comments = [*islice((n for n in near if cells.is_comment(lines.at(n))), _COMMENTS_TRIED)]

    of_plain = _best(_naming(lines, plain, wanted))
    of_comment = _best([x for x in _naming(lines, comments, wanted) if not _is_remark(x)])
    if of_comment and (of_plain is None or _outranks(of_comment, of_plain)):
        _check_not_above_the_header(of_comment)
        header = of_comment
    elif of_plain:
        header = of_plain
    else:
        return _first_table(lines, plain, comments, wanted)
    if header.line - 1 in plain:
        _check_not_a_row(header, wanted)
    return header


def _naming(lines: Lines, numbers: list[int], wanted: Collection[str]) -> list[Header]:
    """The readings of these lines that name anything that the command uses."""
    likely = (n for n in numbers if any(name in fold(lines.at(n)) for name in wanted))
    return [x for number in likely for x in _readings(lines, number, wanted) if x.matches]


def _best(readings: list[Header]) -> Header | None:
    """The likeliest line, under the separator that its rows fit best."""
    if not readings:
        return None
    line = max(readings, key=_likelihood).line
    rivals = (header for header in readings if header.line == line)
    return max(rivals, key=lambda header: (header.matches, header.fit(), header.alignment()))


def _likelihood(header: Header) -> tuple[int, bool, bool, bool, bool, int]:
    """Of equal lines the highest is taken, and of equal remarks the one nearest to the rows."""
    return (
        header.matches,
        not header.is_title(),
        not header.is_prose,
        header.fit() > 0,
        not header.by_spaces,
        header.line if header.is_prose else -header.line,
    )


def _outranks(comment: Header, plain: Header) -> bool:
    """Whether a line that begins with `#` is the header, though a plain one has wanted names."""
    if comment.matches != plain.matches:
        return comment.matches > plain.matches
    if plain.is_title():
        return True
    is_an_older_header = fold(comment.names[0]) == fold(plain.names[0])
    if comment.is_prose or comment.line > plain.line or is_an_older_header:
        return False
    if comment.matched == plain.matched:
        raise _either(comment, plain.line)
    return True


def _is_remark(comment: Header) -> bool:
    """`# sample sheet of May` names a sample, and no row fits it."""
    if not comment.by_spaces and comment.record.width > 1:
        return all(len(row.cells) == 1 for row in comment.sample)
    return comment.fit() == 0


def _check_not_above_the_header(comment: Header) -> None:
    """Under a remark, a line of mere words above lines with digits may be the real header."""
    has_digit = [any(re.search(r"[0-9]", cell) for cell in row.cells) for row in comment.sample]
    if comment.is_prose and len(has_digit) > 1 and not has_digit[0] and all(has_digit[1:]):
        raise _either(comment, comment.sample[0].line)


def _either(comment: Header, other: int) -> BadInputError:
    return comment.lines.error(
        comment.line,
        f"it has names that the command uses, but begins with #, and line {other} could be the "
        "header too. If this is the header, remove its #. If it is not, remove the line.",
    )


def _check_not_a_row(header: Header, wanted: Collection[str]) -> None:
    """Refuse a line that has the right names, and yet looks like a row of the table above it."""
    for above in _readings(header.lines, header.line - 1, wanted):
        if (above.separator, above.record.filled) != (header.separator, header.record.filled):
            continue
        if not (_is_sentence(above.record) or (above.matches and above.is_title())):
            raise header.lines.error(
                header.line,
                f"it has names that the command uses, but line {above.line} looks like a part of "
                "the same table. If this is the header, put # before the lines above it.",
            )


def _first_table(
    lines: Lines, plain: list[int], comments: list[int], wanted: Collection[str]
) -> Header:
    """With no name to go by, the header is the first line that is not a title."""
    widest = (max(_readings(lines, x, wanted), key=_size, default=None) for x in plain)
    readings = [*islice(filter(None, widest), _ROWS_SAMPLED)]
    if not readings:  # This raises the cause.
        return Header(lines, plain[0], _separators(lines, plain[0])[0], wanted)
    first = readings[0]
    shape = (first.separator, first.record.width)
    for number in (number for number in comments if number < first.line):
        for comment in _readings(lines, number, wanted):
            is_marked = not comment.is_prose and not _is_sentence(comment.record)
            has_shape = (comment.separator, comment.record.width) == shape
            if has_shape and (is_marked or first.record.has_number):
                return comment
    for above, header in pairwise(readings):
        is_title = _is_sentence(above.record) or above.record.width < len(above.record.cells)
        is_apart = header.line > above.line + 1 and cells.is_blank(lines.at(header.line - 1))
        is_narrower = above.record.filled < header.record.filled
        if is_narrower and (is_title or is_apart) and not header.record.has_number:
            return header
    return first


def _size(header: Header) -> tuple[bool, int]:
    """Spaces part the names of a line only if they part the next rows in the same way."""
    return not header.by_spaces or header.fit() > 0, header.record.width


def _is_sentence(record: Record) -> bool:
    return record.filled == 1 and any(" " in cell for cell in record.cells)


def _readings(lines: Lines, number: int, wanted: Collection[str]) -> Iterator[Header]:
    for separator in _separators(lines, number):
        with suppress(BadInputError):
            yield Header(lines, number, separator, wanted)


def _separators(lines: Lines, number: int) -> list[str]:
    """The separators that a line could have, the likeliest first."""
    if lines.separator:
        return [lines.separator]
    line = lines.at(number)
    row = next(filter(cells.is_content, islice(lines.texts, number - lines.first + 1, None)), "")
    text = re.sub(r'"[^"]*"', '""', line).lstrip("# ").rstrip(" ")
    separators = sorted((x for x in DELIMITERS if x in text), key=text.count, reverse=True)
    if not separators and _has_margin(line, row):
        gaps_in_row, gaps_in_line = (len(re.findall(r"\S  +\S", x)) for x in (row, line))
        return [GAPS] if re.match(r"\S+  ", row) and gaps_in_row > gaps_in_line else [SPACES]
    if " " in text and set(separators) <= {"\t"}:
        separators += [GAPS, SPACES] if "  " in text else [SPACES]
    if set(separators) <= {GAPS, SPACES}:
        separators.append(_separator_under_one_name(line, row))
    return separators


def _has_margin(line: str, row: str) -> bool:
    """Whether a row has a word to the left of all the names, as when R or pandas prints a table."""
    indent = len(line) - len(line.lstrip(" "))
    word = re.match(r"\S+ ", row + " ")
    return bool(word and word.end() <= indent)


def _separator_under_one_name(line: str, row: str) -> str:
    """Only the row names that R writes make a second column. `John Smith` is one value."""
    if "\t" in row.strip():
        return "\t"
    if line.startswith('"') and (name := re.match(r'"[^"]*"([ ;]) *\S', row)):
        return name[1]
    return ","
