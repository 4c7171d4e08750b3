"""One job: its terms, its progress and its tasks, and what follows from those.

A job is changed only by `Jobs`, apart from the index of its leases, which `Leases` keeps.
"""

from collections.abc import Container
from math import inf

from msgspec import Struct, field

from headway.core.calendar.availability import on_grid
from headway.core.calendar.leases import Lease
from headway.core.calendar.schedules import shortest_slice
from headway.core.calendar.traits import Traits
from headway.core.state.missing import Missing
from headway.core.state.tasks import SENT, STAGES, STATE_OF, Stage, Tasks
from headway.model.jobs import Condition, JobSpec, Preempt, Promise, State, task_number

_READY = int(Stage.READY)
_NO_TASKS = dict.fromkeys(State, 0)


class Progress(Struct, omit_defaults=True):
    """What has happened to a job, apart from the stages of its tasks."""

    submitted: float
    started: float | None = None
    ended: float | None = None
    paused: bool = False
    only_held: bool = False
    """Whether its pause only keeps more tasks from starting, and those that run go on."""
    cancelled: bool = False
    halted: bool = False
    """Whether it has reached its limit on failures."""
    retries_spent: dict[int, int] = field(default_factory=dict)
    """By index, for unfinished tasks only."""
    crash_points: dict[int, int] = field(default_factory=dict)
    """How far each unfinished task is suspected of killing its workers."""
    presumed_deaths: dict[int, dict[str, int]] = field(default_factory=dict)
    """By index, the crash points that rest only on a worker's silence, by its identity."""
    missing: list[Missing] = field(default_factory=list)
    fatal_run: float = 0.0
    """The longest that any of its tasks had run when its worker died."""
    suspects_at_once: int = 1
    """How many prime suspects may be on a worker, counting one that this job starts there."""
    mean_run: float | None = None
    promise: Promise | None = None
    last_exit: float | None = None
    saved: float = 0.0
    """For how long a job of one task has run, up to its latest checkpoint."""
    staging: float = 0.0
    """How long each lease allows for fetching inputs."""
    outlasted: float = 0.0
    """The longest run of its tasks that was lost to the end of a worker's lifetime."""


class Prerequisite(Struct, frozen=True):
    """What all of a job's tasks wait for: of one task of another job, or for None of all."""

    job: int
    index: int | None
    condition: Condition


def _prerequisites(spec: JobSpec) -> tuple[Prerequisite, ...]:
    whole = (
        (Condition.SUCCESS, spec.after),
        (Condition.END, spec.after_any),
        (Condition.FAILURE, spec.after_failure),
        (Condition.START, spec.after_start),
    )
    return (
        *(Prerequisite(id, None, condition) for condition, ids in whole for id in ids),
        *(Prerequisite(x.job, x.index, x.condition) for x in spec.after_tasks),
    )


def span_of(time: float | None, grace: float) -> float:
    """The longest that one task can hold its slot."""
    return inf if time is None else on_grid(time + grace)


class Job:
    def __init__(self, id: int, spec: JobSpec, progress: Progress, tasks: Tasks) -> None:
        self.id = id
        self.progress = progress
        self.tasks = tasks
        self.set_spec(spec)
        self.leases: dict[int, Lease] = {}
        self.lanes: dict[str, Lease] = {}
        """The lane that is refilled on each worker."""
        self.width = 0
        """How many tasks can run at once in the leases that the job has."""
        self.dependants: dict[int, Job] = {}
        self.deadline_jobs: dict[int, Job] = {}
        """The jobs whose deadlines this one is planned under: itself, and any that wait for it."""
        self.waiting_since = max(progress.started or progress.submitted, spec.not_before or -inf)
        self.review_at = inf
        """When to try again to plan the job, while its deadline is at risk."""
        self._waiters: dict[int, dict[int, list[int]]] = {}

    def set_spec(self, spec: JobSpec) -> None:
        """What every pass asks about each waiting job is worked out here, once."""
        self.spec = spec
        self.shape = spec.shape
        self.needs = spec.needs
        self.nodes = spec.nodes
        self.cpus = sum(needs.cpus * count for needs, count in self.shape.nodes)
        self.preempt = spec.preempt
        if spec.no_rerun and spec.preempt is Preempt.AUTO:
            self.preempt = Preempt.PAUSE
        timed_restart = spec.preempt is Preempt.RESTART and spec.time is not None
        self.may_be_cut = not (timed_restart or spec.preempt is Preempt.NEVER)
        """Whether a task might start in a gap that is shorter than its span."""
        self.reads_vary = any(reads.varies for reads in spec.reads)
        self.input_bytes = sum(max(reads.sizes) for reads in spec.reads)
        self.prerequisites = _prerequisites(spec)
        self._most_parallel = spec.max_parallel or len(self.tasks)
        self._first_span = span_of(spec.time, spec.grace)

    # Its numbers

    @property
    def last_number(self) -> int:
        """The greatest of the job numbers that it takes up."""
        return self.id + len(self.tasks) - 1 if self.spec.numbered else self.id

    def number_of(self, index: int) -> int:
        """A task's own number, or the job's if it has none."""
        if not self.spec.numbered:
            return self.id
        return task_number(self.id, self.tasks.indexes.position(index), len(self.tasks))

    # How long its tasks take

    @property
    def time(self) -> float | None:
        """The time limit of the next attempt."""
        time = self.spec.time
        return time + self.restore if time and self.progress.saved else time

    @property
    def span(self) -> float:
        """The longest that the next attempt can hold its slot."""
        span = span_of(self.time, self.spec.grace) if self.progress.saved else self._first_span
        return span + self.progress.staging

    @property
    def work_left(self) -> float:
        """The span that a promise allows a task: less what its checkpoints have saved."""
        saved = self.progress.saved
        return self.span - saved if saved < (self.spec.time or 0) else self.span

    @property
    def restore(self) -> float:
        """How long it takes to restore a checkpoint, if that is known."""
        return on_grid(self.spec.checkpoint_cost[1]) if self.spec.checkpoint_cost else 0.0

    @property
    def notice(self) -> float:
        """How long before an eviction a task must be told. Its grace follows any warning."""
        cost, warning = self.spec.checkpoint_cost, self.spec.warning
        return on_grid((cost[0] if cost else self.spec.grace) + (warning.seconds if warning else 0))

    @property
    def least_span(self) -> float:
        """A gap in which a task is sure to be able to start, whatever comes after it."""
        if (least := self.least_life) < self.span or self.preempt is Preempt.CHECKPOINT:
            return least
        keeps_nothing = not (self.needs.memory or self.needs.gpus or self.needs.resources)
        return min(shortest_slice(0), self.span) if keeps_nothing and self.may_be_cut else self.span

    @property
    def least_life(self) -> float:
        """For how long a worker must last to be of use. A paused task does not outlast it."""
        untimed = self.spec.time is None and self.preempt is not Preempt.PAUSE
        if untimed or self.preempt is Preempt.CHECKPOINT:
            return min(shortest_slice(self.notice + self.restore), self.span)
        return self.span

    def work_saved_by(self, lease: Lease, time: float) -> float:
        """How much work a checkpoint of this lease would hold, if it were asked for at a time."""
        if lease.preempt is not Preempt.CHECKPOINT or len(self.tasks) > 1:
            return 0.0
        restored = lease.origin + lease.staging + (self.restore if self.progress.saved else 0.0)
        return max(min(time, lease.schedule.first_stop) - restored, 0.0)

    # How its tasks run on a worker

    def runs_in_sandbox(self, traits: Traits) -> bool:
        return traits.lacks(self.spec.account, self.spec.portable)

    def carries_checkpoints(self, traits: Traits) -> bool:
        return traits.lacks(self.spec.account, self.spec.checkpoints)

    def is_staged(self, traits: Traits) -> bool:
        """Whether a task's files are made ready before it starts, and collected afterwards."""
        return (
            self.spec.declares_files
            or self.runs_in_sandbox(traits)
            or self.carries_checkpoints(traits)
        )

    # What it wants of the next pass

    @property
    def ready(self) -> int:
        """How many tasks wait for nothing but room."""
        return self.tasks.counts[_READY]

    @property
    def spare_width(self) -> int:
        """How many more slots it may have at once. Negative if its limit has been lowered."""
        return self._most_parallel - self.width

    @property
    def startable(self) -> int:
        """How many tasks it would start now, given room."""
        ready = self.tasks.counts[_READY]
        spare = self._most_parallel - self.width
        return ready if ready <= spare else max(spare, 0)

    @property
    def wants_turn(self) -> bool:
        return bool(self.tasks.counts[_READY] or self.lanes) and not self.progress.paused

    @property
    def stops_its_tasks(self) -> bool:
        return self.progress.paused and not self.progress.only_held

    @property
    def urgent(self) -> bool:
        """Whether it goes first in the queue, since its promise could not be kept by planning."""
        if self.spec.immediate and self.progress.started is None:
            return True
        if not self.deadline_jobs:
            return False
        return any(job.progress.promise is Promise.AT_RISK for job in self.deadline_jobs.values())

    @property
    def deadline(self) -> float:
        return inf if self.spec.deadline is None else self.spec.deadline

    @property
    def awaits_failure(self) -> bool:
        return any(each.condition is Condition.FAILURE for each in self.prerequisites)

    def watches(self, dependency: int, indexes: Container[int] | None) -> bool:
        """Whether news of these tasks of a job, or of any, may matter before that job has ended."""
        return dependency in self.spec.after_start or any(
            each.job == dependency and (indexes is None or each.index in indexes)
            for each in self.spec.after_tasks
        )

    def waiting_for(self, dependency: int, index: int) -> list[int]:
        """The tasks that are paired with one task of a job in `after_each`."""
        if dependency not in self.spec.partners:
            return [index] if index in self.tasks.indexes else []
        if dependency not in self._waiters:
            waiters = self._waiters[dependency] = {}
            for own, partner in enumerate(self.spec.partners[dependency], 1):
                waiters.setdefault(partner, []).append(own)
        return self._waiters[dependency].get(index, [])

    # Which attempts count

    def missing(self, index: int, attempt: int) -> Missing | None:
        """The record of an attempt that was given up, if it would be taken back now."""
        for missing in self.progress.missing:
            if index in missing.attempts and missing.attempts[index][0] == attempt:
                is_latest = self.tasks.attempt(index) == attempt
                return missing if is_latest and self.tasks.stage(index) not in SENT else None
        return None

    def accepts(self, index: int, attempt: int) -> bool:
        """Whether an attempt's output and result would count, if they came now."""
        return self.tasks.is_current(index, attempt) or self.missing(index, attempt) is not None

    def has_failed(self, index: int) -> bool:
        return self.tasks.stage(index) is Stage.FAILED

    # Its state as users see it

    @property
    def finished(self) -> bool:
        return not any(self.tasks.counts[: Stage.SUCCEEDED])

    @property
    def succeeded(self) -> bool:
        return self.tasks.counts[Stage.SUCCEEDED] == len(self.tasks)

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
        """The state that users see for a task in this stage."""
        state = STATE_OF[stage]
        return State.PAUSED if state is State.WAITING and self.progress.paused else state

    def state_of_task(self, index: int | None) -> State:
        """The state of one task, or for None that of the whole job."""
        return self.state if index is None else self.state_of(self.tasks.stage(index))

    def counts(self) -> dict[State, int]:
        counts = _NO_TASKS.copy()
        for stage, count in zip(STAGES, self.tasks.counts, strict=True):
            if count:
                counts[self.state_of(stage)] += count
        return counts
