"""A sweep's table in the form in which it is stored: pages of rows, each one string of bytes.

Millions of rows as lists would take seconds to decode and to free, and every full collection of
garbage would walk them. Here only the page that is being read is ever unpacked.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import eq

from msgspec import msgpack

from headway.model.requests import Text, to_bytes, to_text

PAGE_ROWS = 256

_unpack = msgpack.Decoder(list[list[bytes]]).decode


class RowPages(Sequence[list[bytes]]):
    def __init__(self, pages: Iterable[bytes]) -> None:
        """Every page but the last is full."""
        self.pages = tuple(pages)
        last, rows = (len(self.pages) - 1, _unpack(self.pages[-1])) if self.pages else (0, [])
        self._length = last * PAGE_ROWS + len(rows)
        self._unpacked = (last, rows)

    @classmethod
    def of(cls, rows: Iterable[list[bytes]]) -> "RowPages":
        if isinstance(rows, RowPages):
            return rows
        remaining, pages = iter(rows), []
        while page := list(islice(remaining, PAGE_ROWS)):
            pages.append(msgpack.encode(page))
        return cls(pages)

    def __getitem__(self, position: int) -> list[bytes]:  # type: ignore[override]
        if not 0 <= position < self._length:
            raise IndexError(position)
        page, place = divmod(position, PAGE_ROWS)
        number, rows = self._unpacked
        if number != page:
            rows = _unpack(self.pages[page])
            self._unpacked = (page, rows)
        return rows[place]

    def __iter__(self) -> Iterator[list[bytes]]:
        return chain.from_iterable(map(_unpack, self.pages))

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        if isinstance(other, RowPages):
            return self.pages == other.pages
        return _has_same_rows(self, other)

    def __hash__(self) -> int:
        return hash(self.pages)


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


def pack_texts(rows: Sequence[list[Text]]) -> RowPages:
    if isinstance(rows, TextRows):
        return rows.packed
    return RowPages.of([*map(to_bytes, row)] for row in rows)


def _has_same_rows(rows: Sequence[object], other: object) -> bool:
    return isinstance(other, Sequence) and len(rows) == len(other) and all(map(eq, rows, other))
