"""What is known about a job's tree between two operations, which any host may run.

Paths are relative to the frozen folder. Those above it begin with `..`.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import DecodeError, Struct, json, msgpack
from msgspec.structs import replace

from headway.files.protocol import Digest
from headway.model.errors import RefusedError
from headway.model.home import write_private

LOCK_SECONDS = 120.0

_LOCK_POLL_SECONDS = 0.002


class Content(Struct, frozen=True, array_like=True):
    size: int
    digest: Digest


class Copy(Struct, frozen=True, array_like=True):
    """The tree's copy of a user's file, as it was when the two were last compared."""

    content: Content
    mtime_ns: int | None
    origin: Content
    """What both began with, before either had lines added."""
    is_of_edit: bool = False
    """Whether the user's file was newer than the job when it was copied, and so must stay."""


class Holder(Struct, frozen=True, array_like=True):
    """The node of an attempt that has entered a tree."""

    task: int
    attempt: int
    rank: int

    def supersedes(self, other: "Holder") -> bool:
        """Once this has ended, the other has been given back or lost, if it has not left."""
        return (self.task, self.rank) == (other.task, other.rank) and other.attempt <= self.attempt


class Record(Struct):
    is_built: bool = False
    running: dict[str, Holder] = {}
    """Who has each ticket, from entering until leaving. This is stored in a file of its own."""
    stamps: dict[bytes, tuple[int, int]] = {}
    """When each folder had last changed, in the tree and outside, as of its last visit."""
    copies: dict[bytes, Copy] = {}
    """The frozen files that tasks have changed, and the guarded ones."""
    guarded: dict[bytes, int] = {}
    """Files that are not frozen, but have been copied so that a task cannot overwrite an edit.

    Each has the time at which the user's had last changed.
    """
    thawed: set[bytes] = set()
    """The frozen paths at which the tree no longer has a copy."""
    merged: set[bytes] = set()
    """The folders that a task has made, and that the user's folder has too."""
    linked: dict[bytes, int] = {}
    """The inode of each link from the tree to the user's folder. A task may have removed it."""
    published: set[bytes] = set()
    """What tasks have made, while the user's folder has only a link to it."""
    placed: dict[bytes, tuple[int, int, int]] = {}
    """The inode, size and time with which each thing was moved to the user's folder."""
    diverted: dict[bytes, bytes] = {}
    """The other name of each thing that could not have its own."""
    upstream_bytes: int = 0
    """The size of the lists of what earlier jobs have written, when they were last read."""
    notes: dict[str, bool] = {}
    """Sentences for the user, and whether each has been told."""


def folder_of_job(home: bytes, job: int) -> bytes:
    return os.path.join(home, b"jobs", b"%d" % job)


def jobs_in(home: bytes) -> list[int]:
    return [int(name) for name in os.listdir(os.path.join(home, b"jobs")) if name.isdigit()]


def record_file(home: bytes, job: int) -> bytes:
    return os.path.join(folder_of_job(home, job), b"record")


def tickets_file(home: bytes, job: int) -> bytes:
    return os.path.join(folder_of_job(home, job), b"tickets")


def written_file(home: bytes, job: int) -> bytes:
    return os.path.join(folder_of_job(home, job), b"written")


def written_by(home: bytes, job: int) -> set[bytes]:
    """The paths in the user's folder that a job's tasks have made or changed."""
    data = _read(written_file(home, job))
    return set(data.split(b"\0")[:-1])


def size_of_written(home: bytes, job: int) -> int:
    """It only grows. The file is opened, so that NFS does not answer from its cache."""
    try:
        with open(written_file(home, job), "rb", buffering=0) as file:
            return os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        return 0


def add_written(home: bytes, job: int, paths: set[bytes]) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    with open(os.open(written_file(home, job), flags, 0o600), "ab") as file:
        file.write(b"".join(path + b"\0" for path in paths))


def load(home: bytes, job: int) -> Record:
    data = _read(record_file(home, job))
    record = msgpack.decode(data, type=Record) if data else Record()
    record.running = running_in(home, job)
    return record


def running_in(home: bytes, job: int) -> dict[str, Holder]:
    with suppress(DecodeError):  # There is no file yet, or a crash has cut it short.
        return json.decode(_read(tickets_file(home, job)), type=dict[str, Holder])
    return {}


def save(home: bytes, job: int, record: Record) -> None:
    """The tickets change with every attempt, and are written in place. Replacing a file makes
    ext4 write it out, which takes longer than all the rest of a short task."""
    path, data = record_file(home, job), msgpack.encode(replace(record, running={}))
    if data != (_read(path) or msgpack.encode(Record())):
        write_private(os.fsdecode(path), data)
    if record.running != running_in(home, job):
        with open(os.open(tickets_file(home, job), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(json.encode(record.running).ljust(os.fstat(file.fileno()).st_size))


@contextmanager
def editing(home: bytes, job: int) -> Iterator[Record]:
    """A job's record, which is saved afterwards."""
    with locked(home):
        record = load(home, job)
        try:
            yield record
        finally:
            save(home, job, record)


@contextmanager
def locked(home: bytes) -> Iterator[None]:
    """Jobs take turns, as they share a folder.

    This polls, since the watchdog would take a thread that sleeps in `flock` for a hung one.
    """
    path = os.path.join(home, b"lock")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    give_up_at = time.monotonic() + LOCK_SECONDS
    try:
        while not _try_lock(descriptor):
            if time.monotonic() > give_up_at:
                raise OSError(errno.EBUSY, "", path)
            time.sleep(_LOCK_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)


def check_locks(home: bytes) -> None:
    """Refuse a folder on which no tree could be used."""
    with open(os.open(os.path.join(home, b"lock"), os.O_RDWR | os.O_CREAT, 0o600), "wb") as file:
        try:
            _try_lock(file.fileno())
        except OSError as error:
            raise RefusedError(
                f"--snapshot needs flock, which the folder's file system lacks ({error.strerror}). "
                "NFS needs its lock service, and Lustre the mount option `flock`."
            ) from None


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(path: bytes) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
