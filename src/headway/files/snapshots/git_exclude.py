"""Hiding the links to a running job's files from git, by the repository's `info/exclude`.

A pattern like `outputs/` does not match a link, so `git add -A` would commit it. The next
`git stash` or `git switch` would then delete the real folder, to put the link back.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress

from headway.files.snapshots.places import draft_beside
from headway.model.files import OWN_PREFIX

_STORES = OWN_PREFIX + b"snapshots-*/\n"
"""A store hides itself too, but `git clean -x` deletes the file by which it does."""

_BEGIN = b"# Headway: links into "
_END = b"# Headway: end of links\n"
_SECTION = re.compile(rb"^%s(.*)\n(?:/.*\n)*%s" % (_BEGIN, _END), re.MULTILINE)


def hide(git_dir: bytes, job_folder: bytes = b"", links: Iterable[bytes] = ()) -> None:
    """Hide the stores, and just these links of a job. A repository that is read-only is left."""
    path = os.path.realpath(os.path.join(git_dir, b"info", b"exclude"))
    owner = job_folder.replace(b"\n", b"?")

    def keep_if_another_jobs(section: re.Match[bytes]) -> bytes:
        return section[0] if section[1] != owner and os.path.isdir(section[1]) else b""

    with suppress(OSError):
        before = _read_or_create(path)
        after = _SECTION.sub(keep_if_another_jobs, before)
        if after and not after.endswith(b"\n"):
            after += b"\n"
        if _STORES not in after:
            after += _STORES
        if patterns := sorted(_pattern(link) for link in links if not link.startswith(b"../")):
            after += b"".join([_BEGIN, owner, b"\n", *patterns, _END])
        if after != before:
            _replace(path, after)


def _pattern(path: bytes) -> bytes:
    escaped = re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", path)
    return b"/" + re.sub(rb"[\r\n]", b"?", escaped) + b"\n"


def _read_or_create(path: bytes) -> bytes:
    with suppress(FileExistsError):
        os.mkdir(os.path.dirname(path))
    with open(os.open(path, os.O_RDONLY | os.O_CREAT, 0o644), "rb") as file:
        return file.read()


def _replace(path: bytes, data: bytes) -> None:
    draft = draft_beside(path)
    try:
        with open(draft, "xb") as file:
            file.write(data)
        shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
