"""How much each user has lately used, in seconds of the whole cluster, halving every day."""

from collections.abc import Collection, Mapping
from math import exp, log

from msgspec import Struct

from headway.core.calendar.leases import Lease
from headway.core.state.clock import Clock
from headway.core.state.roster import Roster
from headway.model.resources import Needs

_DECAY_PER_SECOND = log(2) / 86_400


class Use(Struct, frozen=True):
    """So many `seconds` were used by the time `at`, and a `share` of the cluster since."""

    seconds: float = 0.0
    at: float = 0.0
    share: float = 0.0

    def by(self, now: float) -> float:
        left = exp(-_DECAY_PER_SECOND * max(now - self.at, 0.0))
        return self.seconds * left + self.share * (1 - left) / _DECAY_PER_SECOND


_NO_USE = Use()


class Usage:
    def __init__(self, clock: Clock, roster: Roster, stored: Mapping[str, Use]) -> None:
        """Stored shares are left out, since the leases that are loaded give them again."""
        self._clock = clock
        self._roster = roster
        self._by_user = {user: Use(use.seconds, use.at) for user, use in stored.items()}
        self._by_lease: dict[int, tuple[str, float]] = {}
        self._changed: dict[str, Use] = {}

    @property
    def leases(self) -> Collection[int]:
        """The leases that count towards their users' shares."""
        return self._by_lease.keys()

    def of(self, user: str) -> Use:
        return self._by_user.get(user, _NO_USE)

    def update(self, id: int, lease: Lease | None) -> None:
        """Count a lease as it now is. One that is paused, stands by or has ended has no share."""
        user, old = self._by_lease.pop(id, ("", 0.0))
        share = 0.0
        if lease and not (lease.paused or lease.is_standby):
            user = lease.user
            share = self._share_of(lease)
            self._by_lease[id] = (user, share)
        if share != old:
            use, now = self.of(user), self._clock.now
            updated = Use(seconds=use.by(now), at=now, share=max(use.share + (share - old), 0.0))
            self._by_user[user] = self._changed[user] = updated

    def add(self, user: str, needs: Needs, seconds: float) -> None:
        """Count a time for which a task ran without a lease."""
        roster, use, now = self._roster, self.of(user), self._clock.now
        share = max(needs.cpus / (roster.cpus or 1), needs.gpu_amount / (roster.gpus or 1))
        updated = Use(seconds=use.by(now) + min(share, 1.0) * seconds, at=now, share=use.share)
        self._by_user[user] = self._changed[user] = updated

    def take_changes(self) -> dict[str, Use]:
        changed, self._changed = self._changed, {}
        return changed

    def _share_of(self, lease: Lease) -> float:
        """A lease's share of the cluster's CPUs or of its GPUs, whichever is greater."""
        cpus = gpus = 0.0
        for place in lease.places:
            cpus += place.needs.cpus * lease.width
            gpus += place.gpu_amount
        return max(cpus / self._roster.cpus, gpus / (self._roster.gpus or 1))
