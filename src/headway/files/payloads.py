"""The layout of a payload's file, which lets the server find a task's part and read no other.

    part 0, part 1, ... part N    the first is for every task, and the others for one each
    N + 2 offsets                 where each part begins, and where the last one ends

The last offset is also where the offsets begin. Each has 8 bytes, in network order.
"""

import os
import struct
from typing import IO

_OFFSET = struct.Struct("!Q")
_SPAN = struct.Struct("!QQ")


class PayloadWriter:
    """Write each part to `file`, and then call `end_part`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self._offsets = bytearray(_OFFSET.pack(0))

    @property
    def size(self) -> int:
        return self.file.tell() + len(self._offsets)

    def end_part(self) -> None:
        self._offsets += _OFFSET.pack(self.file.tell())

    def finish(self) -> None:
        self.file.write(self._offsets)


def find_part(file: IO[bytes], number: int) -> range | None:
    """Where a part lies, or None if the file has no such part."""
    last = file.seek(0, os.SEEK_END) - _OFFSET.size
    if last < 0:
        return None
    file.seek(last)
    (table,) = _OFFSET.unpack(file.read(_OFFSET.size))
    entry = table + number * _OFFSET.size
    if entry + _OFFSET.size > last:
        return None
    file.seek(entry)
    start, end = _SPAN.unpack(file.read(_SPAN.size))
    return range(start, end) if start <= end <= table else None
