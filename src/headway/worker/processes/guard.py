"""The guard: the worker's parent process, which makes sure that nothing outlives the worker.

The guard is a subreaper too. When the worker dies, however it dies, everything that it started
becomes the guard's child. The guard kills it all, and only then returns.
"""

import logging
import os
import signal
from collections.abc import Callable

from headway.worker.processes import trees

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

logger = logging.getLogger(__name__)


def run_guarded(work: Callable[[int], int]) -> int:
    """Fork, and call `work` in the child with a pipe that closes if the guard dies.

    Returns what `work` does, or 128 + N if the worker was killed by signal N.
    """
    trees.become_subreaper()
    trees.reset_signals()
    guard_pipe, guards_end = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.close(guards_end)
        code = 1
        try:
            trees.become_subreaper()
            code = work(guard_pipe)
        except Exception:
            logger.exception("Internal error in the worker.")
        finally:
            trees.kill_descendants()
            os._exit(code)
    os.close(guard_pipe)
    handlers = {number: signal.getsignal(number) for number in _PASSED_ON}
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: trees.send_signal([worker], number))
    # The worker stays unreaped for now, so that no signal above can reach a reused process id.
    end = os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    for number in _PASSED_ON:
        signal.signal(number, signal.SIG_IGN)
    trees.kill_descendants()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    os.close(guards_end)
    assert end is not None
    return end.si_status if end.si_code == os.CLD_EXITED else 128 + end.si_status
