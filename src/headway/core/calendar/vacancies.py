"""A partition's open timelines, grouped by what is free on them now.

In a large cluster, most workers are as full as many others. A search for room asks about each such
group once, so it does not grow with the number of workers that have free CPUs and no free GPU.
"""

from collections.abc import Collection, Iterable
from itertools import count
from typing import TYPE_CHECKING

from headway.core.calendar.availability import Vector
from headway.core.calendar.layout import Layout

if TYPE_CHECKING:
    from headway.core.calendar.timelines import WorkerTimeline

_State = tuple[Layout, Vector, Vector]
"""A timeline's layout, its capacity, and what is free now."""


class Vacancies:
    def __init__(self) -> None:
        self._numbers = count()
        self._opened: dict[WorkerTimeline, int] = {}
        """The order in which they opened."""
        self._alike: dict[_State, dict[WorkerTimeline, None]] = {}
        self._states: dict[WorkerTimeline, _State] = {}
        self._changed: dict[WorkerTimeline, None] = {}
        """They are regrouped only on demand, since planning changes a timeline many times over."""

    def follow(self, timeline: "WorkerTimeline") -> None:
        """Call it whenever a timeline is new, or its layout or what it has free has changed."""
        if not timeline.free_cpus:
            self.remove(timeline)
            return
        if timeline not in self._opened:
            self._opened[timeline] = next(self._numbers)
        self._changed[timeline] = None

    def remove(self, timeline: "WorkerTimeline") -> None:
        self._opened.pop(timeline, None)
        self._changed.pop(timeline, None)
        self._leave_group(timeline)

    def groups(self) -> Collection[Collection["WorkerTimeline"]]:
        """The groups of equally full timelines, valid until the calendar changes."""
        for timeline in self._changed:
            self._leave_group(timeline)
            state = (timeline.layout, timeline.capacity, timeline.free_now)
            self._states[timeline] = state
            self._alike.setdefault(state, {})[timeline] = None
        self._changed.clear()
        return self._alike.values()

    def in_order(self, timelines: Iterable["WorkerTimeline"]) -> list["WorkerTimeline"]:
        """In the order of `Partition.open`."""
        return sorted(timelines, key=self._opened.__getitem__)

    def check(self, expected: Collection["WorkerTimeline"]) -> None:
        """Raise AssertionError unless it has just these, in this order, and each in its group."""
        assert self.in_order(x for group in self.groups() for x in group) == [*expected]
        assert all(self._states[x] == (x.layout, x.capacity, x.free_now) for x in expected)

    def _leave_group(self, timeline: "WorkerTimeline") -> None:
        if state := self._states.pop(timeline, None):
            del self._alike[state][timeline]
            if not self._alike[state]:
                del self._alike[state]
