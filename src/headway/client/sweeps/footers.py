"""Refusing a table whose last row is not a task: its totals, or a note."""

import re
from math import fsum

from headway.client.sweeps.cells import Record, is_blank
from headway.client.sweeps.files import Lines

_LABEL = r"(?i)(grand )?(total|sum)s? ?:?"
# Each is what separates thousands, and then the decimal sign.
_NOTATIONS = ((",", "."), (".", ","))


def check(lines: Lines, records: list[Record], width: int) -> None:
    if len(records) < 2:
        return
    last = records[-1]
    remedy = "move it up" if lines.is_workbook else "quote its label"
    label = next((cell for cell in last.cells if re.fullmatch(_LABEL, cell)), None)
    if label and f'"{label}"' not in lines.at(last.line) and _has_a_sum(lines, records):
        raise lines.error(
            last.line,
            f"the row is labelled {label}, and is the sum of the others. "
            f"Put # before it or, if it is a task, {remedy}.",
        )
    if width > 1 and not last.quoted and _is_note(lines, records):
        raise lines.error(
            last.line,
            "it stands apart and has only one value, like a note under the table. "
            f"Put # before it or, if it is a task, {remedy}.",
        )


def _is_note(lines: Lines, records: list[Record]) -> bool:
    last = records[-1]
    return is_blank(lines.at(last.line - 1)) and last.filled == 1 and records[0].filled > 1


def _has_a_sum(lines: Lines, records: list[Record]) -> bool:
    """A formula that was never calculated is read as an empty cell."""
    last = records[-1]
    if lines.has_errors and "" in last.cells:
        return True
    return any(_is_sum(records, place) for place in range(len(last.cells)))


def _is_sum(records: list[Record], place: int) -> bool:
    written = records[-1].cells[place]
    if written.upper().startswith("=SUM("):
        return True
    for thousands, point in _NOTATIONS:
        if total := _number(written, thousands, point):
            cells = (x.cells[place] for x in records[:-1] if place < len(x.cells))
            difference = fsum(_number(cell, thousands, point) or 0.0 for cell in cells) - total
            # It may have been rounded to the digits that it shows.
            digits = re.search(rf"\{point}([0-9]+)$", written)
            if abs(difference) <= (10.0 ** -len(digits[1]) / 2 if digits else abs(total) * 1e-12):
                return True
    return False


def _number(cell: str, thousands: str, point: str) -> float | None:
    plain = re.sub(r"[\s%$€£']", "", cell)
    plain = re.sub(rf"(?<=[0-9])\{thousands}(?=[0-9]{{3}}(?![0-9]))", "", plain)
    if re.fullmatch(rf"[-+]?[0-9]{{0,30}}\{point}?[0-9]{{1,30}}([eE][-+]?[0-9]{{1,2}})?", plain):
        return float(plain.replace(point, "."))
    return None
