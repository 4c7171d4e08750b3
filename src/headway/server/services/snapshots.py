"""Freezing a job's folder when it is submitted, and freeing what is stored when it is pruned."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from headway.files import folders
from headway.files.access import FileAccess
from headway.files.snapshots.operations import Export, Free, Request, Reuse, Take
from headway.files.snapshots.store import Checkout
from headway.files.watchdog import HungError
from headway.model.commands import Command
from headway.model.errors import BadInputError, ForbiddenError, HeadwayError, RefusedError
from headway.model.files import inside
from headway.model.home import Home
from headway.model.jobs import JobSpec
from headway.model.requests import SnapshotRequest, to_bytes
from headway.model.snapshots import Snapshot
from headway.model.text import readable
from headway.model.users import Account, Caller
from headway.server.background.snapshot_trees import SnapshotTrees, Tree
from headway.server.driver import Driver
from headway.server.submission.ancestry import Ancestries


class SnapshotService:
    def __init__(self, home: Home, driver: Driver, files: FileAccess, cluster: str) -> None:
        self.trees = SnapshotTrees(driver, files)
        self._home = home
        self._driver = driver
        self._files = files
        self._cluster = cluster
        self._ancestries = Ancestries(driver)
        self._turns: WeakValueDictionary[Account, asyncio.Lock] = WeakValueDictionary()
        self._unstored: dict[asyncio.Task[object], Snapshot] = {}
        """The snapshots of the requests that are under way, whose jobs may not be stored yet."""

    async def freeze(
        self,
        caller: Caller,
        wanted: SnapshotRequest,
        spec: JobSpec,
        command: Command,
        dry_run: bool,
    ) -> tuple[Snapshot | None, list[str]]:
        """A new job's snapshot, and what its user should know. A dry run stores nothing."""
        if command.rooted:
            raise BadInputError(
                f"--snapshot freezes your folder, and --cwd {command.rooted} runs in a worker's. "
                "Give one of them."
            )
        ancestry = await self._ancestries.of(spec)
        warnings = [_may_go_unseen(ancestry.untracked)] if ancestry.untracked else []
        request: Request
        if wanted.job is None:
            request = self._take(wanted, command.cwd, ancestry.outputs, dry_run)
        else:
            request = Reuse(self._snapshot_of(caller, wanted.job), command.cwd)
        try:
            async with self._turn_of(spec.account):
                snapshot = (await self._files.on_snapshot(spec.account, request)).snapshot
                if snapshot is None or dry_run:
                    return None, warnings
                if spec.portable:
                    await self._files.on_snapshot(spec.account, Export(snapshot))
                self._keep_during_request(snapshot)
        except OSError as error:
            raise RefusedError(_explain(error, wanted.job)) from None
        after = tuple((run.start, run.stop, run.step) for run in ancestry.jobs.runs)
        return replace(snapshot, after=after), warnings

    async def free(self, trees: list[Tree]) -> list[str]:
        """Delete what only these pruned jobs needed. Returns what is to be said of any hang."""
        by_store: defaultdict[tuple[Account, bytes], list[Tree]] = defaultdict(list)
        for tree in trees:
            by_store[tree.account, tree.snapshot.home].append(tree)
        hung = []
        for (account, _), pruned in by_store.items():
            try:
                await self._free(account, pruned[0].snapshot, pruned)
            except HungError as error:
                hung.append(str(error))
            except (OSError, HeadwayError):  # The user has removed the folder, or the way to it.
                pass
        return hung

    async def discard(self, account: Account) -> None:
        """Delete any files that only the current request needed, as its job has been refused."""
        task = asyncio.current_task()
        if task and (snapshot := self._unstored.pop(task, None)):
            with suppress(OSError, HeadwayError):
                await self._free(account, snapshot, pruned=[])

    async def _free(self, account: Account, snapshot: Snapshot, pruned: list[Tree]) -> None:
        async with self._turn_of(account):
            # One store may be known by several paths, which all end alike.
            name = snapshot.home.removeprefix(snapshot.root)
            commands = self._driver.reader.commands_with(name)
            others = {*self._unstored.values(), *filter(None, (x.snapshot for x in commands))}
            keep = list({(each.home, each.id): each for each in others}.values())
            jobs = [(tree.job, tree.snapshot) for tree in pruned]
            await self._files.on_snapshot(account, Free(snapshot, jobs, keep))

    def _take(
        self, wanted: SnapshotRequest, cwd: bytes, upstream_outputs: Iterable[bytes], dry_run: bool
    ) -> Take:
        root = cwd if wanted.root is None else to_bytes(wanted.root)
        paths = None if wanted.paths is None else [to_bytes(path) for path in wanted.paths]
        checkout = None
        if given := wanted.checkout:
            checkout = Checkout(given.commit, to_bytes(given.git_dir), to_bytes(given.common_dir))
        named = [
            root,
            *(paths or ()),
            *([checkout.git_dir, checkout.common_dir] if checkout else []),
        ]
        if not os.path.isabs(root) or any(b"\0" in path for path in named):
            raise BadInputError("A snapshot's root is a full path, and no path has a NUL byte.")
        if not os.path.basename(os.path.normpath(root)):
            raise BadInputError("A snapshot cannot be of all of /. Give the project's own folder.")
        return Take(
            root=os.path.normpath(root),
            cwd=cwd,
            cluster=self._cluster,
            paths=paths and [inside(path, None, "A snapshot's path") for path in paths],
            checkout=checkout,
            left_out=[os.fsencode(self._home.path), *upstream_outputs],
            dry_run=dry_run,
        )

    def _snapshot_of(self, caller: Caller, job: int) -> Snapshot:
        spec = self._driver.reader.spec(job)
        if not (caller.may_access(spec.user, spec.account) and spec.account == caller.account):
            raise ForbiddenError(f"The snapshot of job {job} is {spec.user}'s. Take a new one.")
        if (snapshot := self._driver.reader.command(job).snapshot) is None:
            raise BadInputError(f"Job {job} has no snapshot. Take a new one.")
        return snapshot

    def _turn_of(self, account: Account) -> asyncio.Lock:
        """Users who share Headway's account share its stores too."""
        owner = account if self._files.needs_deputy(account) else Account()
        return self._turns.setdefault(owner, asyncio.Lock())

    def _keep_during_request(self, snapshot: Snapshot) -> None:
        if task := asyncio.current_task():
            self._unstored[task] = snapshot
            task.add_done_callback(lambda _: self._unstored.pop(task, None))


def _may_go_unseen(job: int) -> str:
    return (
        f"If job {job} rewrites a file that exists now and that git does not ignore, this job "
        "still reads the frozen one. Have git ignore such a file, or name it as an --output of "
        f"job {job}."
    )


def _explain(error: OSError, job: int | None) -> str:
    if job is not None and isinstance(error, FileNotFoundError):
        return f"The snapshot of job {job} has been deleted from its folder. Take a new one."
    where = f" ({readable(error.filename)})" if error.filename else ""
    remedy = "It reads each file that git does not ignore, and stores it in the folder itself."
    return f"Cannot take the snapshot: {folders.explain(error)}{where}. {remedy}"
