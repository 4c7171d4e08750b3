"""Accepting a deadline, or refusing it with the earliest one that could be promised."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import ceil, inf

from msgspec.structs import replace

from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.execution.eligibility import Eligibility
from headway.core.promises.obstacles import RETYPING_SECONDS, Obstacles
from headway.core.promises.planner import Planner, Planning
from headway.core.promises.rearranging import Rearranger
from headway.core.reasons import refusals
from headway.core.reasons.notices import Notice
from headway.core.reasons.obstacles import (
    BookingBeginsLate,
    BookingEndsTooSoon,
    DependenciesEndLate,
    Held,
    Obstacle,
    TakesTooLong,
)
from headway.core.reasons.refusals import Refusal, RefusalError
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.model.grouping import MAX_GROUPS_PROMISED_TIMES_WORKERS, MAX_TASK_GROUPS_PROMISED
from headway.model.jobs import Promise
from headway.model.limits import MAX_SECONDS

MAX_SEARCH_EFFORT = 30_000
MAX_DOUBLINGS = 24


def check_few_groups(job: Job, calendar: Calendar) -> None:
    """Refuse to plan a job whose tasks differ in too many ways, which would block the server."""
    workers = len(calendar.timelines) or 1
    most = min(MAX_TASK_GROUPS_PROMISED, ceil(MAX_GROUPS_PROMISED_TIMES_WORKERS / workers))
    if (groups := len(job.spec.groups)) > most:
        raise RefusalError(refusals.TooManyGroupsToPlan(groups, most))


@dataclass(frozen=True)
class DeadlineAdmission:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    eligibility: Eligibility
    planning: Planning
    obstacles: Obstacles

    def admit(self, job: Job, *, offers_deadline: bool) -> None:
        """Plan a job that is about to be accepted, or refuse it and change nothing."""
        with self._checked(job):
            self._plan(job, offers_deadline)

    def admit_briefly(self, job: Job) -> bool:
        """The same with a shorter search. If that finds no room, it does not work out why."""
        with self._checked(job):
            return self._cover_briefly(self.planning.planner(force=job.spec.force), job)

    @contextmanager
    def _checked(self, job: Job) -> Iterator[None]:
        """Refuse a job that no search could help, and otherwise let it be planned."""
        spec = job.spec
        if job.deadline <= self.clock.now:
            raise RefusalError(refusals.TimeHasPassed("deadline", job.deadline))
        for other in self.jobs.with_awaited(job)[:-1]:
            self._check_plannable(other, spec.user)
        check_few_groups(job, self.calendar)
        for group in job.largest_groups():
            if not self.planning.usable(group):
                raise RefusalError(self._nowhere(group))
        booking = self.bookings.of(job)
        # A booking would move without regard to a job that is not yet in it.
        with self.bookings.planning(booking) if booking else nullcontext():
            yield

    def admit_change(self, job: Job, *, force: bool) -> list[Notice]:
        """Plan again for a job whose terms have changed. Call it in a trial, as it may refuse.

        The change needs `force` of its own, since other tasks run now than at the submission.
        """
        before = self.calendar.evictions()
        for other in job.deadline_jobs.values():
            if self._plan_afresh(self.planning.planner(force=force), other):
                continue
            if other.progress.promise is Promise.PLANNED:
                restarts = self.obstacles.needs_force(partial(self._plan_afresh, job=other))
                raise RefusalError(
                    refusals.ChangeBreaksDeadline(other.id, other.deadline, restarts)
                )
            self.calendar.release_job(job.id)
        return self.obstacles.warn_of_restarts(before)

    def _plan(self, job: Job, offers_deadline: bool) -> None:
        spec = job.spec
        planner = self.planning.planner(force=spec.force)
        if planner.cover(job) or Rearranger(self.planning, planner).cover(job):
            return
        obstacle: Obstacle | None = None
        if not spec.force:
            obstacle = self.obstacles.needs_force(partial(self._cover_briefly, job=job))
        obstacle = obstacle or self._obstacle(planner, job)
        earliest = self._earliest(planner, job) if offers_deadline else None
        raise RefusalError(refusals.CannotMeetDeadline(job.deadline, obstacle, earliest))

    def _cover_briefly(self, planner: Planner, job: Job) -> bool:
        return planner.cover(job) or Rearranger(self.planning, planner).cover_briefly(job)

    def _plan_afresh(self, planner: Planner, job: Job) -> bool:
        return planner.plan_afresh(job) or Rearranger(self.planning, planner).cover(job)

    def _check_plannable(self, job: Job, user: str) -> None:
        if job.spec.time is None or any(lease.time is None for lease in job.leases.values()):
            raise RefusalError(refusals.DependencyUnplannable(job.id, "no_time_limit"))
        check_few_groups(job, self.calendar)
        if job.progress.paused:
            raise RefusalError(refusals.DependencyUnplannable(job.id, "paused"))
        if (booking := self.bookings.of(job)) and booking.spec.user != user:
            raise RefusalError(refusals.DependencyUnplannable(job.id, "in_booking", booking.id))

    def _nowhere(self, group: Group) -> Refusal:
        if not (booking := self.bookings.of(group.job)):
            return refusals.NoWorkerToPromise("deadline", self.eligibility.why_nowhere(group.shape))
        if booking.risk:
            return refusals.NoDeadlineInBooking(booking.id, booking.risk)
        timelines = self.calendar.timelines_to_plan_in(booking.id)
        nowhere = self.eligibility.why_nowhere(group.shape, timelines)
        return refusals.NoWorkerToPromise("deadline", nowhere)

    def _obstacle(self, planner: Planner, job: Job) -> Obstacle:
        for member in self.jobs.with_awaited(job):
            if too_soon := self._booking_ends_too_soon(planner, member, member is job):
                return too_soon
        least = planner.least_time(job)
        start = max(self.clock.now, job.spec.not_before or -inf)
        if start + least > job.deadline:
            return TakesTooLong(len(job.tasks), least, job.progress.staging)
        opens, closes = self.planning.window(job)
        if opens + least > job.deadline:
            return BookingBeginsLate(job.spec.booking, start=opens, seconds=least)
        start = max(start, opens)
        if others := self.jobs.awaited_by(job):
            ready = max(planner.soonest_end(other, self.clock.now) for other in others)
            if ready + least > job.deadline:
                return DependenciesEndLate([other.id for other in others], ready)
            start = max(start, ready)
        largest = max(job.largest_groups(), key=lambda group: group.size)
        usable, end = self.planning.usable(largest), min(job.deadline, closes)
        obstacle = self.obstacles.find(planner, largest.shape, usable, start, end)
        if isinstance(obstacle, Held):
            return replace(obstacle, booking=job.spec.booking)
        return obstacle

    def _booking_ends_too_soon(self, planner: Planner, job: Job, is_own: bool) -> Obstacle | None:
        """Whether a job's waiting tasks would outlast its booking, even with nothing else in it."""
        booking = self.bookings.of(job)
        if not (booking and (least := planner.least_time(job))):
            return None
        now = self.clock.now
        ready = (planner.soonest_end(other, now) for other in self.jobs.awaited_by(job))
        end = max(now, booking.start, job.spec.not_before or -inf, *ready) + least
        if not booking.end < end < inf:
            return None
        return BookingEndsTooSoon(booking.id, booking.end, end, None if is_own else job.id)

    def _earliest(self, planner: Planner, job: Job) -> float | None:
        """The earliest deadline that would be accepted, to the minute as far as effort allows."""
        start = max(self.clock.now + RETYPING_SECONDS, job.spec.not_before or -inf)

        # Up to this minute the planner has failed, so only a rearrangement is worth trying.
        hard_until = -inf

        def works(minute: int) -> bool:
            nonlocal hard_until
            terms = replace(job.spec, deadline=minute * 60.0, not_before=start)
            with self.jobs.trying(job, terms), self.calendar.trial():
                if minute > hard_until and planner.cover(job):
                    return True
                hard_until = max(hard_until, minute)
                return Rearranger(self.planning, planner).could_offer(job)

        if (guess := self._guess_end(planner, job, start)) == inf:
            return None
        too_soon = ceil(max(job.deadline, start + planner.least_time(job)) / 60) - 1
        late_enough = max(ceil(guess / 60), too_soon + 1)
        planner.preemptor.reset_effort()
        for doubling in range(MAX_DOUBLINGS):
            if works(late_enough):
                break
            if planner.preemptor.effort > 10 * MAX_SEARCH_EFFORT:
                return None
            too_soon = late_enough
            late_enough += 2**doubling
        else:
            return None

        # The guess is usually right, which one look just below it shows.
        middle = late_enough - 1
        while too_soon < middle and planner.preemptor.effort < MAX_SEARCH_EFFORT:
            if works(middle):
                late_enough = middle
            else:
                too_soon = middle
            middle = (too_soon + late_enough) // 2
        return late_enough * 60.0

    def _guess_end(self, planner: Planner, job: Job, start: float) -> float:
        """The groups of a job share its room, so only a whole plan shows when they could end."""
        if not all(each.only_group for each in self.jobs.with_awaited(job)):
            terms = replace(job.spec, deadline=on_grid(start) + MAX_SECONDS, not_before=start)
            with self.jobs.trying(job, terms), self.calendar.trial():
                if planner.cover(job):
                    return self.planning.coverage.finish(job)
        return planner.soonest_end(job, start)
