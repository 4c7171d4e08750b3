"""Building the listing of jobs with their tasks. Its cost follows what is listed.

Tasks that have never started are found as runs of stages, so a million of them are one range.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec import json

from headway.core.queries import Job, Stage
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, State, scheduling_options
from headway.model.queue import QueueAttempt, QueueJob, QueueTask, TaskRange
from headway.model.users import Caller
from headway.model.views import instant, moment
from headway.server.driver import Driver
from headway.server.forks import FORK_FROM_ITEMS, in_fork
from headway.server.views.needs import most_needs
from headway.server.views.queue_records import QueueRecords, without
from headway.server.views.use import JobUse
from headway.store.reader import StoredAttempt, Summary, decode_attempt

MAX_AWAITED_LISTED = 100
_MOST_ON_LOOP = 1000
"""Of jobs and attempts."""


class QueueView:
    """For one request, at the moment when its records have been read."""

    def __init__(
        self, caller: Caller, driver: Driver, records: QueueRecords, use_of: Callable[[Job], JobUse]
    ) -> None:
        self._caller = caller
        self._reader = driver.reader
        self._queries = driver.queries
        self._records = records
        self._use_of = use_of
        self._survey = self._queries.survey()

    async def encoded(self) -> list[bytes]:
        """Each job as JSON, oldest first. A job's place in the queue takes a walk of all of it."""
        records = self._records
        is_short = len(records.by_job) + records.attempts <= _MOST_ON_LOOP
        if is_short and records.tasks + len(self._queries.jobs) < FORK_FROM_ITEMS:
            return self._encode()
        return await in_fork(self._encode)

    def _encode(self) -> list[bytes]:
        encoded = []
        for id, record in sorted(self._records.by_job.items()):
            job = self._queries.jobs.get(id)
            if job is None:
                assert record.finished
                job = self._reader.decode_job(record.finished)
            started = [*self._started_tasks(job, [*record.attempts()])]
            spans = self._records.listed(job)
            encoded.append(json.encode(self._of_job(job, record.summary, spans, started)))
        return encoded

    def _of_job(
        self, job: Job, summary: Summary, spans: list[range], started: list[QueueTask]
    ) -> QueueJob:
        spec, needs, progress = job.spec, most_needs(job.spec), job.progress
        return QueueJob(
            **scheduling_options(spec),
            id=job.id,
            name=spec.name,
            user=spec.user,
            account=spec.account.name,
            own=(spec.user, spec.account) == (self._caller.name, self._caller.account),
            state=job.state,
            tasks=len(job.tasks),
            counts=job.counts(),
            indexes=spec.indexes,
            numbered=spec.numbered,
            annotations=spec.annotations,
            command=summary.command,
            cwd=summary.cwd,
            submitted=moment(progress.submitted),
            started=moment(progress.started),
            ended=moment(progress.ended),
            cpus=needs.cpus,
            memory=needs.memory or None,
            gpus=0 if needs.each_gpu.is_by_memory else needs.gpu_amount,
            resources=dict(needs.resources),
            nodes=job.nodes,
            exclusive=spec.exclusive,
            on=spec.on,
            not_on=spec.not_on,
            not_before=moment(spec.not_before),
            deadline=moment(spec.deadline),
            booking=f"b{spec.booking}" if spec.booking else None,
            paused=progress.paused,
            awaits=[other.id for other in self._queries.awaited_by(job, MAX_AWAITED_LISTED)],
            jobs_ahead=self._survey.jobs_ahead(job),
            started_tasks=started,
            unstarted_tasks=self._unstarted_tasks(job, spans, started),
        )

    def _started_tasks(self, job: Job, stored: list[StoredAttempt]) -> Iterator[QueueTask]:
        if not stored:
            return
        use = self._use_of(job)
        ending = {index for lease in job.leases.values() for index in lease.cancelled}
        for index, attempts in groupby(map(decode_attempt, stored), attrgetter("index")):
            state = job.state_of(job.tasks.stage(index))
            yield QueueTask(
                index=index,
                number=job.number_of(index),
                state=state,
                attempts=[_attempt(each, use) for each in attempts],
                ending=index in ending,
                reason_code=self._reason_code(job, index, state),
            )

    def _unstarted_tasks(
        self, job: Job, spans: list[range], started: list[QueueTask]
    ) -> list[TaskRange]:
        indexes = job.tasks.indexes
        if len(indexes) == 1:
            return [self._range(job, indexes)] if spans and not started else []
        taken = (indexes.position(task.index) for task in started)
        by_stage: dict[Stage, list[range]] = {}
        for span in without(spans, taken):
            for stage, positions in job.tasks.runs_of_stages(span):
                by_stage.setdefault(stage, []).append(positions)
        return [
            self._range(job, Indexes(run for each in runs for run in indexes.runs_at(each)))
            for runs in by_stage.values()
        ]

    def _range(self, job: Job, alike: Indexes) -> TaskRange:
        index = alike[0]
        state = job.state_of_task(index)
        code = self._reason_code(job, index, state)
        return TaskRange(indexes=str(alike), count=len(alike), state=state, reason_code=code)

    def _reason_code(self, job: Job, index: int, state: State) -> str | None:
        if state.finished or state is State.RUNNING:
            return None
        return self._survey.cause(job, index).code


def _attempt(attempt: Attempt, use: JobUse) -> QueueAttempt:
    needs, end = use.needs_of(attempt), attempt.outcome
    return QueueAttempt(
        attempt=attempt.number,
        workers=tuple(attempt.worker.split(",")),
        cpus=needs.cpus,
        memory=needs.memory or None,
        gpus=attempt.gpus,
        time=use.time_of(attempt),
        started=instant(attempt.started),
        ended=instant(end.ended) if end else None,
        exit_code=end.exit_code if end else None,
        signal=end.signal if end else None,
        failure=end.failure if end else None,
        interrupted=end.interrupted if end else False,
        use=use.of_attempt(attempt),
    )
