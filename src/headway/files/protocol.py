"""What is asked of the holders of files, and how an engine carries it."""

import asyncio
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Protocol, TypeVar

from msgspec import Struct

from headway.model.files import Locality, Stamp
from headway.model.users import Account

CHUNK_BYTES = 4 << 20
ANSWER_SECONDS = 30.0
RETRY_SECONDS = 0.5
_FILES_AT_ONCE = 8

T = TypeVar("T")
Digest = str
"""The SHA-256 of a file's content."""


class FileError(Exception):
    """Trying again would not help. The text is a clause for a user."""

    def __init__(self, text: str, missing: bool = False) -> None:
        super().__init__(text)
        self.missing = missing


class Peer(Struct, frozen=True, array_like=True):
    """A worker that serves files. With no name, it is the server's host."""

    name: str = ""
    address: str = ""
    locality: Locality = Locality()
    roots: tuple[str, ...] = ()


SERVER = Peer()


class Base(Struct, frozen=True, array_like=True):
    """A root of whoever is asked, or else a folder of the server's, as an account sees it."""

    account: Account
    root: str = ""
    folder: bytes = b""


class Entry(Struct, frozen=True, array_like=True):
    """A file below a base. A folder has no digest, and nor has a link that was not followed."""

    path: bytes
    mode: int
    size: int = 0
    digest: Digest = ""
    written: int | None = None
    """When it last was, in nanoseconds."""
    link: bytes = b""

    @property
    def is_folder(self) -> bool:
        return not (self.digest or self.link)


class _Request(Struct, frozen=True, array_like=True, tag=True):
    pass


class Survey(_Request, frozen=True):
    """List a path as it is now. While the answer is `busy`, ask again under the same id."""

    id: str
    base: Base
    path: bytes
    keep_links: bool = False


class FindFresh(_Request, frozen=True):
    """Which of these paths have been written since their stamps were taken?"""

    base: Base
    paths: list[tuple[bytes, Stamp | None]]


class ReadFile(_Request, frozen=True):
    base: Base
    path: bytes
    offset: int


class ReadCached(_Request, frozen=True):
    digest: Digest
    offset: int


class OpenUpload(_Request, frozen=True):
    """Make an empty folder for an attempt's files, with these folders and links in it."""

    base: Base
    name: bytes
    entries: list[Entry]
    makes_base: bool


class Store(_Request, frozen=True):
    """A piece of a file in a parcel. The last has its mode."""

    base: Base
    path: bytes
    offset: int
    mode: int | None


class Announce(_Request, frozen=True):
    peer: Peer
    gained: list[Digest]
    lost: list[Digest]


class Locate(_Request, frozen=True):
    """Who else has these, or this root? The nearest come first."""

    asker: Peer
    digests: list[Digest]
    root: str = ""


class Answer(Struct, frozen=True, array_like=True):
    problem: str | None = None
    missing: bool = False
    busy: bool = False
    entries: list[Entry] = []
    holders: dict[str, list[Peer]] = {}
    """By digest, or by root. Under the empty name is the server's host."""
    paths: list[bytes] = []


Request = Survey | FindFresh | ReadFile | ReadCached | OpenUpload | Store | Announce | Locate
Reply = tuple[Answer, bytes]
Handler = Callable[[Request, bytes], Awaitable[Reply]]


class Network(Protocol):
    """A worker's way to other holders. Bulk data goes beside a message, which saves copying it."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """It runs in a thread of its own, and all else here is called on it."""

    @property
    def identity(self) -> tuple[str, str]:
        """The name and the address by which peers know this worker now."""

    def serve(self, handler: Handler, on_joining: Callable[[], None]) -> None: ...

    async def call(self, peer: Peer, request: Request, data: bytes = b"") -> Reply:
        """Raises `OSError` if there is no answer, by any way."""


async def ask(network: Network, peer: Peer, request: Request, data: bytes = b"") -> Reply:
    answer, data = await network.call(peer, request, data)
    if answer.problem is not None:
        raise FileError(answer.problem, answer.missing)
    return answer, data


async def survey(
    network: Network, peer: Peer, base: Base, path: bytes, keep_links: bool
) -> list[Entry]:
    request = Survey(uuid.uuid4().hex, base, path, keep_links)
    while (answer := (await ask(network, peer, request))[0]).busy:
        pass
    return answer.entries


async def persist(call: Callable[[], Awaitable[T]]) -> T:
    """Wait for the server's host for as long as it takes."""
    while True:
        with suppress(OSError):
            return await call()
        await asyncio.sleep(RETRY_SECONDS)


async def each_of(items: Iterable[T], do: Callable[[T], Awaitable[object]]) -> None:
    """A few at a time, so that small files do not each wait for a round trip."""
    queue = deque(items)

    async def take_turns() -> None:
        while queue:
            await do(queue.popleft())

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(queue), _FILES_AT_ONCE)):
                group.create_task(take_turns())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
