"""Moving an attempt's outputs, or its checkpoint, out of its parcel and into place.

That is done before its result is stored, and only for a task's current attempt. The parcel itself
stays until after the commit, so a server that dies in between can tell that the move was made.
"""

import asyncio
import errno
from contextlib import suppress
from itertools import compress
from os.path import join

from msgspec.structs import replace

from headway.core.events import Changes, Reported
from headway.core.tasks import SENT
from headway.model.commands import Command
from headway.model.errors import HeadwayError
from headway.model.jobs import Failure, JobSpec, Outcome, Preempt
from headway.model.messages import Ended, Hello
from headway.model.users import Account
from headway.server.checkpoints import Checkpoints
from headway.server.driver import Driver
from headway.server.intake import readable
from headway.worker import folders
from headway.worker.errands import Publish, RemoveFolder
from headway.worker.events import Key
from headway.worker.files import Files
from headway.worker.staging.parcels import parcel_name


class Deliveries:
    def __init__(
        self, driver: Driver, files: Files, checkpoints: Checkpoints, cluster: str
    ) -> None:
        self._driver = driver
        self._files = files
        self._checkpoints = checkpoints
        self._cluster = cluster

    def screen(self, event: Reported) -> None:
        for place, report in enumerate(event.reports):
            if isinstance(report, Ended):
                event.reports[place] = self._deliver(report)
            elif isinstance(report, Hello) and report.ended:
                ended = tuple(self._deliver(each) for each in report.ended)
                event.reports[place] = replace(report, ended=ended)

    def clear_away(self, changes: Changes) -> None:
        for attempt in changes.attempts:
            if attempt.outcome:
                key = Key(attempt.job, attempt.index, attempt.number)
                self._remove_parcels(changes.jobs[attempt.job].spec, key)

    def _deliver(self, report: Ended) -> Ended:
        key, world = Key(report.job, report.index, report.attempt), self._driver.world
        job = world.jobs.get(key.job)
        if not (
            job and job.tasks.attempt(key.task) == key.attempt and job.tasks.stage(key.task) in SENT
        ):
            with suppress(HeadwayError):
                self._remove_parcels(self._driver.reader.spec(key.job), key)
            return report
        if not report.parcel:
            return report
        outcome, command = report.outcome, self._driver.reader.command(key.job)
        account, folder = self._places(job.spec, command, key.job)[not outcome.succeeded]
        parcel = join(folder, parcel_name(self._cluster, key))
        try:
            whole = None if outcome.succeeded else b"%d" % key.task
            self._files.run(account, Publish(parcel, folder, whole))
        except (OSError, HeadwayError) as error:
            outcome = _spoiled(outcome, error, parcel)
        return replace(report, outcome=outcome)

    def _places(self, spec: JobSpec, command: Command, job: int) -> list[tuple[Account, bytes]]:
        """Where its outputs go, and where its checkpoints do."""
        keeper = spec.account if command.own_checkpoints else Account()
        return [(spec.account, command.cwd), (keeper, self._checkpoints.folder(job, command))]

    def _remove_parcels(self, spec: JobSpec, key: Key) -> None:
        wanted = (spec.declares_files, spec.preempt is Preempt.CHECKPOINT)
        if any(wanted):
            places = self._places(spec, self._driver.reader.command(key.job), key.job)
            for account, folder in compress(places, wanted):
                errand = RemoveFolder(join(folder, parcel_name(self._cluster, key)), False)
                asyncio.get_running_loop().run_in_executor(None, self._try, account, errand)

    def _try(self, account: Account, errand: RemoveFolder) -> None:
        with suppress(OSError, HeadwayError):
            self._files.run(account, errand)


def _spoiled(outcome: Outcome, error: OSError | HeadwayError, parcel: bytes) -> Outcome:
    """Outputs that were lost on the way are made again. Any that have no place fail the task."""
    cause = str(error)
    if isinstance(error, OSError):
        if outcome.succeeded and (error.errno, error.filename) == (errno.ENOENT, parcel):
            message = "Its outputs were lost on their way back."
            return replace(outcome, failure=Failure.LOST, interrupted=True, message=message)
        cause = f"{folders.explain(error)} ({readable(error.filename)})."
    if outcome.succeeded:
        return replace(
            outcome, failure=Failure.FILES, message=f"Cannot put its outputs in place: {cause}"
        )
    return replace(
        outcome, message=f"{outcome.message or ''} Cannot keep its checkpoint: {cause}".strip()
    )
