"""The bodies of the HTTP API's requests. Durations are seconds, and sizes are bytes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from headway.model import limits
from headway.model.files import FolderProof
from headway.model.jobs import (
    EndWarning,
    Positive,
    Priority,
    SchedulingOptions,
    Seconds,
    State,
    TimeLimit,
)
from headway.model.revisions import Revision
from headway.model.sites import Site
from headway.model.snapshots import MAX_PATHS_LISTED
from headway.model.steps import Terminal

API = "/api/v1"

Moment = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_LENGTH)]
Names = Annotated[list[str], Meta(max_length=limits.MAX_NODES)]
GpuModels = Annotated[list[Name], Meta(max_length=limits.MAX_GPU_MODELS)]
Nodes = Annotated[int, Meta(ge=1, le=limits.MAX_NODES)]
Quantity = Annotated[float, Meta(ge=0, le=limits.MAX_NUMBER)]
Port = Annotated[int, Meta(ge=0, le=65_535)]
LongPoll = Annotated[float, Meta(ge=0, le=60)]
Key = Annotated[str, Meta(max_length=100)]
PAYLOAD_ID = "^[0-9a-f]{32}$"
PayloadId = Annotated[str, Meta(pattern=PAYLOAD_ID)]
JobReferences = Annotated[
    list[Positive | Literal["last"]], Meta(max_length=limits.MAX_DEPENDENCIES)
]
VaryingNeed = Literal["cpus", "memory", "gpus", "gpu_memory", "time"]
TaskReference = Annotated[str, Meta(pattern=r"^(last|[0-9]{1,16}\.[0-9]{1,16}|last\.[0-9]{1,16})$")]
"""`last`, or one task of a job, as in `8.3`."""
Dependencies = Annotated[list[Positive | TaskReference], Meta(max_length=limits.MAX_DEPENDENCIES)]


class Body(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Binary(Body, frozen=True):
    """Bytes that are not UTF-8, and so cannot be a JSON string."""

    base64: bytes


Text = str | Binary
Paths = Annotated[list[Text], Meta(max_length=limits.MAX_DECLARED_FILES)]


def to_text(raw: bytes) -> Text:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Binary(raw)


def to_bytes(text: Text) -> bytes:
    return text.encode() if isinstance(text, str) else text.base64


class Checkout(Body, frozen=True):
    """A work tree's commit, and its `--git-dir` and `--git-common-dir` as full paths."""

    commit: Annotated[str, Meta(pattern="^[0-9a-f]{40,64}$")]
    git_dir: Text
    common_dir: Text


class SnapshotRequest(Body, frozen=True):
    """The snapshot of an earlier `job`, or a new one of the folder `root`, which holds `cwd`.

    A new one has these `paths`, relative to `root`, or without them all that the folder has.
    With a `checkout`, git commands in its tasks see that commit.
    """

    job: Positive | None = None
    root: Text | None = None
    paths: Annotated[list[Text], Meta(max_length=MAX_PATHS_LISTED)] | None = None
    checkout: Checkout | None = None


class Submission(SchedulingOptions, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A job. A sweep has either `array`, or `columns` and `rows`, and may have a `grid`.

    A `grid` gives a task for each combination of its values, and of those with a row or an index.
    `per_task` has the needs that differ between tasks, as text with placeholders, such as `{gb}G`.
    With `cwd_stated` false, `cwd` must exist on the server's host, and with a `cwd_proof` it must
    be the folder that the caller sees. `rooted` is `ROOT:PATH`, for a command that runs there;
    `cwd` is then only where its outputs and logs go.
    `env` is the command's whole environment, and placeholders are filled in those of its variables
    that `env_stated` names. Words in `literal` are text, even in braces.
    With `shell` and `scripts`, each task runs its row's first value as a script, and `argv` is
    only what listings show.
    Sending the same `key` again returns the first job instead of making a second, so a submission
    whose answer was lost can safely be repeated.
    Standard input is the file `stdin`, or `stdin_data`, or with `console` or `terminal` a step.
    With `attached`, its logs are not cut while the caller holds the job's `attachment`.
    A `script` is run in place of `argv[0]`, and a `prologue` is `sh` code that runs before either.
    A `payload` has been uploaded, and has the function that the tasks call.
    """

    argv: Annotated[list[Text], Meta(min_length=1)]
    cwd: Text
    cwd_stated: bool = True
    cwd_proof: FolderProof | None = None
    git: Revision | None = None
    sandbox: bool = False
    snapshot: SnapshotRequest | None = None
    env: dict[str, Text] = {}
    env_stated: list[str] = []
    literal: list[Name] = []
    shell: bool = False
    scripts: bool = False
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    name: Name | None = None
    array: str | None = None
    columns: list[str] | None = None
    rows: Annotated[Sequence[list[Text]], Meta(max_length=limits.MAX_SWEEP_ROWS)] | None = None
    grid: dict[Name, list[Text]] = {}
    per_task: dict[VaryingNeed, Name] = {}
    cpus: Positive | None = None
    memory: Positive | None = None
    gpus: Quantity | None = None
    gpu_memory: Positive | None = None
    gpu_model: GpuModels = []
    resources: dict[str, Positive] = {}
    nodes: Nodes | None = None
    on: Names = []
    prefer: Names = []
    after: Dependencies = []
    after_any: Dependencies = []
    after_failure: Dependencies = []
    after_start: Dependencies = []
    after_each: JobReferences = []
    not_before: Moment | None = None
    deadline: Moment | None = None
    now: bool = False
    booking: str | None = None
    stdin: Text | None = None
    stdin_data: bytes | None = None
    console: bool = False
    terminal: Terminal | None = None
    stdout: Text | None = None
    stderr: Text | None = None
    inputs: Paths = []
    outputs: Paths = []
    rooted: Text | None = None
    key: Key | None = None
    attached: bool = False
    script: Text | None = None
    prologue: Text | None = None
    payload: PayloadId | None = None
    placeholders: bool = True
    append: bool | None = None
    end_leftovers: bool = False
    explain_end: bool = False
    first_node_only: bool = False
    warning: EndWarning | None = None
    annotations: dict[Name, str] = {}
    held: bool = False
    exclusive: bool = False
    not_on: Names = []
    singleton: bool = False
    numbered: bool = False
    api_access: bool = False

    @property
    def is_sweep(self) -> bool:
        return self.array is not None or self.columns is not None or bool(self.grid)


class Rerun(Body, frozen=True):
    """How a new job differs from the one that it repeats.

    The fields of a `Submission` that `without` names get their defaults, and then those in
    `changes` are set. A mapping, such as `env` or `grid`, is added to what was there.
    With `clean_env`, the variables that the old job inherited are dropped.
    Sending the same `key` again returns the first new job.
    """

    changes: dict[str, Any] = {}
    without: list[str] = []
    clean_env: bool = False
    key: Key | None = None


class BookingRequest(Body, frozen=True):
    """Needs are for each node. It has either an `end` or a `duration`.

    With no `start`, it is booked from the earliest time that can be promised. Sending the same
    `key` again returns the first booking. Workers that share the folder `cwd` are preferred.
    With GPUs, the `cpus` and `memory` that are left out are up to those GPUs' share of the worker.
    `gpu_ids` fixes the GPUs, on the one worker that `on` names.
    """

    start: Moment | None = None
    end: Moment | None = None
    duration: TimeLimit | None = None
    cpus: Positive | None = None
    memory: Positive | None = None
    gpus: Quantity | None = None
    gpu_memory: Positive | None = None
    gpu_model: GpuModels = []
    gpu_ids: Names = []
    resources: dict[str, Positive] = {}
    nodes: Nodes = 1
    on: Names = []
    prefer: Names = []
    name: Name | None = None
    cwd: Text | None = None
    force: bool = False
    key: Key | None = None


class Extension(Body, frozen=True):
    """Sending the same `key` twice in a row extends a booking once."""

    by: TimeLimit
    force: bool = False
    key: Key | None = None


class Rebooking(Body, frozen=True):
    """New times or a new place for a booking. What is left out stays as it is.

    A new `start` alone keeps the length. Once it has begun, only its `end` or its `duration` can
    change. Sending the same `key` twice in a row changes it once.
    """

    start: Moment | None = None
    earliest: bool = False
    end: Moment | None = None
    duration: TimeLimit | None = None
    on: Names = []
    gpu_ids: Names = []
    force: bool = False
    key: Key | None = None


class NewTerms(Body, frozen=True):
    """Terms to change. Those that are left out stay as they are."""

    time: TimeLimit | None = None
    memory: Positive | None = None
    priority: Priority | None = None
    max_parallel: Positive | None = None
    gpu_memory: Positive | None = None
    max_memory: Positive | None = None
    force: bool = False


class RetryTerms(NewTerms, frozen=True):
    """With `cancelled`, tasks that a user cancelled run again too."""

    cancelled: bool = False


class JobFilter(Body, frozen=True):
    """The jobs that meet all that is given.

    Each of `jobs` is a job, a range such as `10-20`, or tasks as in `7.3` and `7.3-9`.
    `name` may be a pattern, with `*`, `?` and `[a-z]`. `mine` stands for the caller as `user`.
    """

    jobs: Annotated[list[str], Meta(max_length=limits.MAX_JOBS_CANCELLED)] | None = None
    name: Name | None = None
    state: State | None = None
    user: Name | None = None
    mine: bool = False

    @property
    def narrows(self) -> bool:
        """Whether it has any condition other than `jobs`."""
        return bool(self.name or self.state or self.user or self.mine)


class Watch(Body, frozen=True):
    """Jobs to wait for, until one of them has ended or the timeout has passed."""

    jobs: Annotated[JobReferences, Meta(min_length=1)]
    timeout: LongPoll = 30.0


class Pruning(Body, frozen=True):
    older_than: Seconds


class Stopping(Body, frozen=True):
    force: bool = False


class ClusterRequest(Body, frozen=True):
    """A port of 0 is any free one. One that is left out is the last one used, or a default."""

    host: Annotated[str, Meta(min_length=1, max_length=253)]
    port: Port | None = None
    api_port: Port | None = None


class PageRequest(Body, frozen=True):
    """A port of 0 is any free one. Without one it is the usual one, if that is free."""

    port: Port | None = None


class Disbanding(Stopping, frozen=True):
    """The answer comes when the cluster has stopped, or when the timeout has passed."""

    timeout: LongPoll = 30.0


class NewTicket(Body, frozen=True):
    """`note` is for the list of tickets, such as the machine that this one is for."""

    note: Annotated[str, Meta(max_length=limits.MAX_NAME_LENGTH)] = ""


class Target(Body, frozen=True):
    size: Annotated[int, Meta(ge=0, le=limits.MAX_NODES)]


class SiteFile(Body, frozen=True):
    """`host` is where pilots reach the server, if a cluster has to be started for them."""

    sites: Annotated[list[Site], Meta(min_length=1, max_length=1000)]
    host: Annotated[str, Meta(min_length=1, max_length=253)] | None = None


class SiteCheck(Body, frozen=True):
    """The pilot is asked whether it shares `cwd`."""

    credential: Name | None = None
    cwd: Text | None = None
    host: Name | None = None


class NewUser(Body, frozen=True):
    """`account` is the Unix account, if that is not the same as the name.

    A user who is `read_only` sees what every user sees, changes nothing and runs nothing.
    The tasks of one with `shared_account` run under their worker's account.
    """

    name: Name
    account: Name | None = None
    read_only: bool = False
    shared_account: bool = False


class UserChange(Body, frozen=True):
    """With `shared_account`, the user's tasks run under their worker's account."""

    shared_account: bool


class NewLimits(Body, frozen=True):
    """Limits on bookings, for one user or, without a `user`, for each who has none of their own.

    Those that are left out stay as they are, and null lifts one.
    """

    user: Name | None = None
    ahead: Seconds | UnsetType | None = UNSET
    cpu_time: Quantity | UnsetType | None = UNSET
    gpu_time: Quantity | UnsetType | None = UNSET
