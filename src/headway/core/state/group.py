"""The tasks of one job that are alike in needs and time limit, and what follows from those.

A queue orders jobs, and a pass or a plan then finds room for each of a job's groups. So every lease
and every reservation is for one group. Most jobs have just one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from headway.core.calendar.availability import on_grid
from headway.core.calendar.leases import Lease
from headway.core.calendar.schedules import shortest_slice
from headway.core.state.subsets import Subset
from headway.core.state.tasks import Stage, Tasks
from headway.model.grouping import GroupId
from headway.model.jobs import Preempt, TaskGroup
from headway.model.resources import Needs

if TYPE_CHECKING:
    from headway.core.state.job import Job

_READY = int(Stage.READY)


def span_of(time: float | None, grace: float) -> float:
    """The longest that one task can hold its slot."""
    return inf if time is None else on_grid(time + grace)


def group_size(needs: Needs, time: float | None) -> tuple[float, int, int, float]:
    """A key that sorts groups from small to large, by what is scarcest first."""
    return needs.gpu_amount if needs.gpus else 0, needs.cpus, needs.memory, time or inf


def largest_among(groups: Sequence[TaskGroup], numbers: Iterable[int]) -> list[int]:
    """Of the groups with the same CPUs and GPUs, the longest and those with most memory.

    One has most memory unless another has as much both of its own and on each GPU.
    """
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for number in numbers:
        needs = groups[number].needs
        alike[needs.cpus, needs.gpus, needs.each_gpu.share, needs.each_gpu.models].append(number)
    largest = set()
    for of_a_kind in alike.values():
        times = [groups[number].time or inf for number in of_a_kind]
        largest.add(of_a_kind[times.index(max(times))])
        best: dict[int, tuple[int, int]] = {}  # By the memory on each GPU.
        for number in of_a_kind:
            needs = groups[number].needs
            known = best.get(needs.each_gpu.memory)
            if known is None or needs.memory > known[0]:
                best[needs.each_gpu.memory] = (needs.memory, number)
        most = -1
        for _, (memory, number) in sorted(best.items(), reverse=True):
            if memory > most:
                most = memory
                largest.add(number)
    return sorted(largest)


class Group:
    def __init__(self, job: "Job", id: GroupId, tasks: Tasks | Subset) -> None:
        self.job = job
        self.id = id
        self.tasks = tasks
        self.leases: dict[int, Lease] = {}
        self.lanes: dict[str, Lease] = {}
        """The lane that is refilled on each worker."""
        self.read_spec()

    def read_spec(self) -> None:
        """What every pass asks about each waiting group is worked out here, once."""
        spec = self.job.spec
        declared = spec.groups[self.id.number]
        self.needs = declared.needs
        if (memory := min(self.id.raised_memory, spec.max_memory or 0)) > self.needs.memory:
            self.needs = replace(self.needs, memory=memory)
        if spec.exclusive:
            self.needs = replace(self.needs, exclusive=True)
        self.shape = spec.shape_of(self.needs)
        self.cpus = sum(needs.cpus * count for needs, count in self.shape.nodes)
        self.limit = declared.time or spec.time
        """Its time limit, as that was asked for."""
        timed_restart = spec.preempt is Preempt.RESTART and self.limit is not None
        self.may_be_cut = not (timed_restart or spec.preempt is Preempt.NEVER)
        """Whether a task might start in a gap that is shorter than its span."""
        self._first_span = span_of(self.limit, spec.grace)

    @property
    def size(self) -> tuple[float, int, int, float]:
        return group_size(self.needs, self.limit)

    def is_no_larger_than(self, other: "Group") -> bool:
        """Whether one of its tasks would fit wherever one of another group of its job does."""
        own, theirs = self.needs, other.needs
        if own.gpus and own.each_gpu != theirs.each_gpu:
            return False
        if (self.limit is None) != (other.limit is None):  # Only the one without may be evicted.
            return False
        return (
            own.memory <= theirs.memory
            and own.cpus <= theirs.cpus
            and own.gpus <= theirs.gpus
            and self._first_span <= other._first_span
        )

    # How long its tasks take

    @property
    def time(self) -> float | None:
        """The time limit of the next attempt."""
        limit, job = self.limit, self.job
        return limit + job.restore if limit and job.progress.saved else limit

    @property
    def span(self) -> float:
        """The longest that the next attempt can hold its slot."""
        progress = self.job.progress
        span = span_of(self.time, self.job.spec.grace) if progress.saved else self._first_span
        return span + progress.staging

    @property
    def work_left(self) -> float:
        """The span that a promise allows a task: less what its checkpoints have saved."""
        saved = self.job.progress.saved
        return self.span - saved if saved < (self.limit or 0) else self.span

    @property
    def least_span(self) -> float:
        """A gap in which a task is sure to be able to start, whatever comes after it."""
        if (least := self.least_life) < self.span or self.job.preempt is Preempt.CHECKPOINT:
            return least
        keeps_nothing = not (self.needs.memory or self.needs.gpus or self.needs.resources)
        return min(shortest_slice(0), self.span) if keeps_nothing and self.may_be_cut else self.span

    @property
    def least_life(self) -> float:
        """For how long a worker must last to be of use. A paused task does not outlast it."""
        job = self.job
        untimed = self.limit is None and job.preempt is not Preempt.PAUSE
        if untimed or job.preempt is Preempt.CHECKPOINT:
            return min(shortest_slice(job.notice + job.restore), self.span)
        return self.span

    # What it wants of the next pass

    @property
    def ready(self) -> int:
        """How many tasks wait for nothing but room."""
        return self.tasks.counts[_READY]

    @property
    def startable(self) -> int:
        """How many tasks it would start now, given room, if its job's other groups started none."""
        ready, job = self.tasks.counts[_READY], self.job
        spare = 0 if job.withheld else job.most_parallel - job.width
        return ready if ready <= spare else max(spare, 0)
