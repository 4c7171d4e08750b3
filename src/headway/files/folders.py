"""Walking, filling and emptying folders. Users' are touched only by way of `operations`."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from headway.model.files import OWN_PREFIX

ESCAPES = errno.EXDEV
"""The error of a path that leads out of its folder through a link, as openat2 has it."""
INCOMPLETE = errno.ENODATA
"""The error of a piece of output that would leave a hole, since an earlier one was lost."""

_OWN_ERRORS: dict[int | None, str] = {
    ESCAPES: "A link leads out of its folder",
    INCOMPLETE: "A part of it was lost",
}


class FileInfo(Struct, frozen=True, array_like=True):
    """A file or a folder, by its path below a base. Its `stamp` changes whenever it does."""

    path: bytes
    mode: int
    size: int
    stamp: tuple[int, int, int, int]
    """Device, inode, and the times of the last write and the last change, in nanoseconds."""
    link: bytes = b""
    """What it names, if it is a link that was not followed."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def explain(error: OSError) -> str:
    return _OWN_ERRORS.get(error.errno) or str(error.strerror)


def with_ancestors(path: bytes) -> Iterator[bytes]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def check_inside(base: bytes, path: bytes) -> None:
    top, real = os.path.realpath(base), os.path.realpath(os.path.join(base, path))
    if os.path.commonpath([top, real]) != top:
        raise OSError(ESCAPES, "", path)


def walk(base: bytes, path: bytes, confined: bool, keep_links: bool = False) -> Iterator[FileInfo]:
    """A path and all below it, folders first. Links are followed: if `confined`, only inside.

    Within a folder, whatever is neither a file nor a folder is left out, as is a dangling link.
    With `keep_links`, each link is given as it is, for a copy that must be the same.
    """
    if confined:
        check_inside(base, os.path.dirname(path) if keep_links else path)
    unseen: list[tuple[bytes, frozenset[tuple[int, int]]]] = [(path, frozenset())]
    while unseen:
        relative, above = unseen.pop()
        whole = os.path.join(base, relative)
        if keep_links and os.path.islink(whole):
            status = os.lstat(whole)
            yield FileInfo(relative, status.st_mode, 0, _stamp(status), os.readlink(whole))
            continue
        if confined and os.path.islink(whole):
            check_inside(base, relative)
        try:
            status = os.stat(whole)
        except FileNotFoundError:
            if not above:
                raise
            continue
        stamp = _stamp(status)
        if stat.S_ISREG(status.st_mode):
            yield FileInfo(relative, status.st_mode, status.st_size, stamp)
        elif stat.S_ISDIR(status.st_mode):
            if stamp[:2] in above:
                raise OSError(errno.ELOOP, "", whole)
            yield FileInfo(relative, status.st_mode, 0, stamp)
            names = sorted(
                (x for x in os.listdir(whole) if not x.startswith(OWN_PREFIX)), reverse=True
            )
            unseen += (
                (os.path.normpath(os.path.join(relative, x)), above | {stamp[:2]}) for x in names
            )
        elif not above:
            raise OSError(errno.EINVAL, "", whole)


def _stamp(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def size_of(base: bytes, path: bytes, confined: bool, most: int) -> tuple[int, int]:
    """Its bytes and its entries, as far as so many tell; or an error's number, negated, and 0."""
    try:
        sizes = [found.size for found in islice(walk(base, path, confined), most)]
    except OSError as error:
        return -(error.errno or errno.EIO), 0
    return sum(sizes), len(sizes)


def make(path: bytes, mode: int) -> None:
    """A folder and those above it. Other threads may change the umask, so it is not relied on."""
    if not os.path.isdir(path):
        make(os.path.dirname(path), mode | 0o700)
        with suppress(FileExistsError):
            os.mkdir(path, mode)
            os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)
        os.stat(os.path.join(path, b"."))


def put(path: bytes, offset: int, data: bytes, mode: int | None, durable: bool) -> None:
    """Write a piece of a file, which only its owner can read until it is given its `mode`."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    if os.path.isfile(path) and not os.access(path, os.W_OK):
        os.chmod(path, 0o600)  # It is being written again.
    file = os.open(path, flags, 0o600)
    try:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(file, rest, offset)
            rest, offset = rest[written:], offset + written
        if mode is not None:
            os.ftruncate(file, offset)
            os.fchmod(file, mode)
            if durable:
                os.fsync(file)
    finally:
        os.close(file)


def link(path: bytes, target: bytes) -> None:
    """In a sandbox or a parcel, where whatever is at the path is only a copy."""
    remove(path)
    with suppress(FileNotFoundError):
        os.unlink(path)
    os.symlink(target, path)


def overwrite(path: bytes, offset: int, data: bytes) -> None:
    """It never makes the file, so a writer that has been given up leaves nothing behind."""
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def merge(source: bytes, base: bytes) -> None:
    """Move all that is in one folder into another, each thing in one step, and delete nothing else.

    Nothing moves if anything has no place. If it is cut short, doing it again finishes it.
    """
    for new, old in [*_moves(source, base, b".")]:
        try:
            os.replace(new, old)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise OSError(error.errno, "", old) from None
            _move_across_mounts(new, old)


def _moves(source: bytes, base: bytes, path: bytes) -> Iterator[tuple[bytes, bytes]]:
    for name in os.listdir(os.path.join(source, path)):
        relative = os.path.normpath(os.path.join(path, name))
        new, old = os.path.join(source, relative), os.path.join(base, relative)
        if os.path.islink(new) and (os.path.islink(old) or not os.path.isdir(old)):
            yield new, old
        elif os.path.isdir(new) and os.path.isdir(old) and not os.path.islink(new):
            check_inside(base, relative)
            yield from _moves(source, base, relative)
        elif os.path.isdir(old) or (os.path.isdir(new) and os.path.lexists(old)):
            raise OSError(errno.EISDIR if os.path.isdir(old) else errno.ENOTDIR, "", old)
        else:
            yield new, old


def replace_folder(new: bytes, old: bytes) -> None:
    """The old one is left beside the new one's first place. Doing it again finishes it."""
    if os.path.isdir(new):
        with suppress(FileNotFoundError):
            os.rename(old, new + b".old")
        os.rename(new, old)


def remove(folder: bytes) -> None:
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
    draft = os.path.join(os.path.dirname(old), OWN_PREFIX + os.urandom(8).hex().encode())
    try:
        shutil.move(os.fsdecode(new), os.fsdecode(draft))
        os.replace(draft, old)
    finally:
        remove(draft)
        with suppress(OSError):
            os.unlink(draft)
