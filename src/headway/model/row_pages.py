"""A sweep's table in the form in which it is stored: pages of rows, each one string of bytes.

Millions of rows as lists would take seconds to decode and to free, and every full collection of
garbage would walk them. Here only the page that is being read is ever unpacked.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from operator import eq, floordiv

from msgspec import msgpack

from headway.model.requests import Text, to_bytes, to_text

PAGE_ROWS = 256
PAGE_BYTES = 256 << 10
"""Only a page of a single row is larger."""

_unpack = msgpack.Decoder(list[list[bytes]]).decode


class RowPages(Sequence[list[bytes]]):
    def __init__(self, pages: Mapping[int, bytes]) -> None:
        """Each page by the position of its first row, in order."""
        self.pages = pages
        self._firsts = [*pages]
        first = self._firsts[-1] if pages else 0
        rows = _unpack(pages[first]) if pages else []
        self._length = first + len(rows)
        self._unpacked = (first, rows)

    @classmethod
    def of(cls, rows: Iterable[list[bytes]]) -> "RowPages":
        if isinstance(rows, RowPages):
            return rows
        remaining, first, pages = iter(rows), 0, dict[int, bytes]()
        while some := list(islice(remaining, PAGE_ROWS)):
            pages.update(_pack(first, some))
            first += len(some)
        return cls(pages)

    @property
    def widest_bytes(self) -> int:
        """The mean size of a row, in the page where that is greatest."""
        counts = (stop - first for first, stop in pairwise([*self._firsts, self._length]))
        return max(map(floordiv, map(len, self.pages.values()), counts), default=0)

    def __getitem__(self, position: int) -> list[bytes]:  # type: ignore[override]
        if not 0 <= position < self._length:
            raise IndexError(position)
        first, rows = self._unpacked
        if not first <= position < first + len(rows):
            first = self._firsts[bisect_right(self._firsts, position) - 1]
            rows = _unpack(self.pages[first])
            self._unpacked = (first, rows)
        return rows[position - first]

    def __iter__(self) -> Iterator[list[bytes]]:
        return chain.from_iterable(map(_unpack, self.pages.values()))

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        if isinstance(other, RowPages):
            return self.pages == other.pages
        return _has_same_rows(self, other)

    def __hash__(self) -> int:
        return hash(tuple(self.pages.values()))


class TextRows(Sequence[list[Text]]):
    """Packed rows, which read as those of a `Submission`."""

    def __init__(self, packed: RowPages) -> None:
        self.packed = packed

    def __getitem__(self, position: int) -> list[Text]:  # type: ignore[override]
        return [*map(to_text, self.packed[position])]

    def __len__(self) -> int:
        return len(self.packed)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TextRows):
            return self.packed == other.packed
        return _has_same_rows(self, other)

    def __hash__(self) -> int:
        return hash(self.packed)


def packed_bytes(rows: Iterable[list[bytes]]) -> int:
    return sum(map(len, RowPages.of(rows).pages.values()))


def pack_texts(rows: Sequence[list[Text]]) -> RowPages:
    if isinstance(rows, TextRows):
        return rows.packed
    return RowPages.of([*map(to_bytes, row)] for row in rows)


def _pack(first: int, rows: list[list[bytes]]) -> dict[int, bytes]:
    page = msgpack.encode(rows)
    if len(page) <= PAGE_BYTES or len(rows) == 1:
        return {first: page}
    each = max(len(rows) * PAGE_BYTES // len(page), 1)
    parts = (_pack(first + x, rows[x : x + each]) for x in range(0, len(rows), each))
    return {start: page for part in parts for start, page in part.items()}


def _has_same_rows(rows: Sequence[object], other: object) -> bool:
    return isinstance(other, Sequence) and len(rows) == len(other) and all(map(eq, rows, other))
