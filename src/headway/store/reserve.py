"""Room on the disk that is kept for the state file, so that a full disk can be got out of.

The write-ahead log has its blocks in advance, and uses them over and over. The *reserve* is a file
beside it that holds nothing. On a full disk it is given up a step at a time, but only for what
`allow` has been called for: a start, a cancel, a prune or a stop, and the commits that follow from
those. Until it is whole again, no job is accepted, and the state file grows no further than that.
"""

import errno
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

RESERVE_BYTES = 8 << 20
"""On a small disk, it is an eighth of the disk."""

_STEPS = 64
_REFILL_SECONDS = 10.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

T = TypeVar("T")


class Reserve:
    def __init__(self, database_path: str) -> None:
        self._database_path = database_path
        self._path = f"{database_path}-reserve"
        disk = os.statvfs(os.path.dirname(database_path))
        self._whole = min(disk.f_blocks * disk.f_frsize // 8 or RESERVE_BYTES, RESERVE_BYTES)
        self._step = self._whole // _STEPS
        self._is_whole = False
        self._refill_at = 0.0
        self._allowed_bytes = 0
        """The size up to which the state file may grow at the reserve's cost."""

    def protect(self, database: sqlite3.Connection) -> None:
        """Give the log its blocks. It is kept so short that the reserve covers all it holds."""
        log_bytes = self._whole * 5 // 8
        pages = self._whole // 2 // _pragma(database, "page_size")
        database.execute(f"PRAGMA wal_autocheckpoint = {pages}")
        database.execute(f"PRAGMA journal_size_limit = {log_bytes}")
        if self.refill():
            _allocate(f"{self._database_path}-wal", log_bytes)
        self._allowed_bytes = _size_of(database) + self._step

    def allow(self, database: sqlite3.Connection) -> None:
        """Let the next commits use half of what is left, so that there is always a next time."""
        size = _size_of(database)
        only_in_log = max(size - os.path.getsize(self._database_path), 0)
        self._allowed_bytes = size + max(self._size() - only_in_log, 0) // 2

    def commit(
        self, database: sqlite3.Connection, transaction: Callable[[], T], may_spend: bool = True
    ) -> T:
        """Run a transaction, again and again if room can be made for it."""
        if not self._is_whole:
            is_allowed = may_spend and self._is_allowed(database)
            if not is_allowed or time.monotonic() > self._refill_at:
                self.refill()
            if not (is_allowed or self._is_whole):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        tries = self._making_room(database, may_spend)
        while True:
            try:
                return transaction()
            except sqlite3.Error as error:
                if not is_for_lack_of_room(error):
                    raise
                if not next(tries, False):
                    self.refill()
                    raise

    def write_file(self, write: Callable[[], None]) -> None:
        """Write a small file without which the server cannot start."""
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in _NO_ROOM or not self._release():
                    raise

    def refill(self) -> bool:
        """Take back as much room as there is, and return whether the reserve is whole."""
        self._refill_at = time.monotonic() + _REFILL_SECONDS
        size = self._size()
        self._is_whole = size >= self._whole or _allocate(self._path, self._whole)
        while not self._is_whole and size + self._step < self._whole:
            size += self._step
            if not _allocate(self._path, size):
                break
        return self._is_whole

    def _making_room(self, database: sqlite3.Connection, may_spend: bool) -> Iterator[bool]:
        """Yield after each step that may have made room. A checkpoint frees the whole log."""
        while True:
            with suppress(sqlite3.OperationalError):
                database.execute("PRAGMA wal_checkpoint").fetchall()
            yield True
            if not (may_spend and self._is_allowed(database) and self._release()):
                return

    def _is_allowed(self, database: sqlite3.Connection) -> bool:
        return _size_of(database) <= self._allowed_bytes

    def _release(self) -> bool:
        if size := self._size():
            os.truncate(self._path, max(size - self._step, 0))
            self._is_whole = False
            self._refill_at = time.monotonic() + _REFILL_SECONDS
        return size > 0

    def _size(self) -> int:
        try:
            return os.path.getsize(self._path)
        except FileNotFoundError:
            return 0


def is_for_lack_of_room(error: BaseException | None) -> bool:
    """SQLite reports a quota, and any failure that NFS reports late, as an I/O error."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _allocate(path: str, size: int) -> bool:
    """Give a file blocks up to this size. What it holds already stays as it is."""
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            end = file.seek(0, os.SEEK_END)
            if end < size:
                os.posix_fallocate(file.fileno(), end, size - end)
    except OSError:
        return False
    return True


def _size_of(database: sqlite3.Connection) -> int:
    return _pragma(database, "page_count") * _pragma(database, "page_size")


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])
