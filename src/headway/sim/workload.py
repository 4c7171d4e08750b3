"""A workload: the records of some traces on one cluster, each with the terms that it is run on."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway.core.calendar.availability import TICK_SECONDS, on_grid
from headway.model.errors import BadInputError
from headway.model.jobs import JobSpec, Preempt, TaskGroup
from headway.model.limits import MAX_TRACE_GPUS
from headway.model.resources import Needs, Offer, Shape
from headway.sim.traces import Kind, Nodes, Record, Step, Trace, join_histories
from headway.sim.transfers import reads_of

AMPLE_MEMORY = 1 << 52
"""The memory of a worker for which the traces state none."""

_FOLDER = b"/"
"""The submitter's working folder, which no simulated worker shares."""


class Settings(Struct, frozen=True):
    cluster: tuple[int, int] | None = None
    """The number of nodes, and the CPUs of each."""
    gpus_per_node: int | None = None
    """Without this, a `cluster` runs jobs as if they needed none."""
    preempt: Preempt = Preempt.NEVER
    memory_per_cpu: int = 0
    suspend_rate: int = 32 << 20
    bandwidth: int | None = None
    placement: str = "earliest-finish"
    no_stealing: bool = False
    no_quick_start: bool = False


class Workload:
    def __init__(self, traces: Sequence[Trace], settings: Settings) -> None:
        self.settings = settings
        history = join_histories([trace for trace in traces if trace.dated])
        traces = [history, *(trace for trace in traces if not trace.dated)]
        self.dropped = sum((trace.dropped for trace in traces), Counter[str]())
        self.workers = _cluster(traces, settings)
        self.cpus = sum(offer.cpus for offer in self.workers)
        self.gpus = sum(len(offer.gpus) for offer in self.workers)
        self.unused_columns = history.unused_columns
        gpus_are_known = self.gpus > 0 or settings.gpus_per_node is not None
        self.ignores_gpus = not gpus_are_known and any(job.gpus for job in history.records)
        """Whether jobs ask for GPUs although nothing says how many the cluster has."""
        self._largest_worker_cpus = max(offer.cpus for offer in self.workers)
        self._on_a_site = not settings.cluster and any(trace.site for trace in traces)
        self._shapes: dict[tuple[int, int, Nodes], Shape] = {}
        self.records: list[Record] = []
        for number, trace in enumerate(traces):
            for record in trace.records:
                if record.step:
                    self.records.append(
                        self._as_step(record, replace(record.step, workflow=number))
                    )
                elif record.cpus > self.cpus and not record.nodes:
                    self.dropped["more CPUs than the cluster has"] += 1
                elif self.ignores_gpus:
                    self.records.append(_on_grid(replace(record, gpus=0)))
                elif record.gpus > self.gpus:
                    self.dropped["more GPUs than the cluster has"] += 1
                else:
                    self.records.append(_on_grid(record))
        self.records.sort(key=lambda record: record.submit)
        if not self.records:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
            dropped = f" Every record was dropped ({reasons})." if reasons else ""
            raise BadInputError(f"There is no job to simulate.{dropped}")

    def shape(self, record: Record) -> Shape:
        """A batch job is a node for each CPU, unless there is just one worker to put them on."""
        key = (record.cpus, record.gpus, record.nodes)
        shape = self._shapes.get(key)
        if shape is None:
            nodes = record.nodes or self._node_for_each_cpu(record)
            nodes = tuple((self._offered(needs), count) for needs, count in nodes)
            if len(self.workers) == 1:
                parts = [needs * count for needs, count in nodes]
                nodes = ((sum(parts[1:], parts[0]), 1),)
            shape = self._shapes[key] = Shape(nodes=nodes, stacks=True)
        return shape

    def sweep_spec(self, records: Sequence[Record], after: tuple[int, ...]) -> JobSpec:
        """The job for a sweep of a workflow. It has no time limit, as its user would know none."""
        first = records[0]
        assert first.step is not None
        return JobSpec(
            user=first.user,
            name=first.step.program,
            indexes=f"1-{len(records)}",
            groups=(TaskGroup(Needs(cpus=first.cpus)),),
            grace=0.0,
            no_quick_start=self._declines_quick_start,
            after=after,
            portable=_FOLDER,
            reads=reads_of(records),
        )

    def spec(self, record: Record, booking: int = 0) -> JobSpec:
        """The job for a batch job or a lease. A reserved lease runs in its `booking`."""
        shape = self.shape(record)
        if record.inputs:
            shape = replace(shape, portable=_FOLDER)
        preempt = self._preempt_mode(record, booking)
        checkpoint_cost = None
        if preempt is Preempt.CHECKPOINT:
            save = self.save_seconds(record)
            checkpoint_cost = (save, save + self.move_seconds(record))
        return JobSpec(
            user=record.user,
            name=record.id,
            groups=(TaskGroup(shape.nodes[0][0]),),
            nodes=shape.count,
            time=record.limit,
            grace=0.0,
            preempt=preempt,
            no_quick_start=self._declines_quick_start,
            not_before=record.start if record.kind is Kind.DEADLINE else None,
            deadline=record.deadline,
            immediate=record.kind is Kind.IMMEDIATE,
            booking=booking,
            force=True,
            portable=shape.portable,
            reads=reads_of([record]) if record.inputs else (),
            stacked=shape,
            checkpoint_cost=checkpoint_cost,
        )

    def save_seconds(self, record: Record) -> float:
        return on_grid(self._memory_of_a_node(record) / self.settings.suspend_rate)

    def move_seconds(self, record: Record) -> float:
        bandwidth = self.settings.bandwidth
        return on_grid(self._memory_of_a_node(record) / bandwidth) if bandwidth else 0.0

    @property
    def _declines_quick_start(self) -> bool:
        """Under `never`, jobs without a limit are `auto`, and yet are not meant to be paused."""
        return self.settings.no_quick_start or self.settings.preempt is Preempt.NEVER

    def _preempt_mode(self, record: Record, booking: int) -> Preempt:
        """A lease states its own mode, and a batch job has that of the settings."""
        if record.nodes:
            return Preempt.CHECKPOINT if record.preemptible and not booking else Preempt.NEVER
        if record.limit is None and self.settings.preempt is Preempt.NEVER:
            return Preempt.AUTO  # As for `submit`, `never` needs a limit.
        return self.settings.preempt

    def _node_for_each_cpu(self, record: Record) -> Nodes:
        """A batch job's nodes, with its GPUs shared out among them as evenly as can be."""
        gpus_each, gpus_left = divmod(record.gpus, record.cpus)
        nodes_by_gpus = {gpus_each + 1: gpus_left, gpus_each: record.cpus - gpus_left}
        return tuple(
            (Needs(cpus=1, memory=self.settings.memory_per_cpu, gpus=gpus), count)
            for gpus, count in nodes_by_gpus.items()
            if count
        )

    def _as_step(self, record: Record, step: Step) -> Record:
        """Make a workflow's task fit the cluster. It cannot be dropped, as others wait for it."""
        run = max(on_grid(record.run), TICK_SECONDS)
        cpus = min(record.cpus, self._largest_worker_cpus)
        return replace(record, run=run, cpus=cpus, step=step)

    def _memory_of_a_node(self, record: Record) -> int:
        """Nodes save, move and restore side by side, so the largest sets the time."""
        if record.nodes:
            return max(needs.memory for needs, _ in record.nodes)
        return self.settings.memory_per_cpu * min(record.cpus, self._largest_worker_cpus)

    def _offered(self, needs: Needs) -> Needs:
        """Leave out named resources, unless a trace describes a site that could offer them."""
        return needs if self._on_a_site else replace(needs, resources=())


def _cluster(traces: Sequence[Trace], settings: Settings) -> list[Offer]:
    if settings.cluster:
        nodes, cpus = settings.cluster
        gpu_ids = _gpu_ids(settings.gpus_per_node or 0)
        return [Offer(cpus=cpus, memory=AMPLE_MEMORY, gpus=gpu_ids)] * nodes
    if sites := [trace.site for trace in traces if trace.site]:
        if any(site != sites[0] for site in sites):
            raise BadInputError("The files describe different sites. Choose with --cluster.")
        return [replace(offer, memory=offer.memory or AMPLE_MEMORY) for offer in sites[0]]
    cpus = max(trace.cpus or trace.most_at_once(lambda job: job.cpus) for trace in traces)
    gpus = max(trace.most_at_once(lambda job: job.gpus) for trace in traces)
    return [Offer(cpus=cpus or 1, memory=AMPLE_MEMORY, gpus=_gpu_ids(gpus))]


def _gpu_ids(count: int) -> tuple[str, ...]:
    if count > MAX_TRACE_GPUS:
        raise BadInputError(
            f"A node would have {count:,} GPUs, and the limit is {MAX_TRACE_GPUS:,}. "
            "State the machines with --cluster."
        )
    return tuple(map(str, range(count)))


def _on_grid(record: Record) -> Record:
    """Round a record's times to the scheduler's ticks."""
    return replace(
        record,
        submit=on_grid(record.submit),
        run=on_grid(record.run),
        limit=on_grid(record.limit) if record.limit else record.limit,
        start=on_grid(record.start) if record.start else record.start,
        deadline=on_grid(record.deadline) if record.deadline else record.deadline,
    )
