"""A note of each staged attempt, with which the next worker can collect its outputs.

Later releases read these, so their fields may only be added to.
"""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from headway.files.folders import FileInfo
from headway.model.files import Stamp
from headway.model.messages import AttemptKey
from headway.worker.state.router_events import Stage


class Note(Struct, frozen=True):
    """See `StagedAttempt`."""

    stage: Stage
    folder: bytes | None
    cwd: bytes
    stamps_before: list[tuple[bytes, Stamp | None]]
    fetched_files: list[FileInfo]
    ticket: str = ""


def write(folder: str, note: Note) -> None:
    """Without a note, the attempt fails if this worker dies before its end. It can still run."""
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        _path(folder, note.stage.key).write_bytes(msgpack.encode(note))


def remove(folder: str, key: AttemptKey) -> None:
    with suppress(OSError):
        _path(folder, key).unlink()


def read_all(folder: str) -> list[Note]:
    notes = []
    for path in Path(folder).glob("*"):
        with suppress(OSError, DecodeError):
            notes.append(msgpack.decode(path.read_bytes(), type=Note))
    return notes


def _path(folder: str, key: AttemptKey) -> Path:
    return Path(folder, f"{key.job}.{key.task}.{key.attempt}")
