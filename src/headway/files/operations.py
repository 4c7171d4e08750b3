"""What Headway does to users' files. With `--run-as-user`, a deputy does it under their account.

Every path that a user has named must go through here.
"""

import errno
import os
import stat
from contextlib import suppress

from msgspec import Struct

from headway.files import folders, freshness, probes, redirects
from headway.files.folders import FileInfo
from headway.files.locations import make_workdir
from headway.files.redirects import Part, RedirectSpec
from headway.model.errors import BadInputError
from headway.model.files import FolderProof, Stamp
from headway.model.messages import Probe


class _Operation(Struct, frozen=True, array_like=True, tag=True):
    pass


class CheckFolder(_Operation, frozen=True):
    """With a `proof` that does not hold, it fails with EXDEV."""

    path: bytes
    proof: FolderProof | None = None


class Read(_Operation, frozen=True):
    """An offset that is negative counts from the end. Only a regular file has anything to read."""

    path: bytes
    offset: int
    size: int


class Write(_Operation, frozen=True):
    """A piece of an attempt's output. See `redirects.open_for`."""

    path: bytes
    offset: int
    data: bytes
    umask: int
    turn: RedirectSpec = RedirectSpec()


class LocatePart(_Operation, frozen=True):
    path: bytes
    turn: RedirectSpec


class RemoveArchives(_Operation, frozen=True):
    """What earlier attempts wrote to these files."""

    paths: list[bytes]
    archive: bytes


class TakeStamps(_Operation, frozen=True):
    paths: list[bytes]


class CheckFresh(_Operation, frozen=True):
    """It fails if there is nothing at the path."""

    path: bytes
    before: Stamp | None


class RemoveFolder(_Operation, frozen=True):
    """With `and_parent`, the one above it goes too if that is then empty."""

    path: bytes
    and_parent: bool


class Walk(_Operation, frozen=True):
    base: bytes
    path: bytes
    confined: bool
    keep_links: bool = False


class Measure(_Operation, frozen=True):
    """The size of each path and its count of entries, as `folders.size_of` gives them."""

    base: bytes
    paths: list[bytes]
    confined: bool
    most: int


class MakeFolders(_Operation, frozen=True):
    """Each with its mode, in turn. With a `base`, none may lead out of that."""

    paths: list[tuple[bytes, int]]
    base: bytes = b""


class MakeLinks(_Operation, frozen=True):
    """Each path, and what it is to name."""

    links: list[tuple[bytes, bytes]]


class SetModes(_Operation, frozen=True):
    paths: list[tuple[bytes, int]]


class Put(_Operation, frozen=True):
    """The piece that has a `mode` is the last."""

    path: bytes
    offset: int
    data: bytes
    mode: int | None = None
    durable: bool = False
    written: int | None = None


class CommitUpload(_Operation, frozen=True):
    """Move what is in a parcel into its folder: all of it, or, in place of the old, one `whole`."""

    upload: bytes
    folder: bytes
    whole: bytes | None


class KeepUpload(_Operation, frozen=True):
    """Make a whole parcel the folder at this path, in place of any that is there."""

    upload: bytes
    path: bytes
    mode: int


class MakeWorkdir(_Operation, frozen=True):
    """An account's own, and empty. Its path is the answer's data."""

    parent: str
    cluster: str
    name: str


class CreateProbe(_Operation, frozen=True):
    """A folder that is yet to be made is judged by the nearest one above it."""

    id: int
    folder: bytes
    with_token: bool


class RemoveProbe(_Operation, frozen=True):
    probe: Probe


class Result(_Operation, frozen=True):
    """What came of an errand. `errno` is not 0 if it failed, and `data` may then be a path."""

    errno: int = 0
    data: bytes = b""
    probe: Probe | None = None
    found: list[FileInfo] = []
    sizes: list[int] = []
    counts: list[int] = []
    part: Part | None = None
    stamps: list[Stamp | None] = []
    fresh: bool = False


_OfLogs = Read | Write | LocatePart | RemoveArchives
_OfOutputs = TakeStamps | CheckFresh | CommitUpload | KeepUpload
_OfStaging = Walk | Measure | MakeFolders | MakeLinks | SetModes | Put | MakeWorkdir | _OfOutputs
Operation = CheckFolder | RemoveFolder | CreateProbe | RemoveProbe | _OfLogs | _OfStaging


def run(operation: Operation) -> Result:
    try:
        return _run(operation)
    except OSError as error:
        return Result(error.errno or 1, os.fsencode(error.filename or ""))


def _run(operation: Operation) -> Result:
    match operation:
        case CheckFolder(path, evidence):
            os.stat(os.path.join(path, b"."))
            if evidence and not probes.matches(path, evidence):
                raise OSError(errno.EXDEV, "", path)
        case Read(path, offset, size):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                with open(path, "rb") as file:
                    file.seek(offset if offset >= 0 else max(status.st_size + offset, 0))
                    return Result(data=file.read(size))
        case Write(path, offset, data, umask, turn):
            with open(redirects.open_for(path, umask, turn, offset), "wb") as log:
                log.write(data)
        case LocatePart(path, turn):
            return Result(part=redirects.locate(path, turn))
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
        case _:
            return _stage(operation)
    return Result()


def _stage(operation: _OfStaging) -> Result:
    match operation:
        case Walk(base, path, confined, keep_links):
            return Result(found=[*folders.walk(base, path, confined, keep_links)])
        case Measure(base, paths, confined, most):
            measures = [folders.size_of(base, path, confined, most) for path in paths]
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
        case Put(path, offset, data, mode, durable, written):
            folders.put(path, offset, data, mode, durable)
            if mode is not None and written is not None:
                os.utime(path, ns=(written, written))
        case CommitUpload(upload, folder, whole):
            os.stat(upload)
            if whole:
                folders.replace_folder(os.path.join(upload, whole), os.path.join(folder, whole))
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
            folders.remove(sandboxes := os.path.join(workdir, b"sandboxes"))
            return Result(data=sandboxes)
    return Result()
