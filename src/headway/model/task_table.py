"""What the server answers about all of a job's tasks together: their table, and warnings."""

from typing import Any

from msgspec import Struct

from headway.model.jobs import Failure, State
from headway.model.measurements import UNKNOWN, Figures


class TaskRow(Struct, frozen=True, array_like=True, gc=False):
    """What the table shows of a `TaskInfo`, as an array. Times are seconds since 1970."""

    index: int
    state: State
    attempts: int = 0
    worker: str | None = None
    gpus: tuple[str, ...] = ()
    gpu_share: float | None = None
    started: float | None = None
    elapsed: float | None = None
    use: Figures = UNKNOWN
    """What it uses now or, once it has ended, its mean use and its peaks of memory."""
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None
    message: str | None = None
    result: dict[str, Any] | None = None
    scripts: dict[str, str] | None = None
    """Left out unless a script has changed under the job."""


class TablePage(Struct, frozen=True):
    """`values` has a list for each name, with an item for each row."""

    rows: list[TaskRow]
    values: dict[str, list[str]]
    used: list[str]
    """The names of the values that the command line, its variables or its grid has."""


class ScriptVersion(Struct, frozen=True):
    """`digest` is the start of the script's SHA-256. So many `tasks` had it, with these indexes."""

    digest: str
    tasks: int
    indexes: str


class ChangedScript(Struct, frozen=True):
    """A script of which a job's tasks had several `versions`. The `first` are listed, in order."""

    name: str
    versions: int
    first: list[ScriptVersion]


class BadResults(Struct, frozen=True):
    """So many `tasks` wrote a result that cannot be used. The other fields are of the first."""

    tasks: int
    index: int
    values: dict[str, str]
    problem: str


class JobWarnings(Struct, frozen=True):
    """Reasons to doubt a job's results. Only the latest attempt of each task counts."""

    changed_scripts: list[ChangedScript] = []
    bad_results: BadResults | None = None
    snapshot_notes: list[str] = []
    """What any attempt with a snapshot has said of files that it was kept from replacing."""
