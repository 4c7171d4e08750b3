"""The rows under a header. A row is refused unless it is certain which column each value is in."""

import re
from collections.abc import Collection
from itertools import pairwise

from headway.client.sweeps import cells, files, footers
from headway.client.sweeps.cells import GAPS, SPACES, Record
from headway.client.sweeps.headers import Header
from headway.client.transport import warn
from headway.model.errors import BadInputError
from headway.model.limits import MAX_SWEEP_CELLS
from headway.model.requests import Text
from headway.model.templates import fold
from headway.model.units import plural

ROW_NAME = "rowname"
"""The placeholder of a first column that has no name."""

_MAY_BE_AN_ERROR = (
    "is empty, or is an error such as #N/A, or a formula that was never calculated. "
    "Fix the workbook's errors, or save the sheet as CSV."
)
_MISSING = ("na", "nan", "n/a", "none", "null")
_RULE = r"[-=+: ]*[-=]{2}[-=+: ]*"
_SERIAL_NUMBER = r"id|n|no\.?|nr\.?|num(ber)?|index|row|rank|\w+[_ ]id"
_UNIT = r"\([^\d()]+\)|\[[^\d\[\]]+\]"


def under(header: Header) -> tuple[list[Record], int]:
    """The rows that are tasks, and how many comments were among them."""
    lines = header.lines
    records: list[Record] = []
    comments = 0
    for record in header.rows():
        if _is_comment(header, record):
            comments += 1
        elif _repeats(header, record):
            raise lines.error(
                record.line, "the header is repeated here, or another begins. Remove this line."
            )
        elif not _is_rule(header, record, is_first=not records):
            records.append(record)
    if records and records[-1].cells == ["```"]:
        records.pop()
    if lines.has_errors:
        _check_no_row_is_an_error(header)
    if not records:
        raise lines.error(header.line, "there is a header and no row, so there is nothing to run.")
    files.check_row_count(lines.name, len(records))
    if len(records) > 1 and _is_units(records[0], records[-1]):
        raise lines.error(records[0].line, "this looks like a row of units. Put # before it.")
    return records, comments


def read(
    header: Header, records: list[Record], wanted: Collection[str]
) -> tuple[list[str], list[list[Text]]]:
    """The names of the columns, and the values of each row."""
    lines = header.lines
    columns = header.names[: header.record.width]
    if _has_row_names(header, records):
        columns.insert(0, "")
        warn(
            f"{lines.name}: each row has one value more than the header has names. The first "
            f"was taken for a row name, as R writes them: {{{ROW_NAME}}}."
        )
    elif header.by_spaces:
        spans = _name_spans(header)
        records = [_aligned(header, spans, record) for record in records]
    has_values = any(record.cells[0] for record in records)
    if not columns[0] and has_values and ROW_NAME not in map(fold, columns):
        columns[0] = ROW_NAME
    _check_names(header, columns)
    if len(records) * len(columns) > MAX_SWEEP_CELLS:
        raise BadInputError(f"{lines.name} has more cells than the limit of {MAX_SWEEP_CELLS:,}.")

    used = [place for place, name in enumerate(columns) if name and fold(name) in wanted]
    footers.check(lines, records, len(columns))
    rows = [_values(header, columns, used, record) for record in records]
    return [name.encode(errors="replace").decode() for name in columns], rows


def _is_comment(header: Header, record: Record) -> bool:
    """A table may stand to the right of empty columns, and its comments with it."""
    if record.comment:
        return True
    if record.quoted or (header.names[0] and not header.by_spaces):
        return False
    place = next(place for place, cell in enumerate(record.cells) if cell)
    return record.cells[place].startswith("#") and not any(header.names[:place])


def _repeats(header: Header, record: Record) -> bool:
    """Whether it has the header's names or, after a blank line, all those that the command uses."""
    names = header.names
    if record.cells[-1].casefold() == names[-1].casefold():
        theirs = [fold(cell.lstrip("#\N{BYTE ORDER MARK}").strip('"')) for cell in record.cells]
        if theirs == [fold(name) for name in names] and (len(names) > 1 or record.cells == names):
            return True
    if len(names) > 1 and header.matched and cells.is_blank(header.lines.at(record.line - 1)):
        return header.matched.keys() <= set(map(fold, record.cells))
    return False


def _is_rule(header: Header, record: Record, is_first: bool) -> bool:
    """Dashes under each name, or one long line of them. Elsewhere, `--` is a value."""
    if record.quoted or record.cells[0][:1] not in ("", "-", "=", "+", ":"):
        return False
    if not all(re.fullmatch(_RULE, cell) for cell in record.cells if cell):
        return False
    is_one_line = len(record.cells) == 1 and header.record.filled > 1
    return is_one_line or (is_first and record.filled >= header.record.filled)


def _check_no_row_is_an_error(header: Header) -> None:
    """A row that has nothing but errors would be skipped as blank."""
    lines = header.lines
    for number in range(header.first_row, lines.first + len(lines.texts)):
        if cells.is_blank(lines.at(number)):
            raise lines.error(number, f"it {_MAY_BE_AN_ERROR}")


def _is_units(row: Record, below: Record) -> bool:
    """Such as `(kg)`, or `kg` after an empty first cell, above numbers."""
    pairs = [(cell, under) for cell, under in zip(row.cells, below.cells, strict=False) if cell]
    unit = _UNIT if row.cells[0] else r"\D+"
    has_number = any(cells.is_number(under) for cell, under in pairs if fold(cell) not in _MISSING)
    return has_number and not row.quoted and all(re.fullmatch(unit, cell) for cell, _ in pairs)


def _has_row_names(header: Header, records: list[Record]) -> bool:
    """R leaves their column out of the header.

    An unquoted separator within a value also makes one cell too many, as in `John Smith 30` or
    `0,5`. So unless the separator is a tab, the first cells must show what they are.
    """
    width, names = len(header.names), [record.cells[0] for record in records]
    if any(len(record.cells) != width + 1 for record in records) or not header.names[-1]:
        return False
    if len(set(names)) < len(names):
        return False
    has_last = any(x.cells[-1] or _text(header, x).endswith('""') for x in records)
    if header.record.quoted and all(record.quoted for record in records):
        return has_last
    if not has_last:  # Each line ends with a separator.
        return False
    if header.separator == "\t":  # Tabs may have been doubled to align the second column.
        return any(record.cells[1] for record in records)
    if not header.by_spaces:
        return False
    indent = len(header.text) - len(header.text.lstrip())
    if all(_is_in_margin(header, record, indent) for record in records):
        return True
    if re.fullmatch(_SERIAL_NUMBER, fold(header.names[0])):
        return False
    return all(x.isdecimal() for x in names) and all(
        (len(a), a) < (len(b), b) for a, b in pairwise(names)
    )


def _is_in_margin(header: Header, record: Record, indent: int) -> bool:
    """Whether a row's first cell stands alone to the left of the names, or before a number."""
    margin, name = _text(header, record)[:indent].strip(), record.cells[0]
    before_number = bool(re.fullmatch(r"[-+.0-9e]+", record.cells[1]))
    return margin == name or (margin.startswith(name) and before_number)


def _name_spans(header: Header) -> list[range] | None:
    """Where each name stands in its line, if the header has been padded to align its columns."""
    if "  " not in header.text.rstrip() or "\t" in header.text:
        return None
    return cells.spans(header.text, header.names)


def _aligned(header: Header, names: list[range] | None, record: Record) -> Record:
    """Between spaces, a value may be two words and an empty one is no word, so places count too."""
    lines, text, width = header.lines, _text(header, record), len(header.names)
    place = record.line - lines.first
    words = cells.split(lines, place, text, SPACES)[0]
    if names is None and "  " not in text.strip():
        return words
    if len(words.cells) == width and (names is None or _stand_under(names, text, words.cells)):
        return words
    groups = cells.split(lines, place, text, GAPS)[0]
    if len(groups.cells) == width and not _joins_columns(header, text, groups.cells):
        return groups
    spans = cells.spans(text, groups.cells)
    under = [cells.names_above(names or [], span) for span in spans]
    places = [found[0] for found in under if len(found) == 1]
    if len(words.cells) != width and len(set(places)) == len(spans):
        values = dict(zip(places, groups.cells, strict=True))
        return groups._replace(cells=[values.get(number, "") for number in range(places[-1] + 1)])
    raise lines.error(
        record.line,
        f"its words do not line up with the names on line {header.line}. "
        'Quote a value that has a space, and write an empty one as "".',
    )


def _joins_columns(header: Header, text: str, groups: list[str]) -> bool:
    """Whether a group has words that are aligned with two names, one of them not in its column."""
    names = cells.spans(header.text, header.text.split())
    columns = cells.spans(header.text, header.names)
    for span in cells.spans(text, groups):
        words = re.finditer(r"\S+", text[span.start : span.stop])
        edges = [(span.start + word.start(), span.start + word.end()) for word in words]
        aligned = [x for x in names if any(a == x.start or b == x.stop for a, b in edges)]
        if len(edges) > 1 and len({n for x in aligned for n in cells.names_above(columns, x)}) > 1:
            return True
    return False


def _stand_under(names: list[range], text: str, words: list[str]) -> bool:
    """No word follows the last after one space and yet ends before its column's name begins."""
    spans = cells.spans(text, words)
    return not any(
        span.start == before.stop + 1 and span.stop < name.start
        for before, span, name in zip(spans, spans[1:], names[1:], strict=False)
    )


def _check_names(header: Header, columns: list[str]) -> None:
    seen = set()
    for name in filter(None, columns):
        if fold(name) in seen:
            raise header.lines.error(
                header.line, f"the column {name!r} is repeated. Rename one of the two."
            )
        seen.add(fold(name))


def _values(header: Header, columns: list[str], used: list[int], record: Record) -> list[Text]:
    lines, values, width = header.lines, record.cells, len(columns)
    if len(values) < width:
        _check_short(header, columns, used, record)
        values = values + [""] * (width - len(values))
    elif len(values) > width:
        _check_long(header, width, record)
    for place in used:
        if not values[place].isascii() and files.is_undecoded(values[place]):
            raise lines.undecodable(record.line, f"its {columns[place]}")
        if lines.has_errors and not values[place]:
            raise lines.error(record.line, f"its {columns[place]} {_MAY_BE_AN_ERROR}")
    return [files.as_value(value) for value in values[:width]]


def _check_short(header: Header, columns: list[str], used: list[int], record: Record) -> None:
    """Refuse a short row that looks mistyped. Any other had its empty last cells left off."""
    count, text = len(record.cells), _text(header, record).strip()
    if missing := [columns[place] for place in used if place >= count]:
        remedy = f'The command uses {missing[0]}: give it, or write an empty one as "".'
    elif any(cell and not name for cell, name in zip(record.cells[1:], columns[1:], strict=False)):
        remedy = "Put one separator between each two columns."
    elif not record.quoted and len(columns) in _counts_under_other_separators(header, text):
        remedy = f"Separate them with {_in_words(header.separator)}, or keep the empty ones."
    else:
        return
    raise _ragged(header, len(columns), record, count, remedy)


def _counts_under_other_separators(header: Header, text: str) -> list[int]:
    """Spaces look like a tab. Any other separator is in doubt only if the header's is absent."""
    counts = []
    if header.separator == "\t" or header.separator not in text:
        counts.append(len(text.split()))
    if header.separator not in text:
        counts.append(len(re.split("[\t,;|]", text)))
    return counts


def _check_long(header: Header, width: int, record: Record) -> None:
    """Empty cells only pad it, and what is beyond one of those is a note beside the table."""
    if record.width <= width or (record.width <= len(header.names) and not record.cells[width]):
        return
    remedy = f"Quote a value that contains {_in_words(header.separator)}, and name each column."
    if header.lines.is_workbook:
        remedy = "Name each column."
    elif '\\"' in _text(header, record):
        remedy = 'Write a quote inside a value as "", and not with a backslash.'
    raise _ragged(header, width, record, record.width, remedy)


def _ragged(header: Header, width: int, record: Record, count: int, remedy: str) -> BadInputError:
    return header.lines.error(
        record.line,
        f"the row has {plural(count, 'value')}, and the header on line {header.line} has "
        f"{plural(width, 'column')}. {remedy}",
    )


def _in_words(separator: str) -> str:
    return {SPACES: "a space", GAPS: "a space", "\t": "a tab"}.get(separator, repr(separator))


def _text(header: Header, record: Record) -> str:
    return header.lines.at(record.line)
