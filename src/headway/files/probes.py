"""Probes: finding out whether two processes see the same folder, or only the same path.

Under one kernel, the device and the inode decide it. Otherwise one side puts a *token*, a file with
a random name, in the folder for a moment, and the other looks for it. Where that cannot be written,
the inode and the time of the last change must agree, as they do across NFS.
"""

import os
from contextlib import suppress
from functools import cache

from headway.files import nfs
from headway.model.files import OWN_PREFIX, FolderProof

_TOKEN_PREFIX = OWN_PREFIX + b"probe-"


@cache
def boot_id() -> str:
    """The id of the running kernel, or a random one if it cannot be read."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return os.urandom(16).hex()


def create(folder: bytes, with_token: bool) -> FolderProof:
    """Describe a folder for another process to compare, with a token if one can be written."""
    token = None
    if with_token:
        candidate = os.urandom(12).hex()
        with suppress(OSError):
            os.close(os.open(_path(folder, candidate), os.O_CREAT | os.O_EXCL, 0o600))
            token = candidate
    status = os.stat(folder)
    return FolderProof(
        boot=boot_id(),
        device=status.st_dev,
        inode=status.st_ino,
        changed_ns=status.st_ctime_ns,
        token=token,
    )


def remove(folder: bytes, proof: FolderProof) -> None:
    """Remove the token that `create` wrote, if it wrote one."""
    if proof.token:
        with suppress(OSError):
            os.unlink(_path(folder, proof.token))


def matches(folder: bytes, proof: FolderProof) -> bool:
    """Whether the folder at this path is the one that `proof` describes."""
    nfs.revalidate([folder])
    try:
        # Other network file systems too ask their server on `open`, and not on `stat`.
        with suppress(PermissionError):
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        status = os.stat(os.path.join(folder, b"."))
    except OSError:
        return False
    if proof.boot == boot_id():
        return (status.st_dev, status.st_ino) == (proof.device, proof.inode)
    if proof.token:
        return os.path.lexists(_path(folder, proof.token))
    return (status.st_ino, status.st_ctime_ns) == (proof.inode, proof.changed_ns)


def _path(folder: bytes, token: str) -> bytes:
    return os.path.join(folder, _TOKEN_PREFIX + token.encode())
