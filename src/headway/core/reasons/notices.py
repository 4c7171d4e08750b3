"""What the maker of a request should know, although the request was accepted."""

from headway.core.reasons.base import Occupant, Reason
from headway.core.reasons.fit import Exclusions, KnownNames, Nowhere
from headway.core.reasons.obstacles import Victim
from headway.core.reasons.sites import CredentialProblem, Prospect
from headway.model.jobs import Preempt, State


class NoWorkerYet(Reason, frozen=True, tag="no_worker_yet"):
    pass


class WillWait(Reason, frozen=True, tag="will_wait"):
    nowhere: Nowhere
    task: int | None = None
    """One that waits, in a job whose tasks differ."""


class NoSiteCanRunIt(Reason, frozen=True, tag="no_site_can_run_it"):
    exclusions: Exclusions | None
    prospects: list[Prospect]
    task: int | None = None
    """One that waits, in a job whose tasks differ."""


class UnknownPreference(Reason, frozen=True, tag="unknown_preference"):
    known: KnownNames


class PromiseAhead(Reason, frozen=True, tag="promise_ahead"):
    """The job has no time limit, and would have to make way for this occupant at this time."""

    preempt: Preempt
    occupant: Occupant
    at: float


class RunsPastBooking(Reason, frozen=True, tag="runs_past_booking"):
    booking: int
    end: float
    preempt: Preempt


class MayOutlastBooking(Reason, frozen=True, tag="may_outlast_booking"):
    """Jobs in a booking that has been shortened."""

    booking: int
    end: float
    jobs: list[int]


class SkippedAlready(Reason, frozen=True, tag="skipped_already"):
    tasks: int
    awaited_failure: bool = False


class WillRestart(Reason, frozen=True, tag="will_restart"):
    victims: list[Victim]
    at: float


class AlreadyEnded(Reason, frozen=True, tag="already_ended"):
    job: int
    index: int | None
    state: State


class AlreadyPaused(Reason, frozen=True, tag="already_paused"):
    job: int


class NotPaused(Reason, frozen=True, tag="not_paused"):
    job: int


class NothingToRequeue(Reason, frozen=True, tag="nothing_to_requeue"):
    job: int
    index: int | None
    is_being_cancelled: bool


class SignalMissed(Reason, frozen=True, tag="signal_missed"):
    workers: list[str]


class HigherLimitsStay(Reason, frozen=True, tag="higher_limits_stay"):
    pass


class OldLimitsStay(Reason, frozen=True, tag="old_limits_stay"):
    tasks: int


class StillServesPromises(Reason, frozen=True, tag="still_serves_promises"):
    worker: str
    occupants: list[Occupant]


class TakesWorkAlready(Reason, frozen=True, tag="takes_work_already"):
    worker: str


class WorkerHadPromises(Reason, frozen=True, tag="worker_had_promises"):
    worker: str
    occupants: list[Occupant]


class ClusterHadPromises(Reason, frozen=True, tag="cluster_had_promises"):
    occupants: list[Occupant]


class PilotsHadPromises(Reason, frozen=True, tag="pilots_had_promises"):
    occupants: list[Occupant]


class PilotsHadTasks(Reason, frozen=True, tag="pilots_had_tasks"):
    tasks: int


class CredentialSkipped(Reason, frozen=True, tag="credential_skipped"):
    problem: CredentialProblem
    site: str | None = None
    """Given where the request was about several sites."""


class OneHostChecked(Reason, frozen=True, tag="one_host_checked"):
    host: str


Notice = (
    NoWorkerYet
    | WillWait
    | NoSiteCanRunIt
    | UnknownPreference
    | PromiseAhead
    | RunsPastBooking
    | MayOutlastBooking
    | SkippedAlready
    | WillRestart
    | AlreadyEnded
    | AlreadyPaused
    | NotPaused
    | NothingToRequeue
    | SignalMissed
    | OldLimitsStay
    | HigherLimitsStay
    | StillServesPromises
    | TakesWorkAlready
    | WorkerHadPromises
    | ClusterHadPromises
    | PilotsHadPromises
    | PilotsHadTasks
    | CredentialSkipped
    | OneHostChecked
)
