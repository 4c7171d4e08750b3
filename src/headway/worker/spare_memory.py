"""How much more memory a worker's tasks could take, and when that is worth telling the server."""

from math import inf

from headway.model.messages import SpareMemory
from headway.worker.devices.detect import available_memory, memory_cgroups

MEASURE_SECONDS = 0.5
LEAST_MEASURE_SECONDS = 0.1
FILL_BYTES_PER_SECOND = 8 << 30
"""Memory is measured sooner if tasks could use up the machine's memory at this rate."""
MARGIN_SHARE = 0.05
"""This share of the worker's memory is never spare, so that a shortage is seen in time."""
MIN_CHANGE_SHARE = 0.125
MIN_CHANGE_BYTES = 32 << 20
"""A figure is reported once it differs from the last by both this share and this amount."""
REPEAT_SECONDS = 2.0
"""A shortage is reported again after this long."""


class SpareMemoryWatch:
    def __init__(self, offered: int) -> None:
        self._offered = offered
        self._cgroups = memory_cgroups()
        self._measure_at = inf
        self._reported: int | None = None
        self._reported_at = -inf

    def next_wake(self) -> float:
        return self._measure_at

    def is_due(self, now: float, has_tasks: bool) -> bool:
        """A worker without tasks has none to pause, and so measures nothing."""
        if not has_tasks:
            self._measure_at = inf
        elif self._measure_at == inf:
            self._measure_at = now + MEASURE_SECONDS
        return now >= self._measure_at

    def measure(self, held: int, now: float) -> SpareMemory | None:
        """`held` is what the tasks were seen to hold. Returns a report if there is news."""
        available = available_memory(self._cgroups)
        seconds = min(available / FILL_BYTES_PER_SECOND, MEASURE_SECONDS)
        self._measure_at = now + max(seconds, LEAST_MEASURE_SECONDS)
        free = min(available, self._offered - held)
        spare = max(free - int(self._offered * MARGIN_SHARE), 0)
        if not self._is_news(spare, now):
            return None
        self._reported, self._reported_at = spare, now
        return SpareMemory(spare)

    def _is_news(self, spare: int, now: float) -> bool:
        last = self._reported
        if last is None or (last == 0) != (spare == 0):
            return True
        if spare == 0:
            return now >= self._reported_at + REPEAT_SECONDS
        return abs(spare - last) > max(last * MIN_CHANGE_SHARE, MIN_CHANGE_BYTES)
