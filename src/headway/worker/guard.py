"""The process above a worker, which sees to it that nothing outlives the worker.

The guard is a subreaper too. When the worker dies, however it dies, everything that it started
falls to the guard, which kills it all and only then exits.
"""

import os
import signal
import sys
from collections.abc import Callable

from headway.worker import trees


def run_guarded(work: Callable[[int], None]) -> None:
    """Fork, and call `work` in the child with a pipe that closes if the guard dies."""
    trees.become_subreaper()
    lifeline, guards_end = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.close(guards_end)
        trees.become_subreaper()
        try:
            work(lifeline)
        finally:
            trees.kill_descendants()
        sys.exit()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: trees.send_signal([worker], number))
    # The worker stays unreaped for now, so that no signal above can reach a stranger with its id.
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    trees.kill_descendants()
