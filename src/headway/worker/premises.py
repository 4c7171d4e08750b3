"""Where a worker puts things: its tasks' output, and their sandboxes."""

import os
import shutil
import stat
import threading
from contextlib import suppress

from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.model.jobs import Stream
from headway.worker.capture import Log, LogFile
from headway.worker.events import Key
from headway.worker.shipping import Shipper


class Premises:
    def __init__(self, workdir: str, home: Home | None) -> None:
        """`workdir` is this worker's alone. Without the server's `home`, output is shipped."""
        self.workdir = workdir
        self.shipper = Shipper(workdir)
        self.ships = home is None
        self._home = home

    @property
    def _sandboxes(self) -> str:
        return os.path.join(self.workdir, "sandboxes")

    def log(self, key: Key, rank: int, stream: Stream, redirected: bool) -> Log:
        if self._home:
            return LogFile(self._home.log(*key, stream, rank))
        return self.shipper.spool(key, rank, stream, announce=redirected)

    def make_sandbox(self, key: Key) -> bytes:
        os.makedirs(path := self._sandbox(key), 0o700, exist_ok=True)
        return os.fsencode(path)

    def discard_sandbox(self, key: Key) -> None:
        try:
            os.rmdir(self._sandbox(key))
        except OSError:
            threading.Thread(target=_remove, args=[self._sandbox(key)], daemon=True).start()

    def tidy(self) -> None:
        """Call it when nothing runs."""
        _remove(self._sandboxes)

    def _sandbox(self, key: Key) -> str:
        return os.path.join(self._sandboxes, "{}.{}.{}".format(*key))


def make_workdir(parent: str, cluster: str, name: str) -> str:
    """The same folder each time for one name. Its parent may be one that anybody can write."""
    path = os.path.join(os.path.abspath(parent), f"headway-{cluster[:8]}-{name}")
    try:
        os.makedirs(parent, exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        status = os.lstat(path)
    except OSError as error:
        raise BadInputError(
            f"Cannot make {path}: {error.strerror}. Give another --workdir."
        ) from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise BadInputError(f"{path} is not a folder of yours. Give another --workdir.")
    return path


def _remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder) and not os.path.islink(folder):  # A task made a part of it read-only.
        with suppress(OSError):
            os.chmod(folder, 0o700)
            for parent, names, _ in os.walk(folder):
                for path in (os.path.join(parent, name) for name in names):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
