"""The times at which the scheduler must look at something again."""

from enum import IntEnum, auto
from heapq import heapify, heappop, heappush
from math import inf


class Subject(IntEnum):
    JOB = auto()
    RESERVATION = auto()
    LEASE = auto()
    REQUEUE = auto()
    BOOKING = auto()
    IDLE_BOOKINGS = auto()
    WORKER = auto()
    BACKFILL = auto()
    SPARING = auto()
    QUICK_START = auto()
    DATA = auto()
    STEALS = auto()
    RELAYS = auto()
    PILOTS = auto()


Key = tuple[Subject, int]


class Timers:
    """Each subject has at most one timer. Setting it again leaves a dead entry in the heap."""

    def __init__(self) -> None:
        self._times: dict[Key, float] = {}
        self._heap: list[tuple[float, Key]] = []

    def set(self, subject: Subject, id: int, time: float) -> None:
        """A time of infinity clears the timer."""
        key = (subject, id)
        if time == inf:
            self._times.pop(key, None)
        elif self._times.get(key) != time:
            self._times[key] = time
            heappush(self._heap, (time, key))
            if len(self._heap) > 2 * len(self._times) + 64:
                self._heap = [(time, key) for key, time in self._times.items()]
                heapify(self._heap)

    def get(self, subject: Subject, id: int) -> float:
        return self._times.get((subject, id), inf)

    def next(self) -> float:
        heap = self._heap
        while heap and self._times.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else inf

    def take_due(self, now: float) -> list[Key]:
        keys = []
        while self.next() <= now:
            keys.append(key := heappop(self._heap)[1])
            del self._times[key]
        return keys
