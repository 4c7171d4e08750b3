"""Waiting for jobs to end: in the caller's thread, or in one that calls back."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from math import inf
from weakref import WeakSet

from headway.client.endings import JOBS_PER_REQUEST, EndWatcher, ended_among
from headway.client.transport import Transport, warn
from headway.model.errors import HeadwayError, WaitTimeoutError
from headway.model.names import JobReference
from headway.model.requests import Watch
from headway.model.units import format_duration
from headway.model.views import JobInfo

LONG_POLL_SECONDS = 30.0
JOBS_KEPT_FRESH = 20
_CALLBACK_POLL_SECONDS = 0.25


def countdown(seconds: float) -> Callable[[], float]:
    """A function for the seconds left of one long poll, so that a retry does not begin afresh."""
    end = time.monotonic() + min(seconds, LONG_POLL_SECONDS)
    return lambda: round(max(end - time.monotonic(), 0.0), 3)


def poll(transport: Transport, jobs: Iterable[JobReference], seconds: float) -> list[JobInfo]:
    """Return the jobs as they are, as soon as one of them has ended or the time is up."""
    watched = list(jobs)
    left = countdown(seconds)
    return transport.call("POST", "/wait", list[JobInfo], lambda: Watch(watched, left()))


def watch(
    transport: Transport,
    jobs: Iterable[JobReference],
    timeout: float | None,
    interval: float = LONG_POLL_SECONDS,
    at_once: bool = True,
) -> Iterator[list[JobInfo]]:
    """Yield all of the jobs whenever one ends or an interval passes, until all have ended.

    With `at_once`, the first yield does not wait. Of many jobs, only the first `JOBS_KEPT_FRESH`
    are brought up to date before they end.
    """
    began = time.monotonic()
    limit = inf if timeout is None else timeout
    first = 0 if at_once else min(limit, interval)
    named = list(jobs)
    watcher = EndWatcher(transport) if len(named) > JOBS_KEPT_FRESH else None
    found = _look_up(transport, named) if watcher else poll(transport, named, first)
    infos = {info.id: info for info in found}
    pending = dict.fromkeys(infos)
    while True:
        for info in found:
            infos[info.id] = info
            if info.state.finished:
                pending.pop(info.id, None)
            elif watcher:  # Also one that has ended, and was retried before it was looked up.
                watcher.add(info.id)
        yield list(infos.values())
        if not pending:
            return
        if (left := began + limit - time.monotonic()) <= 0:
            info = infos[next(iter(pending))]
            raise WaitTimeoutError(
                f"Job {info.id} is still {info.state} after {format_duration(limit)}, "
                "and carries on."
            )
        if watcher:
            ended = watcher.take(min(left, interval))
            wanted = {*islice(infos, JOBS_KEPT_FRESH), *ended}
            found = _look_up(transport, [id for id in wanted if id in pending])
        else:
            found = poll(transport, pending, min(left, interval))


def _look_up(transport: Transport, jobs: list[JobReference]) -> list[JobInfo]:
    parts = (jobs[x : x + JOBS_PER_REQUEST] for x in range(0, len(jobs), JOBS_PER_REQUEST))
    return [info for part in parts for info in poll(transport, part, 0)]


class Callbacks:
    """Calls each callback once, when its job has ended. One thread watches all of the jobs."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.reset()
        _all_callbacks.add(self)

    def reset(self) -> None:
        self._pending: dict[int, list[Callable[[], object]]] = {}
        self._calling: dict[int, threading.Thread] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._watcher = EndWatcher(self._transport)

    def add(self, job: int, callback: Callable[[], object]) -> None:
        with self._changed:
            self._pending.setdefault(job, []).append(callback)
            self._watcher.add(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="headway", daemon=True)
                self._thread.start()

    def fire(self, job: int) -> None:
        """Call an ended job's callbacks, or wait while another thread does."""
        me = threading.current_thread()
        with self._changed:
            self._changed.wait_for(lambda: self._calling.get(job, me) is me)
            callbacks = self._pending.pop(job, [])
            self._watcher.discard(job)
            if not callbacks:
                return
            self._calling[job] = me
        try:
            for callback in callbacks:
                try:
                    callback()
                except Exception:
                    import logging

                    logging.getLogger("headway").exception("A callback of job %d failed.", job)
        finally:
            with self._changed:
                self._calling.pop(job, None)
                self._changed.notify_all()

    def close(self) -> None:
        """Call back for the jobs that have ended, and forget the others."""
        with self._changed:
            jobs = list(self._pending)
        with suppress(HeadwayError):
            for job in ended_among(self._transport, jobs):
                self.fire(job)
        with self._changed:
            self._pending.clear()
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def _watch(self) -> None:
        while True:
            try:
                for job in self._watcher.take(_CALLBACK_POLL_SECONDS):
                    self.fire(job)
            except HeadwayError as error:
                with self._changed:
                    self._thread = None
                warn(f"Callbacks are delayed until the next wait(): {error}")
                return
            with self._changed:
                if not self._pending:
                    self._thread = None
                    return


def _reset_after_fork() -> None:
    """A child has none of its parent's threads, and must not call its parent's callbacks."""
    for callbacks in _all_callbacks:
        callbacks.reset()


_all_callbacks: WeakSet[Callbacks] = WeakSet()
os.register_at_fork(after_in_child=_reset_after_fork)
