"""The folder in which all of a job's attempts run: its copy of the frozen files.

The first attempt to enter builds it. Whenever the last has left, what they wrote is moved to the
user's folder. When the job is over, only links are left, so that paths which tasks have recorded
still lead somewhere.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from headway.files import folders
from headway.files.protocol import Entry
from headway.files.snapshots import git_exclude, record, store
from headway.files.snapshots.copies import Copies
from headway.files.snapshots.manifest import GIT, Contents, contents_of, link_target
from headway.files.snapshots.mirror import Mirror
from headway.files.snapshots.places import Places, draft_beside
from headway.files.snapshots.record import Holder, Record
from headway.model.files import OWN_PREFIX
from headway.model.snapshots import Snapshot


@contextmanager
def opened(snapshot: Snapshot, job: int) -> Iterator["Tree"]:
    with record.editing(snapshot.home, job) as known:
        places = Places(snapshot, job, known)
        tree, links = Tree(places), places.links_outside()
        try:
            yield tree
        finally:
            if places.written:
                record.add_written(snapshot.home, job, places.written)
            if places.links_outside() != links:
                tree.hide_links_from_git()


def forget(snapshot: Snapshot, job: int) -> None:
    """Delete the record of a pruned job, unless its tree has work that cannot be moved out."""
    with opened(snapshot, job) as tree:
        tree.leave(list(tree.record.running), check=None)
        tree.close()
    if not tree.record.is_built:
        with suppress(FileNotFoundError):
            os.unlink(record.record_file(snapshot.home, job))


def remove_forgotten(home: bytes) -> None:
    """Remove the folders of jobs that have no record, unless any job is running.

    A task that resolved a link while it led into another job's tree still writes by that path.
    """
    with suppress(FileNotFoundError), record.locked(home):
        jobs = record.jobs_in(home)
        if any(record.running_in(home, job) for job in jobs):
            return
        for job in jobs:
            if not os.path.exists(record.record_file(home, job)):
                for path in (record.tickets_file(home, job), record.written_file(home, job)):
                    with suppress(FileNotFoundError):
                        os.unlink(path)
                _remove_links(record.folder_of_job(home, job))


class Tree:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._snapshot = places.snapshot
        self.record = places.record
        self.problems = places.problems
        self._top = os.path.join(record.folder_of_job(self._snapshot.home, places.job), b"tree")

    def enter(self, ticket: str, holder: Holder) -> None:
        """Make the tree show all that the user's folder has now, for an attempt to start in."""
        if not self.record.is_built:
            self._build()
        self._take_upstream_writes()
        self._copies.refresh_guarded()
        self._mirror().update(guards=not self.record.running)
        self.record.running[ticket] = holder

    def leave(self, tickets: Iterable[str], check: set[bytes] | None) -> None:
        """Show the user what attempts have written, and settle if these were the last.

        While others run, only the frozen files below `check` are looked at, or all for None.
        """
        for ticket in tickets:
            self.record.running.pop(ticket, None)
        if not self.record.is_built:
            return
        store.hide_from_git(self._snapshot.home)
        if self.record.running:
            self._copies.write_back(is_final=False, below=check)
            self._copies.refresh_guarded()
            self._mirror().update()
        else:
            self._copies.write_back(is_final=True)
            self._copies.drop_guarded()
            self._mirror().settle()

    def close(self) -> None:
        """Replace a tree that has just settled by links. One with anything left in it is kept."""
        if self.record.running or self._places.failures or not self.record.is_built:
            return
        self.hide_links_from_git()
        old = draft_beside(self._top)
        os.rename(self._top, old)
        fresh = Record(placed=self.record.placed, diverted=self.record.diverted)
        for name in Record.__struct_fields__:
            setattr(self.record, name, getattr(fresh, name))
        try:
            self._link_all()
        finally:
            folders.remove(old)

    def hide_links_from_git(self) -> None:
        folder = record.folder_of_job(self._snapshot.home, self._places.job)
        git_exclude.hide(self._contents.manifest.git_dir, folder, self._places.links_outside())

    def _link_all(self) -> None:
        """Make a tree in which each path leads to where the job's file is now."""
        places = self._places
        above = {b"..", b"../.."}
        real = {b""} | places.folders_with_diverted() - above
        paths = {*self.record.placed, *self.record.diverted}
        for folder in sorted(real):
            folders.make(places.in_tree(folder), 0o711)
            with suppress(FileNotFoundError, NotADirectoryError):
                paths.update(os.path.join(folder, x) for x in os.listdir(places.outside(folder)))
        for path in paths - real - {GIT}:
            folder, name = os.path.split(path)
            if (folder in real or folder in above) and not name.startswith(OWN_PREFIX):
                os.symlink(places.outside(path), places.in_tree(path))

    @cached_property
    def _contents(self) -> Contents:
        return contents_of(self._snapshot)

    @cached_property
    def _copies(self) -> Copies:
        return Copies(self._places, self._contents)

    def _mirror(self) -> Mirror:
        return Mirror(self._places, self._contents, self._copies)

    def _take_upstream_writes(self) -> None:
        home = self._snapshot.home
        jobs = [job for run in self._snapshot.after for job in range(*run)]
        size = sum(record.size_of_written(home, job) for job in jobs)
        if size != self.record.upstream_bytes:
            self._copies.thaw({path for job in jobs for path in record.written_by(home, job)})
            self.record.upstream_bytes = size

    def _build(self) -> None:
        """It is built under another name, since part of a copy would pass for a task's change."""
        snapshot, manifest = self._snapshot, self._contents.manifest
        draft = self._top + b".new"
        folders.remove(draft)
        root = os.path.join(draft, snapshot.tail)
        folders.make(root, 0o711)
        os.chmod(root, os.stat(snapshot.root).st_mode & 0o2777 | 0o700)
        try:
            for entry in manifest.entries:
                self._create(root, entry, entry.link and link_target(entry, snapshot.root))
            for entry in manifest.git:
                self._create(root, entry, entry.link)
        except OSError:
            folders.remove(draft)
            raise
        _remove_links(self._top)
        if os.path.lexists(self._top):
            os.rename(self._top, self._top + b".left-" + os.urandom(4).hex().encode())
        os.rename(draft, self._top)
        self.record.is_built = True
        # A job that is retried goes on from what its tasks have written.
        self._copies.thaw(record.written_by(snapshot.home, self._places.job))
        self._copies.thaw(set(self.record.diverted))
        for folder in sorted(self._places.folders_with_diverted() - self._contents.folders):
            if not os.path.lexists(self._places.in_tree(folder)):
                folders.make(self._places.in_tree(folder), 0o700)
                self.record.merged.add(folder)

    def _create(self, root: bytes, entry: Entry, link: bytes) -> None:
        path = os.path.join(root, entry.path)
        if link:
            os.symlink(link, path)
            return
        if entry.is_folder:
            folders.make(path, entry.mode | 0o700)
            return
        stored = os.path.join(self._snapshot.objects, entry.digest.encode())
        with open(stored, "rb", buffering=0) as source, open(path, "xb") as target:
            os.fchmod(target.fileno(), entry.mode)
            digest = store.copy_and_hash(source, target)
        if digest != entry.digest:
            os.unlink(stored)  # Else the next snapshot would rely on it too.
            raise OSError(errno.EBADMSG, "", entry.path)
        if entry.mtime_ns is not None:
            os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))


def _remove_links(folder: bytes) -> None:
    """Remove the links of a closed tree, and the folders that are then empty."""
    for parent, subfolders, files in os.walk(folder, topdown=False):
        for path in (os.path.join(parent, name) for name in (*subfolders, *files)):
            if os.path.islink(path):
                os.unlink(path)
        with suppress(OSError):
            os.rmdir(parent)
