"""A bounded cache of files, by digest. The least recently used go first, unless they are in use.

Tasks get copies and never links, so no task can damage the cache. A file appears only once it is
whole and checked. Apart from reading and writing the files themselves, only one thread may use it.
"""

import os
import shutil
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from headway.files.protocol import Digest
from headway.model.files import Name

DEFAULT_BYTES = 20 << 30
"""The default capacity, unless half of the disk's free space is less."""

_MIN_FILE_BYTES = 4096
"""The disk space that even the smallest file takes."""


class Cache:
    def __init__(self, folder: bytes, capacity: int | None) -> None:
        self.capacity = _default_capacity(folder) if capacity is None else capacity
        self.used = 0
        """The bytes of cached files, and of those that room is reserved for."""
        self.changes: dict[Digest, bool] = {}
        """Whether each file was added or evicted. Whoever announces the changes clears them."""
        self.lost_names: list[Name] = []
        """The names that have lost a file to eviction. Whoever reports them clears the list."""
        self._folder = folder
        self._sizes: OrderedDict[Digest, int] = OrderedDict()
        self._pins: Counter[Digest] = Counter()
        self._names: dict[Digest, set[Name]] = {}
        self._temporary_numbers = count()

    def __contains__(self, digest: Digest) -> bool:
        return digest in self._sizes

    def __iter__(self) -> Iterator[Digest]:
        return iter(self._sizes)

    def path(self, digest: Digest) -> bytes:
        return os.path.join(self._folder, digest.encode())

    @contextmanager
    def pinned(self, digest: Digest) -> Iterator[None]:
        """Protect a file from eviction, whether it is cached already or is about to be."""
        self._pins[digest] += 1
        if digest in self._sizes:
            self._sizes.move_to_end(digest)
        try:
            yield
        finally:
            self._pins[digest] -= 1
            if not self._pins[digest]:
                del self._pins[digest]

    @contextmanager
    def reserve(self, size: int) -> Iterator[bytes | None]:
        """Yield a temporary path for a file to `admit`, or None if there is no room for it."""
        size = max(size, _MIN_FILE_BYTES)
        if not self._make_room(size):
            yield None
            return
        self.used += size
        path = os.path.join(self._folder, b"draft.%d" % next(self._temporary_numbers))
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            yield path
        finally:
            self.used -= size
            with suppress(OSError):
                os.unlink(path)

    def admit(self, temporary: bytes, digest: Digest, size: int) -> None:
        """Add the file that was written at a path from `reserve`."""
        if digest not in self._sizes:
            os.rename(temporary, self.path(digest))
            self._sizes[digest] = max(size, _MIN_FILE_BYTES)
            self.used += self._sizes[digest]
            self.changes[digest] = True

    def add_name(self, name: Name, digests: list[Digest]) -> bool:
        """Record that a name stands for these files. Returns False unless they are all cached."""
        if not all(digest in self for digest in digests):
            return False
        for digest in digests:
            self._names.setdefault(digest, set()).add(name)
        return True

    def evict_unpinned(self) -> bool:
        """Free all the space that can be freed, and return whether any file was evicted."""
        unused = [digest for digest in self._sizes if digest not in self._pins]
        for digest in unused:
            self.evict(digest)
        return bool(unused)

    def evict(self, digest: Digest) -> None:
        if digest in self._sizes:
            self.used -= self._sizes.pop(digest)
            self.changes[digest] = False
            self.lost_names += self._names.pop(digest, ())
            with suppress(OSError):
                os.unlink(self.path(digest))

    def _make_room(self, size: int) -> bool:
        """Evict files until `size` more bytes fit. If they cannot fit, evict nothing."""
        if size > self.capacity:
            return False
        excess = self.used + size - self.capacity
        victims = []
        for digest, held in self._sizes.items():
            if excess <= 0:
                break
            if digest not in self._pins:
                excess -= held
                victims.append(digest)
        if excess > 0:
            return False
        for digest in victims:
            self.evict(digest)
        return True


def _default_capacity(folder: bytes) -> int:
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        return min(DEFAULT_BYTES, shutil.disk_usage(folder).free // 2)
    return 0
