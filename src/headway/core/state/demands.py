"""What waiting jobs need in order to start, as values that can be compared and summed up.

A task fares no better than a smaller one of its kind. So a few least demands can stand for any
number of jobs: if none of those could start now, then none of the jobs could.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import islice
from math import ceil, inf
from operator import le
from typing import NamedTuple

from headway.core.calendar.traits import WILDCARD
from headway.core.state.group import Group
from headway.core.state.job import Job, Progress
from headway.core.state.tasks import Tasks
from headway.model.gpus import GpuNeeds
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec, Preempt, TaskGroup
from headway.model.resources import Needs, Shape
from headway.model.users import Account

MAX_GROUPS = 16
"""A job with more groups that are ready is not described, and gets its turn in every pass."""
MAX_FOLDERS = 8
"""Where demands have more, only what those folders' paths begin with is kept."""
MAX_LEAST_OF_A_KIND = 16
COARSE_BOUNDS = 4
"""Where more demands of a kind are least, so many smaller ones stand for them."""
_REMEMBERED = 1024


class Kind(NamedTuple):
    """The terms in which two demands must be equal, for one to be called the smaller."""

    user: str
    account: Account
    booking: int
    on: tuple[str, ...]
    not_on: tuple[str, ...]
    stacks: bool
    other_nodes: tuple[tuple[Needs, int], ...]
    exclusive: bool
    has_memory: bool
    has_gpus: bool
    gpu_models: tuple[str, ...]
    resources: tuple[str, ...]
    timed: bool
    preempt: Preempt
    notice: float
    restore: float


class Folders(NamedTuple):
    """As in `Shape`. With none of them, a demand may use any worker."""

    needed: tuple[bytes, ...] = ()
    portable: bytes = b""
    checkpoints: bytes = b""

    def is_within(self, other: "Folders") -> bool:
        """Whether a worker that has the other's folders has these."""
        return self in (other, _NO_FOLDERS) or (
            self.is_pattern and self == _common_folders([self, other])
        )

    @property
    def is_pattern(self) -> bool:
        return bool(self.needed) and self.needed[0].endswith(WILDCARD)


_NO_FOLDERS = Folders()


class Demand(NamedTuple):
    size: tuple[float, ...]
    """Nodes, CPUs, GPUs, the share and memory of each, memory, named resources, and the span."""
    folders: Folders

    def is_within(self, other: "Demand") -> bool:
        """Whether it would fit wherever another of its kind does."""
        return all(map(le, self.size, other.size)) and self.folders.is_within(other.folders)


Demands = Mapping[Kind | None, tuple[Demand, ...]]
"""The least demands of each kind. The kind None is that of jobs which must have every turn."""

NO_DEMANDS: Demands = {}
_EVERY_TURN: Demands = {None: (Demand((), _NO_FOLDERS),)}


def demands_of(job: Job) -> Demands:
    """Lanes and parked leases go on in a job's turn. Suspects are placed by more than size."""
    if job.with_lanes or job.parked or job.progress.crash_points:
        return _EVERY_TURN
    if not job.startable:
        return NO_DEMANDS
    groups = [*islice(job.ready_groups(), MAX_GROUPS + 1)]
    if len(groups) > MAX_GROUPS:
        return _EVERY_TURN
    return _by_kind(tuple(map(_describe, groups)))


def least_of(demands: Iterable[Demand]) -> tuple[Demand, ...]:
    """A few demands, so that one of them is within each of these, which are all of one kind."""
    distinct = set(demands)
    if len(distinct) <= 1:
        return tuple(distinct)
    if len(folders := {demand.folders for demand in distinct}) > MAX_FOLDERS:
        common = _common_folders(folders)
        distinct = {Demand(demand.size, common) for demand in distinct}
    ordered = sorted(distinct)
    least: list[Demand] = []
    for demand in ordered:
        if not any(smaller.is_within(demand) for smaller in reversed(least)):
            least.append(demand)
        if len(least) > MAX_LEAST_OF_A_KIND:
            step = ceil(len(ordered) / COARSE_BOUNDS)
            return tuple(_within_all(ordered[x : x + step]) for x in range(0, len(ordered), step))
    return tuple(least)


@lru_cache(_REMEMBERED)
def stand_in(kind: Kind, demand: Demand) -> Group:
    """The group of an imaginary job that asks for just this. It is for trying, never starting."""
    *counts, span = demand.size
    nodes, cpus, gpus, share, gpu_memory, memory, *amounts = map(int, counts)
    needs = Needs(
        cpus=cpus,
        memory=memory,
        gpus=gpus,
        resources=tuple(zip(kind.resources, amounts, strict=True)),
        each_gpu=GpuNeeds(share=share, memory=gpu_memory, models=kind.gpu_models),
        exclusive=kind.exclusive,
    )
    shape = Shape(
        nodes=((needs, nodes), *kind.other_nodes),
        on=kind.on,
        not_on=kind.not_on,
        stacks=kind.stacks,
        folders=demand.folders.needed,
        portable=demand.folders.portable,
        checkpoints=demand.folders.checkpoints,
        account=kind.account,
        user=kind.user,
    )
    spec = JobSpec(
        user=kind.user,
        name="",
        groups=(TaskGroup(needs),),
        nodes=shape.count,
        stacked=shape,
        booking=kind.booking,
        time=span if kind.timed else None,
        grace=0.0,
        preempt=kind.preempt,
        checkpoint_cost=(kind.notice, kind.restore),
    )
    return Job(0, spec, Progress(submitted=0.0), Tasks(Indexes.parse("1"))).group_of(1)


def _describe(group: Group) -> tuple[Kind, Demand]:
    job, shape, span = group.job, group.shape, group.span
    needs, nodes = shape.nodes[0]
    gpu = needs.each_gpu
    kind = Kind(
        user=shape.user,
        account=shape.account,
        booking=job.spec.booking,
        on=shape.on,
        not_on=shape.not_on,
        stacks=shape.stacks,
        other_nodes=shape.nodes[1:],
        exclusive=needs.exclusive,
        has_memory=needs.memory > 0,
        has_gpus=needs.gpus > 0,
        gpu_models=gpu.models,
        resources=tuple(name for name, _ in needs.resources),
        timed=span < inf,
        preempt=job.preempt,
        notice=job.notice,
        restore=job.restore,
    )
    amounts = (amount for _, amount in needs.resources)
    size = (nodes, needs.cpus, needs.gpus, gpu.share, gpu.memory, needs.memory, *amounts, span)
    return kind, Demand(size, Folders(shape.folders, shape.portable, shape.checkpoints))


@lru_cache(_REMEMBERED)
def _by_kind(described: tuple[tuple[Kind, Demand], ...]) -> Demands:
    """Demands by their kind. The cache lets jobs that are alike share one value."""
    return {
        kind: least_of(demand for other, demand in described if other == kind)
        for kind, _ in described
    }


def _within_all(demands: list[Demand]) -> Demand:
    size = tuple(map(min, zip(*(demand.size for demand in demands), strict=True)))
    folders = {demand.folders for demand in demands}
    return Demand(size, folders.pop() if len(folders) == 1 else _common_folders(folders))


def _common_folders(folders: Collection[Folders]) -> Folders:
    """A pattern that matches a needed folder of each, if each needs one."""
    if not all(each.needed for each in folders):
        return _NO_FOLDERS
    paths = [each.needed[0].removesuffix(WILDCARD) for each in folders]
    prefix, last = min(paths), max(paths)
    while not last.startswith(prefix):
        prefix = prefix[:-1]
    return Folders((prefix + WILDCARD,))
