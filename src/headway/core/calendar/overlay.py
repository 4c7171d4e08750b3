"""Backfill reservations for jobs that cannot start yet, drawn over the calendar for one pass.

A job gets a reservation at the earliest time that it fits, and whatever comes after it may start
only where that reservation is left whole. Two things are added to plain backfilling:

- Some running leases are *yielding*: lanes of later jobs, whose tasks are short and whose queues
  can be recalled, and tasks that were started on condition of giving way. Reservations are placed
  as if those had yielded, and each of them must then fit around the reservations like a newcomer.
- Behind tasks without a time limit there is no earliest time. The job then *claims* as much of its
  needs as is free, and the claim grows with each task that ends until the job can start.
"""

from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest
from math import inf
from typing import NamedTuple

from headway.core.calendar import packing
from headway.core.calendar.availability import Availability, Vector, lesser
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Move, Places
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import WorkerTimeline
from headway.model.resources import Needs, Shape

CLAIM_AHEAD_SECONDS = 3600.0
"""A claim begins this far ahead, so tasks with a shorter limit can use what it has gathered."""


class BackfillReservation(NamedTuple):
    start: float
    """Infinite where it is not known."""
    end: float = inf
    places: Places = ()


class BackfillOverlay:
    def __init__(
        self,
        calendar: Calendar,
        timelines: Mapping[str, WorkerTimeline],
        now: float,
        yielding: Mapping[int, Lease],
    ) -> None:
        """`yielding` has the leases that have yet to be fitted around the reservations."""
        self._calendar = calendar
        self._timelines = timelines
        self._now = now
        self._yielding = yielding
        self._lines: dict[WorkerTimeline, Availability] = {}
        self._withheld: dict[WorkerTimeline, float] = {}
        self.version = 0
        """Rises whenever anything is drawn or recorded."""

    def left_of(self, timeline: WorkerTimeline) -> Availability | None:
        return self._lines.get(timeline)

    def free_until(self, timeline: WorkerTimeline, end: float) -> Vector:
        """What a lease that starts now can have without touching any reservation."""
        free = timeline.free.least(-inf, max(end, self._withheld.get(timeline, end)))
        if line := self._lines.get(timeline):
            return lesser(free, line.least(-inf, end), line.guards)
        return free

    def unclaimed(self, timeline: WorkerTimeline) -> Availability:
        """What is free, and is neither reserved nor to be had only by making a lease yield."""
        line = self._lines.get(timeline)
        if line is None:
            return timeline.free
        for id in sorted(self._yielding.keys() & timeline.leases.keys()):
            lease, line = self._yielding[id], line.copy()
            line.take_up_to(-inf, lease.schedule.end, timeline.held_by(lease))
        return line

    def follow(self, moves: Iterable[Move], sign: int = 1) -> None:
        """Record that bookings have moved or, with a `sign` of -1, that this was undone."""
        self.version += 1
        for node, new in moves:
            for place, taken in ((node.places[0], -sign), (new, sign)):
                timeline = self._timelines[place.worker]
                if line := self._lines.get(timeline):
                    amounts = timeline.layout.vector(place.needs, 1, place.devices)
                    line.take(node.schedule.start, node.schedule.end, taken * amounts)

    def lift(self, lease: Lease) -> None:
        """Forget a yielding lease altogether, to fit it in afresh."""
        self.admit(lease, yielded(lease), -1)

    def admit(self, lease: Lease, schedule: RunSchedule, sign: int = 1) -> None:
        """Record a schedule that was fitted around the reservations."""
        self.version += 1
        if self._lines:
            for footprint in self._calendar.footprints(lease):
                if line := self._lines.get(footprint.timeline):
                    footprint.take(line, schedule, sign)

    def earliest(
        self,
        shape: Shape,
        least: float,
        timelines: Sequence[WorkerTimeline],
        not_before: float = -inf,
    ) -> tuple[float, Places]:
        if not_before == inf:
            return inf, ()
        return packing.earliest(self._view, timelines, shape, max(self._now, not_before), least)

    def reserve(
        self, shape: Shape, span: float, least: float, timelines: Sequence[WorkerTimeline]
    ) -> BackfillReservation:
        """Reserve room for one task where it can first run for at least `least` seconds."""
        return self.reserve_at(*self.earliest(shape, least, timelines), shape, span, timelines)

    def reserve_at(
        self,
        start: float,
        places: Places,
        shape: Shape,
        span: float,
        timelines: Sequence[WorkerTimeline],
    ) -> BackfillReservation:
        """Reserve what `earliest` has found."""
        if start == inf:
            self._claim_nearest(shape, timelines)
            return BackfillReservation(inf)
        parts = self._parts(places)
        end = min(start + span, *(line.until(start, amounts) for line, amounts in parts))
        reservation = BackfillReservation(start, end, places)
        self._mark(reservation, 1)
        for place in places:
            # Tasks without a limit may end long before the promise that would cut them.
            timeline = self._timelines[place.worker]
            if any(x.time is None and x.schedule.interrupted for x in timeline.leases.values()):
                self.claim(timeline, place.needs, start)
        return reservation

    def restore(self, reservation: BackfillReservation) -> bool:
        """Enter a reservation of an earlier pass, if it is still ahead and still fits."""
        if not self._now <= reservation.start < inf:
            return False
        if any(place.worker not in self._timelines for place in reservation.places):
            return False
        fits = all(
            line.until(reservation.start, amounts) >= reservation.end
            for line, amounts in self._parts(reservation.places)
        )
        if fits:
            self._mark(reservation, 1)
        return fits

    def release(self, reservation: BackfillReservation) -> None:
        self._mark(reservation, -1)

    def _mark(self, reservation: BackfillReservation, sign: int) -> None:
        self.version += 1
        for line, amounts in self._parts(reservation.places):
            line.take(reservation.start, reservation.end, sign * amounts)

    def _parts(self, places: Places) -> list[tuple[Availability, Vector]]:
        timelines = [self._timelines[place.worker] for place in places]
        return [
            (self._own(timeline), timeline.layout.vector(place.needs, 1, place.devices))
            for timeline, place in zip(timelines, places, strict=True)
        ]

    def _view(self, timeline: WorkerTimeline) -> Availability:
        if timeline in self._lines or not self._yielding.keys().isdisjoint(timeline.leases):
            return self._own(timeline)
        return timeline.free

    def _own(self, timeline: WorkerTimeline) -> Availability:
        if (line := self._lines.get(timeline)) is None:
            line = self._lines[timeline] = timeline.free.copy()
            for id in self._yielding.keys() & timeline.leases.keys():
                lease = self._yielding[id]
                for footprint in self._calendar.footprints(lease):
                    if footprint.timeline is timeline:
                        footprint.take(line, lease.schedule, -1)
                        footprint.take(line, yielded(lease))
        return line

    def _claim_nearest(self, shape: Shape, timelines: Sequence[WorkerTimeline]) -> None:
        """Claim on the workers that lack least, which keeps a claim where it has been growing."""
        needs = packing.largest_first(shape)[0][0]

        def lacking(timeline: WorkerTimeline) -> float:
            sized = timeline.layout.sized(needs)
            free = timeline.layout.room(self._view(timeline).amounts[-1], sized.each_gpu)
            wanted = sized.amounts().items()
            return sum(max(1 - free.get(kind, 0) / amount, 0) for kind, amount in wanted)

        able = (
            timeline for timeline in timelines if timeline.layout.slots(timeline.capacity, needs)
        )
        for timeline in nsmallest(shape.count, able, key=lacking):
            self.claim(timeline, needs, inf)

    def withhold(self, timeline: WorkerTimeline, until: float) -> None:
        """Let nothing start on a worker in room that is not free until this time."""
        self.version += 1
        self._withheld[timeline] = max(until, self._withheld.get(timeline, until))

    def claim(self, timeline: WorkerTimeline, needs: Needs, end: float) -> None:
        """Keep as much of these needs as is free, until `end`."""
        self.version += 1
        line, start = self._own(timeline), self._now + CLAIM_AHEAD_SECONDS
        while start < end:
            stop = min(line.next_change(start), end)
            line.take(start, stop, timeline.layout.claim(line.least(start, start), needs))
            start = stop


def yielded(lease: Lease) -> RunSchedule:
    """What a yielding lease would hold once it had given way."""
    if lease.yields_to and lease.pausable:
        return RunSchedule(-inf, lease.schedule.end, ())
    return RunSchedule(-inf, -inf, ())
