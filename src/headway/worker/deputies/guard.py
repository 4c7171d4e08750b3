"""The guard: a deputy's parent process, which makes sure that nothing outlives the deputy.

The guard is a subreaper too. When the deputy dies, however it dies, everything that it started
becomes the guard's child. The guard kills it all, and only then returns.
"""

import os
from collections.abc import Callable

from headway.worker.deputies import sockets
from headway.worker.processes import forking, trees


def run_guarded(work: Callable[[], int]) -> int:
    """Call `work` in a child process, and return its exit code."""

    def as_subreaper(_parent_pipe: int) -> int:
        trees.become_subreaper()
        try:
            return work()
        finally:
            trees.kill_descendants()

    trees.become_subreaper()
    trees.reset_signals()
    ending = forking.run_in_child(as_subreaper)
    trees.kill_descendants()
    return ending.exit_code


def kill_deputy(identity: str, deputy: str) -> None:
    """Kill a worker's deputy of this account if it is still there, and all that it has started."""
    if connection := sockets.connect(deputy, os.geteuid()):
        with connection:
            trees.kill_tree(sockets.peer_of(connection).pid)
    trees.kill_marked(trees.deputy_mark(identity, deputy))
