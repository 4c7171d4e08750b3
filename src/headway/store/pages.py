"""The stored form of a job's tasks: compressed pages of stages and attempt numbers.

If any task of a page has had its memory raised, the page ends with a place and a size for each such
task.
"""

import struct
import sys
import zlib
from array import array
from collections.abc import Iterable
from functools import lru_cache

from headway.core.state.tasks import PAGE_TASKS, Tasks
from headway.model.indexes import Indexes

_BYTES_PER_TASK = 5
_RAISED = struct.Struct("<HQ")


def pack_page(tasks: Tasks, page: int) -> bytes:
    first = page * PAGE_TASKS
    span = slice(first, first + PAGE_TASKS)
    data = tasks.stages[span] + _little_endian(tasks.attempts[span]).tobytes()
    if raised := tasks.raised_memory:
        for position in sorted(raised.keys() & range(first, first + PAGE_TASKS)):
            data += _RAISED.pack(position - first, raised[position])
    return _compress(bytes(data))


def unpack_pages(indexes: Indexes, pages: Iterable[bytes]) -> Tasks:
    stages, attempts, raised = bytearray(), array("I"), {}
    for page in map(_decompress, pages):
        first = len(stages)
        count = min(PAGE_TASKS, len(indexes) - first)
        end = count * _BYTES_PER_TASK
        if not count or len(page) < end or (len(page) - end) % _RAISED.size:
            raise zlib.error("a page of tasks has the wrong size")
        stages += page[:count]
        attempts.frombytes(page[count:end])
        for place, memory in _RAISED.iter_unpack(page[end:]):
            raised[first + place] = memory
    if len(stages) != len(indexes):
        raise zlib.error("pages of tasks are missing")
    return Tasks(indexes, (stages, _little_endian(attempts)), raised)


# Most pages of a very large job are the same as the one before.
@lru_cache(maxsize=8)
def _compress(page: bytes) -> bytes:
    return zlib.compress(page, 1)


@lru_cache(maxsize=8)
def _decompress(page: bytes) -> bytes:
    return zlib.decompress(page)


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
