"""Submitting many jobs in one request.

Each job is checked, and accepted or refused, as if it had come alone. They go to the scheduler in
slices, which share a turn and a commit, and between which the server does its other work.
"""

import asyncio
import time
from typing import Any

from msgspec.structs import replace

from headway.model.batches import (
    DEPENDS_ON_REFUSED,
    Batch,
    BatchEntry,
    BatchResult,
    check_not_last,
    goes_alone,
)
from headway.model.errors import BadInputError, HeadwayError, RefusedError, UnavailableError
from headway.model.requests import Submission, to_bytes
from headway.model.users import Caller
from headway.model.views import Receipt
from headway.server.services.jobs import JobService
from headway.server.submission.admission import Admitted
from headway.server.views import answers

SLICE_JOBS = 100
SLICE_SECONDS = 0.02
"""A slice also ends once its checks have taken this much CPU time: large jobs store slowly."""
SLICE_ENV_BYTES = 1 << 20
SLICE_DEPENDENCIES = 1000
"""Those that have finished are read from the store, for each job that names them."""


class BatchService:
    def __init__(self, jobs: JobService) -> None:
        self._jobs = jobs

    async def submit(self, caller: Caller, batch: Batch) -> list[BatchResult]:
        _check_batch(batch)
        return await _Intake(self._jobs, caller, batch).run()


class _Intake:
    """One batch on its way to the scheduler."""

    def __init__(self, jobs: JobService, caller: Caller, batch: Batch) -> None:
        self._jobs = jobs
        self._admission = jobs.admission(caller)
        self._caller = caller
        self._batch = batch
        env_bytes = sum(len(name) + len(to_bytes(value)) for name, value in batch.env.items())
        self._slice_jobs = min(SLICE_JOBS, SLICE_ENV_BYTES // max(env_bytes, 1))
        self._slice: dict[int, Admitted] = {}
        self._slice_dependencies = 0
        self._slice_ends = 0.0
        self._outcomes: dict[int, Receipt | HeadwayError] = {}
        self._outage: UnavailableError | None = None

    async def run(self) -> list[BatchResult]:
        await self._end_slice()
        for position, entry in enumerate(self._batch.jobs):
            if self._must_end_slice_before(entry):
                await self._end_slice()
            if self._outage:
                self._outcomes[position] = self._outage
                continue
            try:
                await self._take(position, entry)
            except HeadwayError as error:
                self._record(position, error)
        await self._end_slice()
        return [_result(self._outcomes[position]) for position in range(len(self._batch.jobs))]

    def _must_end_slice_before(self, entry: BatchEntry) -> bool:
        """A job is checked against those that it depends on, so they must be stored by then."""
        return (
            len(self._slice) >= self._slice_jobs
            or self._slice_dependencies >= SLICE_DEPENDENCIES
            or time.thread_time() > self._slice_ends
            or goes_alone(entry.job)
            or any(x in self._slice for positions in entry.earlier.values() for x in positions)
        )

    async def _take(self, position: int, entry: BatchEntry) -> None:
        if receipt := self._jobs.storing.earlier_receipt(self._caller, entry.job.key):
            self._record(position, receipt)
            return
        submission = self._submission_of(entry)
        if goes_alone(submission):
            self._record(position, await self._jobs.submit(self._caller, submission))
            return
        admitted = self._slice[position] = await self._admission.admit(submission)
        self._slice_dependencies += len(admitted.spec.dependencies)

    def _submission_of(self, entry: BatchEntry) -> Submission:
        job = entry.job
        dependencies: dict[str, Any] = {
            name: [*getattr(job, name), *map(self._id_at, positions)]
            for name, positions in entry.earlier.items()
        }
        return replace(job, env=self._batch.env | job.env, **dependencies)

    def _id_at(self, position: int) -> int:
        if isinstance(outcome := self._outcomes[position], Receipt):
            return outcome.id
        raise RefusedError(DEPENDS_ON_REFUSED)

    async def _end_slice(self) -> None:
        if self._slice:
            await self._store(self._slice)
        await asyncio.sleep(0)
        self._slice = {}
        self._slice_dependencies = 0
        self._slice_ends = time.thread_time() + SLICE_SECONDS

    async def _store(self, jobs: dict[int, Admitted]) -> None:
        try:
            outcomes = await self._jobs.storing.store(self._caller, [*jobs.values()])
        except HeadwayError as error:
            outcomes = [error] * len(jobs)
        for position, outcome in zip(jobs, outcomes, strict=True):
            self._record(position, outcome)

    def _record(self, position: int, outcome: Receipt | HeadwayError) -> None:
        self._outcomes[position] = outcome
        if isinstance(outcome, UnavailableError):
            self._outage = outcome


def _check_batch(batch: Batch) -> None:
    by_key: dict[str, int] = {}
    for position, entry in enumerate(batch.jobs):
        if entry.job.key and (first := by_key.setdefault(entry.job.key, position)) != position:
            raise BadInputError(
                f"The jobs at positions {first} and {position} have the same key. "
                "Give each its own."
            )
        for positions in entry.earlier.values():
            if max(positions, default=-1) >= position:
                raise BadInputError(
                    f"The job at position {position} depends on that at {max(positions)}. "
                    "Put each job after those that it depends on."
                )
        check_not_last(entry.job, position)


def _result(outcome: Receipt | HeadwayError) -> BatchResult:
    if isinstance(outcome, Receipt):
        return BatchResult(receipt=outcome)
    return BatchResult(problem=answers.problem(outcome))
