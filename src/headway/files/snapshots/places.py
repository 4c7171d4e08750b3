"""Where each path of a tree belongs in the user's folder, and what may be replaced there."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from headway.files import folders
from headway.files.snapshots.record import Record, folder_of_job
from headway.model.files import OWN_PREFIX
from headway.model.snapshots import Snapshot
from headway.model.text import readable

_MAX_NAME_BYTES = 255


def tree_of(snapshot: Snapshot, job: int) -> bytes:
    """The folder that stands for the snapshot's root while this job's attempts run."""
    return os.path.normpath(os.path.join(folder_of_job(snapshot.home, job), b"tree", snapshot.tail))


def other_names(path: bytes, job: int) -> Iterator[bytes]:
    """Names for a task's version of a file, beside the user's: `results.job7.csv`, and so on."""
    folder, name = os.path.split(path)
    stem, extension = os.path.splitext(name)
    for number in count(1):
        ending = (b".job%d" % job if number == 1 else b".job%d-%d" % (job, number)) + extension
        yield os.path.join(folder, stem[: _MAX_NAME_BYTES - len(ending)] + ending)


def kept_both(path: bytes, other: bytes) -> str:
    return (
        f"{readable(path)} has changed since the job was submitted, so it was left alone, "
        f"and the job's version is {readable(other)}."
    )


def draft_beside(path: bytes) -> bytes:
    return os.path.join(os.path.dirname(path), OWN_PREFIX + os.urandom(8).hex().encode())


def replace_with_link(path: bytes, target: bytes) -> None:
    draft = draft_beside(path)
    os.symlink(target, draft)
    os.replace(draft, path)


class Places:
    def __init__(self, snapshot: Snapshot, job: int, record: Record) -> None:
        self.snapshot = snapshot
        self.job = job
        self.record = record
        self.tree = tree_of(snapshot, job)
        self.written: set[bytes] = set()
        """The paths that this operation has made or changed in the user's folder."""
        self.failures = 0
        self.problems: list[str] = []
        """Sentences on what this operation could not put in the user's folder."""

    def in_tree(self, path: bytes) -> bytes:
        return self.tree + b"/" + path if path else self.tree

    def outside(self, path: bytes) -> bytes:
        """The place in the user's folder for what the tree has at a path."""
        root = self.snapshot.root
        return root + b"/" + self.record.diverted.get(path, path) if path else root

    def links_outside(self) -> set[bytes]:
        """The paths at which the user's folder has a link into the tree."""
        return {self.record.diverted.get(path, path) for path in self.record.published}

    def make_parent(self, path: bytes) -> None:
        """The user may have removed the folder, as by switching branch."""
        folder = os.path.dirname(path)
        if not os.path.isdir(self.outside(folder)):
            folders.make(self.outside(folder), os.stat(self.in_tree(folder)).st_mode & 0o777)

    def mark_written(self, path: bytes) -> None:
        self.written.add(self.record.diverted.get(path, path))

    def is_edited(self, path: bytes, status: os.stat_result) -> bool:
        """Whether the user's file, which has this status, is newer than the job and not its own."""
        if self.record.placed.get(path) == identity(status):
            return False
        return status.st_ctime_ns >= self.snapshot.submitted_ns

    def may_replace(self, path: bytes) -> bool:
        try:
            status = os.lstat(self.outside(path))
        except FileNotFoundError:
            return True
        return not (stat.S_ISDIR(status.st_mode) or self.is_edited(path, status))

    def divert(self, path: bytes) -> None:
        """From now on, the tree's version of a path has another name in the user's folder."""
        for other in other_names(path, self.job):
            if not os.path.lexists(os.path.join(self.snapshot.root, other)):
                self.record.diverted[path] = other
                self.note(kept_both(path, other))
                return

    def folders_with_diverted(self) -> set[bytes]:
        """These stay real in the tree: a link would lead to the file that kept the name."""
        parents = map(os.path.dirname, self.record.diverted)
        return {folder for parent in parents for folder in folders.with_ancestors(parent)}

    def note(self, sentence: str) -> None:
        self.record.notes.setdefault(sentence, False)

    @contextmanager
    def handling(self, path: bytes) -> Iterator[None]:
        """An error over one path holds up no other. The path is tried again next time."""
        try:
            yield
        except (FileNotFoundError, FileExistsError):  # A task or the user has just changed it.
            self.failures += 1
        except OSError as error:
            self.failures += 1
            self.problems.append(
                f"Cannot put {readable(path)} in your folder: {error.strerror}. "
                f"It is kept in {readable(self.tree)}."
            )


def identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
