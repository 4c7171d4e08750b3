"""Fetching inputs: from the nearest holder, streamed and checked, and once however many tasks wait.

An input is first listed at its source, which gives the digest of each file as it is now. Any copy
with that digest is then as good as the original, and no other is ever used.
"""

import asyncio
import errno
import os
import shutil
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from hashlib import sha256
from typing import NamedTuple, TypeVar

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
from headway.files.threads import in_thread
from headway.model.files import Name, Route
from headway.model.messages import InventoryUpdate, Profile, Transfer
from headway.model.users import Account

GIVE_UP_SECONDS = 30.0
"""How long to retry an input that keeps changing, or whose holders do not answer.

The server's host is an exception: it is waited for without a limit.
"""

UNWANTED_SECONDS = 60.0
"""A download goes on for this long after its last task was given back, in case the task returns."""

_CHUNKS_IN_FLIGHT = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LARGE_FILES_AT_ONCE = 3

T = TypeVar("T")
Sink = Callable[[int, bytes], object]
"""Writes a chunk of a file at an offset. It is called in a thread."""


class _RetryableError(Exception):
    """No holder gave the file, but another try might."""


class Destination(NamedTuple):
    """The folder that an input is copied into, and the account that writes it."""

    account: Account
    folder: bytes


class _Source(NamedTuple):
    """Where an input was listed, and which other peers have its files."""

    origin: Peer
    base: Base
    holders: dict[str, list[Peer]]
    by_digest: bool
    """Whether the origin names each file by its digest, and not by its path."""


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
        report: Callable[[InventoryUpdate], None],
    ) -> None:
        self._profile = profile
        self._network = network
        self._files = files
        self._cache = cache
        self._report = report
        self._downloads: dict[Digest, _Download] = {}
        self._large_streams = asyncio.Semaphore(_LARGE_FILES_AT_ONCE)
        self._stream_count = 0
        self._announcing = asyncio.Lock()

    async def fetch(
        self,
        base: Base,
        path: bytes,
        name: Name | None,
        into: Destination | None,
        keep_links: bool = False,
    ) -> None:
        """Cache an input, as far as it fits. With `into`, also copy it to the same path there."""

        async def list_and_fetch() -> list[Entry]:
            origin, entries = await self._list_at_source(base, path, keep_links)
            await self._fetch_all(origin, base, entries, into, by_digest=False)
            return entries

        await self.update_inventory(name, await _retrying(list_and_fetch))

    async def fetch_stored(self, base: Base, entries: list[Entry], into: Destination) -> None:
        """Copy files that the server's host has in `base` under their digests.

        The caller must have seen each digest in a listing of `base`, or a cached copy of another
        account's file might be given out.
        """
        fetch = partial(self._fetch_all, SERVER, base, by_digest=True)
        with ExitStack() as pins:
            for entry in entries:
                pins.enter_context(self._cache.pinned(entry.digest))
            missing = [entry for entry in entries if entry.size and entry.digest not in self._cache]
            await _retrying(partial(fetch, missing, None))
            await self._make_folders(entries, into)
            copied = set()
            if not self._files.needs_deputy(into.account):
                # One thread for all is many times quicker than two for each of many small files.
                cached = [entry for entry in entries if entry.digest in self._cache]
                copied = await in_thread(self._copy_all, cached, into.folder)
            if rest := [entry for entry in entries if entry.path not in copied]:
                await _retrying(partial(fetch, rest, into))
        await self.update_inventory(None, entries)

    def _copy_all(self, entries: list[Entry], folder: bytes) -> set[bytes]:
        """Copy cached files until one fails, and return the paths of those that are done."""
        copied = set()
        with suppress(OSError):
            for entry in entries:
                path = os.path.join(folder, entry.path)
                shutil.copyfile(self._cache.path(entry.digest), path)
                os.chmod(path, entry.mode & 0o777)
                if entry.mtime_ns is not None:
                    os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))
                copied.add(entry.path)
        return copied

    async def update_inventory(
        self, name: Name | None, entries: list[Entry], made: bool = False
    ) -> None:
        """Tell the server that `name` is cached, if all of it is, and announce its files."""
        cache = self._cache
        files = [entry for entry in entries if entry.size]
        gained = {}
        if name and cache.add_name(name, [entry.digest for entry in files]):
            gained[name] = sum(entry.size for entry in files)
        lost = tuple(each for each in cache.lost_names if each not in gained)
        cache.lost_names = []
        self._report(InventoryUpdate(gained=gained, lost=lost, made=made))
        await self.announce()

    async def announce(self, everything: bool = False) -> None:
        """Announce the cache's changes. If that fails, peers just fetch from the source."""
        cache = self._cache
        async with self._announcing:
            changes = dict.fromkeys(cache, True) if everything else cache.changes
            cache.changes = {}
            if changes or everything:
                gained = [digest for digest, is_cached in changes.items() if is_cached]
                lost = [digest for digest, is_cached in changes.items() if not is_cached]
                with suppress(OSError):
                    await self._network.call(SERVER, Announce(self._own_peer, gained, lost))

    @property
    def _own_peer(self) -> Peer:
        name, address = self._network.identity
        profile = self._profile
        return Peer(
            name=name, address=address, locality=profile.locality, roots=tuple(profile.roots)
        )

    async def _list_at_source(
        self, base: Base, path: bytes, keep_links: bool
    ) -> tuple[Peer, list[Entry]]:
        """List an input on the server's host or, under a root, at the nearest peer that has it."""
        if not base.root:
            listing = partial(protocol.list_files, self._network, SERVER, base, path, keep_links)
            return SERVER, await protocol.retry_until_answered(listing)
        cause = "No worker that is present has it"
        holders = await self._locate([], base.root)
        for peer in holders.get(base.root, ()):
            try:
                return peer, await protocol.list_files(self._network, peer, base, path, keep_links)
            except OSError:
                cause = "A worker that may have it does not answer"
            except FileError as error:
                if not error.missing:
                    raise
        raise _RetryableError(cause)

    async def _locate(self, digests: list[Digest], root: str = "") -> dict[str, list[Peer]]:
        with suppress(OSError):
            answer, _ = await self._network.call(SERVER, Locate(self._own_peer, digests, root))
            return answer.holders
        return {}

    async def _fetch_all(
        self,
        origin: Peer,
        base: Base,
        entries: list[Entry],
        into: Destination | None,
        by_digest: bool,
    ) -> None:
        files = [entry for entry in entries if entry.digest]
        uncached = [x.digest for x in files if x.size and x.digest not in self._cache]
        holders = await self._locate(uncached) if uncached else {}
        source = _Source(origin, base, holders, by_digest)
        if into:
            await self._make_folders(entries, into)
        await protocol.for_each_concurrently(
            files, lambda entry: self._fetch_one(source, entry, into)
        )
        if into:
            await self._set_links_and_modes(entries, into)

    async def _make_folders(self, entries: list[Entry], into: Destination) -> None:
        """Make an input's folders writable at first. They get their own modes once filled."""
        parent = os.path.dirname(os.path.join(into.folder, entries[0].path))
        paths = [os.path.join(into.folder, entry.path) for entry in entries if entry.is_folder]
        operation = operations.MakeFolders([(path, 0o755) for path in (parent, *paths)])
        await self._files.run_async(into.account, operation)

    async def _set_links_and_modes(self, entries: list[Entry], into: Destination) -> None:
        links = []
        modes = []
        for entry in entries:
            path = os.path.join(into.folder, entry.path)
            if entry.link:
                links.append((path, entry.link))
            elif entry.is_folder and path != into.folder + b"/.":
                modes.append((path, entry.mode | 0o700))
        if links:
            await self._files.run_async(into.account, operations.MakeLinks(links))
        if modes:
            await self._files.run_async(into.account, operations.SetModes(modes))

    async def _fetch_one(self, source: _Source, entry: Entry, into: Destination | None) -> None:
        with self._cache.pinned(entry.digest):
            cached = False
            if entry.size:
                cached = entry.digest in self._cache or await self._await_download(source, entry)
            if into is None:
                return
            account = into.account
            path = os.path.join(into.folder, entry.path)

            def put(offset: int, data: bytes, mode: int | None = None) -> None:
                operation = operations.Put(path, offset, data, mode, mtime_ns=entry.mtime_ns)
                self._files.run(account, operation)

            try:
                copied = cached and await self._copy_from_cache(entry, account, path, put)
                if entry.size and not copied:
                    await self._pull(source, entry, put)
                await in_thread(put, entry.size, b"", entry.mode)
            except OSError as error:
                if error.errno in _NO_ROOM and self._cache.evict_unpinned():
                    raise _RetryableError(folders.explain(error)) from None
                raise

    async def _copy_from_cache(
        self, entry: Entry, account: Account, path: bytes, put: Sink
    ) -> bool:
        """Copy a cached file. Returns False if the disk is full, or the file was deleted."""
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
            await in_thread(copy)
        except OSError as error:
            if error.errno not in _NO_ROOM and os.path.exists(cached):
                raise
            self._cache.evict(entry.digest)
            return False
        return True

    async def _await_download(self, source: _Source, entry: Entry) -> bool:
        """Start or join the one download of a file. Returns whether the cache had room for it."""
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
            task.exception()  # Mark it as retrieved, since its waiters may have gone.

    async def _download(self, source: _Source, entry: Entry) -> bool:
        try:
            with self._cache.reserve(entry.size) as temporary:
                if temporary is None:
                    return False
                await self._pull(source, entry, partial(folders.overwrite, temporary))
                self._cache.admit(temporary, entry.digest, entry.size)
                return True
        except OSError:
            # The disk may yet have room for the one copy that the task needs.
            self._cache.evict_unpinned()
            return False

    async def _pull(self, source: _Source, entry: Entry, sink: Sink) -> None:
        """Stream a file from the nearest holder that can give it.

        A cached copy goes before an origin that is equally near, to spare the origin.
        """
        locality = self._profile.locality
        origin = source.origin
        if not origin.name:  # The locality of the server's host comes with the holders.
            origin = source.holders.get("", [SERVER])[0]
        candidates = [(peer, True) for peer in source.holders.get(entry.digest, ())]
        candidates.append((origin, False))
        candidates.sort(key=lambda candidate: locality.route_to(candidate[0].locality))

        cause = ""
        for peer, is_cached in candidates:
            request_at: Callable[[int], protocol.Request]
            if is_cached:
                request_at = partial(ReadCached, entry.digest)
            else:
                path = entry.digest.encode() if source.by_digest else entry.path
                request_at = partial(ReadFile, source.base, path)
            try:
                if entry.size <= CHUNK_BYTES:
                    seconds = await self._stream(peer, request_at, entry, sink)
                else:
                    async with self._large_streams:
                        seconds = await self._stream(peer, request_at, entry, sink)
            except _RetryableError as error:
                if not is_cached:
                    cause = str(error)
                continue
            route = locality.route_to(peer.locality) if peer.name else Route.SERVER
            self._report(InventoryUpdate(transfers=(Transfer(route, entry.size, seconds),)))
            return
        raise _RetryableError(cause)

    async def _stream(
        self, peer: Peer, request_at: Callable[[int], protocol.Request], entry: Entry, sink: Sink
    ) -> float:
        """Stream a file from one peer, and check its digest.

        Returns the seconds that this would have taken if no other stream had shared the network.
        """
        hasher = sha256()
        offsets = range(0, entry.size, CHUNK_BYTES)
        in_flight: deque[asyncio.Task[bytes]] = deque()
        seconds = 0.0
        last_chunk_at = time.monotonic()

        def write_chunk(offset: int, data: bytes) -> None:
            hasher.update(data)
            sink(offset, data)

        self._stream_count += 1
        try:
            for number, offset in enumerate(offsets):
                for ahead in offsets[number + len(in_flight) : number + _CHUNKS_IN_FLIGHT + 1]:
                    in_flight.append(asyncio.create_task(self._read_chunk(peer, request_at(ahead))))
                data = await in_flight.popleft()
                await in_thread(write_chunk, offset, data[: entry.size - offset])
                now = time.monotonic()
                seconds += (now - last_chunk_at) / self._stream_count
                last_chunk_at = now
        finally:
            self._stream_count -= 1
            for task in in_flight:
                task.cancel()
            await asyncio.gather(*in_flight, return_exceptions=True)
        if hasher.hexdigest() != entry.digest:
            raise _RetryableError("It kept changing while it was read")
        return seconds

    async def _read_chunk(self, peer: Peer, request: protocol.Request) -> bytes:
        try:
            _, data = await protocol.call_checked(self._network, peer, request)
        except OSError:
            raise _RetryableError("Its holder stopped answering") from None
        except FileError as error:
            raise _RetryableError(str(error)) from None
        return data


async def _retrying(fetch: Callable[[], Awaitable[T]]) -> T:
    give_up_at = None
    while True:
        try:
            return await fetch()
        except _RetryableError as error:
            give_up_at = give_up_at or time.monotonic() + GIVE_UP_SECONDS
            if time.monotonic() >= give_up_at:
                raise FileError(str(error)) from None
            await asyncio.sleep(RETRY_SECONDS)
