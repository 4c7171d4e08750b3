"""Telling the server which files `--snapshot` is to freeze. The server reads and stores them."""

import os
from collections.abc import Sequence

from headway.client import git
from headway.model.errors import BadInputError
from headway.model.requests import Checkout, SnapshotRequest, to_text
from headway.model.snapshots import MAX_PATHS_LISTED, too_many

_GIT_SECONDS = 30.0


def snapshot_request(cwd: bytes, argv: Sequence[bytes] = ()) -> SnapshotRequest:
    """The files of the work tree that has this folder or, outside git, those of the folder.

    A repository of the whole home folder does not count. Nor does one that ignores the folder,
    unless the command reaches up into it.
    """
    if not os.path.isdir(cwd):
        raise BadInputError(f"--snapshot needs the folder {os.fsdecode(cwd)}, which is not here.")
    real = os.path.realpath(cwd)
    home = os.path.realpath(os.path.expanduser(b"~"))
    if real in (home, b"/"):
        raise BadInputError(
            f"--snapshot would freeze all of {os.fsdecode(cwd)}. "
            "Submit from the project's own folder, or give that as --cwd."
        )
    top = git.work_tree(real)
    if top is None or top in (home, b"/"):
        return SnapshotRequest(root=to_text(cwd))
    if real != top and not any(b"../" in word for word in argv) and _is_ignored(real):
        return SnapshotRequest(root=to_text(cwd))
    try:
        paths = _files_of(top)
    except git.GitError as error:
        raise BadInputError(
            f"--snapshot cannot list the files of {os.fsdecode(top)}: {error}. "
            "Fix that, or leave out --snapshot."
        ) from None
    # Other hosts may know the folder only by the name that the shell has for it.
    named = os.path.normpath(os.path.join(cwd, os.path.relpath(top, real)))
    return SnapshotRequest(
        root=to_text(named if os.path.realpath(named) == top else top),
        paths=[to_text(path) for path in paths],
        checkout=_checkout(top),
    )


def _is_ignored(folder: bytes) -> bool:
    try:
        git.run(folder, "check-ignore", "--quiet", ".", timeout=_GIT_SECONDS)
    except git.GitError:  # It exits with 1 for what is not ignored.
        return False
    return True


def _files_of(top: bytes) -> list[bytes]:
    """What git tracks or does not ignore, also in submodules and other repositories within."""
    arguments = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    listed = git.run(top, *arguments, timeout=_GIT_SECONDS).split(b"\0")[:-1]
    if len(listed) > MAX_PATHS_LISTED:
        raise BadInputError(too_many(top, listed, in_git=True))
    paths = []
    for path in (each.rstrip(b"/") for each in listed):
        full = top + b"/" + path
        if os.path.exists(full + b"/.git") and not os.path.islink(full):
            paths += [path + b"/" + inner for inner in _files_of(full)]
        else:
            paths.append(path)
    return paths


def _checkout(top: bytes) -> Checkout | None:
    try:
        output = git.run(
            top, "rev-parse", "--git-dir", "--git-common-dir", "HEAD", timeout=_GIT_SECONDS
        )
        git_dir, common_dir, commit = output.split(b"\n")[:-1]
    except (git.GitError, ValueError):  # There is no commit yet, or a path has a line break.
        return None
    return Checkout(
        commit=commit.decode(),
        git_dir=to_text(os.path.join(top, git_dir)),
        common_dir=to_text(os.path.join(top, common_dir)),
    )
