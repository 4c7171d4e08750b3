"""What is typed into the table's filter, such as `resnet lr=1e-3 loss<0.5`.

A task must meet every term. A word alone is looked for in its values, its outcome and its worker.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from headway.model.cells import as_number, as_text, finite_number
from headway.model.errors import BadInputError
from headway.model.task_values import shortened
from headway.server.views.job_page.columns import OUTCOME, STARTED, WORKER, Batch, Column, Columns

MOST_TERMS = 10

_TERM = re.compile(
    r"""
    (?: (?P<name> "[^"]*" | [^\s"=!<>~]+ ) \s* (?P<sign> != | <= | >= | ==? | [<>~] ) \s* )?
    (?P<text> "[^"]*" | [^\s"]* )
    """,
    re.VERBOSE,
)
_ORDERINGS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Word:
    folded: str

    def matches(self, batch: Batch) -> list[bool]:
        columns = [*batch.values.values(), batch.cells(OUTCOME), batch.cells(WORKER)]
        return [
            str(index) == self.folded or self.folded in "\n".join(filter(None, texts)).casefold()
            for index, *texts in zip(batch.indexes, *columns, strict=True)
        ]


@dataclass(frozen=True)
class Comparison:
    column: Column
    sign: str
    folded: str
    number: float | None

    def matches(self, batch: Batch) -> list[bool]:
        return [self._holds(cell) for cell in batch.cells(self.column)]

    def _holds(self, cell: Any) -> bool:
        if self.sign == "~":
            return cell is not None and self.folded in as_text(cell).casefold()
        if self.sign == "!=":
            return not self._equals(cell)
        if self.sign not in _ORDERINGS:
            return self._equals(cell)
        # A run that diverged is neither below nor above anything, so it cannot pass for a good one.
        amount = finite_number(cell)
        assert self.number is not None
        return amount is not None and _ORDERINGS[self.sign](amount, self.number)

    def _equals(self, cell: Any) -> bool:
        """A cell equals the text that the table shows for it, and any spelling of its number."""
        if cell is None:
            return not self.folded
        if self.column.show(cell).casefold() == self.folded:
            return True
        if self.number is None or (abs(self.number) >= 2**53 and math.isfinite(self.number)):
            # Long ids and seeds differ in more digits than a float has.
            return as_text(cell).casefold() == self.folded
        return self.number == (as_number(cell) if isinstance(cell, str) else cell)


Term = Word | Comparison


def parse_filter(typed: str, columns: Columns) -> tuple[Term, ...]:
    if typed.count('"') % 2:
        raise BadInputError("The filter has a quotation mark that is not closed. Close it.")
    terms: list[Term] = []
    for match in _TERM.finditer(typed):
        text = match["text"].strip('"')
        if match["name"] and not match["text"]:
            raise BadInputError(f'Add a value after “{match[0].strip()}”, or "" for an empty one.')
        if match["name"]:
            terms.append(_comparison(columns.find(match["name"].strip('"')), match["sign"], text))
        elif text:
            terms.append(Word(text.casefold()))
    if len(terms) > MOST_TERMS:
        raise BadInputError(f"A filter takes up to {MOST_TERMS} terms. Leave some out.")
    return tuple(terms)


def _comparison(column: Column, sign: str, text: str) -> Comparison:
    if column is STARTED:
        raise BadInputError("Tasks cannot be filtered by their start. Sort them by it.")
    number = _number_in(text, column)
    if sign in _ORDERINGS and number is None:
        example = column.unit.example if column.unit else "0.5"
        raise BadInputError(
            f"“{shortened(text, 60)}” cannot be compared with {column.title}. "
            f"Write an amount such as {example}."
        )
    return Comparison(column, sign, text.casefold(), number)


def _number_in(text: str, column: Column) -> float | None:
    if column.unit is None:
        number = as_number(text)
        return None if number is None or math.isnan(number) else number
    try:
        return column.unit.parse(text)
    except BadInputError:
        return None


def matching_places(batch: Batch, terms: Sequence[Term]) -> list[int]:
    """The places in the batch of the tasks that meet every term."""
    places = list(range(len(batch.indexes)))
    for term in terms:
        if places:
            matches = term.matches(batch)
            places = [place for place in places if matches[place]]
    return places
