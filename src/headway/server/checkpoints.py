"""A task's checkpoint folder lasts until its success is stored, or until its job is pruned."""

import asyncio
import os
from contextlib import suppress

from headway.core.events import Changes
from headway.model.commands import Command
from headway.model.errors import HeadwayError
from headway.model.home import Home
from headway.model.jobs import Preempt
from headway.model.users import Account
from headway.store.reader import Reader
from headway.worker.errands import RemoveFolder
from headway.worker.files import Files

_OWN = b".headway-checkpoints"


class Checkpoints:
    def __init__(self, home: Home, reader: Reader, files: Files, cluster: str) -> None:
        self._home = home
        self._reader = reader
        self._files = files
        self._cluster = cluster

    def folder(self, job: int, command: Command) -> bytes:
        """It has a folder for each task."""
        if command.own_checkpoints:
            return os.path.join(command.cwd, _OWN, f"{self._cluster[:8]}-{job}".encode())
        return os.fsencode(self._home.job_checkpoints(job))

    def discard_spent(self, changes: Changes) -> None:
        spent: dict[bytes, Account] = {}
        for attempt in changes.attempts:
            job = changes.jobs[attempt.job]
            if (
                job.spec.preempt is Preempt.CHECKPOINT
                and attempt.outcome
                and attempt.outcome.succeeded
            ):
                command = self._reader.command(job.id)
                folder = self.folder(job.id, command) + b"/%d" % attempt.index * (not job.succeeded)
                spent[folder] = job.spec.account if command.own_checkpoints else Account()
        for folder, account in spent.items():
            asyncio.get_running_loop().run_in_executor(None, self._remove, account, folder)

    def _remove(self, account: Account, folder: bytes) -> None:
        with suppress(HeadwayError):
            self._files.run(account, RemoveFolder(folder, os.path.dirname(folder).endswith(_OWN)))
