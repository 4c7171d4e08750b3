"""Which task of an earlier job each task of a sweep waits for, where they do not pair by index.

A partner's position in its job is a sum, with a term for each of the sweep's loops: its table, its
array or an axis. So two grids are paired in the space of their axes, and not of their tasks. The
numbers stay packed, and nothing has to be built from them to look one up in either direction.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from operator import itemgetter

from msgspec import Struct

from headway.model.grouping import Axis
from headway.model.indexes import Indexes

_NUMBER = struct.Struct("<I")


class Term(Struct, frozen=True):
    """What one loop adds to a partner's position. It takes its next value every `stride` tasks."""

    stride: int
    offsets: bytes
    """What each of its values adds."""
    order: bytes
    """The places of its values, sorted by their offsets."""
    theirs: tuple[Axis, ...]
    """The earlier job's loops whose values this one decides."""

    @classmethod
    def of(cls, stride: int, offsets: Sequence[int], theirs: Iterable[Axis]) -> "Term":
        order = sorted(range(len(offsets)), key=offsets.__getitem__)
        return cls(stride, _pack(offsets), _pack(order), tuple(theirs))

    @property
    def size(self) -> int:
        return len(self.offsets) // _NUMBER.size

    def offset_at(self, position: int) -> int:
        return _number_at(self.offsets, position // self.stride % self.size)

    def positions_for(self, partner: int) -> list[int]:
        """The first task with each of the values that go with the partner at this position."""

        def offset(rank: int) -> int:
            return _number_at(self.offsets, _number_at(self.order, rank))

        wanted = sum(partner // axis.stride % axis.size * axis.stride for axis in self.theirs)
        ranks = range(self.size)
        first, end = bisect_left(ranks, wanted, key=offset), bisect_right(ranks, wanted, key=offset)
        return [_number_at(self.order, rank) * self.stride for rank in range(first, end)]


class Partners(Struct, frozen=True):
    """The sweep's own tasks are numbered from 1."""

    theirs: str
    """The indexes of the earlier job, as far as its tasks have a place in the terms."""
    terms: tuple[Term, ...]
    """One for each of the sweep's loops, the outermost first."""

    @classmethod
    def listed(cls, indexes: Sequence[int], their_tasks: int) -> "Partners":
        """From each row's partner, in an earlier job whose tasks are numbered from 1."""
        term = Term.of(1, [index - 1 for index in indexes], [Axis(1, their_tasks)])
        return cls(f"1-{their_tasks}", (term,))

    def __iter__(self) -> Iterator[int]:
        positions = map(sum, product(*(_unpack(term.offsets) for term in self.terms)))
        return map(Indexes.parse(self.theirs).__getitem__, positions)

    def of(self, index: int) -> int:
        """The index of a task's partner."""
        return Indexes.parse(self.theirs)[sum(term.offset_at(index - 1) for term in self.terms)]

    def waiting_for(self, index: int) -> list[int]:
        """The tasks whose partner has this index, in order."""
        if index not in (theirs := Indexes.parse(self.theirs)):
            return []
        partner = theirs.position(index)
        choices = [term.positions_for(partner) for term in self.terms]
        return [sum(positions) + 1 for positions in product(*choices)]

    def select(self, values: bytes) -> bytes:
        """From a byte for each of the earlier job's tasks, that of each task's partner."""
        tasks = self.terms[0].size * self.terms[0].stride
        if values.count(values[0]) == len(values):
            return values[:1] * tasks
        # The longest loop is done by one call, so that few steps are left for Python.
        longest = max(self.terms, key=lambda term: term.size)
        offsets, span = _unpack(longest.offsets), longest.size * longest.stride
        others = [term for term in self.terms if term is not longest]
        starts = product(*(range(0, x.size * x.stride, x.stride) for x in others))
        bases = product(*(_unpack(term.offsets) for term in others))
        selected, view, pick = bytearray(tasks), memoryview(values), _picker(offsets)
        for start, base in zip(map(sum, starts), map(sum, bases), strict=True):
            selected[start : start + span : longest.stride] = pick(view[base:])
        return bytes(selected)


def _picker(offsets: tuple[int, ...]) -> Callable[[memoryview], bytes]:
    """What takes the bytes at these offsets. A slice does, if they ascend in even steps."""
    first, end = offsets[0], offsets[-1] + 1
    step = offsets[1] - first if len(offsets) > 1 else 1
    if step > 0 and offsets == tuple(range(first, end, step)[: len(offsets)]):
        return lambda values: bytes(values[first:end:step])
    pick = itemgetter(*offsets)
    return lambda values: bytes(pick(values))


def _pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _unpack(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // _NUMBER.size}I", packed)


def _number_at(packed: bytes, place: int) -> int:
    number: int = _NUMBER.unpack_from(packed, place * _NUMBER.size)[0]
    return number
