"""Why workers are sent away, why pilots come and go, and what sites are doing for a job."""

from msgspec import Struct

from headway.core.reasons.base import Quoted, Reason
from headway.core.reasons.fit import Barrier
from headway.model.gpus import ANY_WHOLE_GPU, GpuNeeds
from headway.model.sites import PilotState, SiteState

# Why a worker is told to go.


class ServerStopped(Reason, frozen=True, tag="server_stopped"):
    pass


class ClusterStopped(Reason, frozen=True, tag="cluster_stopped"):
    pass


class LifetimeOver(Reason, frozen=True, tag="lifetime_over"):
    pass


class IdleTooLong(Reason, frozen=True, tag="idle_too_long"):
    seconds: float


class StoppedOnRequest(Reason, frozen=True, tag="stopped_on_request"):
    pass


class Replaced(Reason, frozen=True, tag="replaced"):
    name: str


class PilotUnwanted(Reason, frozen=True, tag="pilot_unwanted"):
    pilot: int


class NameTaken(Reason, frozen=True, tag="name_taken"):
    """Without a `host`, it is the server's own worker that has the name."""

    name: str
    host: str | None = None
    pid: int = 0


class PredecessorMayRun(Reason, frozen=True, tag="predecessor_may_run"):
    name: str


# Why a credential is not used.


class CredentialUnreadable(Reason, frozen=True, tag="credential_unreadable"):
    credential: str
    problem: str


class CredentialExpires(Reason, frozen=True, tag="credential_expires"):
    """A credential has expired, or will before a pilot would end."""

    credential: str
    has_expired: bool


CredentialProblem = CredentialUnreadable | CredentialExpires

# The steps of a pilot's life.


class JobWaits(Reason, frozen=True, tag="job_waits"):
    job: int
    deadline_at_risk: bool


class IsCheck(Reason, frozen=True, tag="check"):
    credential: str


class KnownAs(Reason, frozen=True, tag="known_as"):
    batch_id: str


class SubmitLimit(Reason, frozen=True, tag="submit_limit"):
    """A site takes no more jobs from an account. `words` are the site's own."""

    words: str


class RefusedLogin(Reason, frozen=True, tag="login_refused"):
    """`words` are those of `ssh`."""

    site: str
    words: str


class InSiteQueue(Reason, frozen=True, tag="in_site_queue"):
    pass


class YetToJoin(Reason, frozen=True, tag="yet_to_join"):
    pass


class Joined(Reason, frozen=True, tag="joined"):
    name: str
    host: str
    offer: dict[str, int]
    lifetime: float | None


class OutOfContact(Reason, frozen=True, tag="out_of_contact"):
    pass


class Signalled(Reason, frozen=True, tag="signalled"):
    """A pilot's worker is leaving on a signal, and its site has not said why."""


class NeverHeardFrom(Reason, frozen=True, tag="never_heard_from"):
    seconds: float


class CredentialAboutToExpire(Reason, frozen=True, tag="credential_about_to_expire"):
    pass


class CredentialWouldExpire(Reason, frozen=True, tag="credential_would_expire"):
    pass


class Unneeded(Reason, frozen=True, tag="unneeded"):
    seconds: float


class CancelledOnRequest(Reason, frozen=True, tag="cancelled_on_request"):
    pass


class ServerMoved(Reason, frozen=True, tag="server_moved"):
    pass


class CheckPassed(Reason, frozen=True, tag="check_passed"):
    folder: str = ""
    shares_folder: bool | None = None
    """None if that was not asked, or is not known."""


class Drained(Reason, frozen=True, tag="drained"):
    pass


class MadeWay(Reason, frozen=True, tag="made_way"):
    pass


class AnotherUserHasFewer(Reason, frozen=True, tag="another_user_has_fewer"):
    pass


class SiteChanged(Reason, frozen=True, tag="site_changed"):
    pass


class SiteRemoved(Reason, frozen=True, tag="site_removed"):
    pass


class Draining(Reason, frozen=True, tag="draining"):
    cause: "Transition"


class FailedSaying(Reason, frozen=True, tag="failed_saying"):
    cause: "Transition"
    last_words: str


Transition = (
    Quoted
    | ServerStopped
    | ClusterStopped
    | LifetimeOver
    | IdleTooLong
    | StoppedOnRequest
    | Replaced
    | PilotUnwanted
    | CancelledOnRequest
    | ServerMoved
    | CheckPassed
    | NameTaken
    | PredecessorMayRun
    | CredentialUnreadable
    | CredentialExpires
    | JobWaits
    | IsCheck
    | KnownAs
    | SubmitLimit
    | RefusedLogin
    | InSiteQueue
    | YetToJoin
    | Joined
    | OutOfContact
    | Signalled
    | NeverHeardFrom
    | CredentialAboutToExpire
    | CredentialWouldExpire
    | Unneeded
    | Drained
    | MadeWay
    | AnotherUserHasFewer
    | SiteChanged
    | SiteRemoved
    | Draining
    | FailedSaying
)
"""Why a pilot or a worker has changed its state."""

# What is wrong with a site.


class PolicyFailed(Reason, frozen=True, tag="policy_failed"):
    policy: str
    error: str


class NoValidCredential(Reason, frozen=True, tag="no_valid_credential"):
    problems: tuple[CredentialProblem, ...]


SiteTrouble = PolicyFailed | NoValidCredential | Transition


class SiteHealth(Struct, frozen=True):
    """A site that is ready may still have had trouble lately."""

    state: SiteState
    trouble: SiteTrouble | None = None


# Why a site's pilots could not run a job.


class NotTargeted(Reason, frozen=True, tag="not_targeted"):
    pass


class PilotsTooSmall(Reason, frozen=True, tag="pilots_too_small"):
    kind: str
    amount: int
    each_gpu: GpuNeeds = ANY_WHOLE_GPU


class PilotsTooFew(Reason, frozen=True, tag="pilots_too_few"):
    pass


class PilotsTooBrief(Reason, frozen=True, tag="pilots_too_brief"):
    """Of a pilot's `lifetime`, `usable` seconds are for tasks. A task needs `needed`, or all."""

    lifetime: float
    usable: float
    needed: float | None
    has_time_limit: bool


class PilotsOutlasted(Reason, frozen=True, tag="pilots_outlasted"):
    lifetime: float


PilotObstacle = (
    Barrier | NotTargeted | PilotsTooSmall | PilotsTooFew | PilotsTooBrief | PilotsOutlasted
)

# What a site is doing for a job that waits.


class NoPilotsWhileStopped(Reason, frozen=True, tag="no_pilots_while_stopped"):
    pass


class PilotsUnfit(Reason, frozen=True, tag="pilots_unfit"):
    site: str
    obstacle: PilotObstacle
    sandbox_would_help: bool


class SiteInTrouble(Reason, frozen=True, tag="site_in_trouble"):
    site: str
    health: SiteHealth


class PilotsComing(Reason, frozen=True, tag="pilots_coming"):
    site: str
    pilots: int
    state: PilotState
    reason: Transition


class NoCredentialInUse(Reason, frozen=True, tag="no_credential_in_use"):
    site: str


class AwaitsCredential(Reason, frozen=True, tag="awaits_credential"):
    site: str
    user: str
    holders: list[str]


class AtMaxPilots(Reason, frozen=True, tag="at_max_pilots"):
    site: str
    pilots: int


class WillBeAsked(Reason, frozen=True, tag="will_be_asked"):
    site: str


Prospect = (
    NoPilotsWhileStopped
    | PilotsUnfit
    | SiteInTrouble
    | PilotsComing
    | NoCredentialInUse
    | AwaitsCredential
    | AtMaxPilots
    | WillBeAsked
)
