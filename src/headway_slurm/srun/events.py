"""The main thread only waits for events, so that it can always act on a signal."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from typing import NamedTuple, TypeVar

from headway import Step

T = TypeVar("T")

ENDING_SIGNALS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM)
_HEARD_SIGNALS = (*ENDING_SIGNALS, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
_LONGEST_WAIT_SECONDS = 3600.0
_SEARCHES = 5


class Signalled(NamedTuple):
    number: int


class JobEnding(NamedTuple):
    """Headway has sent SIGTERM to every process of srun's job, and so to the tasks as well."""


class Started(NamedTuple):
    rank: int
    step: Step


class Exited(NamedTuple):
    """A task has ended, and all its output is written.

    A signal's number is negated. There is no code if a `Failed` event has said what became of it.
    """

    rank: int
    code: int | None


class Failed(NamedTuple):
    """The step cannot go on."""

    error: Exception


Event = Signalled | JobEnding | Started | Exited | Failed


class InterruptedWaitError(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Events:
    """Make it before any thread starts, since threads inherit which signals are blocked."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Event | None] = SimpleQueue()
        for number in _HEARD_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda heard, _: self.put(Signalled(heard)))

    def tell_senders_apart(self) -> None:
        """Within a job, tell Headway's SIGTERM from that of a user or a script."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self.in_background(self._hear_terminations)

    def put(self, event: Event) -> None:
        self._queue.put(event)

    def next(self, until: float = inf) -> Event | None:
        """The next event, or None at the latest at a time of the monotonic clock."""
        with suppress(Empty):
            seconds = min(max(until - time.monotonic(), 0), _LONGEST_WAIT_SECONDS)
            return self._queue.get(timeout=seconds)
        return None

    def in_background(self, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:
                self.put(Failed(error))

        threading.Thread(target=run, daemon=True).start()

    def wait_for(self, work: Callable[[], T]) -> T:
        """Do something slow. Any signal gives it up, with `InterruptedWaitError`."""
        results: list[T] = []

        def run() -> None:
            results.append(work())
            self._queue.put(None)

        self.in_background(run)
        while not results:
            match self.next():
                case Signalled(number):
                    raise InterruptedWaitError(number)
                case JobEnding():
                    raise InterruptedWaitError(signal.SIGTERM)
                case Failed(error):
                    raise error
        return results[0]

    def _hear_terminations(self) -> None:
        while True:
            sender = signal.sigwaitinfo([signal.SIGTERM]).si_pid
            self.put(JobEnding() if _is_above_job(sender) else Signalled(signal.SIGTERM))


def _is_above_job(pid: int) -> bool:
    """Whether a process is an ancestor of this one, and did not start within the job."""
    mark = b"HEADWAY_MARK=" + os.environb.get(b"HEADWAY_MARK", b"")
    # The same signal is ending the ancestors between the two, and one that goes spoils a search.
    if any(_is_ancestor(pid) for _ in range(_SEARCHES)):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environ:
            return mark not in environ.read().split(b"\0")
    return False


def _is_ancestor(pid: int) -> bool:
    ancestor = os.getppid()
    with suppress(OSError):
        while ancestor not in (pid, 0):
            with open(f"/proc/{ancestor}/stat", "rb") as stat:
                ancestor = int(stat.read().rpartition(b")")[2].split()[1])
    return ancestor == pid
