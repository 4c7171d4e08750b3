"""The list of a snapshot's files, which is stored under its digest as they are."""

import errno
import os
import sys
import zlib
from functools import cached_property, lru_cache
from hashlib import sha256

from msgspec import Struct, msgpack

from headway.files.protocol import Entry
from headway.model.snapshots import Snapshot

GIT = b".git"
BYTECODE = b"__pycache__"

_MAX_BYTES = 64 << 20


class Manifest(Struct, frozen=True):
    entries: list[Entry]
    """Files, links and folders, each after the folder that holds it."""
    git_dir: bytes
    """The git folder that all of the repository's work trees share."""
    git: list[Entry] = []
    """A `.git` for the tree, whose HEAD stays at the commit that was submitted."""
    ignored_modules: list[bytes] = []
    """The Python files that lay beside frozen ones. Any other has been added since."""

    def encode(self) -> bytes:
        return zlib.compress(msgpack.encode(self), level=1)

    @classmethod
    def decode(cls, data: bytes, id: str) -> "Manifest":
        if sha256(data).hexdigest() != id:
            raise OSError(errno.EBADMSG, os.strerror(errno.EBADMSG), id)
        return msgpack.decode(zlib.decompressobj().decompress(data, _MAX_BYTES), type=cls)


class Contents:
    """A manifest, arranged for looking paths up."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.folders = {b"", *(entry.path for entry in manifest.entries if entry.is_folder)}
        self.files = {entry.path: entry for entry in manifest.entries if not entry.is_folder}
        self.ignored_modules = set(manifest.ignored_modules)

    @cached_property
    def modules(self) -> set[bytes]:
        """The names of files that could hide a frozen module, or one of Python's own."""
        standard = (f"{name}.py".encode() for name in sys.stdlib_module_names)
        return {*standard, *(os.path.basename(x) for x in self.files if x.endswith(b".py"))}


def contents_of(snapshot: Snapshot) -> Contents:
    return read_contents(snapshot.objects, snapshot.id)


def link_target(entry: Entry, root: bytes) -> bytes:
    """What a frozen link points to in a copy of `root`: the copy's file, if it leads inside."""
    folder = os.path.dirname(entry.path)
    if os.path.isabs(entry.link):
        inside = (entry.link + b"/").startswith(root + b"/")
        return os.path.relpath(entry.link, os.path.join(root, folder)) if inside else entry.link
    leaves = os.path.normpath(os.path.join(folder, entry.link)).partition(b"/")[0] == b".."
    return os.path.join(root, folder, entry.link) if leaves else entry.link


@lru_cache(maxsize=16)
def read_contents(objects: bytes, id: str) -> Contents:
    with open(os.path.join(objects, id.encode()), "rb") as file:
        return Contents(Manifest.decode(file.read(), id))
