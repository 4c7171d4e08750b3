"""The best schedule for one lease in what is free: when it runs, pauses, goes on, or must go."""

from collections.abc import Callable
from math import inf
from typing import Unpack

from headway.core.calendar.availability import Availability
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import memory_in
from headway.core.calendar.leases import Lease, LeaseChanges
from headway.core.calendar.packing import View, as_free
from headway.core.calendar.schedules import MIN_SLICE_SECONDS, Interval, RunSchedule, shortest_slice
from headway.core.calendar.timelines import Footprint, WorkerTimeline

MAX_RUNS = 16
"""After so many slices, a schedule looks only for room to finish in one."""

Overlay = Callable[[WorkerTimeline], Availability | None]
"""Gives what backfill reservations leave of a timeline, which a schedule must fit as well."""


class FreeSpace:
    """What is free on all the timelines of one lease, which must not be on them itself."""

    def __init__(
        self, footprints: list[Footprint], overlay: Overlay | None = None, view: View = as_free
    ) -> None:
        self._lines = [(view(footprint.timeline), footprint) for footprint in footprints]
        if overlay:
            self._lines += [
                (line, footprint)
                for footprint in footprints
                if (line := overlay(footprint.timeline))
            ]

    def runs_until(self, start: float) -> float:
        stop = inf
        for line, footprint in self._lines:
            until = line.until(max(start, footprint.start), footprint.running)
            if until < footprint.end:
                stop = min(stop, until)
        return stop

    def keeps_through(self, schedule: RunSchedule) -> float:
        """The first time at which what a schedule holds between its runs is not free.

        Stopped processes need their worker, even where they hold nothing else.
        """
        stop = inf
        for line, footprint in self._lines:
            kept = footprint.kept(schedule.kept_memory)
            if footprint.timeline.traits.until < schedule.end:
                stop = min(stop, footprint.timeline.traits.until)
            for start, end in schedule.gaps():
                until = line.until(max(start, footprint.start), kept)
                if until < min(end, footprint.end):
                    stop = min(stop, until)
        return stop

    def next_run(self, start: float) -> float:
        """The first time from `start` at which everything is free."""
        while start < inf and self.runs_until(start) == start:
            start = max(
                min(line.earliest(start, 0, footprint.running), footprint.end)
                for line, footprint in self._lines
                if footprint.start <= start < footprint.end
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
            start = stop if len(runs) + 1 < most else self._skip_gaps(stop, work)
        return runs, False

    def _skip_gaps(self, start: float, work: float) -> float:
        """A time before which no run from `start` could do all of this work."""
        for line, footprint in self._lines:
            if footprint.start <= start < footprint.end == inf:
                start = line.earliest(start, work, footprint.running)
        return start

    def memory_to_keep(self, measured: int) -> int:
        """As much of what a lease was seen to use as no other running lease has declared."""
        lines = (line for line, footprint in self._lines if footprint.end == inf)
        return min(measured, *(memory_in(line.amounts[0]) for line in lines))


def best_schedule(
    calendar: Calendar,
    lease: Lease,
    now: float,
    *,
    evict: bool,
    overlay: Overlay | None = None,
    last_resort: bool = False,
) -> RunSchedule | None:
    """The best schedule for a lease that is off the calendar, or None if there is none.

    It runs for as long as there is room. Then it pauses if it may and if that is enough, and
    otherwise, with `evict`, it goes. As a `last_resort` it goes even with too little notice.
    """
    if lease.vacated:
        return lease.schedule
    space = FreeSpace(calendar.footprints(lease), overlay)
    pausing = lease.is_pausing(now)
    if lease.paused:
        stop = -inf
        work_left = lease.span - lease.ran
    else:
        finish = lease.origin + lease.span
        stop = min(space.runs_until(-inf), lease.quick_until)
        if pausing:
            stop = min(stop, lease.schedule.first_stop)
        elif lease.paused_by_user:
            stop = min(stop, now)
        elif stop >= finish:
            return RunSchedule.continuous(-inf, finish)
        work_left = finish - stop

    runs = ((-inf, stop),) if stop > -inf else ()
    schedule = RunSchedule(start=-inf, end=inf, runs=runs)
    must_go_by = stop
    if lease.pausable or lease.paused or lease.paused_by_user or pausing:
        schedule = _with_pause(space, lease, runs, max(stop, now), work_left)
        if (must_go_by := space.keeps_through(schedule)) == inf:
            return schedule
    if last_resort or (evict and must_go_by - lease.notice >= now):
        return schedule.evicting_by(must_go_by, lease.notice, now)
    return None


def _with_pause(
    space: FreeSpace, lease: Lease, before: tuple[Interval, ...], pause: float, work_left: float
) -> RunSchedule:
    """The runs before a pause, and then the earliest ones in which the work could be finished."""
    later: list[Interval] = []
    finishes = False
    if not (lease.paused_by_user or lease.yields_to or lease.is_newcomer):
        most = MAX_RUNS if lease.pausable else 1
        later, finishes = space.slices(pause, max(work_left, MIN_SLICE_SECONDS), most=most)
    return RunSchedule(
        start=-inf,
        end=later[-1][1] if finishes else inf,
        runs=(*before, *later),
        kept_memory=space.memory_to_keep(lease.measured_memory),
    )


def replan(
    calendar: Calendar,
    lease: Lease,
    now: float,
    accept: Callable[[RunSchedule], object] = lambda _: True,
    *,
    last_resort: bool = False,
    **fields: Unpack[LeaseChanges],
) -> bool:
    """Give a lease these fields and its best schedule. If none is accepted, change nothing."""
    if lease.is_being_evicted(now):
        return False
    with calendar.trial() as trial, calendar.lifted(lease):
        calendar.assign(lease, **fields)
        schedule = best_schedule(
            calendar, lease, now, evict=lease.evictable, last_resort=last_resort
        )
        if schedule and accept(schedule):
            calendar.assign(lease, schedule=schedule)
            trial.keep_if(True)
    return trial.kept


def replan_no_worse(
    calendar: Calendar, lease: Lease, now: float, **fields: Unpack[LeaseChanges]
) -> bool:
    old = lease.schedule
    return replan(calendar, lease, now, lambda new: not new.worse_than(old), **fields)


def go_ahead(
    calendar: Calendar,
    lease: Lease,
    now: float,
    can_wait: Callable[[Lease], bool],
    helps: Callable[[], bool],
) -> bool:
    """Plan a lease ahead of those that are planned to go on after a pause, if that helps it."""
    waiting = {
        id: other
        for footprint in calendar.footprints(lease)
        for id, other in footprint.timeline.leases.items()
        if other is not lease and other.schedule.next_run < inf and can_wait(other)
    }.values()
    if not waiting:
        return False
    with calendar.trial() as trial:
        for other in waiting:
            calendar.amend(other, schedule=other.schedule.without(other.schedule.next_run, inf))
        replan_no_worse(calendar, lease, now)
        trial.keep_if(helps() and all(replan_no_worse(calendar, other, now) for other in waiting))
    return trial.kept
