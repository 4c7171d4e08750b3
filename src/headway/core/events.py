"""What goes into the scheduler, and what comes out."""

from collections.abc import Sequence

from msgspec import Struct

from headway.core.calendar.leases import Lease, Reservation
from headway.core.reasons.notices import Notice
from headway.core.reasons.obstacles import VictimTask
from headway.core.reasons.refusals import Refusal
from headway.core.reasons.sites import Transition
from headway.core.state.bookings import Booking
from headway.core.state.history import History
from headway.core.state.job import Job
from headway.core.state.outbox import Order
from headway.core.state.pilots import Login, Pilot
from headway.core.state.roster import RosterVersion, WorkerRecord
from headway.core.state.sites import SiteRecord
from headway.core.state.usage import Use
from headway.model.bookings import BookingSpec
from headway.model.indexes import Indexes
from headway.model.jobs import Amendment, JobSpec, Recipient
from headway.model.messages import Report, SideMessage
from headway.model.sites import Phase, Site, Validity
from headway.model.users import Account, Allowance

# Requests. Each gets an answer.


class Submit(Struct, frozen=True):
    spec: JobSpec
    offers_deadline: bool = True
    """Whether the refusal of a deadline names the earliest one, which may take long to find."""


class Update(Struct, frozen=True):
    job: int
    amendment: Amendment


class Retry(Struct, frozen=True):
    job: int
    index: int | None = None
    amendment: Amendment = Amendment()
    cancelled: bool = False


class Cancel(Struct, frozen=True):
    job: int
    index: int | None = None


class CancelSome(Struct, frozen=True):
    """Cancel those of these tasks that exist, or of all. `waiting` spares any that may run."""

    job: int
    indexes: Indexes | None
    waiting: bool = False


class Requeue(Struct, frozen=True):
    job: int
    index: int | None = None


class PrepareRevival(Struct, frozen=True):
    """Revive some of the jobs that a request will, so that its own turn is short.

    Until that request or `RevivalOver`, the tasks that it revives count as not having ended.
    """

    request: Retry | Requeue
    dependants: list[int]


class SendSignal(Struct, frozen=True):
    job: int
    index: int | None
    number: int
    to: Recipient


class Pause(Struct, frozen=True):
    job: int


class Hold(Struct, frozen=True):
    """Start no more of a job's tasks until it is resumed. Those that run go on."""

    job: int


class Resume(Struct, frozen=True):
    job: int


class Book(Struct, frozen=True):
    spec: BookingSpec
    allowance: Allowance = Allowance()
    may_restart: frozenset[VictimTask] = frozenset()
    """The request is forced if every task that this would restart is among these."""


class Extend(Struct, frozen=True):
    booking: int
    by: float
    force: bool = False
    key: str | None = None
    allowance: Allowance = Allowance()


class Rebook(Struct, frozen=True):
    """New times or a new place for a booking. What is left out stays as it is."""

    booking: int
    start: float | None = None
    earliest: bool = False
    end: float | None = None
    duration: float | None = None
    on: tuple[str, ...] = ()
    gpu_ids: tuple[str, ...] = ()
    force: bool = False
    key: str | None = None
    allowance: Allowance = Allowance()
    may_restart: frozenset[VictimTask] = frozenset()
    """As for `Book`."""


class KeepAlive(Struct, frozen=True):
    """A booking's owner is using it by hand."""

    booking: int


class CancelBooking(Struct, frozen=True):
    booking: int


class DrainWorker(Struct, frozen=True):
    worker: str


class ResumeWorker(Struct, frozen=True):
    """Have a worker that is draining or quarantined take work again."""

    worker: str


class StopWorker(Struct, frozen=True):
    worker: str


class RestartWorker(Struct, frozen=True):
    """Have a worker start again from what is installed now. Its tasks run on."""

    worker: str


class RemoveWorker(Struct, frozen=True):
    """Forget a worker that has gone: that it was lost, and that it was drained."""

    worker: str


class SetTarget(Struct, frozen=True):
    size: int


class StopCluster(Struct, frozen=True):
    """Drain the workers that joined, and stop each once it is idle, or with `force` at once."""

    force: bool = False


class Shutdown(Struct, frozen=True):
    force: bool = False
    keeps_pilots: bool = False
    """Whether pilots are left for the next server to find."""


class ApplySites(Struct, frozen=True):
    sites: list[tuple[Site, dict[str, Validity]]]


class RemoveSite(Struct, frozen=True):
    site: str


class CheckSite(Struct, frozen=True):
    site: str
    credential: str | None = None
    host: str | None = None


class CancelPilot(Struct, frozen=True):
    pilot: int
    reason: Transition


JobRequest = (
    Submit | Update | Retry | Cancel | CancelSome | Requeue | SendSignal | Hold | Pause | Resume
)
BookingRequest = Book | Extend | Rebook | KeepAlive | CancelBooking
RosterRequest = (
    DrainWorker
    | ResumeWorker
    | StopWorker
    | RestartWorker
    | RemoveWorker
    | SetTarget
    | StopCluster
    | Shutdown
)
SiteRequest = ApplySites | RemoveSite | CheckSite | CancelPilot
Request = JobRequest | PrepareRevival | BookingRequest | RosterRequest | SiteRequest

# News. It gets no answer.


class ClockStepped(Struct, frozen=True):
    """The wall clock was set forward by so many seconds, or back. It must be the first event."""

    by: float


class JobsLoaded(Struct, frozen=True):
    """Finished jobs that the next request needs, since the scheduler forgets those."""

    jobs: list[Job]


class Reported(Struct, frozen=True):
    worker: str
    reports: list[Report]
    side_messages: list[SideMessage] = []
    """The scheduler ignores these. They are for the server's other parts."""


class Disconnected(Struct, frozen=True):
    worker: str
    engine_down: bool = False
    hung_up: bool = False
    """Whether its connection was closed just after it had been heard, as when a process dies."""


class ClusterStopped(Struct, frozen=True):
    """No worker that joined can return, so none is waited for. Others may join from now on."""


class Entered(Struct, frozen=True):
    """A step is being opened in a task: a command, its console or one of its ports."""

    job: int
    index: int


class FolderProbed(Struct, frozen=True):
    """Whether a worker shares a folder with the server. None forgets what was known."""

    worker: str
    account: Account
    folder: bytes
    shared: bool | None
    problem: str | None = None
    """Why the worker cannot use that account at all."""


class StartsWithheld(Struct, frozen=True):
    """Keep jobs from starting until a matching `StartsAllowed`. A restart forgets this."""

    jobs: list[int]


class StartsAllowed(Struct, frozen=True):
    jobs: list[int]


class RevivalOver(Struct, frozen=True):
    """A request that `PrepareRevival` went ahead of has been made, or never will be."""

    job: int


class AccountChanged(Struct, frozen=True):
    """The way to a guest's account has changed, so what probes have shown of it no longer holds."""

    account: str
    shared_accounts: frozenset[str]
    """All the guests whose tasks may now run under their worker's account."""


class PilotObserved(Struct, frozen=True):
    """`detail` is the site's own account, and `last_words` are from the pilot's log."""

    pilot: int
    phase: Phase
    batch_id: str | None = None
    detail: str = ""
    last_words: str = ""


class CredentialsChecked(Struct, frozen=True):
    site: str
    validity: dict[str, Validity]


class GatewayPolled(Struct, frozen=True):
    """Whether a gateway has said how its pilots are. If it has not, they stay as they were."""

    site: str
    gateway: str
    problem: str | None


class LoginRefused(Struct, frozen=True):
    site: str
    login: Login
    detail: str


class ClusterClosed(Struct, frozen=True):
    """Whether there is now no cluster for a pilot to join."""

    closed: bool


News = (
    ClockStepped
    | JobsLoaded
    | StartsWithheld
    | StartsAllowed
    | RevivalOver
    | Reported
    | Disconnected
    | ClusterStopped
    | Entered
    | FolderProbed
    | AccountChanged
    | PilotObserved
    | CredentialsChecked
    | GatewayPolled
    | LoginRefused
    | ClusterClosed
)
Event = Request | News

# What the scheduler starts from, and what it gives back.


class Counters(Struct, frozen=True):
    """The last ids given out. None is ever given twice."""

    job: int = 0
    lease: int = 0
    booking: int = 0
    pilot: int = 0


class Snapshot(Struct, frozen=True, kw_only=True):
    """The stored state: of jobs, only the unfinished ones and those that they depend on."""

    counters: Counters = Counters()
    jobs: list[Job] = []
    leases: list[Lease] = []
    reservations: list[Reservation] = []
    bookings: list[Booking] = []
    usage: dict[str, Use] = {}
    workers: list[WorkerRecord] = []
    roster_version: RosterVersion = RosterVersion()
    run_as_user: bool = False
    shared_accounts: frozenset[str] = frozenset()
    sites: list[SiteRecord] = []
    pilots: list[Pilot] = []


class Changes(Struct, frozen=True, kw_only=True):
    """What must be stored before anything else is done. None stands for something removed.

    These are the scheduler's live objects, so they must be stored before it is called again.
    """

    counters: Counters
    jobs: dict[int, Job]
    pages: dict[int, set[int]]
    """The pages of each job's tasks that have changed."""
    respecified: set[int]
    """The jobs that are new, or have new terms."""
    history: History
    leases: dict[int, Lease | None] = {}
    reservations: dict[int, Reservation | None] = {}
    bookings: dict[int, Booking] = {}
    usage: dict[str, Use] = {}
    workers: dict[str, WorkerRecord | None] = {}
    roster_version: RosterVersion | None = None
    sites: dict[str, SiteRecord | None] = {}
    pilots: dict[int, Pilot] = {}
    now: float = 0.0
    """The time of the turn that made them."""

    def __bool__(self) -> bool:
        calendar = self.leases or self.reservations or self.bookings
        machines = self.workers or self.roster_version or self.sites or self.pilots
        return bool(self.jobs or calendar or machines)


class Accepted(Struct, frozen=True, kw_only=True):
    """The answer to a request that was carried out, with the number of tasks that it touched."""

    job: int = 0
    tasks: int = 0
    warnings: list[Notice] = []
    booking: Booking | None = None
    pilot: int = 0
    revived: Sequence[int] = ()
    """For `PrepareRevival`: the jobs whose tasks it has changed."""


Answer = Accepted | Refusal


class Actions(Struct, frozen=True):
    """First store the changes. Only then send the orders, and give the answers."""

    changes: Changes
    orders: list[tuple[str, Order]]
    """Each with the identity of its worker."""
    answers: list[Answer]
    """One for each request among the events, in their order."""
