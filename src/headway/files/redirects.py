"""The files that `--stdout` and `--stderr` name, across the attempts of a task.

An attempt that goes on from a checkpoint appends to the file. Any other starts it afresh, and the
old one is moved aside, which costs nothing however large it is. What is needed to find each
attempt's part is kept beside the file, until the job is pruned:

    .headway-logs-CLUSTER-JOB/NAME/3.start     the offset at which attempt 3 began to write
    .headway-logs-CLUSTER-JOB/NAME/3.before    the file as it was, if that offset is 0

A first attempt leaves nothing there. A file that is always appended to may have other writers, so
it is never moved or cut, and its offsets only say where each attempt's output begins.
"""

import fcntl
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headway.files import folders, nfs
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
    _make_folder(os.path.dirname(path), umask)
    try:
        start = _start_offset(path, spec, umask) if spec.attempt > 1 else 0
    except PermissionError:  # Only the file itself can be written, so it keeps every attempt.
        start = max(os.path.getsize(path) - offset, 0)
    file = _open(path, umask)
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


def open_to_append(path: bytes, umask: int, spec: RedirectSpec) -> int:
    """Open a file so that every write goes to its end. Its folder is made if need be."""
    _make_folder(os.path.dirname(path), umask)
    if spec.attempt > 1:
        with suppress(OSError):  # Only readers need the record.
            _start_offset(path, replace(spec, appends=True), umask)
    file = _open(path, umask)
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
    return file


def add_to(path: bytes, data: bytes) -> None:
    """Append to a file if it is still there and can be written."""
    with suppress(OSError):
        file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.write(file, data)
        finally:
            os.close(file)


def locate(path: bytes, spec: RedirectSpec) -> Part | None:
    """Find an attempt's output. None means that there are no records yet, or no longer."""
    folder = _records_folder(path, spec)
    try:
        names = [name for name in os.listdir(folder) if name.endswith(b".start")]
    except FileNotFoundError:
        return Part(path) if _gets_no_records(path) else None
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


def _start_offset(path: bytes, spec: RedirectSpec, umask: int) -> int:
    """Prepare a file for an attempt after the first, and return the offset at which it writes.

    Calling this again for the same attempt changes nothing, and returns the same offset.
    """
    folder = _records_folder(path, spec)
    real = os.path.realpath(path)
    record = os.path.join(folder, b"%d.start" % spec.attempt)
    with suppress(FileNotFoundError):
        return _read_start(record)
    nfs.revalidate([real, folder])  # With an old size, what another machine added would be cut off.
    try:
        old = os.stat(real)
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        return 0
    _make_folder(folder, umask)
    start = old.st_size if old and spec.appends else 0
    if old and old.st_size and not spec.appends:
        os.rename(real, os.path.join(folder, b"%d.before" % spec.attempt))
        os.close(os.open(real, os.O_WRONLY | os.O_CREAT, 0o600))
        os.chmod(real, old.st_mode & 0o777)
    with open(_open(record + b".new", umask), "w") as file:
        file.truncate()
        file.write(str(start))
    os.replace(record + b".new", record)
    return start


def _gets_no_records(path: bytes) -> bool:
    """Whether it is a device or a pipe, or a file in a folder that cannot be written."""
    folder = os.path.dirname(os.path.realpath(path))
    return os.path.exists(path) and not (os.path.isfile(path) and os.access(folder, os.W_OK))


def _records_folder(path: bytes, spec: RedirectSpec) -> bytes:
    """Where a file's records are: beside the file, not a link to it, to share its file system."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, spec.archive, name)


def _read_start(record: bytes) -> int:
    with open(record, "rb") as file:
        text = file.read(20)
    return int(text) if text.isdigit() else 0


def _open(path: bytes, umask: int) -> int:
    # Opening a named pipe that has no reader would otherwise hang.
    flags = os.O_WRONLY | os.O_NONBLOCK
    with suppress(FileNotFoundError):
        return os.open(path, flags)
    mask = _mask_in(os.path.dirname(os.path.realpath(path)), umask)
    file = os.open(path, flags | os.O_CREAT, 0o666 & ~(mask or 0))
    if mask is not None:
        _set_mode(file, 0o666 & ~mask)
    return file


def _make_folder(path: bytes, umask: int) -> None:
    if os.path.isdir(path) or not path:
        return
    parent = os.path.dirname(path)
    if not os.path.lexists(parent):
        _make_folder(parent, umask)
    mask = _mask_in(parent, umask)
    try:
        os.mkdir(path, 0o777 & ~(mask or 0))
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    else:
        if mask is not None:
            _set_mode(path, 0o777 & ~mask)


def _mask_in(folder: bytes, umask: int) -> int | None:
    """The umask for what is made in a folder, or None if its default ACL decides the mode."""
    try:
        os.getxattr(folder, "system.posix_acl_default")
    except OSError:
        return umask
    return None


def _set_mode(file: int | bytes, mode: int) -> None:
    """Give back what this process's umask took. That cannot be changed, as threads share it."""
    with suppress(OSError):  # Some file systems have no modes.
        actual = stat.S_IMODE(os.stat(file).st_mode)
        if mode & ~actual:
            os.chmod(file, actual | mode)
