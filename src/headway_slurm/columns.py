"""The `--format`, `--Format` and `--sort` of squeue and sinfo."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from headway_slurm.errors import SlurmError

Row = TypeVar("Row")

_LONG_WIDTH = 20


class Field(NamedTuple, Generic[Row]):
    """`letter` is its name in `--format`, and `names` are those in `--Format`, in lower case."""

    letter: str
    names: str
    header: str
    text: Callable[[Row], object]
    key: Callable[[Row], Any] | None = None
    """What it sorts by, if not by its text."""


class Column(NamedTuple, Generic[Row]):
    field: Field[Row]
    width: int
    """It is cut and padded to this, unless this is 0."""
    right: bool
    suffix: str

    def cell(self, value: object) -> str:
        text = str(value)
        if self.width:
            text = f"{text:{'>' if self.right else '<'}{self.width}.{self.width}}"
        return text + self.suffix


class Layout(NamedTuple, Generic[Row]):
    prefix: str
    columns: list[Column[Row]]

    def header(self) -> str:
        return self.prefix + "".join(x.cell(x.field.header) for x in self.columns)

    def line(self, row: Row) -> str:
        return self.prefix + "".join(x.cell(x.field.text(row)) for x in self.columns)


class Fields(Generic[Row]):
    """What one command can show. `subject` is `job` or `node`."""

    def __init__(self, subject: str, fields: Iterable[Field[Row]]) -> None:
        self._subject = subject
        self._all = tuple(fields)
        self._by_letter = {field.letter: field for field in self._all if field.letter}
        self._by_name = {name: field for field in self._all for name in field.names.split()}

    def short_format(self, text: str) -> Layout[Row]:
        """Read `%.18i %j`."""
        if text == "%all":
            text = "|".join(f"%{letter}" for letter in self._by_letter)
        prefix, *parts = text.split("%")
        columns = []
        for part in parts:
            dot, width, letter, suffix = _match(r"(\.?)([0-9]{0,6})(.?)(.*)", part)
            field = self._find(self._by_letter, letter, f"%{letter}")
            columns.append(Column(field, int(width or 0), bool(dot), suffix))
        return Layout(prefix, columns)

    def long_format(self, text: str) -> Layout[Row]:
        """Read `JobID:.18,Name:|,State`."""
        columns = []
        for part in filter(None, text.split(",")):
            name, colon, dot, width, suffix = _match(r"([^:]*)(:?)(\.?)([0-9]{0,6})(.*)", part)
            field = self._find(self._by_name, name.lower(), name)
            size = int(width or 0) if colon else _LONG_WIDTH
            columns.append(Column(field, size, bool(dot), suffix))
        return Layout("", columns)

    def sort(self, rows: list[Row], order: str) -> None:
        """By an order such as `P,-t`, in which commas may be left out."""
        for sign, name in reversed(self._sort_keys(order)):
            known = self._by_letter if len(name) == 1 else self._by_name
            if name not in known:
                raise SlurmError(f"Invalid sort specification: {name}")
            rows.sort(key=known[name].key or known[name].text, reverse=sign == "-")  # type: ignore[arg-type]

    def _sort_keys(self, order: str) -> list[tuple[str, str]]:
        keys = []
        for part in order.split(","):
            sign, name = _match("([-+]?)(.*)", part)
            if len(name) > 1 and name.lower() in self._by_name:
                keys.append((sign, name.lower()))
            else:
                keys += re.findall("([-+]?)([^-+])", part)
        return keys

    def _find(self, known: dict[str, Field[Row]], key: str, given: str) -> Field[Row]:
        if key not in known:
            raise SlurmError(
                f"Invalid {self._subject} format specification: {given}. "
                "Headway has no such field: --helpformat lists those that it has."
            )
        return known[key]

    def describe(self) -> str:
        return "\n".join(
            f"{f'%{x.letter}' if x.letter else '':4}{x.names.replace(' ', ', '):34}{x.header}"
            for x in self._all
        )


def print_table(layout: Layout[Row], rows: Sequence[Row], *, header: bool) -> None:
    lines = [layout.header()] if header else []
    lines += map(layout.line, rows)
    if lines:
        print("\n".join(lines))


def _match(pattern: str, text: str) -> tuple[str, ...]:
    """The groups of a pattern that matches any text."""
    match = re.fullmatch(pattern, text, re.DOTALL)
    assert match
    return match.groups()
