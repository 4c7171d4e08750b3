"""What the scheduler believes about data: who has what, how fast it moves, and how long work takes.

All of it is only advice. A worker checks each input against its source when it stages a task, so a
wrong belief costs time, and never a wrong file. None of it is stored.
"""

from collections.abc import Container, Iterable
from math import inf
from typing import NamedTuple

from headway.model.files import UNKNOWN, Locality, Name, Route
from headway.model.messages import InventoryUpdate, Transfer

MIN_SAMPLE_BYTES = 1 << 20
"""The time of a smaller transfer says more about latency than about bandwidth."""

MAX_KINDS_OF_WORK = 1000
OVERDUE_SECONDS = 10.0
"""What was expected on a worker is no longer, once it is this late and has had twice its time."""

_WEIGHT_OF_EARLIER = 0.7


class Wanted(NamedTuple):
    """An input of one task."""

    name: Name
    size: int
    rooted: bool


class Haul(NamedTuple):
    """What it would take to have a task's inputs on one worker."""

    missing: int = 0
    """The bytes that are neither there nor on their way."""
    moving: float = 0.0
    """How long those take."""
    ready_in: float = 0.0
    """When all would be there, behind what is on its way already."""


class Store:
    """One worker's data."""

    def __init__(self, locality: Locality) -> None:
        self.locality = locality
        self.held: set[Name] = set()
        self.coming: dict[Name, tuple[float, float]] = {}
        """When each should arrive, and when it is given up."""
        self.busy_until = -inf
        self.bytes_fetched = 0
        self.last_turn = 0


class Catalog:
    def __init__(self, bandwidth: float) -> None:
        """`bandwidth` is what it assumes until it has measured one."""
        self.stores: dict[str, Store] = {}
        self.holders: dict[Name, dict[str, int]] = {}
        """Each with the size that it saw."""
        self.turns = 0
        self.bytes_moved = 0
        self._assumed = bandwidth
        self._samples: dict[Route, tuple[float, float]] = {}
        self._run_times: dict[tuple[str, str], float] = {}

    def reset(self, worker: str, locality: Locality) -> Store:
        self.forget(worker)
        store = self.stores[worker] = Store(locality)
        return store

    def forget(self, worker: str) -> None:
        if store := self.stores.get(worker):
            self._drop(worker, [*store.held])
            del self.stores[worker]

    def hear(self, worker: str, news: InventoryUpdate) -> None:
        store = self.stores[worker]
        for name, size in news.gained.items():
            for other in [*self.holders.get(name, ())] if news.made else ():
                self._drop(other, [name])
            self.holders.setdefault(name, {})[worker] = size
            store.held.add(name)
            store.coming.pop(name, None)
        self._drop(worker, news.lost)
        if not store.coming:
            store.busy_until = -inf
        for transfer in news.transfers:
            store.bytes_fetched += transfer.size
            self.bytes_moved += transfer.size
            self._learn_bandwidth(transfer)

    def outgrow(self, name: Name, size: int, but: Container[str]) -> None:
        """Smaller copies are out of date. A larger one may not be: `size` can be of a part."""
        for worker, seen in [*self.holders.get(name, {}).items()]:
            if seen < size and worker not in but:
                self._drop(worker, [name])

    def size_of(self, name: Name, declared: int) -> int:
        return next(reversed(holders.values())) if (holders := self.holders.get(name)) else declared

    def bandwidth(self, route: Route) -> float:
        """A route that has not been measured is taken to be as slow as the slowest that has."""
        if sample := self._samples.get(route):
            return sample[0] / sample[1]
        return min((size / time for size, time in self._samples.values()), default=self._assumed)

    def haul(self, worker: str, inputs: Iterable[Wanted], now: float) -> Haul:
        store, missing, moving, ready = self.stores[worker], 0, 0.0, now
        for each in inputs:
            if each.name in store.held:
                continue
            arrival, given_up = store.coming.get(each.name, (now, -inf))
            if now < given_up:
                ready = max(ready, arrival)
            else:
                missing, moving = missing + each.size, moving + self._seconds(store, each)
        if missing:
            ready = max(ready, max(store.busy_until, now) + moving)
        return Haul(missing, moving, ready - now)

    def expect(self, worker: str, inputs: Iterable[Wanted], now: float) -> None:
        """Record that a worker is about to fetch these, one after another."""
        store = self.stores[worker]
        while store.coming and store.coming[oldest := next(iter(store.coming))][1] <= now:
            del store.coming[oldest]
        for each in inputs:
            if each.name != UNKNOWN and self.haul(worker, [each], now).missing:
                arrival = store.busy_until = max(store.busy_until, now) + self._seconds(store, each)
                store.coming[each.name] = (arrival, 2 * arrival - now + OVERDUE_SECONDS)

    def run_time(self, user: str, name: str) -> float | None:
        """Of a user's latest job of this name."""
        return self._run_times.get((user, name))

    def learn_run_time(self, user: str, name: str, seconds: float) -> None:
        known = self._run_times.pop((user, name), seconds)
        self._run_times[user, name] = seconds + (known - seconds) * _WEIGHT_OF_EARLIER
        if len(self._run_times) > MAX_KINDS_OF_WORK:
            del self._run_times[next(iter(self._run_times))]

    def _seconds(self, store: Store, wanted: Wanted) -> float:
        holders = (self.stores[x].locality for x in self.holders.get(wanted.name, ()))
        route = Route.SERVER
        for holder in holders:
            if (route := min(route, store.locality.route_to(holder))) is Route.HOST:
                break
        return wanted.size / self.bandwidth(route)

    def _learn_bandwidth(self, transfer: Transfer) -> None:
        if transfer.size >= MIN_SAMPLE_BYTES and transfer.seconds > 0:
            size, time = (x * _WEIGHT_OF_EARLIER for x in self._samples.get(transfer.route, (0, 0)))
            self._samples[transfer.route] = (size + transfer.size, time + transfer.seconds)

    def _drop(self, worker: str, names: Iterable[Name]) -> None:
        for name in self.stores[worker].held.intersection(names):
            self.stores[worker].held.remove(name)
            del self.holders[name][worker]
            if not self.holders[name]:
                del self.holders[name]
