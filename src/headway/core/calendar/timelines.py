"""One worker's part of the calendar, and partitions of such parts.

The whole calendar is a partition. So is each active booking: it has timelines of its own, as large
as its reservations, on which the work that was submitted into it is placed. Deadlines are planned
on those timelines even before the booking begins.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Mapping
from math import inf
from typing import Final, NamedTuple

from headway.core.calendar.availability import Availability, Vector
from headway.core.calendar.layout import Layout, cpus_in
from headway.core.calendar.leases import Entry, Lease, Place, Reservation
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.traits import Traits
from headway.core.calendar.vacancies import Vacancies
from headway.model.resources import Offer, Shape


class StartOrder:
    """The ids of jobs' reservations, by when they start."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, int]] = []

    def mark(self, reservation: Reservation, sign: int) -> None:
        """Enter a reservation with a `sign` of 1, or take it off with -1."""
        if not reservation.job:
            return
        entry = (reservation.schedule.start, reservation.id)
        if sign > 0:
            insort(self._entries, entry)
        else:
            del self._entries[bisect_left(self._entries, entry)]

    def first(self, count: int) -> list[int]:
        return [id for _, id in self._entries[:count]]

    def around(self, time: float, count: int) -> list[int]:
        middle = bisect_left(self._entries, (time, 0))
        return [id for _, id in self._entries[max(middle - count, 0) : middle + count]]

    def begun_by(self, time: float) -> list[int]:
        return self.first(bisect_right(self._entries, (time, inf)))


class WorkerTimeline:
    """Only `Calendar` calls the methods that change it."""

    def __init__(
        self, worker: str, name: str, traits: Traits, layout: Layout, booked: Vector = 0
    ) -> None:
        """With `booked`, it belongs to a booking that holds so much of the worker."""
        self.worker: Final = worker
        self.name: Final = name
        self.traits: Final = traits
        self.layout = layout
        self.booked: Final = bool(booked)
        self.capacity = booked or layout.capacity
        self.free = self.idle()
        self.reclaimable = self.idle()
        """What would be free if every lease gave up all that it might be asked to."""
        self._leases: dict[int, Lease] = {}
        self.leases: Final[Mapping[int, Lease]] = self._leases
        self._reservations: dict[int, Reservation] = {}
        self.reservations: Final[Mapping[int, Reservation]] = self._reservations
        self._booked_nodes: dict[int, Reservation] = {}
        self.booked_nodes: Final[Mapping[int, Reservation]] = self._booked_nodes
        """The reservations that belong to bookings."""
        self._start_order = StartOrder()
        self.free_cpus = cpus_in(self.capacity)
        self.version = 0
        """Rises with every change."""

    @property
    def free_now(self) -> Vector:
        return self.free.amounts[0]

    @property
    def running(self) -> int:
        """How many tasks its leases can run at once."""
        return sum(lease.width for lease in self._leases.values())

    def idle(self) -> Availability:
        """What would be free with nothing on it."""
        free = Availability(self.capacity, self.layout.guards)
        if not self.booked:
            free.take(self.traits.until, inf, self.capacity)
        return free

    def takes(self, shape: Shape) -> bool:
        """Whether a new request may be placed here, if it fits."""
        return self.traits.suits(shape) and (self.booked or not self.traits.closed)

    def offers(self, place: Place) -> bool:
        """Whether the worker is large enough for a place, and has its very GPUs."""
        offer, amount_of = self.layout.offer, place.needs.each_gpu.amount_of
        return self.layout.slots(self.capacity, place.needs) > 0 and all(
            gpu.device in offer.gpus and gpu.amount == amount_of(offer.spec_of(gpu.device))
            for gpu in place.devices
        )

    def is_unused(self, gpu: str) -> bool:
        """Whether nothing holds any part of a GPU now."""
        return self.layout.share_in(self.free_now, gpu) == self.layout.share_in(self.capacity, gpu)

    def reservations_at(self, time: float) -> list[Reservation]:
        ids = sorted([*self._booked_nodes, *self._start_order.begun_by(time)])
        begun = (self._reservations[id] for id in ids)
        return [each for each in begun if each.schedule.start <= time < each.schedule.end]

    def first_for_jobs(self, count: int) -> list[Reservation]:
        """The earliest of the reservations that jobs have here."""
        return [self._reservations[id] for id in self._start_order.first(count)]

    def around_for_jobs(self, time: float, count: int) -> list[Reservation]:
        """So many of jobs' reservations here that start before a time, and as many after it."""
        return [self._reservations[id] for id in self._start_order.around(time, count)]

    def held_by(self, entry: Entry) -> Vector:
        """What an entry holds here while it runs."""
        place = self.place_of(entry)
        return self.layout.vector(place.needs, entry.width, place.devices)

    def place_of(self, entry: Entry) -> Place:
        return next(place for place in entry.places if place.worker == self.worker)

    def mark_lease(self, lease: Lease, footprint: "Footprint", sign: int) -> None:
        """Enter a lease with a `sign` of 1, or take it off with -1."""
        footprint.take(self.free, lease.schedule, sign)
        if not lease.evictable and (held := footprint.unyielding(lease)):
            end = min(lease.schedule.end, footprint.end)
            self.reclaimable.take(footprint.start, end, sign * held)
        if sign > 0:
            self._leases[lease.id] = lease
        else:
            del self._leases[lease.id]
        self.version += 1
        self.free_cpus = cpus_in(self.free.amounts[0])

    def mark_reservation(self, reservation: Reservation, footprint: "Footprint", sign: int) -> None:
        """Enter a reservation with a `sign` of 1, or take it off with -1."""
        footprint.take(self.free, reservation.schedule, sign)
        footprint.take(self.reclaimable, reservation.schedule, sign)
        self._start_order.mark(reservation, sign)
        if sign > 0:
            self._reservations[reservation.id] = reservation
            if reservation.booking:
                self._booked_nodes[reservation.id] = reservation
        else:
            del self._reservations[reservation.id]
            self._booked_nodes.pop(reservation.id, None)
        self.version += 1
        self.free_cpus = cpus_in(self.free.amounts[0])

    def resize(self, capacity: Vector) -> None:
        """For a booking's timeline. Whatever it loses must be free throughout."""
        for line in (self.free, self.reclaimable):
            line.take(-inf, inf, self.capacity - capacity)
        self.capacity = capacity
        self.version += 1
        self.free_cpus = cpus_in(self.free.amounts[0])

    def withhold(self, gpus: frozenset[str]) -> None:
        offer = self.layout.offer
        self.layout = Layout(offer, gpus) if gpus else Layout.of(offer)
        self.version += 1

    def enlarge(self, offer: Offer) -> None:
        """New GPUs come last, in fields of their own, so every vector keeps its meaning."""
        withheld = self.layout.withheld
        self.layout = Layout(offer, withheld) if withheld else Layout.of(offer)
        added = 0 if self.booked else self.layout.capacity - self.capacity
        self.capacity += added
        for availability in (self.free, self.reclaimable):
            availability.guards = self.layout.guards
            availability.take(-inf, self.traits.until, -added)
        self.version += 1

    def follow_lifetime(self) -> None:
        """Call it with nothing on the timeline, once the end of the worker's lifetime has moved."""
        self.free = self.idle()
        self.reclaimable = self.idle()


class Footprint(NamedTuple):
    """A stretch of one timeline that an entry passes through, and what it holds there."""

    timeline: WorkerTimeline
    start: float
    end: float
    running: Vector

    def kept(self, memory: int | None) -> Vector:
        """What the entry holds while it is paused."""
        if memory is None:
            return 0
        # Inside a booking, which may have no memory at all, only what is declared counts.
        return self.timeline.layout.kept(self.running, memory if self.end == inf else 0)

    def unyielding(self, lease: Lease) -> Vector:
        """What a lease holds throughout its schedule, unless it is evicted."""
        return self.kept(0) if lease.pausable or lease.schedule.interrupted else self.running

    def take(self, free: Availability, schedule: RunSchedule, sign: int = 1) -> None:
        """Take what a schedule holds of this stretch or, with a `sign` of -1, give it back."""
        _, first, last, while_running = self
        if len(schedule.runs) != 1 or schedule.runs[0] != (schedule.start, schedule.end):
            kept = self.kept(schedule.kept_memory)
            free.take(max(schedule.start, first), min(schedule.end, last), sign * kept)
            while_running -= kept
        for start, end in schedule.runs:
            # These are `max` and `min`, written out since this is the scheduler's hottest line.
            free.take(
                start if start > first else first, end if end < last else last, sign * while_running
            )


class Partition:
    """Timelines on which work can be placed. Only `Calendar` calls the methods that change it."""

    def __init__(self) -> None:
        self._timelines: dict[str, WorkerTimeline] = {}
        self.timelines: Final[Mapping[str, WorkerTimeline]] = self._timelines
        self._open: dict[str, WorkerTimeline] = {}
        self.open: Final[Mapping[str, WorkerTimeline]] = self._open
        """The timelines with a CPU free now: the only ones where anything can start."""
        self.vacancies: Final = Vacancies()
        self.free_cpus = 0

    def add_timeline(self, timeline: WorkerTimeline) -> None:
        self._timelines[timeline.worker] = self._open[timeline.worker] = timeline
        self.vacancies.follow(timeline)
        self.free_cpus += timeline.free_cpus

    def remove_timeline(self, worker: str) -> None:
        timeline = self._timelines.pop(worker)
        assert not (timeline.leases or timeline.reservations)
        del self._open[worker]
        self.vacancies.remove(timeline)
        self.free_cpus -= timeline.free_cpus

    def recount(self, timeline: WorkerTimeline, free_cpus_before: int) -> None:
        self.free_cpus += timeline.free_cpus - free_cpus_before
        self.vacancies.follow(timeline)
        if timeline.free_cpus:
            self._open[timeline.worker] = timeline
        else:
            self._open.pop(timeline.worker, None)
