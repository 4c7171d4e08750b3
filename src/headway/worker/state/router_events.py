"""What goes into a worker's router, and what comes out."""

from msgspec import Struct

from headway.model.messages import (
    AttemptKey,
    Grant,
    HoldOutput,
    InventoryUpdate,
    Occupied,
    Order,
    Prefetch,
    Probe,
    Report,
    SideMessage,
    StepCall,
)
from headway.model.users import Account
from headway.worker.state.deputies import DeputyRecord
from headway.worker.state.events import Abandon, Collect, ExpectRestart, StagingEvent, Terminated
from headway.worker.state.protocol import FromDeputy, GpusRead, Logged, ToDeputy


class ServerFrame(Struct, frozen=True):
    """Orders, and the time on the server's clock at which they were sent."""

    orders: list[Order]
    server_now: float


class SessionStarted(Struct, frozen=True):
    """A new session with the server began."""


class ConnectionLost(Struct, frozen=True):
    """The server is out of contact."""


class Recovered(Struct, frozen=True):
    """The deputies of the last worker, and the attempts whose files it had staged."""

    deputies: list[DeputyRecord]
    staged: list[AttemptKey]


class DeputyFrame(Struct, frozen=True):
    deputy: str
    frame: FromDeputy


class DeputyGone(Struct, frozen=True):
    """A deputy has exited or died. With a `problem`, which is a clause, it never started."""

    deputy: str
    problem: str | None = None


class Receipt(Struct, frozen=True):
    """As an action, it follows a deputy's frame to the uplink. It returns once that is stored."""

    deputy: str
    frame: int


RouterEvent = (
    ServerFrame
    | SessionStarted
    | ConnectionLost
    | Terminated
    | ExpectRestart
    | Probe
    | HoldOutput
    | StepCall
    | Recovered
    | DeputyFrame
    | DeputyGone
    | Receipt
    | StagingEvent
    | InventoryUpdate
    | Occupied
    | GpusRead
)


class StartDeputy(Struct, frozen=True):
    """Start a deputy. It first kills its `predecessor`, and all that that has left."""

    deputy: str
    account: Account
    predecessor: str | None = None


class SendFrame(Struct, frozen=True):
    deputy: str
    frame: ToDeputy


class Disconnect(Struct, frozen=True):
    """Close the connection to a deputy that has been given up."""

    deputy: str


class SaveRecords(Struct, frozen=True):
    """Write the deputies down, before any frame that follows is sent."""

    deputies: list[DeputyRecord]


class NeedsSession(Struct, frozen=True):
    """Ask the server for a new session, since the last `Hello` was incomplete."""


class Stage(Struct, frozen=True):
    """Prepare the files of `grant.attempts[position]`."""

    key: AttemptKey
    grant: Grant
    position: int


StagingAction = Stage | Collect | Abandon | Prefetch
DeputyAction = StartDeputy | SendFrame | Disconnect
ForServer = Report | SideMessage | Receipt
RouterAction = DeputyAction | SaveRecords | StagingAction | ForServer | NeedsSession | Logged
