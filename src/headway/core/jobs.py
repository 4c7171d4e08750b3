"""A job in the scheduler: its terms, its progress, its tasks and its leases."""

from math import inf
from typing import NamedTuple

from msgspec import Struct, field

from headway.core.planning.courses import shortest_slice
from headway.core.planning.leases import Lease
from headway.core.planning.timeline import on_grid
from headway.core.tasks import STATE_OF, Stage, Tasks
from headway.model.jobs import JobSpec, Preempt, Promise, State

_READY = int(Stage.READY)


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
    marks: dict[int, int] = field(default_factory=dict)
    """Likewise: how far each is suspected of killing its workers."""
    mean_run: float | None = None
    promise: Promise | None = None
    last_exit: float | None = None
    saved: float = 0.0
    """For how long a job of one task has run, up to its latest checkpoint."""
    staging: float = 0.0
    """How long each lease allows for fetching inputs."""
    outlasted: float = 0.0
    """The longest run of its tasks that was lost to the end of a worker's lifetime."""


class Move(NamedTuple):
    thief: str
    story: str


def span_of(time: float | None, grace: float) -> float:
    """The longest that one task can hold its slot."""
    return inf if time is None else on_grid(time + grace)


class Job:
    def __init__(self, id: int, spec: JobSpec, progress: Progress, tasks: Tasks) -> None:
        self.id = id
        self.progress = progress
        self.tasks = tasks
        self.spec = spec
        self.leases: dict[int, Lease] = {}
        self.lanes: dict[str, Lease] = {}
        """The lane that it refills on each worker."""
        self.width = 0
        """How many of its tasks can run at once in the leases that it has."""
        self.dependants: dict[int, Job] = {}
        self.roots: dict[int, Job] = {}
        """The jobs whose deadlines it is planned under: itself, and those that wait for it."""
        self.waiting_since = max(progress.started or progress.submitted, spec.not_before or -inf)
        self.review_at = inf
        """When to try again to plan it, while its deadline is at risk."""
        self.awaits_data_since = inf
        """Since when it has let free workers be, and started nothing, for one nearer its inputs."""
        self.stolen: dict[int, Move] = {}
        """The ready tasks that are set aside for their thieves, within one turn."""
        self.steal_after = -inf
        self._waiters: dict[int, dict[int, list[int]]] = {}
        """`spec.partners` in reverse, for each dependency that has needed it."""

    @property
    def spec(self) -> JobSpec:
        return self._spec

    @spec.setter
    def spec(self, spec: JobSpec) -> None:
        """What every pass asks about each waiting job is worked out here, once."""
        self._spec, self.shape = spec, spec.shape
        self.cpus = sum(needs.cpus * count for needs, count in self.shape.nodes)
        self.preempt = spec.preempt
        if spec.no_rerun and spec.preempt is Preempt.AUTO:
            self.preempt = Preempt.PAUSE
        timed_restart = spec.preempt is Preempt.RESTART and spec.time is not None
        self.may_be_cut = not (timed_restart or spec.preempt is Preempt.NEVER)
        """Whether a task might start in a gap that is shorter than its span."""
        self.reads_vary = any(reads.varies for reads in spec.reads)
        self.input_bytes = sum(max(reads.sizes) for reads in spec.reads)
        self._most_parallel = spec.max_parallel or len(self.tasks)
        self._first_span = span_of(spec.time, spec.grace)

    @property
    def span(self) -> float:
        span = span_of(self.time, self._spec.grace) if self.progress.saved else self._first_span
        return span + self.progress.staging

    @property
    def time(self) -> float | None:
        """The limit on its next attempt."""
        time = self.spec.time
        return time + self.restore if time and self.progress.saved else time

    @property
    def restore(self) -> float:
        return on_grid(self.spec.checkpoint_cost[1]) if self.spec.checkpoint_cost else 0.0

    @property
    def work_left(self) -> float:
        """The span that a promise allows a task: less what its checkpoints have saved."""
        saved = self.progress.saved
        return self.span - saved if saved < (self.spec.time or 0) else self.span

    @property
    def notice(self) -> float:
        cost = self.spec.checkpoint_cost
        return on_grid(cost[0] if cost else self.spec.grace)

    @property
    def least_span(self) -> float:
        """A gap in which a task is sure to be able to start, whatever comes after it."""
        if (least := self.least_life) < self.span or self.preempt is Preempt.CHECKPOINT:
            return least
        needs = self.spec.needs
        keeps_nothing = not (needs.memory or needs.gpus or needs.resources)
        return min(shortest_slice(0), self.span) if keeps_nothing and self.may_be_cut else self.span

    @property
    def least_life(self) -> float:
        """For how long a worker must last to be of use. A pause does not outlast it."""
        untimed = self.spec.time is None and self.preempt is not Preempt.PAUSE
        if untimed or self.preempt is Preempt.CHECKPOINT:
            return min(shortest_slice(self.notice + self.restore), self.span)
        return self.span

    @property
    def urgent(self) -> bool:
        """Whether it goes first in the queue, since a plan for it has come to nothing."""
        if self.spec.immediate and self.progress.started is None:
            return True
        roots = self.roots.values()
        return bool(roots) and any(root.progress.promise is Promise.AT_RISK for root in roots)

    @property
    def finished(self) -> bool:
        return not any(self.tasks.counts[: Stage.SUCCEEDED])

    @property
    def succeeded(self) -> bool:
        return self.tasks.counts[Stage.SUCCEEDED] == len(self.tasks)

    @property
    def spare_width(self) -> int:
        """How many more slots `--max-parallel` allows it. Negative once that has been lowered."""
        return self._most_parallel - self.width

    @property
    def startable(self) -> int:
        """How many tasks it would start now, given room."""
        ready, spare = self.tasks.counts[_READY], self._most_parallel - self.width
        return ready if ready <= spare else max(spare, 0)

    def waiting_for(self, dependency: int, index: int) -> list[int]:
        """Its tasks that are paired with one task of a job in `after_each`."""
        if dependency not in self.spec.partners:
            return [index] if index in self.tasks.indexes else []
        if dependency not in self._waiters:
            waiters = self._waiters[dependency] = {}
            for own, partner in enumerate(self.spec.partners[dependency], 1):
                waiters.setdefault(partner, []).append(own)
        return self._waiters[dependency].get(index, [])

    def ready_for(self, worker: str) -> int:
        others = sum(move.thief != worker for move in self.stolen.values()) if self.stolen else 0
        return self.tasks.counts[_READY] - others

    @property
    def wants_turn(self) -> bool:
        return bool(self.tasks.counts[_READY] or self.lanes) and not self.progress.paused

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
