"""The files of jobs that call a Python function: their payloads, and their tasks' replies.

A payload is uploaded before its job exists, and `rerun` gives it further jobs, so it has a folder
apart and stays until no job names it. A reply lies with its attempt's logs, and goes with them.
"""

import errno
import hashlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from headway.core.queries import Job
from headway.files import folders
from headway.files.payloads import find_part
from headway.files.threads import in_thread
from headway.model.errors import BadInputError, ForbiddenError, NotFoundError, RefusedError
from headway.model.home import Home
from headway.model.limits import MAX_PAYLOAD_BYTES, MAX_REPLY_BYTES
from headway.model.units import format_size
from headway.model.users import Account, Caller
from headway.server.pacing import paced
from headway.store.reader import Reader

UNCLAIMED_SECONDS = 3600.0
"""For how long `prune` leaves a payload that no job has named yet."""

_PIECE_BYTES = 1 << 20
_SYNC_BYTES = 4 << 20
"""An upload is synced this often, since a commit to the state file can wait behind that sync."""


class Download(NamedTuple):
    size: int
    pieces: AsyncIterator[bytes]


class PayloadService:
    def __init__(self, home: Home, reader: Reader, keep_free: int) -> None:
        self._home = home
        self._reader = reader
        self._keep_free = keep_free
        self._kept: list[str | None] = []

    @contextmanager
    def keeping(self, job: int) -> Iterator[None]:
        """Keep a job's payload, if it has one, even if the job is pruned meanwhile."""
        self._kept.append(payload := self._reader.command(job).payload)
        try:
            yield
        finally:
            self._kept.remove(payload)

    async def store_payload(self, caller: Caller, id: str, pieces: AsyncIterator[bytes]) -> None:
        path = self._path(id, caller.name, caller.account)
        await self._store(path, pieces, MAX_PAYLOAD_BYTES, self._room_to_keep())

    def read_call(self, caller: Caller, job: Job, index: int) -> Download:
        """The part of a job's payload that all tasks share, and then this task's own."""
        path = self._path(self._payload_of(caller, job, index), job.spec.user, job.spec.account)
        with suppress(FileNotFoundError), open(path, "rb") as file:
            shared, own = find_part(file, 0), find_part(file, index)
            if shared and own:
                return Download(len(shared) + len(own), _read(path, (shared, own)))
        raise NotFoundError(f"The server has no call for task {job.id}.{index}. Submit it again.")

    async def store_reply(
        self, caller: Caller, job: Job, index: int, attempt: int, pieces: AsyncIterator[bytes]
    ) -> None:
        self._payload_of(caller, job, index)
        if not job.accepts(index, attempt):
            raise RefusedError(f"Attempt {attempt} of task {job.id}.{index} is not running.")
        # A reply is finished work, so it may use as much of the room as logs do.
        path = self._home.reply(job.id, index, attempt)
        await self._store(path, pieces, MAX_REPLY_BYTES, self._room_to_keep() // 4)

    def read_reply(self, caller: Caller, job: Job, index: int, attempt: int) -> Download:
        self._payload_of(caller, job, index)
        path = self._home.reply(job.id, index, attempt)
        if not os.path.exists(path):
            raise NotFoundError(f"Attempt {attempt} of task {job.id}.{index} has sent no reply.")
        size = os.path.getsize(path)
        return Download(size, _read(path, [range(size)]))

    async def prune(self, of_pruned_jobs: set[str]) -> None:
        """Delete the payloads that have lost their last job, or have long had none."""
        folder = self._home.payloads
        names = await in_thread(os.listdir, folder) if os.path.isdir(folder) else []
        async for name in paced(names):
            id, path = name.partition(".")[0], os.path.join(folder, name)
            if id in self._kept or self._reader.has_payload(id):
                continue
            with suppress(FileNotFoundError):
                if id in of_pruned_jobs or time.time() - os.path.getmtime(path) > UNCLAIMED_SECONDS:
                    await in_thread(os.unlink, path)

    def _path(self, id: str, user: str, account: Account) -> str:
        """Each owner's ids are their own, so nobody can name another's payload."""
        owner = hashlib.sha256(f"{user}\0{account.name}".encode()).hexdigest()[:32]
        return os.path.join(self._home.payloads, f"{id}.{owner}")

    def _payload_of(self, caller: Caller, job: Job, index: int) -> str:
        """Not even the administrator stands in for the owner, who will unpickle the reply."""
        caller.check_owner(f"Job {job.id}", job.spec.user, "use its calls")
        caller.check_task(index)
        if (caller.name, caller.account) != (job.spec.user, job.spec.account):
            raise ForbiddenError(f"Only job {job.id}'s owner and its tasks may use its calls.")
        if not (id := self._reader.command(job.id).payload):
            raise BadInputError(f"Job {job.id} runs a command, and calls no Python function.")
        return id

    def _room_to_keep(self) -> int:
        return min(self._keep_free, shutil.disk_usage(self._home.path).total // 4)

    async def _store(
        self, path: str, pieces: AsyncIterator[bytes], limit: int, keep_free: int
    ) -> None:
        """Write a file whole or not at all, and return once it is on the disk."""
        temporary = f"{path}.{os.urandom(4).hex()}.new"
        try:
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                unwritten = bytearray()
                async for piece in pieces:
                    unwritten += piece
                    if file.tell() + len(unwritten) > limit:
                        raise BadInputError(f"It is larger than the limit of {format_size(limit)}.")
                    if len(unwritten) >= _SYNC_BYTES:
                        await in_thread(self._append, file, unwritten, keep_free)
                        unwritten = bytearray()
                await in_thread(self._append, file, unwritten, keep_free)
            await in_thread(os.replace, temporary, path)
        except OSError as error:
            async for _ in pieces:  # A caller that is still sending would miss the answer.
                pass
            raise RefusedError(
                f"The server cannot store it in {self._home.path}: {folders.explain(error)}. "
                "Make room there, as with `headway prune`."
            ) from None
        finally:
            with suppress(OSError):
                await in_thread(os.unlink, temporary)

    def _append(self, file: BinaryIO, data: bytearray, keep_free: int) -> None:
        if keep_free and shutil.disk_usage(self._home.path).free - len(data) < keep_free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


async def _read(path: str, spans: Iterable[range]) -> AsyncIterator[bytes]:
    with open(path, "rb") as file:
        for span in spans:
            for start in span[::_PIECE_BYTES]:
                size = min(_PIECE_BYTES, span.stop - start)
                yield await in_thread(os.pread, file.fileno(), size, start)
