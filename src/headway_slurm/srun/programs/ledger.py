"""Which of a job's steps holds what, and the id of the next one.

It is one file for each attempt. A claim counts only while its process holds the lock on a byte of
that file, so whatever ends an srun frees its resources. Byte 0 guards the file's content.
"""

import fcntl
import json
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_PARENTS = ("/tmp", "/var/tmp", "/dev/shm")
"""Not TMPDIR, which a job may change between two steps."""

_FIRST_LINE_BYTE = 1 << 40
_FILES_BEFORE_SWEEP = 64


class Ledger:
    def __init__(self) -> None:
        folder = _private_folder()
        path = os.path.join(folder, _file_name(os.environ["HEADWAY_MARK"]))
        if not os.path.exists(path):
            _sweep(folder)
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._line: int | None = None

    def look(self) -> tuple[int, dict[str, Any]]:
        """The id of the next step, and the claims of those that run, by id."""
        with self._guard():
            return self._read()

    def take(self, step_id: int, claim: object) -> bool:
        """Enter a claim, unless another has been entered since the `look` that gave this id."""
        with self._guard():
            next_id, claims = self._read()
            if step_id != next_id:
                return False
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, 1 + step_id)
            line = json.dumps([step_id + 1, {**claims, str(step_id): claim}]).encode() + b"\n"
            os.pwrite(self._descriptor, line, 0)
        if self._line is not None:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._line)
        return True

    def queue(self, line: int) -> None:
        """Wait to be the first in this line, and stay so until `take` succeeds."""
        self._line = _FIRST_LINE_BYTE + line
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, self._line)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, 0)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, 0)

    def _read(self) -> tuple[int, dict[str, Any]]:
        content = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        next_id, claims = json.loads(content.partition(b"\n")[0] or "[0, {}]")
        return next_id, {id: claim for id, claim in claims.items() if self._is_held(int(id))}

    def _is_held(self, step_id: int) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1 + step_id)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, 1 + step_id)
        return False


def _private_folder() -> str:
    name = f"headway-srun-{os.geteuid()}"
    for parent in _PARENTS:
        with suppress(OSError):
            path = os.path.join(parent, name)
            os.makedirs(path, 0o700, exist_ok=True)
            status = os.lstat(path)
            if status.st_uid == os.geteuid() and status.st_mode == stat.S_IFDIR | 0o700:
                return path
    raise PermissionError(f"Cannot make a private folder {name} in {' or '.join(_PARENTS)}.")


def _file_name(mark: str) -> str:
    return mark.replace("/", "_")


def _sweep(folder: str) -> None:
    """Remove the ledgers of attempts that no process belongs to any more."""
    unused = set(os.listdir(folder))
    if len(unused) < _FILES_BEFORE_SWEEP:
        return
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environ:
            mark = (b"\0" + environ.read()).partition(b"\0HEADWAY_MARK=")[2].partition(b"\0")[0]
            unused.discard(_file_name(os.fsdecode(mark)))
    for name in unused:
        with suppress(OSError):
            os.unlink(os.path.join(folder, name))


def main() -> None:
    """Call the methods that lines of JSON name, for an srun that is elsewhere."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)  # Those for a job's steps are meant for its tasks.
    ledger = Ledger()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(ledger, method)(*arguments)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
