"""Relays, in which the leases of separate short jobs hand their slots on to each other.

A relay is to such jobs what a lane is to the tasks of one. Its *holders* are leases on one worker's
calendar. Its *standbys* hold nothing, and wait on that worker. When a holder ends, the worker
starts the first standby, and the server gives that the holder's place once it hears of the end.

A holder leaves only when no standby is left to take its place, or when it has paused. So every
standby that may have started has a slot coming to it.
"""

from collections.abc import Mapping
from math import inf
from typing import Final, NamedTuple

from headway.core.calendar.leases import Lease

_WEIGHT_OF_LATEST_RUN = 0.2


class Streak(NamedTuple):
    """A user's latest jobs of one task, as far back as they were all short."""

    jobs: int = 0
    mean_run: float = 0.0
    last_end: float = -inf


class Relay:
    def __init__(self, id: int, worker: str) -> None:
        self.id = id
        self.worker = worker
        self.kind: object = None
        """What its jobs have in common. None once it takes no more, as after a restart."""
        self.holders: dict[int, Lease] = {}
        self.standbys: dict[int, Lease] = {}
        """In the order in which they start."""

    @property
    def next_standby(self) -> Lease | None:
        """One whose task has ended or come back is about to go, and needs no slot."""
        return next((lease for lease in self.standbys.values() if lease.tasks), None)


class Relays:
    """`Leases` keeps the members up to date."""

    def __init__(self) -> None:
        self._by_worker: dict[str, Relay] = {}
        self.by_worker: Final[Mapping[str, Relay]] = self._by_worker
        self._streaks: dict[str, Streak] = {}
        self.last_short_end = -inf
        """The latest end in any user's streak."""
        self.last_closed = -inf

    def standbys(self) -> list[Lease]:
        return [lease for relay in self._by_worker.values() for lease in relay.standbys.values()]

    def standbys_on(self, worker: str) -> Mapping[int, Lease]:
        relay = self._by_worker.get(worker)
        return relay.standbys if relay else {}

    def streak_of(self, user: str) -> Streak:
        return self._streaks.get(user) or Streak()

    def add(self, lease: Lease) -> None:
        if (relay := self._by_worker.get(lease.worker)) is None:
            relay = self._by_worker[lease.worker] = Relay(lease.relay, lease.worker)
        members = relay.standbys if lease.is_standby else relay.holders
        members[lease.id] = lease

    def remove(self, lease: Lease) -> None:
        relay = self._by_worker[lease.worker]
        members = relay.standbys if lease.is_standby else relay.holders
        del members[lease.id]
        if not (relay.holders or relay.standbys):
            del self._by_worker[lease.worker]

    def open(self, worker: str, kind: object) -> None:
        self._by_worker[worker].kind = kind

    def close(self, worker: str) -> None:
        self._by_worker[worker].kind = None

    def rest(self, now: float) -> None:
        self.last_closed = now

    def extend_streak(self, user: str, seconds: float, now: float) -> None:
        jobs, mean, _ = self._streaks.get(user) or Streak(mean_run=seconds)
        self._streaks[user] = Streak(jobs + 1, mean + (seconds - mean) * _WEIGHT_OF_LATEST_RUN, now)
        self.last_short_end = now

    def end_streak(self, user: str) -> None:
        self._streaks.pop(user, None)

    def shift(self, seconds: float) -> None:
        self._streaks.clear()
        self.last_short_end = -inf
        self.last_closed += seconds
