"""Files by their content, within a bound. The least recently used go first, unless in use.

Tasks get copies and never links, so none can spoil what is here. A file appears only once it is
whole and checked. All but reading and writing the files themselves must be done on one thread.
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
"""Or half of what is free, if that is less."""

_LEAST_BYTES = 4096
"""What even the smallest file takes of a disk."""


class Cache:
    def __init__(self, folder: bytes, capacity: int | None) -> None:
        self.capacity = _default_capacity(folder) if capacity is None else capacity
        self.used = 0
        """By what it has, and by what is on its way in."""
        self.changes: dict[Digest, bool] = {}
        self.lost_names: list[Name] = []
        """These two are for whoever passes the news on, and clears them."""
        self._folder = folder
        self._sizes: OrderedDict[Digest, int] = OrderedDict()
        self._pins: Counter[Digest] = Counter()
        self._names: dict[Digest, set[Name]] = {}
        self._drafts = count()

    def __contains__(self, digest: Digest) -> bool:
        return digest in self._sizes

    def __iter__(self) -> Iterator[Digest]:
        return iter(self._sizes)

    def path(self, digest: Digest) -> bytes:
        return os.path.join(self._folder, digest.encode())

    @contextmanager
    def pinned(self, digest: Digest) -> Iterator[None]:
        """Keep a file that is here, or that is about to be."""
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
    def draft(self, size: int) -> Iterator[bytes | None]:
        """A path at which to write a file for `admit`, or None if there can be no room for it."""
        size = max(size, _LEAST_BYTES)
        if not self._make_room(size):
            yield None
            return
        self.used += size
        path = os.path.join(self._folder, b"draft.%d" % next(self._drafts))
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            yield path
        finally:
            self.used -= size
            with suppress(OSError):
                os.unlink(path)

    def admit(self, draft: bytes, digest: Digest, size: int) -> None:
        if digest not in self._sizes:
            os.rename(draft, self.path(digest))
            self._sizes[digest] = max(size, _LEAST_BYTES)
            self.used += self._sizes[digest]
            self.changes[digest] = True

    def label(self, name: Name, digests: list[Digest]) -> bool:
        """Record that a name stands for these files, if they are all here. Says if they are."""
        if whole := all(digest in self for digest in digests):
            for digest in digests:
                self._names.setdefault(digest, set()).add(name)
        return whole

    def empty(self) -> bool:
        """For a disk that is full. Says whether anything went."""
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
        """It evicts nothing in vain."""
        excess, victims = self.used + size - self.capacity, []
        for digest, held in self._sizes.items() if size <= self.capacity else ():
            if excess <= 0:
                break
            if digest not in self._pins:
                excess -= held
                victims.append(digest)
        for digest in victims if excess <= 0 else ():
            self.evict(digest)
        return excess <= 0


def _default_capacity(folder: bytes) -> int:
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        return min(DEFAULT_BYTES, shutil.disk_usage(folder).free // 2)
    return 0
