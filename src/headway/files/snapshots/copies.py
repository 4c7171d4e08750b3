"""Writing a task's changes to its copy of a file back to the user's.

The user's file is replaced only if it still has what the copy was made from. Lines that a task has
added are appended to it, so that several jobs can share one table of results. In any other case
both are kept.
"""

import os
import shutil
import stat
from contextlib import suppress
from hashlib import sha256

from msgspec.structs import replace

from headway.files.folders import with_ancestors
from headway.files.freshness import seconds_until_next_tick
from headway.files.protocol import Entry
from headway.files.snapshots import record
from headway.files.snapshots.manifest import Contents, link_target
from headway.files.snapshots.places import Places, draft_beside, replace_with_link
from headway.files.snapshots.record import Content, Copy
from headway.files.snapshots.store import copy_and_hash
from headway.model.text import readable

MAX_GUARDED_BYTES = 1 << 20
MAX_GUARDED_FILES = 100

_CHUNK_BYTES = 1 << 20
_MAX_ADDED_BYTES = 64 << 20


class Copies:
    def __init__(self, places: Places, contents: Contents) -> None:
        self._places = places
        self._record = places.record
        self._frozen = contents.files

    def __contains__(self, path: bytes) -> bool:
        is_frozen = path in self._frozen and path not in self._record.thawed
        return is_frozen or path in self._record.copies

    def write_back(self, is_final: bool, below: set[bytes] | None = None) -> None:
        """Look at every copy, or at those `below` some paths. `is_final` if no attempt runs."""
        paths = self._frozen.keys() - self._record.thawed | self._record.copies.keys()
        if below is not None and paths.issuperset(below):
            paths = below
        elif below is not None:
            starts = tuple(path + b"/" for path in below)
            paths = {path for path in paths if path in below or path.startswith(starts)}
        for path in paths:
            if self._has_changed(path, is_final):
                with self._places.handling(path):
                    self._write_back(path, is_final)

    def thaw(self, written: set[bytes]) -> None:
        """Drop the untouched copies of what an earlier job has written, so that it gets linked."""
        for path in self._frozen:
            is_written = not written.isdisjoint(with_ancestors(path))
            if is_written and path in self and not self._has_changed(path, is_final=False):
                with suppress(FileNotFoundError):
                    os.unlink(self._places.in_tree(path))
                self._forget(path)

    def guard(self, path: bytes, status: os.stat_result) -> bool:
        """Copy a small text file that is not frozen, and return whether it is one."""
        is_small = stat.S_ISREG(status.st_mode) and 0 < status.st_size <= MAX_GUARDED_BYTES
        if not is_small or len(self._record.guarded) >= MAX_GUARDED_FILES:
            return False
        if not os.access(self._places.outside(path), os.R_OK | os.W_OK):
            return False
        with open(self._places.outside(path), "rb") as file:
            data = file.read()
        if b"\0" in data:
            return False
        draft = draft_beside(self._places.in_tree(path))
        self._fill(path, draft, data, status)
        os.rename(draft, self._places.in_tree(path))
        return True

    def refresh_guarded(self) -> None:
        """A guarded file is not frozen, so its copy follows the user's until a task changes it."""
        for path, changed_ns in list(self._record.guarded.items()):
            if not self._has_changed(path, is_final=False):
                with suppress(OSError):
                    self._refresh(path, changed_ns)

    def drop_guarded(self) -> None:
        for path in list(self._record.guarded):
            if not self._has_changed(path, is_final=True):
                with suppress(FileNotFoundError):
                    os.unlink(self._places.in_tree(path))
                self._forget(path)

    def _refresh(self, path: bytes, changed_ns: int) -> None:
        outside, copy = self._places.outside(path), self._places.in_tree(path)
        if not os.path.isfile(copy):  # A task has removed it.
            return
        if not os.path.isfile(outside) or (status := os.stat(outside)).st_size > MAX_GUARDED_BYTES:
            replace_with_link(copy, outside)
            self._forget(path)
        elif status.st_ctime_ns != changed_ns:
            with open(outside, "rb") as file:
                self._fill(path, copy, file.read(), status)

    def _fill(self, path: bytes, target: bytes, data: bytes, status: os.stat_result) -> None:
        with open(target, "wb") as file:
            file.write(data)
        os.chmod(target, status.st_mode & 0o777 | 0o600)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        content = Content(len(data), sha256(data).hexdigest())
        self._record.copies[path] = Copy(content, _telling_mtime(status), content, is_of_edit=True)
        self._record.guarded[path] = status.st_ctime_ns

    def _forget(self, path: bytes) -> None:
        self._record.copies.pop(path, None)
        self._record.guarded.pop(path, None)
        self._record.stamps.pop(os.path.dirname(path), None)
        if path in self._frozen:
            self._record.thawed.add(path)

    def _has_changed(self, path: bytes, is_final: bool) -> bool:
        """A copy that a task has deleted has not: the user's file stays."""
        full = self._places.in_tree(path)
        try:
            status = os.lstat(full)
            if is_final and stat.S_ISREG(status.st_mode):
                status = _fresh_status(full, status)
        except (FileNotFoundError, NotADirectoryError):
            return False
        if copy := self._record.copies.get(path):
            return (status.st_size, status.st_mtime_ns) != (copy.content.size, copy.mtime_ns)
        entry = self._frozen[path]
        if entry.link:
            target = link_target(entry, self._places.snapshot.root)
            return not stat.S_ISLNK(status.st_mode) or os.readlink(full) != target
        return (status.st_size, status.st_mtime_ns) != (entry.size, entry.mtime_ns)

    def _write_back(self, path: bytes, is_final: bool) -> None:
        places = self._places
        source = places.in_tree(path)
        status = os.lstat(source)
        before = self._record.copies.get(path) or _copy_of(self._frozen[path])
        if not (stat.S_ISREG(status.st_mode) and before.content.digest):
            self._forget(path)  # It is now a new thing of the task's, like any other.
            return
        mtime_ns = _telling_mtime(status)
        content = _content_of(source, status.st_size)
        origin = before.origin
        if content != before.content:
            added = _added_text(source, before.content, content.size)
            is_shared = _begins_with(places.outside(path), origin)
            if is_shared and added.endswith(b"\n"):
                self._append(
                    path, added, before, Copy(content, mtime_ns, origin, before.is_of_edit)
                )
                return
            if is_shared and added and not is_final:
                return  # The rest of its last line may yet come.
            content = self._replace(path, before, content)
        elif before.mtime_ns is None:  # It may not have been written at all.
            self._record.copies[path] = replace(before, mtime_ns=mtime_ns)
            return
        elif has(places.outside(path), content):
            os.utime(places.outside(path))
            self._on_written(path, replace(before, mtime_ns=mtime_ns))
            return
        else:
            content = self._replace(path, before, content)
        is_of_edit = before.is_of_edit and path not in self._record.diverted
        self._on_written(path, Copy(content, mtime_ns, content, is_of_edit))

    def _on_written(self, path: bytes, copy: Copy) -> None:
        self._places.mark_written(path)
        self._record.guarded.pop(path, None)
        self._record.copies[path] = copy

    def _append(self, path: bytes, added: bytes, before: Copy, after: Copy) -> None:
        """The lines stay only if that is recorded, or a full disk would have them added again."""
        places = self._places
        outside = places.outside(path)
        size = os.path.getsize(outside)
        try:
            with open(outside, "ab") as file:
                file.write(added)
            self._record.copies[path] = after
            record.save(places.snapshot.home, places.job, self._record)
        except OSError:
            self._record.copies[path] = before
            os.truncate(outside, size)
            raise
        self._on_written(path, after)
        if size != before.content.size:
            places.note(
                f"{readable(path)} has changed since the job was submitted, "
                "so the job's lines were added to its end."
            )

    def _replace(self, path: bytes, before: Copy, after: Content) -> Content:
        """Returns what was copied, which is not `after` if the task is still writing."""
        places = self._places
        source = places.in_tree(path)
        places.make_parent(path)
        draft = draft_beside(places.outside(path))
        try:
            with open(source, "rb") as file, open(draft, "xb") as target:
                shutil.copymode(source, draft)
                digest = copy_and_hash(file, target)
                copied = Content(target.tell(), digest)
                target.flush()
                os.fsync(target.fileno())
            outside = places.outside(path)
            is_unedited = not before.is_of_edit and has(outside, before.content)
            if os.path.lexists(outside) and not (is_unedited or has(outside, after)):
                places.divert(path)
            os.replace(draft, places.outside(path))
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        return copied


def has(path: bytes, content: Content) -> bool:
    """Whether a path is a file with just this content."""
    return _begins_with(path, content) and os.path.getsize(path) == content.size


def _copy_of(entry: Entry) -> Copy:
    content = Content(entry.size, entry.digest)
    return Copy(content, entry.mtime_ns, origin=content)


def _telling_mtime(status: os.stat_result) -> int | None:
    """None if another write could still leave the same time, so that the content is compared."""
    return None if seconds_until_next_tick(status.st_mtime_ns) else status.st_mtime_ns


def _fresh_status(path: bytes, cached: os.stat_result) -> os.stat_result:
    """Opening a file makes NFS ask its server, and so shows what another host has written."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        return cached
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _content_of(path: bytes, size: int) -> Content:
    """That of a file's first `size` bytes."""
    hasher = sha256()
    with open(path, "rb") as file:
        while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
            hasher.update(chunk)
        return Content(file.tell(), hasher.hexdigest())


def _begins_with(path: bytes, content: Content) -> bool:
    return os.path.isfile(path) and _content_of(path, content.size) == content


def _added_text(path: bytes, before: Content, size: int) -> bytes:
    """What follows `before` in a file, if that was whole lines and this is text. Else nothing."""
    if not (0 < before.size < size <= before.size + _MAX_ADDED_BYTES):
        return b""
    with open(path, "rb") as file:
        file.seek(before.size - 1)
        last, added = file.read(1), file.read(size - before.size)
    is_text = last == b"\n" and b"\0" not in added
    return added if is_text and _begins_with(path, before) else b""
