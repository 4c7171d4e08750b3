"""Output on its way to a server whose files this deputy cannot write.

What cannot be sent yet is spooled, so a task does not wait for the network. If the spool is at its
bound, its disk is low, or no more files may be open, the task waits instead. An attempt counts as
over only once all of its output is on its way, and its result says how much that was, so the server
can tell if any is lost.
"""

import os
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from msgspec.structs import replace

from headway.model.jobs import Stream
from headway.model.messages import AttemptKey, Ended, HoldOutput, Output
from headway.worker.open_files import LogFileQuota
from headway.worker.state.events import Event, Exited, Lingering, LogSpec

PIECE_BYTES = 512 << 10
MEMORY_BYTES = 4 << 20
"""How much a spool keeps in memory before it uses the disk."""
DISK_BYTES = 1 << 30
"""How much it keeps on the disk."""
KEPT_FREE_BYTES = 256 << 20
"""The room that spools leave on their disk, however many there are."""


class Spool:
    """A queue of bytes. Each of its chunks is in memory, or is a range of its file."""

    def __init__(self, spec: LogSpec, folder: str, quota: LogFileQuota) -> None:
        self.key = spec.key
        self.stream = spec.stream
        self._spec = spec
        self._quota = quota
        self._folder = folder
        self._announce = spec.redirected
        """Whether a first piece is owed: the server must make a user's file even if it is empty."""
        self._chunks: deque[bytearray | range] = deque()
        self._file: IO[bytes] | None = None
        self._in_memory = 0
        self._file_size = 0
        self._taken = 0
        self._written = 0

    @property
    def pending(self) -> bool:
        return self._announce or bool(self._chunks)

    @property
    def full(self) -> bool:
        """Whether the spool has passed its share of memory, for want of a file or a disk."""
        return self._in_memory > MEMORY_BYTES

    def write(self, data: bytes) -> None:
        self._written += len(data)
        if self._in_memory + len(data) > MEMORY_BYTES:
            data = self._write_to_disk(data)
        if not data:
            return
        self._in_memory += len(data)
        last = self._chunks[-1] if self._chunks else None
        if isinstance(last, bytearray):
            last += data
        else:
            self._chunks.append(bytearray(data))

    def close(self) -> None:
        """What is spooled stays until it has been taken."""

    def take(self) -> Output:
        """Remove and return the next piece."""
        self._announce = False
        data = b""
        size = 0
        if self._chunks:
            chunk = self._chunks.popleft()
            size = min(len(chunk), PIECE_BYTES)
            if size < len(chunk):
                self._chunks.appendleft(chunk[size:])
            if isinstance(chunk, range):
                data = self._read_from_disk(chunk[:size])
            else:
                data = bytes(chunk[:size])
                self._in_memory -= size
        if self._file and not self._chunks:
            self._quota.on_closed()
            with suppress(OSError):  # All that it held has been read.
                self._file.close()
            self._file = None
            self._file_size = 0
        offset = self._taken
        self._taken += size
        return self._piece(offset, data)

    def end(self) -> Output | None:
        """An empty piece after the last byte, if there was any."""
        return self._piece(self._written, b"") if self._written else None

    def _piece(self, offset: int, data: bytes) -> Output:
        spec = self._spec
        return Output(
            job=spec.key.job,
            index=spec.key.task,
            attempt=spec.key.attempt,
            rank=spec.rank,
            stream=spec.stream,
            offset=offset,
            data=data,
            appends=spec.appends,
        )

    def _write_to_disk(self, data: bytes) -> bytes:
        """Append to the spool's file, and return what did not fit."""
        try:
            if self._file_size + len(data) > DISK_BYTES:
                return data
            if shutil.disk_usage(self._folder).free < KEPT_FREE_BYTES + len(data):
                return data
            if self._file is None:
                if not self._quota.has_room:
                    return data
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                self._quota.on_opened()
            count = os.pwrite(self._file.fileno(), data, self._file_size)
        except OSError:
            return data
        start = self._file_size
        self._file_size += count
        if self._chunks and isinstance(last := self._chunks[-1], range):
            start = last.start
            self._chunks.pop()
        self._chunks.append(range(start, self._file_size))
        return data[count:]

    def _read_from_disk(self, span: range) -> bytes:
        """What cannot be read leaves a gap, for which the server fails the task."""
        assert self._file is not None
        with suppress(OSError):
            return os.pread(self._file.fileno(), len(span), span.start)
        return b""


class Shipper:
    """The spools of all attempts, and the exits that wait for them to empty."""

    def __init__(self) -> None:
        self._spools: dict[AttemptKey, list[Spool]] = {}
        self._exits: dict[AttemptKey, Exited] = {}
        self._ends: dict[AttemptKey, tuple[Output, ...]] = {}
        self._held: set[tuple[AttemptKey, Stream]] = set()

    @property
    def is_in_use(self) -> bool:
        return bool(self._spools)

    def hold(self, order: HoldOutput) -> None:
        self._held = set(order.streams)

    def add(self, spool: Spool) -> None:
        self._spools.setdefault(spool.key, []).append(spool)

    def hold_exit(self, event: Event) -> Event:
        """Return an event as it is, but hold back an exit whose output is still to be sent."""
        if isinstance(event, Exited) and event.key in self._spools:
            if self._has_pending(event.key):
                self._exits[event.key] = event
                return Lingering(event.key)
            self._finish(event.key)
        return event

    def pieces(self) -> Iterator[Output]:
        """Take pieces from each attempt in turn, so that a flood keeps no other from ending."""
        while keys := [key for key in self._spools if self._sendable(key)]:
            for key in keys:
                # The attempt goes to the back of the line, and its two streams alternate.
                spools = self._spools.pop(key)
                self._spools[key] = spools
                spools.reverse()
                yield self._sendable(key)[0].take()

    def released_exits(self, give_up: bool) -> list[Event]:
        """The held exits whose output has all been taken or, with `give_up`, all of them."""
        keys = [key for key in self._exits if give_up or not self._has_pending(key)]
        for key in keys:
            self._finish(key)
        return [self._exits.pop(key) for key in keys]

    def add_stream_ends(self, report: Ended) -> Ended:
        """Add to a result where each of its streams ends."""
        if not self._ends:
            return report
        ends = self._ends.pop(AttemptKey(report.job, report.index, report.attempt), ())
        return replace(report, ends=ends) if ends else report

    def _finish(self, key: AttemptKey) -> None:
        if ends := tuple(end for spool in self._spools.pop(key) if (end := spool.end())):
            self._ends[key] = ends

    def _sendable(self, key: AttemptKey) -> list[Spool]:
        """Nothing of an attempt that has exited is held back, so that it can be cancelled."""
        held = () if key in self._exits else self._held
        return [x for x in self._spools[key] if x.pending and (key, x.stream) not in held]

    def _has_pending(self, key: AttemptKey) -> bool:
        return any(spool.pending for spool in self._spools.get(key, ()))
