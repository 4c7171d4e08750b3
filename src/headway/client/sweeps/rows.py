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

_RULE = r"[-=+: ]*[-=]{2}[-=+: ]*"
_UNIT = r"\([^\d()]+\)|\[[^\d\[\]]+\]"


def read(header: Header, wanted: Collection[str]) -> tuple[list[str], list[list[Text]]]:
    """The names of the columns, and the rows."""
    lines, records = header.lines, _records(header)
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
    is_used = any(record.cells[0] for record in records)
    if not columns[0] and is_used and ROW_NAME not in map(fold, columns):
        columns[0] = ROW_NAME
    _check_names(header, columns)
    if len(records) * len(columns) > MAX_SWEEP_CELLS:
        raise BadInputError(f"{lines.name} has more cells than the limit of {MAX_SWEEP_CELLS:,}.")

    used = [place for place, name in enumerate(columns) if name and fold(name) in wanted]
    footers.check(lines, records, len(columns))
    rows = [_values(header, columns, used, record) for record in records]
    return [name.encode(errors="replace").decode() for name in columns], rows


def _records(header: Header) -> list[Record]:
    """Without comments, and without what only adorns a table: a rule, or Markdown's fence."""
    lines = header.lines
    records: list[Record] = []
    for record in header.rows():
        if record.comment:
            header.comments += 1
        elif (
            record.cells[0].lstrip("#") == header.names[0] and record.cells[1:] == header.names[1:]
        ):
            raise lines.error(record.line, "the header is repeated here. Remove this line.")
        elif records or not _is_rule(record):
            records.append(record)
    if records and records[-1].cells == ["```"]:
        records.pop()
    if not records:
        raise lines.error(header.line, "there is a header and no row, so there is nothing to run.")
    files.check_row_count(lines.name, len(records))
    if len(records) > 1 and _is_units(*records[:2]):
        raise lines.error(records[0].line, "this looks like a row of units. Put # before it.")
    return records


def _is_rule(record: Record) -> bool:
    return not record.quoted and all(re.fullmatch(_RULE, cell) for cell in record.cells if cell)


def _is_units(row: Record, below: Record) -> bool:
    """Such as `(kg)`, or `kg` after an empty first cell, above numbers."""
    pairs = [(cell, under) for cell, under in zip(row.cells, below.cells, strict=False) if cell]
    unit = _UNIT if row.cells[0] else r"\D+"
    has_number = any(re.match(r"[-+.]?[0-9]", under) for _, under in pairs)
    return has_number and not row.quoted and all(re.fullmatch(unit, cell) for cell, _ in pairs)


def _has_row_names(header: Header, records: list[Record]) -> bool:
    """R leaves their column out of the header.

    An unquoted separator within a value also makes one cell too many, as in `John Smith 30` or
    `0,5`. So unless the separator is a tab, the first cells must show what they are.
    """
    width, names = len(header.names), [record.cells[0] for record in records]
    if any(len(record.cells) != width + 1 for record in records) or not header.names[-1]:
        return False
    if len(set(names)) < len(names) or not any(record.cells[-1] for record in records):
        return False
    if header.separator == "\t" or (header.record.quoted and all(x.quoted for x in records)):
        return True
    if not header.by_spaces:
        return False
    indent = len(header.text) - len(header.text.lstrip())
    if all(_is_in_margin(header, record, indent) for record in records):
        return True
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
    if "  " not in header.text.strip() or "\t" in header.text:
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
    if len(groups.cells) == width:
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
            raise lines.error(
                record.line,
                f"its {columns[place]} is empty, or is an error such as #N/A, or a formula that "
                "was never calculated. Mend the workbook's errors, or save the sheet as CSV.",
            )
    return [files.as_value(value) for value in values[:width]]


def _check_short(header: Header, columns: list[str], used: list[int], record: Record) -> None:
    """Its last cells were empty and left off, unless something shows that it was typed wrongly."""
    count, text = len(record.cells), _text(header, record).strip()
    if missing := [columns[place] for place in used if place >= count]:
        remedy = f'The command uses {missing[0]}: give it, or write an empty one as "".'
    elif any(cell and not name for cell, name in zip(record.cells[1:], columns[1:], strict=False)):
        remedy = "Put one separator between each two columns."
    elif not record.quoted and any(
        len(re.split(other, text)) == len(columns) for other in (r"\s+", "[\t,;|]")
    ):
        remedy = f"Separate them with {_in_words(header.separator)}, or keep the empty ones."
    else:
        return
    raise _ragged(header, len(columns), record, count, remedy)


def _check_long(header: Header, width: int, record: Record) -> None:
    """Empty cells only pad it, and what is beyond one of those is a note beside the table."""
    if record.width <= width or (record.width <= len(header.names) and not record.cells[width]):
        return
    remedy = f"Quote a value that contains {_in_words(header.separator)}, and name each column."
    if header.lines.is_workbook:
        remedy = "Name each column."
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
    return header.lines.texts[record.line - header.lines.first]
