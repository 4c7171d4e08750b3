"""The requests that holders of files answer, and the `Network` by which an engine carries them."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Protocol, TypeVar

from msgspec import Struct

from headway.files.watchdog import current_patience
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
    """A failure that trying again would not fix. The text is a clause for a user."""

    def __init__(self, text: str, missing: bool = False) -> None:
        super().__init__(text)
        self.missing = missing


class Peer(Struct, frozen=True, array_like=True):
    """A worker that serves files or, if it has no name, the server's host."""

    name: str = ""
    address: str = ""
    locality: Locality = Locality()
    roots: tuple[str, ...] = ()


SERVER = Peer()


class Base(Struct, frozen=True, array_like=True):
    """The folder that a request's paths are relative to, and the account that accesses it.

    That is a `root` of the peer that is asked or, without one, a `folder` of the server's host.
    """

    account: Account
    root: str = ""
    folder: bytes = b""


class Entry(Struct, frozen=True, array_like=True):
    """A file below a base. A folder has no digest, and nor has a link that was not followed."""

    path: bytes
    mode: int
    size: int = 0
    digest: Digest = ""
    mtime_ns: int | None = None
    link: bytes = b""

    @property
    def is_folder(self) -> bool:
        return not (self.digest or self.link)


class _Request(Struct, frozen=True, array_like=True, tag=True):
    pass


class ListFiles(_Request, frozen=True):
    """List a path as it is now, with digests. While the answer is `busy`, repeat the same id."""

    id: str
    base: Base
    path: bytes
    keep_links: bool = False


class FindFresh(_Request, frozen=True):
    """Which of these paths have been written since their stamps were taken?"""

    base: Base
    paths: list[tuple[bytes, Stamp | None]]


class ReadFile(_Request, frozen=True):
    """Read one chunk of a file at its source."""

    base: Base
    path: bytes
    offset: int


class ReadCached(_Request, frozen=True):
    """Read one chunk of a file in a peer's cache."""

    digest: Digest
    offset: int


class OpenUpload(_Request, frozen=True):
    """Make an empty upload folder for an attempt's files, with these folders and links in it."""

    base: Base
    name: bytes
    entries: list[Entry]
    makes_base: bool


class WriteUpload(_Request, frozen=True):
    """Write one chunk of a file in an upload folder. The last chunk has the file's mode."""

    base: Base
    path: bytes
    offset: int
    mode: int | None


class Announce(_Request, frozen=True):
    """Tell the server's host which files a peer's cache has gained and lost."""

    peer: Peer
    gained: list[Digest]
    lost: list[Digest]


class Locate(_Request, frozen=True):
    """Ask the server's host which other peers have these files or this root, nearest first."""

    asker: Peer
    digests: list[Digest]
    root: str = ""


class Answer(Struct, frozen=True, array_like=True):
    """The answer to any request. It has failed if there is a `problem`."""

    problem: str | None = None
    missing: bool = False
    busy: bool = False
    entries: list[Entry] = []
    holders: dict[str, list[Peer]] = {}
    """The peers that have each digest or root. The empty key has the server's host."""
    paths: list[bytes] = []
    hung: bool = False
    """Whether the problem is a file system that does not answer, and may yet."""


Request = (
    ListFiles | FindFresh | ReadFile | ReadCached | OpenUpload | WriteUpload | Announce | Locate
)
Reply = tuple[Answer, bytes]
Handler = Callable[[Request, bytes], Awaitable[Reply]]


class Network(Protocol):
    """A worker's way to other holders. Bulk data goes beside a message, which saves copying it."""

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop on which all other methods are called. It has a thread of its own."""

    @property
    def identity(self) -> tuple[str, str]:
        """The name and the address by which peers know this worker now."""

    def serve(self, handler: Handler, on_connected: Callable[[], None]) -> None: ...

    async def call(self, peer: Peer, request: Request, data: bytes = b"") -> Reply:
        """Send a request. Raises `OSError` if there is no answer by any route."""


async def call_checked(network: Network, peer: Peer, request: Request, data: bytes = b"") -> Reply:
    """Send a request, and raise `FileError` if the answer has a problem.

    A file system that hangs there is given as long as one here would be. See `watchdog`.
    """
    give_up_at = time.monotonic() + current_patience()
    while True:
        answer, received = await network.call(peer, request, data)
        if answer.problem is None:
            return answer, received
        if not answer.hung or time.monotonic() >= give_up_at:
            raise FileError(answer.problem, answer.missing)
        await asyncio.sleep(RETRY_SECONDS)


async def list_files(
    network: Network, peer: Peer, base: Base, path: bytes, keep_links: bool
) -> list[Entry]:
    """List a path at a peer, however long that takes to hash its files."""
    request = ListFiles(id=uuid.uuid4().hex, base=base, path=path, keep_links=keep_links)
    while True:
        answer, _ = await call_checked(network, peer, request)
        if not answer.busy:
            return answer.entries


async def retry_until_answered(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call to the server's host until it answers, however long that takes."""
    while True:
        with suppress(OSError):
            return await call()
        await asyncio.sleep(RETRY_SECONDS)


async def for_each_concurrently(items: Iterable[T], do: Callable[[T], Awaitable[object]]) -> None:
    """Process a few items at a time, so that small files do not each wait for a round trip."""
    queue = deque(items)

    async def consume() -> None:
        while queue:
            await do(queue.popleft())

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(queue), _FILES_AT_ONCE)):
                group.create_task(consume())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
