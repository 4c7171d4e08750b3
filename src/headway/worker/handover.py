"""What a worker writes down for the next, in case it dies or is restarted while tasks run.

The file is read by later releases, so its fields may only be added to. It is not synced to disk:
deputies do not outlive the machine.
"""

import logging
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from headway.model.home import write_private
from headway.model.options import WorkerOptions
from headway.worker.config import WorkerConfig
from headway.worker.state.deputies import DeputyRecord

logger = logging.getLogger(__name__)


class Handover(Struct, frozen=True):
    config: WorkerConfig
    options: WorkerOptions
    until: float
    """When the worker's lifetime ends, on the machine's steady clock."""
    deputies: list[DeputyRecord] = []


class HandoverFile:
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._is_failing = False

    def read(self) -> Handover | None:
        with suppress(OSError, DecodeError):
            return msgpack.decode(self._path.read_bytes(), type=Handover)
        return None

    def write(self, handover: Handover) -> None:
        """If this fails, tasks go on. The next worker then learns less from the file."""
        try:
            write_private(str(self._path), msgpack.encode(handover))
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                logger.warning("Cannot write %s: %s.", self._path, error.strerror)
            self._is_failing = True

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
