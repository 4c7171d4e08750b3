"""Looking after the trees in which jobs with a snapshot run. See `headway.files.snapshots`.

Workers bring a task's files to the user's folder when it ends. The server does so while it runs,
which also covers a worker that dies, and removes a job's tree when the job is over.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.queries import UNFINISHED, Job
from headway.files.access import FileAccess
from headway.files.snapshots.operations import Leave
from headway.files.snapshots.record import Holder
from headway.model.errors import HeadwayError
from headway.model.jobs import State
from headway.model.snapshots import Snapshot
from headway.model.users import Account
from headway.server.driver import Driver

INTERVAL_SECONDS = 0.5
REST_FACTOR = 10
"""After a round, there is a rest of this many times its length, so that large trees cost little."""

MAX_REST_SECONDS = 10.0
JOBS_CLOSED_AT_START = 100
"""The last server may have ended between a job's end and the removal of its tree."""

logger = logging.getLogger(__name__)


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
        self._due: dict[bytes, dict[int, Tree]] = {}
        """The trees to update in each store. A store has a loop of its own, as it may hang."""
        self._new_stores: asyncio.Queue[bytes] = asyncio.Queue()
        driver.after_commit.append(self._on_commit)

    async def run(self) -> None:
        for job in self._driver.queries.jobs.values():
            self._on_changed(job)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._close_recent())
            while True:
                group.create_task(self._look_after(await self._new_stores.get()))

    def tree_of(self, job: int) -> Tree | None:
        if (snapshot := self._driver.reader.command(job).snapshot) is None:
            return None
        return Tree(job, self._driver.reader.spec(job).account, snapshot)

    async def _close_recent(self) -> None:
        for state in (State.FAILED, State.CANCELLED, State.SUCCEEDED):
            for job in self._driver.reader.last_ended(state, JOBS_CLOSED_AT_START):
                await asyncio.sleep(0)
                with suppress(HeadwayError):
                    if tree := self.tree_of(job):
                        self._schedule(tree)

    def _schedule(self, tree: Tree) -> None:
        store = tree.snapshot.home
        if store not in self._due:
            self._due[store] = {}
            self._new_stores.put_nowait(store)
        self._due[store][tree.job] = tree

    async def _look_after(self, store: bytes) -> None:
        due = self._due[store]
        while due:
            began = time.monotonic()
            for tree in list(due.values()):
                job = self._driver.queries.jobs.get(tree.job)
                if job is None or not job.leases:
                    del due[tree.job]
                try:
                    await self._update(tree)
                except (OSError, HeadwayError):  # The files stay in the tree, for the next try.
                    pass
                except Exception:
                    logger.exception("Cannot update the snapshot of job %d.", tree.job)
                    due.pop(tree.job, None)
            rest = REST_FACTOR * (time.monotonic() - began)
            await asyncio.sleep(min(max(rest, INTERVAL_SECONDS), MAX_REST_SECONDS))
        del self._due[store]

    async def _update(self, tree: Tree) -> None:
        """Show the user what has been written, and remove the tree if its job is over.

        A task that is to go on keeps its ticket. See `Leave.resumes`.
        """
        running = await self._leave(tree, [])
        job = self._driver.queries.jobs.get(tree.job)
        over = [
            ticket
            for ticket, holder in running.items()
            if not (job and job.tasks.stage(holder.task) in UNFINISHED)
        ]
        if over:
            await self._leave(tree, over)

    async def _leave(self, tree: Tree, tickets: list[str]) -> dict[str, Holder]:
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
            self._schedule(tree)
        if job.finished:
            del self._unfinished[job.id]
