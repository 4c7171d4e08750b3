"""What a worker writes down for the next, in case it dies or is restarted while tasks run.

The file is read by later releases, so its fields may only be added to. It is not synced to disk:
deputies do not outlive the machine.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from headway.model.framing import Unpacker, pack
from headway.model.options import WorkerOptions
from headway.worker.config import WorkerConfig
from headway.worker.state.deputies import DeputyRecord

_RESERVED_BYTES = 128 << 10
"""Enough for about a thousand leases."""

logger = logging.getLogger(__name__)


class Handover(Struct, frozen=True):
    config: WorkerConfig
    options: WorkerOptions
    until: float
    """When the worker's lifetime ends, on the machine's steady clock."""
    deputies: list[DeputyRecord] = []


class HandoverFile:
    """It keeps its room on the disk and is overwritten in place, so a full disk does it no harm."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self.is_current = True
        """Whether the last write has succeeded."""

    def read(self) -> Handover | None:
        with suppress(OSError, DecodeError):
            frames = Unpacker().feed(self._path.read_bytes(), at_most=1)
            return msgpack.decode(frames[0], type=Handover) if frames else None
        return None

    def write(self, handover: Handover) -> None:
        """If this fails, tasks go on. The next worker then ends them, as it cannot know them."""
        try:
            self._overwrite(msgpack.encode(handover))
            self.is_current = True
        except OSError as error:
            if self.is_current:
                logger.warning("Cannot write %s: %s.", self._path, error.strerror)
            self.is_current = False
            with suppress(OSError):
                self._path.unlink()

    def clear(self) -> None:
        with suppress(OSError):
            self._overwrite(b"")

    def _overwrite(self, frame: bytes) -> None:
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            is_new = os.fstat(file.fileno()).st_size == 0
            file.write(pack(frame).ljust(_RESERVED_BYTES if is_new else 0, b"\0"))
