"""How far the search has got for bookings that can move to spare a lease. It is not stored."""

from collections.abc import Iterable, Sequence

from headway.core.calendar.timelines import WorkerTimeline


class SparingRound:
    """One look at each preempted lease. Among many, that takes several turns."""

    def __init__(self) -> None:
        self._leases: list[int] = []
        """Those that are yet to be looked at, with the next one last."""
        self._freed_since: dict[WorkerTimeline, None] = {}
        self.freed: Sequence[WorkerTimeline] = ()
        """Where something had come free when this round began. A worker may since have left."""

    @property
    def is_over(self) -> bool:
        return not self._leases

    @property
    def has_more(self) -> bool:
        return bool(self._freed_since or self._leases)

    def add_freed(self, timelines: Iterable[WorkerTimeline]) -> None:
        self._freed_since.update(dict.fromkeys(timelines))

    def begin(self, leases: Iterable[int]) -> None:
        self._leases = [*leases][::-1]
        self.freed, self._freed_since = [*self._freed_since], {}

    def take_next(self) -> int:
        return self._leases.pop()
