"""What the server and a worker say to each other, whatever engine carries it.

Orders go down and reports go up, in numbered frames that belong to a session. The server opens a
session, and the worker answers with a `Hello` that states all it holds. Whenever either side
misses a frame, the server opens a new session, so no order is ever resent or replayed.
"""

from math import inf
from typing import NamedTuple

import msgspec
from msgspec import Struct

from headway.model.commands import Command
from headway.model.files import FolderProof, Input, Locality, Name, OutputStamps, Route
from headway.model.jobs import Outcome, Recipient, Stream
from headway.model.measurements import Figures, Measurements
from headway.model.options import SSH_PORT
from headway.model.resources import Needs, Offer
from headway.model.steps import StepRequest, StepResult
from headway.model.users import Account, AccountAccess

PROTOCOL = 6
HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 60.0

AttemptId = tuple[int, int]
"""Identifies an attempt within its job: the task's index, and the attempt's number."""

SessionId = tuple[int, int]
"""The server's generation and a count within it: a later session always compares greater."""


class AttemptKey(NamedTuple):
    """Identifies an attempt among those of all jobs. `task` is its task's index."""

    job: int
    task: int
    attempt: int


class _Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class Terms(Struct, frozen=True, array_like=True):
    """A lease as its worker enforces it, with or without the server. Times are the server's.

    Up to `width` tasks run at once, and none starts later than `start_within` after these terms
    arrive. They are paused from `pause_at` until newer terms say otherwise. They are told to go
    `notice` before `evict_by`, with SIGUSR1 if they checkpoint, and are killed when that comes.
    """

    lease: int
    job: int
    needs: Needs
    width: int
    gpus: tuple[str, ...]
    time: float | None
    grace: float
    start_within: float = inf
    pause_at: float = inf
    evict_by: float = inf
    notice: float = 0.0
    checkpoints: bool = False
    halt_after: int = 0
    """After this many failures in a row, the worker returns the queued tasks. 0 means never."""
    revision: int = 0
    adopts: AttemptId | None = None
    """An attempt of the job that may be running in a lane, and belongs to this lease from now."""
    rank: int = 0
    nodes: tuple[str, ...] = ()
    sandbox: bool = False
    """Whether each task runs in a folder of the worker's, in place of its job's."""
    account: Account = Account()
    staged: bool = False
    """Whether each task's files are prepared before it starts, and collected after it exits."""
    carries_checkpoints: bool = False
    """Whether checkpoints are fetched from the server's host, and uploaded to it."""
    gated: bool = False
    """Whether the task may be staged but not started, since another of its nodes is not `Ready`."""
    addresses: tuple[str, ...] = ()
    """The address of each of `nodes`, as its `Ready` gave it. Known once the gate is open."""
    main_port: int = 0
    """The port that the first node's `Ready` gave."""
    takes_turns: bool = False
    """Whether its tasks run now and then while they are paused, in case others wait for them."""
    relay: int = 0
    """The relay that it is in, of whose leases only `relay_slots` may have begun at a time."""
    relay_slots: int = 0
    standby: bool = False
    """Whether it waits for one of those slots, behind the standbys that were granted before it."""


class TaskHistory(Struct, frozen=True, array_like=True):
    """What a worker must know of a task's earlier attempts."""

    checkpointed: bool = False
    stamps: OutputStamps | None = None


class Grant(_Message, frozen=True):
    """Set a lease's terms, and queue tasks in it. The core leaves the command to its driver."""

    terms: Terms
    attempts: tuple[AttemptId, ...] = ()
    command: Command | None = None
    rows: tuple[list[bytes], ...] = ()
    checkpoints: bytes = b""
    """The folder that has a checkpoint folder for each of the job's tasks."""
    histories: dict[int, TaskHistory] = {}
    """The history of each task that has run before, by index."""

    def history_of(self, index: int) -> TaskHistory:
        return self.histories.get(index) or TaskHistory()


class Recall(_Message, frozen=True):
    """Give back the lease's tasks that have not started. Always answered with `Returned`."""

    lease: int


class Steal(_Message, frozen=True):
    """Give back those of these tasks that have not started. Always answered with `Returned`."""

    lease: int
    id: int
    attempts: tuple[AttemptId, ...]


class Prefetch(_Message, frozen=True):
    """Fetch the inputs of tasks that are likely to come. The driver adds the command."""

    job: int
    indexes: tuple[int, ...]
    account: Account
    sandbox: bool
    command: Command | None = None
    rows: tuple[list[bytes], ...] = ()


class Stop(_Message, frozen=True):
    """End these attempts if they run, and give them back if they are queued."""

    lease: int
    attempts: tuple[AttemptId, ...]


class Signal(_Message, frozen=True):
    """Send a signal to those of these attempts that run. It is not answered."""

    lease: int
    attempts: tuple[AttemptId, ...]
    number: int
    to: Recipient


class Retire(_Message, frozen=True):
    """End every attempt, report it, and exit. A worker that is `refused` was never let in."""

    reason: str = "The server was stopped."
    refused: bool = False
    name_taken: bool = False
    try_again: bool = False
    """Whether the worker should try to join again, since its name may soon be free."""


class Restart(_Message, frozen=True):
    """Start again from what is installed now, under the same identity. Attempts run on."""


class Probe(_Message, frozen=True):
    """Is the folder at this path the server's? See `headway.files.probes`."""

    id: int
    folder: bytes
    proof: FolderProof
    account: Account = Account()


class StatRequest(_Message, frozen=True):
    """Which of these inputs are under the worker's roots? It also adds them to its inventory."""

    id: int
    account: Account
    inputs: list[Input]


class HoldOutput(_Message, frozen=True):
    """Send no more of these streams while their attempts run, since their readers are behind.

    It replaces any earlier list, and is not answered.
    """

    streams: list[tuple[AttemptKey, Stream]]


class StepCall(_Message, frozen=True):
    """A request about a step. Without a `deputy`, it is for the one that runs the attempt."""

    id: str
    attempt: AttemptKey
    deputy: str
    step: str
    request: StepRequest


class StepReply(_Message, frozen=True):
    """The answer to a `StepCall`. The worker adds which `deputy` gave it."""

    id: str
    result: StepResult
    deputy: str = ""


class Output(_Message, frozen=True):
    """A piece of an attempt's output, from a worker that cannot write the server's files.

    It may come again after a new `Hello`, so it says where it belongs in that attempt's output.
    With `appends`, that follows the earlier attempts' in a user's file.
    """

    job: int
    index: int
    attempt: int
    rank: int
    stream: Stream
    offset: int
    data: bytes
    appends: bool = False


class Started(_Message, frozen=True):
    """An attempt's command has started, at the wall-clock time `at`."""

    lease: int
    job: int
    index: int
    attempt: int
    at: float
    stamps: OutputStamps | None = None
    """The stamps of its outputs, which the server keeps for the task's later attempts."""


class Uploaded(Struct, frozen=True, array_like=True):
    """Which of its files an attempt has sent to the server's host."""

    outputs: bool = False
    checkpoint: bool = False


class Ended(_Message, frozen=True):
    """An attempt is over, and none of its processes is left."""

    lease: int
    job: int
    index: int
    attempt: int
    outcome: Outcome
    uploaded: Uploaded = Uploaded()
    stamps: OutputStamps | None = None
    """As in `Started`, which is not sent for an attempt that ends at once."""
    ends: tuple[Output, ...] = ()
    """An empty piece at the end of each stream that was sent, which shows if any was lost."""


class Returned(_Message, frozen=True):
    """Attempts that never started, and never will. `steal` is the id of any `Steal` it answers."""

    lease: int
    attempts: tuple[AttemptId, ...]
    steal: int = 0
    late: bool = False
    """Whether they are returned because their inputs did not arrive in time."""


class Lost(_Message, frozen=True):
    """The deputy that held a lease has died. Any of its attempts may have run, and none does now.

    Like `Ended`, it is sent until it has been stored. Until then, grants of that lease are ignored.
    """

    lease: int


class Ready(_Message, frozen=True):
    """A gated lease's task is staged on this node. The first node also finds a free `port`."""

    lease: int
    address: str = ""
    """Where the task's other nodes can reach this one."""
    port: int = 0


class Vacated(_Message, frozen=True):
    """An attempt's processes are gone, and it holds nothing. Its files are still being sent."""

    lease: int


class Transfer(Struct, frozen=True, array_like=True):
    """One file that a worker has fetched, from which the scheduler estimates bandwidth."""

    route: Route
    size: int
    seconds: float


class InventoryUpdate(_Message, frozen=True):
    """The inputs and outputs that a worker now holds, with sizes, and those that it has lost."""

    gained: dict[Name, int] = {}
    lost: tuple[Name, ...] = ()
    made: bool = False
    """Whether `gained` is a task's output, so that all other copies are out of date."""
    transfers: tuple[Transfer, ...] = ()


class Paused(_Message, frozen=True):
    """A lease's processes are stopped. They hold `memory`; the youngest has run for `ran`."""

    lease: int
    revision: int
    memory: int
    ran: float


class MemoryGrew(_Message, frozen=True):
    """A lease's processes hold much more memory than was declared or last reported."""

    lease: int
    memory: int


class SpareMemory(_Message, frozen=True):
    """How much more memory the worker's tasks could take. With 0, it is running short."""

    memory: int


class Leaving(_Message, frozen=True):
    """The worker starts nothing more, and exits once its results are acknowledged."""


class GpuHolder(Struct, frozen=True, array_like=True):
    """Whatever uses a GPU that Headway did not give it. `accounts` own its processes."""

    text: str
    accounts: tuple[str, ...] = ()


class Occupied(_Message, frozen=True):
    """All of the worker's GPUs that are in use outside Headway, by id."""

    gpus: dict[str, GpuHolder]


class GpuProblems(_Message, frozen=True):
    """Why each GPU whose processes are unknown is so, and why any GPUs are not offered at all."""

    unwatched: dict[str, str] = {}
    errors: tuple[str, ...] = ()


class ProbeReply(_Message, frozen=True):
    """The answer to a `Probe`. A `problem` is why the worker cannot use the probe's account."""

    id: int
    shared: bool
    problem: str | None = None


class StatReply(_Message, frozen=True):
    """The answer to a `StatRequest`: each input's size, or its negated error number."""

    id: int
    sizes: list[int]


class LiveUse(_Message, frozen=True):
    """What a worker's attempts use, and how busy and full its GPUs are. It replaces the last."""

    attempts: list[tuple[AttemptKey, Measurements]]
    gpus: dict[str, Figures]


class Profile(Struct, frozen=True, omit_defaults=True):
    """Who a worker is. A new process keeps the identity only if it adopts the old one's deputies.

    Only `pid` and `version` may then differ, and its offer may have more GPUs or say more of them.
    """

    identity: str
    name: str
    host: str
    pid: int
    offer: Offer
    joined: bool = False
    """Whether it joined with a ticket. If not, it is the local worker, which the server starts."""
    labels: tuple[str, ...] = ()
    rack: str | None = None
    priority: int = 0
    idle_timeout: float | None = None
    no_shared_fs: bool = False
    run_as_user: bool = False
    keyring: str = ""
    """The folder in which it keeps the `AccountAccess` that it was last sent."""
    ssh_port: int = SSH_PORT
    boot: str = ""
    """The id of its running kernel."""
    succeeds: str = ""
    """The identity of its predecessor, if it has made sure that no process of that one is left."""
    roots: dict[str, str] = {}
    pilot: int = 0
    owner: str | None = None
    """The only user whom it serves, if it is a pilot with such a limit."""
    lent: dict[str, str] = {}
    """Environment variables for its tasks, which name the files of its pilot's credential."""
    version: str = ""
    """The release of Headway that its process runs."""

    @property
    def locality(self) -> Locality:
        return Locality(self.boot, self.rack)


class Hello(_Message, frozen=True):
    """All that a worker holds. A queued attempt that is not listed here has never started."""

    profile: Profile
    running: tuple[Started, ...] = ()
    ended: tuple[Ended, ...] = ()
    leaving: bool = False
    lifetime: float = inf
    """The seconds for which the worker can still run tasks."""
    occupied: dict[str, GpuHolder] = {}
    inventory: dict[Name, int] = {}
    bytes_fetched: int = 0
    lost: tuple[Lost, ...] = ()
    unknown: tuple[int, ...] = ()
    """Leases whose deputy has not answered yet. Another `Hello` follows once it has."""
    gpu_problems: GpuProblems = GpuProblems()


Order = Grant | Recall | Steal | Prefetch | Stop | Signal | Retire | Restart
LeaseReport = Started | Ended | Returned | Lost | Ready | Vacated | Paused | MemoryGrew
Report = Hello | LeaseReport | Occupied | GpuProblems | SpareMemory | InventoryUpdate | Leaving
Query = Probe | StatRequest | HoldOutput | StepCall
SideMessage = Output | ProbeReply | StatReply | LiveUse | StepReply
"""Queries go down and side messages go up in the same frames, but bypass the state machines."""


class Down(Struct, frozen=True):
    """A frame from the server. Number 0 opens its session; `ack` counts the frames stored."""

    cluster: str
    session: SessionId
    number: int
    ack: int
    now: float
    orders: list[Order] = []
    protocol: int = PROTOCOL
    queries: list[Query] = []
    access: AccountAccess | None = None
    """It replaces what the worker had, before any of the frame's orders and queries is taken."""
    use_interval: float = HEARTBEAT_SECONDS
    """The least time from one of the worker's `LiveUse` messages to the next."""


class Up(Struct, frozen=True):
    """A frame from a worker. Number 0 holds its `Hello`. `needs_session` asks for a new session."""

    session: SessionId
    number: int
    reports: list[Report] = []
    needs_session: bool = False
    side_messages: list[SideMessage] = []


encode = msgspec.msgpack.Encoder().encode
decode_down = msgspec.msgpack.Decoder(Down).decode
decode_up = msgspec.msgpack.Decoder(Up).decode
