"""What the scheduler believes about data: who has what, how fast it moves, and how long work takes.

All of it is only advice. A worker checks each input against its source when it stages a task, so a
wrong belief costs time, and never a wrong file. None of it is stored.
"""

from collections.abc import Container, Iterable, Mapping
from math import inf
from typing import NamedTuple

from headway.model.files import UNKNOWN, Locality, Name, Route
from headway.model.messages import InventoryUpdate, Transfer

MIN_SAMPLE_BYTES = 1 << 20
"""The time of a smaller transfer says more about latency than about bandwidth."""
MAX_KINDS_OF_WORK = 1000
OVERDUE_SECONDS = 10.0
"""A file is no longer expected on a worker once it is this late and has had twice its time."""
_WEIGHT_OF_EARLIER = 0.7


class TaskInput(NamedTuple):
    name: Name
    size: int
    rooted: bool


class TransferEstimate(NamedTuple):
    """What it would take to have a task's inputs on one worker."""

    missing: int = 0
    """The bytes that are neither there nor on their way."""
    moving: float = 0.0
    """How long those take."""
    ready_in: float = 0.0
    """When all would be there, behind what is on its way already."""


class _Cache:
    def __init__(self, locality: Locality, bytes_fetched: int) -> None:
        self.locality = locality
        self.bytes_fetched = bytes_fetched
        self.held: set[Name] = set()
        self.coming: dict[Name, tuple[float, float]] = {}
        """When each file should arrive, and when it is given up."""
        self.busy_until = -inf
        self.last_turn = 0


class Replicas:
    def __init__(self, assumed_bandwidth: float) -> None:
        self.bytes_moved = 0
        self._caches: dict[str, _Cache] = {}
        self._holders: dict[Name, dict[str, int]] = {}
        self._turns = 0
        self._assumed_bandwidth = assumed_bandwidth
        self._samples: dict[Route, tuple[float, float]] = {}
        self._run_times: dict[tuple[str, str], float] = {}

    def holders_of(self, name: Name) -> Mapping[str, int]:
        """The workers that have a file, each with the size that it saw."""
        return self._holders.get(name, {})

    def size_of(self, name: Name, declared: int) -> int:
        holders = self._holders.get(name)
        return next(reversed(holders.values())) if holders else declared

    def bytes_fetched_by(self, worker: str) -> int:
        return self._caches[worker].bytes_fetched

    def last_turn_of(self, worker: str) -> int:
        """Greater for a worker that was given a task with inputs more lately."""
        return self._caches[worker].last_turn

    def run_time(self, user: str, name: str) -> float | None:
        """How long the tasks of a user's latest jobs of this name took."""
        return self._run_times.get((user, name))

    def bandwidth(self, route: Route) -> float:
        """A route that has not been measured is taken to be as slow as the slowest that has."""
        if sample := self._samples.get(route):
            return sample[0] / sample[1]
        measured = (size / seconds for size, seconds in self._samples.values())
        return min(measured, default=self._assumed_bandwidth)

    def estimate(self, worker: str, inputs: Iterable[TaskInput], now: float) -> TransferEstimate:
        cache = self._caches[worker]
        missing = 0
        moving = 0.0
        ready = now
        for each in inputs:
            if each.name in cache.held:
                continue
            arrival, given_up = cache.coming.get(each.name, (now, -inf))
            if now < given_up:
                ready = max(ready, arrival)
            else:
                missing += each.size
                moving += self._seconds(cache, each)
        if missing:
            ready = max(ready, max(cache.busy_until, now) + moving)
        return TransferEstimate(missing, moving, ready - now)

    def reset(self, worker: str, locality: Locality, bytes_fetched: int = 0) -> None:
        self.forget(worker)
        self._caches[worker] = _Cache(locality, bytes_fetched)

    def forget(self, worker: str) -> None:
        if cache := self._caches.get(worker):
            self._drop(worker, [*cache.held])
            del self._caches[worker]

    def on_inventory(self, worker: str, update: InventoryUpdate) -> None:
        cache = self._caches[worker]
        for name, size in update.gained.items():
            if update.made:
                for other in [*self.holders_of(name)]:
                    self._drop(other, [name])
            self._holders.setdefault(name, {})[worker] = size
            cache.held.add(name)
            cache.coming.pop(name, None)
        self._drop(worker, update.lost)
        if not cache.coming:
            cache.busy_until = -inf
        for transfer in update.transfers:
            cache.bytes_fetched += transfer.size
            self.bytes_moved += transfer.size
            self._learn_bandwidth(transfer)

    def drop_smaller(self, name: Name, size: int, but: Container[str]) -> None:
        """Smaller copies are out of date. A larger one may not be: `size` can be of a part."""
        for worker, seen in [*self.holders_of(name).items()]:
            if seen < size and worker not in but:
                self._drop(worker, [name])

    def expect(self, worker: str, inputs: Iterable[TaskInput], now: float) -> None:
        """Record that a worker is about to fetch these, one after another."""
        cache = self._caches[worker]
        while cache.coming and cache.coming[oldest := next(iter(cache.coming))][1] <= now:
            del cache.coming[oldest]
        for each in inputs:
            if each.name != UNKNOWN and self.estimate(worker, [each], now).missing:
                arrival = cache.busy_until = max(cache.busy_until, now) + self._seconds(cache, each)
                cache.coming[each.name] = (arrival, 2 * arrival - now + OVERDUE_SECONDS)

    def record_turn(self, workers: Iterable[str]) -> None:
        self._turns += 1
        for worker in workers:
            self._caches[worker].last_turn = self._turns

    def record_run_time(self, user: str, name: str, seconds: float) -> None:
        known = self._run_times.pop((user, name), seconds)
        self._run_times[user, name] = seconds + (known - seconds) * _WEIGHT_OF_EARLIER
        if len(self._run_times) > MAX_KINDS_OF_WORK:
            del self._run_times[next(iter(self._run_times))]

    def forget_transfers(self) -> None:
        """For when the clock is stepped: their times of arrival then mean nothing."""
        for cache in self._caches.values():
            cache.coming.clear()
            cache.busy_until = -inf

    def check_invariants(self, workers: Iterable[str]) -> None:
        assert self._caches.keys() == set(workers)
        held = {(name, worker) for worker, cache in self._caches.items() for name in cache.held}
        assert held == {(name, x) for name, holders in self._holders.items() for x in holders}

    def _seconds(self, cache: _Cache, wanted: TaskInput) -> float:
        route = Route.SERVER
        for holder in self.holders_of(wanted.name):
            route = min(route, cache.locality.route_to(self._caches[holder].locality))
            if route is Route.HOST:
                break
        return wanted.size / self.bandwidth(route)

    def _learn_bandwidth(self, transfer: Transfer) -> None:
        if transfer.size >= MIN_SAMPLE_BYTES and transfer.seconds > 0:
            size, time = (x * _WEIGHT_OF_EARLIER for x in self._samples.get(transfer.route, (0, 0)))
            self._samples[transfer.route] = (size + transfer.size, time + transfer.seconds)

    def _drop(self, worker: str, names: Iterable[Name]) -> None:
        held = self._caches[worker].held
        for name in held.intersection(names):
            held.remove(name)
            del self._holders[name][worker]
            if not self._holders[name]:
                del self._holders[name]
