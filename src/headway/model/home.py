"""The state folder: where it is, what each file in it is called, and how they are locked."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os.path import abspath, expanduser, join
from typing import TypeVar

import msgspec

from headway.model.errors import UnavailableError
from headway.model.jobs import Stream

OWNER_FRESH_SECONDS = 60.0
"""A server that has not touched its record for this long, and holds no lock, is taken for dead."""

READY = b"Ready.\n"
"""What a server that was started in the background says once it serves."""

STATE_BASE = ".local/state"

T = TypeVar("T")

_ENOTSUPP = 524  # The kernel's own code, which some network file systems let through.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, _ENOTSUPP)
_MAX_SOCKET_PATH_BYTES = 107
_TASKS_PER_LOG_FOLDER = 1000


class Owner(msgspec.Struct, frozen=True):
    """Which process serves a state folder."""

    host: str
    pid: int


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        base = os.environ.get("XDG_STATE_HOME") or f"~/{STATE_BASE}"
        self.path = abspath(
            expanduser(path or os.environ.get("HEADWAY_HOME") or join(base, "headway"))
        )
        self.stated = bool(path)
        self.database = join(self.path, "state.db")
        self.config = join(self.path, "config.toml")
        self.logs = join(self.path, "logs")
        self.attachments = join(self.path, "attached")
        self.payloads = join(self.path, "payloads")
        self.options = join(self.path, "options.json")
        self.cluster = join(self.path, "cluster.json")
        self.login = join(self.path, "login.json")
        self.keys = join(self.path, "keys")
        self.keyring = join(self.path, "accounts")
        self.token = join(self.keys, "admin.token")
        self.job_key = join(self.path, "jobs.key")
        self.checkpoints = join(self.path, "checkpoints")
        self.has_pilots = join(self.path, "pilots.live")
        self.page = join(self.path, "page.html")
        self.colours = join(self.path, "colours.json")
        self.revisions = join(self.path, "git.cache")
        self.pilots = join(self.path, "pilots")
        self.owner = join(self.path, "server.json")
        self.server_lock = join(self.path, "server.lock")
        self.server_log = join(self.path, "server.log")
        self.start_lock = join(self.path, "start.lock")
        self.api_socket = join(self.path, "server.sock")
        self.ui_socket = join(self.path, "ui.sock")
        self.engine_socket = join(self.path, "engine.sock")
        # A worker left on another login node must not keep this one from having its own.
        self.worker_lock = join(self.path, f"worker.{os.uname().nodename}.lock")

    def create(self) -> None:
        """Make the folder, private. One that has other things in it keeps the mode it has."""
        try:
            os.makedirs(self.path, 0o700, exist_ok=True)
            if os.stat(self.path).st_uid != os.geteuid():
                raise UnavailableError(
                    f"The state folder {self.path} is another user's. Set HEADWAY_HOME to your own."
                )
            if set(os.listdir(self.path)) <= {"config.toml"}:
                os.chmod(self.path, 0o700)
        except OSError as error:
            raise self.unusable(error) from None

    def unusable(self, error: OSError) -> UnavailableError:
        return UnavailableError(
            f"Cannot use the state folder {self.path}: {error.strerror}. "
            "Fix that, or set HEADWAY_HOME to another folder."
        )

    def read(self, path: str, type: type[T]) -> T | None:
        """A small JSON file of the folder, or None if it is missing or unreadable."""
        try:
            with open(path, "rb") as file:
                return msgspec.json.decode(file.read(), type=type)
        except (OSError, msgspec.DecodeError, RecursionError):
            return None

    @property
    def is_new(self) -> bool:
        return not os.path.exists(self.database)

    def check_not_served_elsewhere(self, locked: bool) -> None:
        """Raise if another host's server has this folder, given whether its lock is held."""
        owner = self.read(self.owner, Owner)
        if owner is None or owner.host == os.uname().nodename:
            return
        if locked or self.has_live_owner():
            raise UnavailableError(
                f"The state folder {self.path} is served by the host {owner.host} (process "
                f"{owner.pid}). Run Headway there, or set HEADWAY_HOME to a local folder."
            )

    def has_live_owner(self) -> bool:
        try:
            return time.time() - os.path.getmtime(self.owner) < OWNER_FRESH_SECONDS
        except FileNotFoundError:
            return False

    def job_logs(self, job: int) -> str:
        return f"{self.logs}/{job}"

    def reply(self, job: int, index: int, attempt: int) -> str:
        return f"{self.job_logs(job)}/{index // _TASKS_PER_LOG_FOLDER}/{index}.{attempt}.reply"

    def attachment(self, job: int) -> str:
        return f"{self.attachments}/{job}"

    def job_checkpoints(self, job: int) -> str:
        return f"{self.checkpoints}/{job}"

    def log(self, job: int, index: int, attempt: int, stream: Stream, rank: int = 0) -> str:
        name = f"{index}.{attempt}.{stream}"
        if rank:
            name += f".rank{rank}"
        return f"{self.job_logs(job)}/{index // _TASKS_PER_LOG_FOLDER}/{name}"


@contextmanager
def socket_address(path: str) -> Iterator[str]:
    """An address for a Unix socket, even where its path is longer than an address may be."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield path
        return
    folder, name = os.path.split(path)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def try_lock(path: str, setting: str = "HEADWAY_HOME") -> int | None:
    """Lock a file until its descriptor closes in every process, or return None if it is held.

    `setting` is what chooses the file's folder, for the error if nothing can be locked there.
    """
    try:
        return _lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB, setting)
    except BlockingIOError:
        return None


@contextmanager
def holding_lock(path: str) -> Iterator[None]:
    """Wait for the lock on a file of the state folder, and hold it."""
    descriptor = _lock(path, fcntl.LOCK_EX, "HEADWAY_HOME")
    try:
        yield
    finally:
        os.close(descriptor)


def _lock(path: str, operation: int, setting: str) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        os.close(descriptor)
        if error.errno not in _NO_LOCKS:
            raise
        raise UnavailableError(
            f"Cannot lock {path}: its file system does not provide flock ({error.strerror}). "
            f"Set {setting} to a folder on a local disk, or have locks enabled there: "
            "NFS needs its lock service, and Lustre the mount option `flock`."
        ) from None
    return descriptor


def is_locked(path: str) -> bool:
    descriptor = try_lock(path)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def is_deleted(path: str, descriptor: int | None = None) -> bool:
    """Whether a file is certainly gone, or is no longer the one that this descriptor has open.

    A file server that is down deletes nothing.
    """
    try:
        status = os.stat(path)
        return descriptor is not None and not os.path.samestat(status, os.fstat(descriptor))
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def write_private(path: str, data: bytes, durable: bool = False) -> None:
    """Replace a small file, whole or not at all, with one that only its owner can read."""
    temporary = f"{path}.{os.urandom(4).hex()}.new"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
