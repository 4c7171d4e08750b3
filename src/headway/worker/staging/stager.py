"""One attempt's files, from before it starts until after it has exited.

The worker's loop hands over chores and takes back events. Everything between runs on the network's
loop. An attempt that is not run in place has a folder of its own:

    work/          its sandbox
    roots/NAME/    what it reads under a root, where this worker lacks any of that
    saved/INDEX/   its checkpoint
"""

import asyncio
import errno
import logging
import os
import select
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from msgspec.structs import replace

from headway.model.commands import Command, Expander
from headway.model.errors import HeadwayError
from headway.model.files import Input, root_variable
from headway.model.jobs import Failure, Outcome, Stream
from headway.model.messages import Enquired, Enquiry, Prefetch, Stocked
from headway.model.users import Account
from headway.worker import errands, folders
from headway.worker.accounts import own_account
from headway.worker.deputy_messages import Briefing
from headway.worker.events import Chore, Collect, Collected, Event, Key, Lodging, Stage, Staged
from headway.worker.files import Files
from headway.worker.folders import Found
from headway.worker.launch import CHECKPOINT_VARIABLE
from headway.worker.mailbox import Mailbox
from headway.worker.premises import Premises
from headway.worker.staging.cache import Cache
from headway.worker.staging.counter import Counter, unsettled
from headway.worker.staging.fetcher import Fetcher
from headway.worker.staging.messages import Base, Entry, FileError, Network, OpenParcel
from headway.worker.staging.parcels import Sender, parcel_name

ENTRIES_MEASURED = 1000

logger = logging.getLogger(__name__)


class _Visit:
    """An attempt. Its key may be used again once it has been given back, and its number never."""

    def __init__(self, number: int, stage: Stage) -> None:
        assert stage.grant.command is not None
        self.number, self.key, self.terms = number, stage.key, stage.grant.terms
        self.command: Command = stage.grant.command
        self.checkpoints = stage.grant.checkpoints
        self.row = stage.grant.rows[stage.place] if stage.grant.rows else ()
        self.account = self.terms.account
        self.folder: bytes | None = None
        self.cwd = self.command.cwd
        self.brought: set[Found] = set()
        """The inputs among its outputs. Sent back untouched, they would undo newer changes."""
        self.task: asyncio.Task[None] | None = None

    def outputs(self) -> list[bytes]:
        """Of a task across nodes, the first node's count."""
        return [] if self.terms.rank else Expander(self.command).outputs(self.key.task, self.row)

    def files_to_send(self) -> list[bytes]:
        """An output that is also its `--stdout` or `--stderr` goes by the way of logs."""
        expander, cwd = Expander(self.command), self.command.cwd
        logs = (expander.redirect(stream, self.key.task, self.row) for stream in Stream)
        shipped = {os.path.normpath(path) for path in logs if path}
        paths = map(os.path.normpath, self.outputs())
        return [path for path in paths if os.path.normpath(os.path.join(cwd, path)) not in shipped]


class Stager:
    def __init__(
        self,
        briefing: Briefing,
        premises: Premises,
        network: Network,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._briefing = briefing
        self._profile = profile = briefing.profile
        self._loop = network.loop
        self._wall_time = wall_time
        self._mailbox: Mailbox[tuple[_Visit | None, Event | Enquired]] = Mailbox(poller)
        self.descriptor = self._mailbox.descriptor
        self._visits: dict[Key, _Visit] = {}
        self._numbers = count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._sandboxes = {own_account(): premises.sandboxes}
        self._making_workdir = asyncio.Lock()

        own = own_account()
        self._files = Files(lambda x: profile.run_as_user and x.name not in ("", own), profile.name)
        self._cache = Cache(premises.cache, briefing.cache_size)
        self._fetcher = Fetcher(profile, network, self._files, self._cache, self._tell)
        self._sender = Sender(network, self._files, self._cache)
        counter = Counter(self._files, profile.roots, self._cache)
        network.serve(counter.answer, lambda: self._begin(self._fetcher.announce(everything=True)))
        self._later(self._files.rotate_deputies())

    def do(self, chore: Chore) -> None:
        if isinstance(chore, Stage):
            visit = self._visits[chore.key] = _Visit(next(self._numbers), chore)
            self._later(self._stage(visit), visit)
        elif isinstance(chore, Collect):
            visit = self._visits[chore.key]
            self._later(self._collect(visit, chore.outcome), visit)
        elif isinstance(chore, Prefetch):
            self._later(self._prefetch(chore, [*self._visits.values()]))
        else:
            self._later(self._abandon(self._visits.pop(chore.key)))

    def enquire(self, enquiry: Enquiry) -> None:
        self._later(self._enquire(enquiry))

    def take(self) -> list[Event | Enquired]:
        """Call it when the descriptor is ready."""
        mail = self._mailbox.take()
        return [news for visit, news in mail if not visit or self._visits.get(visit.key) is visit]

    def close(self) -> None:
        self._files.dismiss_deputies()

    def _later(self, work: Coroutine[Any, Any, None], visit: _Visit | None = None) -> None:
        self._loop.call_soon_threadsafe(self._begin, work, visit)

    def _begin(self, work: Coroutine[Any, Any, None], visit: _Visit | None = None) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        if visit:
            visit.task = task

    def _tell(self, news: Stocked) -> None:
        self._mailbox.put((None, news))

    def _acting_for(self, account: Account) -> Account:
        """Whose rights other holders are to use."""
        return account if self._profile.run_as_user else Account()

    async def _stage(self, visit: _Visit) -> None:
        try:
            with self._doing("prepare its folder"):
                result: Lodging | Outcome = await self._lodge(visit)
        except FileError as error:
            now = self._wall_time()
            result = Outcome(now, now, failure=Failure.FILES, message=str(error))
        self._mailbox.put((visit, Staged(visit.key, result)))

    async def _lodge(self, visit: _Visit) -> Lodging:
        command, terms, account, env = visit.command, visit.terms, visit.account, {}
        if command.rooted:
            root = os.fsencode(self._profile.roots[command.rooted.root])
            visit.cwd = os.path.normpath(os.path.join(root, command.rooted.path))
            with self._doing(f"enter {command.rooted}"):
                await self._check(account, root, command.rooted.path, confined=True)
        elif terms.sandbox:
            visit.cwd = await self._make(visit, b"work")

        inputs = Expander(command).inputs(visit.key.task, visit.row)
        for root_name in await self._roots_lacking(account, inputs):
            env[root_variable(root_name)] = await self._make(visit, b"roots/" + root_name.encode())
        for each in dict.fromkeys(inputs):
            folder = env.get(root_variable(each.root)) if each.root else terms.sandbox and visit.cwd
            with self._doing(f"fetch its input {each}" if folder else f"read its input {each}"):
                if folder:
                    await self._fetch(account, command, each, (account, folder))
                elif not each.root:
                    await self._check(account, command.cwd, each.path, confined=False)

        if terms.sandbox and inputs and not command.rooted:
            await self._note_brought(visit)
        mode = 0o777 & ~command.umask
        if above := [(os.path.dirname(os.path.join(visit.cwd, x)), mode) for x in visit.outputs()]:
            with self._doing("make a folder for its outputs"):
                await self._files.ask(account, errands.MakeFolders(above, visit.cwd))
        if terms.carries_checkpoints:
            with self._doing("fetch its checkpoint"):
                env[CHECKPOINT_VARIABLE] = await self._fetch_checkpoint(visit)
        return Lodging(visit.cwd if command.rooted or terms.sandbox else None, env)

    async def _note_brought(self, visit: _Visit) -> None:
        for path in visit.files_to_send():
            with suppress(OSError):
                found = (
                    await self._files.ask(visit.account, errands.Walk(visit.cwd, path, True))
                ).found
                visit.brought.update(each for each in found if not each.is_folder)
        await asyncio.sleep(max((unsettled(x.stamp[2]) for x in visit.brought), default=0.0))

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
                errand = errands.Measure(
                    os.fsencode(folder), [x.path for x in theirs], True, ENTRIES_MEASURED
                )
                sizes |= zip(theirs, (await self._files.ask(account, errand)).sizes, strict=True)
        if sizes:
            self._tell(Stocked({x.name(b""): size for x, size in sizes.items() if size >= 0}))
        return [sizes[each] for each in inputs]

    async def _fetch(
        self, account: Account, command: Command, each: Input, into: tuple[Account, bytes] | None
    ) -> None:
        base = Base(self._acting_for(account), each.root, b"" if each.root else command.cwd)
        await self._fetcher.fetch(base, each.path, each.name(command.cwd), into)

    async def _fetch_checkpoint(self, visit: _Visit) -> bytes:
        index = b"%d" % visit.key.task
        saved = os.path.dirname(folder := await self._make(visit, b"saved/" + index))
        try:
            await self._fetcher.fetch(self._vault(visit), index, None, (visit.account, saved))
        except FileError as error:
            if not error.missing:
                raise
        return folder

    def _vault(self, visit: _Visit) -> Base:
        owner = self._acting_for(visit.account) if visit.command.own_checkpoints else Account()
        return Base(owner, folder=visit.checkpoints)

    async def _collect(self, visit: _Visit, outcome: Outcome) -> None:
        parcel = False
        try:
            with self._doing("see to its outputs"):
                if outcome.succeeded and visit.outputs():
                    parcel = visit.cwd != visit.command.cwd
                    await (self._send_outputs(visit) if parcel else self._check_outputs(visit))
                elif not outcome.succeeded and visit.terms.carries_checkpoints:
                    parcel = True
                    await self._send_checkpoint(visit)
        except FileError as error:
            failure = Failure.FILES if outcome.succeeded else outcome.failure
            message = " ".join(filter(None, [outcome.message, str(error)]))
            outcome, parcel = replace(outcome, failure=failure, message=message), False
        self._mailbox.put((visit, Collected(visit.key, outcome, parcel)))

    async def _check_outputs(self, visit: _Visit) -> None:
        made = {}
        for path in visit.outputs():
            with self._doing(f"collect its output {Input('', path)}"):
                size = await self._check(visit.account, visit.cwd, path, False, ENTRIES_MEASURED)
            made[Input("", path).name(visit.cwd)] = size
        self._tell(Stocked(made, made=True))

    async def _send_outputs(self, visit: _Visit) -> None:
        found: dict[bytes, list[Found]] = {}
        for path in visit.files_to_send():
            with self._doing(f"collect its output {Input('', path)}", visit.cwd, path):
                walk = errands.Walk(visit.cwd, path, confined=True)
                there = (await self._files.ask(visit.account, walk)).found
            found[path] = [each for each in there if each not in visit.brought]
        cwd, mode = visit.command.cwd, 0o777 & ~visit.command.umask
        above = [Entry(os.path.dirname(path) or b".", mode) for path in found]
        base = Base(self._acting_for(visit.account), folder=cwd)
        with self._doing("send its outputs back"):
            sent = await self._send(
                visit, visit.cwd, [x for y in found.values() for x in y], base, above
            )
        for path, entries in found.items():
            paths = {each.path for each in entries}
            theirs = [entry for entry in sent if entry.path in paths]
            await self._fetcher.take_stock(Input("", path).name(cwd), theirs, made=True)

    async def _send_checkpoint(self, visit: _Visit) -> None:
        assert visit.folder is not None
        saved = os.path.join(visit.folder, b"saved")
        with self._doing("send its checkpoint back"):
            walk = errands.Walk(saved, b"%d" % visit.key.task, confined=True)
            found = (await self._files.ask(visit.account, walk)).found
            sent = await self._send(visit, saved, found, self._vault(visit), [])
        await self._fetcher.take_stock(None, sent)

    async def _send(
        self, visit: _Visit, folder: bytes, found: list[Found], base: Base, above: list[Entry]
    ) -> list[Entry]:
        inner = [Entry(x.path, x.mode & 0o777 | 0o700) for x in found if x.is_folder]
        name = parcel_name(self._briefing.cluster, visit.key)
        parcel = OpenParcel(base, name, above + inner, makes_base=base.folder != visit.command.cwd)
        return await self._sender.send(visit.account, folder, found, parcel)

    async def _abandon(self, visit: _Visit) -> None:
        if visit.task:
            visit.task.cancel()
            await asyncio.wait([visit.task])
        if visit.folder:
            with suppress(OSError, HeadwayError):
                await self._files.ask(visit.account, errands.RemoveFolder(visit.folder, False))

    async def _prefetch(self, order: Prefetch, behind: list[_Visit]) -> None:
        """Whatever goes wrong is met again, and reported, when the task is staged."""
        assert order.command is not None
        if under_way := [visit.task for visit in behind if visit.task]:
            await asyncio.wait(under_way)
        expander = Expander(order.command)
        for place, index in enumerate(order.indexes):
            with suppress(FileError), self._doing("prefetch"):
                inputs = expander.inputs(index, order.rows[place] if order.rows else ())
                lacking = await self._roots_lacking(order.account, inputs)
                for each in inputs:
                    if each.root in lacking or (order.sandbox and not each.root):
                        await self._fetch(order.account, order.command, each, None)

    async def _enquire(self, enquiry: Enquiry) -> None:
        sizes = [-errno.EACCES] * len(enquiry.inputs)
        with suppress(HeadwayError):
            sizes = await self._measure(enquiry.account, enquiry.inputs)
        self._mailbox.put((None, Enquired(enquiry.id, sizes)))

    async def _check(
        self, account: Account, base: bytes, path: bytes, confined: bool, most: int = 1
    ) -> int:
        """Returns its size, as far as `most` entries tell."""
        errand = errands.Measure(base, [path], confined, most)
        if (size := (await self._files.ask(account, errand)).sizes[0]) < 0:
            raise OSError(-size, os.strerror(-size))
        return size

    async def _make(self, visit: _Visit, path: bytes) -> bytes:
        """A folder within the attempt's own."""
        account, briefing = visit.account, self._briefing
        name = account.name if self._files.needs_deputy(account) else own_account()
        async with self._making_workdir:
            if name not in self._sandboxes:
                errand = errands.MakeWorkdir(
                    briefing.scratch, briefing.cluster, f"{self._profile.name}@{name}"
                )
                self._sandboxes[name] = (await self._files.ask(account, errand)).data
        own = "{}.{}.{}-{}".format(*visit.key, visit.number)
        visit.folder = os.path.join(self._sandboxes[name], own.encode())
        await self._files.ask(
            account, errands.MakeFolders([(path := os.path.join(visit.folder, path), 0o700)])
        )
        return path

    @contextmanager
    def _doing(self, deed: str, base: bytes = b"", path: bytes = b"") -> Iterator[None]:
        """Turn whatever goes wrong into a sentence for its user, which names any part of `path`."""
        try:
            yield
        except _WordedError:
            raise
        except Exception as error:
            cause = folders.explain(error) if isinstance(error, OSError) else str(error)
            if base and isinstance(error, OSError) and error.filename:
                part = os.path.relpath(os.path.join(base, os.fsencode(error.filename)), base)
                cause += f" ({Input('', part)})" * (part != path)
            if not isinstance(error, OSError | FileError | HeadwayError):
                logger.exception("Cannot %s.", deed)
                cause = "Headway has met a fault of its own, which the worker has logged"
            raise _WordedError(
                f"Cannot {deed} on {self._profile.name}: {cause.rstrip('.')}."
            ) from None


class _WordedError(FileError):
    pass
