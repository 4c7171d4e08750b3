"""One attempt's files, from before it starts until after it has exited.

The worker's loop hands over chores and takes back events. Everything between runs on the network's
loop. An attempt that is not run in place has a folder of its own:

    work/          its sandbox
    roots/NAME/    what it reads under a root, where this worker lacks any of that
    saved/INDEX/   its checkpoint
"""

import asyncio
import errno
import os
import select
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

from headway.files import operations
from headway.files.access import FileAccess
from headway.files.accounts import own_account
from headway.files.cache import Cache
from headway.files.file_server import FileServer
from headway.files.protocol import Base, FileError, Network
from headway.model.commands import Command, Expander
from headway.model.errors import HeadwayError
from headway.model.files import Input, root_variable
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptKey, InventoryUpdate, Prefetch, StatReply, StatRequest
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.polling.mailbox import Mailbox
from headway.worker.processes.environment import CHECKPOINT_VARIABLE
from headway.worker.staging.attempt import StagedAttempt, doing
from headway.worker.staging.fetcher import Fetcher
from headway.worker.staging.results import ENTRIES_MEASURED, Results
from headway.worker.staging.uploader import Sender
from headway.worker.state.events import Collect, Event, Stage, Staged, StagingAction, Workspace
from headway.worker.workdir import WorkerFolders


class Stager:
    def __init__(
        self,
        config: WorkerConfig,
        worker_folders: WorkerFolders,
        network: Network,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._config = config
        self._profile = profile = config.profile
        self._loop = network.loop
        self._wall_time = wall_time
        self._mailbox: Mailbox[tuple[StagedAttempt | None, Event | StatReply]] = Mailbox(poller)
        self.descriptor = self._mailbox.descriptor
        self._visits: dict[AttemptKey, StagedAttempt] = {}
        self._numbers = count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._sandboxes = {own_account(): worker_folders.sandboxes}
        self._making_workdir = asyncio.Lock()

        own = own_account()
        self._files = FileAccess(
            lambda x: profile.run_as_user and x.name not in ("", own), profile.name
        )
        self._cache = Cache(worker_folders.cache, config.cache_size)
        self._fetcher = Fetcher(profile, network, self._files, self._cache, self._tell)
        sender = Sender(network, self._files, self._cache)
        self._results = Results(config, network, self._files, self._fetcher, sender, self._tell)
        file_server = FileServer(self._files, profile.roots, self._cache)
        network.serve(
            file_server.answer, lambda: self._begin(self._fetcher.announce(everything=True))
        )
        self._later(self._files.rotate_deputies())

    def do(self, action: StagingAction) -> None:
        if isinstance(action, Stage):
            visit = self._visits[action.key] = StagedAttempt(
                next(self._numbers), action, self._acting_for(action.grant.terms.account)
            )
            self._later(self._stage(visit), visit)
        elif isinstance(action, Collect):
            visit = self._visits[action.key]
            self._later(self._collect(visit, action.outcome), visit)
        elif isinstance(action, Prefetch):
            self._later(self._prefetch(action, [*self._visits.values()]))
        else:
            self._later(self._abandon(self._visits.pop(action.key)))

    def enquire(self, enquiry: StatRequest) -> None:
        self._later(self._enquire(enquiry))

    def take(self) -> list[Event | StatReply]:
        """Call it when the descriptor is ready."""
        mail = self._mailbox.take()
        return [news for visit, news in mail if not visit or self._visits.get(visit.key) is visit]

    def close(self) -> None:
        self._files.dismiss_deputies()

    def _later(self, work: Coroutine[Any, Any, None], visit: StagedAttempt | None = None) -> None:
        self._loop.call_soon_threadsafe(self._begin, work, visit)

    def _begin(self, work: Coroutine[Any, Any, None], visit: StagedAttempt | None = None) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        if visit:
            visit.task = task

    def _tell(self, news: InventoryUpdate) -> None:
        self._mailbox.put((None, news))

    def _acting_for(self, account: Account) -> Account:
        """Whose rights other holders are to use."""
        return account if self._profile.run_as_user else Account()

    async def _stage(self, visit: StagedAttempt) -> None:
        try:
            with doing("prepare its folder", self._profile.name):
                result: Workspace | Outcome = await self._lodge(visit)
        except FileError as error:
            now = self._wall_time()
            result = Outcome(now, now, failure=Failure.FILES, message=str(error))
        self._mailbox.put((visit, Staged(visit.key, result)))

    async def _lodge(self, visit: StagedAttempt) -> Workspace:
        command, terms, account, env = visit.command, visit.terms, visit.account, {}
        if command.rooted:
            root = os.fsencode(self._profile.roots[command.rooted.root])
            visit.cwd = os.path.normpath(os.path.join(root, command.rooted.path))
            with doing(f"enter {command.rooted}", self._profile.name):
                await self._check(account, root, command.rooted.path, confined=True)
        elif terms.sandbox:
            visit.cwd = await self._make(visit, b"work")

        inputs = visit.inputs
        for root_name in await self._roots_lacking(account, inputs):
            env[root_variable(root_name)] = await self._make(visit, b"roots/" + root_name.encode())
        for each in dict.fromkeys(inputs):
            folder = env.get(root_variable(each.root)) if each.root else terms.sandbox and visit.cwd
            with doing(
                f"fetch its input {each}" if folder else f"read its input {each}",
                self._profile.name,
            ):
                if folder:
                    await self._fetch(account, command, each, (account, folder))
                elif not each.root:
                    await self._check(account, command.cwd, each.path, confined=False)

        mode = 0o777 & ~command.umask
        if above := [(os.path.dirname(os.path.join(visit.cwd, x)), mode) for x in visit.outputs]:
            with doing("make a folder for its outputs", self._profile.name):
                await self._files.run_async(account, operations.MakeFolders(above, visit.cwd))
        if terms.carries_checkpoints:
            with doing("fetch its checkpoint", self._profile.name):
                env[CHECKPOINT_VARIABLE] = await self._make(visit, b"saved/%d" % visit.key.task)
                saved = os.path.dirname(env[CHECKPOINT_VARIABLE])
                await self._results.fetch_checkpoint(visit, saved)
        with doing("prepare its outputs", self._profile.name):
            stamps = await self._results.prepare_outputs(visit)
        return Workspace(visit.cwd if command.rooted or terms.sandbox else None, env, stamps)

    async def _collect(self, visit: StagedAttempt, outcome: Outcome) -> None:
        self._mailbox.put((visit, await self._results.collect(visit, outcome)))

    async def _roots_lacking(self, account: Account, inputs: list[Input]) -> list[str]:
        """A worker that has all that a task reads under a root reads it in place."""
        rooted = [each for each in inputs if each.root]
        sizes = await self._measure(account, rooted)
        return [*dict.fromkeys(x.root for x, size in zip(rooted, sizes, strict=True) if size < 0)]

    async def _measure(self, account: Account, inputs: list[Input]) -> list[int]:
        """Look under this worker's own roots, and tell the server what is there."""
        sizes = dict.fromkeys(inputs, -errno.ENOENT)
        for root, folder in self._profile.roots.items():
            if theirs := [each for each in sizes if each.root == root]:
                operation = operations.Measure(
                    os.fsencode(folder), [x.path for x in theirs], True, ENTRIES_MEASURED
                )
                sizes |= zip(
                    theirs, (await self._files.run_async(account, operation)).sizes, strict=True
                )
        if sizes:
            self._tell(
                InventoryUpdate({x.name(b""): size for x, size in sizes.items() if size >= 0})
            )
        return [sizes[each] for each in inputs]

    async def _fetch(
        self, account: Account, command: Command, each: Input, into: tuple[Account, bytes] | None
    ) -> None:
        base = Base(self._acting_for(account), each.root, b"" if each.root else command.cwd)
        await self._fetcher.fetch(base, each.path, each.name(command.cwd), into)

    async def _abandon(self, visit: StagedAttempt) -> None:
        if visit.task:
            visit.task.cancel()
            await asyncio.wait([visit.task])
        if visit.folder:
            with suppress(OSError, HeadwayError):
                await self._files.run_async(
                    visit.account, operations.RemoveFolder(visit.folder, False)
                )

    async def _prefetch(self, order: Prefetch, behind: list[StagedAttempt]) -> None:
        """Whatever goes wrong is met again, and reported, when the task is staged."""
        assert order.command is not None
        if under_way := [visit.task for visit in behind if visit.task]:
            await asyncio.wait(under_way)
        expander = Expander(order.command)
        for place, index in enumerate(order.indexes):
            with suppress(FileError), doing("prefetch", self._profile.name):
                inputs = expander.inputs(index, order.rows[place] if order.rows else ())
                lacking = await self._roots_lacking(order.account, inputs)
                for each in inputs:
                    if each.root in lacking or (order.sandbox and not each.root):
                        await self._fetch(order.account, order.command, each, None)

    async def _enquire(self, enquiry: StatRequest) -> None:
        sizes = [-errno.EACCES] * len(enquiry.inputs)
        with suppress(HeadwayError):
            sizes = await self._measure(enquiry.account, enquiry.inputs)
        self._mailbox.put((None, StatReply(enquiry.id, sizes)))

    async def _check(self, account: Account, base: bytes, path: bytes, confined: bool) -> None:
        operation = operations.Measure(base, [path], confined, 1)
        if (size := (await self._files.run_async(account, operation)).sizes[0]) < 0:
            raise OSError(-size, os.strerror(-size))

    async def _make(self, visit: StagedAttempt, path: bytes) -> bytes:
        """A folder within the attempt's own."""
        account, config = visit.account, self._config
        name = account.name if self._files.needs_deputy(account) else own_account()
        async with self._making_workdir:
            if name not in self._sandboxes:
                operation = operations.MakeWorkdir(
                    config.scratch, config.cluster, f"{self._profile.name}@{name}"
                )
                self._sandboxes[name] = (await self._files.run_async(account, operation)).data
        own = "{}.{}.{}-{}".format(*visit.key, visit.number)
        visit.folder = os.path.join(self._sandboxes[name], own.encode())
        await self._files.run_async(
            account, operations.MakeFolders([(path := os.path.join(visit.folder, path), 0o700)])
        )
        return path
