"""Hearing of signals in a loop that waits in epoll."""

import os
import select
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Signals:
    """It uses handlers, which end at exec, so no command inherits a signal that is ignored."""

    def __init__(self, numbers: Iterable[int], poller: select.epoll) -> None:
        self.descriptor, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        poller.register(self.descriptor, select.EPOLLIN)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def take(self) -> set[int]:
        """The signals that have come. Call it when `descriptor` is ready."""
        return set(os.read(self.descriptor, 4096))


def block_in_this_thread() -> None:
    """Leave SIGCHLD to the loop. Every thread of a deputy that may hang on a mount must do so.

    Linux gives the signal to the thread that started the child. While that one hangs the signal
    stays pending, later ones merge into it, and the loop hears of no child's exit.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])


@contextmanager
def unblocked() -> Iterator[None]:
    """Undo `block_in_this_thread` while a command is started, which inherits the thread's mask."""
    before = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    try:
        yield
    finally:
        if signal.SIGCHLD in before:
            block_in_this_thread()
