"""Moving an attempt's outputs and its checkpoint out of their parcels and into place.

That is done before its result is stored, and only for a task's current attempt. The parcel itself
stays until after the commit, so a server that dies in between can tell that the move was made.
The outputs of an attempt that did not succeed go to a hidden folder, as partial outputs.
"""

import asyncio
import errno
from contextlib import suppress
from os.path import join

from msgspec.structs import replace

from headway.core.events import Changes, Reported
from headway.core.tasks import SENT
from headway.files import folders
from headway.files.access import Files
from headway.files.locations import parcel_name, partial_folder
from headway.files.operations import KeepParcel, Publish, RemoveFolder
from headway.model.commands import Command
from headway.model.errors import HeadwayError
from headway.model.jobs import Failure, JobSpec, Outcome, Preempt
from headway.model.messages import Ended, Hello, Key, Parcels
from headway.model.users import Account
from headway.server.driver import Driver
from headway.server.services.job_folders import JobFolders
from headway.server.submission.intake import readable


class OutputCommitter:
    def __init__(self, driver: Driver, files: Files, job_folders: JobFolders) -> None:
        self._driver = driver
        self._files = files
        self._job_folders = job_folders
        self._cluster = job_folders.cluster

    def on_reports(self, event: Reported) -> None:
        for place, report in enumerate(event.reports):
            if isinstance(report, Ended):
                event.reports[place] = self._commit(report)
            elif isinstance(report, Hello) and report.ended:
                ended = tuple(self._commit(each) for each in report.ended)
                event.reports[place] = replace(report, ended=ended)

    def remove_uploads(self, changes: Changes) -> None:
        for attempt in changes.attempts:
            if attempt.outcome:
                key = Key(attempt.job, attempt.index, attempt.number)
                self._clear(changes.jobs[attempt.job].spec, key, attempt.outcome.succeeded)

    def _commit(self, report: Ended) -> Ended:
        key, world = Key(report.job, report.index, report.attempt), self._driver.world
        job = world.jobs.get(key.job)
        if not (
            job and job.tasks.attempt(key.task) == key.attempt and job.tasks.stage(key.task) in SENT
        ):
            with suppress(HeadwayError):
                self._clear(self._driver.reader.spec(key.job), key, succeeded=False)
            return report
        if report.parcels == Parcels():
            return report
        outcome, command = report.outcome, self._driver.reader.command(key.job)
        what = "partial outputs"
        try:
            if report.parcels.outputs and outcome.succeeded:
                outcome = self._publish_outputs(job.spec, command, key, outcome)
            if report.parcels.outputs and not outcome.succeeded:
                kept = self._keep_partial(job.spec, command, key)
                outcome = replace(outcome, partial_outputs=kept)
            # Without its outputs, a checkpoint would make the next attempt skip work that is lost.
            what = "checkpoint"
            if report.parcels.checkpoint:
                account, folder = self._checkpoint_folder(job.spec, command, key.job)
                errand = Publish(self._parcel(folder, key), folder, b"%d" % key.task)
                self._files.run(account, errand)
        except (OSError, HeadwayError) as error:
            outcome = outcome.spoiled(f"Cannot keep its {what}: {_explain(error)}")
            outcome = replace(outcome, checkpointed=False)
        return replace(report, outcome=outcome)

    def _publish_outputs(
        self, spec: JobSpec, command: Command, key: Key, outcome: Outcome
    ) -> Outcome:
        """Outputs that were lost on the way are made again. Any without a place fail the task."""
        parcel = self._parcel(command.cwd, key)
        try:
            self._files.run(spec.account, Publish(parcel, command.cwd, None))
        except (OSError, HeadwayError) as error:
            if isinstance(error, OSError) and (error.errno, error.filename) == (
                errno.ENOENT,
                parcel,
            ):
                message = "Its outputs were lost on their way back."
                return replace(outcome, failure=Failure.LOST, interrupted=True, message=message)
            return outcome.spoiled(f"Cannot put its outputs in place: {_explain(error)}")
        return outcome

    def _keep_partial(self, spec: JobSpec, command: Command, key: Key) -> bytes:
        folder = partial_folder(command.cwd, self._cluster, key, spec.preempt is Preempt.CHECKPOINT)
        errand = KeepParcel(self._parcel(command.cwd, key), folder, 0o777 & ~command.umask)
        self._files.run(spec.account, errand)
        return folder

    def _parcel(self, folder: bytes, key: Key) -> bytes:
        return join(folder, parcel_name(self._cluster, key))

    def _checkpoint_folder(
        self, spec: JobSpec, command: Command, job: int
    ) -> tuple[Account, bytes]:
        """Whose its checkpoints are, and where."""
        owner = spec.account if command.own_checkpoints else Account()
        return owner, self._job_folders.checkpoints(job, command)

    def _clear(self, spec: JobSpec, key: Key, succeeded: bool) -> None:
        """Remove an attempt's parcels, and the partial outputs that a success has completed."""
        checkpoints = spec.preempt is Preempt.CHECKPOINT
        if not (spec.declares_files or checkpoints):
            return
        command = self._driver.reader.command(key.job)
        errands: list[tuple[Account, RemoveFolder]] = []
        if checkpoints:
            owner, checkpoint_folder = self._checkpoint_folder(spec, command, key.job)
            errands.append(
                (owner, RemoveFolder(self._parcel(checkpoint_folder, key), and_parent=False))
            )
        if command.outputs:
            parcel = self._parcel(command.cwd, key)
            errands.append((spec.account, RemoveFolder(parcel, and_parent=False)))
            if checkpoints:
                errands.append((spec.account, RemoveFolder(parcel + b".old", and_parent=False)))
            if checkpoints and succeeded and key.attempt > 1:
                spent = partial_folder(command.cwd, self._cluster, key, checkpoints)
                errands.append((spec.account, RemoveFolder(spent, and_parent=False)))
        asyncio.get_running_loop().run_in_executor(None, self._files.try_each, errands)


def _explain(error: OSError | HeadwayError) -> str:
    if isinstance(error, OSError):
        return f"{folders.explain(error)} ({readable(error.filename)})."
    return str(error)
