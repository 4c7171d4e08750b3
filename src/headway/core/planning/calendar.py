"""Every worker's leases over time. It alone says what is free.

A lease that has begun is entered from the beginning of time, and "free from now" is asked from
there too. So a lease that outlasts its end goes on counting until its worker reports it gone, and
nothing has to be trimmed as time passes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from headway.core.planning.layout import CPUS, Layout
from headway.core.planning.leases import Lease
from headway.core.planning.timeline import Timeline, Vector
from headway.model.resources import Offer


class Column:
    """One worker's part of the calendar."""

    __slots__ = ("layout", "leases", "timeline", "worker")

    def __init__(self, worker: str, offer: Offer) -> None:
        self.worker = worker
        self.layout = Layout(offer)
        self.timeline = Timeline(self.layout.capacity)
        self.leases: dict[int, Lease] = {}

    def held_by(self, lease: Lease) -> Vector:
        return self.layout.vector(*lease.holding(), lease.gpus)

    def free_until(self, end: float) -> Vector:
        return self.timeline.least(-inf, end)

    @property
    def free_now(self) -> Vector:
        return self.timeline.free[0]


class Calendar:
    def __init__(self) -> None:
        self.columns: dict[str, Column] = {}
        self.leases: dict[int, Lease] = {}
        self.open: dict[str, Column] = {}
        """The columns with a CPU free now: the only ones where anything can start."""

    def add_worker(self, worker: str, offer: Offer) -> None:
        self.columns[worker] = self.open[worker] = Column(worker, offer)

    def remove_worker(self, worker: str) -> None:
        assert not self.columns[worker].leases
        del self.columns[worker], self.open[worker]

    def add(self, lease: Lease) -> None:
        column = self.columns[lease.worker]
        self.leases[lease.id] = column.leases[lease.id] = lease
        self._enter(column, lease)

    def remove(self, lease: Lease) -> None:
        column = self.columns[lease.worker]
        del self.leases[lease.id], column.leases[lease.id]
        self._erase(column, lease)

    @contextmanager
    def changing(self, lease: Lease) -> Iterator[Column]:
        """Lift a lease off the calendar, to see what is free without it and to change it."""
        column = self.columns[lease.worker]
        self._erase(column, lease)
        yield column
        self._enter(column, lease)

    def _enter(self, column: Column, lease: Lease) -> None:
        column.timeline.take(-inf, lease.end, column.held_by(lease))
        if not column.free_now[CPUS]:
            self.open.pop(column.worker, None)

    def _erase(self, column: Column, lease: Lease) -> None:
        column.timeline.give(-inf, lease.end, column.held_by(lease))
        if column.free_now[CPUS]:
            self.open[column.worker] = column
