"""Hearing of signals in a loop that waits in epoll."""

import os
import select
import signal
from collections.abc import Iterable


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
