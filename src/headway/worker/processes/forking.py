"""Running a function in a child process, while this one waits and passes signals on to it."""

import logging
import os
import signal
from collections.abc import Callable
from typing import NamedTuple

from headway.worker.processes import trees

EXIT_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
INTERNAL_ERROR = 70
"""The exit code of a child whose function raised an exception."""

logger = logging.getLogger(__name__)


class Ending(NamedTuple):
    code: int
    """The child's exit code, or the number of the signal that killed it, negated."""
    was_asked: bool
    """Whether this process was signalled to exit meanwhile."""

    @property
    def exit_code(self) -> int:
        """As a shell would give it."""
        return self.code if self.code >= 0 else 128 - self.code


def run_in_child(work: Callable[[int], int]) -> Ending:
    """`work` is called with a pipe that closes if this process dies, and returns an exit code."""
    parent_pipe, parents_end = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(parents_end)
        code = INTERNAL_ERROR
        try:
            code = work(parent_pipe)
        except Exception:
            logger.exception("Internal error.")
        finally:
            os._exit(code)
    os.close(parent_pipe)
    was_asked = False

    def pass_on(number: int, _frame: object) -> None:
        nonlocal was_asked
        was_asked = True
        trees.send_signal([child], number)

    handlers = {number: signal.signal(number, pass_on) for number in heeded_exit_signals()}
    # The child stays unreaped for now, so that no signal above can reach a reused process id.
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    _, status = os.waitpid(child, 0)
    os.close(parents_end)
    return Ending(os.waitstatus_to_exitcode(status), was_asked)


def heeded_exit_signals() -> set[int]:
    """All but SIGHUP under nohup."""
    numbers: set[int] = set(EXIT_SIGNALS)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        numbers.remove(signal.SIGHUP)
    return numbers
