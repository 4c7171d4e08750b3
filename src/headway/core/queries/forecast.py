"""When the tasks of a queue would start, if each ran to its time limit and no new job came."""

from collections.abc import Callable
from math import inf

from headway.core.calendar.overlay import BackfillOverlay
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.reasons.outlook import Unforeseeable
from headway.core.state.group import Group
from headway.core.state.job import Job

# With more tasks ahead of a job, or more of them times workers, its start is not forecast.
MAX_TASKS_FORECAST = 200
MAX_FORECAST_EFFORT = 20_000


class Forecast:
    """Tasks are added in the order of their turns. None is placed until a start is asked for."""

    def __init__(
        self,
        overlay: BackfillOverlay,
        usable: Callable[[Group], list[WorkerTimeline]],
        workers: int,
        now: float,
        backfills: bool,
    ) -> None:
        self._overlay = overlay
        self._usable = usable
        self._now = now
        self._backfills = backfills
        self._most_tasks = min(MAX_TASKS_FORECAST, MAX_FORECAST_EFFORT // max(workers, 1))
        self._tasks = 0
        self._unplaced: list[Group] = []
        """A group for each task."""
        self._not_before = now
        """Without backfilling, no task starts before the one ahead of it."""
        self._has_untimed = False

    @property
    def is_too_long(self) -> bool:
        return self._tasks > self._most_tasks

    def add_job(self, job: Job) -> None:
        """Add the tasks that a job would start now, given room."""
        left = job.startable
        for group in job.ready_groups():
            count = min(group.ready, left)
            if not count or self.is_too_long:
                return
            self.add(group, count)
            left -= count

    def add(self, group: Group, count: int) -> None:
        self._tasks += count
        if not self.is_too_long:
            self._unplaced += [group] * count

    def start_of(self, group: Group, latest_end: float) -> float | Unforeseeable:
        """When one of a group's tasks would start, behind all that have been added."""
        if self.is_too_long:
            return Unforeseeable.TOO_FAR_BACK
        self._place_added()
        usable = self._usable(group)
        start, _ = self._overlay.earliest(group.shape, group.least_span, usable, self._not_before)
        if start <= self._now:  # It has passed over this gap, and waits for room that lasts.
            start, _ = self._overlay.earliest(group.shape, group.span, usable)
        if start < inf and start + group.least_span <= latest_end:
            return start
        leases = (lease for timeline in usable for lease in timeline.leases.values())
        if self._has_untimed or any(lease.time is None for lease in leases):
            return Unforeseeable.NO_TIME_LIMIT
        return Unforeseeable.BOOKING_ENDS if latest_end < inf else Unforeseeable.UNPLANNED

    def _place_added(self) -> None:
        usable = {group: self._usable(group) for group in set(self._unplaced)}
        for group in self._unplaced:
            shape, timelines = group.shape, usable[group]
            start, places = self._overlay.earliest(
                shape, group.least_span, timelines, self._not_before
            )
            self._overlay.reserve_at(start, places, shape, group.span, timelines)
            if group.limit is None:
                self._has_untimed = True
            if not self._backfills and len(timelines) >= shape.fewest_workers:
                self._not_before = start
        self._unplaced.clear()
