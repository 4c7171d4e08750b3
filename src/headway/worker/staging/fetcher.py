"""Fetching inputs: from the nearest holder, streamed and checked, and once however many tasks wait.

An input is first surveyed at its source, which gives the digest of each file as it is now. Any copy
with that digest is then as good as the original, and no other is ever used.
"""

import asyncio
import errno
import os
import shutil
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from headway.files import folders, operations, protocol
from headway.files.access import FileAccess
from headway.files.cache import Cache
from headway.files.protocol import (
    CHUNK_BYTES,
    RETRY_SECONDS,
    SERVER,
    Announce,
    Base,
    Digest,
    Entry,
    FileError,
    Locate,
    Network,
    Peer,
    ReadCached,
    ReadFile,
)
from headway.model.files import Name, Route
from headway.model.messages import InventoryUpdate, Profile, Transfer
from headway.model.users import Account

PATIENCE_SECONDS = 30.0
"""For an input that keeps changing, or whose holders do not answer. The server is waited for."""

UNWANTED_SECONDS = 60.0
"""A download goes on for this long after its last task was given back: that may well return."""

_CHUNKS_IN_FLIGHT = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LARGE_FILES_AT_ONCE = 3

Sink = Callable[[int, bytes], object]
"""Takes the piece of a file at an offset. It is called in a thread."""


class _InVainError(Exception):
    """No holder gave the file, but another try might."""


class _Source(NamedTuple):
    """Where an input was surveyed, and who else has its files."""

    origin: Peer
    base: Base
    holders: dict[str, list[Peer]]


class _Download:
    def __init__(self, task: "asyncio.Task[bool]") -> None:
        self.task = task
        self.waiters = 0
        self.expiry: asyncio.TimerHandle | None = None


class Fetcher:
    def __init__(
        self,
        profile: Profile,
        network: Network,
        files: FileAccess,
        cache: Cache,
        tell: Callable[[InventoryUpdate], None],
    ) -> None:
        self._profile = profile
        self._network = network
        self._files = files
        self._cache = cache
        self._tell = tell
        self._downloads: dict[Digest, _Download] = {}
        self._streams = asyncio.Semaphore(_LARGE_FILES_AT_ONCE)
        self._streaming = 0
        self._announcing = asyncio.Lock()

    async def fetch(
        self,
        base: Base,
        path: bytes,
        name: Name | None,
        into: tuple[Account, bytes] | None,
        keep_links: bool = False,
    ) -> None:
        """Have an input in the cache, as far as it fits, and at the same path under a folder."""
        give_up_at = None
        while True:
            try:
                origin, entries = await self._survey(base, path, keep_links)
                await self._fetch_all(origin, base, entries, into)
                break
            except _InVainError as error:
                give_up_at = give_up_at or time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() >= give_up_at:
                    raise FileError(str(error)) from None
                await asyncio.sleep(RETRY_SECONDS)
        await self.take_stock(name, entries)

    async def take_stock(self, name: Name | None, entries: list[Entry], made: bool = False) -> None:
        """Tell the server what is now at hand, and let peers find it."""
        files, cache = [entry for entry in entries if entry.size], self._cache
        whole = name is not None and cache.label(name, [entry.digest for entry in files])
        gained = {name: sum(entry.size for entry in files)} if name and whole else {}
        lost, cache.lost_names = tuple(x for x in cache.lost_names if x not in gained), []
        self._tell(InventoryUpdate(gained, lost, made))
        await self.announce()

    async def announce(self, everything: bool = False) -> None:
        """If it is lost, peers only go to the source instead."""
        cache = self._cache
        async with self._announcing:
            changes, cache.changes = dict.fromkeys(cache, True) if everything else cache.changes, {}
            if changes or everything:
                gained, lost = ([x for x in changes if changes[x] is way] for way in (True, False))
                with suppress(OSError):
                    await self._network.call(SERVER, Announce(self._me, gained, lost))

    @property
    def _me(self) -> Peer:
        return Peer(*self._network.identity, self._profile.locality, tuple(self._profile.roots))

    async def _survey(self, base: Base, path: bytes, keep_links: bool) -> tuple[Peer, list[Entry]]:
        if not base.root:
            survey = partial(protocol.survey, self._network, SERVER, base, path, keep_links)
            return SERVER, await protocol.persist(survey)
        cause = "No worker that is present has it"
        for peer in (await self._locate([], base.root)).get(base.root, ()):
            try:
                return peer, await protocol.survey(self._network, peer, base, path, keep_links)
            except OSError:
                cause = "A worker that may have it does not answer"
            except FileError as error:
                if not error.missing:
                    raise
        raise _InVainError(cause)

    async def _locate(self, digests: list[Digest], root: str = "") -> dict[str, list[Peer]]:
        with suppress(OSError):
            return (await self._network.call(SERVER, Locate(self._me, digests, root)))[0].holders
        return {}

    async def _fetch_all(
        self, origin: Peer, base: Base, entries: list[Entry], into: tuple[Account, bytes] | None
    ) -> None:
        files = [entry for entry in entries if entry.digest]
        lacking = [x.digest for x in files if x.size and x.digest not in self._cache]
        source = _Source(origin, base, await self._locate(lacking) if lacking else {})
        if into:
            account, folder = into
            made = [(os.path.join(folder, x.path), x.mode) for x in entries if x.is_folder]
            above = os.path.dirname(os.path.join(folder, entries[0].path))
            open_ones = [(path, 0o755) for path in (above, *(path for path, _ in made))]
            await self._files.run_async(account, operations.MakeFolders(open_ones))
        await protocol.each_of(files, lambda entry: self._fetch_one(source, entry, into))
        if into and (links := [(os.path.join(folder, x.path), x.link) for x in entries if x.link]):
            await self._files.run_async(account, operations.MakeLinks(links))
        if into and (modes := [(x, mode | 0o700) for x, mode in made if x != folder + b"/."]):
            await self._files.run_async(account, operations.SetModes(modes))

    async def _fetch_one(
        self, source: _Source, entry: Entry, into: tuple[Account, bytes] | None
    ) -> None:
        with self._cache.pinned(entry.digest):
            cached = bool(entry.size) and (
                entry.digest in self._cache or await self._join(source, entry)
            )
            if into is None:
                return
            account, path = into[0], os.path.join(into[1], entry.path)

            def put(offset: int, data: bytes, mode: int | None = None) -> None:
                self._files.run(
                    account, operations.Put(path, offset, data, mode, written=entry.written)
                )

            try:
                if entry.size and not (cached and await self._copied(entry, account, path, put)):
                    await self._pull(source, entry, put)
                await asyncio.to_thread(put, entry.size, b"", entry.mode)
            except OSError as error:
                if error.errno in _NO_ROOM and self._cache.empty():
                    raise _InVainError(folders.explain(error)) from None
                raise

    async def _copied(self, entry: Entry, account: Account, path: bytes, put: Sink) -> bool:
        """It is not if the disk has no room for both, or if a cleaner has taken the cached one."""
        cached = self._cache.path(entry.digest)

        def copy() -> None:
            if not self._files.needs_deputy(account):
                with suppress(FileNotFoundError):
                    os.unlink(path)  # Two inputs may overlap, and the first may be read-only.
                shutil.copyfile(cached, path)
                return
            with open(cached, "rb") as file:
                for offset in range(0, entry.size, CHUNK_BYTES):
                    put(offset, file.read(CHUNK_BYTES))

        try:
            await asyncio.to_thread(copy)
        except OSError as error:
            if error.errno not in _NO_ROOM and os.path.exists(cached):
                raise
            self._cache.evict(entry.digest)
            return False
        return True

    async def _join(self, source: _Source, entry: Entry) -> bool:
        """Wait for the one download of a file. Says whether the cache had room for it."""
        if (download := self._downloads.get(entry.digest)) is None:
            download = _Download(asyncio.create_task(self._download(source, entry)))
            download.task.add_done_callback(partial(self._forget, entry.digest))
            self._downloads[entry.digest] = download
        download.waiters += 1
        if download.expiry:
            download.expiry.cancel()
        try:
            return await asyncio.shield(download.task)
        finally:
            download.waiters -= 1
            if not (download.waiters or download.task.done()):
                download.expiry = self._network.loop.call_later(
                    UNWANTED_SECONDS, download.task.cancel
                )

    def _forget(self, digest: Digest, task: "asyncio.Task[bool]") -> None:
        del self._downloads[digest]
        if not task.cancelled():
            task.exception()  # Its waiters may have gone.

    async def _download(self, source: _Source, entry: Entry) -> bool:
        try:
            with self._cache.draft(entry.size) as draft:
                if draft:
                    await self._pull(source, entry, partial(folders.overwrite, draft))
                    self._cache.admit(draft, entry.digest, entry.size)
                return bool(draft)
        except OSError:
            self._cache.empty()  # The disk may yet have room for the one copy that is needed.
            return False

    async def _pull(self, source: _Source, entry: Entry, sink: Sink) -> None:
        """Of holders that are as near as the origin, any goes before it, to spare it."""
        me = self._profile.locality
        origin = source.origin if source.origin.name else source.holders.get("", [SERVER])[0]
        cause = ""
        for peer, cached in sorted(
            [*((x, True) for x in source.holders.get(entry.digest, ())), (origin, False)],
            key=lambda x: me.route_to(x[0].locality),
        ):
            read = (
                partial(ReadCached, entry.digest)
                if cached
                else partial(ReadFile, source.base, entry.path)
            )
            try:
                if entry.size <= CHUNK_BYTES:
                    seconds = await self._stream(peer, read, entry, sink)
                else:
                    async with self._streams:
                        seconds = await self._stream(peer, read, entry, sink)
            except _InVainError as error:
                cause = cause if cached else str(error)
                continue
            route = me.route_to(peer.locality) if peer.name else Route.SERVER
            self._tell(InventoryUpdate(transfers=(Transfer(route, entry.size, seconds),)))
            return
        raise _InVainError(cause)

    async def _stream(
        self, peer: Peer, read: Callable[[int], protocol.Request], entry: Entry, sink: Sink
    ) -> float:
        """Returns how long it would have taken with the link to itself."""
        hasher, offsets = sha256(), range(0, entry.size, CHUNK_BYTES)
        asked: deque[asyncio.Task[bytes]] = deque()
        seconds, since = 0.0, time.monotonic()

        def absorb(offset: int, data: bytes) -> None:
            hasher.update(data)
            sink(offset, data)

        self._streaming += 1
        try:
            for number, offset in enumerate(offsets):
                for ahead in offsets[number + len(asked) : number + _CHUNKS_IN_FLIGHT + 1]:
                    asked.append(asyncio.create_task(self._read(peer, read(ahead))))
                data = (await asked.popleft())[: entry.size - offset]
                await asyncio.to_thread(absorb, offset, data)
                seconds, since = (
                    seconds + (time.monotonic() - since) / self._streaming,
                    time.monotonic(),
                )
        finally:
            self._streaming -= 1
            for task in asked:
                task.cancel()
            await asyncio.gather(*asked, return_exceptions=True)
        if hasher.hexdigest() != entry.digest:
            raise _InVainError("It kept changing while it was read")
        return seconds

    async def _read(self, peer: Peer, request: protocol.Request) -> bytes:
        try:
            return (await protocol.ask(self._network, peer, request))[1]
        except OSError:
            raise _InVainError("Its holder stopped answering") from None
        except FileError as error:
            raise _InVainError(str(error)) from None
