"""Uploading an attempt's files to the server's host, and caching them on the way.

They go into an *upload folder*, which is hidden beside their final place. The server moves them out
of it, and only for a task's current attempt, so no file appears in part or from a stale run.
"""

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
    WriteUpload,
    retry_until_answered,
)
from headway.files.threads import in_thread
from headway.model.files import inside
from headway.model.users import Account

TRIES = 2


class Uploader:
    """Waits for the server for as long as it takes, so that no result is lost to a restart."""

    def __init__(self, network: Network, files: FileAccess, cache: Cache) -> None:
        self._network = network
        self._files = files
        self._cache = cache

    async def upload(
        self, account: Account, folder: bytes, found: list[FileInfo], upload: OpenUpload
    ) -> list[Entry]:
        """Upload the regular files in `found`, which are below `folder`.

        Returns their entries, once the server's host has them all with the right digests.
        """
        files = {
            inside(info.path, None, "An output"): info for info in found if stat.S_ISREG(info.mode)
        }
        small = [path for path, info in files.items() if info.size <= CHUNK_BYTES]
        large = [path for path, info in files.items() if info.size > CHUNK_BYTES]
        sent: list[Entry] = []

        async def send(path: bytes) -> None:
            sent.append(await self._upload_file(account, folder, path, files[path], upload))

        for _ in range(TRIES):
            sent.clear()
            await self._call_server(upload)
            await protocol.for_each_concurrently(small, send)
            for path in large:
                await send(path)
            if await self._have_arrived(sent, upload):
                return sent
        raise FileError("What arrived was not what was sent")

    async def _have_arrived(self, sent: list[Entry], upload: OpenUpload) -> bool:
        base = Base(upload.base.account, folder=os.path.join(upload.base.folder, upload.name))
        listing = await retry_until_answered(
            partial(protocol.list_files, self._network, SERVER, base, b".", keep_links=True)
        )
        arrived = {(entry.path, entry.digest) for entry in listing}
        return all((entry.path, entry.digest) in arrived for entry in sent)

    async def _upload_file(
        self, account: Account, folder: bytes, path: bytes, info: FileInfo, upload: OpenUpload
    ) -> Entry:
        hasher = sha256()
        mode = stat.S_IMODE(info.mode) & 0o777
        source = os.path.join(folder, path)
        target = os.path.join(upload.name, path)
        with ExitStack() as stack:
            # Caching is only for speed, so an error there does not fail the upload.
            cache_copy = None
            if info.size:
                with suppress(OSError):
                    cache_copy = stack.enter_context(self._cache.reserve(info.size))

            def read_chunk(offset: int) -> bytes:
                nonlocal cache_copy
                data = self._files.run(account, operations.Read(source, offset, CHUNK_BYTES)).data
                hasher.update(data)
                try:
                    if cache_copy:
                        folders.overwrite(cache_copy, offset, data)
                except OSError:
                    cache_copy = None
                return data

            for offset in range(0, info.size or 1, CHUNK_BYTES):  # An empty file is one chunk.
                data = await in_thread(read_chunk, offset)
                is_last = offset + CHUNK_BYTES >= info.size
                request = WriteUpload(upload.base, target, offset, mode=mode if is_last else None)
                await self._call_server(request, data)
            if cache_copy:
                self._cache.admit(cache_copy, hasher.hexdigest(), info.size)
        return Entry(path, mode, size=info.size, digest=hasher.hexdigest())

    async def _call_server(self, request: Request, data: bytes = b"") -> None:
        await retry_until_answered(
            partial(protocol.call_checked, self._network, SERVER, request, data)
        )
