"""The links that make a tree and the user's folder show each other's files.

A few folders are real on both sides: the frozen ones, those just above the root, and any that both
have made. In each of them:

- What only the user has gets a link in the tree, so tasks read and write it in place.
- What only the tree has is *published*: it gets a link in the user's folder. It is not moved yet,
  since a task that is running must find a file or a folder where it made one, and not a link.
- Once no attempt runs, the tree *settles*: what was published is moved out, and linked in turn.

A folder that only the user has is known from its parent's listing alone. It may be a mount that
hangs, which must not hold up a job that never uses it.
"""

import ctypes
import os
from collections import deque
from contextlib import suppress
from functools import cached_property

from headway.files import folders
from headway.files.freshness import has_changed_since, seconds_until_next_tick
from headway.files.snapshots import record
from headway.files.snapshots.copies import Copies
from headway.files.snapshots.manifest import BYTECODE, GIT, Contents
from headway.files.snapshots.places import Places, identity, replace_with_link
from headway.model.files import OWN_PREFIX
from headway.model.text import readable

MAX_LINKS_ABOVE = 5000
"""A folder above the root that has more entries, as /tmp or /home may, gets no links."""

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

_Listing = dict[bytes, os.DirEntry[bytes]]


class Mirror:
    def __init__(self, places: Places, contents: Contents, copies: Copies) -> None:
        self._places = places
        self._record = places.record
        self._contents = contents
        self._copies = copies
        self._pending: deque[bytes] = deque()
        self._settles = False
        self._guards = False
        names = places.snapshot.tail.split(b"/")
        self._above = {b"/".join([b".."] * n): name for n, name in enumerate(reversed(names), 1)}
        """Each folder above the root, with the name in it that leads back down."""

    def update(self, guards: bool = False) -> None:
        """Link what is new on either side. With `guards`, edited files are copied instead."""
        self._guards = guards
        self._visit_all()

    def settle(self) -> None:
        """Move what tasks have made to the user's folder. No attempt may be running."""
        self._settles = True
        self._visit_all()
        dissolvable = self._record.merged - self._places.folders_with_diverted()
        for folder in sorted(dissolvable, reverse=True):
            with self._places.handling(folder):
                self._dissolve(folder)

    def _visit_all(self) -> None:
        self._pending.extend([*self._contents.folders, *self._above, *self._record.merged])
        while self._pending:
            folder = self._pending.popleft()
            with self._places.handling(folder):
                self._visit_if_changed(folder)

    def _visit_if_changed(self, folder: bytes) -> None:
        places = self._places
        stamps = (_changed_ns(places.in_tree(folder)), _changed_ns(places.outside(folder)))
        is_unchanged = self._record.stamps.get(folder) == stamps
        if is_unchanged and not self._settles:
            return
        may_change_unseen = any(map(seconds_until_next_tick, stamps))
        failures, links = places.failures, len(self._record.linked)
        self._record.stamps.pop(folder, None)
        self._visit(folder)
        # Settling makes no new links, so the next attempt must not skip a folder that lacks any.
        may_lack_links = self._settles and not (is_unchanged and links == len(self._record.linked))
        if not (may_change_unseen or may_lack_links or places.failures > failures):
            self._record.stamps[folder] = stamps

    def _visit(self, folder: bytes) -> None:
        places = self._places
        is_real = _is_real_folder(places.in_tree(folder))
        ours = self._list(folder, places.in_tree(folder)) if is_real else {}
        theirs = self._list(folder, places.outside(folder))
        # Links come first, so that a file is moved before a new one takes its name.
        for path in sorted(ours, key=lambda path: not ours[path].is_symlink()):
            if not self._is_as_known(path, ours[path], theirs.get(path)):
                with places.handling(path):
                    self._on_entry(path, ours[path], is_listed_outside=path in theirs)
        for path in self._record.published - ours.keys():
            if os.path.dirname(path) == folder:
                with places.handling(path):
                    self._unpublish(path)
        if self._settles:
            for path in theirs.keys() - ours.keys():
                self._record.linked.pop(path, None)
        elif is_real and (folder not in self._above or len(theirs) <= MAX_LINKS_ABOVE):
            for path in theirs.keys() - ours.keys() - self._record.linked.keys():
                with places.handling(path):
                    self._offer(path, theirs[path])

    def _list(self, folder: bytes, full: bytes) -> _Listing:
        hidden = {BYTECODE, self._above.get(folder)}
        if not folder and self._contents.manifest.git:
            hidden.add(GIT)
        prefix = folder + b"/" if folder else b""
        try:
            with os.scandir(full) as entries:
                return {
                    prefix + entry.name: entry
                    for entry in entries
                    if not (entry.name in hidden or entry.name.startswith(OWN_PREFIX))
                }
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except PermissionError:
            if full.startswith(self._places.tree):
                raise
            return {}

    def _is_as_known(
        self, path: bytes, ours: os.DirEntry[bytes], theirs: os.DirEntry[bytes] | None
    ) -> bool:
        """Whether an entry needs nothing done. Only the listings are used, so it costs no call."""
        if path in self._copies:
            return True
        if path in self._contents.folders or path in self._record.merged:
            return ours.is_dir(follow_symlinks=False)
        if theirs is None or self._settles:
            return False
        if ours.is_symlink():
            return self._record.linked.get(path) == ours.inode()
        return path in self._record.published and theirs.is_symlink()

    def _on_entry(self, path: bytes, entry: os.DirEntry[bytes], is_listed_outside: bool) -> None:
        places = self._places
        if entry.is_symlink():
            target = os.readlink(entry.path)
            if target == places.outside(path):
                self._record.linked[path] = entry.inode()
                if not is_listed_outside or path in self._record.diverted:
                    self._unlink_if_dangling(path)
                return
            if self._follow_move(path, target):
                return
        if not self._is_published(path):
            both_are_folders = _is_real_folder(entry.path) and os.path.isdir(places.outside(path))
            if both_are_folders and not self._set_aside(path):
                self._merge(path)
                return
            self._publish(path)
        if self._settles:
            self._move_out(path)

    def _unlink_if_dangling(self, path: bytes) -> None:
        """A link to what is gone would keep a task from making a folder of that name."""
        link = self._places.in_tree(path)
        if not os.path.lexists(self._places.outside(path)) and os.path.islink(link):
            os.unlink(link)
            del self._record.linked[path]

    def _follow_move(self, path: bytes, target: bytes) -> bool:
        """If a task has renamed one of the links, do the same to what that stands for."""
        places = self._places
        source = target.removeprefix(places.snapshot.root + b"/")
        if source not in self._record.linked or _target_of(places.in_tree(source)) == target:
            return False
        if not places.may_replace(path):
            return False
        places.make_parent(path)
        os.replace(target, places.outside(path))
        del self._record.linked[source]
        self._record.placed[path] = identity(os.lstat(places.outside(path)))
        places.mark_written(path)
        replace_with_link(places.in_tree(path), places.outside(path))
        self._record.linked[path] = os.lstat(places.in_tree(path)).st_ino
        return True

    def _is_published(self, path: bytes) -> bool:
        return _target_of(self._places.outside(path)) == self._places.in_tree(path)

    def _publish(self, path: bytes) -> None:
        places = self._places
        if not places.may_replace(path):
            places.divert(path)
        places.make_parent(path)
        if os.path.lexists(places.outside(path)):
            replace_with_link(places.outside(path), places.in_tree(path))
        else:
            os.symlink(places.in_tree(path), places.outside(path))
        self._record.published.add(path)
        self._record.linked.pop(path, None)
        places.mark_written(path)

    def _unpublish(self, path: bytes) -> None:
        if self._is_published(path):
            os.unlink(self._places.outside(path))
        self._record.published.discard(path)

    def _set_aside(self, folder: bytes) -> bool:
        """If a task has removed a folder and made it anew, keep old files apart from the new."""
        places = self._places
        if folder not in self._record.linked:
            return False
        old = places.outside(folder)
        if not os.listdir(old) or has_changed_since(old, places.snapshot.submitted_ns):
            return False
        suffix = b".before-job%d" % places.job
        os.rename(old, old + suffix)
        places.note(
            f"The job made {readable(folder)} anew. The old one is {readable(folder + suffix)}."
        )
        return True

    def _merge(self, folder: bytes) -> None:
        """A task that has removed the folder's link, to start afresh, must not see old files."""
        if self._record.linked.pop(folder, None) is not None:
            old = self._list(folder, self._places.outside(folder))
            self._record.linked.update(dict.fromkeys(old, 0))
        self._record.published.discard(folder)
        self._record.merged.add(folder)
        self._pending.append(folder)

    def _dissolve(self, folder: bytes) -> None:
        """Remove a merged folder that has nothing but links left."""
        places = self._places
        self._record.merged.discard(folder)
        if not _is_real_folder(places.in_tree(folder)):
            return
        for path in self._list(folder, places.in_tree(folder)):
            if _target_of(places.in_tree(path)) != places.outside(path):
                self._record.merged.add(folder)
                return
        folders.remove(places.in_tree(folder))
        self._link(folder)

    def _move_out(self, path: bytes) -> None:
        source, target = self._places.in_tree(path), self._places.outside(path)
        if _is_real_folder(source):
            _move_folder_over_link(source, target)
        else:
            folders.move(source, target)
        self._record.published.discard(path)
        self._record.placed[path] = identity(os.lstat(target))
        self._places.mark_written(path)
        self._link(path)

    def _offer(self, path: bytes, entry: os.DirEntry[bytes]) -> None:
        """Show tasks something that only the user's folder has, unless it would change the code."""
        places = self._places
        is_frozen = path in self._copies or path in self._contents.folders
        if is_frozen or self._is_new_code(path):
            return
        if entry.is_symlink() and self._is_published(path):  # A task has made and removed it.
            self._unpublish(path)
            return
        if self._guards and entry.is_file(follow_symlinks=False) and not path.startswith(b"../"):
            status = os.lstat(places.outside(path))
            is_edit = places.is_edited(path, status) and path not in self._written_by_jobs
            if is_edit and self._copies.guard(path, status):
                return
        self._link(path)

    def _is_new_code(self, path: bytes) -> bool:
        """A module that was added since could shadow another. An earlier job may make one."""
        if path + b".py" in self._contents.files:
            return os.path.exists(os.path.join(self._places.outside(path), b"__init__.py"))
        if not path.endswith(b".py") or os.path.dirname(path) not in self._contents.folders:
            return False
        is_written = path in self._record.thawed or path in self._record.placed
        if is_written or path in self._contents.ignored_modules:
            return False
        return not self._places.snapshot.after or os.path.basename(path) in self._contents.modules

    def _link(self, path: bytes) -> None:
        os.symlink(self._places.outside(path), self._places.in_tree(path))
        self._record.linked[path] = os.lstat(self._places.in_tree(path)).st_ino

    @cached_property
    def _written_by_jobs(self) -> set[bytes]:
        """What any job with a snapshot of this folder has written since this one was submitted."""
        snapshot = self._places.snapshot
        written: set[bytes] = set()
        for job in record.jobs_in(snapshot.home):
            if _changed_ns(record.written_file(snapshot.home, job)) >= snapshot.submitted_ns:
                written |= record.written_by(snapshot.home, job)
        return written


def _changed_ns(path: bytes) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0


def _is_real_folder(path: bytes) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _target_of(link: bytes) -> bytes | None:
    try:
        return os.readlink(link)
    except OSError:
        return None


def _move_folder_over_link(folder: bytes, link: bytes) -> None:
    """Other jobs may be writing through the link, so the two are swapped in one step.

    NFS and Lustre cannot do that. There the name is missing for a moment.
    """
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap and swap(_AT_FDCWD, folder, _AT_FDCWD, link, _RENAME_EXCHANGE) == 0:
        os.unlink(folder)
        return
    os.unlink(link)
    try:
        folders.move(folder, link)
    except OSError:
        with suppress(OSError):
            os.symlink(folder, link)
        raise
