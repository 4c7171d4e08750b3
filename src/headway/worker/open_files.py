"""Sharing out a deputy's limit of open files, so that its tasks can never use them all up.

Some are spare, for sockets, transfers and `/proc`. A quarter of the rest is for logs and spools,
which can do without. The remainder is for the two pipes of each attempt.
"""

import os
import resource

_WANTED_PER_CPU = 8
"""Enough for two logs and three attempts, since paused attempts keep their pipes."""
_SPARE = 192
_PIPES_PER_ATTEMPT = 2


def raise_limit(cpus: int) -> None:
    wanted = wanted_limit(cpus)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < wanted:  # Tasks inherit the limit, so it is raised no further than it must be.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))


def wanted_limit(cpus: int) -> int:
    return cpus * _WANTED_PER_CPU + _SPARE


def max_attempts() -> int:
    """How many attempts may have processes at once."""
    return max((_usable() - _max_log_files()) // _PIPES_PER_ATTEMPT, 1)


def has_room_for_step(cpus: int) -> bool:
    """Steps may have whatever is not in use, less the pipes of one more attempt for each CPU."""
    return len(os.listdir("/proc/self/fd")) < _usable() - cpus * _PIPES_PER_ATTEMPT


class LogFileQuota:
    """Counts the files that logs and spools keep open."""

    def __init__(self) -> None:
        self._open = 0

    @property
    def has_room(self) -> bool:
        return self._open < _max_log_files()

    def on_opened(self) -> None:
        self._open += 1

    def on_closed(self) -> None:
        self._open -= 1


def _max_log_files() -> int:
    return _usable() // 4


def _usable() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit - min(_SPARE, limit // 2)
