"""Storing a folder's files by their content, and freeing those that no job needs.

Only the server does either, and one at a time for each account, so the store needs no lock.
"""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from typing import BinaryIO

from msgspec import DecodeError, Struct, msgpack

from headway.files import folders
from headway.files.freshness import seconds_until_next_tick
from headway.files.protocol import Digest, Entry
from headway.files.snapshots.manifest import GIT, Manifest, contents_of, read_contents
from headway.files.snapshots.selection import Selection
from headway.model.files import OWN_PREFIX
from headway.model.home import write_private
from headway.model.snapshots import Snapshot

_CHUNK_BYTES = 1 << 20

_Version = tuple[int, int, int, int]
_Digests = dict[bytes, tuple[_Version, Digest]]


class Checkout(Struct, frozen=True):
    """A work tree's commit, its own git folder, and the one that has its repository's objects."""

    commit: str
    git_dir: bytes
    common_dir: bytes


def home_in(root: bytes, cluster: str) -> bytes:
    return os.path.join(root, OWN_PREFIX + b"snapshots-%d" % os.geteuid(), cluster[:8].encode())


def git_dir_of(root: bytes, checkout: Checkout | None) -> bytes:
    """There is no checkout before the first commit. Outside git, this folder does not exist."""
    return checkout.common_dir if checkout else os.path.join(root, GIT)


def hide_from_git(home: bytes) -> None:
    """`git clean -x` removes this file, so it is put back whenever the folder is used."""
    path = os.path.join(os.path.dirname(home), b".gitignore")
    if not os.path.exists(path):
        with open(path, "wb") as file:
            file.write(b"*\n")
        os.chmod(path, 0o644)


def now_ns(home: bytes) -> int:
    """The time by the clock of the folder's file system, which may not be this machine's."""
    os.utime(home)
    return os.stat(home).st_mtime_ns


def copy_and_hash(source: BinaryIO, target: BinaryIO) -> Digest:
    hasher = sha256()
    while chunk := source.read(_CHUNK_BYTES):
        hasher.update(chunk)
        target.write(chunk)
    return hasher.hexdigest()


class Store:
    def __init__(self, home: bytes) -> None:
        self._home = home
        self._objects = os.path.join(home, b"objects")
        self._digests_file = os.path.join(home, b"digests")
        self._present: set[bytes] = set()
        self._known: _Digests = {}
        self._seen: _Digests = {}

    def create(self, in_git: bool) -> None:
        """Anyone may pass through it to a tree, whose files are as private as their originals."""
        top = os.path.dirname(self._home)
        folders.make(os.path.join(self._home, b"jobs"), 0o755)
        folders.make(self._objects, 0o700)
        if os.lstat(top).st_uid != os.lstat(self._objects).st_uid:  # Another account has made it.
            raise OSError(errno.EACCES, "", top)
        hide_from_git(self._home)
        if in_git:  # `git clean` spares what looks like a repository.
            for name in (b"objects", b"refs"):
                folders.make(os.path.join(self._home, GIT, name), 0o755)
            with open(os.path.join(self._home, GIT, b"HEAD"), "wb") as head:
                head.write(b"ref: refs/heads/none\n")

    def add(self, root: bytes, selection: Selection, checkout: Checkout | None) -> Digest:
        """Store these files and their manifest, or nothing, and return the manifest's digest."""
        before = set(os.listdir(self._objects))
        self._present = set(before)
        try:
            return self._add_all(root, selection, checkout)
        except OSError:
            for name in self._present - before:
                os.unlink(os.path.join(self._objects, name))
            raise

    def _add_all(self, root: bytes, selection: Selection, checkout: Checkout | None) -> Digest:
        with suppress(OSError, DecodeError), open(self._digests_file, "rb") as file:
            self._known = msgpack.decode(file.read(), type=_Digests)
        entries = [
            Entry(path, status.st_mode & 0o777) for path, status in selection.folders.items()
        ]
        for path, _, link in selection.files:
            if link:
                entries.append(Entry(path, mode=0, link=link))
            else:
                with suppress(FileNotFoundError):
                    entries.append(self._add_file(path, os.path.join(root, path)))
        manifest = Manifest(
            entries=sorted(entries, key=lambda entry: entry.path),
            git=self._add_checkout(checkout) if checkout else [],
            ignored_modules=selection.ignored_modules(),
            git_dir=git_dir_of(root, checkout),
        )
        write_private(os.fsdecode(self._digests_file), msgpack.encode(self._seen))
        return self._add_content(BytesIO(manifest.encode()))[0]

    def export(self, snapshot: Snapshot) -> None:
        folders.make(snapshot.export, 0o700)
        present = set(os.listdir(snapshot.export))
        digests = {snapshot.id, *(entry.digest for entry in contents_of(snapshot).files.values())}
        for name in {digest.encode() for digest in digests if digest} - present:
            os.link(os.path.join(self._objects, name), os.path.join(snapshot.export, name))

    def free(self, keep: Iterable[Snapshot]) -> None:
        """Delete all that these snapshots do not need, and with none, the folder itself."""
        needed: set[bytes] = set()
        present = _names_in(self._objects)
        for snapshot in (each for each in keep if each.id.encode() in present):
            manifest = read_contents(self._objects, snapshot.id).manifest
            needed.add(snapshot.id.encode())
            needed.update(entry.digest.encode() for entry in (*manifest.entries, *manifest.git))
        exports = os.path.join(self._home, b"exports")
        for name in _names_in(exports) - needed:
            folders.remove(os.path.join(exports, name))
        for name in present - needed:
            os.unlink(os.path.join(self._objects, name))
        if not (needed or _names_in(os.path.join(self._home, b"jobs"))):
            folders.remove(self._home)
            if _names_in(os.path.dirname(self._home)) <= {b".gitignore"}:
                folders.remove(os.path.dirname(self._home))

    def _add_file(self, name: bytes, path: bytes) -> Entry:
        # Opening a file makes NFS ask its server, where `stat` could be answered from a cache.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            may_change_unseen = seconds_until_next_tick(status.st_ctime_ns)
            known_version, digest = self._known.get(name, (None, ""))
            size = status.st_size
            if version != known_version or digest.encode() not in self._present:
                digest, size = self._add_content(file)
        if not may_change_unseen:
            self._seen[name] = (version, digest)
        return Entry(name, stat.S_IMODE(status.st_mode) & 0o777, size, digest, status.st_mtime_ns)

    def _add_content(self, source: BinaryIO) -> tuple[Digest, int]:
        draft = os.path.join(self._objects, b"draft." + os.urandom(8).hex().encode())
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as target:
                digest = copy_and_hash(source, target)
                size = target.tell()
            if digest.encode() not in self._present:
                os.rename(draft, os.path.join(self._objects, digest.encode()))
                self._present.add(digest.encode())
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        return digest, size

    def _add_checkout(self, checkout: Checkout) -> list[Entry]:
        """A git folder like a linked work tree's: its own HEAD and index, and the rest shared."""
        entries = [Entry(GIT, 0o700)]
        for name, line in (b"HEAD", checkout.commit.encode()), (b"commondir", checkout.common_dir):
            digest, size = self._add_content(BytesIO(line + b"\n"))
            entries.append(Entry(os.path.join(GIT, name), 0o600, size, digest))
        with suppress(OSError):
            index = os.path.join(checkout.git_dir, b"index")
            entries.append(self._add_file(os.path.join(GIT, b"index"), index))
        for name in (b"objects", b"refs"):  # Libraries know a repository by these.
            target = os.path.join(checkout.common_dir, name)
            entries.append(Entry(os.path.join(GIT, name), mode=0, link=target))
        return entries


def _names_in(folder: bytes) -> set[bytes]:
    try:
        return set(os.listdir(folder))
    except FileNotFoundError:
        return set()
