"""The git commit of a job's folder, and whether its work tree is changed.

Git's answer is kept in the state folder, with the size and times of each file that it rests on:
git's own, and then one changed file, or all that are tracked. A later submission looks at those
files, and runs git again only if one differs or the answer is old.
"""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError, Struct, msgpack

from headway.client import git
from headway.model.errors import UnavailableError
from headway.model.home import Home, write_private
from headway.model.revisions import Revision

GIT_SECONDS = 2.0
"""The most that one submission waits for git, in all."""
KEPT_SECONDS = 30.0
MAX_FILES_WATCHED = 20_000
"""Of an unchanged tree that has more, a kept answer gives only the commit."""

_PROGRAMS = (
    *(b".py", b".pyx", b".sh", b".R", b".r", b".jl", b".m", b".pl", b".js", b".ts", b".lua"),
    *(b".c", b".cc", b".cpp", b".h", b".hpp", b".cu", b".f90", b".go", b".rs", b".java"),
)
"""An untracked file is a change only if it ends like this, since most are the output of jobs."""

_NS = 1_000_000_000
_TICK_NS = 10_000_000
"""The kernel stamps files by a clock that may be this far behind."""
_COARSE_TICK_NS = 2 * _NS

_Stamp = tuple[int, int, int, int]
"""A file's inode, size, and times of modification and of change. A missing one has zeros."""


class _Folder(Struct, frozen=True, array_like=True):
    stamp: _Stamp
    programs: frozenset[bytes]


class _Answer(Struct, frozen=True, array_like=True):
    """What git said, and what would show that it no longer holds. Paths start at the work tree."""

    time: float
    revision: Revision | None
    files: dict[bytes, _Stamp]
    folders: dict[bytes, _Folder]


class _Finding(NamedTuple):
    revision: Revision | None
    files: list[bytes]
    """Those that it rests on."""
    folders: Collection[bytes] = ()
    """Of an unchanged tree, those that have tracked files."""
    is_watched: bool = True
    """Whether `files` would show any edit."""


def current(folder: bytes, home: Home) -> Revision | None:
    """None outside git, before the first commit, and where git is missing or refuses."""
    if (root := git.work_tree(folder)) is None:
        return None
    answers = _load(home)
    if (kept := answers.get(root)) and _still_holds(root, kept):
        return _seen_from(folder, root, kept.revision, kept.folders)
    started_ns = time.time_ns()
    finding = _ask_git(root)
    answer = _answer(root, finding)
    if not any(_may_hide_an_edit(stamp, started_ns) for stamp in answer.files.values()):
        _save(home, answers | {root: answer})
    return _seen_from(folder, root, finding.revision, finding.folders)


def _seen_from(
    folder: bytes, root: bytes, revision: Revision | None, tracked: Collection[bytes]
) -> Revision | None:
    """Git cannot vouch for the programs in a folder of which it tracks nothing."""
    if revision is None or revision.changed is not False:
        return revision
    path = os.path.realpath(folder).removeprefix(root).lstrip(b"/")
    if path not in tracked and _programs_in(root, path):
        return Revision(revision.commit, changed=None)
    return revision


def _ask_git(root: bytes) -> _Finding:
    deadline = time.monotonic() + GIT_SECONDS

    def ask(*arguments: str) -> bytes:
        return git.run(root, *arguments, timeout=max(deadline - time.monotonic(), 0))

    try:
        own, common, commit, branch = ask(
            "rev-parse", "--git-dir", "--git-common-dir", "HEAD", "--symbolic-full-name", "HEAD"
        ).splitlines()
    except (git.GitError, ValueError):  # The second is for a line break in a folder's name.
        return _Finding(None, [b".git"])  # A first commit changes that folder.
    files = [os.path.join(own, name) for name in (b"HEAD", b"index", b"reftable")]
    files += [os.path.join(common, name) for name in (branch, b"packed-refs", b"reftable")]
    try:
        if change := _first_change(ask):
            return _Finding(Revision(commit.decode(), changed=True), [*files, change])
        tracked = _split(ask("ls-files", "-z", "--recurse-submodules"))
    except git.GitError:
        return _Finding(Revision(commit.decode(), changed=None), files)
    unchanged = Revision(commit.decode(), changed=False)
    folders = {b"", *map(os.path.dirname, tracked)}
    if len(tracked) > MAX_FILES_WATCHED:
        return _Finding(unchanged, files, folders, is_watched=False)
    return _Finding(unchanged, files + tracked, folders)


def _first_change(ask: Callable[..., bytes]) -> bytes | None:
    """A tracked file that differs from the commit, or else an untracked program."""
    status = ask("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    if status:
        return _split(status)[0][len(b"XY ") :]
    patterns = (f"*{suffix.decode()}" for suffix in _PROGRAMS)
    untracked = ask("ls-files", "-z", "--others", "--exclude-standard", "--", *patterns)
    return next((path for path in _split(untracked) if path.endswith(_PROGRAMS)), None)


def _split(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


def _answer(root: bytes, finding: _Finding) -> _Answer:
    files = {path: _stamp(root, path) for path in finding.files}
    if finding.revision and not finding.is_watched:
        return _Answer(time.time(), Revision(finding.revision.commit, changed=None), files, {})
    folders = {
        path: _Folder(_stamp(root, path), _programs_in(root, path)) for path in finding.folders
    }
    return _Answer(time.time(), finding.revision, files, folders)


def _still_holds(root: bytes, answer: _Answer) -> bool:
    if any(_stamp(root, path) != stamp for path, stamp in answer.files.items()):
        return False
    return all(
        _stamp(root, path) == folder.stamp or _programs_in(root, path) == folder.programs
        for path, folder in answer.folders.items()
    )


def _stamp(root: bytes, path: bytes) -> _Stamp:
    try:
        status = os.lstat(path if path.startswith(b"/") else root + b"/" + path)
    except OSError:
        return 0, 0, 0, 0
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _programs_in(root: bytes, folder: bytes) -> frozenset[bytes]:
    try:
        names = os.listdir(os.path.join(root, folder))
    except OSError:
        return frozenset()
    return frozenset(name for name in names if name.endswith(_PROGRAMS))


def _may_hide_an_edit(stamp: _Stamp, started_ns: int) -> bool:
    """Whether a file was written while git ran, or so lately that a new write could look alike."""
    changed_ns = stamp[-1]
    tick_ns = _TICK_NS if changed_ns % _NS else _COARSE_TICK_NS
    return changed_ns > started_ns - tick_ns


def _load(home: Home) -> dict[bytes, _Answer]:
    """The answers that are not yet old, by work tree."""
    try:
        with open(home.revisions, "rb") as file:
            answers = msgpack.decode(file.read(), type=dict[bytes, _Answer])
    except (OSError, DecodeError):
        return {}
    now = time.time()
    return {root: x for root, x in answers.items() if 0 <= now - x.time < KEPT_SECONDS}


def _save(home: Home, answers: dict[bytes, _Answer]) -> None:
    with suppress(OSError, UnavailableError):
        home.create()
        write_private(home.revisions, msgpack.encode(answers))
