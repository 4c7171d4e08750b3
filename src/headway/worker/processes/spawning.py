"""Starting processes that share a folder and a search path, each in a session of its own.

`subprocess` is the reference. It spends longer on a process than a short command takes to run, so
`posix_spawn` is tried first, and whatever that cannot do falls back: any error, or a Python built
for a C library that cannot begin a session (glibc before 2.26, and most builds from conda).
"""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cache

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


@cache
def find_shell() -> bytes:
    """The program for `--shell`: bash, which is what people write, if this machine has it."""
    return os.fsencode(shutil.which("bash", path=os.defpath) or shutil.which("bash") or "/bin/sh")


class Spawner:
    """Spawning changes this process's folder and umask for an instant, as other threads can see."""

    def __init__(self, cwd: bytes, umask: int, search_path: bytes | None) -> None:
        self._cwd = cwd
        self._umask = umask
        self._search_path = os.defpath if search_path is None else os.fsdecode(search_path)
        self._found: dict[bytes, bytes] = {}

    def spawn(self, argv: list[bytes], env: dict[bytes, bytes], stdio: tuple[int, int, int]) -> int:
        """Start a process and return its id. The caller reaps it."""
        with suppress(OSError, NotImplementedError):
            return self._spawn_quickly(argv, env, stdio)
        stdin, stdout, stderr = stdio
        process = subprocess.Popen(
            argv,
            cwd=self._cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            umask=self._umask,
        )
        process.returncode = 0  # This keeps `subprocess` from trying to reap it too.
        return process.pid

    def _spawn_quickly(
        self, argv: list[bytes], env: dict[bytes, bytes], stdio: tuple[int, int, int]
    ) -> int:
        os.chdir(self._cwd)
        own_umask = os.umask(self._umask)
        try:
            return os.posix_spawn(
                self._find(argv[0]),
                argv,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, file, n) for n, file in enumerate(stdio)],
                setsid=True,
                setsigdef=_IGNORED_BY_PYTHON,
            )
        finally:
            os.umask(own_umask)
            os.chdir(os.sep)

    def _find(self, program: bytes) -> bytes:
        if program not in self._found:
            found = shutil.which(program, path=self._search_path) if program else None
            if found is None:
                raise FileNotFoundError
            self._found[program] = found
        return self._found[program]
