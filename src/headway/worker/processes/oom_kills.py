"""Telling whether the kernel has killed a task for lack of memory.

A task can take memory faster than it is sampled, or share a machine or a cgroup that is full. The
kernel says only how many processes it has killed in all. So a task counts as one of those if it
died of SIGKILL while that number rose.
"""

import re
import signal
from pathlib import Path

from msgspec.structs import replace

from headway.model.jobs import Failure, Outcome

VMSTAT = Path("/proc/vmstat")
_SHELL_CODE_FOR_SIGKILL = 128 + signal.SIGKILL


def count() -> int:
    """How many processes the kernel has killed since it started. A sandbox may not tell."""
    try:
        found = re.search(rb"^oom_kill (\d+)$", VMSTAT.read_bytes(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0


def apply_verdict(outcome: Outcome, count_at_start: int) -> Outcome:
    was_killed = outcome.signal == signal.SIGKILL or outcome.exit_code == _SHELL_CODE_FOR_SIGKILL
    if not was_killed or count() == count_at_start:
        return outcome
    outcome = outcome.headed("The kernel killed it for lack of memory.")
    return replace(outcome, failure=Failure.MEMORY, out_of_memory=True)
