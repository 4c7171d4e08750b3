"""A page of the table of a job's tasks.

Its rows are quicker to build and to read than `TaskInfo`s, so that 100,000 tasks can be sorted
while their user waits.
"""

import time
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import islice, takewhile

from msgspec import json

from headway.core.queries import STAGES, UNSENT, Job, Stage
from headway.model.errors import RefusedError
from headway.model.gpus import WHOLE_DEVICE
from headway.model.jobs import Failure, State
from headway.model.measurements import Figures
from headway.model.resources import Needs
from headway.model.results import decode_result
from headway.model.task_table import TablePage, TaskRow
from headway.server.views.task_values import TaskValues
from headway.server.views.use import JobUse
from headway.store.reader import Reader, stored_use
from headway.store.results import AttemptRow, decode_scripts

PAGE_TASKS = 5000
_MOST_IN_A_PAGE = 20 * PAGE_TASKS
"""Tasks may enter a state after its pages were cut."""
AWAITING_ATTEMPT = (*UNSENT, Stage.QUEUED)
"""The stages in which a task's latest attempt no longer speaks for it."""

_decode_needs = lru_cache(maxsize=64)(json.Decoder(Needs).decode)


def page_breaks(job: Job, state: State | None) -> list[int]:
    """The index at which each page but the first begins, so that several can be asked at once."""
    breaks: list[int] = []
    passed = 0
    for positions in job.tasks.runs_in(listed_stages(job, state)):
        breaks += (job.tasks.indexes[x] for x in positions[-passed % PAGE_TASKS :: PAGE_TASKS])
        passed += len(positions)
    return breaks[1:]


def stages_in(job: Job, states: Container[State]) -> list[Stage]:
    """The stages whose tasks users see in one of these states."""
    return [stage for stage in STAGES if job.state_of(stage) in states]


def listed_stages(job: Job, state: State | None) -> list[Stage]:
    """The stages in a listing of one state, or of all."""
    return stages_in(job, [state] if state else [*State])


def table_page(
    reader: Reader, job: Job, use: JobUse, values: TaskValues, state: State | None, span: range
) -> TablePage:
    found = job.tasks.find(listed_stages(job, state), span.start)
    indexes = list(islice(takewhile(span.__contains__, found), _MOST_IN_A_PAGE + 1))
    if len(indexes) > _MOST_IN_A_PAGE:
        raise RefusedError("Too many tasks have changed state during the listing. List them again.")
    return TablePage(
        rows=list(task_rows(reader, job, use, indexes, values.is_owner)),
        values=values.columns(indexes),
        used=values.used,
    )


def task_rows(
    reader: Reader, job: Job, use: JobUse, indexes: Sequence[int], is_owner: bool
) -> Iterator[TaskRow]:
    """The indexes ascend."""
    attempts = reader.results.latest_attempts(job.id, indexes)
    states = {stage: job.state_of(stage) for stage in STAGES}
    has_versions = bool(reader.results.changed_scripts(job.id))
    now = time.time()
    for index in indexes:
        stage, attempt = job.tasks.stage(index), attempts.get(index)
        if attempt is None or stage in AWAITING_ATTEMPT:
            yield TaskRow(index, states[stage], attempt.number if attempt else 0)
            continue
        gpus: tuple[str, ...] = ()
        gpu_share = None
        if attempt.gpus:
            needs = use.granted_to(index, attempt.number) or _decode_needs(attempt.needs)
            gpus, gpu_share = tuple(attempt.gpus.split(",")), needs.each_gpu.share / WHOLE_DEVICE
        yield TaskRow(
            index=index,
            state=states[stage],
            attempts=attempt.number,
            worker=attempt.worker,
            gpus=gpus,
            gpu_share=gpu_share,
            started=attempt.started,
            elapsed=(now if attempt.ended is None else attempt.ended) - attempt.started,
            use=_typical_use(attempt, use),
            exit_code=attempt.exit_code,
            signal=attempt.signal,
            failure=Failure(attempt.failure) if attempt.failure else None,
            message=attempt.message,
            result=decode_result(attempt.result) if is_owner else None,
            scripts=decode_scripts(attempt.scripts) if has_versions and attempt.scripts else None,
        )


def _typical_use(attempt: AttemptRow, use: JobUse) -> Figures:
    if attempt.ended is None:
        return use.of_running(attempt.task, attempt.number).now
    stored = stored_use(attempt.use, attempt.peak_memory)
    return Figures(stored.mean.cpus, stored.peak.memory, stored.mean.gpus, stored.peak.gpu_memory)
