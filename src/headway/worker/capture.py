"""One output stream of an attempt, on its way from a pipe to its log.

Most tasks of a large sweep write little or nothing. Their output stays in memory and travels with
their result, which spares the file system two files a task. Any other is written to a log file.
"""

import fcntl
import logging
import os
from contextlib import suppress

INLINE_BYTES = 2048
_READ_BYTES = 1 << 16
_LARGE_PIPE_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class Capture:
    def __init__(self, path: str) -> None:
        self.pipe, self.inlet = os.pipe()
        os.set_blocking(self.pipe, False)
        self._path = path
        self._file: int | None = None
        self._read_bytes = _READ_BYTES
        self.held = b""
        self.problem: str | None = None

    def pump(self) -> int | None:
        """Move what is in the pipe. Returns how much, which is 0 at its end; None if it is dry."""
        try:
            data = os.read(self.pipe, self._read_bytes)
        except BlockingIOError:
            return None
        if len(data) == self._read_bytes < _LARGE_PIPE_BYTES:
            self._read_bytes = _LARGE_PIPE_BYTES
            with suppress(OSError):  # Users have a quota of large pipes.
                fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, _LARGE_PIPE_BYTES)
        self.held += data
        if self._file is not None or len(self.held) > INLINE_BYTES:
            self.spill()
        return len(data)

    def drain(self) -> None:
        """Move what a finished attempt left, without waiting on any stranger that has the pipe."""
        left = _LARGE_PIPE_BYTES
        while left > 0 and (moved := self.pump()):
            left -= moved

    def spill(self) -> None:
        """Write what is held to the log file. A full disk costs output, and never the task."""
        data, self.held = memoryview(self.held), b""
        try:
            while data and self.problem is None:
                if self._file is None:
                    self._file = _create(self._path)
                data = data[os.write(self._file, data) :]
        except OSError as error:
            self.problem = f"Its log is incomplete: {error.strerror}."
            logger.warning("Cannot write %s: %s", self._path, error.strerror)

    def close(self) -> None:
        os.close(self.pipe)
        if self._file is not None:
            with suppress(OSError):  # NFS reports a failed write as late as this.
                os.close(self._file)


def _create(path: str) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
