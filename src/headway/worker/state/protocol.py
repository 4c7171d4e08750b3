"""What a worker and a deputy say to each other.

A deputy outlives upgrades, so a worker must understand the deputies of earlier releases, and be
understood by them. It gives them no new leases. Fields may be added at the end of any message, with
defaults. Any other change to these messages, or to what is inside them, needs a new `PROTOCOL`.
`tests/release/deputy.txt` pins them.

Each side numbers its frames, and says which of the other's it has dealt with. A deputy keeps its
results and output until the server has stored them, and sends them again to each new worker.
"""

from msgspec import Struct, msgpack

from headway.model.measurements import Measurements
from headway.model.messages import (
    AttemptKey,
    HoldOutput,
    Output,
    Probe,
    ProbeReply,
    StepCall,
    StepReply,
)
from headway.worker.devices.readings import GpuReading
from headway.worker.state.events import ForWorker, Holding, Tagged, WorkerEvent

PROTOCOL = 1
OLDEST_PROTOCOL = 1
"""A worker can adopt the deputies of this protocol, up to its own."""


class Ping(Tagged, frozen=True):
    """Asks for a frame in reply, as any item does."""


class Dismiss(Tagged, frozen=True):
    """Exit now, and kill whatever still runs."""


class Logged(Tagged, frozen=True):
    """Text for the worker's own log, since a deputy has none."""

    text: str


class GpusRead(Tagged, frozen=True):
    """Fresh readings, by id, of the GPUs that the deputy's leases have."""

    readings: dict[str, GpuReading]


class AttemptsMeasured(Tagged, frozen=True):
    """What the deputy's attempts use. It replaces the last."""

    attempts: list[tuple[AttemptKey, Measurements]]


ToDeputyItem = WorkerEvent | Probe | HoldOutput | StepCall | GpusRead | Ping | Dismiss
FromDeputyItem = ForWorker | Output | ProbeReply | StepReply | AttemptsMeasured | Logged


class ToDeputy(Struct, frozen=True, array_like=True):
    """A worker's frame. Each worker numbers its own from 1."""

    number: int
    items: list[ToDeputyItem]
    stored: int
    """The last of the deputy's frames whose results and output the server has stored."""
    server_offset: float | None
    """The server's wall clock less this machine's steady clock. None while out of contact."""


class Status(Struct, frozen=True, array_like=True):
    leases: frozenset[int] = frozenset()
    """Those with an attempt that is queued, runs, or has a result that is not stored yet."""
    holding: Holding = Holding()
    busy: bool = False
    """Whether any attempt has started and not ended."""
    has_backlog: bool = False
    """Whether every lease has a queued attempt, so that its reports are not urgent."""
    has_steps: bool = False
    """Whether it has any step, which may have output left after its attempt has ended."""


class FromDeputy(Struct, frozen=True, array_like=True):
    """A deputy's frame. It numbers them from 1, for all its life."""

    number: int
    items: list[FromDeputyItem]
    seen: int
    """The last of the worker's frames that it has acted on."""
    status: Status


decode_to_deputy = msgpack.Decoder(ToDeputy).decode
decode_from_deputy = msgpack.Decoder(FromDeputy).decode
