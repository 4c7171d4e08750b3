"""Reading from the store what a listing of jobs with their tasks needs.

A long listing is read in slices. What changes meanwhile is read again, until a round needs no
pause. So in the end the records agree with the scheduler, as if all had been read at that moment.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from math import ceil
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.queries import PAGE_TASKS, STAGES, UNFINISHED, Job, Stage
from headway.model.queue import WhichTasks
from headway.server.driver import Driver
from headway.server.pacing import SLICE_SECONDS, paced
from headway.store.reader import StoredAttempt, StoredJob, Summary

ChosenJobs = Mapping[int, Collection[int] | None]
"""Each job with the indexes of the tasks that were asked for, unless all were."""

_STAGES_LISTED: dict[WhichTasks, Collection[Stage]] = {
    "all": STAGES,
    "unfinished": UNFINISHED,
    "none": (),
}


class _Page(NamedTuple):
    """What the store has about a page of a job's tasks."""

    too_old: list[int]
    """The positions of the tasks that finished too early to be listed."""
    attempts: list[StoredAttempt]


@dataclass(slots=True)
class JobRecord:
    summary: Summary
    finished: StoredJob | None = None
    """An unfinished job is in the scheduler's memory."""
    pages: dict[int, _Page] = field(default_factory=dict)

    def attempts(self) -> Iterator[StoredAttempt]:
        return chain.from_iterable(self.pages[page].attempts for page in sorted(self.pages))

    def too_old(self) -> Iterator[int]:
        return chain.from_iterable(self.pages[page].too_old for page in sorted(self.pages))


class QueueRecords:
    """For one request."""

    def __init__(
        self, driver: Driver, chosen: ChosenJobs, which: WhichTasks, since: float | None
    ) -> None:
        self._driver = driver
        self._reader = driver.reader
        self._chosen = chosen
        self._stages = _STAGES_LISTED[which]
        self._since = since if which == "all" else None
        self._changed_pages: dict[int, set[int]] = {}
        self.by_job: dict[int, JobRecord] = {}
        """A job that has been pruned may have none."""
        self.tasks = self.attempts = 0
        """How many have been gone through."""

    async def read(self) -> None:
        """The records hold until the caller next yields to the event loop."""
        self._driver.after_commit.append(self._on_commit)
        try:
            queries, slice_seconds = None, SLICE_SECONDS
            while queries is not self._driver.queries or self._changed_pages:
                stale, self._changed_pages = self._changed_pages, {}
                steps = (self._read_job(id, pages) for id, pages in stale.items())
                if queries is not self._driver.queries:  # It is the first round, or a rebuild.
                    queries = self._driver.queries
                    steps = (self._read_job(id, None) for id in self._chosen)
                async for _ in paced(chain.from_iterable(steps), slice_seconds):
                    pass
                slice_seconds *= 2  # So that it ends, however busy the jobs are.
        finally:
            self._driver.after_commit.remove(self._on_commit)

    def listed(self, job: Job) -> list[range]:
        """The positions of the tasks that are to be listed, in order."""
        spans = self._spans(job, range(len(job.tasks)))
        return [*without(spans, self.by_job[job.id].too_old())]

    def _on_commit(self, changes: Changes) -> None:
        for id in changes.jobs.keys() & self._chosen.keys():
            self._changed_pages.setdefault(id, set()).update(changes.pages.get(id, ()))
        for attempt in (update.attempt for update in changes.history.attempts):
            if attempt.job in self._chosen and (job := changes.jobs.get(attempt.job)):
                page = job.tasks.indexes.position(attempt.index) // PAGE_TASKS
                self._changed_pages[job.id].add(page)

    def _read_job(self, id: int, pages: Collection[int] | None) -> Iterator[None]:
        """Read a job, with these pages of its tasks or all. It yields after each step."""
        if not self._exists(id):
            self.by_job.pop(id, None)
            return
        if pages is None:
            self.by_job[id] = JobRecord(self._reader.summary(id))
        record, job = self.by_job[id], self._driver.queries.jobs.get(id)
        record.finished = None
        if job is None or job.finished:
            record.finished = self._reader.stored_job(id)
            job = job or self._reader.decode_job(record.finished)
        self.tasks += len(job.tasks)
        yield
        if job.progress.started is None:
            return
        if pages is None or not record.pages:
            pages = range(ceil(len(job.tasks) / PAGE_TASKS))
        for page in pages:
            first = page * PAGE_TASKS
            positions = range(first, min(first + PAGE_TASKS, len(job.tasks)))
            if any(job.tasks.attempts[first : positions.stop]):
                record.pages[page] = self._read_page(job, positions)
                self.attempts += len(record.pages[page].attempts)
            yield
        if not self._exists(id):  # A prune has taken some of its attempts.
            del self.by_job[id]

    def _exists(self, id: int) -> bool:
        return id in self._driver.queries.jobs or self._reader.has_job(id)

    def _read_page(self, job: Job, positions: range) -> _Page:
        tasks, indexes = job.tasks, job.tasks.indexes
        spans, too_old = self._spans(job, positions), []
        if spans and self._since is not None and len(tasks) > 1:
            first, last = indexes[spans[0][0]], indexes[spans[-1][-1]]
            ended = self._reader.tasks_ended_before(job.id, first, last, self._since)
            too_old = [indexes.position(x) for x in ended if tasks.stage(x) not in UNFINISHED]
        attempts = [
            attempt
            for span in without(spans, too_old)
            for attempt in self._reader.stored_attempts(job.id, indexes[span[0]], indexes[span[-1]])
        ]
        return _Page(too_old, attempts)

    def _spans(self, job: Job, among: range) -> list[range]:
        tasks, only = job.tasks, self._chosen[job.id]
        if only is None:
            return tasks.runs_in(self._stages, among)
        named = (tasks.indexes.position(x) for x in sorted(only) if tasks.stage(x) in self._stages)
        return [range(position, position + 1) for position in named if position in among]


def without(spans: list[range], positions: Iterable[int]) -> Iterator[range]:
    """What is left of the spans, once these positions are taken out. Both ascend."""
    gaps = iter(positions)
    gap = next(gaps, None)
    for span in spans:
        start = span.start
        while gap is not None and gap < span.stop:
            if start < gap:
                yield range(start, gap)
            start, gap = max(start, gap + 1), next(gaps, None)
        if start < span.stop:
            yield range(start, span.stop)
