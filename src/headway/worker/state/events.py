"""What goes into the worker's state machine, and what comes out."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from headway.model.files import OutputStamps
from headway.model.jobs import Outcome, Stream
from headway.model.messages import (
    Grant,
    Key,
    LeaseReport,
    Leaving,
    Occupied,
    Order,
    Parcels,
    Prefetch,
    Stocked,
    Terms,
)


class LogSpec(NamedTuple):
    """One stream of an attempt on one node. It is `redirected` if it goes to a user's file."""

    key: Key
    rank: int
    stream: Stream
    redirected: bool = False
    appends: bool = False


class Ordered(Struct, frozen=True):
    """Orders, and the time on the server's clock at which they were sent."""

    orders: list[Order]
    server_now: float


class Greeted(Struct, frozen=True):
    """A new session began."""


class CutOff(Struct, frozen=True):
    """The server is out of contact."""


class Terminated(Struct, frozen=True):
    """The worker was told to exit, other than by the server."""


class Spawned(Struct, frozen=True):
    key: Key
    wall_time: float


class Measured(Struct, frozen=True):
    key: Key
    memory: int


class Backgrounded(Struct, frozen=True):
    """The command has exited with 0, and work that it started in the background goes on."""

    key: Key


class Lingering(Struct, frozen=True):
    """Its work is over, but a helper or a daemon still runs, or its output is not yet sent."""

    key: Key


class Exited(Struct, frozen=True):
    """Nothing of the attempt is left. The outcome is as the operating system saw it."""

    key: Key
    outcome: Outcome


class Lodging(Struct, frozen=True):
    """What staging has made for an attempt: a folder to run in, if any, and variables."""

    cwd: bytes | None = None
    env: dict[bytes, bytes] = {}
    stamps: OutputStamps | None = None
    """How its outputs were found, if later attempts will need to know."""


class Staged(Struct, frozen=True):
    """With an `Outcome`, its files could not be made ready, and it has failed."""

    key: Key
    result: Lodging | Outcome


class Collected(Struct, frozen=True):
    key: Key
    outcome: Outcome
    parcels: Parcels = Parcels()


_OfProcesses = Spawned | Measured | Backgrounded | Lingering | Exited | Occupied
Event = Ordered | Greeted | CutOff | Terminated | _OfProcesses | Staged | Collected | Stocked


class Stage(Struct, frozen=True):
    """Make ready the files of `grant.tickets[place]`. Answered with `Staged`, unless abandoned."""

    key: Key
    grant: Grant
    place: int


class Collect(Struct, frozen=True):
    """See to what a staged attempt has left. Answered with `Collected`, unless abandoned."""

    key: Key
    outcome: Outcome


class Abandon(Struct, frozen=True):
    """Do no more for an attempt, and remove what was made for it."""

    key: Key


class Spawn(Struct, frozen=True):
    """Start an attempt. It is `grant.tickets[place]`, and runs under `terms` as they are now."""

    key: Key
    grant: Grant
    place: int
    terms: Terms
    gpus: tuple[str, ...]
    lodging: Lodging = Lodging()


class Sign(Enum):
    TERMINATE = auto()
    CHECKPOINT = auto()
    KILL = auto()
    STOP = auto()
    CONTINUE = auto()


class Signal(Struct, frozen=True):
    """Signal every process of an attempt. For a checkpoint, see `checkpointing`."""

    key: Key
    sign: Sign


Chore = Stage | Collect | Abandon | Prefetch
Action = Spawn | Signal | Chore | LeaseReport | Occupied | Stocked | Leaving
