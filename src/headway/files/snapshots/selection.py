"""Which files of a folder are frozen, and the refusal of a folder that has too much."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headway.files.snapshots.manifest import BYTECODE, GIT
from headway.model import snapshots
from headway.model.errors import RefusedError
from headway.model.files import OWN_PREFIX

_ENVIRONMENT_MARKERS = (b"pyvenv.cfg", b"conda-meta")
_PLACEHOLDERS = (b".gitkeep", b".keep", b".gitignore")
"""A folder in which git sees only one of these is for data, and is linked as a whole."""


class Found(NamedTuple):
    path: bytes
    status: os.stat_result
    link: bytes = b""


class Selection:
    """Environments, bytecode and Headway's own files are never frozen."""

    def __init__(self, root: bytes, paths: list[bytes] | None, left_out: Iterable[bytes]) -> None:
        """Without `paths`, it is all that the folder has. Raises `RefusedError` past a limit."""
        self._root = root
        self._left_out = set(left_out)
        self.folders: dict[bytes, os.stat_result] = {}
        self._skipped: set[bytes] = set()
        self.files: list[Found] = []
        placeholders = []
        for path in self._walk() if paths is None else dict.fromkeys(paths):
            folder, name = os.path.split(path)
            if folder and name in _PLACEHOLDERS:
                placeholders.append(path)
            elif self.add_folder(folder) and (found := self._look_at(path)):
                self.files.append(found)
            if len(self.files) + len(self.folders) > snapshots.MAX_FILES:
                seen = (found.path for found in self.files)
                raise RefusedError(snapshots.too_many(root, seen, in_git=paths is not None))
        beside_others = (path for path in placeholders if os.path.dirname(path) in self.folders)
        self.files += filter(None, map(self._look_at, beside_others))
        self.size = sum(found.status.st_size for found in self.files)
        if self.size > snapshots.MAX_BYTES:
            sizes = {found.path: found.status.st_size for found in self.files}
            raise RefusedError(snapshots.too_large(root, sizes, in_git=paths is not None))

    def add_folder(self, path: bytes) -> bool:
        """Include a folder and those above it, and return whether its files may be frozen."""
        if not path or path in self.folders:
            return True
        if path in self._skipped:
            return False
        if self.add_folder(os.path.dirname(path)) and self._may_enter(path):
            self.folders[path] = os.stat(os.path.join(self._root, path))
            return True
        self._skipped.add(path)
        return False

    def ignored_modules(self) -> list[bytes]:
        frozen = {found.path for found in self.files}
        paths = (
            os.path.join(folder, name)
            for folder in (b"", *self.folders)
            for name in os.listdir(os.path.join(self._root, folder))
            if name.endswith(b".py")
        )
        return sorted(path for path in paths if path not in frozen)

    def _may_enter(self, folder: bytes) -> bool:
        full = os.path.join(self._root, folder)
        if os.path.islink(full) or not (os.path.isdir(full) and self._is_wanted(folder)):
            return False
        return not any(os.path.exists(os.path.join(full, name)) for name in _ENVIRONMENT_MARKERS)

    def _is_wanted(self, path: bytes) -> bool:
        name = os.path.basename(path)
        return not (
            name in (GIT, BYTECODE) or name.startswith(OWN_PREFIX) or path in self._left_out
        )

    def _walk(self) -> Iterator[bytes]:
        pending = [b""]
        while pending:
            folder = pending.pop()
            with os.scandir(os.path.join(self._root, folder)) as entries:
                for entry in entries:
                    path = os.path.join(folder, entry.name)
                    if not entry.is_dir(follow_symlinks=False):
                        yield path
                    elif os.access(entry.path, os.R_OK | os.X_OK) and self._may_enter(path):
                        pending.append(path)

    def _look_at(self, path: bytes) -> Found | None:
        if not self._is_wanted(path):
            return None
        full = os.path.join(self._root, path)
        try:
            status = os.lstat(full)
        except FileNotFoundError:  # Git still lists a tracked file that has been deleted.
            return None
        if stat.S_ISLNK(status.st_mode):
            link = os.readlink(full)
            is_running_jobs = b"/" + OWN_PREFIX in link
            return None if is_running_jobs else Found(path, status, link)
        return Found(path, status) if stat.S_ISREG(status.st_mode) else None
