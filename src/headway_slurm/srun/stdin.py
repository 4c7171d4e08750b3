"""Copies srun's input to its tasks. Each gets all of it, and at its own pace."""

import os
import stat
import threading
from contextlib import suppress
from tempfile import TemporaryFile

from headway import Step
from headway_slurm.errors import SlurmError

_PIECE_BYTES = 1 << 20
_POLL_SECONDS = 0.2


def is_empty(descriptor: int) -> bool:
    """Whether it is closed, or is /dev/null."""
    try:
        status = os.fstat(descriptor)
    except OSError:
        return True
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev


class Source:
    """For several readers, input is kept in a file, so that one which reads none stops no other."""

    def __init__(self, descriptor: int, readers: int) -> None:
        self._descriptor = descriptor
        self._kept = TemporaryFile(buffering=0) if readers > 1 else None  # noqa: SIM115
        self._size = 0
        self._has_ended = False
        self._reading = threading.Lock()

    def feed(self, step: Step) -> None:
        offset = 0
        with suppress(BrokenPipeError):
            while data := self._piece(offset):
                step.write(data)
                offset += len(data)
            step.close_stdin()

    def _piece(self, offset: int) -> bytes:
        try:
            if not self._kept:
                return Step.read_input(self._descriptor)
            while offset == self._size and not self._has_ended:
                # The reader that waits for more input must not hold up those that are behind.
                if self._reading.acquire(timeout=_POLL_SECONDS):
                    try:
                        self._keep_more(self._kept.fileno(), offset)
                    finally:
                        self._reading.release()
            return os.pread(self._kept.fileno(), min(self._size - offset, _PIECE_BYTES), offset)
        except OSError as error:
            raise SlurmError(f"Cannot pass on the input: {error.strerror}") from None

    def _keep_more(self, kept: int, offset: int) -> None:
        if offset == self._size and not self._has_ended:
            data = Step.read_input(self._descriptor)
            self._has_ended = not data
            while data:
                written = os.write(kept, data)
                self._size, data = self._size + written, data[written:]
