"""The files that `--stdout` and `--stderr` name, across the attempts of a task.

An attempt that goes on from a checkpoint appends to the file. Any other starts it afresh, and the
old one is moved aside, which costs nothing however large it is. What is needed to find each
attempt's part is kept beside the file, until the job is pruned:

    .headway-logs-CLUSTER-JOB/NAME/3.start     the offset at which attempt 3 began to write
    .headway-logs-CLUSTER-JOB/NAME/3.before    the file as it was, if that offset is 0

A first attempt leaves nothing there.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec import Struct

from headway.files import folders
from headway.model.files import OWN_PREFIX


class RedirectSpec(Struct, frozen=True, array_like=True):
    """Which attempt uses a file, and how. `archive` names the job's folder beside the file."""

    archive: bytes = b""
    attempt: int = 1
    appends: bool = False


class Part(NamedTuple):
    """Where one attempt's output is. With no `end`, it is all the rest of the file."""

    path: bytes
    start: int = 0
    end: int | None = None


def archive_name(cluster: str, job: int) -> bytes:
    return OWN_PREFIX + f"logs-{cluster[:8]}-{job}".encode()


def open_for(path: bytes, umask: int, spec: RedirectSpec, offset: int = 0) -> int:
    """Open a file as its user's shell would, at an offset within one attempt's part.

    Its folder is made if need be. At offset 0, whatever that attempt wrote before is dropped.
    """
    with _umask(umask):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            start = _start_offset(path, spec) if spec.attempt > 1 else 0
        except PermissionError:  # Only the file itself can be written, so it keeps every attempt.
            start = max(os.path.getsize(path) - offset, 0)
        # Opening a named pipe that has no reader would otherwise hang the whole process.
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666)
    try:
        os.set_blocking(file, True)
        status = os.fstat(file)
        if stat.S_ISREG(status.st_mode):
            if status.st_size < start + offset:
                raise OSError(folders.INCOMPLETE, "", path)
            if offset == 0 and status.st_size > start:
                os.ftruncate(file, start)
            os.lseek(file, start + offset, os.SEEK_SET)
    except OSError:
        os.close(file)
        raise
    return file


def locate(path: bytes, spec: RedirectSpec) -> Part | None:
    """Find an attempt's output. None means that there are no records, so the file is all of it."""
    folder = _records_folder(path, spec)
    try:
        names = [name for name in os.listdir(folder) if name.endswith(b".start")]
    except FileNotFoundError:
        return None
    starts = {
        int(name.partition(b".")[0]): _read_start(os.path.join(folder, name)) for name in names
    }
    start = starts.get(spec.attempt) if spec.attempt > 1 else 0
    if start is None:
        return Part(path, 0, 0)  # The attempt never got as far as opening the file.
    later = [number for number in sorted(starts) if number > spec.attempt]
    end = None
    if later and starts[later[0]] > 0:  # The next attempt appended to the file.
        end = starts[later[0]]
    for number in later:
        if starts[number] == 0:  # That attempt moved the file aside.
            return Part(os.path.join(folder, b"%d.before" % number), start, end)
    return Part(path, start, end)


def remove_archive(path: bytes, archive: bytes) -> None:
    folders.remove(os.path.dirname(_records_folder(path, RedirectSpec(archive))))


def _start_offset(path: bytes, spec: RedirectSpec) -> int:
    """Prepare a file for an attempt after the first, and return the offset at which it writes.

    Calling this again for the same attempt changes nothing, and returns the same offset.
    """
    folder = _records_folder(path, spec)
    real = os.path.realpath(path)
    record = os.path.join(folder, b"%d.start" % spec.attempt)
    with suppress(FileNotFoundError):
        return _read_start(record)
    try:
        old = os.stat(real)
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        return 0
    os.makedirs(folder, exist_ok=True)
    start = old.st_size if old and spec.appends else 0
    if old and old.st_size and not spec.appends:
        os.rename(real, os.path.join(folder, b"%d.before" % spec.attempt))
        os.close(os.open(real, os.O_WRONLY | os.O_CREAT, 0o600))
        os.chmod(real, old.st_mode & 0o777)
    with open(record + b".new", "w") as file:
        file.write(str(start))
    os.replace(record + b".new", record)
    return start


def _records_folder(path: bytes, spec: RedirectSpec) -> bytes:
    """Where a file's records are: beside the file, not a link to it, to share its file system."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, spec.archive, name)


def _read_start(record: bytes) -> int:
    with open(record, "rb") as file:
        text = file.read(20)
    return int(text) if text.isdigit() else 0


@contextmanager
def _umask(mask: int) -> Iterator[None]:
    own = os.umask(mask)
    try:
        yield
    finally:
        os.umask(own)
