"""What the server and the workers ask of a snapshot. `FileAccess` runs each under an account."""

import os
from contextlib import suppress
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from headway.files import folders
from headway.files.snapshots import copies, git_exclude, places, store, tree
from headway.files.snapshots.manifest import contents_of
from headway.files.snapshots.record import Content, Holder, check_locks
from headway.files.snapshots.selection import Selection
from headway.files.snapshots.store import Checkout, Store
from headway.model.errors import RefusedError
from headway.model.snapshots import LEVELS_ABOVE, Snapshot
from headway.model.text import readable

_MOST_TOLD = 5


class _Request(Struct, frozen=True, array_like=True, tag=True):
    pass


class Take(_Request, frozen=True):
    """Freeze these `paths` of `root`, or with None all that it has, for a job in `cwd`.

    `left_out` are full paths, or many that are joined by NUL. A `dry_run` only checks the limits.
    """

    root: bytes
    cwd: bytes
    cluster: str
    paths: list[bytes] | None
    checkout: Checkout | None
    left_out: list[bytes]
    dry_run: bool


class Reuse(_Request, frozen=True):
    """Check that a snapshot is still stored, and adapt it to a new job in `cwd`."""

    snapshot: Snapshot
    cwd: bytes


class Export(_Request, frozen=True):
    """Make a snapshot's `export` folder."""

    snapshot: Snapshot


class Enter(_Request, frozen=True):
    """Prepare a job's tree for an attempt, which holds `ticket` until it leaves."""

    snapshot: Snapshot
    job: int
    ticket: str
    holder: Holder


class Leave(_Request, frozen=True):
    """Give these tickets back, if any, and bring what has been written to the user's folder.

    See `Tree.leave` for `check`. If an attempt has `ended`, the reply has what it is to report.
    If it `resumes` later, it keeps its ticket, so that the next finds its files at the same real
    paths. With `closes`, the tree is removed if no attempt is left in it.
    """

    snapshot: Snapshot
    job: int
    tickets: list[str]
    check: set[bytes] | None = None
    ended: Holder | None = None
    resumes: bool = False
    closes: bool = False


class SpareEdits(_Request, frozen=True):
    """Rename the files in an upload that would replace a frozen file which was edited since."""

    snapshot: Snapshot
    job: int
    upload: bytes


class Free(_Request, frozen=True):
    """Remove what is left of these jobs, and all in the store of `snapshot` but that of `keep`.

    `keep` may have snapshots of other stores too.
    """

    snapshot: Snapshot
    jobs: list[tuple[int, Snapshot]]
    keep: list[Snapshot]


Request = Take | Reuse | Export | Enter | Leave | SpareEdits | Free


class Reply(Struct, frozen=True):
    snapshot: Snapshot | None = None
    refusal: str = ""
    notes: list[str] = []
    problems: list[str] = []
    running: dict[str, Holder] = {}
    """See `Record.running`."""
    diverted: list[bytes] = []
    """The paths that the job has written under another name."""


def root_of(request: Request) -> bytes:
    return request.root if isinstance(request, Take) else request.snapshot.root


def run(request: Request) -> Reply:
    try:
        return _run(request)
    except RefusedError as error:
        return Reply(refusal=str(error))


def _run(request: Request) -> Reply:
    match request:
        case Take():
            return Reply(_take(request))
        case Reuse(snapshot, cwd):
            return Reply(_reuse(snapshot, cwd))
        case Export(snapshot):
            Store(snapshot.home).export(snapshot)
        case Enter(snapshot, job, ticket, holder):
            with tree.opened(snapshot, job) as opened:
                opened.enter(ticket, holder)
        case Leave():
            return _leave(request)
        case SpareEdits(snapshot, job, upload):
            return Reply(notes=_at_most_a_few(_spare_edits(snapshot, job, upload)))
        case Free(snapshot, jobs, keep):
            for job, its_snapshot in jobs:
                tree.forget(its_snapshot, job)
            tree.remove_forgotten(snapshot.home)
            Store(snapshot.home).free(keep)
    return Reply()


def _take(request: Take) -> Snapshot | None:
    root, real = request.root, os.path.realpath(request.root)
    subfolder = _subfolder(root, request.cwd)
    left_out = _existing(request.left_out, real)
    left_out.difference_update(folders.with_ancestors(subfolder))
    selection = Selection(root, request.paths, left_out)
    if subfolder != b".":
        selection.add_folder(subfolder)
    if request.dry_run:
        return None
    home = store.home_in(root, request.cluster)
    Store(home).create(in_git=request.paths is not None)
    git_exclude.hide(store.git_dir_of(root, request.checkout))
    check_locks(home)
    submitted_ns = store.now_ns(home)
    return Snapshot(
        id=Store(home).add(root, selection, request.checkout),
        root=root,
        subfolder=subfolder,
        home=home,
        tail=b"/".join(real.split(b"/")[1:][-LEVELS_ABOVE:]),
        files=len(selection.files),
        size=selection.size,
        submitted_ns=submitted_ns,
    )


def _existing(batches: list[bytes], real_root: bytes) -> set[bytes]:
    """Those of some full paths that exist, from the root. Most of them, or millions, may not."""

    @cache
    def names_in(folder: bytes) -> set[bytes] | None:
        """None if it cannot be listed, and so may have any."""
        try:
            return set(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return set()
        except OSError:
            return None

    relative = cache(lambda folder: os.path.relpath(os.path.realpath(folder), real_root))
    found = set()
    for batch in batches:
        for path in batch.split(b"\0"):
            parent, _, name = path.rpartition(b"/")
            names = names_in(folder := parent or b"/")
            if names is None or name in names:
                found.add(os.path.normpath(os.path.join(relative(folder), name)))
    return found


def _reuse(snapshot: Snapshot, cwd: bytes) -> Snapshot:
    os.stat(os.path.join(snapshot.objects, snapshot.id.encode()))
    subfolder = _subfolder(snapshot.root, cwd)
    return replace(snapshot, subfolder=subfolder, submitted_ns=store.now_ns(snapshot.home))


def _subfolder(root: bytes, cwd: bytes) -> bytes:
    subfolder = os.path.relpath(os.path.realpath(cwd), os.path.realpath(root))
    if subfolder.partition(b"/")[0] == b"..":
        raise RefusedError(
            f"The job's folder, {readable(cwd)}, is outside {readable(root)}, "
            "of which the snapshot is. Give a --cwd inside that, or take a new snapshot."
        )
    return subfolder


def _leave(request: Leave) -> Reply:
    with tree.opened(request.snapshot, request.job) as opened:
        known, ended = opened.record, request.ended
        over = [x for x, holder in known.running.items() if ended and ended.supersedes(holder)]
        opened.leave([] if request.resumes else [*request.tickets, *over], request.check)
        reply = Reply(running=dict(known.running), diverted=list(known.diverted))
        if ended:
            problems = _at_most_a_few(opened.problems)
            reply = replace(reply, notes=_untold(known.notes), problems=problems)
        if request.closes:
            opened.close()
    return reply


def _untold(sentences: dict[str, bool]) -> list[str]:
    untold = [sentence for sentence, is_told in sentences.items() if not is_told]
    sentences.update(dict.fromkeys(untold, True))
    return _at_most_a_few(untold)


def _at_most_a_few(sentences: list[str]) -> list[str]:
    if len(sentences) <= _MOST_TOLD:
        return sentences
    return [*sentences[:_MOST_TOLD], f"The same goes for {len(sentences) - _MOST_TOLD:,} more."]


def _spare_edits(snapshot: Snapshot, job: int, upload: bytes) -> list[str]:
    frozen = contents_of(snapshot).files
    notes = []
    with suppress(FileNotFoundError):
        for found in list(folders.walk(upload, b".", confined=False, keep_links=True)):
            entry = frozen.get(os.path.normpath(os.path.join(snapshot.subfolder, found.path)))
            if entry is None or entry.link or found.is_folder:
                continue
            theirs = os.path.join(snapshot.root, entry.path)
            if os.path.lexists(theirs) and not copies.has(
                theirs, Content(entry.size, entry.digest)
            ):
                other = next(x for x in places.other_names(theirs, job) if not os.path.lexists(x))
                path = os.path.join(os.path.dirname(found.path), os.path.basename(other))
                os.rename(os.path.join(upload, found.path), os.path.join(upload, path))
                notes.append(places.kept_both(found.path, path))
    return notes
