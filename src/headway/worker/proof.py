"""Proof that a folder on a worker is the server's own, and not just one with the same path.

Under one kernel, the device and the inode settle it. Otherwise the server puts a file with a random
name in the folder for a moment, and the worker looks for it. Where the server cannot write, the
inode and the time of the last change must agree, as they do across NFS.
"""

import os
import select
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from headway.model.messages import Probe, Probed
from headway.worker.folders import upwards
from headway.worker.mailbox import Mailbox

_HUNG_SECONDS = 5.0


@cache
def boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return os.urandom(16).hex()


def lay(id: int, folder: bytes, with_token: bool) -> Probe:
    """On the server. A folder that is yet to be made is judged by the nearest one above it."""
    folder = next(path for path in upwards(folder) if os.path.isdir(path))
    token = None
    if with_token:
        name = b".headway-probe-" + os.urandom(12).hex().encode()
        with suppress(OSError):
            os.close(os.open(os.path.join(folder, name), os.O_CREAT | os.O_EXCL, 0o600))
            token = name
    status = os.stat(folder)
    return Probe(id, folder, boot_id(), status.st_dev, status.st_ino, status.st_ctime_ns, token)


def clear(probe: Probe) -> None:
    if probe.token:
        with suppress(OSError):
            os.unlink(os.path.join(probe.folder, probe.token))


def holds(probe: Probe) -> bool:
    """On the worker."""
    try:
        # Opening it makes NFS ask its server, where a look alone could be answered from a cache.
        with suppress(PermissionError):
            os.close(os.open(probe.folder, os.O_RDONLY | os.O_DIRECTORY))
        status = os.stat(os.path.join(probe.folder, b"."))
    except OSError:
        return False
    if probe.boot == boot_id():
        return (status.st_dev, status.st_ino) == (probe.device, probe.inode)
    if probe.token:
        return os.path.lexists(os.path.join(probe.folder, probe.token))
    return (status.st_ino, status.st_ctime_ns) == (probe.inode, probe.changed_ns)


class Looker(Mailbox[Probed]):
    """Answers probes in threads. A mount that hangs then costs one of those, and no more."""

    def __init__(self, poller: select.epoll) -> None:
        super().__init__(poller)
        self._looking: dict[bytes, float] = {}

    def look(self, probe: Probe) -> None:
        if (
            time.monotonic()
            < self._looking.setdefault(probe.folder, time.monotonic()) + _HUNG_SECONDS
        ):
            threading.Thread(target=self._answer, args=[probe], daemon=True).start()

    def _answer(self, probe: Probe) -> None:
        shared = holds(probe)
        self._looking.pop(probe.folder, None)
        self.put(Probed(probe.id, shared))
