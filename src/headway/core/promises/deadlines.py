"""Keeping each deadline covered as things happen, and giving it its verdict."""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.blocks import trim
from headway.core.calendar.calendar import Calendar
from headway.core.promises.coverage import Coverage
from headway.core.promises.extras import Extras
from headway.core.promises.planner import Planning
from headway.core.promises.rearranging import Rearranger
from headway.core.reasons import story
from headway.core.reasons.base import Occupant
from headway.core.reasons.moves import MadeWayForPromise
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.model.jobs import Promise, State

REVIEW_SECONDS = 10.0
"""How often a promise that is at risk is tried again."""


@dataclass(frozen=True)
class DeadlineReconciler:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    coverage: Coverage
    planning: Planning
    extras: Extras

    def reconcile(self) -> None:
        """Plan again each deadline that the latest events may have uncovered."""
        jobs = self.jobs
        if not (jobs.deadline_groups or jobs.dirty):
            return
        dirty = jobs.take_dirty()
        for id in sorted(dirty & jobs.by_id.keys()):
            jobs.mark_changed(jobs[id])
        to_review: set[Job] = set()
        for job in [*jobs.changed.values()]:
            if job.spec.deadline is not None and self._update_verdict(job):
                to_review.add(job)
            if job.id in dirty:
                to_review.update(job.deadline_jobs.values())
            elif job.deadline_jobs and self.coverage.lacks_room(job):
                # Those that are already at risk are tried at intervals, and not at every turn.
                theirs = job.deadline_jobs.values()
                to_review.update(x for x in theirs if x.progress.promise is Promise.PLANNED)
        has_failed = False  # A vain rearrangement takes long, so a turn makes only one.
        for job in sorted(to_review, key=lambda job: (job.deadline, job.id)):
            if job.id in jobs.deadline_groups:
                was_planned = job.progress.promise is Promise.PLANNED
                # One that is at risk already would repeat a vain search at every review.
                self._review(job, may_rearrange=was_planned and not has_failed)
                has_failed |= was_planned and job.progress.promise is Promise.AT_RISK

    def release_surplus(self) -> None:
        """Free the reservations of tasks that no longer need them."""
        if not self.calendar.by_job:
            return
        for job in self.jobs.changed.values():
            if job.id not in self.calendar.by_job:
                continue
            if job.deadline_jobs or job.spec.immediate:
                for group, tasks in self.coverage.surplus(job).items():
                    trim(self.calendar, job.id, group, tasks)
            else:
                self.calendar.release_job(job.id)

    def _update_verdict(self, job: Job) -> bool:
        """Give a deadline its verdict once it has one. Says whether it has newly come to life."""
        jobs, now = self.jobs, self.clock.now
        verdict: Promise | None
        if job.progress.cancelled or job.state in (State.CANCELLED, State.SKIPPED):
            verdict = None
        elif job.finished:
            in_time = (job.progress.last_exit or now) <= job.deadline
            verdict = Promise.MET if in_time else Promise.MISSED
        elif now > job.deadline:
            verdict = Promise.MISSED
        elif job.id in jobs.deadline_groups:
            return False
        else:
            jobs.set_promise(job, Promise.PLANNED, job.review_at)
            jobs.set_deadline_group(job, jobs.with_awaited(job))
            return True

        jobs.set_deadline_group(job, [])
        if verdict is not job.progress.promise:
            jobs.set_promise(job, verdict, review_at=inf)
            if verdict:
                jobs.note(job, story.DeadlineChanged(verdict))
        return False

    def _review(self, job: Job, *, may_rearrange: bool) -> None:
        jobs = self.jobs
        if (group := jobs.with_awaited(job)) != jobs.deadline_groups[job.id]:
            jobs.set_deadline_group(job, group)
        if self.roster.shutting_down:
            return
        before = job.progress.promise
        planner = self.planning.planner(force=job.spec.force)

        def cover() -> bool:
            if planner.cover(job):
                return True
            return may_rearrange and Rearranger(self.planning, planner).cover(job)

        if self.coverage.is_covered(job) or self.extras.give_way(cover):
            self.planning.mover.record(MadeWayForPromise(Occupant("job", job.id)))
            jobs.set_promise(job, promise := Promise.PLANNED, review_at=inf)
        else:
            jobs.set_promise(job, promise := Promise.AT_RISK, self.clock.now + REVIEW_SECONDS)
        if promise is not before:
            jobs.note(job, story.DeadlineChanged(promise))
            for member in group:
                jobs.mark_changed(member)
