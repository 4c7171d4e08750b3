"""The operations that Headway runs on users' files.

Each is a message, so that under `--run-as-user` a deputy can run it as the user's account. Every
path that a user has named must go through one of them, by way of `FileAccess`.
"""

import errno
import os
import stat
from contextlib import suppress

from msgspec import Struct

from headway.files import fences, folders, freshness, nfs, probes, redirects
from headway.files.fences import Fence
from headway.files.folders import FileInfo
from headway.files.locations import make_workdir
from headway.files.redirects import Part, RedirectSpec
from headway.files.snapshots import operations as snapshots
from headway.model.errors import BadInputError
from headway.model.files import FolderProof, Stamp
from headway.model.messages import Probe


class _Operation(Struct, frozen=True, array_like=True, tag=True):
    pass


class CheckFolder(_Operation, frozen=True):
    """Check that a folder can be entered. Fails with EXDEV if it does not match `proof`."""

    path: bytes
    proof: FolderProof | None = None


class Ping(_Operation, frozen=True):
    """Wait for an answer from the file system of a path. No cache gives it."""

    path: bytes


class Read(_Operation, frozen=True):
    """Read a piece of a regular file. A negative offset counts from the end.

    Any other kind of file reads as empty.
    """

    path: bytes
    offset: int
    size: int
    fence: Fence | None = None


class Write(_Operation, frozen=True):
    """Write a piece of an attempt's output. See `redirects.open_for`."""

    path: bytes
    offset: int
    data: bytes
    umask: int
    redirect: RedirectSpec = RedirectSpec()


class Append(_Operation, frozen=True):
    """Add a piece of an attempt's output to the end of a file. See `redirects.open_to_append`."""

    path: bytes
    data: bytes
    umask: int
    redirect: RedirectSpec


class LocatePart(_Operation, frozen=True):
    """Find one attempt's part of a `--stdout` or `--stderr` file. See `redirects.locate`."""

    path: bytes
    redirect: RedirectSpec


class RemoveArchives(_Operation, frozen=True):
    """Remove what earlier attempts wrote to these `--stdout` and `--stderr` files."""

    paths: list[bytes]
    archive: bytes


class TakeStamps(_Operation, frozen=True):
    """Stamp each path, to tell later whether it was written. See `freshness`."""

    paths: list[bytes]


class CheckFresh(_Operation, frozen=True):
    """Tell whether a path was written since `before`. Fails if there is nothing at the path."""

    path: bytes
    before: Stamp | None


class RemoveFolder(_Operation, frozen=True):
    """Remove a folder. With `and_parent`, remove its parent too if that is then empty."""

    path: bytes
    and_parent: bool


class Walk(_Operation, frozen=True):
    """List a path below `base`, and all in it. See `folders.walk`."""

    base: bytes
    path: bytes
    confined: bool
    keep_links: bool = False


class Measure(_Operation, frozen=True):
    """Find the size of each path and its count of entries. See `folders.size_of`."""

    base: bytes
    paths: list[bytes]
    confined: bool
    max_entries: int


class MakeFolders(_Operation, frozen=True):
    """Make folders in order, each with its mode. With a `base`, none may lead out of it."""

    paths: list[tuple[bytes, int]]
    base: bytes = b""


class MakeLinks(_Operation, frozen=True):
    """Make symbolic links, each given as its path and its target."""

    links: list[tuple[bytes, bytes]]


class SetModes(_Operation, frozen=True):
    """Give each path its mode."""

    paths: list[tuple[bytes, int]]


class Put(_Operation, frozen=True):
    """Write a piece of a file. The piece that has a `mode` is the last."""

    path: bytes
    offset: int
    data: bytes
    mode: int | None = None
    durable: bool = False
    mtime_ns: int | None = None
    fence: Fence | None = None


class CommitUpload(_Operation, frozen=True):
    """Merge an upload into `folder`. With a `subfolder`, replace just that one, as a whole."""

    upload: bytes
    folder: bytes
    subfolder: bytes | None


class KeepUpload(_Operation, frozen=True):
    """Rename an upload folder to `path`, in place of any folder that is there."""

    upload: bytes
    path: bytes
    mode: int


class MakeWorkdir(_Operation, frozen=True):
    """Make an account's own workdir, with no sandboxes in it.

    The result's `data` is the path of the folder for its sandboxes.
    """

    parent: str
    cluster: str
    name: str


class CreateProbe(_Operation, frozen=True):
    """Create a probe of a folder or, if it is yet to be made, of the nearest one above it."""

    id: int
    folder: bytes
    with_token: bool


class RemoveProbe(_Operation, frozen=True):
    """Remove the token file of a probe, if it has one."""

    probe: Probe


class OnSnapshot(_Operation, frozen=True):
    """Take, use or free a snapshot. See `snapshots.operations`."""

    request: snapshots.Request


class Result(_Operation, frozen=True):
    """The result of an operation. If it failed, `errno` is not 0, and `data` may be the path."""

    errno: int = 0
    data: bytes = b""
    probe: Probe | None = None
    found: list[FileInfo] = []
    sizes: list[int] = []
    counts: list[int] = []
    part: Part | None = None
    stamps: list[Stamp | None] = []
    fresh: bool = False
    reply: snapshots.Reply | None = None


_LogOperation = Read | Write | Append | LocatePart | RemoveArchives
_OutputOperation = TakeStamps | CheckFresh | CommitUpload | KeepUpload
_StagingOperation = (
    Walk | Measure | MakeFolders | MakeLinks | SetModes | Put | MakeWorkdir | _OutputOperation
)
_FolderOperation = CheckFolder | Ping | RemoveFolder | CreateProbe | RemoveProbe
Operation = _FolderOperation | _LogOperation | _StagingOperation | OnSnapshot


def paths_of(operation: Operation) -> tuple[bytes, ...]:
    """The paths that an operation starts from: at least one."""
    match operation:
        case RemoveArchives(paths) | TakeStamps(paths):
            found = paths
        case MakeFolders(with_modes) | SetModes(with_modes):
            found = [path for path, _ in with_modes]
        case MakeLinks(links):
            found = [path for path, _ in links]
        case Walk(base, path):
            found = [os.path.join(base, path)]
        case Measure(base, paths):
            found = [os.path.join(base, path) for path in paths]
        case CommitUpload(upload) | KeepUpload(upload):
            found = [upload]
        case OnSnapshot(request):
            found = [snapshots.root_of(request)]
        case MakeWorkdir(parent):
            found = [os.fsencode(parent)]
        case CreateProbe(_, folder) | RemoveProbe(Probe(_, folder)):
            found = [folder]
        case CheckFolder() | Ping() | RemoveFolder() | CheckFresh():
            found = [operation.path]
        case Read() | Write() | Append() | LocatePart() | Put():
            found = [operation.path]
    return tuple(found) or (b"/",)


def run(operation: Operation) -> Result:
    """Run an operation in this process. An `OSError` is returned in the result."""
    if _looks_for_files(operation):
        nfs.revalidate(paths_of(operation))
    try:
        return _run(operation)
    except OSError as error:
        return Result(errno=error.errno or 1, data=os.fsencode(error.filename or ""))


def _looks_for_files(operation: Operation) -> bool:
    """Whether an operation must find what another machine may have just written."""
    match operation:
        case CheckFolder() | CreateProbe() | OnSnapshot() | LocatePart():
            return True
        case Walk() | Measure() | MakeFolders() | TakeStamps() | CheckFresh() | CommitUpload():
            return True
        case Read(_, offset):
            return offset <= 0
    return False


def _run(operation: Operation) -> Result:
    match operation:
        case CheckFolder(path, proof):
            os.stat(os.path.join(path, b"."))
            if proof and not probes.matches(path, proof):
                raise OSError(errno.EXDEV, "", path)
        case Ping(path):
            os.statvfs(path)
        case Read(path, offset, size):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    if operation.fence:
                        operation.fence.check(file.fileno(), path)
                    file.seek(offset if offset >= 0 else max(status.st_size + offset, 0))
                    return Result(data=file.read(size))
        case Write(path, offset, data, umask, redirect):
            with open(redirects.open_for(path, umask, redirect, offset), "wb") as log:
                log.write(data)
        case Append(path, data, umask, redirect):
            with open(redirects.open_to_append(path, umask, redirect), "wb") as log:
                log.write(data)
        case LocatePart(path, redirect):
            return Result(part=redirects.locate(path, redirect))
        case RemoveArchives(paths, archive):
            for path in paths:
                redirects.remove_archive(path, archive)
        case RemoveFolder(path, and_parent):
            folders.remove(path)
            if and_parent:
                with suppress(OSError):
                    os.rmdir(os.path.dirname(path))
        case CreateProbe(id, folder, with_token):
            folder = next(path for path in folders.with_ancestors(folder) if os.path.isdir(path))
            return Result(probe=Probe(id, folder, probes.create(folder, with_token)))
        case RemoveProbe(probe):
            probes.remove(probe.folder, probe.proof)
        case OnSnapshot(request):
            return Result(reply=snapshots.run(request))
        case _:
            return _run_staging(operation)
    return Result()


def _run_staging(operation: _StagingOperation) -> Result:
    match operation:
        case Walk():
            return Result(found=_walk(operation))
        case Measure(base, paths, confined, max_entries):
            measures = [folders.size_of(base, path, confined, max_entries) for path in paths]
            return Result(sizes=[size for size, _ in measures], counts=[n for _, n in measures])
        case MakeFolders(paths, base):
            for path, mode in paths:
                if base:
                    os.stat(base)
                    folders.check_inside(base, path)
                folders.make(path, mode)
        case MakeLinks(links):
            for path, target in links:
                folders.link(path, target)
        case SetModes(paths):
            for path, mode in paths:
                os.chmod(path, mode)
        case Put(path, offset, data, mode, durable, mtime_ns):
            with fences.within(operation.fence, path) as checked:
                folders.put(checked, offset, data, mode, durable)
            if mode is not None and mtime_ns is not None:
                os.utime(path, ns=(mtime_ns, mtime_ns))
        case CommitUpload(upload, folder, subfolder):
            os.stat(upload)
            if subfolder:
                folders.replace_folder(
                    os.path.join(upload, subfolder), os.path.join(folder, subfolder)
                )
            else:
                folders.merge(upload, folder)
        case KeepUpload(upload, path, mode):
            folders.make(os.path.dirname(path), mode)
            folders.replace_folder(upload, path)
            os.chmod(path, mode)
        case TakeStamps(paths):
            return Result(stamps=[freshness.stamp_of(path) for path in paths])
        case CheckFresh(path, before):
            return Result(fresh=freshness.is_fresh(path, before))
        case MakeWorkdir(parent, cluster, name):
            try:
                workdir = os.fsencode(make_workdir(parent, cluster, name))
            except BadInputError:
                raise OSError(errno.EACCES, "", parent) from None
            sandboxes = os.path.join(workdir, b"sandboxes")
            folders.remove(sandboxes)
            return Result(data=sandboxes)
    return Result()


def _walk(walk: Walk) -> list[FileInfo]:
    """NFS may give a file's old size and times, by which an old copy would pass for it."""
    found = [*folders.walk(walk.base, walk.path, walk.confined, walk.keep_links)]
    revalidator = nfs.Revalidator()
    revalidator.revalidate(os.path.join(walk.base, each.path) for each in found if not each.link)
    if revalidator.has_met_nfs:
        return [*folders.walk(walk.base, walk.path, walk.confined, walk.keep_links)]
    return found
