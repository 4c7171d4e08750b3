"""Telling which paths are on this machine's own disks, and so cannot hang as NFS or FUSE can."""

import os
import select

import psutil

from headway.files import folders

_LOCAL_TYPES = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_ELF = b"\x7fELF"


class MountChanges:
    """Counts the changes to the table of mounts. Only one thread may use it."""

    def __init__(self) -> None:
        self._poller = select.poll()
        self._poller.register(os.open("/proc/self/mounts", os.O_RDONLY), select.POLLPRI)
        self._count = 0

    def count(self) -> int:
        if self._poller.poll(0):
            self._count += 1
        return self._count


def starts_locally(cwd: bytes, executable: bytes) -> bool:
    """Whether starting a program touches only local disks. Finding that out may itself hang.

    A script does not count, since its interpreter may be anywhere.
    """
    types = {os.fsencode(x.mountpoint): x.fstype for x in psutil.disk_partitions(all=True)}
    executable = os.path.join(cwd, executable)
    for path in (cwd, executable, os.path.realpath(cwd), os.path.realpath(executable)):
        on_the_way = {types.get(each) for each in folders.with_ancestors(os.path.normpath(path))}
        if not on_the_way - {None} <= _LOCAL_TYPES:
            return False
    try:
        with open(executable, "rb") as file:
            return file.read(len(_ELF)) == _ELF
    except OSError:
        return False
