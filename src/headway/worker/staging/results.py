"""What an attempt leaves: its outputs and its checkpoint.

An output counts only if the task has written it, so each is stamped before the task first starts.
What a sandboxed attempt wrote is sent back even if it fails, as *partial outputs*. A task that
checkpoints starts each attempt with the outputs of the last, wherever either of them runs.
In those and in checkpoints, links stay links: a program must find `latest` as it left it.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from headway.files import operations, protocol
from headway.files.access import FileAccess
from headway.files.folders import FileInfo
from headway.files.freshness import seconds_until_next_tick
from headway.files.locations import partial_folder, upload_folder_name
from headway.files.protocol import (
    SERVER,
    Base,
    Entry,
    FileError,
    FindFresh,
    Network,
    OpenUpload,
)
from headway.model.files import Input, OutputStamps, Stamp
from headway.model.jobs import Outcome
from headway.model.messages import InventoryUpdate, Uploaded
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.staging.attempt import StagedAttempt, doing
from headway.worker.staging.fetcher import Fetcher
from headway.worker.staging.uploader import Sender
from headway.worker.state.events import Collected

ENTRIES_MEASURED = 1000
_FOLDERS_REMEMBERED = 100


class Results:
    def __init__(
        self,
        config: WorkerConfig,
        network: Network,
        files: FileAccess,
        fetcher: Fetcher,
        sender: Sender,
        tell: Callable[[InventoryUpdate], None],
    ) -> None:
        self._cluster, self._worker = config.cluster, config.profile.name
        self._network = network
        self._files = files
        self._fetcher = fetcher
        self._sender = sender
        self._tell = tell
        self._changed: deque[tuple[int, bytes]] = deque(maxlen=_FOLDERS_REMEMBERED)
        """Large folders that a job is known to write. Each of its tasks would search all of one."""

    async def fetch_checkpoint(self, visit: StagedAttempt, into: bytes) -> None:
        await self._fetch_if_there(visit, self._vault(visit), b"%d" % visit.key.task, into)

    async def prepare_outputs(self, visit: StagedAttempt) -> OutputStamps | None:
        """Returns their stamps, if those are new and will hold for later attempts too."""
        if not visit.own_outputs:
            return None
        resumes = visit.terms.checkpoints and visit.key.attempt > 1
        if visit.in_sandbox:
            await self._prepare_sandbox(visit, resumes)
            return None
        earlier, place = visit.past.stamps, self._worker if visit.command.rooted else ""
        new = None
        if earlier is None or earlier.worker != place:
            earlier = new = OutputStamps(await self._stamp(visit), place)
        visit.found = dict(zip(visit.own_outputs, earlier.stamps, strict=True))
        if resumes and not visit.command.rooted:
            with suppress(FileNotFoundError):
                operation = operations.CommitUpload(self._partial(visit), visit.cwd, None)
                await self._files.run_async(visit.account, operation)
        return new

    async def collect(self, visit: StagedAttempt, outcome: Outcome) -> Collected:
        uploaded = Uploaded()
        try:
            if outcome.succeeded and visit.cwd == visit.command.cwd:
                outcome = await self._check_in_place(visit, outcome)
            elif outcome.succeeded:
                outcome, uploaded = await self._return_outputs(visit, outcome)
            if _is_worth_keeping(visit, outcome):
                uploaded = await self._return_partial_outputs(visit)
            # Without its outputs, a checkpoint would make the next attempt skip work that is lost.
            if visit.terms.carries_checkpoints:
                await self._send_checkpoint(visit)
                uploaded = replace(uploaded, checkpoint=True)
        except FileError as error:
            outcome = replace(outcome.spoiled(str(error)), checkpointed=False)
        return Collected(visit.key, outcome, uploaded)

    async def _prepare_sandbox(self, visit: StagedAttempt, resumes: bool) -> None:
        made_in_place = await self._made_in_place(visit) if resumes else []
        home = Base(visit.acting_for, folder=visit.command.cwd)
        for path in made_in_place:
            await self._fetch_if_there(visit, home, path, visit.cwd)
        visit.found = dict(zip(visit.own_outputs, await self._stamp(visit), strict=True))
        for path in (path for path, stamp in visit.found.items() if stamp):
            with suppress(OSError):
                found = await self._walk(visit, visit.cwd, path, keep_links=True)
                visit.brought.update(each for each in found if not each.is_folder)
        visit.found.update(dict.fromkeys(made_in_place))
        if resumes:
            partial_outputs = Base(visit.acting_for, folder=self._partial(visit))
            await self._fetch_if_there(visit, partial_outputs, b".", visit.cwd)

    async def _made_in_place(self, visit: StagedAttempt) -> list[bytes]:
        """The outputs that an earlier attempt has written in the job's own folder."""
        if visit.past.stamps is None:
            return []
        home = Base(visit.acting_for, folder=visit.command.cwd)
        request = FindFresh(home, [*zip(visit.own_outputs, visit.past.stamps.stamps, strict=True)])
        answer, _ = await protocol.persist(partial(protocol.ask, self._network, SERVER, request))
        return answer.paths

    async def _stamp(self, visit: StagedAttempt) -> tuple[Stamp | None, ...]:
        """It returns once any write would leave another stamp."""
        paths = [os.path.normpath(os.path.join(visit.cwd, path)) for path in visit.own_outputs]
        stamps = (await self._files.run_async(visit.account, operations.TakeStamps(paths))).stamps
        await asyncio.sleep(
            max((seconds_until_next_tick(x.latest_ns) for x in stamps if x), default=0.0)
        )
        return tuple(stamps)

    async def _check_fresh(self, visit: StagedAttempt, path: bytes) -> None:
        if not await self._is_fresh(visit, path):
            raise FileError("The task has not written it. It is as it was before the task started")

    async def _is_fresh(self, visit: StagedAttempt, path: bytes) -> bool:
        before = None if visit.holds_a_log(path) else visit.found[path]
        folder = (visit.key.job, os.path.join(visit.cwd, path))
        if folder in self._changed:
            before = None
        operation = operations.CheckFresh(os.path.normpath(os.path.join(visit.cwd, path)), before)
        fresh = (await self._files.run_async(visit.account, operation)).fresh
        if fresh and before and before.large:
            self._changed.append(folder)
        return fresh

    async def _check_in_place(self, visit: StagedAttempt, outcome: Outcome) -> Outcome:
        made = {}
        for path in visit.own_outputs:
            try:
                with doing(f"collect its output {Input('', path)}", self._worker):
                    await self._check_fresh(visit, path)
                    operation = operations.Measure(visit.cwd, [path], False, ENTRIES_MEASURED)
                    if (
                        size := (await self._files.run_async(visit.account, operation)).sizes[0]
                    ) < 0:
                        raise OSError(-size, os.strerror(-size))
            except FileError as error:
                return outcome.spoiled(str(error))
            made[Input("", path).name(visit.cwd)] = size
        if made:
            self._tell(InventoryUpdate(made, made=True))
        return outcome

    async def _return_outputs(
        self, visit: StagedAttempt, outcome: Outcome
    ) -> tuple[Outcome, Uploaded]:
        """One that is amiss fails the task."""
        found: dict[bytes, list[FileInfo]] = {}
        for path in visit.own_outputs:
            try:
                with doing(f"collect its output {Input('', path)}", self._worker, visit.cwd, path):
                    there = await self._walk(visit, visit.cwd, path, keep_links=False)
                    await self._check_fresh(visit, path)
            except FileError as error:
                return outcome.spoiled(str(error)), Uploaded()
            found[path] = [each for each in there if each not in visit.brought]
        if not found:
            return outcome, Uploaded()
        with doing("send its outputs back", self._worker):
            sent = await self._send_outputs(visit, found)
            for path, entries in found.items():
                paths = {each.path for each in entries}
                theirs = [entry for entry in sent if entry.path in paths]
                name = Input("", path).name(visit.command.cwd)
                await self._fetcher.take_stock(name, theirs, made=True)
        return outcome, Uploaded(outputs=True)

    async def _return_partial_outputs(self, visit: StagedAttempt) -> Uploaded:
        found: dict[bytes, list[FileInfo]] = {}
        for path in visit.own_outputs:
            collecting = f"collect its output {Input('', path)}"
            with doing(collecting, self._worker, visit.cwd, path), suppress(FileNotFoundError):
                there = await self._walk(visit, visit.cwd, path, keep_links=True)
                if await self._is_fresh(visit, path):
                    found[path] = [each for each in there if each not in visit.brought]
        if not found:
            return Uploaded()
        with doing("send its outputs back", self._worker):
            await self._fetcher.take_stock(None, await self._send_outputs(visit, found))
        return Uploaded(outputs=True)

    async def _send_outputs(
        self, visit: StagedAttempt, found: dict[bytes, list[FileInfo]]
    ) -> list[Entry]:
        mode = 0o777 & ~visit.command.umask
        above = [Entry(os.path.dirname(path) or b".", mode) for path in found]
        everything = [each for entries in found.values() for each in entries]
        base = Base(visit.acting_for, folder=visit.command.cwd)
        return await self._send(visit, visit.cwd, everything, base, above)

    async def _send_checkpoint(self, visit: StagedAttempt) -> None:
        assert visit.folder is not None
        saved = os.path.join(visit.folder, b"saved")
        with doing("send its checkpoint back", self._worker):
            found = await self._walk(visit, saved, b"%d" % visit.key.task, keep_links=True)
            sent = await self._send(visit, saved, found, self._vault(visit), [])
            await self._fetcher.take_stock(None, sent)

    async def _send(
        self,
        visit: StagedAttempt,
        folder: bytes,
        found: list[FileInfo],
        base: Base,
        above: list[Entry],
    ) -> list[Entry]:
        inner = [Entry(x.path, x.mode & 0o777 | 0o700) for x in found if x.is_folder]
        inner += [Entry(x.path, 0, link=x.link) for x in found if x.link]
        name = upload_folder_name(self._cluster, visit.key)
        upload = OpenUpload(base, name, above + inner, makes_base=base.folder != visit.command.cwd)
        return await self._sender.send(visit.account, folder, found, upload)

    async def _walk(
        self, visit: StagedAttempt, folder: bytes, path: bytes, keep_links: bool
    ) -> list[FileInfo]:
        operation = operations.Walk(folder, path, confined=True, keep_links=keep_links)
        return (await self._files.run_async(visit.account, operation)).found

    async def _fetch_if_there(
        self, visit: StagedAttempt, base: Base, path: bytes, into: bytes
    ) -> None:
        try:
            await self._fetcher.fetch(base, path, None, (visit.account, into), keep_links=True)
        except FileError as error:
            if not error.missing:
                raise

    def _partial(self, visit: StagedAttempt) -> bytes:
        return partial_folder(visit.command.cwd, self._cluster, visit.key, visit.terms.checkpoints)

    def _vault(self, visit: StagedAttempt) -> Base:
        """The folder of the server's that has its job's checkpoints."""
        owner = visit.acting_for if visit.command.own_checkpoints else Account()
        return Base(owner, folder=visit.checkpoints)


def _is_worth_keeping(visit: StagedAttempt, outcome: Outcome) -> bool:
    """Only a sandbox is deleted. A task that was preempted does it all again, unless it saves."""
    if outcome.succeeded:
        return False
    preempted = outcome.interrupted and outcome.failure is None
    return visit.in_sandbox and (visit.terms.checkpoints or not preempted)
