"""Making this machine see what another has just written over NFS.

An NFS client remembers what each name in a folder led to, and that a name was missing, until it
sees that the folder has changed. It asks about that only every 30 to 60 s, and as rarely about a
file's size and times. Opening a file or a folder makes it ask at once, but about that one alone:
see close-to-open consistency in nfs(5). So a path is *revalidated* by opening each of its
components, from the top.

Revalidating hangs if a mount does. It never has the automounter mount anything, since what is not
mounted has no cache. On a machine with no NFS mount, it touches nothing.
"""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from headway.files import folders

MAX_SUBFOLDERS = 64
MAX_ENTRIES_LISTED = 1000
"""The bounds of one search for subfolders, which keep a large tree from delaying each task."""

_NFS = {b"nfs", b"nfs4"}
_AUTOMOUNTER = b"autofs"
_MAX_NESTED_LINKS = 40
_LINKS_OF_A_LEAF = 2
"""The link count of a folder that has no subfolders, on the file systems that count them."""


def revalidate(paths: Iterable[bytes]) -> None:
    Revalidator().revalidate(paths)


class Revalidator:
    """Revalidates each file and folder only once. Errors are left for whatever uses the paths."""

    def __init__(self, mount_changes: int = 0) -> None:
        """The table of mounts is read again after a second, or when `mount_changes` differs."""
        self._mounts = _read_mounts(version=(int(time.monotonic()), mount_changes))
        self.is_nfs_mounted = not _NFS.isdisjoint(self._mounts.values())
        self.has_met_nfs = False
        self._resolved: dict[bytes, bytes | None] = {}
        self._searched: set[bytes] = set()

    def revalidate(self, paths: Iterable[bytes]) -> None:
        """Revalidate absolute paths, as far as they exist, and what their links lead to."""
        if self.is_nfs_mounted:
            for path in paths:
                self._resolve(path)

    def revalidate_tree(self, top: bytes) -> list[bytes]:
        """Revalidate a path, and the nearest folders below it that are not hidden.

        Returns the links and the NFS mounts among those, untouched: they may lead anywhere.
        """
        real = self._resolve(top) if self.is_nfs_mounted else None
        if real is None or real in self._searched or self._type_at(real) not in _NFS:
            return []
        self._searched.add(real)
        exits = []
        for path, is_exit in islice(self._search(real), MAX_SUBFOLDERS):
            if is_exit:
                exits.append(path)
            else:
                self._resolve(path)
        return exits

    def _search(self, top: bytes) -> Iterator[tuple[bytes, bool]]:
        """What is below a folder but files, nearest first, and whether each may lead elsewhere."""
        pending = deque([top])
        entries_left = MAX_ENTRIES_LISTED
        while pending and entries_left:
            folder = pending.popleft()
            with suppress(OSError):
                # Listing a large folder of results would cost the most, and find nothing.
                if folder != top and os.stat(folder).st_nlink == _LINKS_OF_A_LEAF:
                    continue
                with os.scandir(folder) as listing:
                    entries = list(islice(listing, entries_left))
                entries_left -= len(entries)
                for entry in entries:
                    if entry.name.startswith(b".") or self._type_at(entry.path) not in _NFS:
                        continue
                    if entry.path in self._mounts or entry.is_symlink():
                        yield entry.path, True
                    elif entry.is_dir(follow_symlinks=False):
                        yield entry.path, False
                        pending.append(entry.path)

    def _resolve(self, path: bytes, nested_links: int = 0) -> bytes | None:
        """Revalidate a path, and return it without links. None means that it leads nowhere."""
        real = b"/"
        for name in path.split(b"/"):
            entry = os.path.normpath(os.path.join(real, name))
            if entry not in self._resolved:
                self._resolved[entry] = None  # This ends a loop of links.
                with suppress(OSError, ValueError):  # A path from a script may have a NUL.
                    self._resolved[entry] = self._visit(entry, nested_links)
            if (resolved := self._resolved[entry]) is None:
                return None
            real = resolved
        return real

    def _visit(self, entry: bytes, nested_links: int) -> bytes | None:
        mount_type = self._type_at(entry)
        if mount_type == _AUTOMOUNTER:
            return entry  # Even `lstat` would mount it. The path may go on to what is mounted.
        mode = os.lstat(entry).st_mode
        if stat.S_ISLNK(mode) and nested_links < _MAX_NESTED_LINKS:
            target = os.path.join(os.path.dirname(entry), os.readlink(entry))
            return self._resolve(target, nested_links + 1)
        # Opening a named pipe or a device would have effects.
        if mount_type in _NFS and (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            self.has_met_nfs = True
            with suppress(PermissionError):
                os.close(os.open(entry, os.O_RDONLY | os.O_NONBLOCK))
        return entry

    def _type_at(self, real: bytes) -> bytes | None:
        """The type of the file system that holds a path without links."""
        for path in folders.with_ancestors(real):
            if path in self._mounts:
                return self._mounts[path]
        return None


@lru_cache(maxsize=2)
def _read_mounts(version: object) -> dict[bytes, bytes]:
    """The type of the topmost mount at each mount point. `version` is only the key of the cache."""
    mounts = {}
    with suppress(OSError), open("/proc/self/mounts", "rb") as table:
        for line in table:
            _, escaped, kind, _ = line.split(b" ", 3)
            path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped)
            mounts[path] = kind.removeprefix(b"fuse.")
    return mounts
