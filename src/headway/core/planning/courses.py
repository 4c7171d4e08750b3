"""Charting a lease's course through what is free: where it runs, pauses, goes on, or must go."""

from collections.abc import Callable
from math import inf
from typing import Any

from headway.core.planning.calendar import Calendar, Column, Track
from headway.core.planning.layout import memory_in
from headway.core.planning.leases import Course, Interval, Lease
from headway.core.planning.mapper import View, as_it_is
from headway.core.planning.timeline import Timeline

MIN_SLICE_SECONDS = 1.0
MAX_RUNS = 16
"""After so many slices, a course looks only for room to finish in one."""

Overlay = Callable[[Column], Timeline | None]
"""Gives a second timeline of a column, which a course must fit as well."""


def shortest_slice(suspend_and_resume: float) -> float:
    return max(2 * suspend_and_resume, MIN_SLICE_SECONDS)


class Way:
    """All the timelines that one lease has to pass through. It must not be on them itself."""

    def __init__(
        self, tracks: list[Track], overlay: Overlay | None = None, view: View = as_it_is
    ) -> None:
        self._lines = [(view(track.column), track) for track in tracks]
        if overlay:
            self._lines += [(line, track) for track in tracks if (line := overlay(track.column))]

    def runs_until(self, start: float) -> float:
        stop = inf
        for line, track in self._lines:
            if (until := line.until(max(start, track.start), track.running)) < track.end:
                stop = min(stop, until)
        return stop

    def keeps_through(self, course: Course) -> float:
        """The first time at which what a course holds between its runs is not free.

        Stopped processes need their worker, even where they hold nothing else.
        """
        stop = inf
        for line, track in self._lines:
            kept = track.kept(course.kept_memory)
            if track.column.traits.until < course.end:
                stop = min(stop, track.column.traits.until)
            for start, end in course.gaps():
                if (until := line.until(max(start, track.start), kept)) < min(end, track.end):
                    stop = min(stop, until)
        return stop

    def next_run(self, start: float) -> float:
        """The first time from `start` at which everything is free."""
        while start < inf and self.runs_until(start) == start:
            start = max(
                min(line.earliest(start, 0, track.running), track.end)
                for line, track in self._lines
                if track.start <= start < track.end
            )
        return start

    def slices(
        self, start: float, work: float, overhead: float = 0.0, most: int = MAX_RUNS
    ) -> tuple[list[Interval], bool]:
        """The earliest runs for so much work, and whether they do it all.

        Each run but the last loses `overhead`.
        """
        runs: list[Interval] = []
        while (start := self.next_run(start)) < inf:
            stop = self.runs_until(start)
            if stop >= start + work:
                return [*runs, (start, start + work)], True
            if len(runs) + 1 < most and stop - start >= shortest_slice(overhead):
                runs.append((start, stop))
                work -= stop - start - overhead
            start = stop
        return runs, False

    def memory_to_keep(self, measured: int) -> int:
        """As much of what a lease was seen to use as no other running lease has declared."""
        return min(measured, *(memory_in(line.free[0]) for line, t in self._lines if t.end == inf))


def chart(
    calendar: Calendar,
    lease: Lease,
    now: float,
    *,
    evict: bool,
    overlay: Overlay | None = None,
    last_resort: bool = False,
) -> Course | None:
    """The best course for a lease that is off the calendar, or None if there is none.

    It runs for as long as there is room. Then it pauses if it may and if that is enough, and
    otherwise, with `evict`, it goes. As a `last_resort` it goes even with too little notice.
    """
    if lease.vacated:
        return lease.course
    way, pausing = Way(calendar.tracks(lease), overlay), lease.pausing(now)
    if lease.paused:
        stop, work = -inf, lease.span - lease.ran
    else:
        finish, stop = lease.origin + lease.span, way.runs_until(-inf)
        if pausing or lease.suspended:
            stop = min(stop, lease.course.first_stop if pausing else now)
        elif stop >= finish:
            return Course.unbroken(-inf, finish)
        work = finish - stop
    runs = [(-inf, stop)] if stop > -inf else []
    memory, end = 0, stop
    if lease.pausable or lease.paused or lease.suspended or pausing:
        memory, whole = way.memory_to_keep(lease.measured_memory), False
        if not (lease.suspended or lease.yields_to):
            most = MAX_RUNS if lease.pausable else 1
            later, whole = way.slices(max(stop, now), max(work, MIN_SLICE_SECONDS), most=most)
            runs += later
        course = Course(-inf, runs[-1][1] if whole else inf, tuple(runs), False, memory)
        if (end := way.keeps_through(course)) == inf:
            return course
    if not (last_resort or (evict and end - lease.notice >= now)):
        return None
    return Course(-inf, inf, tuple(runs), True, memory).cut_at(end)


def rechart(
    calendar: Calendar,
    lease: Lease,
    now: float,
    accept: Callable[[Course], object] = lambda _: True,
    *,
    last_resort: bool = False,
    **fields: object,
) -> bool:
    """Give a lease these fields and its best course. If none is accepted, change nothing."""
    if lease.going(now):
        return False
    with calendar.trial() as trial, calendar.lifted(lease):
        calendar.assign(lease, **fields)
        course = chart(calendar, lease, now, evict=lease.evictable, last_resort=last_resort)
        if course and accept(course):
            calendar.assign(lease, course=course)
            trial.kept = True
    return trial.kept


def rechart_no_worse(calendar: Calendar, lease: Lease, now: float, **fields: Any) -> bool:
    old = lease.course
    return rechart(calendar, lease, now, lambda new: not new.worse_than(old), **fields)


def go_ahead(
    calendar: Calendar,
    lease: Lease,
    now: float,
    can_wait: Callable[[Lease], bool],
    helps: Callable[[], bool],
) -> bool:
    """Chart a lease ahead of those that are planned to go on after a pause, if that helps it."""
    waiting = {
        id: other
        for track in calendar.tracks(lease)
        for id, other in track.column.leases.items()
        if other is not lease and other.course.next_run < inf and can_wait(other)
    }.values()
    if not waiting:
        return False
    with calendar.trial() as trial:
        for other in waiting:
            calendar.amend(other, course=other.course.without(other.course.next_run, inf))
        rechart_no_worse(calendar, lease, now)
        trial.kept = helps() and all(rechart_no_worse(calendar, other, now) for other in waiting)
    return trial.kept
