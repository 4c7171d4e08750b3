"""Running a function in a forked copy of the server, so that the server goes on answering.

A thread would share the GIL and the garbage collector with the event loop. A fork shares neither,
sees the server's memory as it was at the call, changes none of it, and gives its own back.

The function may only compute. It has none of the server's files, and so no store, and none of its
threads, and so must take no lock. What it returns or raises is pickled.
"""

import asyncio
import gc
import os
import pickle
import select
import signal
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NoReturn, TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from headway.files.threads import in_thread, start
from headway.model.errors import HeadwayError, UnavailableError

MOST_FORKS = 4
"""Of each purpose at once. Further calls wait their turn, which bounds the memory they take."""
MOST_SECONDS = 600
THREAD_FROM_ITEMS = 1000
FORK_FROM_ITEMS = 20_000

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

Purpose = Literal["body", "check", "listing", "dry run"]

_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Purpose, asyncio.Semaphore]]
_slots = WeakKeyDictionary()


def slot_for(purpose: Purpose) -> asyncio.Semaphore:
    """Hold it around `in_fork`. Each purpose has its own, so that none waits behind another."""
    slots = _slots.setdefault(asyncio.get_running_loop(), {})
    return slots.setdefault(purpose, asyncio.Semaphore(MOST_FORKS))


async def off_loop(items: int, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call a function that may go through so many items, in the cheapest way that stalls nobody."""
    if items < THREAD_FROM_ITEMS:
        return function(*arguments)
    if items < FORK_FROM_ITEMS:
        return await asyncio.to_thread(function, *arguments)
    return await in_queued_fork(function, *arguments)


async def in_queued_fork(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    async with slot_for("check"):
        return await in_fork(function, *arguments)


async def in_fork(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """It forks before it first yields, so the function sees the state that its caller saw."""
    try:
        pid, pipe = _fork(lambda: function(*arguments))
    except OSError as error:
        raise UnavailableError(
            f"The server cannot start a process for this request: {error.strerror}. "
            "Try again when its host has more room."
        ) from None
    try:
        result: T = await in_thread(_receive, pipe)
        return result
    finally:
        os.kill(pid, signal.SIGKILL)  # Until it is reaped, its id is no other process's.
        start(partial(os.waitpid, pid, 0))


def _fork(function: Callable[[], object]) -> tuple[int, int]:
    """The child's id, and the pipe on which it answers."""
    reading, writing = os.pipe()
    try:
        # Since 3.12, Python warns of the other threads' locks.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            _answer(function, writing)
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)
    return pid, reading


def _answer(function: Callable[[], object], pipe: int) -> NoReturn:
    try:
        gc.disable()  # A collection would copy every page, and finalise objects of the server's.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(MOST_SECONDS)  # In case it needs a lock that another thread had at the fork.
        # The folder's lock and the sockets must close when the server closes them.
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, pipe}:
            with suppress(OSError):  # One was the listing's own.
                os.close(descriptor)
        # When memory runs out, the kernel is to kill the fork. The server may be the larger.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        threading.Thread(target=_exit_with_reader, args=[pipe]).start()
        with open(pipe, "wb", closefd=False) as file:
            pickle.dump(_outcome(function), file)
    except BrokenPipeError:
        pass  # The server has ended.
    except Exception:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(0)


def _exit_with_reader(pipe: int) -> NoReturn:
    """The server's end of the pipe closes however it ends, and also when it restarts in place."""
    poller = select.poll()
    poller.register(pipe, select.POLLERR)
    poller.poll()
    os._exit(0)


def _outcome(function: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return function(), None
    except HeadwayError as error:
        return None, error
    except Exception:
        return None, RuntimeError(f"A fork of the server failed.\n{traceback.format_exc()}")


def _receive(pipe: int) -> Any:
    """Each read from the pipe releases the GIL, so a large result holds up no other thread."""
    with open(pipe, "rb") as file:
        try:
            result, error = pickle.load(file)
        except (EOFError, pickle.UnpicklingError):
            raise UnavailableError(
                "The server's process for this request has died, perhaps for lack of "
                "memory or time. Nothing was changed. Try again, or with a smaller job."
            ) from None
    if error:
        raise error
    return result
