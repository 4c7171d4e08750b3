"""What `Client.queue` returns: jobs with their terms and their tasks, from one request."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from headway.model.indexes import Indexes
from headway.model.jobs import Failure, SchedulingOptions, State, task_number
from headway.model.views import UseInfo

WhichTasks = Literal["all", "unfinished", "none"]


class QueueAttempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of a task. `workers` are in order of rank, and the amounts are the first one's.

    One that was `interrupted` was ended by Headway: cancelled, preempted, requeued or lost.
    """

    attempt: int
    workers: tuple[str, ...]
    cpus: int
    memory: int | None = None
    gpus: tuple[str, ...] = ()
    time: float | None = None
    started: datetime
    ended: datetime | None = None
    exit_code: int | None = None
    signal: int | None = None
    failure: Failure | None = None
    interrupted: bool = False
    use: UseInfo = UseInfo()


class QueueTask(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A task that has started at least once. One that is `waiting` will run again.

    `number` is its own in a `numbered` job, and else its job's. One that is `ending` has been
    cancelled or requeued, and is not yet gone.
    """

    index: int
    number: int
    state: State
    attempts: list[QueueAttempt]
    ending: bool = False
    reason_code: str | None = None
    """Why it is waiting or paused, as `why` has it."""


class TaskRange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Tasks that have never started and are in one state. `indexes` is like `0-99:2,200`."""

    indexes: str
    count: int
    state: State
    reason_code: str | None = None

    def __iter__(self) -> Iterator[int]:
        return iter(Indexes.parse(self.indexes))


class QueueJob(SchedulingOptions, frozen=True, kw_only=True):
    """A job. Each task that was asked for is in `started_tasks` or in one of `unstarted_tasks`.

    `counts`, `tasks` and `indexes` are of the whole job. Needs are for each node.
    `jobs_ahead` says how many go before it in its queue, while it is in one.
    """

    id: int
    name: str
    user: str
    account: str
    own: bool
    """Whether the caller is its owner."""
    state: State
    tasks: int
    counts: dict[State, int]
    indexes: str
    numbered: bool
    annotations: dict[str, str]
    command: str
    cwd: str
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    cpus: int
    memory: int | None
    gpus: int | float
    resources: dict[str, int]
    nodes: int
    exclusive: bool
    on: tuple[str, ...]
    not_on: tuple[str, ...]
    not_before: datetime | None
    deadline: datetime | None
    booking: str | None
    paused: bool
    awaits: list[int]
    """While any task is blocked, the first 100 of the unfinished jobs that it comes after."""
    jobs_ahead: int | None
    started_tasks: list[QueueTask]
    unstarted_tasks: list[TaskRange]

    def numbers(self, tasks: TaskRange) -> Iterator[tuple[int, int]]:
        """The index and the number of each of these tasks."""
        indexes = Indexes.parse(self.indexes)
        for index in tasks:
            own = task_number(self.id, indexes.position(index), self.tasks)
            yield index, own if self.numbered else self.id
