"""Why a job, or one of its tasks, is not running."""

from enum import Enum, auto

from msgspec import Struct

from headway.core.reasons.base import BookingRisk, Displacer, GpuHolder, Occupant, Reason
from headway.core.reasons.fit import Exclusions, Nowhere, Shortfall
from headway.core.reasons.sites import Prospect
from headway.model.gpus import ANY_WHOLE_GPU, GpuNeeds
from headway.model.jobs import Condition, Preempt, State


class Ended(Reason, frozen=True, tag="ended"):
    state: State


class PausedByUser(Reason, frozen=True, tag="paused_by_user"):
    job: int


# It is blocked by a dependency.


class AwaitsJobs(Reason, frozen=True, tag="dependency"):
    jobs: list[int]
    must_succeed: bool


class AwaitsFailure(Reason, frozen=True, tag="dependency_to_fail"):
    jobs: list[int]


class AwaitsStart(Reason, frozen=True, tag="dependency_to_start"):
    jobs: list[int]


class AwaitsTask(Reason, frozen=True, tag="dependency_on_task"):
    job: int
    index: int
    condition: Condition


class AwaitsNamesakes(Reason, frozen=True, tag="singleton"):
    jobs: list[int]


class AwaitsPartner(Reason, frozen=True, tag="partner"):
    index: int
    job: int
    partner: int


# It has been sent to a worker.


class WorkerAway(Reason, frozen=True, tag="worker_away"):
    worker: str


class AwaitsSilentWorker(Reason, frozen=True, tag="awaits_silent_worker"):
    worker: str
    no_rerun: bool
    """Otherwise too few workers are in contact to run it again."""


class BeingCancelled(Reason, frozen=True, tag="being_cancelled"):
    pass


class BeingRequeued(Reason, frozen=True, tag="being_requeued"):
    pass


class Staging(Reason, frozen=True, tag="staging"):
    worker: str


class NextOnWorker(Reason, frozen=True, tag="next_on_worker"):
    pass


class Uploading(Reason, frozen=True, tag="uploading"):
    pass


class Running(Reason, frozen=True, tag="running"):
    pass


class Preemption(Struct, frozen=True):
    """`mode` is `pause`, `checkpoint` or `restart`."""

    mode: Preempt
    at: float


class RunningUntilPreempted(Reason, frozen=True, tag="running_until_preempted"):
    preemption: Preemption
    displacer: Displacer | None
    is_one_of_several: bool


class AwaitsCpus(Reason, frozen=True, tag="preempted"):
    """A task is paused. `jobs` hold the CPUs, unless it is known what it was paused for."""

    worker: str
    displacer: Displacer | None
    jobs: list[int]
    eviction: Preemption | None


class AwaitsTurn(Reason, frozen=True, tag="quick_start_over"):
    """A task is paused after its quick start. `jobs` run on its worker."""

    worker: str
    jobs: list[int]
    eviction: Preemption | None = None
    is_held: bool = False


# It is ready, and cannot be considered for a start.


class NotBefore(Reason, frozen=True, tag="not_before"):
    pass


class AwaitsPilot(Reason, frozen=True, tag="awaits_pilot"):
    pass


class AwaitsWorker(Reason, frozen=True, tag="awaits_worker"):
    pass


class TooLarge(Reason, frozen=True, tag="no_worker_large_enough"):
    shortfall: Shortfall


class AwaitsCancel(Reason, frozen=True, tag="awaits_cancel"):
    """It is withheld from starting by a request that cancels many jobs."""


class AtMaxParallel(Reason, frozen=True, tag="max_parallel"):
    limit: int


class AwaitsDisplaced(Reason, frozen=True, tag="awaits_displaced"):
    pass


class ReservedForDeadline(Reason, frozen=True, tag="reserved_for_deadline"):
    job: int | None
    """The job that has the deadline, if that is another."""


class AwaitsBooking(Reason, frozen=True, tag="awaits_booking"):
    booking: int


class AwaitsRoomInBooking(Reason, frozen=True, tag="awaits_room_in_booking"):
    booking: int


class KeptApart(Reason, frozen=True, tag="kept_apart"):
    pass


class AwaitsNearerWorker(Reason, frozen=True, tag="awaits_nearer_worker"):
    nearer: str
    free: str
    transfer_seconds: float


# It is in the queue.


class Shortage(Reason, frozen=True, tag="resources"):
    """What is lacking on the worker that lacks least, or in the job's booking, and who has it."""

    kind: str
    needed: int
    nodes: int
    free: int
    worker: str
    booking: int
    reservations: list[Occupant]
    foreign_holders: list[GpuHolder]
    jobs: list[int]
    each_gpu: GpuNeeds = ANY_WHOLE_GPU
    exclusive: bool = False


class OutlastsBooking(Reason, frozen=True, tag="outlasts_booking"):
    booking: int


class PromisedTooSoon(Reason, frozen=True, tag="promised_too_soon"):
    """What is free is promised to an `occupant`, or else to a paused job, from `start` or next.

    A task needs it for `span` seconds, or for `least_span` if it can be suspended after that.
    """

    job: int
    occupant: Occupant | None
    start: float | None
    span: float
    least_span: float


class AboutToStart(Reason, frozen=True, tag="about_to_start"):
    pass


class NoBackfilling(Reason, frozen=True, tag="no_backfilling"):
    pass


class KeptForAnother(Reason, frozen=True, tag="kept_for_another"):
    job: int


class KeptForEarlierTask(Reason, frozen=True, tag="kept_for_earlier_task"):
    """Of its own job."""

    index: int


Wait = (
    Ended
    | PausedByUser
    | AwaitsJobs
    | AwaitsFailure
    | AwaitsStart
    | AwaitsTask
    | AwaitsNamesakes
    | AwaitsPartner
    | WorkerAway
    | AwaitsSilentWorker
    | BeingCancelled
    | BeingRequeued
    | Staging
    | NextOnWorker
    | Uploading
    | Running
    | RunningUntilPreempted
    | AwaitsCpus
    | AwaitsTurn
    | NotBefore
    | AwaitsPilot
    | AwaitsWorker
    | TooLarge
    | AwaitsCancel
    | AtMaxParallel
    | AwaitsDisplaced
    | ReservedForDeadline
    | AwaitsBooking
    | AwaitsRoomInBooking
    | BookingRisk
    | Nowhere
    | KeptApart
    | AwaitsNearerWorker
    | Shortage
    | OutlastsBooking
    | PromisedTooSoon
    | AboutToStart
    | NoBackfilling
    | KeptForAnother
    | KeptForEarlierTask
)


class NoQuickStart(Enum):
    """What keeps a new job from having a quick start for now."""

    ANOTHER_FIRST = auto()
    NOTHING_TO_PAUSE = auto()
    TOO_MANY_PAUSED = auto()
    MEMORY = auto()
    PROMISE = auto()


class Explanation(Struct, frozen=True):
    """The main cause of a wait, and all else that bears on it."""

    cause: Wait
    expected_start: float | None = None
    jobs_ahead: list[int] = []
    exclusions: Exclusions | None = None
    prospects: list[Prospect] = []
    own_booking: int | None = None
    """A booking of its owner's that is in its way, and in which it would fit."""
    no_quick_start: NoQuickStart | str | None = None
    """Why a new job has none. A string is the option of its own that rules one out."""
    deadline_at_risk: bool = False
    is_sent: bool = False
    """Whether the task that this is about has left the queue for a worker."""
    next_task: int | None = None
    """The task that this is about, if none was asked for and the job's tasks differ."""
    running: int = 0
    waiting: int = 0
    """How many of the job's tasks run, and how many wait. Both are 0 unless some run."""
