"""What goes into the worker's state machine, and what comes out."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from headway.model.files import OutputStamps
from headway.model.jobs import Outcome, Stream
from headway.model.messages import (
    AttemptKey,
    Grant,
    InventoryUpdate,
    LeaseReport,
    Leaving,
    Occupied,
    Order,
    Prefetch,
    Terms,
    Uploaded,
)


class LogSpec(NamedTuple):
    """One stream of an attempt on one node. It is `redirected` if it goes to a user's file."""

    key: AttemptKey
    rank: int
    stream: Stream
    redirected: bool = False
    appends: bool = False


class OrdersReceived(Struct, frozen=True):
    """Orders, and the time on the server's clock at which they were sent."""

    orders: list[Order]
    server_now: float


class SessionStarted(Struct, frozen=True):
    """A new session began."""


class ConnectionLost(Struct, frozen=True):
    """The server is out of contact."""


class Terminated(Struct, frozen=True):
    """The worker was told to exit, other than by the server."""


class Spawned(Struct, frozen=True):
    key: AttemptKey
    wall_time: float


class Measured(Struct, frozen=True):
    key: AttemptKey
    memory: int


class Backgrounded(Struct, frozen=True):
    """The command has exited with 0, and work that it started in the background goes on."""

    key: AttemptKey


class Lingering(Struct, frozen=True):
    """Its work is over, but a helper or a daemon still runs, or its output is not yet sent."""

    key: AttemptKey


class Exited(Struct, frozen=True):
    """Nothing of the attempt is left. The outcome is as the operating system saw it."""

    key: AttemptKey
    outcome: Outcome


class Workspace(Struct, frozen=True):
    """What staging has made for an attempt: a folder to run in, if any, and variables."""

    cwd: bytes | None = None
    env: dict[bytes, bytes] = {}
    stamps: OutputStamps | None = None
    """How its outputs were found, if later attempts will need to know."""


class Staged(Struct, frozen=True):
    """With an `Outcome`, its files could not be made ready, and it has failed."""

    key: AttemptKey
    result: Workspace | Outcome


class Collected(Struct, frozen=True):
    key: AttemptKey
    outcome: Outcome
    uploaded: Uploaded = Uploaded()


_OfProcesses = Spawned | Measured | Backgrounded | Lingering | Exited | Occupied
Event = (
    OrdersReceived
    | SessionStarted
    | ConnectionLost
    | Terminated
    | _OfProcesses
    | Staged
    | Collected
    | InventoryUpdate
)


class Stage(Struct, frozen=True):
    """Make ready the files of `grant.tickets[place]`. Answered with `Staged`, unless abandoned."""

    key: AttemptKey
    grant: Grant
    position: int


class Collect(Struct, frozen=True):
    """See to what a staged attempt has left. Answered with `Collected`, unless abandoned."""

    key: AttemptKey
    outcome: Outcome


class Abandon(Struct, frozen=True):
    """Do no more for an attempt, and remove what was made for it."""

    key: AttemptKey


class Spawn(Struct, frozen=True):
    """Start an attempt. It is `grant.tickets[place]`, and runs under `terms` as they are now."""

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


StagingAction = Stage | Collect | Abandon | Prefetch
Action = Spawn | Signal | StagingAction | LeaseReport | Occupied | InventoryUpdate | Leaving
