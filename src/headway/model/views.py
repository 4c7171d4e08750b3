"""What the HTTP API answers, which is also what `--json` prints and the Python client returns."""

from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from msgspec import Struct

from headway.model.jobs import (
    BookingState,
    EndWarning,
    Failure,
    Promise,
    SchedulingOptions,
    State,
    TaskDependency,
)
from headway.model.limits import LAST_SECOND
from headway.model.revisions import Revision
from headway.model.sentences import Sentence
from headway.model.sites import PilotState, SiteState
from headway.model.users import Allowance
from headway.model.workers import WorkerState


def instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(min(seconds, LAST_SECOND), UTC)


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else instant(seconds)


class Problem(Struct, frozen=True):
    """The body of every error. A refusal has the `earliest` time that would work, if any would.

    One from the scheduler has a stable `code`, and its message in `parts` with its times as values.
    """

    kind: str
    message: str
    earliest: datetime | None = None
    code: str | None = None
    parts: Sentence | None = None


class Receipt(Struct, frozen=True):
    """A request was stored. `tasks` counts those that it made or changed.

    `timed_warnings` repeats those of the warnings that name a time, in parts.
    """

    id: int
    tasks: int
    warnings: list[str]
    timed_warnings: list[Sentence] = []


class Cancelled(Struct, frozen=True):
    """What a request to cancel several jobs did to each."""

    jobs: list[Receipt]
    warnings: list[str]


class Reason(Struct, frozen=True):
    """Why something waits. `expected_start` is null where it is not known.

    `reason_code` is stable. `reason_parts` is the same sentence, with its times as values.
    """

    reason: str
    expected_start: datetime | None
    reason_code: str
    reason_parts: Sentence


class DryRun(Reason, frozen=True):
    """What a submission would do. `commands` has those of its first tasks."""

    tasks: int
    commands: list[list[str]]
    warnings: list[str]
    timed_warnings: list[Sentence] = []


class JobInfo(Struct, frozen=True):
    id: int
    name: str
    user: str
    state: State
    promise: Promise | None
    tasks: int
    counts: dict[State, int]
    command: str
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    annotations: dict[str, str] = {}


class FiguresInfo(Struct, frozen=True):
    """`cpus` and `gpus` say how many are kept busy. Memory is in bytes. Null is not known."""

    cpus: float | None = None
    memory: int | None = None
    gpus: float | None = None
    gpu_memory: int | None = None


class UseInfo(Struct, frozen=True):
    """What a task uses on one node. Of several, `peak` is the highest and the rest the average."""

    now: FiguresInfo = FiguresInfo()
    mean: FiguresInfo = FiguresInfo()
    peak: FiguresInfo = FiguresInfo()


class TaskInfo(Struct, frozen=True):
    """A task, with its latest attempt unless it is waiting for another."""

    index: int
    state: State
    attempts: int = 0
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None
    message: str | None = None
    peak_memory: int | None = None
    worker: str | None = None
    gpus: tuple[str, ...] = ()
    started: datetime | None = None
    ended: datetime | None = None
    gpu_share: float | None = None
    """How much it has of each of its `gpus`: 1, or less for a part."""
    use: UseInfo = UseInfo()
    number: int | None = None
    """Its own job number, if its job is `numbered`."""
    values: dict[str, str] = {}
    """Its row of a sweep. Other users than its owner see only those in its command line."""
    result: dict[str, Any] | None = None
    scripts: dict[str, str] = {}


class AttemptInfo(Struct, frozen=True):
    """One run of a task, with the needs and the limits that it had, and why it was `placed` so."""

    attempt: int
    worker: str
    cpus: int
    memory: int | None
    gpus: tuple[str, ...]
    resources: dict[str, int]
    time: float | None
    started: datetime | None
    ended: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None
    message: str | None = None
    peak_memory: int | None = None
    placed: str = ""
    checkpointed: bool = False
    partial_outputs: str | None = None
    """The folder that has what it wrote in a sandbox, if it did not succeed."""
    gpu_share: float | None = None
    gpu_memory: int | None = None
    """While it runs, the memory that its share of a GPU comes to."""
    use: UseInfo = UseInfo()
    result: dict[str, Any] | None = None
    """What it wrote to `$HEADWAY_RESULT`, for those who may read its logs."""
    scripts: dict[str, str] = {}
    """Once it has ended, the start of the SHA-256 that each of its scripts had as it started."""


class TaskDetails(TaskInfo, frozen=True, kw_only=True):
    job: int
    argv: list[str]
    history: list[AttemptInfo]
    stderr_tail: str
    checkpoint_dir: str | None
    partial_outputs: str | None


class StoryLine(Struct, frozen=True):
    at: datetime | None
    text: str
    code: str | None = None


class SnapshotInfo(Struct, frozen=True):
    """A job's frozen copy of `folder`. Jobs with the same `id` have the same files."""

    id: str
    folder: str
    files: int
    size: int


class JobDetails(SchedulingOptions, frozen=True):
    """All that `JobInfo` has, and more. `failures` has the first few failed tasks.

    Of a job of one task, `checkpoint_dir` and `partial_outputs` are that task's. Of a sweep, the
    first has a folder for each index. `attempt` is the latest of a job of one task, and `use` is
    that attempt's, or what is typical of a sweep's.
    """

    id: int
    name: str
    user: str
    state: State
    promise: Promise | None
    tasks: int
    counts: dict[State, int]
    command: str
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    cwd: str
    git: Revision | None
    snapshot: SnapshotInfo | None
    indexes: str
    cpus: int
    memory: int | None
    gpus: int | float
    """0 for a part that is asked for by `gpu_memory` alone."""
    gpu_memory: int | None
    gpu_model: tuple[str, ...]
    varies: dict[str, tuple[int | float, int | float | None]]
    """The least and the most of each need in which its tasks differ, with None for no limit.

    The field of that name then has the most.
    """
    resources: dict[str, int]
    nodes: int
    on: tuple[str, ...]
    prefer: tuple[str, ...]
    sandbox: bool
    inputs: list[str]
    outputs: list[str]
    not_before: datetime | None
    deadline: datetime | None
    now: bool
    booking: str | None
    after: tuple[int, ...]
    after_any: tuple[int, ...]
    after_each: tuple[int, ...]
    after_failure: tuple[int, ...]
    after_start: tuple[int, ...]
    after_tasks: tuple[TaskDependency, ...]
    singleton: bool
    not_on: tuple[str, ...]
    exclusive: bool
    first_node_only: bool
    numbered: bool
    warning: EndWarning | None
    annotations: dict[str, str]
    reason: str
    reason_code: str
    reason_parts: Sentence
    story: list[StoryLine]
    failures: list[TaskDetails]
    attempt: AttemptInfo | None
    use: UseInfo
    checkpoint_dir: str | None
    partial_outputs: str | None


class SeatInfo(Struct, frozen=True):
    """What a booking has of one worker. `gpus` are ids for CUDA_VISIBLE_DEVICES."""

    name: str
    cpus: int
    memory: int | None
    gpus: tuple[str, ...]
    resources: dict[str, int]
    gpu_share: float = 1.0
    """How much of each of its GPUs."""


class MoveInfo(Struct, frozen=True):
    """A change of a booking's workers or GPUs: what it had of each that changed, and then got."""

    time: datetime
    reason: str
    reason_code: str
    before: list[SeatInfo]
    after: list[SeatInfo]


class BookingInfo(Struct, frozen=True):
    """`reason` says why its promise is at risk or was missed, or why it was released.

    While it is `provisional`, its workers and GPU ids may change. Its `extras` are what it holds
    without having asked, which may shrink. With `watched` false, it may be in use by hand
    although it has been idle since `idle_since`. If it stays idle, it ends at `release_at`.
    `moves` has the latest ten.
    """

    id: str
    name: str | None
    user: str
    start: datetime
    end: datetime
    state: BookingState
    promise: Promise | None
    reason: str | None
    reason_code: str | None
    workers: list[SeatInfo]
    moves: list[MoveInfo] = []
    provisional: bool = False
    extras: tuple[Literal["cpus", "memory"], ...] = ()
    idle_since: datetime | None = None
    watched: bool | None = None
    release_at: datetime | None = None
    warnings: list[str] = []
    timed_warnings: list[Sentence] = []


class PlanEntry(Struct, frozen=True):
    """What a job or a booking holds of a worker. An `end` of null is open."""

    kind: Literal["running", "paused", "planned", "booked"]
    job: int | None
    booking: str | None
    name: str | None
    user: str
    start: datetime
    end: datetime | None
    cpus: int
    memory: int
    gpus: tuple[str, ...]
    gpu_amount: int | float


class Free(Struct, frozen=True):
    """What is free from `start` until the next of these."""

    start: datetime
    cpus: int
    memory: int
    gpus: int | float


class WorkerPlan(Struct, frozen=True):
    name: str
    state: str
    cpus: int
    memory: int
    gpus: tuple[str, ...]
    entries: list[PlanEntry]
    free: list[Free]


class Plan(Struct, frozen=True):
    """The calendar from `now` on."""

    now: datetime
    workers: list[WorkerPlan]


class Pruned(Struct, frozen=True):
    jobs: int
    warnings: list[str] = []


class WorkerInfo(Struct, frozen=True):
    name: str
    state: str
    pid: int
    cpus: int
    memory: int
    gpus: tuple[str, ...]
    resources: dict[str, int]
    free: dict[str, int | float]
    version: str = ""
    gpu_errors: tuple[str, ...] = ()


class GpuHolderInfo(Struct, frozen=True):
    """A job or a booking, with its `share` of one GPU. A job may have that within a `booking`."""

    name: str
    user: str
    share: float
    booking: str | None


class GpuInfo(Struct, frozen=True):
    """`holder` is the first of its `holders` or, if it is `withheld`, a process outside Headway.

    `free` is the share that nothing holds. `busy` and `memory_used` are of the whole device.
    `unwatched` says why its processes are not known, so that use by hand would go unnoticed.
    """

    id: str
    state: Literal["free", "busy", "booked", "withheld"]
    holder: str | None
    holders: list[GpuHolderInfo] = []
    model: str | None = None
    memory: int | None = None
    free: float = 0.0
    busy: float | None = None
    memory_used: int | None = None
    unwatched: str | None = None


class MemberInfo(Struct, frozen=True):
    """A worker on the roster. `until` ends its lifetime, and `version` is its release of Headway.

    Its `id` is new at each start, unless the new process adopts the old one's tasks.
    One that is `lost` offers nothing, and has been out of contact from `lost_since`.
    `gpu_errors` say why it does not offer GPUs that its machine may have.
    With `rocm`, its GPUs are AMD's.
    """

    name: str
    id: str
    state: WorkerState
    host: str
    pid: int
    cpus: int
    memory: int
    gpus: list[GpuInfo]
    resources: dict[str, int]
    free: dict[str, int | float]
    running: int
    labels: tuple[str, ...]
    rack: str | None
    priority: int
    until: datetime | None
    set_aside_until: datetime | None
    run_as_user: bool
    roots: dict[str, str]
    bytes_fetched: int
    drained: bool = False
    lost_since: datetime | None = None
    version: str = ""
    use: FiguresInfo = FiguresInfo()
    """What its tasks use now, together."""
    gpu_errors: tuple[str, ...] = ()
    rocm: bool = False


class RosterInfo(Struct, frozen=True):
    """The whole roster at one moment. `quorum` is three quarters of the target, and at least 1."""

    epoch: int
    version: int
    target: int
    quorum: int
    workers: list[MemberInfo]
    warnings: list[str] = []

    @property
    def present(self) -> list[MemberInfo]:
        """The workers that are not lost."""
        return [worker for worker in self.workers if worker.state is not WorkerState.LOST]

    @property
    def ready(self) -> int:
        return sum(worker.state is WorkerState.READY for worker in self.workers)


ClusterState = Literal["starting", "running", "stopping", "stopped"]


class ClusterInfo(Struct, frozen=True):
    """`pid` is the Dask scheduler's, and `problem` says why a cluster is `starting` for long."""

    state: ClusterState
    address: str | None = None
    url: str | None = None
    pid: int | None = None
    problem: str | None = None
    warnings: list[str] = []


class TicketInfo(Struct, frozen=True):
    """A ticket, with the pilot that it was made for, and the workers that are connected with it."""

    id: str
    made: datetime
    note: str
    pilot: int | None
    workers: list[str]


class CredentialInfo(Struct, frozen=True):
    """`user` is the only one whom it serves now, and `problem` says why it is skipped."""

    name: str
    pilots: int
    user: str | None
    expires: datetime | None
    problem: str | None


class SiteInfo(Struct, frozen=True):
    """`reason` is its latest trouble, and no pilot is tried that way before `retry_at`."""

    name: str
    kind: str
    state: SiteState
    reason: str | None
    reason_code: str | None
    retry_at: datetime | None
    pilots: dict[PilotState, int]
    max_pilots: int
    cpus: int | None
    memory: int | None
    gpus: int | None
    lifetime: float | None
    credential_policy: str
    credentials: list[CredentialInfo]


class Sites(Struct, frozen=True):
    sites: list[SiteInfo]
    warnings: list[str]


class PilotInfo(Struct, frozen=True):
    """`user` is the only one whom it serves, and `worker` is its name once it has joined."""

    id: int
    site: str
    state: PilotState
    credential: str | None
    batch_id: str | None
    reason: str
    reason_code: str
    user: str | None
    worker: str | None
    submitted: datetime | None
    ended: datetime | None
    story: list[StoryLine]
    warnings: list[str] = []


class UserInfo(Struct, frozen=True):
    """`limits` are those that hold for the user's bookings.

    The server has a key to the account of a user who is `authorized`. The tasks of one with
    `shared_account` run under their worker's account.
    """

    name: str
    account: str
    admin: bool
    read_only: bool
    added: datetime | None
    limits: Allowance
    authorized: bool
    shared_account: bool
    warnings: list[str] = []


class KeyOffer(Struct, frozen=True):
    """The parts of the line in `authorized_keys` that lets Headway use an account."""

    COMMENT_PREFIX: ClassVar[str] = "headway-"

    account: str
    server_account: str
    public_key: str
    command: str
    comment: str


class RevokedKey(Struct, frozen=True):
    """`comment` ends the line that is now of no use in `authorized_keys`."""

    comment: str
    warnings: list[str] = []


class Invitation(Struct, frozen=True):
    """The only time that a token is shown. `url` is null while there is no cluster."""

    name: str
    token: str
    url: str | None
    warnings: list[str] = []

    def __repr__(self) -> str:
        return f"Invitation(name={self.name!r})"


class PageAddress(Struct, frozen=True):
    """Where the web page is. The address holds a token."""

    url: str

    def __repr__(self) -> str:
        return "PageAddress()"


class UserUsage(Struct, frozen=True):
    """What a user's tasks held, and what their bookings did. A task in a booking is in both.

    In the `measured_gpu_seconds` among its `gpu_seconds`, tasks kept GPUs busy for
    `used_gpu_seconds`. That is null if they held some and none was measured.
    """

    user: str
    cpu_seconds: float
    gpu_seconds: float
    booked_cpu_seconds: float
    booked_gpu_seconds: float
    used_gpu_seconds: float | None
    measured_gpu_seconds: float


class Usage(Struct, frozen=True):
    since: datetime
    until: datetime
    users: list[UserUsage]


class ServerInfo(Struct, frozen=True):
    """`problem` says why the server cannot store its state, while it cannot. `user` is you."""

    pid: int
    host: str
    version: str
    home: str
    started: datetime | None
    problem: str | None
    policies: dict[str, str]
    workers: list[WorkerInfo]
    cluster: ClusterInfo
    user: str
    run_as_user: bool
    warnings: list[str] = []
