"""The file server, for a worker's roots and cache or for the folders of the server's host.

Digests are computed here, from bytes that the owner's account has read. So nobody can obtain a
cached file by merely naming its digest.
"""

import asyncio
import errno
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256

from headway.files import folders, operations
from headway.files.access import FileAccess
from headway.files.cache import Cache
from headway.files.fences import Fence
from headway.files.folders import FileInfo, FileVersion
from headway.files.freshness import seconds_until_next_tick
from headway.files.protocol import (
    ANSWER_SECONDS,
    CHUNK_BYTES,
    Answer,
    Base,
    Digest,
    Entry,
    FileError,
    FindFresh,
    ListFiles,
    OpenUpload,
    ReadCached,
    ReadFile,
    Reply,
    Request,
    WriteUpload,
)
from headway.files.threads import in_thread
from headway.files.watchdog import HungError
from headway.model.errors import HeadwayError
from headway.model.files import OWN_PREFIX, inside
from headway.model.users import Account

MAX_DIGESTS_REMEMBERED = 200_000

_SMALL_BYTES = 1 << 20
_FILES_AT_ONCE = 4


class FileServer:
    def __init__(
        self, files: FileAccess, roots: Mapping[str, str], cache: Cache | None = None
    ) -> None:
        self._files = files
        self._roots = roots
        self._cache = cache
        self._listings: dict[str, asyncio.Task[list[Entry]]] = {}
        self._digests: dict[tuple[Account, int, FileVersion], asyncio.Future[Digest]] = {}

    async def answer(self, request: Request, data: bytes, fence: Fence | None = None) -> Reply:
        """Whether the caller may ask is not checked here: see `headway.files.permits`."""
        try:
            return await self._answer(request, data, fence)
        except OSError as error:
            where = f" ({os.fsdecode(error.filename)})" if error.filename else ""
            text = (folders.explain(error) + where).encode(errors="backslashreplace").decode()
            return Answer(text, missing=error.errno in (errno.ENOENT, errno.ENOTDIR)), b""
        except (HeadwayError, FileError) as error:
            return Answer(str(error).rstrip("."), hung=isinstance(error, HungError)), b""

    async def _answer(self, request: Request, data: bytes, fence: Fence | None) -> Reply:
        match request:
            case ListFiles():
                return await self._list_or_say_busy(request), b""
            case FindFresh():
                return Answer(paths=await self._find_fresh(request)), b""
            case ReadFile(base, path, offset):
                if base.root:
                    fence = Fence(self._path(base), fence.private if fence else ())
                read = operations.Read(self._path(base, path), offset, CHUNK_BYTES, fence)
                result = await self._files.run_async(base.account, read)
                return Answer(), result.data
            case ReadCached(digest, offset) if self._cache is not None and digest in self._cache:
                with self._cache.pinned(digest):
                    read = operations.Read(self._cache.path(digest), offset, CHUNK_BYTES)
                    result = await in_thread(operations.run, read)
                    return Answer(), result.data
            case OpenUpload() if request.name.startswith(OWN_PREFIX):
                await self._open_upload(request)
            case WriteUpload(base, path, offset, mode) if path.startswith(OWN_PREFIX):
                put = operations.Put(
                    self._path(base, path), offset, data, mode, durable=True, fence=fence
                )
                await self._files.run_async(base.account, put)
            case _:
                raise FileError("It is not here")
        return Answer(), b""

    async def _open_upload(self, request: OpenUpload) -> None:
        base = request.base
        upload = self._path(base, request.name)
        new_folders = [(upload, 0o700)]
        links = []
        for entry in request.entries:
            path = os.path.join(upload, inside(entry.path, None, ""))
            if entry.is_folder:
                new_folders.append((path, entry.mode))
            elif entry.link:
                links.append((path, entry.link))

        run = partial(self._files.run_async, base.account)
        await run(operations.RemoveFolder(upload, and_parent=False))
        if request.makes_base:
            await run(operations.MakeFolders([(base.folder, 0o700)]))
        await run(operations.MakeFolders(new_folders, base=base.folder))
        if links:
            await run(operations.MakeLinks(links))

    def _path(self, base: Base, path: bytes = b".") -> bytes:
        if base.root and base.root not in self._roots:
            raise FileNotFoundError(errno.ENOENT, f"There is no root {base.root}")
        top = os.fsencode(self._roots[base.root]) if base.root else base.folder
        return os.path.normpath(os.path.join(top, inside(path, None, "The path")))

    async def _find_fresh(self, request: FindFresh) -> list[bytes]:
        fresh = []
        for path, before in request.paths:
            with suppress(FileNotFoundError):
                operation = operations.CheckFresh(self._path(request.base, path), before)
                if (await self._files.run_async(request.base.account, operation)).fresh:
                    fresh.append(path)
        return fresh

    async def _list_or_say_busy(self, request: ListFiles) -> Answer:
        """Hashing may outlast a caller's timeout, so it goes on while the caller asks again."""
        if (task := self._listings.get(request.id)) is None:
            task = self._listings[request.id] = asyncio.create_task(self._list(request))
            task.add_done_callback(partial(self._forget_later, request.id))
        finished, _ = await asyncio.wait([task], timeout=ANSWER_SECONDS / 3)
        if not finished:
            return Answer(busy=True)
        self._listings.pop(request.id, None)
        return Answer(entries=task.result())

    def _forget_later(self, id: str, task: "asyncio.Task[list[Entry]]") -> None:
        if not task.cancelled():
            task.exception()  # Mark it as retrieved, since the caller may have gone.
        task.get_loop().call_later(ANSWER_SECONDS, self._listings.pop, id, None)

    async def _list(self, request: ListFiles) -> list[Entry]:
        base = request.base
        top = self._path(base)
        path = inside(request.path, None, "The path")
        walk = operations.Walk(top, path, confined=bool(base.root), keep_links=request.keep_links)
        found = (await self._files.run_async(base.account, walk)).found
        entries: list[Entry] = []
        for first in range(0, len(found), _FILES_AT_ONCE):
            batch = found[first : first + _FILES_AT_ONCE]
            entries += await asyncio.gather(*(self._entry(base, info) for info in batch))
        return entries

    async def _entry(self, base: Base, info: FileInfo) -> Entry:
        path = inside(info.path, None, "The path")
        mode = stat.S_IMODE(info.mode) & 0o777
        if info.is_folder or info.link:
            return Entry(path, mode, link=info.link)
        digest = await self._digest(base.account, self._path(base, path), info)
        return Entry(path, mode, size=info.size, digest=digest, mtime_ns=info.version.mtime_ns)

    async def _digest(self, account: Account, path: bytes, info: FileInfo) -> Digest:
        """A file's digest, which is remembered for as long as the file's version is the same."""
        delay = seconds_until_next_tick(info.version.ctime_ns)
        if delay and info.size <= _SMALL_BYTES:
            # Hashing a small file again next time costs less than waiting for the clock now.
            return await self._hash(account, path, info.size, delay=0.0)

        key = (account, info.size, info.version)
        future = self._digests.pop(key, None)
        if future is None:
            future = asyncio.ensure_future(self._hash(account, path, info.size, delay))
        self._digests[key] = future
        if len(self._digests) > MAX_DIGESTS_REMEMBERED:
            least_recently_used = next(iter(self._digests))
            del self._digests[least_recently_used]
        try:
            return await asyncio.shield(future)
        except Exception:
            self._digests.pop(key, None)
            raise

    async def _hash(self, account: Account, path: bytes, size: int, delay: float) -> Digest:
        """Hash a file after `delay`, by when any further write would change its version."""
        await asyncio.sleep(delay)
        hasher = sha256()

        def hash_chunk(offset: int) -> None:
            read = operations.Read(path, offset, min(CHUNK_BYTES, size - offset))
            hasher.update(self._files.run(account, read).data)

        for offset in range(0, size, CHUNK_BYTES):
            await in_thread(hash_chunk, offset)
        return hasher.hexdigest()
