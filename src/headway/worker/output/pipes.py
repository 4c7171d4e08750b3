"""Reading the pipes of every running attempt, as they become ready."""

import select
from collections.abc import Collection
from math import inf

from headway.model.messages import AttemptKey
from headway.worker.output.capture import Capture

WATCH_AFTER_SECONDS = 0.005
"""New pipes are not watched for this long, so a task that is over by then costs one wake-up."""
SPILL_AFTER_SECONDS = 0.1
"""Output is held back no longer than this, so that it can be followed."""
RETRY_BLOCKED_SECONDS = 0.05
"""No event says that a reader has caught up with a full log."""


class Pipes:
    def __init__(self, poller: select.epoll) -> None:
        self._poller = poller
        self._unwatched: dict[AttemptKey, tuple[float, Collection[Capture]]] = {}
        """The attempts whose pipes are not yet watched, each with the time when they will be."""
        self._watched: dict[int, Capture] = {}
        self._spill_at: dict[Capture, float] = {}
        """The captures that hold output in memory, each with the time when it goes to the log."""
        self._blocked: set[Capture] = set()
        """The captures whose logs are full, or that cannot be watched yet. Their tasks wait."""

    def add(self, key: AttemptKey, captures: Collection[Capture], now: float) -> None:
        self._unwatched[key] = (now + WATCH_AFTER_SECONDS, captures)

    def read(self, descriptor: int, now: float) -> None:
        """Read a descriptor that is ready, if it is a watched pipe."""
        if (capture := self._watched.get(descriptor)) is None:
            return
        if capture.read_pipe() == 0:
            self._unwatch(capture)
        elif capture.log.full:
            self._unwatch(capture)
            self._blocked.add(capture)
        elif capture.held:
            self._spill_at.setdefault(capture, now + SPILL_AFTER_SECONDS)

    def run_due(self, now: float) -> float:
        """Watch and spill what is due, and return when to call again."""
        for capture in [each for each in self._blocked if not each.log.full]:
            self._blocked.remove(capture)
            self._watch(capture)
        retry = now + RETRY_BLOCKED_SECONDS if self._blocked else inf
        return min(self._start_watching(now), self._spill(now), retry)

    def finish(self, key: AttemptKey, captures: Collection[Capture]) -> None:
        """Read what an attempt that is over has left, and close its pipes."""
        self._unwatched.pop(key, None)
        for capture in captures:
            capture.drain()
            if capture.pipe in self._watched:
                self._unwatch(capture)
            self._blocked.discard(capture)
            self._spill_at.pop(capture, None)
            capture.close()

    def _start_watching(self, now: float) -> float:
        for key, (due, captures) in list(self._unwatched.items()):
            if due > now:
                return due
            del self._unwatched[key]
            for capture in captures:
                self._watch(capture)
        return inf

    def _spill(self, now: float) -> float:
        for capture, due in list(self._spill_at.items()):
            if due > now:
                return due
            capture.spill()
            del self._spill_at[capture]
        return inf

    def _watch(self, capture: Capture) -> None:
        try:
            self._poller.register(capture.pipe, select.EPOLLIN)
        except OSError:  # The account has used up its watches. `run_due` tries again.
            self._blocked.add(capture)
        else:
            self._watched[capture.pipe] = capture

    def _unwatch(self, capture: Capture) -> None:
        del self._watched[capture.pipe]
        self._poller.unregister(capture.pipe)
