"""Jobs and attempts as the scheduler knows them. What a job runs is in `commands`."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from headway.model.files import Reads
from headway.model.grouping import Grouping
from headway.model.limits import MAX_NUMBER, MAX_RETRIES, MAX_SECONDS, MAX_SIGNAL
from headway.model.measurements import Measurements
from headway.model.partners import Partners
from headway.model.resources import Needs, Shape
from headway.model.results import WrittenResult
from headway.model.users import Account

DEFAULT_GRACE_SECONDS = 10.0

Positive = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]
Priority = Annotated[int, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
TimeLimit = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
SignalNumber = Annotated[int, Meta(ge=1, le=MAX_SIGNAL)]


class State(StrEnum):
    """The state of a task or of a job."""

    WAITING = "waiting"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def finished(self) -> bool:
        return self not in (State.WAITING, State.RUNNING, State.PAUSED)


class Failure(StrEnum):
    """Why an attempt failed."""

    EXIT = "exit"
    SIGNAL = "signal"
    TIME = "time"
    MEMORY = "memory"
    START = "start"
    FILES = "files"
    LOST = "lost"


class Preempt(StrEnum):
    """How a task gives way to a promise."""

    AUTO = "auto"
    PAUSE = "pause"
    CHECKPOINT = "checkpoint"
    RESTART = "restart"
    NEVER = "never"


class Promise(StrEnum):
    """How a deadline or a booking stands."""

    PLANNED = "planned"
    AT_RISK = "at_risk"
    MET = "met"
    MISSED = "missed"


class BookingState(StrEnum):
    PLANNED = "planned"
    ACTIVE = "active"
    ENDED = "ended"
    CANCELLED = "cancelled"


class Occasion(StrEnum):
    """When a job's owner may ask to be sent a message, apart from at its end."""

    START = "start"
    FAILURE = "failure"
    SKIP = "skip"
    REQUEUE = "requeue"
    TIME_LIMIT = "time_limit"


class Stream(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"


class Recipient(StrEnum):
    """Which of a task's processes get a signal."""

    COMMAND = "command"
    """The command's own process, and none that it has started."""
    STEPS = "steps"
    """The processes of its steps, on every node."""
    ALL = "all"


class EndWarning(Struct, frozen=True, forbid_unknown_fields=True):
    """A signal that a task gets so many seconds before its time limit, or before it is evicted."""

    signal: SignalNumber
    seconds: Seconds
    to: Recipient = Recipient.COMMAND


class Condition(StrEnum):
    """What a dependency waits for. Each value is the option that asks for it."""

    SUCCESS = "after"
    END = "after_any"
    FAILURE = "after_failure"
    START = "after_start"


class TaskDependency(Struct, frozen=True, order=True):
    """A whole job waits for one task of another."""

    job: int
    index: int
    condition: Condition


class SchedulingOptions(Struct, frozen=True, kw_only=True):
    """The options that pass unchanged from a submission to the stored job, and to its view."""

    time: TimeLimit | None = None
    grace: Seconds = DEFAULT_GRACE_SECONDS
    priority: Priority = 0
    retries: Annotated[int, Meta(ge=0, le=MAX_RETRIES)] = 0
    max_memory: Positive | None = None
    """A task that runs out of memory goes again with twice as much, up to this."""
    no_rerun: bool = False
    notify: bool = False
    """Whether its owner is sent a message when it ends."""
    notify_on: frozenset[Occasion] = frozenset()
    max_parallel: Positive | None = None
    max_failures: Positive | None = None
    preempt: Preempt = Preempt.AUTO
    no_quick_start: bool = False
    """Whether it neither has a quick start, nor is paused for one."""
    force: bool = False


def scheduling_options(source: SchedulingOptions) -> dict[str, Any]:
    """As keywords, for building any struct that has them."""
    return {name: getattr(source, name) for name in SchedulingOptions.__struct_fields__}


class Amendment(Struct, frozen=True):
    """New terms for a job. None leaves a term as it is."""

    time: float | None = None
    memory: int | None = None
    priority: int | None = None
    max_parallel: int | None = None
    gpu_memory: int | None = None
    max_memory: int | None = None
    force: bool = False
    """From now on, its deadline may restart `auto` tasks. False leaves that as it is."""

    def applied_to(self, needs: Needs) -> Needs:
        if self.gpu_memory:
            needs = replace(needs, each_gpu=replace(needs.each_gpu, memory=self.gpu_memory))
        return replace(needs, memory=self.memory or needs.memory)


class TaskGroup(Struct, frozen=True, omit_defaults=True):
    """Tasks of one job that have the same needs on each node, and the same time limit."""

    needs: Needs = Needs()
    time: float | None = None
    """Its limit, if the job's groups differ in that.

    The job's `time` is then the longest, or None if any group has no limit.
    """


class JobSpec(SchedulingOptions, frozen=True, omit_defaults=True):
    """The terms on which a job is scheduled. `Shape` explains those that say where it may run."""

    user: str
    name: str
    indexes: str = "1"
    groups: tuple[TaskGroup, ...] = (TaskGroup(),)
    """Each has at least one task."""
    grouping: Grouping = Grouping()
    nodes: int = 1
    after: tuple[int, ...] = ()
    after_any: tuple[int, ...] = ()
    after_each: tuple[int, ...] = ()
    partners: dict[int, Partners] = {}
    """For each job of `after_each` that does not pair by index: the task that each row awaits."""
    on: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    folders: tuple[bytes, ...] = ()
    portable: bytes = b""
    account: Account = Account()
    checkpoints: bytes = b""
    declares_files: bool = False
    reads: tuple[Reads, ...] = ()
    """The inputs that some worker might have to fetch."""
    row_bytes: int = 0
    """About how large the widest rows of its table are. Each task is sent with its row."""
    not_before: float | None = None
    deadline: float | None = None
    immediate: bool = False
    booking: int = 0
    stacked: Shape | None = None
    """For a job from a trace: its `nodes`, which may differ and may share a worker."""
    checkpoint_cost: tuple[float, float] | None = None
    """How long it takes to save and to restore, if that is known. Else it has its grace to save."""
    after_failure: tuple[int, ...] = ()
    after_start: tuple[int, ...] = ()
    after_tasks: tuple[TaskDependency, ...] = ()
    singleton: bool = False
    """Whether it waits for its user's earlier jobs of the same name."""
    held: bool = False
    """Whether it was submitted as paused."""
    exclusive: bool = False
    """Whether each task has all of every worker that it runs on."""
    not_on: tuple[str, ...] = ()
    numbered: bool = False
    """Whether each task has a job number of its own. See `task_number`."""
    first_node_only: bool = False
    """Whether the command runs on the first node alone, while the others are held for steps."""
    warning: EndWarning | None = None
    api_access: bool = False
    """Whether its tasks can reach the server as its owner, from any worker."""
    annotations: dict[str, str] = {}

    @property
    def where(self) -> Shape:
        """For asking which workers its tasks may use, whatever their size."""
        return self.shape_of(Needs())

    def shape_of(self, needs: Needs) -> Shape:
        return self.stacked or Shape(
            nodes=((needs, self.nodes),),
            on=self.on,
            prefer=self.prefer,
            folders=self.folders,
            portable=self.portable,
            account=self.account,
            checkpoints=self.checkpoints,
            user=self.user,
            not_on=self.not_on,
        )

    def partner(self, dependency: int, index: int) -> int:
        """The task of a job in `after_each` that one of this job's tasks waits for."""
        return self.partners[dependency].of(index) if dependency in self.partners else index

    @property
    def dependencies(self) -> list[int]:
        ids = self.after + self.after_any + self.after_each + self.after_failure + self.after_start
        if self.after_tasks:
            ids += tuple(each.job for each in self.after_tasks)
        return sorted(set(ids)) if ids else []


def task_number(job: int, position: int, tasks: int) -> int:
    """The number of a numbered job's task: those that follow the job's, and its own for the last.

    `position` counts the job's tasks from 0.
    """
    return job if position == tasks - 1 else job + 1 + position


class Outcome(Struct, frozen=True, array_like=True):
    """How an attempt ended. Its times are the worker's wall clock.

    An `interrupted` attempt was ended by Headway through no fault of its own: it has no failure if
    it was preempted or cancelled, and `LOST` if its worker went. Output that is short travels
    here, and longer output is in the attempt's log files.
    """

    started: float
    ended: float
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None
    message: str | None = None
    peak_memory: int | None = None
    interrupted: bool = False
    stdout: bytes = b""
    stderr: bytes = b""
    checkpointed: bool = False
    """It was asked to checkpoint, and is known to have done so."""
    partial_outputs: bytes | None = None
    """The folder that has what it wrote in a sandbox, if it did not succeed."""
    use: Measurements | None = None
    result: WrittenResult | None = None
    scripts: dict[str, str] = {}
    """The digest of each script that its command names, as it was when the attempt started."""
    out_of_memory: bool = False
    """It passed its `--memory`, or the kernel killed it for lack of memory. GPUs do not count."""

    @property
    def succeeded(self) -> bool:
        return self.failure is None and not self.interrupted

    @property
    def worth(self) -> float:
        """The seconds of work that would be lost with its files."""
        return self.ended - self.started if self.succeeded or self.checkpointed else 0.0

    def noting(self, sentence: str) -> "Outcome":
        return replace(self, message=f"{self.message} {sentence}" if self.message else sentence)

    def headed(self, sentence: str) -> "Outcome":
        """The same outcome, with the cause of its end put before all else that is said of it."""
        return replace(self, message=f"{sentence} {self.message}" if self.message else sentence)

    def spoiled(self, sentence: str) -> "Outcome":
        """The same outcome with some files or output lost, so that it cannot be a success."""
        failure = Failure.FILES if self.succeeded else self.failure
        return replace(self.noting(sentence), failure=failure)


class Attempt(Struct, frozen=True):
    """One run of a task, with what it was given. It has an outcome once it has ended."""

    job: int
    index: int
    number: int
    worker: str
    needs: Needs
    gpus: tuple[str, ...]
    time: float | None
    started: float
    outcome: Outcome | None = None
    placed: str = ""
    """Why it ran where it did."""
    paused: float = 0.0
    """For how long it was paused. This counts towards usage, and is not stored with it."""
    failed_first_on: str | None = None
    """Of a stored attempt on several workers, the one whose failure came first."""
