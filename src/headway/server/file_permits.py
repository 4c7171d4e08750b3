"""Which files a worker that joined may read and write on other machines.

That follows from the attempts in its leases, which are stored, and from what it was told to
prefetch. `headway.worker.staging` makes the requests that these permits must cover.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from headway.core.queries import UNSENT, Worker
from headway.files.access import FileAccess
from headway.files.locations import partial_folder, upload_folder_name
from headway.files.permits import Permit, Use
from headway.files.protocol import Base
from headway.model.commands import Command, Expander
from headway.model.errors import BadInputError
from headway.model.jobs import JobSpec, Preempt
from headway.model.messages import AttemptKey, Prefetch
from headway.model.templates import Row
from headway.model.users import Account
from headway.server.driver import Driver
from headway.server.services.job_folders import JobFolders

_PREFETCH = 0
"""The attempt number that stands for a task which is only prefetched. Real ones begin at 1."""


class FilePermits:
    def __init__(self, driver: Driver, files: FileAccess, job_folders: JobFolders) -> None:
        self._driver = driver
        self._files = files
        self._job_folders = job_folders
        self._prefetched: dict[str, set[AttemptKey]] = {}

    def on_prefetch(self, peer: str, order: Prefetch) -> None:
        keys = {AttemptKey(order.job, index, _PREFETCH) for index in order.indexes}
        self._prefetched[peer] = keys.union(self._still_prefetched(peer))

    def forget(self, peer: str) -> None:
        self._prefetched.pop(peer, None)

    def of(self, peer: str, worker: Worker) -> list[Permit]:
        queries, reader = self._driver.queries, self._driver.reader
        by_job: defaultdict[int, list[AttemptKey]] = defaultdict(list)
        for key in (*queries.timelines.attempts_on(worker), *self._still_prefetched(peer)):
            by_job[key.job].append(key)
        permits = {Permit(Use.CACHE)}
        for job, keys in by_job.items():
            spec = queries.jobs[job].spec
            if not (spec.declares_files or spec.preempt is Preempt.CHECKPOINT):
                continue
            command = reader.command(job)
            expander = Expander(command)
            rows = reader.rows(job, command, [key.task for key in keys])
            for account in self._accounts_for(spec):
                for place, key in enumerate(keys):
                    row = rows[place] if rows else ()
                    with suppress(BadInputError):  # The worker fails such a task by itself.
                        permits.update(self._for_task(spec, command, expander, account, key, row))
        return [*permits]

    def _still_prefetched(self, peer: str) -> Iterator[AttemptKey]:
        for key in self._prefetched.get(peer, ()):
            job = self._driver.queries.jobs.get(key.job)
            if job and job.tasks.stage(key.task) in UNSENT:
                yield key

    def _accounts_for(self, spec: JobSpec) -> set[Account]:
        """The job's account, and Headway's own unless the server keeps the two apart."""
        is_apart = self._files.needs_deputy(spec.account)
        return {spec.account} if is_apart else {spec.account, Account()}

    def _for_task(
        self,
        spec: JobSpec,
        command: Command,
        expander: Expander,
        account: Account,
        key: AttemptKey,
        row: Row,
    ) -> Iterator[Permit]:
        job_folder = Base(account, folder=command.cwd)
        for each in expander.inputs(key.task, row):
            base = Base(account, root=each.root) if each.root else job_folder
            yield Permit(Use.INPUT, base, each.path)
        if command.snapshot:
            yield Permit(Use.INPUT, Base(account, folder=command.snapshot.export), b".")
        if key.attempt == _PREFETCH:
            return
        outputs = tuple(map(os.path.normpath, expander.outputs(key.task, row)))
        if outputs:
            yield from self._for_upload(job_folder, key, outputs)
        if spec.preempt is not Preempt.CHECKPOINT:
            return
        owner = account if command.own_checkpoints else Account()
        checkpoints = Base(owner, folder=self._job_folders.checkpoints(key.job, command))
        yield Permit(Use.SAVED, checkpoints, b"%d" % key.task)
        yield from self._for_upload(checkpoints, key, (b"%d" % key.task,))
        if outputs and key.attempt > 1:  # It goes on from the outputs of its earlier attempts.
            partial = partial_folder(command.cwd, self._job_folders.cluster, key, checkpoints=True)
            yield Permit(Use.SAVED, Base(account, folder=partial), b".")
            yield from (Permit(Use.INPUT, job_folder, path) for path in outputs)

    def _for_upload(
        self, base: Base, key: AttemptKey, parts: tuple[bytes, ...]
    ) -> Iterator[Permit]:
        """A worker fills an upload folder, and then lists it to check what has arrived."""
        name = upload_folder_name(self._job_folders.cluster, key)
        yield Permit(Use.UPLOAD, base, name, parts)
        yield Permit(Use.SAVED, Base(base.account, folder=os.path.join(base.folder, name)), b".")
