"""Walking, filling and emptying folders. For a user's folders, go through `operations`."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from headway.model.files import OWN_PREFIX

ESCAPES = errno.EXDEV
"""The error of a path that leads out of its folder through a link, as openat2 has it."""
INCOMPLETE = errno.ENODATA
"""The error of a piece of output that would leave a hole, since an earlier one was lost."""
PRIVATE = errno.EKEYREJECTED
"""The error of a path that leads to the server's keys or its state."""

_SYNC_BYTES = 128 << 20
"""A large file is synced as it is written, or the last sync would be long enough to seem hung."""

_OWN_ERRORS: dict[int | None, str] = {
    errno.EBADMSG: "A stored file is damaged",
    PRIVATE: "It leads to the server's keys or state, which no worker is given",
    ESCAPES: "A link leads out of its folder",
    INCOMPLETE: "A part of it was lost",
}


class FileVersion(NamedTuple):
    """The parts of `stat` that change whenever a file does."""

    device: int
    inode: int
    mtime_ns: int
    ctime_ns: int


class FileInfo(Struct, frozen=True, array_like=True):
    """A file, a folder or a link, by its path below a base."""

    path: bytes
    mode: int
    size: int
    version: FileVersion
    link: bytes = b""
    """The target, if this is a link that was not followed."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def explain(error: OSError) -> str:
    return _OWN_ERRORS.get(error.errno) or str(error.strerror)


def with_ancestors(path: bytes) -> Iterator[bytes]:
    """A path, and then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield parent
        path = parent


def check_inside(base: bytes, path: bytes) -> None:
    """Raise `ESCAPES` if a path below `base` leads out of it through a link."""
    top = os.path.realpath(base)
    real = os.path.realpath(os.path.join(base, path))
    if os.path.commonpath([top, real]) != top:
        raise OSError(ESCAPES, "", path)


def walk(base: bytes, path: bytes, confined: bool, keep_links: bool = False) -> Iterator[FileInfo]:
    """A path and all below it, folders first. Links are followed: if `confined`, only inside.

    Within a folder, whatever is neither a file nor a folder is left out, as is a dangling link.
    With `keep_links`, each link is given as it is, for a copy that must be the same.
    """
    if confined:
        check_inside(base, os.path.dirname(path) if keep_links else path)
    # Each path comes with the device and inode of the folders above it, to detect loops of links.
    pending: list[tuple[bytes, frozenset[tuple[int, int]]]] = [(path, frozenset())]
    while pending:
        relative, ancestors = pending.pop()
        is_top = not ancestors
        full = os.path.join(base, relative)
        if keep_links and os.path.islink(full):
            status = os.lstat(full)
            yield FileInfo(
                path=relative,
                mode=status.st_mode,
                size=0,
                version=_version_of(status),
                link=os.readlink(full),
            )
            continue
        if confined and os.path.islink(full):
            check_inside(base, relative)
        try:
            status = os.stat(full)
        except FileNotFoundError:
            if is_top:
                raise
            continue
        if stat.S_ISREG(status.st_mode):
            yield FileInfo(relative, status.st_mode, status.st_size, _version_of(status))
        elif stat.S_ISDIR(status.st_mode):
            identity = (status.st_dev, status.st_ino)
            if identity in ancestors:
                raise OSError(errno.ELOOP, "", full)
            yield FileInfo(relative, status.st_mode, 0, _version_of(status))
            names = [name for name in os.listdir(full) if not name.startswith(OWN_PREFIX)]
            for name in sorted(names, reverse=True):
                child = os.path.normpath(os.path.join(relative, name))
                pending.append((child, ancestors | {identity}))
        elif is_top:
            raise OSError(errno.EINVAL, "", full)


def _version_of(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def size_of(base: bytes, path: bytes, confined: bool, max_entries: int) -> tuple[int, int]:
    """The bytes and the number of entries at a path, counting no more than `max_entries`.

    On an error, the size is the negated error number, and the count is 0.
    """
    try:
        sizes = [found.size for found in islice(walk(base, path, confined), max_entries)]
    except OSError as error:
        return -(error.errno or errno.EIO), 0
    return sum(sizes), len(sizes)


def make(path: bytes, mode: int) -> None:
    """Make a folder and its parents. The mode is set apart, as threads may change the umask."""
    if not os.path.isdir(path):
        make(os.path.dirname(path), mode | 0o700)
        with suppress(FileExistsError):
            os.mkdir(path, mode)
            os.chmod(path, mode | (os.stat(path).st_mode & stat.S_ISGID))
        os.stat(os.path.join(path, b"."))


def put(path: bytes, offset: int, data: bytes, mode: int | None, durable: bool) -> None:
    """Write a piece of a file, which only its owner can read until it is given its `mode`."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    if os.path.isfile(path) and not os.access(path, os.W_OK):
        os.chmod(path, 0o600)  # A finished, read-only file is being written again.
    file = os.open(path, flags, 0o600)
    try:
        if durable and offset and offset % _SYNC_BYTES == 0:
            os.fdatasync(file)
        rest = memoryview(data)
        while rest:
            written = os.pwrite(file, rest, offset)
            rest = rest[written:]
            offset += written
        if mode is not None:
            os.ftruncate(file, offset)
            os.fchmod(file, mode)
            if durable:
                os.fsync(file)
    finally:
        os.close(file)


def link(path: bytes, target: bytes) -> None:
    """Make a link in place of whatever is at the path. Use it only in a sandbox or an upload."""
    remove(path)
    with suppress(FileNotFoundError):
        os.unlink(path)
    os.symlink(target, path)


def overwrite(path: bytes, offset: int, data: bytes) -> None:
    """Write into an existing file. A writer that was abandoned can then never create it again."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def merge(source: bytes, base: bytes) -> None:
    """Move all that is in `source` into `base`, each entry in one step, and delete nothing else.

    Nothing moves if a file would replace a folder, or a folder a file. If the merge is cut short,
    doing it again finishes it.
    """
    for new, old in [*_moves(source, base, b".")]:
        move(new, old)


def move(new: bytes, old: bytes) -> None:
    """Put `new` in place of `old` in one step, even from another file system."""
    try:
        os.replace(new, old)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise OSError(error.errno, "", old) from None
        _move_across_mounts(new, old)


def _moves(source: bytes, base: bytes, path: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The renames, as (from, to), that merge one path below `source` into `base`."""
    for name in os.listdir(os.path.join(source, path)):
        relative = os.path.normpath(os.path.join(path, name))
        new = os.path.join(source, relative)
        old = os.path.join(base, relative)
        if os.path.islink(new) and (os.path.islink(old) or not os.path.isdir(old)):
            yield new, old
        elif os.path.isdir(new) and os.path.isdir(old) and not os.path.islink(new):
            check_inside(base, relative)
            yield from _moves(source, base, relative)
        elif os.path.isdir(old):
            raise OSError(errno.EISDIR, "", old)
        elif os.path.isdir(new) and os.path.lexists(old):
            raise OSError(errno.ENOTDIR, "", old)
        else:
            yield new, old


def replace_folder(new: bytes, old: bytes) -> None:
    """Rename `new` to `old`, after moving what is there to `new` + `.old`.

    If this is cut short, doing it again finishes it.
    """
    if os.path.isdir(new):
        with suppress(FileNotFoundError):
            os.rename(old, new + b".old")
        os.rename(new, old)


def remove(folder: bytes) -> None:
    """Remove a folder and all in it, as far as possible."""
    shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
    if os.path.isdir(folder) and not os.path.islink(folder):  # A task made a part of it read-only.
        with suppress(OSError):
            os.chmod(folder, 0o700)
            for parent, names, _ in os.walk(folder):
                for path in (os.path.join(parent, name) for name in names):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(os.fsdecode(folder), ignore_errors=True)


def _move_across_mounts(new: bytes, old: bytes) -> None:
    temporary = os.path.join(os.path.dirname(old), OWN_PREFIX + os.urandom(8).hex().encode())
    try:
        shutil.move(os.fsdecode(new), os.fsdecode(temporary))
        os.replace(temporary, old)
    finally:
        remove(temporary)
        with suppress(OSError):
            os.unlink(temporary)
