"""Starting the local worker whenever there is none. A worker outlives a crash of its server."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from headway.files.locations import make_workdir
from headway.model.home import Home, is_locked
from headway.model.messages import Profile
from headway.worker.config import WorkerSpec
from headway.worker.processes.trees import send_signal


class Supervisor:
    def __init__(self, home: Home, spec: WorkerSpec) -> None:
        self._home = home
        workdir = os.path.join(home.path, "work", spec.name)
        if spec.options.workdir:
            workdir = make_workdir(spec.options.workdir, spec.cluster, spec.name)
        self._arguments = [home.path, workdir, msgspec.json.encode(spec).decode()]
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        starting = self._child is not None and self._child.poll() is None
        return starting or is_locked(self._home.worker_lock)

    def kill(self, profiles: Iterable[Profile]) -> None:
        """Kill the worker, if it is among `profiles`. Its successor hears the order to exit."""
        identity = Path(self._home.worker_lock).read_text()
        if self.running:
            send_signal((p.pid for p in profiles if p.identity == identity), signal.SIGKILL)

    def ensure_running(self) -> bool:
        """Start a worker unless one runs, even an earlier server's. Returns whether it did."""
        if self.running:
            return False
        with open(self._home.server_log, "ab") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, *self._arguments],
                cwd=os.sep,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return True
