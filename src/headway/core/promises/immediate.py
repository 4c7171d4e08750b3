"""Room for a job's tasks at once, or a refusal. Once started, they are ordinary work."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Place, Places
from headway.core.calendar.schedules import RunSchedule, shortest_slice
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.eligibility import Eligibility
from headway.core.promises.admission import check_few_groups
from headway.core.promises.obstacles import Obstacles, rounded_up
from headway.core.promises.planner import Planner, Planning
from headway.core.promises.rearranging import Rearranger
from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.model.resources import Shape

MAX_DELAY_SECONDS = 120.0
"""A start still counts as now if it waits this long for the grace time of what it displaces."""
_MAX_TIMES_TRIED = 4


class _Part(NamedTuple):
    """So many tasks of one group, and where they could run."""

    group: Group
    tasks: int
    timelines: list[WorkerTimeline]


@dataclass(frozen=True)
class ImmediateAdmission:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    eligibility: Eligibility
    planning: Planning
    obstacles: Obstacles

    def admit(self, job: Job) -> None:
        now = self.clock.now
        if others := self.jobs.awaited_by(job):
            raise RefusalError(refusals.NowAwaitsDependency(others[0].id))
        check_few_groups(job, self.calendar)
        parts = self._parts(job)
        planner = self.planning.planner(force=job.spec.force)
        reserve = partial(self._reserve_now, planner, parts)
        if Rearranger(self.planning, planner).attempt(reserve, (now, now)):
            return

        shape, timelines = _all_at_once(parts), _timelines_of(parts)
        if not packing.pack(shape, ((timeline, timeline.capacity) for timeline in timelines)):
            raise RefusalError(refusals.TooManyForNow(sum(part.tasks for part in parts)))
        length = max(x.group.least_span if x.group.limit is None else x.group.span for x in parts)
        obstacle = self.obstacles.needs_force(
            lambda forced: self._reserve_now(forced, parts)
        ) or self.obstacles.find(planner, shape, parts[0].timelines, now, now + length)
        earliest = self._earliest(planner, parts, length)
        raise RefusalError(refusals.CannotStartNow(obstacle, earliest))

    def _parts(self, job: Job) -> list[_Part]:
        """The tasks that must start: all, or the first so many. The largest come first."""
        parts = []
        for group, tasks in job.groups_of_first(min(len(job.tasks), job.most_parallel)).items():
            if not (timelines := self.eligibility.usable(group.shape)):
                nowhere = self.eligibility.why_nowhere(group.shape)
                raise RefusalError(refusals.NoWorkerToPromise("now", nowhere))
            parts.append(_Part(group, tasks, timelines))
        return sorted(parts, key=lambda part: part.group.size, reverse=True)

    def _earliest(self, planner: Planner, parts: list[_Part], length: float) -> float | None:
        now, timelines = self.clock.now, _timelines_of(parts)
        for view in (planner.preemptor.best_case, packing.as_free):
            start, _ = packing.earliest(view, timelines, _all_at_once(parts), now, length)
            if now < (start := rounded_up(start, now)) < inf:
                with self.calendar.trial():
                    if self._reserve(planner, parts, start, start + length):
                        return start
        return None

    def _reserve_now(self, planner: Planner, parts: list[_Part]) -> bool:
        """At once or, failing that, as soon as what could be evicted has had its notice."""
        timelines = _timelines_of(parts)
        notices = {x.notice for each in timelines for x in each.leases.values() if x.evictable}
        delays = sorted(notice for notice in {0.0, *notices} if notice <= MAX_DELAY_SECONDS)
        if len(delays) > _MAX_TIMES_TRIED:
            delays = [*delays[: _MAX_TIMES_TRIED - 1], delays[-1]]
        starts = (self.clock.now + delay for delay in delays)
        return any(
            self._reserve(planner, parts, start, cut)
            for start in starts
            for cut in _cuts(parts, start)
        )

    def _reserve(self, planner: Planner, parts: list[_Part], start: float, cut: float) -> bool:
        """Reserve each task's span or, if it has no time limit, until `cut`."""
        with self.calendar.trial() as trial:
            trial.keep_if(all(self._reserve_part(planner, part, start, cut) for part in parts))
        return trial.kept

    def _reserve_part(self, planner: Planner, part: _Part, start: float, cut: float) -> bool:
        group = part.group
        end = cut if group.limit is None else start + group.span
        schedule = RunSchedule.continuous(start, end)
        reserve = partial(self.calendar.reserve, job=group.job.id, group=group.id)

        def enter_side_by_side(places: Places) -> None:
            for place in places:
                needs = self.calendar.timelines[place.worker].layout.sized(group.needs)
                width = place.needs.cpus // needs.cpus
                slot = Place(place.worker, needs, place.devices)
                reserve((slot,), schedule, width=width, tasks=width)

        def enter_gang(places: Places) -> None:
            reserve(places, schedule, tasks=1)

        if group.job.nodes == 1:
            request = planner.preemptor.anywhere(_all_at_once([part]), part.timelines)
            return planner.reserve(request, start, end, enter_side_by_side)
        request = planner.preemptor.anywhere(group.shape, part.timelines)
        return all(planner.reserve(request, start, end, enter_gang) for _ in range(part.tasks))


def _timelines_of(parts: list[_Part]) -> list[WorkerTimeline]:
    return [*dict.fromkeys(timeline for part in parts for timeline in part.timelines)]


def _all_at_once(parts: list[_Part]) -> Shape:
    shape = parts[0].group.shape
    if sum(part.tasks for part in parts) == 1:
        return shape
    nodes = tuple((group.needs, tasks * group.job.nodes) for group, tasks, _ in parts)
    return replace(shape, nodes=nodes, stacks=True)


def _cuts(parts: list[_Part], start: float) -> list[float]:
    """A task without a time limit has room until a promise cuts it: the later the better."""
    group = next((part.group for part in parts if part.group.limit is None), None)
    if group is None or group.least_span == inf:
        return [inf]
    cuts = {each.schedule.start for x in _timelines_of(parts) for each in x.reservations.values()}
    ends = sorted(cut for cut in cuts if cut >= start + shortest_slice(group.job.notice))
    return [inf, *reversed(ends[: _MAX_TIMES_TRIED - 1])]
