"""Building the listing of jobs with their tasks. Its cost follows what is listed.

Tasks that have never started are found as runs of stages, so a million of them are one range.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import groupby, islice
from operator import attrgetter
from typing import cast

from msgspec import Raw, json

from headway.core.queries import STAGES, UNFINISHED, Job, Queries, Stage
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, State, scheduling_options
from headway.model.queue import QueueAttempt, QueueJob, QueueTask, TaskRange, WhichTasks
from headway.model.users import Caller
from headway.model.views import instant, moment
from headway.server.forks import in_fork
from headway.server.views.needs import most_needs
from headway.server.views.use import JobUse
from headway.store.reader import Reader, StoredAttempt, Summary, decode_attempt

MAX_AWAITED_LISTED = 100
_MOST_ON_LOOP = 1000
"""Of jobs and attempts, or of one job's ranges of tasks."""

_STAGES_LISTED: dict[WhichTasks, Collection[Stage]] = {
    "all": STAGES,
    "unfinished": UNFINISHED,
    "none": (),
}


class QueueView:
    """For one request."""

    def __init__(
        self, caller: Caller, reader: Reader, queries: Queries, use_of: Callable[[Job], JobUse]
    ) -> None:
        self._caller = caller
        self._reader = reader
        self._queries = queries
        self._use_of = use_of
        self._survey = queries.survey()

    async def of_jobs(
        self, chosen: Mapping[Job, set[int] | None], which: WhichTasks, since: float | None
    ) -> list[QueueJob]:
        """Each job comes with the indexes of the tasks that were asked for, unless all were.

        The store is read first. The rest needs only memory, and a fork sees that as it was then.
        """
        summaries = self._reader.summaries([job.id for job in chosen])
        begun: dict[Job, tuple[list[range], list[StoredAttempt]]] = {}
        for job, only in chosen.items():
            if job.progress.started is not None:
                spans = self._listed(job, only, which, since)
                begun[job] = spans, self._stored_attempts(job, spans)

        def of_job(job: Job) -> QueueJob:
            spans, stored = begun.get(job) or (self._listed(job, chosen[job], which, since), [])
            return self._of_job(job, summaries[job.id], spans, [*self._started_tasks(job, stored)])

        items = len(chosen) + sum(len(stored) for _, stored in begun.values())
        if items <= _MOST_ON_LOOP and not any(map(_is_scattered, chosen)):
            return [*map(of_job, chosen)]
        # Encoding them is slow too. A `Raw` goes into the answer as it is.
        encoded = await in_fork(lambda: [Raw(json.encode(of_job(job))) for job in chosen])
        return cast(list[QueueJob], encoded)

    def _listed(
        self, job: Job, only: set[int] | None, which: WhichTasks, since: float | None
    ) -> list[range]:
        """The positions of the tasks that are to be listed, in order."""
        tasks, spans = job.tasks, _spans(job, _STAGES_LISTED[which], only)
        if since is None or which != "all" or len(tasks) == 1 or job.progress.started is None:
            return spans
        ended = self._reader.tasks_ended_before(job.id, since)
        old = (tasks.indexes.position(x) for x in ended if tasks.stage(x) not in UNFINISHED)
        return [*_without(spans, old)]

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
            awaits=[other.id for other in self._queries.awaited_by(job)[:MAX_AWAITED_LISTED]],
            jobs_ahead=self._survey.jobs_ahead(job),
            started_tasks=started,
            unstarted_tasks=self._unstarted_tasks(job, spans, started),
        )

    def _stored_attempts(self, job: Job, spans: list[range]) -> list[StoredAttempt]:
        indexes, read = job.tasks.indexes, self._reader.stored_attempts
        return [row for x in spans for row in read(job.id, indexes[x[0]], indexes[x[-1]])]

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
        for span in _without(spans, taken):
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


def _is_scattered(job: Job) -> bool:
    """Whether its tasks change stage so often that their ranges would be slow to list."""
    if len(job.tasks) <= _MOST_ON_LOOP:
        return False
    runs = job.tasks.runs_of_stages(range(len(job.tasks)))
    return any(islice(runs, _MOST_ON_LOOP, None))


def _spans(job: Job, stages: Collection[Stage], only: Collection[int] | None) -> list[range]:
    tasks = job.tasks
    if only is None:
        return tasks.runs_in(stages)
    positions = (tasks.indexes.position(x) for x in sorted(only) if tasks.stage(x) in stages)
    return [range(position, position + 1) for position in positions]


def _without(spans: list[range], positions: Iterable[int]) -> Iterator[range]:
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
