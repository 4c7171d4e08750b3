"""What goes into a deputy's state machine, and what comes out."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from headway.model import messages
from headway.model.files import OutputStamps
from headway.model.jobs import Outcome, Recipient, Stream
from headway.model.messages import (
    AttemptKey,
    Grant,
    LeaseReport,
    Leaving,
    Occupied,
    Recall,
    Steal,
    Stop,
    Terms,
    Uploaded,
)

LeaseOrder = Grant | Recall | Steal | Stop | messages.Signal


class LogSpec(NamedTuple):
    """One stream of an attempt on one node. It is `redirected` if it goes to a user's file."""

    key: AttemptKey
    rank: int
    stream: Stream
    redirected: bool = False
    appends: bool = False


class Tagged(Struct, frozen=True, array_like=True, tag=True):
    """An event or action that also travels between a worker and a deputy."""


class Holding(Struct, frozen=True, array_like=True):
    """Resources that attempts hold."""

    amounts: dict[str, int] = {}
    gpus: dict[str, int] = {}
    """The thousandths of each GPU, by id."""
    overdrawn: frozenset[str] = frozenset()
    """The GPUs on which an attempt has more memory than its part, so that no other may start."""
    awaited: frozenset[str] = frozenset()
    """The overdrawn GPUs for which an attempt waits."""


class OrdersReceived(Tagged, frozen=True):
    """Orders. Adding `skew` turns one of their times into one of this machine's steady clock."""

    orders: list[LeaseOrder]
    skew: float


class HeldElsewhere(Tagged, frozen=True):
    """What the worker's other deputies hold now."""

    holding: Holding


class ReturnQueues(Tagged, frozen=True):
    """Give back every attempt that has not started."""


class Terminated(Tagged, frozen=True):
    """End every attempt, and start no more."""


class ExpectRestart(Tagged, frozen=True):
    """The worker is about to restart on purpose, for which the server allows longer."""


class Orphaned(Struct, frozen=True):
    """The deputy's worker has gone."""


class Adopted(Struct, frozen=True):
    """The deputy has a worker again."""


class Spawned(Struct, frozen=True):
    """An attempt's command has started."""

    key: AttemptKey
    wall_time: float


class Measured(Struct, frozen=True):
    """The bytes of memory that an attempt's processes hold now."""

    key: AttemptKey
    memory: int


class CpusMeasured(Struct, frozen=True):
    """How many CPUs each attempt keeps busy now, where that is known."""

    use: dict[AttemptKey, float | None]


class GpuMemoryMeasured(Struct, frozen=True):
    """The bytes that an attempt is known to have on one of its GPUs."""

    key: AttemptKey
    gpu: str
    memory: int


class Backgrounded(Struct, frozen=True):
    """The command has exited with 0, and work that it started in the background goes on."""

    key: AttemptKey


class Lingering(Struct, frozen=True):
    """An attempt's work is over, but a helper or a daemon still runs, or output is unsent."""

    key: AttemptKey


class Exited(Struct, frozen=True):
    """Nothing of the attempt is left. The outcome is as the operating system saw it."""

    key: AttemptKey
    outcome: Outcome


class Workspace(Struct, frozen=True):
    """What staging has prepared for an attempt: a folder to run in, if any, and variables."""

    cwd: bytes | None = None
    env: dict[bytes, bytes] = {}
    stamps: OutputStamps | None = None
    """The stamps of its outputs before it started, if later attempts will need them."""


class Staged(Tagged, frozen=True):
    """An attempt's files are ready."""

    key: AttemptKey
    workspace: Workspace


class StagingFailed(Tagged, frozen=True):
    """An attempt's files cannot be prepared, so it has failed."""

    key: AttemptKey
    outcome: Outcome


class Collected(Tagged, frozen=True):
    """An attempt's outputs and checkpoint have been checked, and uploaded if need be."""

    key: AttemptKey
    outcome: Outcome
    uploaded: Uploaded = Uploaded()


StagingEvent = Staged | StagingFailed | Collected
WorkerEvent = (
    OrdersReceived
    | HeldElsewhere
    | Occupied
    | ReturnQueues
    | Terminated
    | ExpectRestart
    | StagingEvent
)
"""The events that a deputy gets from its worker."""
ProcessEvent = (
    Spawned | Measured | CpusMeasured | GpuMemoryMeasured | Backgrounded | Lingering | Exited
)
Event = WorkerEvent | ProcessEvent | Orphaned | Adopted


class NeedsStaging(Tagged, frozen=True):
    """Have a queued attempt's files prepared. `Staged` or `StagingFailed` answers."""

    lease: int
    key: AttemptKey


class Collect(Tagged, frozen=True):
    """Check and upload what a staged attempt has left. `Collected` answers, unless abandoned."""

    key: AttemptKey
    outcome: Outcome


class Abandon(Tagged, frozen=True):
    """Do no more for an attempt, and remove what was made for it."""

    key: AttemptKey


class Spawn(Struct, frozen=True):
    """Start `grant.attempts[position]`, under `terms`, which may be newer than the grant's."""

    key: AttemptKey
    grant: Grant
    position: int
    terms: Terms
    gpus: tuple[str, ...]
    workspace: Workspace = Workspace()


class SignalKind(Enum):
    TERMINATE = auto()
    CHECKPOINT = auto()
    KILL = auto()
    STOP = auto()
    CONTINUE = auto()


class Signal(Struct, frozen=True):
    """Signal every process of an attempt. For a checkpoint, see `checkpointing`."""

    key: AttemptKey
    kind: SignalKind


class SendSignal(Struct, frozen=True):
    """Send a signal that the user has chosen to some of an attempt's processes."""

    key: AttemptKey
    number: int
    to: Recipient


class Explain(Struct, frozen=True):
    """Add a line to an attempt's standard error, with a sentence on why it is being ended."""

    key: AttemptKey
    cause: str


StagingRequest = NeedsStaging | Collect | Abandon
ForWorker = StagingRequest | LeaseReport | Leaving
Action = Spawn | Signal | SendSignal | Explain | ForWorker
