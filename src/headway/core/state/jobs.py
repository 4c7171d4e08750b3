"""The jobs in memory: the unfinished ones, and the finished ones that those depend on.

A turn keeps three lists of jobs:

    changed   to be stored, and to be put in their places in the queue
    dirty     to have their deadlines checked, though nothing of their own has changed
    news      to have their dependants told that tasks have started, finished or been revived

One more outlasts the turn. A job is *behind* if one that it waits for has ended, and a later turn
is to work out what that means for it. Until then its tasks stay blocked.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush
from itertools import islice
from typing import Final

from msgspec import Struct

from headway.core.calendar.leases import Lease
from headway.core.reasons import refusals, story
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.history import AttemptUpdate, Counted, History, Note
from headway.core.state.job import Job, Lead
from headway.core.state.missing import Missing
from headway.core.state.prerequisites import Gate
from headway.core.state.tasks import UNSENT, Stage
from headway.model.files import OutputStamps
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, JobSpec, Promise
from headway.model.messages import AttemptId, AttemptKey

_WEIGHT_OF_LATEST_RUN = 0.2
# A skipped task would run once its dependency was retried, so it can be cancelled too.
YET_TO_RUN = (*UNSENT, Stage.SKIPPED)


class JobChanges(Struct, frozen=True):
    """The part of a turn's changes that is about jobs. `events.Changes` explains each field."""

    jobs: dict[int, Job]
    pages: dict[int, set[int]]
    respecified: set[int]
    history: History


class Jobs:
    def __init__(self, clock: Clock, last_id: int) -> None:
        self._clock = clock
        self.last_id = last_id
        self._jobs: dict[int, Job] = {}
        self.by_id: Final[Mapping[int, Job]] = self._jobs
        self._deadline_groups: dict[int, list[Job]] = {}
        self.deadline_groups: Final[Mapping[int, Sequence[Job]]] = self._deadline_groups
        """For each job whose deadline lies ahead, the jobs that are planned under it."""
        self._suspected: dict[int, Job] = {}
        self.suspected: Final[Mapping[int, Job]] = self._suspected
        """The jobs in which any task has crash points."""
        self._by_booking: dict[int, dict[int, Job]] = {}
        self._by_name: dict[tuple[str, str], list[int]] = {}
        """The unfinished jobs of each user and name, oldest first."""
        self._changed: dict[int, Job] = {}
        self.changed: Final[Mapping[int, Job]] = self._changed
        self._dirty: set[int] = set()
        self.dirty: Final[Collection[int]] = self._dirty
        self._news: dict[int, set[int] | None] = {}
        self._news_order: list[int] = []
        """A heap of the jobs that have news."""
        self._behind: dict[int, Job] = {}
        self.behind: Final[Mapping[int, Job]] = self._behind
        self._behind_order: list[int] = []
        """A heap of the jobs that are behind."""
        self._respecified: set[int] = set()
        self._visitors: list[Job] = []
        self._history = History()

    def __getitem__(self, id: int) -> Job:
        return self._jobs[id]

    def find(self, id: int, index: int | None = None) -> Job:
        """The job that a request names, checked to have the task that it names."""
        if (job := self._jobs.get(id)) is None:
            raise RefusalError(refusals.NoSuchJob(id))
        if index is not None and index not in job.tasks.indexes:
            raise RefusalError(refusals.NoSuchTask(id, index, job.spec.indexes))
        return job

    def awaited_by(self, job: Job, most: int | None = None) -> list[Job]:
        """The unfinished jobs that block any of a job's tasks, or the oldest so many."""
        if not job.tasks.counts[Stage.BLOCKED]:
            return []
        ids = job.spec.dependencies
        if job.spec.singleton:
            namesakes = islice(self.namesakes(job), most)
            ids = sorted({*ids, *(id for id in namesakes if id < job.id)})
        return [*islice((other for id in ids if not (other := self._jobs[id]).finished), most)]

    def namesakes(self, job: Job) -> Sequence[int]:
        """The unfinished jobs with the user and the name of this one, oldest first."""
        return self._by_name.get((job.spec.user, job.spec.name), ())

    def earlier_namesakes(self, job: Job) -> Sequence[int]:
        ids = self.namesakes(job)
        return ids[: bisect_left(ids, job.id)]

    def with_awaited(self, last: Job) -> list[Job]:
        """A job and all that it waits for, directly or not. Each comes after those it waits for."""
        found = {last.id: last}
        unseen = [last]
        while unseen:
            for job in self.awaited_by(unseen.pop()):
                if job.id not in found:
                    found[job.id] = job
                    unseen.append(job)
        return [found[id] for id in sorted(found)]

    def submitted_into(self, booking: int) -> list[Job]:
        """The unfinished jobs of a booking."""
        return [job for job in self._by_booking.get(booking, {}).values() if not job.finished]

    def can_wait(self, lease: Lease) -> bool:
        """Whether a longer pause costs a lease nothing but time."""
        return not (self._jobs[lease.job].deadline_jobs or lease.schedule.evicted)

    # Coming and going

    def accept(self, job: Job) -> None:
        self.last_id = job.last_number
        self._jobs[job.id] = job
        self._link(job)
        self._respecified.add(job.id)

    def load(self, stored: Iterable[Job]) -> None:
        """Bring stored jobs into memory. Those that nothing needs go again when the turn ends."""
        jobs = [self._jobs.setdefault(job.id, job) for job in stored]
        for job in jobs:
            self._link(job)
            if job.progress.crash_points:
                self._suspected[job.id] = job
        self._visitors += jobs

    @contextmanager
    def tentatively(self, job: Job) -> Iterator[None]:
        """Have a job that is not yet accepted found by its id, as its reservations are tried."""
        self._jobs[job.id] = job
        try:
            yield
        finally:
            del self._jobs[job.id]

    @contextmanager
    def trying(self, job: Job, spec: JobSpec) -> Iterator[None]:
        """Give a job other terms for as long as they are tried."""
        old = job.spec
        job.set_spec(spec)
        try:
            yield
        finally:
            job.set_spec(old)

    def shift(self, seconds: float) -> None:
        for job in self._jobs.values():
            for missing in job.progress.missing:
                missing.origin += seconds
                missing.pause_at = missing.pause_at and missing.pause_at + seconds
                self.mark_changed(job)

    # What users ask for

    def respecify(self, job: Job, spec: JobSpec) -> None:
        job.set_spec(spec)
        self._respecified.add(job.id)
        self.mark_changed(job)

    def set_paused(self, job: Job, paused: bool, only_held: bool = False) -> None:
        job.progress.paused, job.progress.only_held = paused, only_held
        self.mark_changed(job)

    def withhold_starts(self, ids: Iterable[int]) -> None:
        """They keep their places in the queue, and nothing is stored, so this is quick."""
        for job in filter(None, map(self._jobs.get, ids)):
            job.withheld += 1
            if job.leases:  # It may stand by in a relay, and must then be recalled.
                self.mark_changed(job)

    def allow_starts(self, ids: Iterable[int]) -> None:
        for job in filter(None, map(self._jobs.get, ids)):
            if job.withheld:  # It may have been loaded since.
                job.withheld -= 1
                self.mark_changed(job)

    def cancel_unsent(self, job: Job, index: int | None) -> None:
        """Cancel one task, or all, as far as they have not been sent to a worker."""
        if index is None:
            if not job.finished:  # A job that has failed stays failed.
                job.progress.cancelled = True
                job.progress.paused = False
            job.tasks.move_all(YET_TO_RUN, Stage.CANCELLED)
        elif job.tasks.stage(index) in YET_TO_RUN:
            job.tasks.move(index, Stage.CANCELLED)
        missing = [x for each in job.progress.missing for x in each.attempts if index in (None, x)]
        for each in missing:
            self.drop_missing(job, each)
        self._tell_dependants(job, index)

    def cancel_unsent_among(self, job: Job, chosen: Indexes | None) -> int:
        """Cancel those of some tasks, or of all, that have not been sent. Returns how many."""
        before = job.tasks.count(YET_TO_RUN)
        target = Stage.CANCELLED if chosen is None else job.tasks.with_some(chosen, Stage.CANCELLED)
        self.move_tasks(job, YET_TO_RUN, target)
        for index in [x for each in job.progress.missing for x in each.attempts]:
            if job.tasks.stage(index) is Stage.CANCELLED:
                self.drop_missing(job, index)
        return before - job.tasks.count(YET_TO_RUN)

    def revive(self, job: Job, index: int | None, stages: Collection[Stage]) -> None:
        """Have one task, or all in these stages, wait again with all their retries."""
        progress = job.progress
        if index is None:
            job.tasks.move_all(stages, Stage.BLOCKED)
            progress.retries_spent.clear()
        else:
            job.tasks.move(index, Stage.BLOCKED)
            progress.retries_spent.pop(index, None)
        for suspect in [x for x in progress.crash_points if job.tasks.stage(x) is Stage.BLOCKED]:
            self._drop_crash_points(job, suspect)
        progress.saved = 0.0
        progress.cancelled = progress.halted = False
        self._tell_dependants(job)

    # Tasks

    def send_tasks(self, group: Group, count: int, chosen: Sequence[int]) -> list[AttemptId]:
        job = group.job
        job.waiting_since = self._clock.now
        self.mark_changed(job)
        return group.tasks.send(count, chosen)

    def send_to_stand_by(self, group: Group) -> list[AttemptId]:
        """The group's job still counts as waiting, so a recall costs it no place in the queue."""
        self.mark_changed(group.job)
        return group.tasks.send(1)

    def give_lead(self, group: Group, until: float) -> None:
        job = group.job
        job.lead = Lead(group, until)

    def record_yielded_lane(self, job: Job) -> None:
        job.has_yielded_lane = True

    def raise_memory(self, job: Job, index: int, memory: int) -> bool:
        """Move a task that is on a worker to a group with more. Says whether that group is new."""
        if job.only_group:
            job.divide()
        groups = job.count_groups()
        job.tasks.raise_memory(index, memory)
        self.mark_changed(job)
        return job.count_groups() > groups

    def take_back(self, job: Job, index: int, stage: Stage, never_started: bool = False) -> None:
        """A task has left its lease. If it `never_started`, its attempt's number is used again."""
        if never_started:
            job.tasks.unsend(index)
        if not never_started or stage is Stage.CANCELLED:
            self.drop_missing(job, index)
        job.tasks.move(index, stage)
        if stage is Stage.READY:
            job.start_gate = None  # Its dependants are not told, but a new one would see it wait.
            self.mark_changed(job)
            self.recheck_deadlines(job)
        else:
            job.progress.retries_spent.pop(index, None)
            self._drop_crash_points(job, index)
            self._tell_dependants(job, index)

    def add_missing(self, job: Job, missing: Missing) -> None:
        """Call it once the attempts have been given up."""
        missing.failed = tuple(index for index in missing.attempts if job.has_failed(index))
        job.progress.missing.append(missing)
        self.mark_changed(job)

    def drop_missing(self, job: Job, index: int, has_returned: bool = False) -> None:
        """Forget a task's missing attempt, if it has one."""
        for place, missing in enumerate(job.progress.missing):
            if found := missing.attempts.pop(index, None):
                if not missing.attempts:
                    del job.progress.missing[place]
                if not has_returned:
                    self._history.written_off.append(AttemptKey(job.id, index, found[0]))
                self.mark_changed(job)
                return

    def reopen(self, job: Job, index: int) -> None:
        """Make a task's latest attempt its current one again, and undo a halt that it caused."""
        job.tasks.resend(index)
        progress, limit = job.progress, job.spec.max_failures
        if progress.halted and job.tasks.counts[Stage.FAILED] < (limit or 0):
            progress.halted = False
            job.tasks.move_all([Stage.ABANDONED], Stage.BLOCKED)
            self._tell_dependants(job)
        self._tell_dependants(job, index)

    def move_task(self, job: Job, index: int, stage: Stage) -> None:
        job.tasks.move(index, stage)
        self._tell_dependants(job, index)

    def move_tasks(self, job: Job, stages: Collection[Stage], target: Stage | bytes) -> None:
        if job.tasks.move_all(stages, target):
            self._tell_dependants(job)

    def halt(self, job: Job) -> None:
        """Start nothing more of a job that has failed too often."""
        job.progress.halted = True
        self.note(job, story.ReachedMaxFailures(job.tasks.counts[Stage.FAILED]))
        job.tasks.move_all(UNSENT, Stage.ABANDONED)
        self._tell_dependants(job)

    def spend_retry(self, job: Job, index: int) -> None:
        spent = job.progress.retries_spent
        spent[index] = spent.get(index, 0) + 1
        self.mark_changed(job)

    def refund_retries(self, job: Job, index: int) -> bool:
        """Give a task all its retries back. Says whether that has revived it."""
        progress = job.progress
        progress.retries_spent.pop(index, None)
        self.mark_changed(job)
        if job.tasks.stage(index) is not Stage.FAILED or progress.cancelled or progress.halted:
            return False
        job.tasks.move(index, Stage.BLOCKED)
        return True

    def add_crash_points(self, job: Job, index: int, points: int, ran: float) -> int:
        """Returns how many the task now has."""
        known = job.progress.crash_points
        known[index] = known.get(index, 0) + points
        job.progress.fatal_run = max(job.progress.fatal_run, ran)
        job.progress.suspects_at_once = 1
        self._suspected[job.id] = job
        self.mark_changed(job)
        return known[index]

    def record_presumed_death(self, job: Job, index: int, worker: str, points: int) -> None:
        by_worker = job.progress.presumed_deaths.setdefault(index, {})
        by_worker[worker] = by_worker.get(worker, 0) + points
        self.mark_changed(job)

    def refund_crash_points(self, job: Job, worker: str) -> None:
        """Take back the points that a job's tasks got for a worker that did not die."""
        progress = job.progress
        for index in [
            x for x, by_worker in progress.presumed_deaths.items() if worker in by_worker
        ]:
            progress.crash_points[index] -= progress.presumed_deaths[index].pop(worker)
            if not progress.crash_points[index]:
                self._drop_crash_points(job, index)
            if not progress.crash_points:
                progress.fatal_run = 0.0
            self.mark_changed(job)

    def clear_suspect(self, job: Job, index: int, suspects_at_once: int) -> None:
        job.progress.suspects_at_once = suspects_at_once
        self._drop_crash_points(job, index)
        self.mark_changed(job)

    def update_ended(self, job: Job) -> bool:
        """Record that a job has just finished, or come back to life. Says whether it did either."""
        if job.finished == (job.progress.ended is not None):
            return False
        if job.spec.deadline is not None:
            self._dirty.add(job.id)
        if job.finished:
            job.progress.ended = self._clock.now
            job.progress.paused = False
            counts = {state: count for state, count in job.counts().items() if count}
            self.note(job, story.Finished(job.state, counts, job.awaits_failure))
        else:
            job.progress.ended = None
        self._index_name(job)
        return True

    # What attempts show

    def record_first_start(self, job: Job, at: float, event: story.Started) -> None:
        job.progress.started = at
        self.note(job, event)

    def record_start(self, job: Job, index: int) -> None:
        if job.dependants:
            self._tell_dependants(job, index)

    def record_start_gate(self, job: Job, gate: Gate | None) -> bool:
        """Says whether it differs from what the job's dependants were last told."""
        before, job.start_gate = job.start_gate, gate
        return gate is not before

    def record_exit(self, job: Job, at: float) -> None:
        """A task has ended by itself, so no checkpoint counts towards a later attempt."""
        progress = job.progress
        progress.saved = 0.0
        job.has_yielded_lane = False
        if job.spec.deadline is not None:
            progress.last_exit = max(min(at, self._clock.now), progress.last_exit or 0)
        self.mark_changed(job)

    def record_run_time(self, job: Job, seconds: float) -> None:
        seconds = max(seconds, 0.0)
        if (mean := job.progress.mean_run) is not None:
            seconds = mean + (seconds - mean) * _WEIGHT_OF_LATEST_RUN
        job.progress.mean_run = seconds
        self.mark_changed(job)

    def record_saved(self, job: Job, seconds: float) -> None:
        job.progress.saved += seconds
        self.mark_changed(job)

    def record_outlasted(self, job: Job, seconds: float) -> None:
        job.progress.outlasted = max(job.progress.outlasted, seconds)
        self.mark_changed(job)

    def extend_staging(self, job: Job, seconds: float) -> None:
        job.progress.staging = seconds
        self.recheck_deadlines(job)
        self.note(job, story.StagingExtended(seconds))

    # Deadlines

    def set_deadline_group(self, deadline_job: Job, group: list[Job]) -> None:
        """Record which jobs are planned under a deadline. With none, it no longer lies ahead."""
        for job in self._deadline_groups.pop(deadline_job.id, ()):
            del job.deadline_jobs[deadline_job.id]
            if not job.finished:  # One that has finished may have left memory since.
                self.mark_changed(job)
        for job in group:
            job.deadline_jobs[deadline_job.id] = deadline_job
            self.mark_changed(job)
        if group:
            self._deadline_groups[deadline_job.id] = group

    def set_promise(self, job: Job, promise: Promise | None, review_at: float) -> None:
        job.progress.promise = promise
        job.review_at = review_at
        self.mark_changed(job)

    def recheck_deadlines(self, job: Job) -> None:
        """Have the deadlines that a job is planned under looked at again."""
        self._dirty.update(job.deadline_jobs)

    # The records of the turn

    def note(self, job: Job, event: story.StoryEvent) -> None:
        self.mark_changed(job)
        note = Note(job.id, self._clock.now, event)
        if self._history.notes[-1:] != [note]:
            self._history.notes.append(note)

    def record_attempt(self, update: AttemptUpdate) -> None:
        self._history.attempts.append(update)

    def withdraw_attempt(self, attempt: Attempt) -> None:
        self._history.withdrawn.append(attempt)

    def record_wait(self, seconds: float) -> None:
        self._history.waits.append(seconds)

    def record_output_stamps(self, job: int, index: int, stamps: OutputStamps) -> None:
        self._history.output_stamps[job, index] = stamps

    def count(self, what: Counted, tasks: int) -> None:
        self._history.counts.append((what, tasks))

    def mark_changed(self, job: Job) -> None:
        self._changed[job.id] = job

    def mark_dirty(self, ids: Iterable[int]) -> None:
        self._dirty.update(ids)

    def take_dirty(self) -> set[int]:
        dirty = self._dirty.copy()
        self._dirty.clear()
        return dirty

    def take_news(self) -> tuple[Job, set[int] | None] | None:
        """A job whose dependants have news, and of which tasks: for None, of any.

        A job depends only on older ones, so taking the oldest first visits each just once.
        """
        if not self._news:
            return None
        id = heappop(self._news_order)
        return self._jobs[id], self._news.pop(id)

    def leave_behind(self, job: Job) -> None:
        job.prerequisites.drop_tally()
        if job.id not in self._behind:
            heappush(self._behind_order, job.id)
        self._behind[job.id] = job  # It may have left memory, and been loaded again.

    def take_behind(self) -> Job:
        """The oldest job that is behind, which therefore waits for no other that is."""
        return self._behind.pop(heappop(self._behind_order))

    def take_changes(self) -> JobChanges:
        """End the turn. Finished jobs that nothing needs leave memory, since they are stored."""
        assert not self._news
        changes = JobChanges(
            jobs=self._changed.copy(),
            pages={id: job.tasks.take_changed_pages() for id, job in self._changed.items()},
            respecified=self._respecified,
            history=self._history,
        )
        self._forget_finished([*self._changed.values(), *self._visitors])
        self._changed.clear()
        self._visitors.clear()
        self._respecified = set()
        self._history = History()
        return changes

    def _drop_crash_points(self, job: Job, index: int) -> None:
        points = job.progress.crash_points
        if points.pop(index, None) is None:
            return
        job.progress.presumed_deaths.pop(index, None)
        if not points:
            self._suspected.pop(job.id, None)

    def _tell_dependants(self, job: Job, index: int | None = None) -> None:
        self.mark_changed(job)
        if job.id not in self._news:
            heappush(self._news_order, job.id)
        if index is None:
            self._news[job.id] = None
        elif (indexes := self._news.setdefault(job.id, set())) is not None:
            indexes.add(index)

    def _link(self, job: Job) -> None:
        """A finished job may have been loaded without its dependencies, and needs no news."""
        self._index_name(job)
        if job.spec.booking:
            self._by_booking.setdefault(job.spec.booking, {})[job.id] = job
        dependencies = job.spec.dependencies
        if all(id in self._jobs for id in dependencies):
            for id in dependencies:
                self._jobs[id].add_dependant(job)

    def _index_name(self, job: Job) -> None:
        key = (job.spec.user, job.spec.name)
        ids = self._by_name.setdefault(key, [])
        place = bisect_left(ids, job.id)
        is_listed = ids[place : place + 1] == [job.id]
        if job.progress.ended is None and not is_listed:
            ids.insert(place, job.id)
        elif job.progress.ended is not None and is_listed:
            del ids[place]
        if not ids:
            del self._by_name[key]

    def _forget_finished(self, candidates: list[Job]) -> None:
        jobs = self._jobs
        finished = {job.id: job.spec.dependencies for job in candidates if job.finished}
        for id, dependencies in finished.items():
            for dependency in jobs.keys() & dependencies:
                jobs[dependency].remove_dependant(id)
        for id, dependencies in finished.items():
            for each in (id, *dependencies):
                if (job := jobs.get(each)) and job.finished and not job.dependants:
                    del jobs[each]
                    self._suspected.pop(each, None)
                    if booking := job.spec.booking:
                        del self._by_booking[booking][each]
                        if not self._by_booking[booking]:
                            del self._by_booking[booking]
