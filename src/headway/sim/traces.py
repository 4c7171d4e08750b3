"""What a trace says, whatever its format."""

from collections import Counter
from enum import Enum, auto

from msgspec import Struct, field

from headway.model.resources import Needs, Offer

Nodes = tuple[tuple[Needs, int], ...]


class Kind(Enum):
    BEST_EFFORT = auto()
    IMMEDIATE = auto()
    RESERVED = auto()
    DEADLINE = auto()


class Record(Struct, frozen=True, gc=False):
    """One job or lease. A batch job has only `cpus`; a lease has `nodes` as well."""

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
    """Exact if it is reserved, and the earliest if it has a deadline."""
    deadline: float | None = None


class Trace(Struct):
    records: list[Record] = []
    dropped: Counter[str] = field(default_factory=Counter)
    site: list[Offer] = []
    cpus: int = 0
    """The size of the machine that it was taken on, if it says."""
    dated: bool = False
    """Its times count from 1970, and not from its own start."""

    def add_batch_job(
        self, id: str, user: str, submit: float, run: float, limit: float | None, cpus: int
    ) -> None:
        if submit < 0:
            self.dropped["no submit time"] += 1
        elif run <= 0:
            self.dropped["no run time"] += 1
        elif limit is not None and limit <= 0:
            self.dropped["no time limit"] += 1
        elif cpus <= 0:
            self.dropped["no CPUs"] += 1
        else:
            self.records.append(Record(id, user, submit, min(run, limit or run), limit, cpus))


class Malformed(Exception):  # noqa: N818
    """A fault in a trace. Whoever knows the file's name turns it into an error for a user."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
