"""A step's output, kept until its caller says that it has it. One offset counts both streams."""

from collections import deque

from headway.model.jobs import Stream
from headway.model.steps import PIECE_BYTES

FULL_BYTES = 8 << 20
"""A step that is this far ahead of its caller has to wait."""

_CHUNK_COST_BYTES = 128
"""What a chunk takes beside its data. Streams that alternate byte by byte have many."""


class Backlog:
    def __init__(self) -> None:
        self._chunks: deque[tuple[Stream, bytearray]] = deque()
        self._start = 0
        self._end = 0

    @property
    def is_full(self) -> bool:
        return self._end - self._start + len(self._chunks) * _CHUNK_COST_BYTES >= FULL_BYTES

    def add(self, stream: Stream, data: bytes) -> None:
        if not self._chunks or self._chunks[-1][0] is not stream:
            self._chunks.append((stream, bytearray()))
        self._chunks[-1][1].extend(data)
        self._end += len(data)

    def has(self, offset: int) -> bool:
        return self._start <= offset <= self._end

    def ends_at(self, offset: int) -> bool:
        return offset == self._end

    def read(self, offset: int) -> list[tuple[Stream, bytes]]:
        """Forget all before an offset that it `has`, and return a piece of what follows."""
        while self._start < offset:
            _, data = self._chunks[0]
            size = min(len(data), offset - self._start)
            del data[:size]
            self._start += size
            if not data:
                self._chunks.popleft()
        piece = []
        room = PIECE_BYTES
        for stream, data in self._chunks:
            if room <= 0:
                break
            piece.append((stream, bytes(data[:room])))
            room -= len(data)
        return piece
