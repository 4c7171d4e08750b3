"""The logs in the state folder. One that passes its bound keeps its start and its end.

    logs/7/0/1.1.stdout              the head: the stream's first bytes, up to half of the bound
    logs/7/0/1.1.stdout.tail/OFFSET  the tail: segments, each named by where in the stream it begins

The oldest segment is deleted to make room for the newest. No byte ever moves, so a reader needs no
lock, and its offset stays good. It finds a gap by the offsets, and is given a line that says so.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from headway.files import folders
from headway.model.commands import LogLimits
from headway.model.units import format_size

SHORT_LOG_BYTES = 64 << 10
"""The bound of a log while its disk has less room than is to be kept free."""

_TAIL = ".tail"
_SEGMENTS = 8
_LEAST_SEGMENT_BYTES = SHORT_LOG_BYTES // 4
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Unread(NamedTuple):
    """What an attached reader has yet to take of a log: all from `offset` on."""

    offset: int
    is_busy: bool
    """Whether the reader has output to go on with. If not, it waits for some other log."""


class Excerpt(NamedTuple):
    data: bytes
    next_offset: int
    has_gap: bool = False


class _Room(Enum):
    PLENTY = auto()
    LITTLE = auto()
    NONE = auto()


class LogWriter:
    """Writes one log. Its file stays open until `close`, and a later write opens it again."""

    def __init__(self, path: str, limits: LogLimits, unread: Callable[[], Unread | None]) -> None:
        """Nothing that `unread` gives is dropped."""
        self._path = path
        self._limits = limits
        self._unread = unread
        self._head = 0
        self._tail: list[range] = []
        self._file: int | None = None
        self._room = _Room.PLENTY
        self._measure_room_at = 0

    @property
    def end(self) -> int:
        """How much the stream has had, whether or not it is kept."""
        return self._tail[-1].stop if self._tail else self._head

    @property
    def is_ahead(self) -> bool:
        """Whether the log is at its bound with what a busy reader has yet to take."""
        unread = self._unread() if self._tail else None
        if not (unread and unread.is_busy):
            return False
        bound = self._limits.size if self._room is _Room.PLENTY else SHORT_LOG_BYTES
        return self.end - max(unread.offset, self._head) >= bound // 2

    def resume(self) -> None:
        """Go on from what is on the disk."""
        self._head = _size_of(self._path)
        self._tail = _segments(self._path)

    def write(self, offset: int, data: bytes) -> None:
        """Add the part of a piece that is new. If there is no room, it becomes part of a gap."""
        if offset > self.end:
            raise OSError(folders.INCOMPLETE, "", self._path)
        end = offset + len(data)
        if end <= self.end:
            return
        try:
            if end > self._measure_room_at:
                self._room = self._measure_room(len(data))
                self._measure_room_at = end + _LEAST_SEGMENT_BYTES
            self._append(memoryview(data)[self.end - offset :])
        except OSError as error:
            if error.errno not in _NO_ROOM or self._unread():
                raise
            self._give_back_room(memoryview(data), end)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def check_exists(self) -> None:
        """Raise if the log has been deleted since it was written."""
        if self.end:
            os.stat(self._path if self._head else self._path + _TAIL)

    def trim(self) -> None:
        """Bring the log back to its bound, once its reader has taken it or gone."""
        self._drop_oldest(self._limits.size // 2, self._unread())

    def _append(self, data: memoryview) -> None:
        end = self.end + len(data)
        half = (self._limits.size if self._room is _Room.PLENTY else SHORT_LOG_BYTES) // 2
        if not self._tail and self._head < half and self._room is not _Room.NONE:
            first = data[: half - self._head]
            self._write(self._path, first, self._head)
            self._head += len(first)
            data = data[len(first) :]
        if not data:
            return
        unread = self._unread()
        if self._room is _Room.NONE:
            if unread:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._path)
            self._begin_segment(end)
            return
        if self._room is _Room.LITTLE:  # A tail that is longer already may stay so.
            half = max(half, sum(map(len, self._tail)))
        if len(data) > half and not unread:
            data = data[-half:]
            self._begin_segment(end - half)
        self._append_to_tail(data, max(half // _SEGMENTS, _LEAST_SEGMENT_BYTES))
        self._drop_oldest(half, unread)

    def _append_to_tail(self, data: memoryview, segment_bytes: int) -> None:
        while data:
            if not self._tail or len(self._tail[-1]) >= segment_bytes:
                self._begin_segment(self.end)
            last = self._tail[-1]
            part = data[: segment_bytes - len(last)]
            self._write(_segment_path(self._path, last.start), part, len(last))
            self._tail[-1] = range(last.start, last.stop + len(part))
            data = data[len(part) :]

    def _begin_segment(self, start: int) -> None:
        """An empty segment takes no room, and records how far the stream has come."""
        self.close()
        path = _segment_path(self._path, start)
        if self._tail and not self._tail[-1]:
            os.rename(_segment_path(self._path, self._tail[-1].start), path)
            self._tail.pop()
        else:
            os.close(_create(path))
        self._tail.append(range(start, start))

    def _drop_oldest(self, most: int, unread: Unread | None) -> None:
        kept = sum(map(len, self._tail))
        while kept > most and kept - len(self._tail[0]) >= _LEAST_SEGMENT_BYTES:
            if unread and self._tail[0].stop > unread.offset:
                return
            kept -= len(self._tail[0])
            with suppress(FileNotFoundError):  # The server trims a log too.
                os.unlink(_segment_path(self._path, self._tail.pop(0).start))

    def _give_back_room(self, data: memoryview, end: int) -> None:
        """Shrink the log after a write has failed, as at a quota, which statvfs does not show."""
        with suppress(OSError):
            self.close()
        self.resume()
        for segment in self._tail:
            with suppress(FileNotFoundError):
                os.unlink(_segment_path(self._path, segment.start))
        self._tail = []
        if self._head > SHORT_LOG_BYTES:
            self._head //= 2
            os.truncate(self._path, self._head)
        if self._head:  # Otherwise nothing has come free.
            count = min(SHORT_LOG_BYTES // 2, len(data), end - self._head)
            with suppress(OSError):
                self._begin_segment(end - count)
                self._append_to_tail(data[len(data) - count :], SHORT_LOG_BYTES)
                return
            self.resume()
        self._begin_segment(end)

    def _write(self, path: str, data: memoryview, offset: int) -> None:
        if self._file is None:
            self._file = os.open(path, os.O_WRONLY) if offset else _create(path)
        while data:
            written = os.pwrite(self._file, data, offset)
            data = data[written:]
            offset += written

    def _measure_room(self, wanted: int) -> _Room:
        folder = os.path.dirname(self._path)
        if not self.end:
            os.makedirs(folder, exist_ok=True)
        disk = os.statvfs(folder)
        if not disk.f_blocks:  # Some file systems do not say.
            return _Room.PLENTY
        free = disk.f_bavail * disk.f_frsize - wanted
        keep_free = min(self._limits.keep_free, disk.f_blocks * disk.f_frsize // 4)
        if free < keep_free // 4:
            return _Room.NONE
        return _Room.PLENTY if free >= keep_free else _Room.LITTLE


def read(path: str, offset: int, size: int) -> Excerpt:
    """About `size` bytes from an offset in the stream."""
    data = bytearray()
    has_gap = False
    # A part is complete once a later one is listed, so the listing must come before the reading.
    starts = [0, *_segment_starts(path)]
    while len(data) < size:
        start = max(start for start in starts if start <= offset)
        found = _read_part(path, start, offset, size - len(data))
        later = [start for start in starts if start > offset]
        if later and not found and start != offset:  # A listing may miss what is made meanwhile.
            starts.append(offset)
        elif found:
            data += found
            offset += len(found)
        elif later:
            data += _gap_marker(min(later) - offset)
            offset = min(later)
            has_gap = True
        else:
            break
    return Excerpt(bytes(data), offset, has_gap)


def end_of(path: str) -> int:
    """How much the stream has had, whether or not it is kept."""
    tail = _segments(path)
    return tail[-1].stop if tail else _size_of(path)


def kept(path: str) -> list[range]:
    """The offsets that the head and each segment of the tail hold, in order."""
    tail = _segments(path)  # The head is complete once there is a tail, so it is measured last.
    return [range(_size_of(path)), *tail]


def has_tail(path: str) -> bool:
    return os.path.isdir(path + _TAIL)


def logs_with_tails(folder: str) -> list[str]:
    """The paths of those among a job's logs that have passed half of their bound."""
    below = (os.path.join(parent, name) for parent, names, _ in os.walk(folder) for name in names)
    return [path.removesuffix(_TAIL) for path in below if path.endswith(_TAIL)]


def _gap_marker(size: int) -> bytes:
    return f"\n[headway: {format_size(size)} of output is left out here]\n".encode()


def _read_part(path: str, start: int, offset: int, size: int) -> bytes:
    """A part that is missing reads as empty: it was dropped, or the task has written nothing."""
    with suppress(OSError), open(_segment_path(path, start) if start else path, "rb") as file:
        return os.pread(file.fileno(), size, offset - start)
    return b""


def _segment_path(path: str, start: int) -> str:
    return f"{path}{_TAIL}/{start}"


def _segment_starts(path: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(path + _TAIL) if name.isdecimal())
    except OSError:
        return []


def _segments(path: str) -> list[range]:
    return [range(x, x + _size_of(_segment_path(path, x))) for x in _segment_starts(path)]


def _size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _create(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with suppress(FileNotFoundError):
        return os.open(path, flags, 0o600)
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    return os.open(path, flags, 0o600)
