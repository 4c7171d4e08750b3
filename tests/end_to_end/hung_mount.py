"""A mount namespace of a test's own, in which a folder can hang, be small, or be cached as on NFS.

A folder hangs once a FUSE mount that nobody serves is over it: every call on it waits, as on a hard
NFS mount whose server is down. The test's own process is outside the namespace, and never hangs.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.end_to_end.nfs_client import NfsClient


class Mounts:
    def __init__(self, holder):
        self._holder = holder
        self._devices = {}

    def enter(self, folder="/"):
        """What to put before a command, to run it in the namespace and in this folder."""
        return ["nsenter", f"--target={self._holder}", "--mount", f"--wdns={folder}"]

    def inside(self, path):
        """A path by which the test reaches what the namespace has at `path`."""
        return Path(f"/proc/{self._holder}/root{path}")

    def small_disk(self, folder, size):
        self._run("mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder)

    def hang(self, folder):
        """Make every call on a folder wait, for every account."""
        self._devices[folder] = self._mount_fuse(folder, "fuse", "hung")

    def nfs(self, folder):
        """Show a folder as a machine that has it over NFS would. The test sees the server's."""
        return NfsClient(self._mount_fuse(folder, "fuse.nfs", "server"), folder)

    def _mount_fuse(self, folder, kind, source):
        try:
            device = os.open("/dev/fuse", os.O_RDWR)
        except OSError:
            pytest.skip("FUSE is not available here")
        options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
        mount = ["mount", "--internal-only", "--no-canonicalize", "-t", kind, "-o", options]
        self._run(*mount, source, folder, pass_fds=[device])
        return device

    def uncover(self, folder):
        """Take the mount away, as `umount -l` does. The calls that wait on it go on waiting."""
        self._run("umount", "--internal-only", "--no-canonicalize", "--lazy", folder)

    def release(self):
        """Fail every call that waits, and each later call on a mount that is still there."""
        while self._devices:
            os.close(self._devices.popitem()[1])

    def _run(self, *command, **options):
        subprocess.run([*self.enter(), *map(str, command)], check=True, **options)


@contextmanager
def own_mounts():
    if os.geteuid() or not shutil.which("nsenter"):
        pytest.skip("mounts need root and nsenter")
    hold = ["unshare", "--mount", "sh", "-c", "echo ready && exec cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            pytest.skip("mount namespaces cannot be made here")
        mounts = Mounts(holder.pid)
        try:
            yield mounts
        finally:
            mounts.release()
