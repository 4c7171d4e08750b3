"""What a trace says, whatever its format."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import accumulate, chain
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from headway.model.resources import Needs, Offer

Nodes = tuple[tuple[Needs, int], ...]


class Line(NamedTuple):
    number: int
    text: str


class Kind(Enum):
    BEST_EFFORT = auto()
    IMMEDIATE = auto()
    RESERVED = auto()
    DEADLINE = auto()


class File(NamedTuple):
    id: str
    size: int


class Step(Struct, frozen=True):
    """A task's part in a workflow. Tasks with the same `sweep` are submitted as one job."""

    program: str
    sweep: int
    after: tuple[int, ...]
    """The sweeps that the task waits for."""
    outputs: tuple[File, ...]
    workflow: int = 0


class Record(Struct, frozen=True, gc=False):
    """One job, lease or task of a workflow. Only a lease has `nodes` as well as `cpus`."""

    id: str
    user: str
    submit: float
    run: float
    limit: float | None
    cpus: int
    nodes: Nodes = ()
    preemptible: bool = False
    kind: Kind = Kind.BEST_EFFORT
    start: float | None = None
    """The exact start of a reserved lease, or the earliest start of one with a deadline."""
    deadline: float | None = None
    waited: float | None = None
    """How long the job waited on the machine that the trace was taken on, if that is known."""
    gpus: int = 0
    inputs: tuple[File, ...] = ()
    step: Step | None = None


class Trace(Struct):
    records: list[Record] = []
    dropped: Counter[str] = field(default_factory=Counter)
    site: list[Offer] = []
    cpus: int = 0
    """The size of the machine that the trace was taken on, or 0 if it does not say."""
    dated: bool = False
    """Whether times count from 1970, and not from the trace's own start."""
    unused_columns: list[str] = []

    def most_at_once(self, amount: Callable[[Record], int]) -> int:
        """The most CPUs or GPUs in use at once. A job whose wait is unknown counts by itself."""
        changes = []
        for job in self.records:
            if job.waited is not None and (held := amount(job)):
                start = job.submit + job.waited
                changes += [(start, held), (start + job.run, -held)]
        at_once = accumulate(change for _, change in sorted(changes))
        return max(chain(at_once, map(amount, self.records)), default=0)

    def add_batch_job(self, job: Record) -> None:
        if job.submit < 0:
            self.dropped["no submit time"] += 1
        elif job.run <= 0:
            self.dropped["no run time"] += 1
        elif job.limit is not None and job.limit <= 0:
            self.dropped["no time limit"] += 1
        elif job.cpus <= 0:
            self.dropped["no CPUs"] += 1
        else:
            self.records.append(replace(job, run=min(job.run, job.limit or job.run)))


def join_histories(traces: Sequence[Trace]) -> Trace:
    """Join dated traces, which may overlap, into one. It does not state the machine's size."""
    records = [record for trace in traces for record in trace.records]
    distinct = {(record.id, record.submit, record.waited): record for record in records}.values()
    dropped = sum((trace.dropped for trace in traces), Counter[str]())
    dropped += Counter({"listed twice": len(records) - len(distinct)})
    unused = [*dict.fromkeys(name for trace in traces for name in trace.unused_columns)]
    epoch = min((record.submit for record in distinct), default=0)
    return Trace(
        records=[replace(record, submit=record.submit - epoch) for record in distinct],
        dropped=dropped,
        unused_columns=unused,
    )


class Malformed(Exception):  # noqa: N818
    """A fault in a trace. Whoever knows the file's name turns it into an error for a user."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
