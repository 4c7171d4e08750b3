"""Sending an attempt's files to the server's host, and keeping them in the cache on the way.

They go into a *parcel*: a hidden folder beside their final place. It is the server that moves them
out of it, and only for a task's current attempt, so no file appears in part or from a stale run.
"""

import asyncio
import os
import stat
from contextlib import ExitStack, suppress
from functools import partial
from hashlib import sha256

from headway.files import folders, operations, protocol
from headway.files.access import FileAccess
from headway.files.cache import Cache
from headway.files.folders import FileInfo
from headway.files.protocol import (
    CHUNK_BYTES,
    SERVER,
    Base,
    Entry,
    FileError,
    Network,
    OpenUpload,
    Request,
    Store,
    persist,
)
from headway.model.files import inside
from headway.model.users import Account

TRIES = 2


class Sender:
    """It waits for the server for as long as it takes: a result is not to be lost to a restart."""

    def __init__(self, network: Network, files: FileAccess, cache: Cache) -> None:
        self._network = network
        self._files = files
        self._cache = cache

    async def send(
        self, account: Account, folder: bytes, found: list[FileInfo], upload: OpenUpload
    ) -> list[Entry]:
        """Send these, from below a folder. Returns the files, once the far side has them all."""
        files = {inside(x.path, None, "An output"): x for x in found if stat.S_ISREG(x.mode)}
        sent: list[Entry] = []

        async def send(path: bytes) -> None:
            sent.append(await self._send(account, folder, path, files[path], upload))

        for _ in range(TRIES):
            sent.clear()
            await self._ask(upload)
            await protocol.each_of([x for x in files if files[x].size <= CHUNK_BYTES], send)
            for path in (x for x in files if files[x].size > CHUNK_BYTES):
                await send(path)
            inner = Base(upload.base.account, folder=os.path.join(upload.base.folder, upload.name))
            survey = partial(protocol.survey, self._network, SERVER, inner, b".", keep_links=True)
            arrived = await persist(survey)
            if {(x.path, x.digest) for x in arrived} >= {(x.path, x.digest) for x in sent}:
                return sent
        raise FileError("What arrived was not what was sent")

    async def _send(
        self, account: Account, folder: bytes, path: bytes, found: FileInfo, upload: OpenUpload
    ) -> Entry:
        hasher, mode = sha256(), stat.S_IMODE(found.mode) & 0o777
        with ExitStack() as stack:
            draft = None
            with suppress(OSError):
                draft = stack.enter_context(self._cache.draft(found.size)) if found.size else None

            def read(offset: int) -> bytes:
                nonlocal draft
                operation = operations.Read(os.path.join(folder, path), offset, CHUNK_BYTES)
                hasher.update(data := self._files.run(account, operation).data)
                try:
                    if draft:
                        folders.overwrite(draft, offset, data)
                except OSError:
                    draft = None
                return data

            for offset in range(0, found.size or 1, CHUNK_BYTES):
                data, last = (
                    await asyncio.to_thread(read, offset),
                    offset + CHUNK_BYTES >= found.size,
                )
                target = os.path.join(upload.name, path)
                await self._ask(Store(upload.base, target, offset, mode if last else None), data)
            if draft:
                self._cache.admit(draft, hasher.hexdigest(), found.size)
        return Entry(path, mode, found.size, hasher.hexdigest())

    async def _ask(self, request: Request, data: bytes = b"") -> None:
        await persist(partial(protocol.ask, self._network, SERVER, request, data))
