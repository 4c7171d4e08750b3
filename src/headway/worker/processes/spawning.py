"""Starting processes that share a folder and a search path, each in a session of its own."""

import os
import shutil
import subprocess
import sys
from functools import cache

from headway.files import nfs
from headway.worker.polling import signals
from headway.worker.processes.streams import take_terminal

if sys.version_info < (3, 11, 4):
    # These hold the GIL while they wait for vfork, so a hang in one thread would stop them all.
    subprocess._USE_VFORK = False  # type: ignore[misc]


@cache
def find_shell() -> bytes:
    """The program for `--shell`: bash, which is what people write, if this machine has it."""
    return os.fsencode(shutil.which("bash", path=os.defpath) or shutil.which("bash") or "/bin/sh")


class Spawner:
    def __init__(self, cwd: bytes, umask: int, search_path: bytes | None) -> None:
        self._cwd = cwd
        self._umask = umask
        folders = (os.defpath.encode() if search_path is None else search_path).split(b":")
        self._search_path = b":".join(os.path.join(cwd, folder) for folder in folders)
        self._found: dict[bytes, bytes | None] = {}

    def look_up(self, program: bytes) -> bytes | None:
        """Touch the folder, and find a program on the path. If a mount hangs, it is mostly here.

        That is better than in a new process, which has copies of every descriptor at first.
        """
        os.stat(self._cwd)
        if b"/" in program:
            return program
        if program and program not in self._found:
            self._found[program] = self._search(program)
        return self._found.get(program)

    def _search(self, program: bytes) -> bytes | None:
        search_path = os.fsdecode(self._search_path)
        if found := shutil.which(program, path=search_path):
            return found
        nfs.revalidate(self._search_path.split(b":"))  # It may have just been installed.
        return shutil.which(program, path=search_path)

    def spawn(
        self,
        argv: list[bytes],
        executable: bytes | None,
        env: dict[bytes, bytes],
        stdio: tuple[int, ...],
        has_terminal: bool = False,
    ) -> int:
        """Start a process and return its id. The caller reaps it."""
        stdin, stdout, stderr = stdio
        with signals.unblocked():
            process = subprocess.Popen(
                argv,
                executable=executable,
                cwd=self._cwd,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=take_terminal if has_terminal else None,
                umask=self._umask,
            )
        process.returncode = 0  # This keeps `subprocess` from trying to reap it too.
        return process.pid
