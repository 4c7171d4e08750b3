"""What the server does to users' files. With `--run-as-user`, a deputy does it under their account.

Every path that a user has named must go through here.
"""

import os
import shutil
import stat
from contextlib import suppress

from msgspec import Struct

from headway.model.messages import Probe
from headway.worker import proof
from headway.worker.launch import open_redirect


class _Errand(Struct, frozen=True, array_like=True, tag=True):
    pass


class FindFolder(_Errand, frozen=True):
    path: bytes


class Read(_Errand, frozen=True):
    """An offset that is negative counts from the end. Only a regular file has anything to read."""

    path: bytes
    offset: int
    size: int


class Write(_Errand, frozen=True):
    """Writing at the beginning empties the file first."""

    path: bytes
    offset: int
    data: bytes
    umask: int


class RemoveFolder(_Errand, frozen=True):
    """With `and_parent`, the one above it goes too if that is then empty."""

    path: bytes
    and_parent: bool


class LayProbe(_Errand, frozen=True):
    id: int
    folder: bytes
    with_token: bool


class ClearProbe(_Errand, frozen=True):
    probe: Probe


class Done(_Errand, frozen=True):
    """What came of an errand. `errno` is not 0 if it failed."""

    errno: int = 0
    data: bytes = b""
    probe: Probe | None = None


Errand = FindFolder | Read | Write | RemoveFolder | LayProbe | ClearProbe


def run(errand: Errand) -> Done:
    try:
        return _run(errand)
    except OSError as error:
        return Done(error.errno or 1)


def _run(errand: Errand) -> Done:
    match errand:
        case FindFolder(path):
            os.stat(os.path.join(path, b"."))
        case Read(path, offset, size):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                with open(path, "rb") as file:
                    file.seek(offset if offset >= 0 else max(status.st_size + offset, 0))
                    return Done(data=file.read(size))
        case Write(path, offset, data, umask):
            with open(open_redirect(path, umask, 0 if offset else os.O_TRUNC), "wb") as log:
                log.seek(offset)
                log.write(data)
        case RemoveFolder(path, and_parent):
            shutil.rmtree(os.fsdecode(path), ignore_errors=True)
            if and_parent:
                with suppress(OSError):
                    os.rmdir(os.path.dirname(path))
        case LayProbe(id, folder, with_token):
            return Done(probe=proof.lay(id, folder, with_token))
        case ClearProbe(probe):
            proof.clear(probe)
    return Done()
