"""What goes into the scheduler, and what comes out."""

from msgspec import Struct, field

from headway.core.jobs import Job
from headway.core.pilots.pool import Record
from headway.core.planning.leases import Lease, Planned
from headway.core.planning.usage import Use
from headway.core.roster import Edition, Member
from headway.model.bookings import Booking, BookingSpec
from headway.model.errors import HeadwayError
from headway.model.files import OutputStamps
from headway.model.jobs import Attempt, JobSpec
from headway.model.messages import Order, Report, SideMessage
from headway.model.sites import Phase, Pilot, Site, Validity
from headway.model.users import Account, Allowance


class Submit(Struct, frozen=True):
    spec: JobSpec


class Amendment(Struct, frozen=True):
    """New terms for a job. None leaves a term as it is."""

    time: float | None = None
    memory: int | None = None
    priority: int | None = None
    max_parallel: int | None = None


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


class Pause(Struct, frozen=True):
    job: int


class Resume(Struct, frozen=True):
    job: int


class Book(Struct, frozen=True):
    spec: BookingSpec
    allowance: Allowance = Allowance()


class Extend(Struct, frozen=True):
    booking: int
    by: float
    force: bool = False
    key: str | None = None
    allowance: Allowance = Allowance()


class CancelBooking(Struct, frozen=True):
    booking: int


class Shutdown(Struct, frozen=True):
    force: bool = False
    keeps_pilots: bool = False
    """They are left for the next server to find."""


class Drain(Struct, frozen=True):
    worker: str


class Reinstate(Struct, frozen=True):
    """Have a worker take work again that is draining or set aside."""

    worker: str


class Dismiss(Struct, frozen=True):
    worker: str


class SetTarget(Struct, frozen=True):
    size: int


class Disband(Struct, frozen=True):
    """Drain the workers that joined, and dismiss each once it is idle, or with `force` at once."""

    force: bool = False


class Disbanded(Struct, frozen=True):
    """No worker that joined can return, so none is waited for. Others may join from now on."""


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
    reason: str


class Sighted(Struct, frozen=True):
    """`detail` is the site's own account, and `last_words` are from the pilot's log."""

    pilot: int
    phase: Phase
    batch_id: str | None = None
    detail: str = ""
    last_words: str = ""


class Vetted(Struct, frozen=True):
    site: str
    validity: dict[str, Validity]


class Surveyed(Struct, frozen=True):
    """Whether a gateway has said how its pilots are. If it has not, they stay as they were."""

    site: str
    gateway: str
    problem: str | None


class ClusterClosed(Struct, frozen=True):
    closed: bool


class Unarchive(Struct, frozen=True):
    """The scheduler forgets finished jobs. Its driver brings back those that a request needs."""

    jobs: list[Job]


class Reported(Struct, frozen=True):
    worker: str
    reports: list[Report]
    side_messages: list[SideMessage] = []
    """These are for the driver."""


class Disconnected(Struct, frozen=True):
    worker: str
    engine_down: bool = False


class Shared(Struct, frozen=True):
    """Whether a worker shares a folder with the server. None forgets what was known."""

    worker: str
    account: Account
    folder: bytes
    shared: bool | None
    problem: str | None = None
    """Why it cannot use that account at all."""


class ClockStepped(Struct, frozen=True):
    """The wall clock was set forward by so many seconds, or back. It must be the first event."""

    by: float


JobRequest = Submit | Update | Retry | Cancel | Pause | Resume
BookingRequest = Book | Extend | CancelBooking
RosterRequest = Drain | Reinstate | Dismiss | SetTarget | Disband | Shutdown
SiteRequest = ApplySites | RemoveSite | CheckSite | CancelPilot
Request = JobRequest | BookingRequest | RosterRequest | SiteRequest
PilotNews = Sighted | Vetted | Surveyed | ClusterClosed
Event = (
    Request | PilotNews | Unarchive | Reported | Disconnected | Disbanded | Shared | ClockStepped
)


class Note(Struct, frozen=True):
    """A line of a job's story."""

    job: int
    at: float
    text: str


class Counters(Struct):
    """The last ids given out. None is ever given twice."""

    job: int = 0
    lease: int = 0
    booking: int = 0
    pilot: int = 0


class Snapshot(Struct):
    """What a scheduler starts from: the unfinished jobs, and the jobs that those depend on."""

    counters: Counters = field(default_factory=Counters)
    workers: list[Member] = []
    jobs: list[Job] = []
    leases: list[Lease] = []
    planned: list[Planned] = []
    bookings: list[Booking] = []
    usage: dict[str, Use] = {}
    edition: Edition = field(default_factory=Edition)
    run_as_user: bool = False
    sites: list[Record] = []
    pilots: list[Pilot] = []


class Changes(Struct):
    """What must be stored before anything else is done. None stands for something removed.

    These are the scheduler's live objects, so they must be stored before it is called again.
    """

    counters: Counters
    jobs: dict[int, Job] = {}
    pages: dict[int, set[int]] = {}
    """The pages of each job's tasks that changed."""
    respecified: set[int] = field(default_factory=set)
    """The jobs that are new, or have new terms."""
    leases: dict[int, Lease | None] = {}
    planned: dict[int, Planned | None] = {}
    bookings: dict[int, Booking] = {}
    usage: dict[str, Use] = {}
    workers: dict[str, Member | None] = {}
    edition: Edition | None = None
    sites: dict[str, Record | None] = {}
    pilots: dict[int, Pilot] = {}
    attempts: list[Attempt] = []
    output_stamps: dict[tuple[int, int], OutputStamps] = {}
    """By job and index. They are only stored, for the workers of later attempts."""
    waits: list[float] = []
    """Of each task that has started for the first time. They are counted, and not stored."""
    notes: list[Note] = []

    def __bool__(self) -> bool:
        calendar = self.leases or self.planned or self.bookings
        return bool(
            self.jobs or calendar or self.workers or self.edition or self.sites or self.pilots
        )


class Send(Struct, frozen=True):
    worker: str
    order: Order


class Accepted(Struct, frozen=True):
    """The answer to a request that was carried out, with the number of tasks that it touched."""

    job: int = 0
    tasks: int = 0
    warnings: tuple[str, ...] = ()
    booking: Booking | None = None
    pilot: int = 0


class Actions(Struct):
    """First store the changes. Only then send the orders, and give the answers."""

    changes: Changes
    orders: list[Send] = []
    answers: list[Accepted | HeadwayError] = []
    """One for each request among the events, in their order."""
