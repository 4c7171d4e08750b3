"""What a worker that joined may ask of a holder of files.

The server gives a worker *permits* for the files of the attempts that it holds. A holder answers
no request without one, so a worker cannot choose a path or an account for itself. Nor can it
choose one for another worker, by what it answers.
"""

import asyncio
import os
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from enum import IntEnum
from weakref import WeakValueDictionary

from msgspec import Struct

from headway.files.folders import with_ancestors
from headway.files.protocol import (
    Answer,
    Base,
    FindFresh,
    ListFiles,
    OpenUpload,
    ReadCached,
    ReadFile,
    Request,
    WriteUpload,
)
from headway.model.files import OWN_PREFIX
from headway.model.users import Account

VALID_SECONDS = 60.0
"""A holder asks again after this long, so a permit outlasts its attempt by no more."""

NOT_PERMITTED = Answer("No task that this worker holds has a use for it")


class Use(IntEnum):
    CACHE = 0
    """Read any cached file by its digest, which only a listing or the file itself gives."""
    INPUT = 1
    """List a path, and read all below it. Links are followed."""
    SAVED = 2
    """The same for what a worker has uploaded, whose links are therefore not followed."""
    UPLOAD = 3
    """Fill the upload folder of this name with the permit's `parts`."""


class Permit(Struct, frozen=True, array_like=True):
    use: Use
    base: Base = Base(Account())
    path: bytes = b""
    parts: tuple[bytes, ...] = ()


FindPermit = Callable[[Request], Awaitable[Permit | None]]
_Key = tuple[Use, Base, bytes]


class PermitCache:
    """The permits that a holder knows of. Whenever one is missing, it fetches its caller's."""

    def __init__(self, fetch: Callable[[str, Request], Awaitable[Iterable[Permit]]]) -> None:
        self._fetch = fetch
        self._known: OrderedDict[tuple[str, _Key], tuple[Permit, float]] = OrderedDict()
        """Each with the time at which it expires, soonest first."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def find(self, caller: str, request: Request) -> Permit | None:
        """The caller's permit for a request. Raises `OSError` if the server cannot say now."""
        if permit := self._look_up(caller, request):
            return permit
        async with self._turns.setdefault(caller, asyncio.Lock()):
            if permit := self._look_up(caller, request):
                return permit
            for each in await self._fetch(caller, request):
                key = (caller, (each.use, each.base, each.path))
                self._known[key] = (each, time.monotonic() + VALID_SECONDS)
                self._known.move_to_end(key)
        return self._look_up(caller, request)

    def _look_up(self, caller: str, request: Request) -> Permit | None:
        known = self._known
        while known and next(iter(known.values()))[1] <= time.monotonic():
            known.popitem(last=False)
        if isinstance(request, FindFresh):
            keys = [(caller, (Use.INPUT, request.base, path)) for path, _ in request.paths]
            return known[keys[0]][0] if keys and all(key in known for key in keys) else None
        for key in _keys_for(request):
            if (found := known.get((caller, key))) and _keeps_to(found[0], request):
                return found[0]
        return None


def is_for_peers(request: Request) -> bool:
    """A worker offers its cache and its roots, to be read, and no other folder."""
    if isinstance(request, ListFiles | ReadFile):
        return bool(request.base.root)
    return isinstance(request, ReadCached)


def is_sound_listing(request: ListFiles, answer: Answer) -> bool:
    """Whether a peer's listing, once copied, would write only plain files where they belong."""
    top = os.path.normpath(request.path)
    return all(
        entry.path == os.path.normpath(entry.path)
        and top in _lineage(entry.path)
        and _is_plain(entry.mode)
        and not entry.link
        and re.fullmatch("([0-9a-f]{64})?", entry.digest)
        for entry in answer.entries
    )


def _keys_for(request: Request) -> Iterator[_Key]:
    """What the permits that could cover a request are filed under."""
    match request:
        case ReadCached():
            yield Use.CACHE, Base(Account()), b""
        case ListFiles(_, base, path, keep_links):
            if keep_links:
                yield Use.SAVED, base, path
            yield Use.INPUT, base, path
        case ReadFile(base, path):
            for use in (Use.INPUT, Use.SAVED):
                yield from ((use, base, folder) for folder in _lineage(path))
        case OpenUpload(base, name):
            yield Use.UPLOAD, base, name
        case WriteUpload(base, path):
            yield Use.UPLOAD, base, path.partition(b"/")[0]


def _keeps_to(permit: Permit, request: Request) -> bool:
    """Whether an upload has only what was declared, and nothing that lies behind a link."""
    if isinstance(request, WriteUpload):
        path = request.path.partition(b"/")[2]
        return _is_part(permit, path) and _is_plain(request.mode or 0)
    if not isinstance(request, OpenUpload):
        return True
    parents = {folder for part in permit.parts for folder in _lineage(part)}
    links = {os.path.normpath(entry.path) for entry in request.entries if entry.link}
    for entry in request.entries:
        path, *above = _lineage(entry.path) or [b""]
        is_declared = _is_part(permit, path) or (entry.is_folder and path in parents)
        if not (is_declared and _is_plain(entry.mode) and links.isdisjoint([b".", *above])):
            return False
    return True


def _is_part(permit: Permit, path: bytes) -> bool:
    for each in _lineage(path):
        if each in permit.parts:
            return True
        if os.path.basename(each).startswith(OWN_PREFIX):
            return False
    return False


def _is_plain(mode: int) -> bool:
    """Whether a mode has only permissions, and so no set-user-id."""
    return 0 <= mode <= 0o777


def _lineage(path: bytes) -> list[bytes]:
    """A relative path and each folder above it, up to `.`. Nothing if it leaves its folder."""
    plain = os.path.normpath(path)
    if os.path.isabs(plain) or plain.partition(b"/")[0] == b"..":
        return []
    return [*dict.fromkeys(each or b"." for each in with_ancestors(plain))]
