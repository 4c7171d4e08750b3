"""The stored form of a job's tasks: compressed pages of stages and attempt numbers."""

import sys
import zlib
from array import array
from collections.abc import Iterable

from headway.core.state.tasks import PAGE_TASKS, Tasks
from headway.model.indexes import Indexes

_BYTES_PER_TASK = 5


def pack_page(tasks: Tasks, page: int) -> bytes:
    span = slice(page * PAGE_TASKS, (page + 1) * PAGE_TASKS)
    return zlib.compress(tasks.stages[span] + _little_endian(tasks.attempts[span]).tobytes(), 1)


def unpack_pages(indexes: Indexes, pages: Iterable[bytes]) -> Tasks:
    stages, attempts = bytearray(), array("I")
    for page in map(zlib.decompress, pages):
        count = len(page) // _BYTES_PER_TASK
        stages += page[:count]
        attempts.frombytes(page[count:])
    if len(stages) != len(indexes):
        raise zlib.error("pages of tasks are missing")
    return Tasks(indexes, (stages, _little_endian(attempts)))


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
