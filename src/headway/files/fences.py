"""Checking where a path really leads, when a worker has chosen it or the links on its way.

The check is made on what has been opened, so a link that appears meanwhile cannot get round it.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from headway.files.folders import ESCAPES, PRIVATE, with_ancestors


class Fence(Struct, frozen=True, array_like=True):
    """A file must be `inside` that folder, if there is one, and at or below no `private` path."""

    inside: bytes = b""
    private: tuple[bytes, ...] = ()

    def check(self, descriptor: int, path: bytes) -> None:
        """Raise `OSError` if what was opened at a path is on the wrong side."""
        real = set(with_ancestors(os.readlink(_path_of(descriptor))))
        if self.inside and os.path.realpath(self.inside) not in real:
            raise OSError(ESCAPES, "", path)
        if not real.isdisjoint(self.private):
            raise OSError(PRIVATE, "", path)


@contextmanager
def within(fence: Fence | None, path: bytes) -> Iterator[bytes]:
    """Check the folder of a file that is to be written, and give a path that stays in it."""
    if fence is None:
        yield path
        return
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        fence.check(descriptor, path)
        if os.path.islink(path):
            raise OSError(errno.ELOOP, "", path)
        yield os.path.join(_path_of(descriptor), name)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def _path_of(descriptor: int) -> bytes:
    return b"/proc/self/fd/%d" % descriptor
