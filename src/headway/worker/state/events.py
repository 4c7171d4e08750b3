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
    """An attempt's command has started."""

    key: AttemptKey
    wall_time: float


class Measured(Struct, frozen=True):
    """The bytes of memory that an attempt's processes hold now."""

    key: AttemptKey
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


class Staged(Struct, frozen=True):
    """Staging has finished. If the result is an `Outcome`, it failed, and so has the attempt."""

    key: AttemptKey
    result: Workspace | Outcome


class Collected(Struct, frozen=True):
    """An attempt's outputs and checkpoint have been checked, and uploaded if need be."""

    key: AttemptKey
    outcome: Outcome
    uploaded: Uploaded = Uploaded()


_ProcessEvent = Spawned | Measured | Backgrounded | Lingering | Exited | Occupied
Event = (
    OrdersReceived
    | SessionStarted
    | ConnectionLost
    | Terminated
    | _ProcessEvent
    | Staged
    | Collected
    | InventoryUpdate
)


class Stage(Struct, frozen=True):
    """Prepare the files of `grant.attempts[position]`. `Staged` answers, unless abandoned."""

    key: AttemptKey
    grant: Grant
    position: int


class Collect(Struct, frozen=True):
    """Check and upload what a staged attempt has left. `Collected` answers, unless abandoned."""

    key: AttemptKey
    outcome: Outcome


class Abandon(Struct, frozen=True):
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


StagingAction = Stage | Collect | Abandon | Prefetch
Action = Spawn | Signal | StagingAction | LeaseReport | Occupied | InventoryUpdate | Leaving
