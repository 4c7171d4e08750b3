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
from headway.files.snapshots import record, store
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
        try:
            yield Tree(places)
        finally:
            if places.written:
                record.add_written(snapshot.home, job, places.written)


def remove(snapshot: Snapshot, job: int) -> None:
    """Remove the folder of a job that is over, unless it has work that cannot be moved out."""
    folder = record.folder_of_job(snapshot.home, job)
    with opened(snapshot, job) as tree:
        tree.leave(list(tree.record.running), check=None)
        tree.close()
    if tree.record.is_built:
        return
    _remove_links(folder)
    with suppress(FileNotFoundError):
        if set(os.listdir(folder)) <= {b"record", b"written"}:
            folders.remove(folder)


class Tree:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._snapshot = places.snapshot
        self.record = places.record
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
        places = self._places
        old = draft_beside(self._top)
        os.rename(self._top, old)
        fresh = Record(placed=self.record.placed, diverted=self.record.diverted)
        for name in Record.__struct_fields__:
            setattr(self.record, name, getattr(fresh, name))
        try:
            folders.make(places.tree, 0o711)
            names = (x for x in os.listdir(self._snapshot.root) if not x.startswith(OWN_PREFIX))
            for path in {*names, *self.record.placed}:
                if path != GIT and os.path.dirname(path) in (b"", b"..", b"../.."):
                    os.symlink(places.outside(path), places.in_tree(path))
        finally:
            folders.remove(old)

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
        for job in self._snapshot.after:
            with suppress(FileNotFoundError), open(record.written_file(home, job), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if self.record.upstream.get(job) != size:
                    self._copies.thaw(record.written_by(home, job))
                    self.record.upstream[job] = size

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
