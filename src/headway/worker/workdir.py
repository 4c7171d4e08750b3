"""Where a worker puts things: its tasks' output, their sandboxes, and its cache."""

import os

from headway.files import folders
from headway.model.home import Home
from headway.worker.open_files import LogFileQuota
from headway.worker.output.capture import Log, LogFile
from headway.worker.output.shipping import Shipper
from headway.worker.state.events import LogSpec


class WorkerFolders:
    def __init__(self, workdir: str, home: Home | None) -> None:
        """`workdir` is this worker's alone. Without the server's `home`, output is shipped."""
        self.workdir = workdir
        self.sandboxes = os.fsencode(os.path.join(workdir, "sandboxes"))
        self.cache = os.fsencode(os.path.join(workdir, "cache"))
        self._quota = LogFileQuota()
        self.shipper = Shipper(workdir, self._quota)
        self.ships_output = home is None
        self._home = home

    def log(self, spec: LogSpec) -> Log:
        if self._home:
            job, index, attempt = spec.key
            return LogFile(self._home.log(job, index, attempt, spec.stream, spec.rank), self._quota)
        return self.shipper.spool(spec)

    def clean(self) -> None:
        """Remove the sandboxes and the cache. Call it only when nothing runs."""
        for folder in (self.sandboxes, self.cache):
            folders.remove(folder)
