"""A deputy's part in a relay: the standbys, each of which starts when another lease has ended.

A standby is only a grant until it has a slot, so the rest of the deputy never sees it wait.
"""

from collections.abc import Collection
from typing import Final, NamedTuple

from msgspec.structs import replace

from headway.model.messages import Grant, Returned, Terms


class Standby(NamedTuple):
    grant: Grant
    skew: float
    """What turns a time of the server's into one of the worker's, when added."""
    start_by: float

    def returned(self) -> Returned:
        return Returned(self.grant.terms.lease, self.grant.attempts)

    def grant_at(self, now: float) -> Grant:
        """Its grant, as if that had only now arrived."""
        terms = replace(self.grant.terms, start_within=self.start_by - now)
        return replace(self.grant, terms=terms)


class Relay:
    """The latest that the server has spoken of. A worker has one at a time."""

    def __init__(self) -> None:
        self._id = 0
        self._slots = 0
        self._holders: set[int] = set()
        self.holders: Final[Collection[int]] = self._holders
        self._standbys: dict[int, Standby] = {}
        self.standbys: Final[Collection[int]] = self._standbys.keys()
        """Their leases, in the order in which they start."""
        self.failures = 0
        """How many of its attempts have failed in a row."""

    def on_terms(self, terms: Terms) -> None:
        if not terms.relay:
            self._holders.discard(terms.lease)
            return
        if terms.relay != self._id:
            self._id = terms.relay
            self._holders.clear()
            self.failures = 0
        self._slots = terms.relay_slots
        if not terms.standby:
            self._holders.add(terms.lease)

    def add(self, grant: Grant, skew: float, now: float) -> None:
        self._standbys[grant.terms.lease] = Standby(grant, skew, now + grant.terms.start_within)

    def take(self, lease: int) -> Standby:
        return self._standbys.pop(lease)

    def take_next(self) -> Standby | None:
        """The first standby, if it has a slot. The server has given one to any of an old relay."""
        if (first := next(iter(self._standbys.values()), None)) is None:
            return None
        terms = first.grant.terms
        if terms.relay == self._id:
            if len(self._holders) >= self._slots:
                return None
            self._holders.add(terms.lease)
        return self.take(terms.lease)

    def on_result(self, lease: int, has_failed: bool) -> None:
        if lease in self._holders:
            self.failures = self.failures + 1 if has_failed else 0

    def on_lease_ended(self, lease: int) -> None:
        self._holders.discard(lease)
