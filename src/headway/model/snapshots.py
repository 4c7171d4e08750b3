"""How a job refers to the frozen files of its folder."""

from collections import Counter
from collections.abc import Iterable
from posixpath import join

from msgspec import Struct

from headway.model.text import readable
from headway.model.units import format_size

MAX_BYTES = 500 << 20
MAX_FILES = 50_000
MAX_PATHS_LISTED = 200_000
"""More than `MAX_FILES`, since git also lists the files of an environment, which are not frozen."""

TREE_VARIABLE = b"HEADWAY_SNAPSHOT"
ROOT_VARIABLE = b"HEADWAY_SNAPSHOT_OF"
"""In a task, these name the frozen copy, and the folder of which it is one."""

LEVELS_ABOVE = 2
"""A task can reach so many folders above the frozen one by `..`."""

NOTE_PREFIX = "Snapshot: "
"""In an attempt's message, this begins what is said of files that were kept from being replaced."""

_LARGEST_NAMED = 5


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """The files of `root` as they were. `id` is the digest of their manifest."""

    id: str
    root: bytes
    subfolder: bytes
    """The job's folder, relative to `root`."""
    home: bytes
    """The hidden folder, in `root`, that has the stored files and the trees in which tasks run."""
    tail: bytes
    """The last `LEVELS_ABOVE` names in the real path of `root`."""
    files: int
    size: int
    submitted_ns: int
    """When the job was submitted, by the clock of the folder's file system."""
    after: tuple[tuple[int, int, int], ...] = ()
    """The jobs that it waits for, as the arguments of ranges.

    What those write takes the place of any frozen copy.
    """

    @property
    def objects(self) -> bytes:
        """The folder that has each stored file, and each manifest, under its digest."""
        return join(self.home, b"objects")

    @property
    def export(self) -> bytes:
        """The folder that has only this snapshot's objects, for workers that must fetch them."""
        return join(self.home, b"exports", self.id.encode())


def too_many(root: bytes, paths: Iterable[bytes], in_git: bool) -> str:
    """The refusal of a folder for the number of its files, of which these have been seen."""
    counts = Counter(map(_top_of, paths)).most_common(_LARGEST_NAMED)
    fullest = ", ".join(readable(name) for name, _ in counts)
    return (
        f"{readable(root)} has more than {MAX_FILES:,} files to freeze, which is the limit of "
        f"--snapshot. Most are in {fullest}. {_remedy(in_git)}"
    )


def too_large(root: bytes, sizes: dict[bytes, int], in_git: bool) -> str:
    """The refusal of a folder for the size of its files."""
    totals: Counter[bytes] = Counter()
    for path, size in sizes.items():
        totals[_top_of(path)] += size
    largest = dict(totals.most_common(1)) | dict(Counter(sizes).most_common(_LARGEST_NAMED))
    named = ", ".join(f"{readable(path)} ({format_size(size)})" for path, size in largest.items())
    return (
        f"{readable(root)} has {format_size(totals.total())} to freeze, and the limit of "
        f"--snapshot is {format_size(MAX_BYTES)}. The largest are {named}. {_remedy(in_git)}"
    )


def _top_of(path: bytes) -> bytes:
    name, slash, _ = path.partition(b"/")
    return name + slash


def _remedy(in_git: bool) -> str:
    remedy = "Name data and results in .gitignore, and `git rm --cached` any that git tracks."
    if not in_git:
        remedy = "Run `git init` there, and name data and results in .gitignore."
    return f"{remedy} Tasks still find what git ignores."
