"""Threads for all that touches a path which a user has named, since its mount may hang.

Each job has a thread of its own while it has work for one. So its tasks start in order, and a hang
holds up no other job. A thread that has done all its work may pass to another job.
"""

import errno
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from math import inf
from queue import SimpleQueue
from typing import TypeVar

from headway.worker.polling import signals

IDLE_SECONDS = 1.0
ANSWER_SECONDS = 2.0

T = TypeVar("T")


class _Thread:
    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.last_given = time.monotonic()
        self.busy_since = inf
        self._given = 0
        self._done = 0
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return self._done == self._given

    def give(self, work: Callable[[], None]) -> None:
        self.last_given = time.monotonic()
        self._given += 1
        self.queue.put(work)

    def _run(self) -> None:
        signals.block_in_this_thread()
        while work := self.queue.get():
            self.busy_since = time.monotonic()
            work()
            self.busy_since = inf
            self._done += 1


class JobThreads:
    """Only the event loop's thread may use this."""

    def __init__(self) -> None:
        self._threads: dict[int, _Thread] = {}

    def submit(self, job: int, work: Callable[[], None]) -> None:
        """Have `work`, which must raise nothing, done after the job's earlier work."""
        if (thread := self._threads.get(job)) is None:
            thread = self._threads[job] = self._take_idle() or _Thread()
        thread.give(work)

    def _take_idle(self) -> _Thread | None:
        for job, thread in self._threads.items():
            if thread.is_idle:
                return self._threads.pop(job)
        return None

    def call(self, job: int, function: Callable[[], T]) -> T:
        """Wait a moment for a result. Raises `TimeoutError`, at once if the job's thread hangs."""
        thread = self._threads.get(job)
        if thread and time.monotonic() >= thread.busy_since + ANSWER_SECONDS:
            raise TimeoutError(errno.ETIMEDOUT, "The file system does not answer")
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self.submit(job, work)
        return future.result(ANSWER_SECONDS)

    def detach(self, job: int) -> None:
        """Give a job's later work to a new thread. The old one ends once its own is done."""
        if thread := self._threads.pop(job, None):
            thread.queue.put(None)

    def end_idle(self, now: float) -> None:
        for job, thread in list(self._threads.items()):
            if now >= thread.last_given + IDLE_SECONDS and thread.is_idle:
                self.detach(job)
