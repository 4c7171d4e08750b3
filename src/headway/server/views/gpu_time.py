"""The GPU time that each user's tasks have held and used since the server started, as counters."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from headway.store.ledger import Charge

_ByUser = dict[tuple[str], float]


class Totals(NamedTuple):
    """A user none of whose tasks was measured is only in `held`."""

    held: _ByUser
    measured: _ByUser
    used: _ByUser


class GpuTime:
    def __init__(self, since: float) -> None:
        self._since = since
        self._ended = Totals({}, {}, {})
        self._highest = Totals({}, {}, {})

    def add_ended(self, charges: Iterable[Charge]) -> None:
        self._add(self._ended, charges)

    def totals(self, running: Iterable[Charge]) -> Totals:
        """A running task's figures can fall. These never do, which would look like a restart."""
        current = Totals(*map(dict, self._ended))
        self._add(current, running)
        for highest, seconds in zip(self._highest, current, strict=True):
            highest.update({user: max(x, highest.get(user, 0.0)) for user, x in seconds.items()})
        return self._highest

    def _add(self, totals: Totals, charges: Iterable[Charge]) -> None:
        for charge in charges:
            if charge.booked or not charge.gpu_seconds:
                continue
            user, share = (charge.user,), charge.share_within(self._since, inf)
            amounts = [(totals.held, charge.gpu_seconds)]
            if charge.measured_gpu_seconds:
                amounts.append((totals.measured, charge.measured_gpu_seconds))
                amounts.append((totals.used, charge.used_gpu_seconds))
            for counter, seconds in amounts:
                counter[user] = counter.get(user, 0.0) + share * seconds
