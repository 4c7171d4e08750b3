"""Room for a job's tasks at once, or a refusal. Once started, they are ordinary work."""

from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Place, Places
from headway.core.calendar.schedules import RunSchedule, shortest_slice
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.eligibility import Eligibility
from headway.core.promises.obstacles import Obstacles, rounded_up
from headway.core.promises.planner import Planner, Planning
from headway.core.reasons import refusals
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.model.resources import Shape

MAX_DELAY_SECONDS = 120.0
"""A start still counts as now if it waits this long for the grace time of what it displaces."""
_MAX_TIMES_TRIED = 4


@dataclass(frozen=True)
class ImmediateAdmission:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    eligibility: Eligibility
    planning: Planning
    obstacles: Obstacles

    def admit(self, job: Job) -> None:
        spec, now = job.spec, self.clock.now
        if others := self.jobs.awaited_by(job):
            raise RefusalError(refusals.NowAwaitsDependency(others[0].id))
        if not (timelines := self.eligibility.usable(job.shape)):
            nowhere = self.eligibility.why_nowhere(job.shape)
            raise RefusalError(refusals.NoWorkerToPromise("now", nowhere))
        planner = self.planning.planner(force=spec.force)
        if self._reserve_now(planner, job, timelines):
            return

        shape = _all_at_once(job)
        if not packing.pack(shape, ((timeline, timeline.capacity) for timeline in timelines)):
            raise RefusalError(refusals.TooManyForNow(_tasks_at_once(job)))
        length = job.least_span if spec.time is None else job.span
        obstacle = self.obstacles.needs_force(
            lambda forced: self._reserve_now(forced, job, timelines)
        ) or self.obstacles.find(planner, shape, timelines, now, now + length)
        earliest = self._earliest(planner, job, timelines, length)
        raise RefusalError(refusals.CannotStartNow(obstacle, earliest))

    def _earliest(
        self, planner: Planner, job: Job, timelines: list[WorkerTimeline], length: float
    ) -> float | None:
        now = self.clock.now
        for view in (planner.preemptor.best_case, packing.as_free):
            start, _ = packing.earliest(view, timelines, _all_at_once(job), now, length)
            if now < (start := rounded_up(start, now)) < inf:
                with self.calendar.trial():
                    if self._reserve(planner, job, timelines, start, start + length):
                        return start
        return None

    def _reserve_now(self, planner: Planner, job: Job, timelines: list[WorkerTimeline]) -> bool:
        """At once or, failing that, as soon as what could be evicted has had its notice."""
        notices = {x.notice for each in timelines for x in each.leases.values() if x.evictable}
        delays = sorted(notice for notice in {0.0, *notices} if notice <= MAX_DELAY_SECONDS)
        if len(delays) > _MAX_TIMES_TRIED:
            delays = [*delays[: _MAX_TIMES_TRIED - 1], delays[-1]]
        starts = (self.clock.now + delay for delay in delays)
        return any(
            self._reserve(planner, job, timelines, start, end)
            for start in starts
            for end in _ends(job, timelines, start)
        )

    def _reserve(
        self, planner: Planner, job: Job, timelines: list[WorkerTimeline], start: float, end: float
    ) -> bool:
        schedule = RunSchedule.continuous(start, end)

        def enter_side_by_side(places: Places) -> None:
            for place in places:
                needs = self.calendar.timelines[place.worker].layout.sized(job.needs)
                width = place.needs.cpus // needs.cpus
                slot = Place(place.worker, needs, place.devices)
                self.calendar.reserve((slot,), schedule, job=job.id, width=width, tasks=width)

        def enter_gang(places: Places) -> None:
            self.calendar.reserve(places, schedule, job=job.id, tasks=1)

        if job.nodes == 1:
            request = planner.preemptor.anywhere(_all_at_once(job), timelines)
            return planner.reserve(request, start, end, enter_side_by_side)
        request = planner.preemptor.anywhere(job.shape, timelines)
        with self.calendar.trial() as trial:
            tasks = range(_tasks_at_once(job))
            trial.keep_if(all(planner.reserve(request, start, end, enter_gang) for _ in tasks))
        return trial.kept


def _tasks_at_once(job: Job) -> int:
    return min(len(job.tasks), job.spec.max_parallel or len(job.tasks))


def _all_at_once(job: Job) -> Shape:
    if (tasks := _tasks_at_once(job)) == 1:
        return job.shape
    return replace(job.shape, nodes=((job.needs, tasks * job.nodes),), stacks=True)


def _ends(job: Job, timelines: list[WorkerTimeline], start: float) -> list[float]:
    """A task without a time limit has room until a promise cuts it: the later the better."""
    if job.least_span == inf or job.span < inf:
        return [start + job.span]
    cuts = {each.schedule.start for x in timelines for each in x.reservations.values()}
    ends = sorted(cut for cut in cuts if cut >= start + shortest_slice(job.notice))
    return [inf, *reversed(ends[: _MAX_TIMES_TRIED - 1])]
