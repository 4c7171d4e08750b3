"""Telling the work that a command has left in the background from its helpers and daemons.

`for x in …; do work & done` exits at once, and its work must not be killed. `tensorboard & train`
leaves a helper that never ends, and must not be waited for. What tells them apart is when they were
started. A daemon is known by having left the command's session.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from headway.model.units import listed
from headway.worker.processes import trees

RECENT_SECONDS = 1.0
"""What a command starts this shortly before it exits is a part of its work."""

_NAMES_LISTED = 5
_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")


class BackgroundWork:
    """The processes of one session that have been started since some moment."""

    def __init__(self, session: int, seconds_ago: float, helpers: Collection[int] = ()) -> None:
        self._session = session
        self._since = time.clock_gettime(time.CLOCK_BOOTTIME) - seconds_ago - _TICK_SECONDS
        self._helpers = set(helpers)
        self._names: dict[int, str] = {}
        self.failures: list[str] = []
        """The names of the processes that were waited for, and exited with an error."""

    def is_running(self, orphans: Collection[int]) -> bool:
        """Whether any of the orphans is work. What a helper starts is not, however new it is."""
        work = {pid for pid in orphans if self._is_work(pid)}
        others = (pid for pid in orphans if pid not in work)
        self._helpers.update(trees.with_descendants(others, trees.child_lister()))
        self._names = {pid: _name_of(pid) for pid in work}
        return bool(work)

    def on_exit(self, pid: int, status: int) -> None:
        if (name := self._names.pop(pid, None)) and status != 0:
            self.failures.append(name)

    def _is_work(self, pid: int) -> bool:
        if pid in self._helpers:
            return False
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            return False
        session = int(fields[3])
        started = int(fields[19]) * _TICK_SECONDS
        return session == self._session and started >= self._since


def names_of(pids: Collection[int]) -> list[str]:
    """The names of programs, without their arguments, which may hold secrets.

    Everyone can read a task's record, where the names are shown.
    """
    return [name for name in map(_name_of, pids) if name]


def format_names(names: list[str]) -> str:
    return listed(list(dict.fromkeys(names)), _NAMES_LISTED)


def _name_of(pid: int) -> str:
    with suppress(psutil.Error):
        return os.fsencode(psutil.Process(pid).name()).decode(errors="replace")
    return ""
