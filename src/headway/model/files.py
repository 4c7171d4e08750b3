"""The files that a job declares, and how the scheduler knows them without ever seeing one."""

import re
from enum import IntEnum
from hashlib import blake2b
from posixpath import isabs, join, normpath, relpath
from typing import Annotated

from msgspec import Meta, Struct

from headway.model.errors import BadInputError

ROOT_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
OWN_PREFIX = b".headway-"
"""The prefix of Headway's own files among a user's. They are never part of an input."""

Name = int
"""A hash of the path of a file or a folder. It guides placement, and says nothing of content."""

UNKNOWN: Name = 0


class Input(Struct, frozen=True, array_like=True):
    """A path under one of the workers' roots, or, with no `root`, under the job's folder."""

    root: str
    path: bytes

    @classmethod
    def parse(cls, text: bytes) -> "Input":
        if match := re.match(b"(%s):" % ROOT_NAME.encode(), text):
            return cls(match[1].decode(), text[match.end() :] or b".")
        return cls("", text)

    def __bytes__(self) -> bytes:
        return f"{self.root}:".encode() + self.path if self.root else self.path

    def __str__(self) -> str:
        return bytes(self).decode(errors="backslashreplace")

    def name(self, folder: bytes) -> Name:
        """The `Name` of this input, for a job in `folder`. It is never `UNKNOWN`."""
        whole = bytes(self) if self.root else join(folder, self.path)
        return int.from_bytes(blake2b(normpath(whole), digest_size=6).digest()) or 1


class Reads(Struct, frozen=True, array_like=True):
    """One `--input`: its name and its size for each task in turn, or just one if they share it.

    Sizes are as they were at submission. Of a very large sweep, only the first tasks are here.
    """

    rooted: bool
    names: tuple[Name, ...]
    sizes: tuple[int, ...]
    files: int = 0
    """The most files that the input has for any task. In a simulation it is 0: only bytes count."""

    @property
    def varies(self) -> bool:
        return len(self.names) > 1

    def of(self, position: int) -> tuple[Name, int]:
        """The input's name and size for the task at a position in its job."""
        if position < len(self.names):
            return self.names[position], self.sizes[position]
        name = UNKNOWN if self.varies else self.names[0]
        return name, self.sizes[-1]


class Route(IntEnum):
    """Where a worker's copy of a file comes from. Each has a bandwidth of its own."""

    HOST = 0
    RACK = 1
    ELSEWHERE = 2
    SERVER = 3


class Locality(Struct, frozen=True, array_like=True):
    """Where a holder of files is. `boot` is the id of its host's running kernel."""

    boot: str = ""
    rack: str | None = None

    def route_to(self, other: "Locality") -> Route:
        if self.boot and self.boot == other.boot:
            return Route.HOST
        return Route.RACK if self.rack and self.rack == other.rack else Route.ELSEWHERE


class Stamp(Struct, frozen=True, array_like=True):
    """A file or a folder at one moment. `latest_ns` is the last change of anything in it."""

    inode: int
    changed_ns: int
    latest_ns: int
    large: bool = False
    """Whether this is a folder with too many entries to visit, so `latest_ns` is from a clock."""


class OutputStamps(Struct, frozen=True):
    """The stamps of a task's outputs before it first ran, in order. None marks a missing output.

    The outputs were under a root of `worker` or, if that is empty, in the job's own folder.
    """

    stamps: tuple[Stamp | None, ...]
    worker: str = ""


class FolderProof(Struct, frozen=True):
    """What one host sees of a folder, for another to compare with the folder of that path.

    `boot` is the kernel's boot id, and the numbers are from `stat`. With a `token`, the folder has
    a file that is named `.headway-probe-` and then that.
    """

    boot: str
    device: int
    inode: int
    changed_ns: int
    token: Annotated[str, Meta(pattern="^[0-9a-f]{24}$")] | None = None


def inside(path: bytes, folder: bytes | None, option: str) -> bytes:
    """Normalise a path relative to `folder`, or to a root if that is None, which it may not leave.

    `option` is what the error calls the path.
    """
    plain = normpath(relpath(path, folder) if folder and isabs(path) else path)
    if not path:
        raise BadInputError(f"{option} needs the name of a file or a folder.")
    if isabs(plain) or plain.partition(b"/")[0] == b"..":
        shown = path.decode(errors="backslashreplace")
        if folder is None:
            separator = "" if option.endswith(":") else " "
            raise BadInputError(f"{option}{separator}{shown} leaves its root.")
        raise BadInputError(
            f"{option} {shown} is outside the job's folder, {folder.decode(errors='replace')}. "
            "Give --cwd with a folder that holds it."
        )
    return plain


def root_variable(root: str) -> bytes:
    return b"HEADWAY_ROOT_" + root.upper().replace("-", "_").encode()
