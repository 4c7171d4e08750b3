"""Starting attempts in their jobs' threads, and handing the results back to the event loop.

That switch of threads would slow a sweep of very short commands by a tenth. So once the thread has
found that a job's command touches only local disks, its next tasks are started at once.
"""

import os
import select
import time
from collections import deque

from headway.files.watchdog import Watchdog, ping_here
from headway.worker.config import WorkerConfig
from headway.worker.failures import log_internal_error
from headway.worker.output.logs import Logs
from headway.worker.polling.mailbox import Mailbox
from headway.worker.ports import Ports
from headway.worker.processes.job_threads import JobThreads
from headway.worker.processes.launch import Launch, Launcher, LaunchError
from headway.worker.processes.local_disks import MountChanges
from headway.worker.processes.result_files import ResultFolder
from headway.worker.processes.revalidation import Revalidation

_LAUNCHERS_KEPT = 16
_REVALIDATIONS_AT_ONCE = 8


class Starter:
    """A short command costs the loop one wake-up, at its exit: its start is found only then."""

    def __init__(
        self,
        config: WorkerConfig,
        mark: str,
        logs: Logs,
        threads: JobThreads,
        results: ResultFolder,
        poller: select.epoll,
    ) -> None:
        self._done: deque[Launch] = deque()
        self._doorbell: Mailbox[None] = Mailbox(poller)
        self.descriptor = self._doorbell.descriptor
        self._config = config
        self._mark = mark
        self._logs = logs
        self._threads = threads
        self._results = results
        self._stdin = os.open(os.devnull, os.O_RDONLY)
        self._ports = Ports()
        self._launchers: dict[int, Launcher] = {}
        self._mount_changes = MountChanges()
        self._watchdog = Watchdog(config.profile.name, _REVALIDATIONS_AT_ONCE, ping_here)

    def start(self, launch: Launch) -> None:
        """The launch comes back from `take`, with a process id or a problem."""
        launch.mount_changes = self._mount_changes.count()
        launcher = self._launchers.get(launch.spawn.key.job)
        if launcher and launcher.cannot_hang(launch):
            self._start(launch, launcher)
            return
        try:
            self._threads.submit(launch.spawn.key.job, lambda: self._start(launch))
        except RuntimeError:
            name = self._config.profile.name
            launch.problem = f"Cannot run it on {name}: its account may start no more processes."
            self._done.append(launch)

    def take(self) -> list[Launch]:
        return [self._done.popleft() for _ in range(len(self._done))]

    def on_ready(self) -> None:
        """Call it when `descriptor` is ready, as it is after a launch that `is_awaited`."""
        self._doorbell.take()

    def _start(self, launch: Launch, launcher: Launcher | None = None) -> None:
        key = launch.spawn.key
        try:
            launch.began = time.monotonic()
            if not launch.is_abandoned:
                launcher = launcher or self._launcher_for(launch)
                launch.pid = launcher.launch(launch, self._stdin)
        except LaunchError as error:
            launch.problem = str(error)
        except Exception as error:
            launch.problem = log_internal_error(key, "start", self._config.profile.name, error)
        for capture in launch.captures.values():
            os.close(capture.write_end)
        if launch.console:
            launch.console.close_theirs()
        self._done.append(launch)
        if launch.is_awaited:
            self._doorbell.put(None)

    def _launcher_for(self, launch: Launch) -> Launcher:
        spawn = launch.spawn
        launcher = self._launchers.get(spawn.key.job)
        if launcher is None or not launcher.can_launch(launch):
            if len(self._launchers) >= _LAUNCHERS_KEPT:
                self._launchers.clear()
            launcher = Launcher(
                launch,
                self._config,
                self._mark,
                self._logs,
                self._ports,
                self._results.prepare(),
                Revalidation(self._watchdog, launch.mount_changes),
            )
            self._launchers[spawn.key.job] = launcher
        return launcher
