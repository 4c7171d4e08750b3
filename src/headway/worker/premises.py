"""Where a worker puts things: its tasks' output, their sandboxes, and its cache."""

import os
import stat
from contextlib import suppress

from headway.model.errors import BadInputError
from headway.model.home import Home
from headway.worker import folders
from headway.worker.capture import Log, LogFile
from headway.worker.events import LogSpec
from headway.worker.shipping import Shipper


class Premises:
    def __init__(self, workdir: str, home: Home | None) -> None:
        """`workdir` is this worker's alone. Without the server's `home`, output is shipped."""
        self.workdir = workdir
        self.sandboxes = os.fsencode(os.path.join(workdir, "sandboxes"))
        self.cache = os.fsencode(os.path.join(workdir, "cache"))
        self.shipper = Shipper(workdir)
        self.ships = home is None
        self._home = home

    def log(self, spec: LogSpec) -> Log:
        if self._home:
            return LogFile(self._home.log(*spec.key, spec.stream, spec.rank))
        return self.shipper.spool(spec)

    def tidy(self) -> None:
        """Call it when nothing runs."""
        for folder in (self.sandboxes, self.cache):
            folders.remove(folder)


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
