"""Whether a task has written an output, or has only found it there.

The time of the last change (ctime) cannot be set by a program, so `cp -p` and `tar` do not hide a
write, and an inode and a ctime are the same on every client of a file server.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from headway.model.files import OWN_PREFIX, Stamp

MAX_ENTRIES_STAMPED = 1000
"""For a folder with more entries, this machine's clock stands in for the latest change, so that the
tasks of a sweep do not each go through all that the others have written."""

TICK_SECONDS = 0.02
"""Two writes within one tick of a file system's clock leave the same stamp."""
COARSE_TICK_SECONDS = 2.0
"""The tick of a file system whose times are whole seconds."""


def seconds_until_next_tick(nanoseconds: int) -> float:
    """How long to wait until a write would leave a later time than `nanoseconds`."""
    tick = TICK_SECONDS if nanoseconds % 10**9 else COARSE_TICK_SECONDS
    return tick if abs(time.time() - nanoseconds / 1e9) < tick else 0.0


def stamp_of(path: bytes) -> Stamp | None:
    """The stamp of a file or a folder, or None if there is nothing at the path."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    times = [*islice(_changes_below(path), MAX_ENTRIES_STAMPED + 1)]
    large = len(times) > MAX_ENTRIES_STAMPED
    if large:
        times.append(time.time_ns())
    latest = max(status.st_ctime_ns, os.lstat(path).st_ctime_ns, *times)
    return Stamp(inode=status.st_ino, changed_ns=status.st_ctime_ns, latest_ns=latest, large=large)


def is_fresh(path: bytes, before: Stamp | None) -> bool:
    """Whether a path has been written since it was stamped. A link that was made anew counts.

    Raises `OSError` if there is nothing at the path.
    """
    status = os.stat(path)
    if before is None or (status.st_ino, status.st_ctime_ns) != (before.inode, before.changed_ns):
        return True
    if os.lstat(path).st_ctime_ns > before.latest_ns:
        return True
    return any(changed > before.latest_ns for changed in _changes_below(path))


def has_changed_since(folder: bytes, nanoseconds: int) -> bool:
    """Whether a folder, or anything in it, has changed at or after a time."""
    if os.stat(folder).st_ctime_ns >= nanoseconds:
        return True
    return any(changed >= nanoseconds for changed in _changes_below(folder))


def _changes_below(path: bytes) -> Iterator[int]:
    """The ctime of all that is in a folder. A link to a folder is not entered."""
    pending = [path]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.name.startswith(OWN_PREFIX):
                    continue
                with suppress(OSError):  # The entry has just gone, or is a dangling link.
                    yield entry.stat().st_ctime_ns
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
