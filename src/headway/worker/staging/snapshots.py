"""Giving an attempt its job's frozen files.

On a worker that shares the job's folder, it runs in the job's tree there: see
`headway.files.snapshots`. In a sandbox it gets copies, which are fetched as inputs are.
"""

import asyncio
import os
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from headway.files import protocol
from headway.files.access import FileAccess
from headway.files.folders import with_ancestors
from headway.files.protocol import CHUNK_BYTES, SERVER, Base, FileError, Network, ReadFile
from headway.files.snapshots.manifest import Contents, Manifest, link_target
from headway.files.snapshots.operations import Enter, Leave, Reply, Request
from headway.files.snapshots.places import tree_of
from headway.files.snapshots.record import Holder
from headway.files.threads import in_thread
from headway.model.files import Input, inside
from headway.model.jobs import Outcome
from headway.model.snapshots import NOTE_PREFIX, ROOT_VARIABLE, TREE_VARIABLE, Snapshot
from headway.model.text import readable
from headway.worker.staging.attempt import StagedAttempt, explain_errors
from headway.worker.staging.fetcher import Destination, Fetcher

SHORT_SECONDS = 1.0
"""After a shorter attempt, the frozen files are looked at only if no other attempt runs.

The server looks at them every second or so, and before it lets a dependent task start.
"""

_MANIFESTS_KEPT = 8


class Snapshots:
    def __init__(self, worker: str, network: Network, files: FileAccess, fetcher: Fetcher) -> None:
        self._worker = worker
        self._network = network
        self._files = files
        self._fetcher = fetcher
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._contents: OrderedDict[Base, Contents] = OrderedDict()

    async def enter(self, attempt: StagedAttempt, snapshot: Snapshot) -> dict[bytes, bytes]:
        """Make the job's tree ready for an attempt, and return the variables that name it."""
        job = attempt.key.job
        attempt.ticket = os.urandom(8).hex()
        with explain_errors("prepare its snapshot", self._worker, snapshot.root):
            await self._ask(
                attempt, snapshot, Enter(snapshot, job, attempt.ticket, _holder(attempt))
            )
        return {TREE_VARIABLE: tree_of(snapshot, job), ROOT_VARIABLE: snapshot.root}

    async def leave(self, attempt: StagedAttempt, outcome: Outcome) -> Outcome:
        """Bring what has been written to the user's folder. A failure goes into the outcome."""
        snapshot = attempt.command.snapshot
        if not (snapshot and attempt.ticket):
            return outcome
        outputs = {_from_root(snapshot, x) for x in attempt.outputs}
        is_short = outcome.ended - outcome.started < SHORT_SECONDS and b"." not in outputs
        check = outputs if is_short else None
        # Lightning forgets its best checkpoints if their folder's real path changes.
        resumes = outcome.checkpointed
        job = attempt.key.job
        request = Leave(snapshot, job, [attempt.ticket], check, _holder(attempt), resumes)
        try:
            with explain_errors("put what it wrote in your folder", self._worker):
                reply = await self._ask(attempt, snapshot, request)
        except FileError as error:
            tree = readable(tree_of(snapshot, job).removeprefix(snapshot.root + b"/"))
            return outcome.spoiled(f"{error} Look for it in {tree} there, even if that has moved.")
        attempt.ticket = ""
        diverted = {folder for path in reply.diverted for folder in with_ancestors(path)}
        for output in attempt.stamps_before:
            if _from_root(snapshot, output) in diverted:  # It counts as written all the same.
                attempt.stamps_before[output] = None
        if reply.notes:
            outcome = outcome.noting(NOTE_PREFIX + " ".join(reply.notes))
        for problem in reply.problems:
            outcome = outcome.spoiled(problem)
        return outcome

    async def abandon(self, attempt: StagedAttempt) -> None:
        """Give back the ticket of an attempt that was not collected. Else the server will."""
        if attempt.ticket and (snapshot := attempt.command.snapshot):
            request = Leave(snapshot, attempt.key.job, [attempt.ticket], check=set())
            with suppress(FileError), explain_errors("leave its snapshot", self._worker):
                await self._ask(attempt, snapshot, request)

    async def has_file(self, attempt: StagedAttempt, each: Input) -> bool:
        """Whether a sandbox gets this input from the snapshot."""
        snapshot = attempt.command.snapshot
        if snapshot is None or each.root:
            return False
        contents = await self._contents_of(attempt, snapshot)
        entry = contents.files.get(_from_root(snapshot, each.path))
        return entry is not None and not entry.link

    async def fetch(self, attempt: StagedAttempt, snapshot: Snapshot) -> dict[bytes, bytes]:
        """Copy the frozen files over a sandbox's inputs, and return the variables that name it."""
        assert attempt.folder is not None
        top = os.path.join(attempt.folder, b"work")
        contents = await self._contents_of(attempt, snapshot)
        inputs = {_from_root(snapshot, x.path) for x in attempt.inputs}
        entries = [
            replace(entry, link=link_target(entry, snapshot.root)) if entry.link else entry
            for entry in contents.manifest.entries
            if not (entry.link and entry.path in inputs)  # What it names has been fetched.
        ]
        if entries:
            with explain_errors("fetch its snapshot", self._worker):
                base = Base(attempt.account, folder=snapshot.export)
                await self._fetcher.fetch_stored(base, entries, Destination(attempt.account, top))
        return {TREE_VARIABLE: top, ROOT_VARIABLE: snapshot.root}

    async def _ask(self, attempt: StagedAttempt, snapshot: Snapshot, request: Request) -> Reply:
        async with self._turn_at(snapshot.home):
            return await self._files.on_snapshot(attempt.account, request)

    def _turn_at(self, folder: bytes) -> asyncio.Lock:
        return self._turns.setdefault(folder, asyncio.Lock())

    async def _contents_of(self, attempt: StagedAttempt, snapshot: Snapshot) -> Contents:
        base = Base(attempt.account, folder=snapshot.export)
        async with self._turn_at(snapshot.export):
            if base not in self._contents:
                with explain_errors("fetch its snapshot", self._worker):
                    self._contents[base] = await self._read_manifest(base, snapshot.id)
                if len(self._contents) > _MANIFESTS_KEPT:
                    self._contents.popitem(last=False)
            return self._contents[base]

    async def _read_manifest(self, base: Base, id: str) -> Contents:
        """An account can write any manifest. So it may name only what the listing has hashed."""
        listing = await protocol.retry_until_answered(
            partial(protocol.list_files, self._network, SERVER, base, b".", keep_links=False)
        )
        sizes = {entry.digest: entry.size for entry in listing}
        data = b""
        for offset in range(0, sizes.get(id, 0), CHUNK_BYTES):
            request = ReadFile(base, id.encode(), offset)
            call = partial(protocol.call_checked, self._network, SERVER, request)
            data += (await protocol.retry_until_answered(call))[1]
        manifest = await in_thread(Manifest.decode, data, id)
        for entry in manifest.entries:
            inside(entry.path, None, "A frozen file")
            if entry.digest and sizes.get(entry.digest) != entry.size:
                raise FileError(f"The stored copy of {Input('', entry.path)} is damaged")
        return Contents(manifest)


def _holder(attempt: StagedAttempt) -> Holder:
    return Holder(attempt.key.task, attempt.key.attempt, attempt.terms.rank)


def _from_root(snapshot: Snapshot, path: bytes) -> bytes:
    """A path that is relative to the job's folder, as the snapshot knows it."""
    return os.path.normpath(os.path.join(snapshot.subfolder, path))
