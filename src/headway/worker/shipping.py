"""Output on its way to a server whose files this worker cannot write.

A task never waits for the network: what cannot be sent yet is spooled. An attempt counts as over
only once all of its output is on its way, so the server never has a result without its log.
"""

import os
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from headway.model.jobs import Stream
from headway.model.messages import Output
from headway.worker.events import Event, Exited, Key, Lingering

PIECE_BYTES = 512 << 10
_SPOOLED_IN_MEMORY_BYTES = 4 << 20


class Spool:
    def __init__(self, key: Key, rank: int, stream: Stream, folder: str, announce: bool) -> None:
        """With `announce`, the server hears of it even if it stays empty."""
        self._name = (key, rank, stream)
        self._folder = folder
        self._announce = announce
        self._file: SpooledTemporaryFile[bytes] | None = None
        self._read = self._written = self._offset = 0

    @property
    def pending(self) -> bool:
        return self._announce or self._read < self._written

    def write(self, data: bytes) -> None:
        if self._file is None:
            self._file = SpooledTemporaryFile(  # noqa: SIM115
                _SPOOLED_IN_MEMORY_BYTES, buffering=0, dir=self._folder
            )
        self._file.seek(0, os.SEEK_END)
        rest = memoryview(data)
        while rest:
            count = self._file.write(rest)
            rest, self._written = rest[count:], self._written + count

    def close(self) -> None:
        """What is spooled stays until it has been taken."""

    def take(self) -> Output:
        data, self._announce = b"", False
        if self._file:
            self._file.seek(self._read)
            data = self._file.read(min(PIECE_BYTES, self._written - self._read))
            self._read += len(data)
            if not (data and self.pending):
                self._file.close()
                self._file, self._read, self._written = None, 0, 0
        offset, self._offset = self._offset, self._offset + len(data)
        key, rank, stream = self._name
        return Output(*key, rank, stream, offset, data)


class Shipper:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._spools: dict[Key, list[Spool]] = {}
        self._exits: dict[Key, Exited] = {}

    def spool(self, key: Key, rank: int, stream: Stream, announce: bool) -> Spool:
        spool = Spool(key, rank, stream, self._folder, announce)
        self._spools.setdefault(key, []).append(spool)
        return spool

    def delay(self, event: Event) -> Event:
        """Keep back an attempt's exit while it has output to send."""
        if isinstance(event, Exited):
            if self._has_pending(event.key):
                self._exits[event.key] = event
                return Lingering(event.key)
            self._spools.pop(event.key, None)
        return event

    def pieces(self) -> Iterator[Output]:
        """Attempts take turns, so that one that floods keeps no other from ending."""
        while keys := [key for key in self._spools if self._has_pending(key)]:
            for key in keys:
                spools = self._spools[key] = self._spools.pop(key)
                spools.reverse()
                yield next(spool for spool in spools if spool.pending).take()

    def exits(self, give_up: bool) -> list[Event]:
        """Those that need not be kept back any longer."""
        keys = [key for key in self._exits if give_up or not self._has_pending(key)]
        for key in keys:
            del self._spools[key]
        return [self._exits.pop(key) for key in keys]

    def _has_pending(self, key: Key) -> bool:
        return any(spool.pending for spool in self._spools.get(key, ()))
