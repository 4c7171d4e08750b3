"""Running the script and the prologue that are stored with a job.

Each attempt has a copy of the script in a private folder, since an interpreter may load code from
beside its script. The `#!` line is read here and not by the kernel, so that the folder may be
mounted `noexec`.
"""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from headway.files import folders
from headway.model.commands import interpreter_of
from headway.worker.config import WorkerConfig
from headway.worker.processes.spawning import find_shell

_SHELL_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_]*")


class ScriptFiles:
    """The copies that one deputy makes. Any thread may use it."""

    def __init__(self, config: WorkerConfig, mark: str) -> None:
        # A deputy of another account cannot use the worker's own folder.
        self.parent = (
            config.scripts if os.access(config.workdir, os.W_OK) else os.fsencode(config.scratch)
        )
        self._prefix = os.fsencode(f"headway-script-{os.path.basename(mark)}-")

    def write(self, script: bytes) -> bytes:
        """Make a copy, and return its path."""
        os.makedirs(self.parent, 0o700, exist_ok=True)
        path = os.path.join(tempfile.mkdtemp(prefix=self._prefix, dir=self.parent), b"script")
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                file.write(script)
        except OSError:
            remove(path)
            raise
        return path

    def remove_all(self) -> None:
        """Remove those that are left when the deputy has exited."""
        with suppress(OSError):
            for name in os.listdir(self.parent):
                if name.startswith(self._prefix):
                    folders.remove(os.path.join(self.parent, name))


def remove(path: bytes) -> None:
    """Remove a copy, with whatever its task has put beside it."""
    folder = os.path.dirname(path)
    try:
        os.unlink(path)
        os.rmdir(folder)
    except OSError:
        folders.remove(folder)


def command_line(script: bytes, path: bytes, arguments: list[bytes]) -> list[bytes]:
    return [*interpreter_of(script), path, *arguments]


def prologue_line(prologue: bytes, variables: Iterable[bytes]) -> list[bytes]:
    """What to put before a command, for a shell to run the prologue and then become the command.

    dash drops the variables that it cannot name, and so every function that bash has exported, such
    as `module`. With `-p`, bash passes them on, and runs no start-up file.
    """
    shell = [b"/bin/sh"]
    if not all(map(_SHELL_NAME.fullmatch, variables)):
        shell = [find_shell(), b"-p"]
    return [*shell, b"-c", prologue + b'\nexec "$@"', b"headway"]
