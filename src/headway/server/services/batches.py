"""Submitting many jobs in one request.

Each job is checked, and accepted or refused, as if it had come alone. They go to the scheduler in
slices, which share a turn and a commit, and between which the server does its other work.
"""

import asyncio
import time
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from headway.core import events
from headway.model.batches import (
    DEPENDS_ON_REFUSED,
    Batch,
    BatchEntry,
    BatchResult,
    DependencyField,
)
from headway.model.commands import Definition
from headway.model.errors import BadInputError, HeadwayError, RefusedError, UnavailableError
from headway.model.jobs import JobSpec
from headway.model.requests import Submission, to_bytes
from headway.model.users import Caller
from headway.model.views import Receipt
from headway.server.driver import Driver
from headway.server.services.jobs import JobService
from headway.server.views import answers

SLICE_JOBS = 100
SLICE_SECONDS = 0.02
"""A slice also ends once its checks have taken this much CPU time: large jobs store slowly."""
SLICE_ENV_BYTES = 1 << 20

_DEPENDENCY_FIELDS = get_args(DependencyField)


class _Admitted(NamedTuple):
    submission: Submission
    spec: JobSpec
    definition: Definition
    warnings: list[str]


class BatchService:
    def __init__(self, driver: Driver, jobs: JobService) -> None:
        self._driver = driver
        self._jobs = jobs
        self._storing = asyncio.Lock()

    async def submit(self, caller: Caller, batch: Batch) -> list[BatchResult]:
        _check_batch(batch)
        return await _Intake(self._driver, self._jobs, self._storing, caller, batch).run()


class _Intake:
    """One batch on its way to the scheduler."""

    def __init__(
        self, driver: Driver, jobs: JobService, storing: asyncio.Lock, caller: Caller, batch: Batch
    ) -> None:
        self._driver = driver
        self._jobs = jobs
        self._storing = storing
        self._caller = caller
        self._batch = batch
        env_bytes = sum(len(name) + len(to_bytes(value)) for name, value in batch.env.items())
        self._slice_jobs = min(SLICE_JOBS, SLICE_ENV_BYTES // max(env_bytes, 1))
        self._slice: dict[int, _Admitted] = {}
        self._slice_ends = 0.0
        self._checked_folders: set[object] = set()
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
            or time.thread_time() > self._slice_ends
            or _goes_alone(entry.job)
            or any(x in self._slice for positions in entry.earlier.values() for x in positions)
        )

    async def _take(self, position: int, entry: BatchEntry) -> None:
        if receipt := self._jobs.earlier_receipt(self._caller, entry.job):
            self._record(position, receipt)
            return
        submission = self._submission_of(entry)
        if _goes_alone(submission):
            self._record(position, await self._jobs.submit(self._caller, submission))
        else:
            admitted = await self._jobs.admit(
                self._caller, submission, checked=self._checked_folders
            )
            self._slice[position] = _Admitted(submission, *admitted)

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
        admitted, self._slice = self._slice, {}
        if admitted:
            # A repeat of this request may be under way, and each key must be stored only once.
            async with self._storing:
                await asyncio.gather(*(self._store(*each) for each in admitted.items()))
        else:
            await asyncio.sleep(0)
        self._slice_ends = time.thread_time() + SLICE_SECONDS

    async def _store(self, position: int, job: _Admitted) -> None:
        try:
            receipt = self._jobs.earlier_receipt(self._caller, job.submission)
            if receipt is None:
                accepted = await self._driver.ask(events.Submit(job.spec), job.definition)
                receipt = answers.receipt(accepted, job.warnings)
        except HeadwayError as error:
            self._record(position, error)
        else:
            self._record(position, receipt)

    def _record(self, position: int, outcome: Receipt | HeadwayError) -> None:
        self._outcomes[position] = outcome
        if isinstance(outcome, UnavailableError):
            self._outage = outcome


def _goes_alone(job: Submission) -> bool:
    """Whether a job may take long to accept, or needs more done for it than storing."""
    wants_promise = job.now or job.deadline is not None or job.booking is not None
    return job.is_sweep or wants_promise or job.snapshot is not None or job.attached


def _check_batch(batch: Batch) -> None:
    keys = [entry.job.key for entry in batch.jobs if entry.job.key]
    if len(set(keys)) < len(keys):
        raise BadInputError("Two jobs of the batch have the same key. Give each its own.")
    for position, entry in enumerate(batch.jobs):
        for positions in entry.earlier.values():
            if max(positions, default=-1) >= position:
                raise BadInputError(
                    f"The job at position {position} depends on that at {max(positions)}. "
                    "Put each job after those that it depends on."
                )
        named = (x for name in _DEPENDENCY_FIELDS for x in getattr(entry.job, name))
        if any(isinstance(each, str) and each.startswith("last") for each in named):
            raise BadInputError(
                "Among many jobs it is not clear which is `last`. Name the job that is meant."
            )


def _result(outcome: Receipt | HeadwayError) -> BatchResult:
    if isinstance(outcome, Receipt):
        return BatchResult(receipt=outcome)
    return BatchResult(problem=answers.problem(outcome))
