"""What the server can be asked to do with jobs, and the way to all else that it does."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import islice

from msgspec.structs import asdict, replace

from headway.core import events
from headway.core.events import Accepted, Amendment
from headway.core.jobs import Job
from headway.core.world import no_such_job, no_such_task
from headway.files.access import FileAccess
from headway.model.commands import Expander
from headway.model.errors import ForbiddenError, NotFoundError, RefusedError
from headway.model.home import Home
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, JobSpec, Stream
from headway.model.names import JobReference
from headway.model.requests import (
    NewTerms,
    RetryTerms,
    Submission,
    Watch,
)
from headway.model.units import format_duration
from headway.model.users import Caller
from headway.model.views import (
    DryRun,
    JobInfo,
    Pruned,
    Reason,
    Receipt,
    ServerInfo,
    moment,
)
from headway.server.api.ui_listener import UiListener
from headway.server.background.folder_probes import FolderProber
from headway.server.config import Config
from headway.server.driver import Driver
from headway.server.services import roster
from headway.server.services.bookings import BookingService
from headway.server.services.cluster import Cluster
from headway.server.services.job_folders import JobFolders
from headway.server.services.logs import Cursor, Log, Piece, Selection
from headway.server.services.sites import SiteService
from headway.server.services.users import UserService
from headway.server.submission.admission import Admission
from headway.server.submission.intake import readable
from headway.server.views import jobs as job_views
from headway.server.views.metrics import Metrics
from headway.store.users import Users
from headway.store.writer import Definition

DRY_RUN_COMMANDS = 1000
CONFIRM_SECONDS = 2.0
"""How long `cancel` and `pause` wait to see the worker carry them out."""

FOLLOW_SECONDS = 20.0
FOLLOW_POLL_SECONDS = 0.1


class Service:
    def __init__(
        self,
        home: Home,
        driver: Driver,
        config: Config,
        cluster: Cluster,
        users: Users,
        files: FileAccess,
        job_folders: JobFolders,
        sites: SiteService,
    ) -> None:
        self.sites = sites
        self.home = home
        self.config = config
        self.driver = driver
        self.reader = driver.reader
        self.cluster = cluster
        self.files = files
        self.user_service = UserService(home, users, driver, cluster)
        self.ui_listener = UiListener(self.user_service)
        self.metrics = Metrics(driver)
        self.folder_prober = FolderProber(driver, files)
        self.bookings = BookingService(driver, self.user_service, self.folder_prober)
        self.job_folders = job_folders
        self._admission = Admission(home, driver, files, self.folder_prober)
        self.stop_asked = asyncio.Event()
        self._started = time.time()

    def resolve(self, caller: Caller, reference: JobReference) -> int:
        if reference != "last":
            if not self.reader.has_job(reference):
                raise no_such_job(reference)
            return reference
        if (id := self.reader.last_job(caller.name)) is None:
            raise NotFoundError("You have no jobs yet, so there is no `last`.")
        return id

    def own(self, caller: Caller, reference: JobReference) -> int:
        """A job that the caller may change."""
        id = self.resolve(caller, reference)
        _check_job_owner(caller, id, self.reader.spec(id), "change it")
        return id

    def job(self, caller: Caller, reference: JobReference, index: int | None = None) -> Job:
        job = self.driver.job(self.resolve(caller, reference))
        if index is not None and index not in job.tasks.indexes:
            raise no_such_task(job, index)
        return job

    def tail(self, caller: Caller, job: Job) -> job_views.Tail:
        def tail(attempt: Attempt) -> str:
            if caller.may_touch(job.spec.user, job.spec.account):
                with suppress(RefusedError):
                    return self._log(job, Stream.STDERR).tail(job, attempt)
            return ""

        return tail

    async def submit(self, caller: Caller, submission: Submission) -> Receipt:
        if receipt := self._earlier(caller, submission):
            return receipt
        spec, definition, warnings = await self._admit(caller, submission)
        if receipt := self._earlier(caller, submission):  # It may have come twice meanwhile.
            return receipt
        receipt = _receipt(await self.driver.ask(events.Submit(spec), definition))
        return replace(receipt, warnings=warnings + receipt.warnings)

    async def dry_run(self, caller: Caller, submission: Submission) -> DryRun:
        spec, definition, warnings = await self._admit(caller, submission)
        world, accepted = self.driver.rehearse(events.Submit(spec))
        job = world.actions.changes.jobs[accepted.job]
        if job.leases:
            reason = Reason("It would start at once.", moment(world.now))
        else:
            reason = job_views.reason(world, job, None, self.driver.problem)
        expander, rows = Expander(definition.command), definition.rows
        commands = [
            [*map(readable, expander.argv(index, rows[index - 1] if rows else ()))]
            for index in islice(Indexes.parse(spec.indexes), DRY_RUN_COMMANDS)
        ]
        return DryRun(
            **asdict(reason),
            tasks=accepted.tasks,
            commands=commands,
            warnings=[*warnings, *accepted.warnings],
        )

    def reason(self, job: Job, index: int | None = None) -> Reason:
        return job_views.reason(self.driver.world, job, index, self.driver.problem)

    async def cancel(self, id: int, index: int | None) -> Receipt:
        receipt = _receipt(await self.driver.ask(events.Cancel(id, index)))
        if job := await self._unconfirmed(
            id, lambda j: any(x.cancelled for x in j.leases.values())
        ):
            grace = format_duration(job.spec.grace)
            receipt.warnings.append(f"It has not ended yet. After a grace of {grace} it is killed.")
        return receipt

    async def pause(self, id: int) -> Receipt:
        accepted = await self.driver.ask(events.Pause(id))
        await self._unconfirmed(id, lambda job: not all(x.paused for x in job.leases.values()))
        return _receipt(accepted)

    async def resume(self, id: int) -> Receipt:
        return _receipt(await self.driver.ask(events.Resume(id)))

    async def update(self, id: int, terms: NewTerms) -> Receipt:
        return _receipt(await self.driver.ask(events.Update(id, _amendment(terms))))

    async def retry(self, id: int, index: int | None, terms: RetryTerms) -> Receipt:
        request = events.Retry(id, index, _amendment(terms), terms.cancelled)
        return _receipt(await self.driver.ask(request))

    async def wait(self, caller: Caller, watch: Watch) -> list[JobInfo]:
        ids = [self.resolve(caller, reference) for reference in watch.jobs]
        deadline = time.monotonic() + watch.timeout
        while (left := deadline - time.monotonic()) > 0 and all(map(self._unfinished, ids)):
            await self.driver.changed(ids, left)
        return [self.reader.info(id) for id in ids]

    async def log(
        self, caller: Caller, job: Job, stream: Stream, selection: Selection, cursor: Cursor
    ) -> Piece:
        """The next piece of a log. When following, it waits a while for there to be one."""
        _check_job_owner(caller, job.id, job.spec, "read its logs")
        log = self._log(job, stream)
        log.check(job, selection)
        cursor = log.skip(job, selection, cursor)
        deadline = time.monotonic() + FOLLOW_SECONDS
        while True:
            piece = log.piece(job, selection, cursor)
            if piece.data or piece.next != cursor or time.monotonic() >= deadline:
                return piece
            await self.driver.changed(
                [job.id], FOLLOW_POLL_SECONDS if job.leases else FOLLOW_SECONDS
            )
            job = self.driver.job(job.id)

    async def prune(self, caller: Caller, older_than: float) -> Pruned:
        ended_before, user = time.time() - older_than, None if caller.admin else caller.name
        ids = self.reader.prunable(ended_before, user)
        removals = [each for id in ids for each in self.job_folders.removals(id)]
        self.driver.writer.prune(ended_before, user)
        await asyncio.to_thread(self.files.run_ignoring_errors, removals)
        return Pruned(len(ids))

    def status(self, caller: Caller) -> ServerInfo:
        return ServerInfo(
            pid=os.getpid(),
            host=os.uname().nodename,
            version=version("headway"),
            home=readable(os.fsencode(self.home.path)),
            started=moment(self._started),
            problem=self.driver.problem,
            policies=asdict(self.config.policies),
            workers=roster.summaries(self.driver.world),
            cluster=self.cluster.info(),
            user=caller.name,
            run_as_user=self.driver.world.roster.run_as_user,
        )

    async def stop(self, caller: Caller, force: bool, keep_pilots: bool = False) -> ServerInfo:
        await self.driver.ask(events.Shutdown(force, keep_pilots))
        try:
            warnings = await self.sites.wait_until_gone(lambda _: not keep_pilots)
        finally:
            self.stop_asked.set()
        return replace(self.status(caller), warnings=warnings)

    def _log(self, job: Job, stream: Stream) -> Log:
        return Log(self.home, self.reader, self.files, self.job_folders.cluster, job, stream)

    def _earlier(self, caller: Caller, submission: Submission) -> Receipt | None:
        id = self.reader.job_with_key(submission.key, caller.name) if submission.key else None
        return Receipt(id, self.reader.info(id).tasks, []) if id else None

    async def _admit(
        self, caller: Caller, submission: Submission
    ) -> tuple[JobSpec, Definition, list[str]]:
        return await self._admission.admit(caller, submission, partial(self.resolve, caller))

    def _unfinished(self, id: int) -> Job | None:
        job = self.driver.world.jobs.get(id)
        return job if job and not job.finished else None

    async def _unconfirmed(self, id: int, pending: Callable[[Job], bool]) -> Job | None:
        """Wait briefly until nothing is pending, and return the job if something still is."""
        deadline = time.monotonic() + CONFIRM_SECONDS
        while (job := self._unfinished(id)) and pending(job):
            if (left := deadline - time.monotonic()) <= 0:
                return job
            await self.driver.changed([id], left)
        return None


def _receipt(accepted: Accepted) -> Receipt:
    return Receipt(accepted.job, accepted.tasks, [*accepted.warnings])


def _amendment(terms: NewTerms) -> Amendment:
    return Amendment(terms.time, terms.memory, terms.priority, terms.max_parallel)


def _check_job_owner(caller: Caller, id: int, spec: JobSpec, verb: str) -> None:
    caller.check_owner(f"Job {id}", spec.user, verb)
    if not caller.may_touch(spec.user, spec.account):
        raise ForbiddenError(
            f"Job {id} is of an earlier {caller.name}, whose account was {spec.account.name}. "
            f"Only the administrator may {verb}."
        )
