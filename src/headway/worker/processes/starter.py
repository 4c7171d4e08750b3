"""Starting attempts in their jobs' threads, and handing the results back to the event loop."""

import os
import select
import time

from headway.worker.config import WorkerConfig
from headway.worker.failures import log_internal_error
from headway.worker.output.logs import Logs
from headway.worker.polling.mailbox import Mailbox
from headway.worker.processes.job_threads import JobThreads
from headway.worker.processes.launch import Launch, Launcher, LaunchError

_LAUNCHERS_KEPT = 16


class Starter(Mailbox[Launch]):
    def __init__(
        self,
        config: WorkerConfig,
        mark: str,
        logs: Logs,
        threads: JobThreads,
        poller: select.epoll,
    ) -> None:
        super().__init__(poller)
        self._config = config
        self._mark = mark
        self._logs = logs
        self._threads = threads
        self._stdin = os.open(os.devnull, os.O_RDONLY)
        self._launchers: dict[int, Launcher] = {}

    def start(self, launch: Launch) -> None:
        """The launch comes back through the mailbox, with a process id or a problem."""
        try:
            self._threads.submit(launch.spawn.key.job, lambda: self._start(launch))
        except RuntimeError:
            name = self._config.profile.name
            launch.problem = f"Cannot run it on {name}: its account may start no more processes."
            self.put(launch)

    def _start(self, launch: Launch) -> None:
        key = launch.spawn.key
        try:
            launch.began = time.monotonic()
            if not launch.is_abandoned:
                launch.pid = self._launcher_for(launch).launch(launch, self._stdin)
        except LaunchError as error:
            launch.problem = str(error)
        except Exception as error:
            launch.problem = log_internal_error(key, "start", self._config.profile.name, error)
        for capture in launch.captures.values():
            os.close(capture.write_end)
        self.put(launch)

    def _launcher_for(self, launch: Launch) -> Launcher:
        spawn = launch.spawn
        launcher = self._launchers.get(spawn.key.job)
        if launcher is None or not launcher.can_launch(spawn):
            if len(self._launchers) >= _LAUNCHERS_KEPT:
                self._launchers.clear()
            launcher = Launcher(spawn, self._config, self._mark, self._logs)
            self._launchers[spawn.key.job] = launcher
        return launcher
