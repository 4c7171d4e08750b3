"""Deleting old jobs with all that is kept for them, a few at a time."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import msgpack

from headway.files.access import FileAccess
from headway.files.threads import in_thread
from headway.model.users import Account, Caller
from headway.model.views import Pruned
from headway.server.background.snapshot_trees import Tree
from headway.server.driver import Driver
from headway.server.pacing import SLICE_SECONDS, paced, pause, run_paced
from headway.server.services.job_folders import JobFolders, Removal
from headway.server.services.payloads import PayloadService
from headway.server.services.snapshots import SnapshotService
from headway.store.pruning import Pruner


class Belongings(NamedTuple):
    """What a job has outside the state folder, or shares with other jobs."""

    removals: list[tuple[Account, Removal]]
    tree: Tree | None
    payload: str | None


class PruningService:
    def __init__(
        self,
        driver: Driver,
        files: FileAccess,
        job_folders: JobFolders,
        snapshots: SnapshotService,
        payloads: PayloadService,
    ) -> None:
        self._driver = driver
        self._files = files
        self._job_folders = job_folders
        self._snapshots = snapshots
        self._payloads = payloads
        self._dropping = asyncio.Lock()
        """So that no job goes while its belongings are looked up."""

    async def prune(self, caller: Caller, older_than: float) -> Pruned:
        ended_before, user = time.time() - older_than, None if caller.admin else caller.name
        pruner, dropped = self._driver.writer.pruner(), dict[int, Belongings]()
        left = await self._left_by_a_crash(pruner, user)
        try:
            async for jobs in paced(pruner.old_jobs(ended_before, user)):
                while jobs:
                    jobs = await self._drop_first(pruner, jobs, ended_before, dropped)
        finally:
            hung = await self._delete([*left.values(), *dropped.values()])
        await run_paced(pruner.forget_files([*left, *dropped]))
        pruner.drop_bookings(ended_before, user)
        await run_paced(pruner.drop_past_work(ended_before, user))
        await run_paced(pruner.sweep())
        self._driver.writer.allow_reserve()  # It is counted from the file's size, which has shrunk.
        return Pruned(len(dropped), [f"Some of their files are left. {x}" for x in hung[:1]])

    async def _left_by_a_crash(self, pruner: Pruner, user: str | None) -> dict[int, Belongings]:
        """Any that another prune is still deleting are among them, which does no harm."""
        pages = paced(pruner.files_left(user))
        left = {
            job: msgpack.decode(files, type=Belongings)
            async for page in pages
            for job, files in page
        }
        await in_thread(self._job_folders.remove_own, [*left])
        return left

    async def _drop_first(
        self, pruner: Pruner, jobs: list[int], ended_before: float, dropped: dict[int, Belongings]
    ) -> list[int]:
        """Drop as many jobs as can be looked up in a slice of time, and return the rest."""
        rest, gone = iter(jobs), list[int]()
        try:
            async with self._dropping:
                await pause()
                found = await self._look_up(rest)
                records = {job: msgpack.encode(each) for job, each in found.items()}
                async for job in paced(pruner.drop([*found], ended_before, records)):
                    gone.append(job)
                    dropped[job] = found[job]
        finally:
            await in_thread(self._job_folders.remove_own, gone)
        return [*rest]

    async def _look_up(self, jobs: Iterator[int]) -> dict[int, Belongings]:
        found, slice_ends = {}, time.monotonic() + SLICE_SECONDS
        for job in filter(self._driver.reader.has_job, jobs):
            found[job] = await self._belongings(job)
            if time.monotonic() > slice_ends:
                break
        return found

    async def _belongings(self, job: int) -> Belongings:
        spec, command = self._driver.reader.spec(job), self._driver.reader.command(job)
        batches = paced(self._job_folders.removals(job, spec, command))
        removals = [(spec.account, each) async for batch in batches for each in batch]
        tree = Tree(job, spec.account, command.snapshot) if command.snapshot else None
        return Belongings(removals, tree, command.payload)

    async def _delete(self, dropped: list[Belongings]) -> list[str]:
        """Returns what is to be said of any folder that hangs."""
        await self._payloads.prune({each.payload for each in dropped if each.payload})
        hung = await self._files.clean_up(x for each in dropped for x in each.removals)
        return hung + await self._snapshots.free([each.tree for each in dropped if each.tree])
