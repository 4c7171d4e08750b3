"""Finding room for a booking: at the time that was asked for, or at the earliest."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, inf

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Places
from headway.core.calendar.preemption import Exactly
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.promises.obstacles import RETYPING_SECONDS, rounded_up
from headway.core.promises.planner import Planner
from headway.model.bookings import BookingSpec
from headway.model.resources import Shape

MAX_STARTS_TRIED = 40
MAX_SEARCH_EFFORT = 40_000


def preferring_usable(
    shape: Shape, spec: BookingSpec, timelines: Sequence[WorkerTimeline]
) -> Shape:
    """Unless its owner has favourites, a booking prefers the workers that their jobs can run on."""
    owners = spec.owners_shape
    usable = tuple(timeline.name for timeline in timelines if not timeline.traits.bars(owners))
    if shape.prefer or len(usable) == len(timelines):
        return shape
    return replace(shape, prefer=usable)


@dataclass(frozen=True)
class BookingSearch:
    now: float
    calendar: Calendar
    planner: Planner
    booking: int
    """The id that the booking will have."""
    shape: Shape
    timelines: Sequence[WorkerTimeline]
    preferred: Places = ()
    """The workers and GPUs that it takes if they are free."""
    is_fixed: bool = False
    """Whether no others will do."""

    def release(self) -> None:
        """Take whatever the booking holds already off the calendar, with what is planned in it."""
        planned = self.calendar.reservations_in(self.booking)
        for reservation in (*planned, *self.calendar.reservations_of_booking(self.booking)):
            self.calendar.release(reservation)

    def reserve(self, planner: Planner, start: float, end: float) -> bool:
        schedule = RunSchedule.continuous(start, end)

        def enter(places: Places) -> None:
            for place in places:
                self.calendar.reserve((place,), schedule, booking=self.booking)

        if self.is_fixed:
            exactly = Exactly(self.calendar, self.preferred)
            return self._may_have_preferred() and planner.reserve(exactly, start, end, enter)
        if self.preferred and self._first_preferred(packing.as_free, start, end - start) == start:
            enter(self.preferred)
            return True
        request = planner.preemptor.anywhere(self.shape, self.timelines)
        return planner.reserve(request, start, end, enter)

    def earliest(self, start: float, length: float, *, rounded: bool = False) -> float | None:
        """The first start from this one that would be accepted. `rounded` is for offering it."""
        first = self._earliest_without_moves(start, length, rounded)
        before = inf if first is None else first
        for sooner, places in self.planner.starts_with_moves(
            self.shape, self.timelines, start, length, before
        ):
            if rounded:
                sooner = self._to_offer(sooner, places)
            if sooner < before and self._would_fit(sooner, sooner + length):
                return sooner
        return first

    def _earliest_without_moves(self, start: float, length: float, rounded: bool) -> float | None:
        preemptor = self.planner.preemptor
        preemptor.reset_effort()
        for _ in range(MAX_STARTS_TRIED):
            start, places = self._first_room(preemptor.best_case, start, length)
            if start == inf:
                break
            if rounded:
                start = self._to_offer(start, places)
            if self._would_fit(start, start + length):
                return start
            start = min(self.calendar.timelines[x.worker].free.next_change(start) for x in places)
            if start == inf or preemptor.effort > MAX_SEARCH_EFFORT:
                break
        # What is free without any preemption is sure to work.
        start, _ = self._first_room(packing.as_free, self.now, length)
        return start if start < inf else None

    def earliest_until(self, end: float) -> float:
        """The first start, to the second, from which there is room until `end`. Else now."""
        if self._would_fit(self.now, end):
            return self.now
        starts = range(floor(self.now) + 1, ceil(end))
        first = bisect_left(starts, True, key=lambda start: self._would_fit(start, end))
        return float(starts[first]) if first < len(starts) else self.now

    def _first_room(self, view: packing.View, start: float, length: float) -> tuple[float, Places]:
        if self.is_fixed:
            return self._first_preferred(view, start, length), self.preferred
        return packing.earliest(view, self.timelines, self.shape, start, length)

    def _first_preferred(self, view: packing.View, start: float, length: float) -> float:
        """When all the preferred places first have room at once, or infinity."""
        if not self._may_have_preferred():
            return inf
        tried = -inf
        while tried < start < inf:
            tried = start
            for place in self.preferred:
                timeline = self.calendar.timelines[place.worker]
                wanted = timeline.layout.vector(place.needs, 1, place.devices)
                start = max(start, view(timeline).earliest(tried, length, wanted))
        return start

    def _may_have_preferred(self) -> bool:
        timelines = self.calendar.timelines
        return all(timelines[x.worker].layout.withheld.isdisjoint(x.gpus) for x in self.preferred)

    def _to_offer(self, start: float, places: Places) -> float:
        """A victim's notice will count from when the request has been typed again."""
        for place in places:
            for lease in self.calendar.timelines[place.worker].leases.values():
                if lease.evictable and lease.schedule.end > start:
                    start = max(start, self.now + RETYPING_SECONDS + lease.notice)
        return rounded_up(start, self.now)

    def _would_fit(self, start: float, end: float) -> bool:
        with self.calendar.trial():
            return self.reserve(self.planner, start, end)
