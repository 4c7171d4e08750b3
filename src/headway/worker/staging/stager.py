"""Staging one attempt's files, from before it starts until after it has exited.

The worker's loop hands over staging actions and takes back events. Everything between runs on the
network's loop. An attempt that is not run in place has a folder of its own:

    work/          its sandbox
    roots/NAME/    what it reads under a root, where this worker lacks any of that
    saved/INDEX/   its checkpoint
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 (asyncio would import it late, when it may be gone)
import errno
import os
import select
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

from msgspec.structs import replace

from headway.files import operations
from headway.files.access import FileAccess
from headway.files.accounts import account_for, own_account
from headway.files.cache import Cache
from headway.files.file_server import FileServer
from headway.files.protocol import Base, FileError, Network
from headway.files.watchdog import patience_after, waiting_up_to
from headway.model.commands import Command, Expander
from headway.model.errors import HeadwayError
from headway.model.files import Input, root_variable
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptKey, InventoryUpdate, Prefetch, StatReply, StatRequest
from headway.model.snapshots import TREE_VARIABLE
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.failures import encodable, log_internal_error
from headway.worker.polling.mailbox import Mailbox
from headway.worker.processes.environment import CHECKPOINT_VARIABLE
from headway.worker.staging import notes
from headway.worker.staging.attempt import StagedAttempt, explain_errors
from headway.worker.staging.fetcher import Destination, Fetcher
from headway.worker.staging.results import ENTRIES_MEASURED, ResultCollector
from headway.worker.staging.snapshots import Snapshots
from headway.worker.staging.uploader import Uploader
from headway.worker.state.events import (
    Collect,
    Collected,
    Staged,
    StagingEvent,
    StagingFailed,
    Workspace,
)
from headway.worker.state.router_events import Stage, StagingAction

News = StagingEvent | InventoryUpdate | StatReply


class Stager:
    def __init__(
        self,
        config: WorkerConfig,
        network: Network,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._config = config
        self._profile = profile = config.profile
        self._loop = network.loop
        self._wall_time = wall_time
        self._mailbox: Mailbox[tuple[StagedAttempt | None, News]] = Mailbox(poller)
        self.descriptor = self._mailbox.descriptor
        self._attempts: dict[AttemptKey, StagedAttempt] = {}
        self._numbers = count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        own = own_account()
        self._sandboxes = {own: config.sandboxes}
        """The folder that holds each account's sandboxes, by the account's name."""
        self._making_workdir = asyncio.Lock()
        self._files = FileAccess(lambda account: account_for(account, profile), host=profile.name)
        self._cache = Cache(config.cache, config.cache_size)
        self._fetcher = Fetcher(profile, network, self._files, self._cache, self._report)
        self._snapshots = Snapshots(profile.name, network, self._files, self._fetcher)
        uploader = Uploader(network, self._files, self._cache)
        self._results = ResultCollector(
            config, network, self._files, self._fetcher, uploader, self._report
        )
        file_server = FileServer(self._files, profile.roots, self._cache)
        network.serve(
            file_server.answer, lambda: self._start_task(self._fetcher.announce(everything=True))
        )
        self._schedule(self._files.rotate_deputies())

    def restore(self, staged: list[notes.Note]) -> None:
        """Take over the attempts that an earlier worker had staged."""
        for note in staged:
            attempt = self._add(note.stage)
            attempt.restore(note)
            if note.folder:  # Making that workdir again would empty it.
                self._sandboxes[self._owner_of_sandboxes(attempt.account)] = os.path.dirname(
                    note.folder
                )

    def _add(self, stage: Stage) -> StagedAttempt:
        attempt = StagedAttempt(next(self._numbers), stage, self._profile.name)
        self._attempts[stage.key] = attempt
        return attempt

    def handle(self, action: StagingAction) -> None:
        if isinstance(action, Stage):
            attempt = self._add(action)
            self._schedule(self._stage(attempt), attempt)
        elif isinstance(action, Collect):
            attempt = self._attempts[action.key]
            self._schedule(self._collect(attempt, action.outcome), attempt)
        elif isinstance(action, Prefetch):
            self._schedule(self._prefetch(action, earlier=list(self._attempts.values())))
        elif abandoned := self._attempts.pop(action.key, None):
            notes.remove(self._config.staged, action.key)
            self._schedule(self._abandon(abandoned))

    def stat(self, request: StatRequest) -> None:
        self._schedule(self._stat(request))

    def take(self) -> list[News]:
        """What has finished, except for abandoned attempts. Call it when `descriptor` is ready."""
        news = []
        for attempt, item in self._mailbox.take():
            if attempt is None or self._attempts.get(attempt.key) is attempt:
                if attempt and isinstance(item, Staged):
                    notes.write(self._config.staged, attempt.note())
                news.append(item)
        return news

    def close(self) -> None:
        self._files.stop_idle_deputies()

    def _schedule(
        self, work: Coroutine[Any, Any, None], attempt: StagedAttempt | None = None
    ) -> None:
        """Start work on the network's loop, from the worker's thread."""
        self._loop.call_soon_threadsafe(self._start_task, work, attempt)

    def _start_task(
        self, work: Coroutine[Any, Any, None], attempt: StagedAttempt | None = None
    ) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if attempt:
            attempt.task = task

    def _report(self, update: InventoryUpdate) -> None:
        self._mailbox.put((None, update))

    async def _stage(self, attempt: StagedAttempt) -> None:
        try:
            with explain_errors("prepare its folder", self._profile.name):
                event: StagingEvent = Staged(attempt.key, await self._prepare(attempt))
        except FileError as error:
            now = self._wall_time()
            outcome = Outcome(now, now, failure=Failure.FILES, message=str(error))
            event = StagingFailed(attempt.key, encodable(outcome))
        self._mailbox.put((attempt, event))

    async def _prepare(self, attempt: StagedAttempt) -> Workspace:
        command = attempt.command
        worker = self._profile.name
        if command.rooted:
            root = os.fsencode(self._profile.roots[command.rooted.root])
            attempt.cwd = os.path.normpath(os.path.join(root, command.rooted.path))
            with explain_errors(f"enter {command.rooted}", worker):
                await self._check_exists(attempt.account, root, command.rooted.path, confined=True)
        elif attempt.terms.sandbox:
            subfolder = command.snapshot.subfolder if command.snapshot else b"."
            attempt.cwd = await self._make_folder(attempt, os.path.normpath(b"work/" + subfolder))

        env = await self._fetch_inputs(attempt)
        if command.snapshot and attempt.in_sandbox:
            env |= await self._snapshots.fetch(attempt, command.snapshot)
        elif not (command.snapshot or attempt.terms.sandbox):
            await self._check_inputs(attempt, command.cwd)

        mode = 0o777 & ~command.umask
        parents = [os.path.dirname(os.path.join(attempt.cwd, path)) for path in attempt.outputs]
        if parents:
            with explain_errors("make a folder for its outputs", worker):
                make = operations.MakeFolders([(path, mode) for path in parents], base=attempt.cwd)
                await self._files.run_async(attempt.account, make)
        if attempt.terms.carries_checkpoints:
            with explain_errors("fetch its checkpoint", worker):
                checkpoint = await self._make_folder(attempt, b"saved/%d" % attempt.key.task)
                env[CHECKPOINT_VARIABLE] = checkpoint
                await self._results.fetch_checkpoint(attempt, os.path.dirname(checkpoint))
        with explain_errors("prepare its outputs", worker):
            stamps = await self._results.prepare_outputs(attempt)
        cwd = attempt.cwd if command.rooted or attempt.terms.sandbox else None
        if command.snapshot and not attempt.in_sandbox:
            env |= await self._snapshots.enter(attempt, command.snapshot)
            cwd = os.path.normpath(os.path.join(env[TREE_VARIABLE], command.snapshot.subfolder))
            await self._check_inputs(attempt, cwd)
        return Workspace(cwd=cwd, env=env, stamps=stamps)

    async def _fetch_inputs(self, attempt: StagedAttempt) -> dict[bytes, bytes]:
        """Fetch each input that cannot be read in place.

        Returns the variables that point roots at the copies that were fetched.
        """
        command = attempt.command
        account = attempt.account
        env = {}
        for root in await self._roots_to_fetch(account, attempt.inputs):
            env[root_variable(root)] = await self._make_folder(attempt, b"roots/" + root.encode())
        sandbox = attempt.cwd if attempt.terms.sandbox else None
        for each in dict.fromkeys(attempt.inputs):
            folder = env.get(root_variable(each.root)) if each.root else sandbox
            if folder and not await self._snapshots.has_file(attempt, each):
                with explain_errors(f"fetch its input {each}", self._profile.name):
                    await self._fetch(account, command, each, Destination(account, folder))
        return env

    async def _check_inputs(self, attempt: StagedAttempt, folder: bytes) -> None:
        for each in dict.fromkeys(attempt.inputs):
            if not each.root:
                with explain_errors(f"read its input {each}", self._profile.name):
                    await self._check_exists(attempt.account, folder, each.path, confined=False)

    async def _collect(self, attempt: StagedAttempt, outcome: Outcome) -> None:
        try:
            with waiting_up_to(lambda: patience_after(outcome.worth)):
                outcome = await self._snapshots.leave(attempt, outcome)
                collected = await self._results.collect(attempt, outcome)
        except Exception as error:
            message = log_internal_error(attempt.key, "finish", self._profile.name, error)
            outcome = replace(outcome.spoiled(message), checkpointed=False)
            collected = Collected(attempt.key, outcome)
        self._mailbox.put((attempt, replace(collected, outcome=encodable(collected.outcome))))

    async def _roots_to_fetch(self, account: Account, inputs: list[Input]) -> list[str]:
        """The roots under which this worker lacks any input. The others are read in place."""
        rooted = [each for each in inputs if each.root]
        sizes = await self._measure(account, rooted)
        missing = [each for each, size in zip(rooted, sizes, strict=True) if size < 0]
        return list(dict.fromkeys(each.root for each in missing))

    async def _measure(self, account: Account, inputs: list[Input]) -> list[int]:
        """Look for inputs under this worker's own roots, and tell the server which are there.

        Returns the size of each, or its negated error number.
        """
        sizes = dict.fromkeys(inputs, -errno.ENOENT)
        for root, folder in self._profile.roots.items():
            if under_root := [each for each in sizes if each.root == root]:
                measure = operations.Measure(
                    base=os.fsencode(folder),
                    paths=[each.path for each in under_root],
                    confined=True,
                    max_entries=ENTRIES_MEASURED,
                )
                result = await self._files.run_async(account, measure)
                sizes.update(zip(under_root, result.sizes, strict=True))
        if sizes:
            present = {each.name(b""): size for each, size in sizes.items() if size >= 0}
            self._report(InventoryUpdate(gained=present))
        return [sizes[each] for each in inputs]

    async def _fetch(
        self, account: Account, command: Command, each: Input, into: Destination | None
    ) -> None:
        base = Base(account, root=each.root, folder=b"" if each.root else command.cwd)
        await self._fetcher.fetch(base, each.path, each.name(command.cwd), into)

    async def _abandon(self, attempt: StagedAttempt) -> None:
        if attempt.task:
            attempt.task.cancel()
            await asyncio.wait([attempt.task])
        await self._snapshots.abandon(attempt)
        if attempt.folder:
            with suppress(OSError, HeadwayError):
                await self._files.run_async(
                    attempt.account, operations.RemoveFolder(attempt.folder, and_parent=False)
                )

    async def _prefetch(self, order: Prefetch, earlier: list[StagedAttempt]) -> None:
        """Cache the inputs of tasks that may come, once the `earlier` attempts have theirs.

        Errors are ignored here. They recur, and are reported, when the task is staged.
        """
        assert order.command is not None
        if under_way := [attempt.task for attempt in earlier if attempt.task]:
            await asyncio.wait(under_way)
        expander = Expander(order.command)
        for position, index in enumerate(order.indexes):
            with suppress(FileError), explain_errors("prefetch", self._profile.name):
                inputs = expander.inputs(index, order.rows[position] if order.rows else ())
                roots = await self._roots_to_fetch(order.account, inputs)
                for each in inputs:
                    if each.root in roots or (order.sandbox and not each.root):
                        await self._fetch(order.account, order.command, each, None)

    async def _stat(self, request: StatRequest) -> None:
        sizes = [-errno.EACCES] * len(request.inputs)
        with suppress(HeadwayError):
            sizes = await self._measure(request.account, request.inputs)
        self._mailbox.put((None, StatReply(request.id, sizes)))

    async def _check_exists(
        self, account: Account, base: bytes, path: bytes, confined: bool
    ) -> None:
        measure = operations.Measure(base, [path], confined=confined, max_entries=1)
        size = (await self._files.run_async(account, measure)).sizes[0]
        if size < 0:
            raise OSError(-size, os.strerror(-size))

    async def _make_folder(self, attempt: StagedAttempt, relative: bytes) -> bytes:
        """Make a folder within the attempt's own, and return its full path."""
        sandboxes = await self._sandboxes_of(attempt.account)
        key = attempt.key
        name = f"{key.job}.{key.task}.{key.attempt}-{attempt.number}"
        attempt.folder = os.path.join(sandboxes, name.encode())
        path = os.path.join(attempt.folder, relative)
        await self._files.run_async(attempt.account, operations.MakeFolders([(path, 0o700)]))
        return path

    def _owner_of_sandboxes(self, account: Account) -> str:
        return account.name if self._files.needs_deputy(account) else own_account()

    async def _sandboxes_of(self, account: Account) -> bytes:
        """The folder for an account's sandboxes. Its workdir is made on first use."""
        name = self._owner_of_sandboxes(account)
        async with self._making_workdir:
            if name not in self._sandboxes:
                make = operations.MakeWorkdir(
                    parent=self._config.scratch,
                    cluster=self._config.cluster,
                    name=f"{self._profile.name}@{name}",
                )
                self._sandboxes[name] = (await self._files.run_async(account, make)).data
        return self._sandboxes[name]
