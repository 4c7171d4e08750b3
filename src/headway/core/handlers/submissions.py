"""Accepting a job: as best effort, into a booking, to start now, or under a deadline."""

from dataclasses import dataclass
from itertools import islice
from math import inf

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.availability import on_grid
from headway.core.calendar.calendar import Calendar
from headway.core.events import Accepted, Submit
from headway.core.execution.dependencies import Dependencies
from headway.core.execution.eligibility import Eligibility, is_large_enough
from headway.core.execution.inputs import Inputs
from headway.core.handlers.amendments import check_max_memory
from headway.core.handlers.booking_requests import check_fits_booking
from headway.core.pilots.prospects import Prospects
from headway.core.promises.admission import DeadlineAdmission
from headway.core.promises.extras import Extras
from headway.core.promises.immediate import ImmediateAdmission
from headway.core.promises.obstacles import Obstacles
from headway.core.reasons import notices, refusals, story
from headway.core.reasons.notices import Notice
from headway.core.reasons.refusals import RefusalError
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job, Progress
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites
from headway.core.state.tasks import Stage, Tasks
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec, Promise


@dataclass(frozen=True)
class Submissions:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    sites: Sites
    dependencies: Dependencies
    eligibility: Eligibility
    inputs: Inputs
    obstacles: Obstacles
    extras: Extras
    deadlines: DeadlineAdmission
    immediate: ImmediateAdmission
    prospects: Prospects

    def on_submit(self, request: Submit) -> Accepted:
        spec = _on_grid(request.spec)
        indexes = Indexes.parse(spec.indexes)
        if spec.held and (spec.immediate or spec.deadline is not None):
            raise RefusalError(refusals.HeldWithPromise())
        self._check_dependencies(spec, indexes)
        check_max_memory(spec)
        progress = Progress(
            submitted=self.clock.now, paused=spec.held, staging=self.inputs.staging_time(spec)
        )
        job = Job(self.jobs.last_id + 1, spec, progress, Tasks(indexes))
        self._check_workers(job)
        self.inputs.drop_stale_copies(spec)
        warnings = self._promise(job, request.offers_deadline) + self._foresee(job)

        self.jobs.accept(job)
        if spec.deadline is not None:
            self.jobs.set_deadline_group(job, self.jobs.with_awaited(job))
            self.jobs.set_promise(job, Promise.PLANNED, review_at=inf)
        self.jobs.note(job, story.Submitted(spec.user))
        self.dependencies.decide_all(job)
        if skipped := job.tasks.counts[Stage.SKIPPED]:
            warnings.append(notices.SkippedAlready(skipped, job.awaits_failure))
        return Accepted(job=job.id, tasks=len(indexes), warnings=warnings)

    def _check_dependencies(self, spec: JobSpec, indexes: Indexes) -> None:
        """Each must exist, and one that pairs by index must have a task for each of the job's."""
        for id in spec.dependencies:
            self.jobs.find(id)
        for task in spec.after_tasks:
            self.jobs.find(task.job, task.index)
        for id in spec.after_each:
            theirs = self.jobs[id].tasks.indexes
            if id not in spec.partners and (index := indexes.first_not_in(theirs)) is not None:
                raise RefusalError(refusals.NoPartner(id, index))

    def _check_workers(self, job: Job) -> None:
        spec = job.spec
        self.eligibility.check_sizes(job.largest_groups())
        if spec.not_on:
            for group in job.largest_groups():
                self.eligibility.check_exclusions(group.shape)
        self._check_account(spec)
        idle = ((timeline, timeline.capacity) for timeline in self.calendar.timelines.values())
        if spec.stacked and len(spec.stacked.nodes) > 1 and not packing.pack(spec.stacked, idle):
            raise RefusalError(refusals.NodesDoNotFit())

    def _check_account(self, spec: JobSpec) -> None:
        """Refuse a job if no worker or site that might take it can use its account."""
        if any(site.traits.serves(spec.account) for site in self.sites.matching(spec.on)):
            return
        unable = None
        for worker in self.roster.matching(spec.on):
            if worker.traits.serves(spec.account):
                return
            if worker.traits.admits(spec.account):
                unable = worker
        if unable:
            problem = unable.traits.unusable[spec.account]
            raise RefusalError(refusals.NoWorkerForAccount(spec.user, unable.name, problem))

    def _promise(self, job: Job, offers_deadline: bool) -> list[Notice]:
        """Make whatever promise a job asks for, or refuse it."""
        if job.spec.booking:
            warnings = self._admit_into_booking(job)
            if job.spec.deadline is None:
                return warnings
        if not _wants_promise(job.spec):
            return []
        before = self.calendar.evictions()
        booking = self.bookings.of(job)
        with self.jobs.tentatively(job):
            if job.spec.immediate:
                self.extras.admit(lambda: self.immediate.admit(job), but=booking)
            else:
                self.extras.admit(
                    lambda: self.deadlines.admit(job, offers_deadline=offers_deadline),
                    but=booking,
                    brief_attempt=lambda: self.deadlines.admit_briefly(job),
                )
        return self.obstacles.warn_of_restarts(before)

    def _admit_into_booking(self, job: Job) -> list[Notice]:
        spec = job.spec
        booking = self.bookings.find(spec.booking)
        if booking.spec.user != spec.user:
            raise RefusalError(refusals.AnotherUsersBooking(booking.id, booking.spec.user))
        check_fits_booking(self.roster, job, job.largest_groups(), booking)
        start = max(self.clock.now, booking.start, spec.not_before or -inf)
        if booking.end < start + max(group.span for group in job.largest_groups()) < inf:
            return [notices.RunsPastBooking(booking.id, booking.end, spec.preempt)]
        return []

    def _foresee(self, job: Job) -> list[Notice]:
        """What may keep an accepted job waiting, or cut it short."""
        spec = job.spec
        if not (self.roster.workers or self.sites.by_name or _wants_promise(spec)):
            return [notices.NoWorkerYet()]
        may_borrow = self.sites.matching(spec.on) and not _wants_promise(spec)
        why_waits = self._no_site_can_run if may_borrow else self._no_worker_takes
        found = [next(filter(None, map(why_waits, job.largest_groups())), None)]
        if spec.prefer and not (
            any(self.roster.matching(spec.prefer)) or self.sites.matching(spec.prefer)
        ):
            found.append(notices.UnknownPreference(self.eligibility.known_names()))
        return [notice for notice in found if notice]

    def _no_site_can_run(self, group: Group) -> Notice | None:
        if not self.prospects.is_hopeless(group):
            return None
        timelines = self.calendar.timelines.values()
        end = self.clock.now + group.least_life
        long_lived = [x for x in packing.usable(timelines, group.shape) if x.traits.until >= end]
        if len(long_lived) >= group.shape.fewest_workers:
            return None
        exclusions = self.eligibility.exclusions(group.shape, timelines, group.least_life)
        task = group.job.example_of(group)
        return notices.NoSiteCanRunIt(exclusions, self.prospects.of(group), task)

    def _no_worker_takes(self, group: Group) -> Notice | None:
        shape, everywhere = group.shape, self.calendar.timelines
        if not (everywhere and shape.is_command):
            return None
        booked = self.calendar.reservations_of_booking(group.job.spec.booking)
        timelines = [everywhere[each.worker] for each in booked] or everywhere.values()
        unbarred = (timeline for timeline in timelines if not timeline.traits.bars(shape))
        if not group.job.only_group:  # The only workers that are large enough may be barred.
            unbarred = (x for x in unbarred if is_large_enough(shape, x))
        if len([*islice(unbarred, shape.fewest_workers)]) == shape.fewest_workers:
            return None
        nowhere = self.eligibility.why_nowhere(shape, timelines)
        return notices.WillWait(nowhere, group.job.example_of(group))


def _wants_promise(spec: JobSpec) -> bool:
    return bool(spec.booking or spec.immediate or spec.deadline is not None)


def _on_grid(spec: JobSpec) -> JobSpec:
    """A start is rounded up, and a deadline down."""
    if spec.not_before is not None:
        spec = replace(spec, not_before=on_grid(spec.not_before))
    if spec.deadline is not None:
        spec = replace(spec, deadline=-on_grid(-spec.deadline))
    return spec
