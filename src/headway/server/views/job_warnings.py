"""Reasons to doubt a job's results: scripts that changed under it, and ignored results."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from itertools import islice

from headway.core.queries import STAGES, Job
from headway.model.indexes import Indexes
from headway.model.task_table import BadResults, ChangedScript, JobWarnings, ScriptVersion
from headway.server.views.task_table import AWAITING_ATTEMPT, PAGE_TASKS
from headway.server.views.task_values import TaskValues
from headway.store.reader import Reader
from headway.store.results import AttemptRow, decode_scripts

VERSIONS_LISTED = 20


class _Versions:
    """Which tasks had which version of one script."""

    def __init__(self) -> None:
        self.tasks: defaultdict[str, list[int]] = defaultdict(list)
        self._first_seen: dict[str, float] = {}

    def add(self, digest: str, attempt: AttemptRow) -> None:
        self.tasks[digest].append(attempt.task)
        self._first_seen[digest] = min(
            self._first_seen.get(digest, attempt.started), attempt.started
        )

    def earliest(self) -> list[ScriptVersion]:
        digests = sorted(self._first_seen, key=self._first_seen.__getitem__)[:VERSIONS_LISTED]
        return [
            ScriptVersion(digest, len(self.tasks[digest]), str(Indexes.of(self.tasks[digest])))
            for digest in digests
        ]


async def job_warnings(reader: Reader, job: Job, values: TaskValues) -> JobWarnings:
    """The job's attempts are read only if some attempt, the latest or not, gives cause."""
    scripts = {name: _Versions() for name in reader.results.changed_scripts(job.id)}
    if not (scripts or reader.results.has_bad_result(job.id)):
        return JobWarnings()
    bad_count, first_bad = 0, None
    async for attempt in _latest_attempts(reader, job):
        if attempt.result_problem:
            bad_count += 1
            first_bad = first_bad or (attempt.task, attempt.result_problem)
        for name, digest in decode_scripts(attempt.scripts or "{}").items():
            if name in scripts:
                scripts[name].add(digest, attempt)
    changed = [
        ChangedScript(name, len(versions.tasks), versions.earliest())
        for name, versions in scripts.items()
        if len(versions.tasks) > 1
    ]
    if first_bad is None:
        return JobWarnings(changed)
    index, problem = first_bad
    return JobWarnings(changed, BadResults(bad_count, index, values.of([index])[0], problem))


async def _latest_attempts(reader: Reader, job: Job) -> AsyncIterator[AttemptRow]:
    """The server's other work goes on between pages."""
    stages = [stage for stage in STAGES if stage not in AWAITING_ATTEMPT]
    first = 0
    while indexes := list(islice(job.tasks.find(stages, first), PAGE_TASKS)):
        for attempt in reader.results.latest_attempts(job.id, indexes).values():
            yield attempt
        first = indexes[-1] + 1
        await asyncio.sleep(0)
