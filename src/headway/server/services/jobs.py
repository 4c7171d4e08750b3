"""What the server can be asked to do with jobs."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec.structs import asdict, replace

from headway import text
from headway.core import events
from headway.core.queries import Job, Queries
from headway.core.reasons.refusals import NoSuchJob, NoSuchTask, NumberOfTask
from headway.files.access import FileAccess
from headway.files.attachment import Reading
from headway.files.watchdog import HungError
from headway.model.commands import Expander
from headway.model.errors import (
    BadInputError,
    ForbiddenError,
    NotFoundError,
    RefusedError,
    UnavailableError,
)
from headway.model.home import Home
from headway.model.indexes import Indexes
from headway.model.jobs import Amendment, Attempt, JobSpec, Recipient, Stream
from headway.model.names import JobReference
from headway.model.requests import (
    JobFilter,
    NewTerms,
    Rerun,
    RetryTerms,
    Submission,
    Watch,
)
from headway.model.row_pages import RowPages, packed_bytes
from headway.model.text import readable
from headway.model.units import format_duration
from headway.model.users import Caller
from headway.model.views import (
    Cancelled,
    DryRun,
    JobInfo,
    Reason,
    Receipt,
)
from headway.server.background.folder_probes import FolderProber
from headway.server.driver import Driver
from headway.server.pacing import paced, run_paced
from headway.server.services.attachments import GRACE_SECONDS, Attachments
from headway.server.services.cancelling import cancel_together
from headway.server.services.job_filters import plan_cancellation
from headway.server.services.job_folders import JobFolders
from headway.server.services.logs import Cursor, Log, Piece, Selection
from headway.server.services.preloading import preloading
from headway.server.services.reviving import Reviving
from headway.server.services.snapshots import SnapshotService
from headway.server.services.storing import Storing
from headway.server.submission.admission import Admission, Admitted
from headway.server.submission.inputs import InputChecker
from headway.server.submission.reruns import build_rerun
from headway.server.views import answers
from headway.server.views import jobs as job_views
from headway.store.sweep_tables import STEP_BYTES

DRY_RUN_COMMANDS = 1000
CONFIRM_SECONDS = 2.0
"""How long `cancel` and `pause` wait to see the worker carry them out."""

FOLLOW_SECONDS = 20.0
FOLLOW_POLL_SECONDS = 0.1
FOLLOW_IDLE_SECONDS = 1.0
READER_WAITS_SECONDS = 1.0
"""An attached reader that has found nothing for this long no longer holds up other tasks."""


class JobService:
    def __init__(
        self,
        home: Home,
        driver: Driver,
        files: FileAccess,
        job_folders: JobFolders,
        folder_prober: FolderProber,
        attachments: Attachments,
    ) -> None:
        self._home = home
        self._driver = driver
        self._reader = driver.reader
        self._files = files
        self._job_folders = job_folders
        self._attachments = attachments
        self.snapshots = SnapshotService(home, driver, files, job_folders.cluster)
        self._folder_prober = folder_prober
        self._input_checker = InputChecker(driver, files)
        self._reviving = Reviving(driver)
        self.storing = Storing(driver)

    def resolve(self, caller: Caller, reference: JobReference) -> int:
        if reference != "last":
            if reference not in self._driver.queries.jobs and not self._reader.has_job(reference):
                task = self._task_numbered(reference)
                raise text.error_for(
                    NumberOfTask(reference, *task) if task else NoSuchJob(reference)
                )
            return reference
        if (id := self._reader.last_job(caller.name)) is None:
            raise NotFoundError("You have no jobs yet, so there is no `last`.")
        return id

    def own(self, caller: Caller, reference: JobReference) -> int:
        """A job that the caller may change."""
        id = self.resolve(caller, reference)
        _check_job_owner(caller, id, self._spec(id), "change it")
        return id

    def job(self, caller: Caller, reference: JobReference, index: int | None = None) -> Job:
        job = self._driver.job(self.resolve(caller, reference))
        if index is not None and index not in job.tasks.indexes:
            raise text.error_for(NoSuchTask(job.id, index, job.spec.indexes))
        return job

    async def select(
        self,
        caller: Caller,
        references: list[tuple[JobReference, int | None]] | None,
        user: str | None,
        name: str | None,
        since: float | None,
    ) -> dict[int, set[int] | None]:
        """The jobs of a listing, each with those of its tasks that were named, or None for all."""
        if references is None:
            pages = paced(self._reader.listings.recent(since, user, name))
            return {id: None async for ids in pages for id in ids}
        named: defaultdict[int, set[int | None]] = defaultdict(set)
        async for reference, index in paced(references):
            id = (self._reader.last_job(caller.name) or 0) if reference == "last" else reference
            if self._reader.has_job(id):
                named[id].add(index)
            elif index is None and (task := self._task_numbered(id)):
                named[task[0]].add(task[1])
        chosen: dict[int, set[int] | None] = {}
        async for id in paced(filter(self._reader.has_job, named)):
            spec, ended = self._spec(id), self._reader.progress(id).ended
            if user not in (None, spec.user) or name not in (None, spec.name):
                continue
            if since is not None and ended is not None and ended < since:
                continue
            indexes = Indexes.parse(spec.indexes)
            if None in named[id]:
                chosen[id] = None
            elif known := {x for x in named[id] if x is not None and x in indexes}:
                chosen[id] = known
        return chosen

    def tail(self, caller: Caller, job: Job) -> job_views.Tail:
        async def tail(attempt: Attempt) -> str:
            if not caller.may_access(job.spec.user, job.spec.account):
                return ""
            try:
                return await self._log(job, [Stream.STDERR]).tail(job, attempt)
            except RefusedError as error:
                return f"[headway: {error}]" if isinstance(error, HungError) else ""

        return tail

    async def submit(self, caller: Caller, submission: Submission) -> Receipt:
        if receipt := self.storing.earlier_receipt(caller, submission.key):
            return receipt
        job = await self.admission(caller).admit(submission)
        if packed_bytes(job.definition.table) <= STEP_BYTES:
            return await self._submit_admitted(caller, job, submission.attached)
        writer, pages = self._driver.writer, RowPages.of(job.definition.table).pages
        try:
            with writer.sweep_tables.staging() as table:
                await run_paced(writer.sweep_tables.fill(table, pages))
                staged = job._replace(definition=replace(job.definition, staged_table=table))
                return await self._submit_admitted(caller, staged, submission.attached)
        finally:
            with suppress(UnavailableError):  # The next `prune` then frees the table.
                if writer.sweep_tables.find_abandoned():
                    await run_paced(writer.pruner().sweep())

    async def _submit_admitted(self, caller: Caller, job: Admitted, attached: bool) -> Receipt:
        if attached:
            command = replace(job.definition.command, attached_until=time.time() + GRACE_SECONDS)
            job = job._replace(definition=replace(job.definition, command=command))
        (outcome,) = await self.storing.store(caller, [job])
        if isinstance(outcome, Receipt):
            return outcome
        if isinstance(outcome, BadInputError | RefusedError):
            await self.snapshots.discard(job.spec.account)
        raise outcome

    async def dry_run(self, caller: Caller, submission: Submission) -> DryRun:
        spec, definition, warnings = await self.admission(caller).admit(submission, dry_run=True)

        def why(accepted: events.Accepted, changes: events.Changes, queries: Queries) -> Reason:
            job = changes.jobs[accepted.job]
            if job.leases:
                return answers.plain_reason("would_start", "It would start at once.", queries.now)
            return answers.reason(queries, job, None, self._driver.problem)

        async with preloading(self._driver, spec.dependencies):
            accepted, reason = await self._driver.dry_run(events.Submit(spec), why, definition)
        expander, rows = Expander(definition.command), definition.rows
        commands = [
            [*map(readable, expander.argv(index, rows[index - 1] if rows else ()))]
            for index in islice(Indexes.parse(spec.indexes), DRY_RUN_COMMANDS)
        ]
        return DryRun(
            **asdict(reason),
            tasks=accepted.tasks,
            commands=commands,
            warnings=warnings + answers.warnings_of(accepted),
            timed_warnings=answers.timed_warnings_of(accepted),
        )

    async def rerun(self, caller: Caller, id: int, rerun: Rerun) -> Receipt:
        submission, warnings = await build_rerun(self._reader, caller, id, rerun)
        receipt = await self.submit(caller, submission)
        return replace(receipt, warnings=warnings + receipt.warnings)

    async def dry_rerun(self, caller: Caller, id: int, rerun: Rerun) -> DryRun:
        submission, warnings = await build_rerun(self._reader, caller, id, rerun)
        plan = await self.dry_run(caller, submission)
        return replace(plan, warnings=warnings + plan.warnings)

    def reason(self, job: Job, index: int | None = None) -> Reason:
        return answers.reason(self._driver.queries, job, index, self._driver.problem)

    async def cancel(
        self, id: int, index: int | None, indexes: str | None, waiting: bool
    ) -> Receipt:
        if index is not None and (indexes is not None or waiting):
            raise BadInputError("`index` goes with neither `indexes` nor `waiting`.")
        request: events.Request = events.Cancel(id, index)
        if indexes is not None or waiting:
            chosen = None if indexes is None else Indexes.parse(indexes)
            request = events.CancelSome(id, chosen, waiting)
        receipt = answers.receipt(await self._driver.ask(request))
        await self._confirm_cancelled([receipt])
        return receipt

    async def cancel_several(self, caller: Caller, which: JobFilter) -> Cancelled:
        def own(reference: JobReference, index: int | None) -> int:
            id = self.own(caller, reference)
            return id if index is None else self.job(caller, id, index).id

        named, matched, warnings = await plan_cancellation(self._driver, caller, which, own)
        accepted = await cancel_together(self._driver, [*named, *matched], which.state)
        receipts = [answers.receipt(accepted[place]) async for place in paced(sorted(accepted))]
        await self._confirm_cancelled(receipts)
        return Cancelled(receipts, warnings)

    async def requeue(self, id: int, index: int | None) -> Receipt:
        return answers.receipt(await self._reviving.ask(events.Requeue(id, index)))

    async def signal(self, id: int, index: int | None, number: int, to: Recipient) -> Receipt:
        return answers.receipt(await self._driver.ask(events.SendSignal(id, index, number, to)))

    async def hold(self, id: int) -> Receipt:
        return answers.receipt(await self._driver.ask(events.Hold(id)))

    async def pause(self, id: int) -> Receipt:
        accepted = await self._driver.ask(events.Pause(id))
        await self._unconfirmed(id, _has_unpaused_lease, time.monotonic() + CONFIRM_SECONDS)
        return answers.receipt(accepted)

    async def resume(self, id: int) -> Receipt:
        return answers.receipt(await self._driver.ask(events.Resume(id)))

    async def update(self, id: int, terms: NewTerms) -> Receipt:
        return answers.receipt(await self._driver.ask(events.Update(id, _amendment(terms))))

    async def retry(self, id: int, index: int | None, terms: RetryTerms) -> Receipt:
        request = events.Retry(id, index, _amendment(terms), terms.cancelled)
        return answers.receipt(await self._reviving.ask(request))

    async def wait(self, caller: Caller, watch: Watch) -> list[JobInfo]:
        ids = [self.resolve(caller, reference) async for reference in paced(watch.jobs)]
        deadline = time.monotonic() + watch.timeout
        while (left := deadline - time.monotonic()) > 0 and all(map(self._unfinished, ids)):
            await self._driver.changed(ids, left)
        return [self._reader.info(id) async for id in paced(ids)]

    async def log(
        self, caller: Caller, job: Job, streams: list[Stream], selection: Selection, cursor: Cursor
    ) -> Piece:
        """The next piece of a log. When following, it waits a while for there to be one."""
        _check_job_owner(caller, job.id, job.spec, "read its logs")
        log = self._log(job, streams)
        await log.check(job, selection)
        cursor = await log.skip(job, selection, cursor)
        began = time.monotonic()
        while True:
            job = self._driver.job(job.id)
            was_running = bool(job.leases)
            piece = await log.piece(job, selection, cursor)
            waited = time.monotonic() - began
            has_news = bool(piece.chunks) or piece.next != cursor
            if selection.attached:
                waits = not has_news and waited >= READER_WAITS_SECONDS
                self._attachments.on_read(job.id, streams[0], Reading(cursor.position, waits))
            if has_news or waited >= FOLLOW_SECONDS:
                return piece
            await self._driver.changed(
                [job.id], FOLLOW_POLL_SECONDS if was_running else FOLLOW_IDLE_SECONDS
            )

    def attach(self, id: int) -> AsyncIterator[bytes]:
        self._driver.check_open()
        if not (until := self._reader.command(id).attached_until):
            raise BadInputError(f"Job {id} was not submitted as `attached`. Follow its logs.")
        return self._attachments.hold(id, submitted=until - GRACE_SECONDS)

    def _spec(self, id: int) -> JobSpec:
        job = self._driver.queries.jobs.get(id)
        return job.spec if job else self._reader.spec(id)

    def _task_numbered(self, number: int) -> tuple[int, int] | None:
        """The job and the index of the task that has a number which is no job's."""
        id = self._reader.job_before(number)
        if id is None or not (spec := self._spec(id)).numbered:
            return None
        indexes = Indexes.parse(spec.indexes)
        return (id, indexes[number - id - 1]) if number - id < len(indexes) else None

    def _log(self, job: Job, streams: list[Stream]) -> Log:
        return Log(self._home, self._reader, self._files, self._job_folders.cluster, job, streams)

    def admission(self, caller: Caller) -> Admission:
        return Admission(
            home=self._home,
            driver=self._driver,
            files=self._files,
            folder_prober=self._folder_prober,
            snapshots=self.snapshots,
            input_checker=self._input_checker,
            caller=caller,
            resolve=partial(self.resolve, caller),
        )

    def _unfinished(self, id: int) -> Job | None:
        job = self._driver.queries.jobs.get(id)
        return job if job and not job.finished else None

    async def _confirm_cancelled(self, receipts: list[Receipt]) -> None:
        """Wait briefly for the tasks to end, and add a warning to each job that still has some."""
        deadline = time.monotonic() + CONFIRM_SECONDS
        async for receipt in paced(receipts):
            if job := await self._unconfirmed(receipt.id, _is_being_cancelled, deadline):
                subject, grace = f"Job {job.id}", format_duration(job.spec.grace)
                receipt.warnings.append(
                    f"{subject if len(receipts) > 1 else 'It'} has not ended yet. "
                    f"It is killed {grace} after its worker has been told."
                )

    async def _unconfirmed(
        self, id: int, pending: Callable[[Job], bool], deadline: float
    ) -> Job | None:
        """Wait until nothing is pending, and return the job if something is at the deadline."""
        while (job := self._unfinished(id)) and pending(job):
            if (left := deadline - time.monotonic()) <= 0:
                return job
            await self._driver.changed([id], left)
        return None


def _is_being_cancelled(job: Job) -> bool:
    return any(lease.cancelled - lease.requeued for lease in job.leases.values())


def _has_unpaused_lease(job: Job) -> bool:
    return not all(lease.paused for lease in job.leases.values())


def _amendment(terms: NewTerms) -> Amendment:
    return Amendment(**{name: getattr(terms, name) for name in Amendment.__struct_fields__})


def _check_job_owner(caller: Caller, id: int, spec: JobSpec, verb: str) -> None:
    caller.check_owner(f"Job {id}", spec.user, verb)
    if not caller.may_access(spec.user, spec.account):
        raise ForbiddenError(
            f"Job {id} is of an earlier {caller.name}, whose account was {spec.account.name}. "
            f"Only the administrator may {verb}."
        )
