"""The files at `$HEADWAY_RESULT`: where they go, and reading each when its attempt has exited.

They share one private folder for each deputy, and nothing is made for an attempt. So a task that
writes no result costs one failed `lstat`.
"""

import fcntl
import logging
import os
import stat
import threading
from contextlib import suppress

from headway.model.limits import MAX_RESULT_BYTES
from headway.model.messages import AttemptKey
from headway.model.results import WrittenResult, parse_result, refused
from headway.model.units import format_size
from headway.worker.processes.private_files import PrivateFiles

logger = logging.getLogger(__name__)


class ResultFolder:
    """Any thread may use it."""

    def __init__(self, files: PrivateFiles) -> None:
        self._files = files
        self._path: bytes | None = None
        self._descriptor: int | None = None
        self._lock = threading.Lock()

    def prepare(self) -> bytes | None:
        """Return the folder, which is made again if a task or a cleaner has removed it.

        If that fails, tasks go without the variable: most have no need of it.
        """
        with self._lock:
            if not (self._path and _is_own_folder(self._path)):
                try:
                    self._path = self._files.make_folder()
                    self._keep_from_cleaner(self._path)
                except OSError as error:
                    logger.warning("Cannot make a folder for tasks' results: %s", error)
                    self._path = None
            return self._path

    def _keep_from_cleaner(self, folder: bytes) -> None:
        """`systemd-tmpfiles` removes what is old unless it is locked, and tasks run for weeks."""
        earlier, self._descriptor = self._descriptor, os.open(folder, os.O_RDONLY)
        if earlier is not None:
            os.close(earlier)
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def contents(self) -> list[bytes]:
        """While no attempt runs, these are leftovers, such as drafts that were never renamed."""
        if (folder := self._path) and _is_own_folder(folder):
            with suppress(OSError):
                return [os.path.join(folder, name) for name in os.listdir(folder)]
        return []


def path_in(folder: bytes, key: AttemptKey) -> bytes:
    return b"%s/%d-%d-%d.json" % (folder, *key)


def take(path: bytes) -> WrittenResult | None:
    """Read and remove an attempt's file, if it has written one."""
    if result := _read(path):
        with suppress(OSError):
            os.unlink(path)
    return result


def _read(path: bytes) -> WrittenResult | None:
    """Neither follow a link, which may lead to a mount that hangs, nor wait on a FIFO."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return refused("it is a link, a folder or a pipe. Write or copy a plain file there.")
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            data = file.read(MAX_RESULT_BYTES + 1) or b""
    except FileNotFoundError:
        return None
    except OSError as error:
        return refused(f"it cannot be read ({error.strerror}). Leave it readable to its account.")
    if len(data) > MAX_RESULT_BYTES:
        return refused(
            f"it has {status.st_size:,} bytes, and the limit is {format_size(MAX_RESULT_BYTES)}. "
            "Keep the main figures there, and the rest in a file of your own."
        )
    return parse_result(data)


def _is_own_folder(path: bytes) -> bool:
    """In a folder that all accounts share, another may have taken the name of a removed one."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
