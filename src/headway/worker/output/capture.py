"""One output stream of an attempt, on its way from a pipe to its log.

Most tasks of a large sweep write little or nothing. Their output stays in memory and travels with
their result, which spares the file system two files a task. Longer output goes to the log.
"""

import fcntl
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from headway.files.stored_logs import LogWriter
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

    def __init__(self, make_writer: Callable[[], LogWriter], quota: LogFileQuota) -> None:
        self._make_writer = make_writer
        self._writer: LogWriter | None = None
        self._quota = quota
        self._stays_open = False

    @property
    def full(self) -> bool:
        return self._writer is not None and self._writer.is_ahead

    def write(self, data: bytes) -> None:
        if self._writer is None:
            self._writer = self._make_writer()
        if not self._stays_open and self._quota.has_room:
            self._quota.on_opened()
            self._stays_open = True
        try:
            self._writer.write(self._writer.end, data)
        finally:
            if not self._stays_open:
                self._writer.close()

    def close(self) -> None:
        """Close the file, and raise if it is incomplete: NFS reports a failed write this late."""
        if self._writer is None:
            return
        if self._stays_open:
            self._quota.on_closed()
        self._writer.close()
        self._writer.check_exists()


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

    def add(self, data: bytes) -> None:
        """Take output that did not come through the pipe."""
        self.held += data
        self.spill()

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
