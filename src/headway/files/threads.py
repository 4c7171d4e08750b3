"""Threads for calls that may never return. No pool runs out of them, and no exit waits for them."""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar, TypeVarTuple

_IDLE_SECONDS = 10.0
_PROGRESS_CPU_SECONDS = 0.001
_PROGRESS_WINDOW_SECONDS = 5.0

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
_Work = Callable[[], object]

_idle: list[SimpleQueue[_Work]] = []
"""The inbox of each thread that waits for work."""
os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Like `asyncio.to_thread`, but it never waits for a thread to come free."""
    future: Future[T] = Future()
    context = contextvars.copy_context()
    start(lambda: resolve(future, lambda: context.run(function, *arguments)))
    return await asyncio.wrap_future(future)


def start(function: _Work) -> None:
    """Call a function in an idle thread, or in a new one. Raises `RuntimeError` if none starts."""
    try:
        _idle.pop().put(function)
    except IndexError:
        inbox: SimpleQueue[_Work] = SimpleQueue()
        inbox.put(function)
        threading.Thread(target=_work, args=[inbox], name="files", daemon=True).start()


def _work(inbox: SimpleQueue[_Work]) -> None:
    while True:
        try:
            function = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # It has just been taken, and its work is on the way.
                _idle.remove(inbox)
                return
        else:
            function()
            del function
            _idle.append(inbox)


def resolve(future: Future[T], function: Callable[[], T]) -> None:
    """Give a future what a function returns or raises, unless the future is done by then."""
    try:
        result = function()
    except Exception as error:
        with suppress(InvalidStateError):
            future.set_exception(error)
    else:
        with suppress(InvalidStateError):
            future.set_result(result)


class ProgressMeter:
    """Tells a slow thread from a hung one, by its use of the CPU. Make it in that thread.

    A thread that waits for NFS also uses a little, each time that the kernel tries again.
    """

    def __init__(self) -> None:
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        self._used = time.thread_time()
        self._since = time.monotonic()

    def has_advanced(self) -> bool:
        """Whether the thread has done any work since this last said so."""
        try:
            used = time.clock_gettime(self._clock)
        except OSError:  # The thread has ended.
            return True
        now = time.monotonic()
        advanced = used - self._used >= _PROGRESS_CPU_SECONDS
        if advanced or now > self._since + _PROGRESS_WINDOW_SECONDS:
            self._used, self._since = used, now
        return advanced
