"""The CPU time that a tree of processes has had."""

import os

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_TIME_FIELDS = slice(11, 15)
"""`utime`, `stime`, `cutime` and `cstime`, among the fields of /proc/PID/stat after the name."""


def seconds_of(pids: list[int]) -> float | None:
    """The time of these processes, and of all the children that they have reaped.

    None if one of them has just been reaped, since its parent may have been read before that.
    """
    ticks = 0
    for pid in pids:
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                _, _, fields = stat.read().rpartition(b")")
        except OSError:
            return None
        ticks += sum(map(int, fields.split()[_TIME_FIELDS]))
    return ticks / _TICKS_PER_SECOND
