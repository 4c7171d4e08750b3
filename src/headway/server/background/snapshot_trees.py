"""Looking after the trees in which jobs with a snapshot run. See `headway.files.snapshots`.

Workers bring a task's files to the user's folder when it ends. The server does so while it runs,
which also covers a worker that dies, and removes a job's tree when the job is over.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.queries import Job
from headway.files.access import FileAccess
from headway.files.snapshots.operations import Leave
from headway.model.errors import HeadwayError
from headway.model.jobs import State
from headway.model.snapshots import Snapshot
from headway.model.users import Account
from headway.server.driver import Driver

INTERVAL_SECONDS = 0.5
REST_FACTOR = 10
"""After a round, there is a rest of this many times its length, so that large trees cost little."""

MAX_REST_SECONDS = 30.0
JOBS_CLOSED_AT_START = 100
"""The last server may have ended between a job's end and the removal of its tree."""


class Tree(NamedTuple):
    job: int
    account: Account
    snapshot: Snapshot


class SnapshotTrees:
    def __init__(self, driver: Driver, files: FileAccess) -> None:
        self._driver = driver
        self._files = files
        self._unfinished: dict[int, Tree | None] = {}
        """The tree, if it has one, of each job that declares files."""
        self._due: dict[int, Tree] = {}
        self._has_work = asyncio.Event()
        driver.after_commit.append(self._on_commit)

    async def run(self) -> None:
        for job in self._driver.queries.jobs.values():
            self._on_changed(job)
        for state in (State.FAILED, State.CANCELLED, State.SUCCEEDED):
            for info in self._driver.reader.foremost(state, None, JOBS_CLOSED_AT_START):
                await asyncio.sleep(0)
                with suppress(HeadwayError):
                    if tree := self.tree_of(info.id):
                        self._due[info.id] = tree
        while True:
            if not self._due:
                self._has_work.clear()
                await self._has_work.wait()
            began = time.monotonic()
            for tree in list(self._due.values()):
                await self.update(tree)
            rest = REST_FACTOR * (time.monotonic() - began)
            await asyncio.sleep(min(max(rest, INTERVAL_SECONDS), MAX_REST_SECONDS))

    def tree_of(self, job: int) -> Tree | None:
        if (snapshot := self._driver.reader.command(job).snapshot) is None:
            return None
        return Tree(job, self._driver.reader.spec(job).account, snapshot)

    async def update(self, tree: Tree) -> None:
        """Show the user what has been written, and remove the tree if its job is over."""
        job = self._driver.queries.jobs.get(tree.job)
        if job is None or not job.leases:
            self._due.pop(tree.job, None)
        with suppress(OSError, HeadwayError):  # The files stay in the tree, for the next try.
            running = await self._leave(tree, [])
            job = self._driver.queries.jobs.get(tree.job)
            over = [x for x, id in running.items() if not (job and job.tasks.is_current(*id))]
            if over:
                await self._leave(tree, over)

    async def _leave(self, tree: Tree, tickets: list[str]) -> dict[str, tuple[int, int]]:
        job = self._driver.queries.jobs.get(tree.job)
        request = Leave(tree.snapshot, tree.job, tickets, closes=job is None or job.finished)
        return (await self._files.on_snapshot(tree.account, request)).running

    def _on_commit(self, changes: Changes) -> None:
        for job in changes.jobs.values():
            self._on_changed(job)

    def _on_changed(self, job: Job) -> None:
        if not job.spec.declares_files:
            return
        if job.id not in self._unfinished:
            self._unfinished[job.id] = self.tree_of(job.id)
        if (tree := self._unfinished[job.id]) and (job.leases or job.progress.started):
            self._due[job.id] = tree
            self._has_work.set()
        if job.finished:
            del self._unfinished[job.id]
