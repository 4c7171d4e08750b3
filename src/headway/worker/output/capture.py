"""One output stream of an attempt, on its way from a pipe to its log.

Most tasks of a large sweep write little or nothing. Their output stays in memory and travels with
their result, which spares the file system two files a task. Longer output goes to the log.
"""

import fcntl
import logging
import os
from contextlib import suppress
from typing import Protocol

from headway.worker.open_files import LogFileQuota

INLINE_BYTES = 2048
_READ_BYTES = 1 << 16
_LARGE_PIPE_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class Log(Protocol):
    @property
    def full(self) -> bool:
        """Whether the task should be made to wait. A full log still takes all that it is given."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class LogFile:
    """A log in the server's state folder. It is made when there is something to put in it.

    It stays open if the quota has room, and is otherwise opened for each write.
    """

    full = False

    def __init__(self, path: str, quota: LogFileQuota) -> None:
        self._path = path
        self._quota = quota
        self._is_made = False
        self._file: int | None = None

    def write(self, data: bytes) -> None:
        file = self._file
        if file is None:
            file = self._open()
            if self._quota.has_room:
                self._quota.on_opened()
                self._file = file
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(file, rest) :]
        finally:
            if self._file is None:
                os.close(file)

    def close(self) -> None:
        """Close the file, and raise if it is incomplete: NFS reports a failed write this late."""
        if self._file is not None:
            self._quota.on_closed()
            os.close(self._file)
        if self._is_made:
            os.stat(self._path)  # Raises if the log has been deleted meanwhile.

    def _open(self) -> int:
        if self._is_made:
            return os.open(self._path, os.O_WRONLY | os.O_APPEND)
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._is_made = True
        return file


class Capture:
    def __init__(self, log: Log, may_inline: bool) -> None:
        self.pipe, self.write_end = os.pipe()
        os.set_blocking(self.pipe, False)
        self.log = log
        self._spilled = not may_inline
        self._read_bytes = _READ_BYTES
        self.held = b""
        self.problem: str | None = None

    def read_pipe(self) -> int | None:
        """Read once. Returns the number of bytes: 0 at the pipe's end, and None if it is empty."""
        try:
            data = os.read(self.pipe, self._read_bytes)
        except BlockingIOError:
            return None
        if len(data) == self._read_bytes and self._read_bytes < _LARGE_PIPE_BYTES:
            # The task has filled its pipe, so it gets a larger one.
            self._read_bytes = _LARGE_PIPE_BYTES
            with suppress(OSError):  # Users have a quota of large pipes.
                fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, _LARGE_PIPE_BYTES)
        self.held += data
        if self._spilled or len(self.held) > INLINE_BYTES:
            self.spill()
        return len(data)

    def drain(self) -> None:
        """Read what a finished attempt left. This is bounded, as others may still have the pipe."""
        left = _LARGE_PIPE_BYTES
        while left > 0 and (moved := self.read_pipe()):
            left -= moved

    def spill(self) -> None:
        """Write what is held to the log. If that fails, the task runs on, and fails at its end."""
        data = self.held
        self.held = b""
        if data and self.problem is None:
            self._spilled = True
            try:
                self.log.write(data)
            except Exception as error:
                self.problem = log_write_error(error)

    def close(self) -> None:
        os.close(self.pipe)
        try:
            self.log.close()
        except Exception as error:
            self.problem = self.problem or log_write_error(error)


def log_write_error(error: Exception) -> str:
    """Log why a task's log could not be written, and return a sentence for its user."""
    if isinstance(error, OSError):
        logger.warning("Cannot write a log: %s", error)
        return f"Its log is incomplete: {error.strerror}."
    logger.error("Cannot write a log.", exc_info=error)
    return "Its log is incomplete: Internal error, which the worker has logged."
