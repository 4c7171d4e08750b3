"""Reading the pipes of every running attempt, as they become ready."""

import select
from collections.abc import Collection
from math import inf

from headway.model.messages import AttemptKey
from headway.worker.output.capture import Capture

WATCH_AFTER_SECONDS = 0.005
"""Pipes are left alone for so long. A task that is over by then wakes the worker only once."""
SPILL_AFTER_SECONDS = 0.1
"""Output is held back no longer than this, so that it can be followed."""


class Pipes:
    def __init__(self, poller: select.epoll) -> None:
        self._poller = poller
        self._young: dict[AttemptKey, tuple[float, Collection[Capture]]] = {}
        """The attempts whose pipes are not yet watched, each with the time when they will be."""
        self._watched: dict[int, Capture] = {}
        self._holding: dict[Capture, float] = {}
        self._blocked: set[Capture] = set()
        """Their logs are full. They are not read, so their tasks wait."""

    def add(self, key: AttemptKey, captures: Collection[Capture], now: float) -> None:
        self._young[key] = (now + WATCH_AFTER_SECONDS, captures)

    def read(self, descriptor: int, now: float) -> bool:
        """Says whether the descriptor was one of these."""
        if (capture := self._watched.get(descriptor)) is None:
            return False
        if capture.pump() == 0:
            self._unwatch(capture)
        elif capture.log.full:
            self._unwatch(capture)
            self._blocked.add(capture)
        elif capture.held:
            self._holding.setdefault(capture, now + SPILL_AFTER_SECONDS)
        return True

    def run_due(self, now: float) -> float:
        """Do what is due, and return when to do so next."""
        for capture in [each for each in self._blocked if not each.log.full]:
            self._blocked.remove(capture)
            self._watch(capture)
        return min(self._watch_young(now), self._spill(now))

    def finish(self, key: AttemptKey, captures: Collection[Capture]) -> None:
        """Read what an attempt that is over has left, and close its pipes."""
        self._young.pop(key, None)
        for capture in captures:
            capture.drain()
            if capture.pipe in self._watched:
                self._unwatch(capture)
            self._blocked.discard(capture)
            self._holding.pop(capture, None)
            capture.close()

    def _watch_young(self, now: float) -> float:
        for key, (due, captures) in list(self._young.items()):
            if due > now:
                return due
            del self._young[key]
            for capture in captures:
                self._watch(capture)
        return inf

    def _spill(self, now: float) -> float:
        for capture, due in list(self._holding.items()):
            if due > now:
                return due
            capture.spill()
            del self._holding[capture]
        return inf

    def _watch(self, capture: Capture) -> None:
        self._watched[capture.pipe] = capture
        self._poller.register(capture.pipe, select.EPOLLIN)

    def _unwatch(self, capture: Capture) -> None:
        del self._watched[capture.pipe]
        self._poller.unregister(capture.pipe)
