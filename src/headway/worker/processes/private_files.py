"""The files of one attempt that only its account can read: its script, and its job's token.

A script has a folder to itself, since an interpreter may load code from beside it, and a script
may copy that folder into its results. A token is a file, since scripts print their environment.
"""

import os
import tempfile
from contextlib import suppress

from headway.files import folders
from headway.worker.config import WorkerConfig


class PrivateFiles:
    """Those that one deputy makes. Any thread may use it."""

    def __init__(self, config: WorkerConfig, mark: str) -> None:
        # A deputy of another account cannot use the worker's own folder.
        scratch = os.fsencode(config.scratch)
        self.parent = config.scripts if os.access(config.workdir, os.W_OK) else scratch
        self._possible_parents = (config.scripts, scratch)
        self._prefix = os.fsencode(f"headway-task-{os.path.basename(mark)}-")

    def make_folder(self) -> bytes:
        os.makedirs(self.parent, 0o700, exist_ok=True)
        return tempfile.mkdtemp(prefix=self._prefix, dir=self.parent)

    def write_script(self, script: bytes, made: list[bytes]) -> bytes:
        """Return the path of a new copy. What must be removed is added to `made` in any case."""
        folder = self.make_folder()
        path = os.path.join(folder, b"script")
        made += (path, folder)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(script)
        return path

    def write_token(self, token: bytes, made: list[bytes]) -> bytes:
        os.makedirs(self.parent, 0o700, exist_ok=True)
        descriptor, path = tempfile.mkstemp(b".token", self._prefix, self.parent)
        made.append(path)
        with open(descriptor, "wb") as file:
            file.write(token)
        return path

    def remove_all(self) -> None:
        """Remove those that are left when the deputy has exited."""
        for parent in self._possible_parents:  # The worker's folder may be newer than some.
            with suppress(OSError):
                names = [name for name in os.listdir(parent) if name.startswith(self._prefix)]
                remove([os.path.join(parent, name) for name in names])


def remove(paths: list[bytes]) -> None:
    """Remove files, and folders with whatever a task has put in them."""
    for path in paths:
        try:
            (os.rmdir if not os.path.islink(path) and os.path.isdir(path) else os.unlink)(path)
        except OSError:
            folders.remove(path)
