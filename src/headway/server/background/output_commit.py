"""Moving an attempt's outputs and its checkpoint from their upload folders into place.

That is done before its result is stored, and only for a task's current attempt. The upload folder
stays until after the commit, so a server that dies in between can tell that the move was made.
The outputs of an attempt that did not succeed go to a hidden folder, as partial outputs.
"""

import asyncio
import errno
from contextlib import suppress
from os.path import join

from msgspec.structs import replace

from headway.core.events import Changes
from headway.core.queries import Job
from headway.files import folders
from headway.files.access import FileAccess
from headway.files.locations import partial_folder, upload_folder_name
from headway.files.operations import CommitUpload, KeepUpload, RemoveFolder
from headway.files.snapshots.operations import Leave, SpareEdits
from headway.model.commands import Command
from headway.model.errors import HeadwayError
from headway.model.jobs import Failure, JobSpec, Outcome, Preempt
from headway.model.messages import AttemptKey, Ended, Uploaded
from headway.model.snapshots import NOTE_PREFIX
from headway.model.text import readable
from headway.model.users import Account
from headway.server.driver import Driver
from headway.server.services.job_folders import JobFolders


class OutputCommitter:
    def __init__(self, driver: Driver, files: FileAccess, job_folders: JobFolders) -> None:
        self._driver = driver
        self._files = files
        self._job_folders = job_folders
        self._cluster = job_folders.cluster
        self._removals: set[asyncio.Task[object]] = set()

    def has_work(self, report: Ended) -> bool:
        """Whether a result must go through `commit` before it is stored."""
        job = self._job_if_current(report)
        return report.uploaded != Uploaded() or job is None or self._is_awaited_snapshot(job)

    def remove_uploads(self, changes: Changes) -> None:
        for update in changes.history.attempts:
            attempt = update.attempt
            if attempt.outcome and not changes.jobs[attempt.job].missing(
                attempt.index, attempt.number
            ):
                key = AttemptKey(attempt.job, attempt.index, attempt.number)
                self._clear(changes.jobs[attempt.job].spec, key, attempt.outcome.succeeded)
        for key in changes.history.written_off:
            self._clear(changes.jobs[key.job].spec, key, succeeded=False)

    async def commit(self, report: Ended) -> Ended:
        """Move an attempt's uploads into place, and return its result as it then is."""
        key = AttemptKey(report.job, report.index, report.attempt)
        if (job := self._job_if_current(report)) is None:
            with suppress(HeadwayError):
                self._clear(self._driver.reader.spec(key.job), key, succeeded=False)
            return report
        outcome, command = report.outcome, self._driver.reader.command(key.job)
        if command.snapshot and job.dependants:
            # A worker does not look at every frozen file after each of many short tasks.
            with suppress(OSError, HeadwayError):
                await self._files.on_snapshot(job.spec.account, Leave(command.snapshot, job.id, []))
        what = "partial outputs"
        try:
            if report.uploaded.outputs and outcome.succeeded:
                outcome = await self._publish_outputs(job.spec, command, key, outcome)
            if report.uploaded.outputs and not outcome.succeeded:
                kept = await self._keep_partial(job.spec, command, key)
                outcome = replace(outcome, partial_outputs=kept)
            # Without its outputs, a checkpoint would make the next attempt skip work that is lost.
            what = "checkpoint"
            if report.uploaded.checkpoint:
                account, folder = self._checkpoint_folder(job.spec, command, key.job)
                operation = CommitUpload(self._upload_folder(folder, key), folder, b"%d" % key.task)
                await self._files.run_async(account, operation)
        except (OSError, HeadwayError) as error:
            outcome = outcome.spoiled(f"Cannot keep its {what}: {_explain(error)}")
            outcome = replace(outcome, checkpointed=False)
        return replace(report, outcome=outcome)

    def _is_awaited_snapshot(self, job: Job) -> bool:
        if not (job.spec.declares_files and job.dependants):
            return False
        return self._driver.reader.command(job.id).snapshot is not None

    def _job_if_current(self, report: Ended) -> Job | None:
        with suppress(HeadwayError):  # It may have been pruned.
            if (job := self._driver.job(report.job)).accepts(report.index, report.attempt):
                return job
        return None

    async def _publish_outputs(
        self, spec: JobSpec, command: Command, key: AttemptKey, outcome: Outcome
    ) -> Outcome:
        """Outputs that were lost on the way are made again. Any without a place fail the task."""
        upload = self._upload_folder(command.cwd, key)
        try:
            if command.snapshot:
                spare = SpareEdits(command.snapshot, key.job, upload)
                if notes := (await self._files.on_snapshot(spec.account, spare)).notes:
                    outcome = outcome.noting(NOTE_PREFIX + " ".join(notes))
            await self._files.run_async(spec.account, CommitUpload(upload, command.cwd, None))
        except (OSError, HeadwayError) as error:
            if isinstance(error, OSError) and (error.errno, error.filename) == (
                errno.ENOENT,
                upload,
            ):
                message = "Its outputs were lost on their way back."
                return replace(outcome, failure=Failure.LOST, interrupted=True, message=message)
            return outcome.spoiled(f"Cannot put its outputs in place: {_explain(error)}")
        return outcome

    async def _keep_partial(self, spec: JobSpec, command: Command, key: AttemptKey) -> bytes:
        folder = partial_folder(command.cwd, self._cluster, key, spec.preempt is Preempt.CHECKPOINT)
        operation = KeepUpload(
            self._upload_folder(command.cwd, key), folder, 0o777 & ~command.umask
        )
        await self._files.run_async(spec.account, operation)
        return folder

    def _upload_folder(self, folder: bytes, key: AttemptKey) -> bytes:
        return join(folder, upload_folder_name(self._cluster, key))

    def _checkpoint_folder(
        self, spec: JobSpec, command: Command, job: int
    ) -> tuple[Account, bytes]:
        """Whose its checkpoints are, and where."""
        owner = spec.account if command.own_checkpoints else Account()
        return owner, self._job_folders.checkpoints(job, command)

    def _clear(self, spec: JobSpec, key: AttemptKey, succeeded: bool) -> None:
        """Remove an attempt's uploads, and the partial outputs that a success has completed."""
        checkpoints = spec.preempt is Preempt.CHECKPOINT
        if not (spec.declares_files or checkpoints):
            return
        command = self._driver.reader.command(key.job)
        operations: list[tuple[Account, RemoveFolder]] = []
        if checkpoints:
            owner, checkpoint_folder = self._checkpoint_folder(spec, command, key.job)
            operations.append(
                (owner, RemoveFolder(self._upload_folder(checkpoint_folder, key), and_parent=False))
            )
        if command.outputs:
            upload = self._upload_folder(command.cwd, key)
            operations.append((spec.account, RemoveFolder(upload, and_parent=False)))
            if checkpoints:
                operations.append((spec.account, RemoveFolder(upload + b".old", and_parent=False)))
            if checkpoints and succeeded and key.attempt > 1:
                spent = partial_folder(command.cwd, self._cluster, key, checkpoints)
                operations.append((spec.account, RemoveFolder(spent, and_parent=False)))
        if operations:
            self._removals.add(task := asyncio.create_task(self._files.clean_up(operations)))
            task.add_done_callback(self._removals.discard)


def _explain(error: OSError | HeadwayError) -> str:
    if isinstance(error, OSError):
        return f"{folders.explain(error)} ({readable(error.filename)})."
    return str(error)
