"""One job: its terms, its progress and its tasks, and what follows from those.

A job is changed only by `Jobs`, apart from the indexes of its leases, which `Leases` keeps.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from math import inf
from typing import NamedTuple

from msgspec import Struct, field

from headway.core.calendar.availability import on_grid
from headway.core.calendar.leases import Lease
from headway.core.calendar.traits import Traits
from headway.core.state.group import Group, group_size, largest_among
from headway.core.state.missing import Missing
from headway.core.state.prerequisites import Gate, Prerequisites, Topic, Watched
from headway.core.state.subsets import Subsets
from headway.core.state.tasks import SENT, STAGES, STATE_OF, Stage, Tasks
from headway.model.grouping import FIRST_GROUP, GroupId
from headway.model.jobs import Condition, JobSpec, Preempt, Promise, State, task_number
from headway.model.resources import Shape

_READY = int(Stage.READY)
_FIRST_FINAL = int(Stage.SUCCEEDED)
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


class Lead(NamedTuple):
    """A group that goes before its job's others until some time, so that it keeps its lanes."""

    group: Group
    until: float


class Job:
    def __init__(self, id: int, spec: JobSpec, progress: Progress, tasks: Tasks) -> None:
        self.id = id
        self.progress = progress
        self.tasks = tasks
        self._groups: dict[GroupId, Group] = {}
        """Each is made when it is first asked for."""
        self._subsets: Subsets | None = None
        self.withheld = 0
        """How many requests to cancel it wait their turn. While any does, it starts nothing."""
        self._largest: tuple[object, list[Group]] = (None, [])
        """With the `spec.groups` that they were found among."""
        self.set_spec(spec)
        self.only_group: Group | None = None
        """None if it has several."""
        if len(spec.groups) > 1 or tasks.raised_memory:
            self.divide()
        else:
            self.only_group = self._groups[FIRST_GROUP] = Group(self, FIRST_GROUP, tasks)
        self.leases: dict[int, Lease] = {}
        self.with_lanes: dict[Group, None] = {}
        """The groups that have lanes which are refilled."""
        self.parked: Lease | None = None
        """A lease whose quick start is over, and that is paused until the job's turn comes."""
        self.lead: Lead | None = None
        self.has_yielded_lane = False
        """Whether a pass has recalled one of its lanes since the last of its tasks ended."""
        self.width = 0
        """How many tasks can run at once in the leases that the job has."""
        self.dependants: dict[int, Job] = {}
        self._watchers: dict[Watched, dict[int, Job]] = {}
        """The dependants that need news before the job ends."""
        self.start_gate: Gate | None = None
        """What those that wait for all its tasks to start were last told, if that still holds."""
        self.deadline_jobs: dict[int, Job] = {}
        """The jobs whose deadlines this one is planned under: itself, and any that wait for it."""
        self.waiting_since = max(progress.started or progress.submitted, spec.not_before or -inf)
        self.review_at = inf
        """When to try again to plan the job, while its deadline is at risk."""

    def set_spec(self, spec: JobSpec) -> None:
        """What every pass asks about each waiting job is worked out here, once."""
        self.spec = spec
        self.nodes = spec.nodes
        self.preempt = spec.preempt
        if spec.no_rerun and spec.preempt is Preempt.AUTO:
            self.preempt = Preempt.PAUSE
        cost, warning = spec.checkpoint_cost, spec.warning
        self.restore = on_grid(cost[1]) if cost else 0.0
        """How long it takes to restore a checkpoint, if that is known."""
        self.notice = on_grid(
            (cost[0] if cost else spec.grace) + (warning.seconds if warning else 0)
        )
        """How long before an eviction a task must be told. Its grace follows any warning."""
        self.reads_vary = any(reads.varies for reads in spec.reads)
        self.input_bytes = sum(max(reads.sizes) for reads in spec.reads)
        self.prerequisites = Prerequisites(spec)
        self.most_parallel = spec.max_parallel or len(self.tasks)
        for group in self._groups.values():
            group.read_spec()

    @cached_property
    def where(self) -> Shape:
        """No update changes this."""
        return self.spec.where

    # Its groups

    def divide(self) -> None:
        """From now on, keep track of which group each task is in."""
        self._subsets = Subsets(self.tasks, self.spec.grouping, len(self.spec.groups))
        self.tasks.watch(self._subsets)
        if group := self.only_group:
            group.tasks = self._subsets.subset(group.id)
            self.only_group = None

    def group(self, id: GroupId) -> Group:
        if (group := self._groups.get(id)) is None:
            assert self._subsets
            group = self._groups[id] = Group(self, id, self._subsets.subset(id))
        return group

    def count_groups(self) -> int:
        return len(self._subsets) if self._subsets else 1

    def group_of(self, index: int) -> Group:
        if self._subsets is None:
            return self._groups[FIRST_GROUP]
        return self.group(self._subsets.group_at(self.tasks.indexes.position(index)))

    def next_group(self) -> Group:
        """That of its first ready task. There must be one."""
        return next(self.ready_groups())

    def ready_groups(self) -> Iterator[Group]:
        """In the order of their first ready tasks. One may come again, if some of it starts."""
        if self._subsets:
            yield from map(self.group, self._subsets.with_ready_tasks())
        elif self.ready:
            yield self._groups[FIRST_GROUP]

    def smallest_ready_groups(self) -> Iterator[Group]:
        """It must have several groups. Those whose memory was raised come last."""
        assert self._subsets
        return map(self.group, self._subsets.ready_among(self._smallest_first))

    def unfinished_groups(self) -> list[Group]:
        if self._subsets is None:
            return [self._groups[FIRST_GROUP]]
        ids = self._subsets.with_unsent_tasks() | {lease.group for lease in self.leases.values()}
        return [*map(self.group, sorted(ids))]

    def groups_of_first(self, count: int) -> dict[Group, int]:
        """How many of its first so many tasks each group has."""
        if self._subsets is None:
            return {self._groups[FIRST_GROUP]: count}
        return {self.group(x): n for x, n in self._subsets.sizes_before(count).items()}

    def largest_groups(self) -> list[Group]:
        """A few that stand for all it was submitted with: if each could run, then all could."""
        if self.only_group:
            return [self.only_group]
        if self._largest[0] is not self.spec.groups:
            self._largest = (self.spec.groups, self._largest_of(range(len(self.spec.groups))))
        return self._largest[1]

    def largest_groups_among(self, index: int | None, stages: Collection[Stage]) -> list[Group]:
        """The same for one task or, for None, for the tasks in these stages."""
        if self._subsets is None:
            return self.largest_groups()
        if index is not None:
            return self._largest_of([self.group_of(index).id.number])
        numbers = self._subsets.numbers_with_tasks_in(stages)
        if len(numbers) == len(self.spec.groups):
            return self.largest_groups()
        return self._largest_of(numbers)

    def _largest_of(self, numbers: Iterable[int]) -> list[Group]:
        return [self.group(GroupId(x)) for x in largest_among(self.spec.groups, numbers)]

    @cached_property
    def most_cpus(self) -> int:
        """Of any one of its tasks, on all its nodes."""
        return max(group.cpus for group in self.largest_groups())

    def example_of(self, group: Group) -> int | None:
        """The index of a task by which to name a group. None if it was submitted with only one."""
        if len(self.spec.groups) == 1:
            return None
        return self.tasks.indexes[self.spec.grouping.first_position(group.id.number)]

    @cached_property
    def _smallest_first(self) -> list[int]:
        """An update changes all groups alike, and so keeps this order."""
        sizes = [group_size(x.needs, x.time) for x in self.spec.groups]
        return sorted(range(len(sizes)), key=sizes.__getitem__)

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
        return (0 if self.withheld else self.most_parallel) - self.width

    @property
    def startable(self) -> int:
        """How many tasks it would start now, given room."""
        ready = self.tasks.counts[_READY]
        spare = 0 if self.withheld else self.most_parallel - self.width
        return ready if ready <= spare else max(spare, 0)

    @property
    def wants_turn(self) -> bool:
        has_work = self.tasks.counts[_READY] or self.with_lanes or self.parked
        return bool(has_work) and not self.progress.paused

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

    # The jobs that wait for it

    def add_dependant(self, dependant: "Job") -> None:
        if dependant.id in self.dependants:
            return
        self.dependants[dependant.id] = dependant
        dependant.prerequisites.drop_tally()  # It has had no news of this job.
        for watched in dependant.prerequisites.watched(self.id):
            self._watchers.setdefault(watched, {})[dependant.id] = dependant

    def remove_dependant(self, id: int) -> None:
        if dependant := self.dependants.pop(id, None):
            for watched in dependant.prerequisites.watched(self.id):
                del self._watchers[watched][id]

    def watchers(self, indexes: Iterable[int] | None, start_changed: bool) -> list["Job"]:
        """The dependants to which news of these tasks, or of any, matters before it has ended."""
        found: dict[int, Job] = {}
        topics = self._watchers if indexes is None else (*Topic, *indexes)
        for watched in topics:
            if start_changed or watched is not Topic.ALL_STARTED:
                found.update(self._watchers.get(watched, ()))
        return [found[id] for id in sorted(found)]

    def waiting_for(self, dependency: int, index: int) -> list[int]:
        """The tasks that are paired with one task of a job in `after_each`."""
        if dependency not in self.spec.partners:
            return [index] if index in self.tasks.indexes else []
        return self.spec.partners[dependency].waiting_for(index)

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
        return not any(self.tasks.counts[:_FIRST_FINAL])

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
