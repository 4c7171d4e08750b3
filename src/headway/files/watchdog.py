"""Running calls on file systems that may hang, so that a hang holds up only what lies on them.

Each call has a thread. One that makes no progress is *stuck*, and a search then goes down its paths
to find the folder that does not answer. Later calls on the same paths, or below that folder, wait
behind the stuck one and use no thread. So a hung mount costs a few threads, however many ask.

A call fails once it, or the one that it waits behind, has been stuck for its caller's patience. Its
thread cannot be ended, so it may still take effect when the file system is back.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from headway.files import folders, threads
from headway.model import patience
from headway.model.errors import RefusedError
from headway.model.units import format_duration

ANSWER_SECONDS = 10.0
"""The patience of a request, and the least of any call."""
STUCK_SECONDS = 0.3
RETRY_SECONDS = 300.0
"""A stuck call holds others back for this long, or until the mounts change. Then one more tries."""

_TICK_SECONDS = 0.1
_SUSPENDED_SECONDS = 2.0
"""A tick that takes this long shows that the whole process stood still, and not a file system."""
_MOST_BUSY = 16

T = TypeVar("T")

_patience: ContextVar[Callable[[], float]] = ContextVar("patience", default=lambda: ANSWER_SECONDS)


class HungError(RefusedError):
    """A file system has not answered in time."""


@contextmanager
def waiting_up_to(seconds: Callable[[], float]) -> Iterator[None]:
    """Set the patience of the calls that are made within. Another thread calls `seconds`."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


def current_patience() -> float:
    return _patience.get()()


def patience_after(ran: float) -> float:
    """How long to wait for an attempt's files. Giving up costs all that it has run."""
    return max(patience.seconds_for(ran), ANSWER_SECONDS)


class Call:
    """One call, as its thread and the watchdog share it."""

    def __init__(self, paths: tuple[bytes, ...], work: Callable[["Call"], object]) -> None:
        self.paths = paths
        self.work = work
        self.future: Future[Any] = Future()
        self.patience = _patience.get()
        self.began = self.progressed = time.monotonic()
        self.meter: threads.ProgressMeter | None = None
        self.is_search = False
        self.was_searched = False
        self.mounts: bytes | None = None
        """The table of mounts when it became stuck, for as long as it is."""
        self.followers: list[Call] = []

    def begin(self) -> None:
        """Count from now, since the time so far was not the file system's."""
        self.began = self.progressed = time.monotonic()

    def on_progress(self) -> None:
        self.progressed = time.monotonic()

    def run_here(self, function: Callable[[], T]) -> T:
        """Do the work in this thread, whose use of the CPU then counts as progress."""
        self.meter = threads.ProgressMeter()
        return function()


class Watchdog:
    def __init__(self, host: str, width: int, ping: Callable[[bytes, Call], object]) -> None:
        """`width` quick calls run at once. `ping` returns once a path's file system answers."""
        self._host = host
        self._width = width
        self._ping = ping
        self._changed = threading.Condition()
        self._is_watching = False
        self._queue: deque[Call] = deque()
        self._busy: set[Call] = set()
        self._stuck: set[Call] = set()
        self._holding_back: set[Call] = set()
        """The stuck calls that later ones wait behind."""

    def submit(self, paths: tuple[bytes, ...], work: Callable[[Call], T]) -> Future[T]:
        """Run `work`, which touches these paths. The future may fail with a `HungError`."""
        call = Call(paths, work)
        with self._changed:
            if not self._is_watching:
                try:
                    threads.start(self._watch)
                except RuntimeError:
                    raise self._no_thread() from None
                self._is_watching = True
            self._queue.append(call)
            self._start_queued()
        return call.future

    def _start_queued(self) -> None:
        while self._queue:
            call = self._queue[0]
            if call.future.done():
                pass
            elif stuck := self._in_the_way_of(call):
                if call.is_search:
                    call.future.cancel()  # What it was to find is known.
                else:
                    stuck.followers.append(call)
                    self._changed.notify()
            elif self._has_room():
                self._start(call)
            else:
                return
            self._queue.popleft()

    def _has_room(self) -> bool:
        recently = time.monotonic() - STUCK_SECONDS
        quick = sum(call.began > recently for call in self._busy)
        return quick < self._width and len(self._busy) < _MOST_BUSY

    def _in_the_way_of(self, call: Call) -> Call | None:
        if not self._holding_back:
            return None
        above = {folder for path in call.paths for folder in folders.with_ancestors(path)}
        for stuck in self._holding_back:
            if stuck.is_search and stuck.paths[0] in above:
                return stuck
        same = (x for x in self._holding_back if x.paths == call.paths and not call.is_search)
        return next(same, None)

    def _start(self, call: Call) -> None:
        call.begin()
        try:
            threads.start(partial(self._run, call))
        except RuntimeError:
            _fail(call, self._no_thread())
        else:
            self._busy.add(call)

    def _run(self, call: Call) -> None:
        def work() -> object:
            try:
                return call.work(call)
            finally:  # Before its caller hears, whose next call must not wait behind this one.
                with self._changed:
                    self._busy.discard(call)
                    self._stuck.discard(call)
                    self._let_others_by(call)
                    self._start_queued()

        threads.resolve(call.future, work)

    def _let_others_by(self, call: Call) -> None:
        self._holding_back.discard(call)
        self._queue.extendleft(reversed(call.followers))
        call.followers = []

    def _watch(self) -> None:
        with self._changed:
            while self._is_awaited():
                now = time.monotonic()
                for call in [*self._busy, *self._stuck]:
                    self._check_progress(call, now)
                if self._stuck:
                    self._check_stuck(now)
                self._start_queued()
                self._changed.wait(_TICK_SECONDS)
                if time.monotonic() > now + _SUSPENDED_SECONDS:
                    for call in self._busy:
                        call.on_progress()
            self._is_watching = False

    def _is_awaited(self) -> bool:
        awaited = (call.followers or not call.future.done() for call in self._stuck)
        return bool(self._queue or self._busy or any(awaited))

    def _check_progress(self, call: Call, now: float) -> None:
        if call.meter and call.meter.has_advanced():
            call.on_progress()
        is_stuck = now >= call.progressed + STUCK_SECONDS
        if is_stuck and call in self._busy:
            self._busy.remove(call)
            self._stuck.add(call)
            self._holding_back.add(call)
            call.mounts = _table_of_mounts()
            if not (call.is_search or call.was_searched):
                call.was_searched = True
                self._queue.appendleft(self._search_for(call))
        elif not is_stuck and call in self._stuck:
            self._stuck.remove(call)
            self._busy.add(call)
            self._let_others_by(call)

    def _check_stuck(self, now: float) -> None:
        mounts = _table_of_mounts()
        for stuck in self._stuck:
            silent = now - stuck.progressed
            if stuck.mounts != mounts or silent > RETRY_SECONDS:
                self._let_others_by(stuck)
            for call in (stuck, *stuck.followers):
                if not call.future.done() and silent >= call.patience():
                    _fail(call, self._hung(self._in_the_way_of(stuck) or stuck, silent))
            stuck.followers = [call for call in stuck.followers if not call.future.done()]

    def _search_for(self, stuck: Call) -> Call:
        """A call that pings each folder on the way to the stuck call's paths, from the top."""

        def go_down(search: Call) -> None:
            ways = (reversed([*folders.with_ancestors(path)][:-1]) for path in stuck.paths)
            for path in dict.fromkeys(path for way in ways for path in way):
                with self._changed:
                    if stuck not in self._stuck:
                        return
                    self._let_others_by(search)
                    self._stuck.discard(search)
                    self._busy.add(search)
                    search.paths = (path,)
                    search.on_progress()
                self._ping(path, search)

        search = Call(stuck.paths, go_down)
        search.is_search = True
        return search

    def _hung(self, stuck: Call, silent: float) -> HungError:
        path = stuck.paths[0].decode(errors="backslashreplace")
        return HungError(
            f"{path} has not answered for {format_duration(silent)} on {self._host}. "
            "Check its mount and its file server."
        )

    def _no_thread(self) -> RefusedError:
        return RefusedError(
            f"No more threads can be started on {self._host}. Raise its process limit."
        )


def ping_here(path: bytes, call: Call) -> None:
    """Unlike `stat`, this is never answered from a cache."""
    with suppress(OSError):
        os.statvfs(path)


def _fail(call: Call, error: Exception) -> None:
    with suppress(InvalidStateError):  # Its caller has gone.
        call.future.set_exception(error)


def _table_of_mounts() -> bytes:
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        return table.read()
    return b""
