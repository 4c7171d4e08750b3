"""A table of tasks as lines of text: which columns it has room for, and how wide each is.

The room goes first to what tells the tasks apart and to their results, then to showing long cells
whole, and last to the built-in columns about their use and their places.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, starmap
from os.path import commonprefix

from headway.cli.output import coloured, plain
from headway.cli.task_table.columns import Column, Source, Table
from headway.model.cells import ROUNDED, as_number, flattened, rounded
from headway.model.task_values import ELLIPSIS, shortened

GAP = "  "
SHORT_CELL = 24
"""No cell is cut to less."""
_CONTEXT = 1
"""How much is kept before the first character in which cells differ."""
_OUTCOME_ROOM = len("Exit code 255.")
_RESULTS_COMPARED = 100
_ALWAYS = ("INDEX", "STATE", "VERSION")
_OF_GPUS = ("GPU", "GPU USE", "GPU MEM")
_IF_ROOM = ("MEMORY", "GPU USE", "GPU MEM", "CPU", "GPU", "WORKER", "ATTEMPTS")


class Texts(dict[str, list[str]]):
    """The cells of a table's columns as they are shown, made when first needed.

    `pages` are the texts of its pages, if those were made as they came.
    """

    def __init__(self, table: Table, pages: Sequence["Texts"] = ()) -> None:
        self.table = table
        self._pages = pages
        self._widths: dict[str, int] = {}

    def __missing__(self, name: str) -> list[str]:
        if (column := self.table.columns.get(name)) is None:
            return ["-"] * len(self.table.rows)
        if self._pages and all(page.has_made(column) for page in self._pages):
            self[name] = [*chain.from_iterable(page[name] for page in self._pages)]
            self._widths[name] = max(page.width(name) for page in self._pages)
            return self[name]
        show, absent = column.show, "" if name == "OUTCOME" else "-"
        if column.source is Source.VALUES:
            texts = [cell or absent for cell in column.cells]
        elif show is rounded and set(map(type, column.cells)) == {float}:
            texts = [*map(ROUNDED.__mod__, column.cells)]  # The usual result, with no call a cell.
        else:
            texts = [absent if cell is None else show(cell) or absent for cell in column.cells]
        if not "".join(texts).isprintable():
            texts = [*map(plain, texts)]
        self[name] = texts
        return texts

    def has_made(self, column: Column) -> bool:
        return column.name in self and self.table.columns[column.name].key == column.key

    def width(self, name: str) -> int:
        cells = self[name]
        if name not in self._widths:
            texts = [plain(name), *cells]
            self._widths[name] = max(map(_measure_for(texts), texts))
        return self._widths[name]


@dataclass(frozen=True)
class Layout:
    widths: dict[str, int]
    """By column, in order."""
    cut: Collection[str] = ()
    """The columns whose longer cells are shortened. In the others, one just takes more room."""
    untitled: Collection[str] = ()
    """The columns that are empty so far, and take no room until a later row has something."""

    def header(self) -> str:
        (line,) = self._lines({x: [plain(x)] for x in self.widths if x not in self.untitled})
        return line

    def lines(self, texts: Texts, order: Sequence[int] | None = None) -> Iterator[str]:
        lines = self._lines({name: texts[name] for name in self.widths})
        return iter(lines) if order is None else map(lines.__getitem__, order)

    def _lines(self, columns: dict[str, list[str]]) -> list[str]:
        cells, widths = zip(*starmap(self._fitted, columns.items()), strict=True)
        form = GAP.join(f"%-{width}s" for width in widths)
        return [(form % row).rstrip() for row in zip(*cells, strict=True)]

    def _fitted(self, name: str, texts: list[str]) -> tuple[list[str], int]:
        """A column's cells, and the number of characters to which each is still to be padded."""
        width = self.widths[name]
        if name == "STATE":
            padded = {state: coloured(state) + " " * (width - len(state)) for state in set(texts)}
            return [padded[state] for state in texts], 0
        if name == "OUTCOME":
            if name in self.cut:
                kept = width - len(ELLIPSIS)
                texts = [text[:kept] + ELLIPSIS if len(text) > width else text for text in texts]
            return texts, 0
        if name in self.cut:
            texts = _shortened_apart(texts, width)
        if (measure := _measure_for(texts)) is len:
            return texts, width
        return [text + " " * (width - measure(text)) for text in texts], 0


def _shortened_apart(texts: list[str], width: int) -> list[str]:
    """First leave out the start that long cells share, such as a folder, so that they differ."""
    long = {text for text in texts if len(text) > width}
    start = 0
    if len(long) > 1:
        shared = commonprefix(list(long))  # noqa: RUF071 - by characters, as meant
        start = min(len(shared) - _CONTEXT, max(map(len, long)) - width + len(ELLIPSIS))
    if start > len(ELLIPSIS):
        texts = [ELLIPSIS + text[start:] if text in long else text for text in texts]
    return [shortened(text, width) for text in texts]


def _measure_for(texts: list[str]) -> Callable[[str], int]:
    """A character of Chinese takes two places on a terminal, and an accent may take none."""
    if "".join(texts).isascii():
        return len
    from rich.cells import cell_len

    return cell_len


def whole(texts: Texts) -> Layout:
    """Every column, uncut."""
    names = [*texts.table.columns]
    if not _has_gpus(texts.table):
        names = [name for name in names if name not in _OF_GPUS]
    return Layout({name: texts.width(name) for name in names})


def fitted(texts: Texts, room: int, sorted_by: Collection[str], cuts_outcome: bool) -> Layout:
    table = texts.table
    required = [x for x in table.columns if x in _ALWAYS or x in sorted_by]
    untitled = []
    if all(column.source is Source.BUILT_IN for column in table.columns.values()):
        unwanted = ("STARTED",) if _has_gpus(table) else _OF_GPUS
        widths = {x: texts.width(x) for x in table.columns if x in required or x not in unwanted}
    else:
        widths = _share_out(texts, room, required)
        if not any(texts["OUTCOME"]):
            untitled = ["OUTCOME"]
    widths.pop("OUTCOME", None)
    cut = [name for name, width in widths.items() if width < texts.width(name)]
    widths = {name: widths[name] for name in table.columns if name in widths}
    widths["OUTCOME"] = max(room - sum(widths.values()) - len(GAP) * len(widths), _OUTCOME_ROOM)
    return Layout(widths, [*cut, "OUTCOME"] if cuts_outcome else cut, untitled)


def _share_out(texts: Texts, room: int, required: list[str]) -> dict[str, int]:
    table = texts.table
    widths = {name: min(texts.width(name), SHORT_CELL) for name in required}
    room -= sum(width + len(GAP) for width in widths.values())
    if any(texts["OUTCOME"]):
        room -= _OUTCOME_ROOM

    def add(names: Iterable[str]) -> None:
        nonlocal room
        for name in names:
            if name in widths:
                continue
            if min(len(name), SHORT_CELL) + len(GAP) > room:
                return  # This spares writing its cells.
            if (width := min(texts.width(name), SHORT_CELL)) + len(GAP) > room:
                return
            widths[name] = width
            room -= width + len(GAP)

    values = _columns_of(table, Source.VALUES)
    telling = [x.name for x in values if _differ(x) and (x is values[0] or x.key in table.used)]
    results = [x.name for x in _columns_of(table, Source.RESULT) if not is_echo(x, table)]
    varying = _varying_keys(table)
    results.sort(key=lambda name: table.columns[name].key not in varying)
    short = (name for name in telling if texts.width(name) <= SHORT_CELL)
    # One of each goes in before either fills the line.
    for names in (telling[:1], results[:1], short, results, telling, ["ELAPSED"]):
        add(names)
    add([column.name for column in sorted(values, key=lambda column: not _differ(column))])
    for name in sorted(widths, key=texts.width):
        more = min(texts.width(name) - widths[name], max(room, 0))
        widths[name] += more
        room -= more
    add(name for name in _IF_ROOM if _is_telling(table.columns[name]))
    return widths


def is_echo(column: Column, table: Table) -> bool:
    """Whether a result only repeats the value of its name, as when a script saves its options."""
    if column.source is not Source.RESULT or column.key not in table.values:
        return False
    pairs = zip(column.cells, table.values[column.key], strict=True)
    return all(cell in (None, value) or cell == as_number(value) for cell, value in pairs)


def _columns_of(table: Table, source: Source) -> list[Column]:
    return [column for column in table.columns.values() if column.source is source]


def _differ(column: Column) -> bool:
    """A single task's values tell it from those that are not listed."""
    return len(column.cells) == 1 or any(one != other for one, other in pairwise(column.cells))


def _varying_keys(table: Table) -> set[str]:
    """The keys in which the first results differ. The others are mostly fixed settings."""
    results = islice(filter(None, (row.result for row in table.rows)), _RESULTS_COMPARED)
    pairs = pairwise(map(flattened, results))
    return {key for one, other in pairs for key in one | other if one.get(key) != other.get(key)}


def _is_telling(column: Column) -> bool:
    distinct = set(column.cells) - {None}
    if column.name == "ATTEMPTS":
        return max(distinct, default=0) > 1
    return len(distinct) > 1 if column.name == "WORKER" else bool(distinct)


def _has_gpus(table: Table) -> bool:
    return any(row.gpus for row in table.rows)
