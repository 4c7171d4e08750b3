"""A job in the scheduler: its terms, its progress, its tasks and its leases."""

from msgspec import Struct, field

from headway.core.planning.leases import Lease, Phase, span_of
from headway.core.tasks import STATE_OF, Stage, Tasks
from headway.model.jobs import JobSpec, State


class Progress(Struct, omit_defaults=True):
    """What has happened to a job, apart from the stages of its tasks. Stored as it stands."""

    submitted: float
    started: float | None = None
    ended: float | None = None
    paused: bool = False
    cancelled: bool = False
    halted: bool = False
    """It reached `--max-failures`."""
    retries_spent: dict[int, int] = field(default_factory=dict)
    """By index, for unfinished tasks only."""
    mean_run: float | None = None


class Job:
    __slots__ = ("dependants", "id", "lanes", "leases", "progress", "spec", "tasks", "width")

    def __init__(self, id: int, spec: JobSpec, progress: Progress, tasks: Tasks) -> None:
        self.id = id
        self.spec = spec
        self.progress = progress
        self.tasks = tasks
        self.leases: dict[int, Lease] = {}
        self.lanes: dict[str, Lease] = {}
        """Its lane on each worker. A lane that is paused is a lane no longer."""
        self.width = 0
        """How many of its tasks can run at once in the leases that it has."""
        self.dependants: dict[int, Job] = {}

    @property
    def span(self) -> float:
        return span_of(self.spec.time, self.spec.grace)

    @property
    def finished(self) -> bool:
        return not any(self.tasks.counts[: Stage.SUCCEEDED])

    @property
    def succeeded(self) -> bool:
        return self.tasks.counts[Stage.SUCCEEDED] == len(self.tasks)

    @property
    def spare_width(self) -> int:
        """How many more slots `--max-parallel` allows it. Negative once that has been lowered."""
        return (self.spec.max_parallel or len(self.tasks)) - self.width

    @property
    def startable(self) -> int:
        """How many tasks it would start now, given room."""
        return max(min(self.tasks.counts[Stage.READY], self.spare_width), 0)

    @property
    def wants_turn(self) -> bool:
        return bool(self.tasks.counts[Stage.READY] or self.lanes) and not self.progress.paused

    @property
    def state(self) -> State:
        counts = self.tasks.counts
        if not self.finished:
            if counts[Stage.RUNNING]:
                return State.RUNNING
            return State.PAUSED if self.progress.paused or counts[Stage.PAUSED] else State.WAITING
        if self.succeeded:
            return State.SUCCEEDED
        if counts[Stage.FAILED] and not self.progress.cancelled:
            return State.FAILED
        cancelled = self.progress.cancelled or counts[Stage.CANCELLED] or counts[Stage.ABANDONED]
        return State.CANCELLED if cancelled else State.SKIPPED

    def state_of(self, stage: Stage) -> State:
        """The state that users see for one of its tasks in this stage."""
        state = STATE_OF[stage]
        return State.PAUSED if state is State.WAITING and self.progress.paused else state

    def counts(self) -> dict[State, int]:
        counts = dict.fromkeys(State, 0)
        for stage in STATE_OF:
            counts[self.state_of(stage)] += self.tasks.counts[stage]
        return counts

    def leases_in(self, phase: Phase) -> list[Lease]:
        return [lease for lease in self.leases.values() if lease.phase is phase]
