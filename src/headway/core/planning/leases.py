"""A lease: resources on one worker, held for one task or for a lane of them."""

from enum import StrEnum
from math import inf

from msgspec import Struct, field
from msgspec.structs import replace

from headway.model.resources import Needs


class Phase(StrEnum):
    ACTIVE = "active"
    PAUSING = "pausing"  # Asked to pause. It holds everything until the worker says that it has.
    PAUSED = "paused"


class Lease(Struct, omit_defaults=True, eq=False):
    """Stored as it stands. Change what it holds only inside `Calendar.changing`."""

    id: int
    job: int
    worker: str
    needs: Needs
    time: float | None
    grace: float
    origin: float
    """The latest moment from which one of its tasks counts its time limit."""
    width: int = 1
    gpus: tuple[str, ...] = ()
    lane: bool = False
    phase: Phase = Phase.ACTIVE
    tasks: dict[int, float | None] = field(default_factory=dict)
    """The index of each task sent to the worker, and when it started, if it has."""
    cancelled: set[int] = field(default_factory=set)
    recalling: bool = False
    paused_memory: int = 0
    paused_after: float = 0.0

    @property
    def span(self) -> float:
        """The longest that one task can hold its slot."""
        return span_of(self.time, self.grace)

    @property
    def end(self) -> float:
        return inf if self.phase is Phase.PAUSED else self.origin + self.span

    def holding(self) -> tuple[Needs, int]:
        """The needs and the number of slots that it keeps from everyone else."""
        if self.phase is not Phase.PAUSED:
            return self.needs, self.width
        named = tuple((name, amount * self.width) for name, amount in self.needs.resources)
        return replace(self.needs, cpus=0, memory=self.paused_memory, resources=named), 1


def span_of(time: float | None, grace: float) -> float:
    return inf if time is None else time + grace
