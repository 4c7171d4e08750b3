"""A workload: the records of some traces on one cluster, each with the terms that it is run on."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway.core.planning.timeline import TICK_SECONDS, on_grid
from headway.model.errors import BadInputError
from headway.model.jobs import JobSpec, Preempt
from headway.model.limits import MAX_TRACE_GPUS
from headway.model.resources import Needs, Offer, Shape
from headway.sim.traces import Kind, Nodes, Record, Step, Trace, join_histories
from headway.sim.transfers import reads_of

AMPLE_MEMORY = 1 << 52
"""What a worker has where nothing says how much."""

_FOLDER = b"/"
"""The submitter's, which no simulated worker shares."""


class Settings(Struct, frozen=True):
    cluster: tuple[int, int] | None = None
    """Its nodes, and the CPUs of each."""
    gpus_per_node: int | None = None
    """Without this, a `cluster` runs jobs as if they needed none."""
    preempt: Preempt = Preempt.NEVER
    memory_per_cpu: int = 0
    suspend_rate: int = 32 << 20
    bandwidth: int | None = None
    placement: str = "earliest-finish"
    no_stealing: bool = False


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
        is_known = self.gpus > 0 or settings.gpus_per_node is not None
        self.ignores_gpus = not is_known and any(job.gpus for job in history.records)
        """Jobs ask for them, and nothing says how many the cluster has."""
        self._largest = max(offer.cpus for offer in self.workers)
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
        if (shape := self._shapes.get(key := (record.cpus, record.gpus, record.nodes))) is None:
            nodes = record.nodes or self._node_for_each_cpu(record)
            nodes = tuple((self._offered(needs), count) for needs, count in nodes)
            if len(self.workers) == 1:
                parts = [needs * count for needs, count in nodes]
                nodes = ((sum(parts[1:], parts[0]), 1),)
            shape = self._shapes[key] = Shape(nodes, stacks=True)
        return shape

    def sweep_spec(self, records: Sequence[Record], after: tuple[int, ...]) -> JobSpec:
        """A user would not know how long a workflow's tasks take, so they have no limit."""
        first = records[0]
        assert first.step is not None
        terms = (first.user, first.step.program, f"1-{len(records)}", Needs(first.cpus))
        return JobSpec(*terms, grace=0.0, after=after, portable=_FOLDER, reads=reads_of(records))

    def spec(self, record: Record, booking: int = 0) -> JobSpec:
        shape, preempt, cost = self.shape(record), self.settings.preempt, None
        if record.nodes:
            preempt = Preempt.CHECKPOINT if record.preemptible and not booking else Preempt.NEVER
        elif record.limit is None and preempt is Preempt.NEVER:
            preempt = Preempt.AUTO  # As for `submit`, `never` needs a limit.
        if preempt is Preempt.CHECKPOINT:
            save = self.save_seconds(record)
            cost = (save, save + self.move_seconds(record))
        return JobSpec(
            record.user,
            record.id,
            needs=shape.nodes[0][0],
            time=record.limit,
            grace=0.0,
            nodes=shape.count,
            preempt=preempt,
            not_before=record.start if record.kind is Kind.DEADLINE else None,
            deadline=record.deadline,
            immediate=record.kind is Kind.IMMEDIATE,
            booking=booking,
            force=True,
            portable=_FOLDER * bool(record.inputs),
            reads=reads_of([record]) if record.inputs else (),
            stacked=replace(shape, portable=_FOLDER) if record.inputs else shape,
            checkpoint_cost=cost,
        )

    def save_seconds(self, record: Record) -> float:
        return on_grid(self._memory_of_a_node(record) / self.settings.suspend_rate)

    def move_seconds(self, record: Record) -> float:
        bandwidth = self.settings.bandwidth
        return on_grid(self._memory_of_a_node(record) / bandwidth) if bandwidth else 0.0

    def _node_for_each_cpu(self, record: Record) -> Nodes:
        """Its GPUs are shared out among them as evenly as can be."""
        each, more = divmod(record.gpus, record.cpus)
        counts = {each + 1: more, each: record.cpus - more}
        memory = self.settings.memory_per_cpu
        return tuple((Needs(1, memory, gpus), count) for gpus, count in counts.items() if count)

    def _as_step(self, record: Record, step: Step) -> Record:
        """None is dropped, since others wait for it."""
        run, cpus = max(on_grid(record.run), TICK_SECONDS), min(record.cpus, self._largest)
        return replace(record, run=run, cpus=cpus, step=step)

    def _memory_of_a_node(self, record: Record) -> int:
        """Nodes save, move and restore side by side, so the largest sets the time."""
        if record.nodes:
            return max(needs.memory for needs, _ in record.nodes)
        return self.settings.memory_per_cpu * min(record.cpus, self._largest)

    def _offered(self, needs: Needs) -> Needs:
        """Only a site says how much there is of other things than CPUs."""
        return needs if self._on_a_site else replace(needs, resources=())


def _cluster(traces: Sequence[Trace], settings: Settings) -> list[Offer]:
    if settings.cluster:
        nodes, cpus = settings.cluster
        return [Offer(cpus, AMPLE_MEMORY, _gpu_ids(settings.gpus_per_node or 0))] * nodes
    if sites := [trace.site for trace in traces if trace.site]:
        if any(site != sites[0] for site in sites):
            raise BadInputError("The files describe different sites. Choose with --cluster.")
        return [replace(offer, memory=offer.memory or AMPLE_MEMORY) for offer in sites[0]]
    cpus = max(trace.cpus or trace.most_at_once(lambda job: job.cpus) for trace in traces)
    gpus = max(trace.most_at_once(lambda job: job.gpus) for trace in traces)
    return [Offer(cpus or 1, AMPLE_MEMORY, _gpu_ids(gpus))]


def _gpu_ids(count: int) -> tuple[str, ...]:
    if count > MAX_TRACE_GPUS:
        raise BadInputError(
            f"A node would have {count:,} GPUs, and the limit is {MAX_TRACE_GPUS:,}. "
            "State the machines with --cluster."
        )
    return tuple(map(str, range(count)))


def _on_grid(record: Record) -> Record:
    start, deadline, limit = (
        x and on_grid(x) for x in (record.start, record.deadline, record.limit)
    )
    submit, run = on_grid(record.submit), on_grid(record.run)
    return replace(record, submit=submit, run=run, limit=limit, start=start, deadline=deadline)
