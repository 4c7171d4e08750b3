"""Serving files: a worker's roots and cache, or the folders of the server's host.

A digest is worked out here, from bytes that the owner's account has read. So nobody can obtain a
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
from headway.files.folders import FileInfo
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
    OpenUpload,
    ReadCached,
    ReadFile,
    Reply,
    Request,
    Store,
    Survey,
)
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
        self._surveys: dict[str, asyncio.Task[list[Entry]]] = {}
        self._digests: dict[tuple[Account, int, object], asyncio.Future[Digest]] = {}

    async def answer(self, request: Request, data: bytes) -> Reply:
        try:
            return await self._answer(request, data)
        except OSError as error:
            where = f" ({os.fsdecode(error.filename)})" if error.filename else ""
            text = (folders.explain(error) + where).encode(errors="backslashreplace").decode()
            return Answer(text, missing=error.errno in (errno.ENOENT, errno.ENOTDIR)), b""
        except (HeadwayError, FileError) as error:
            return Answer(str(error).rstrip(".")), b""

    async def _answer(self, request: Request, data: bytes) -> Reply:
        files = self._files
        match request:
            case Survey():
                return await self._patiently(request), b""
            case FindFresh():
                return Answer(paths=await self._find_fresh(request)), b""
            case ReadFile(base, path, offset):
                read = operations.Read(self._path(base, path), offset, CHUNK_BYTES)
                return Answer(), (await files.run_async(base.account, read)).data
            case ReadCached(digest, offset) if self._cache is not None and digest in self._cache:
                with self._cache.pinned(digest):
                    read = operations.Read(self._cache.path(digest), offset, CHUNK_BYTES)
                    return Answer(), (await asyncio.to_thread(operations.run, read)).data
            case OpenUpload(base, name, entries, makes_base) if name.startswith(OWN_PREFIX):
                upload = self._path(base, name)
                places = [(os.path.join(upload, inside(x.path, None, "")), x) for x in entries]
                made = [(path, x.mode) for path, x in places if x.is_folder]
                await files.run_async(base.account, operations.RemoveFolder(upload, False))
                if makes_base:
                    await files.run_async(
                        base.account, operations.MakeFolders([(base.folder, 0o700)])
                    )
                await files.run_async(
                    base.account, operations.MakeFolders([(upload, 0o700), *made], base.folder)
                )
                if links := [(path, x.link) for path, x in places if x.link]:
                    await files.run_async(base.account, operations.MakeLinks(links))
            case Store(base, path, offset, mode) if path.startswith(OWN_PREFIX):
                put = operations.Put(self._path(base, path), offset, data, mode, durable=True)
                await files.run_async(base.account, put)
            case _:
                raise FileError("It is not here")
        return Answer(), b""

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

    async def _patiently(self, request: Survey) -> Answer:
        """Hashing may take longer than a caller waits for a sign of life."""
        if (task := self._surveys.get(request.id)) is None:
            task = self._surveys[request.id] = asyncio.create_task(self._survey(request))
            task.add_done_callback(partial(self._forget_later, request.id))
        if not (await asyncio.wait([task], timeout=ANSWER_SECONDS / 3))[0]:
            return Answer(busy=True)
        self._surveys.pop(request.id, None)
        return Answer(entries=task.result())

    def _forget_later(self, id: str, task: "asyncio.Task[list[Entry]]") -> None:
        if not task.cancelled():
            task.exception()  # Its caller may have gone.
        task.get_loop().call_later(ANSWER_SECONDS, self._surveys.pop, id, None)

    async def _survey(self, request: Survey) -> list[Entry]:
        base, top = request.base, self._path(request.base)
        path = inside(request.path, None, "The path")
        walk = operations.Walk(top, path, confined=bool(base.root), keep_links=request.keep_links)
        found, entries = (await self._files.run_async(base.account, walk)).found, []
        for first in range(0, len(found), _FILES_AT_ONCE):
            batch = found[first : first + _FILES_AT_ONCE]
            entries += await asyncio.gather(*(self._entry(base, each) for each in batch))
        return entries

    async def _entry(self, base: Base, found: FileInfo) -> Entry:
        path, mode = inside(found.path, None, "The path"), stat.S_IMODE(found.mode) & 0o777
        if found.is_folder or found.link:
            return Entry(path, mode, link=found.link)
        *_, written, changed = found.stamp
        delay = seconds_until_next_tick(changed)
        hashing = partial(self._hash, base.account, self._path(base, path), found.size)
        if delay and found.size <= _SMALL_BYTES:
            return Entry(path, mode, found.size, await hashing(0.0), written)

        key = (base.account, found.size, found.stamp)
        future = self._digests.pop(key, None) or asyncio.ensure_future(hashing(delay))
        self._digests[key] = future
        if len(self._digests) > MAX_DIGESTS_REMEMBERED:
            del self._digests[next(iter(self._digests))]
        try:
            return Entry(path, mode, found.size, await asyncio.shield(future), written)
        except Exception:
            self._digests.pop(key, None)
            raise

    async def _hash(self, account: Account, path: bytes, size: int, delay: float) -> Digest:
        """After the delay, any further write gives the file another stamp."""
        await asyncio.sleep(delay)
        hasher = sha256()

        def absorb(offset: int) -> None:
            read = operations.Read(path, offset, min(CHUNK_BYTES, size - offset))
            hasher.update(self._files.run(account, read).data)

        for offset in range(0, size, CHUNK_BYTES):
            await asyncio.to_thread(absorb, offset)
        return hasher.hexdigest()
