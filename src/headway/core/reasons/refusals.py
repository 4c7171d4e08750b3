"""Why a request is refused. A request that is refused has changed nothing."""

from typing import Literal

from msgspec import Struct, field

from headway.core.reasons.base import BookingRisk, Reason
from headway.core.reasons.fit import Nowhere, Shortfall
from headway.core.reasons.obstacles import NeedsForce, Obstacle, Vacancy, Victim
from headway.core.reasons.sites import CredentialProblem
from headway.model.gpus import GpuSpec
from headway.model.jobs import Amendment, State
from headway.model.workers import WorkerState

# What the request names does not exist.


class NoSuchJob(Reason, frozen=True, tag="no_such_job"):
    job: int


class NoSuchTask(Reason, frozen=True, tag="no_such_task"):
    job: int
    index: int
    indexes: str


class NumberOfTask(Reason, frozen=True, tag="number_of_task"):
    """What was given as a job is the number of one of a numbered job's tasks."""

    number: int
    job: int
    index: int


class NoSuchBooking(Reason, frozen=True, tag="no_such_booking"):
    booking: int


class NoSuchWorker(Reason, frozen=True, tag="no_such_worker"):
    name: str


class NoSuchSite(Reason, frozen=True, tag="no_such_site"):
    name: str


class NoSuchCredential(Reason, frozen=True, tag="no_such_credential"):
    site: str
    credential: str
    known: list[str]


class NoSuchHost(Reason, frozen=True, tag="no_such_host"):
    site: str
    host: str


NotFound = (
    NoSuchJob
    | NoSuchTask
    | NumberOfTask
    | NoSuchBooking
    | NoSuchWorker
    | NoSuchSite
    | NoSuchCredential
    | NoSuchHost
)

# The request makes no sense.


class NoPartner(Reason, frozen=True, tag="no_partner"):
    job: int
    index: int


class NothingToChange(Reason, frozen=True, tag="nothing_to_change"):
    pass


class JobHasNoGpu(Reason, frozen=True, tag="job_has_no_gpu"):
    job: int


class JobHasEnded(Reason, frozen=True, tag="job_has_ended"):
    job: int
    state: State


class TaskHasNotFailed(Reason, frozen=True, tag="task_has_not_failed"):
    job: int
    index: int
    state: State


class NoFailedTasks(Reason, frozen=True, tag="no_failed_tasks"):
    job: int
    has_cancelled: bool
    has_skipped: bool


class NothingRuns(Reason, frozen=True, tag="nothing_runs"):
    job: int
    index: int | None
    state: State


class MayNotRerun(Reason, frozen=True, tag="may_not_rerun"):
    job: int


class HeldWithPromise(Reason, frozen=True, tag="held_with_promise"):
    pass


class NoMemoryToDouble(Reason, frozen=True, tag="no_memory_to_double"):
    memory: int
    """The least that any of its tasks asks for. It is 0, or is above `max_memory`."""
    max_memory: int


class MaxMemoryWithoutRerun(Reason, frozen=True, tag="max_memory_without_rerun"):
    pass


class BookingIsOver(Reason, frozen=True, tag="booking_is_over"):
    booking: int


class TimeHasPassed(Reason, frozen=True, tag="time_has_passed"):
    which: Literal["start", "deadline"]
    at: float


class EndsBeforeStart(Reason, frozen=True, tag="ends_before_start"):
    start: float
    end: float


class BookingTooLong(Reason, frozen=True, tag="booking_too_long"):
    most_seconds: float


class BookingHasBegun(Reason, frozen=True, tag="booking_has_begun"):
    booking: int


class EndHasPassed(Reason, frozen=True, tag="end_has_passed"):
    booking: int
    at: float


class GpuIdsNeedOneWorker(Reason, frozen=True, tag="gpu_ids_need_one_worker"):
    workers: list[str]


class UnknownGpuId(Reason, frozen=True, tag="unknown_gpu_id"):
    worker: str
    gpu: str
    known: tuple[str, ...]


class GpuWillNotDo(Reason, frozen=True, tag="gpu_will_not_do"):
    worker: str
    gpu: str
    spec: GpuSpec


class WrongNumberOfGpuIds(Reason, frozen=True, tag="wrong_number_of_gpu_ids"):
    booking: int
    gpus: int
    nodes: int


Invalid = (
    NoPartner
    | NothingToChange
    | JobHasNoGpu
    | JobHasEnded
    | TaskHasNotFailed
    | NoFailedTasks
    | NothingRuns
    | MayNotRerun
    | HeldWithPromise
    | NoMemoryToDouble
    | MaxMemoryWithoutRerun
    | BookingIsOver
    | TimeHasPassed
    | EndsBeforeStart
    | BookingTooLong
    | BookingHasBegun
    | EndHasPassed
    | GpuIdsNeedOneWorker
    | UnknownGpuId
    | GpuWillNotDo
    | WrongNumberOfGpuIds
)

# A job cannot be accepted, or changed.


class TooLarge(Reason, frozen=True, tag="too_large"):
    shortfall: Shortfall
    is_booking: bool
    task: int | None = None
    """One that is too large, in a job whose tasks differ."""
    values: dict[str, str] = field(default_factory=dict)
    """That task's. The scheduler does not know them, so the server adds them."""


class NodesDoNotFit(Reason, frozen=True, tag="nodes_do_not_fit"):
    pass


class TooManyExcluded(Reason, frozen=True, tag="too_many_excluded"):
    """Only with some of these workers would there be enough that are large enough."""

    workers: list[str]


class NoWorkerForAccount(Reason, frozen=True, tag="no_worker_for_account"):
    user: str
    worker: str
    problem: str


class AnotherUsersBooking(Reason, frozen=True, tag="another_users_booking"):
    booking: int
    owner: str


class BookingIsElsewhere(Reason, frozen=True, tag="booking_is_elsewhere"):
    booking: int
    targets: tuple[str, ...]


class TooLargeForBooking(Reason, frozen=True, tag="too_large_for_booking"):
    shortfall: Shortfall
    task: int | None = None
    values: dict[str, str] = field(default_factory=dict)


class BookingNotWhole(Reason, frozen=True, tag="booking_not_whole"):
    booking: int


class SignalCannotReach(Reason, frozen=True, tag="signal_cannot_reach"):
    workers: list[str]


class PauseRisksDeadline(Reason, frozen=True, tag="pause_risks_deadline"):
    deadline_job: int


class PauseKeepsTooMuch(Reason, frozen=True, tag="pause_keeps_too_much"):
    job: int


class PauseOutlastsWorker(Reason, frozen=True, tag="pause_outlasts_worker"):
    job: int
    worker: str


class NoRoomToGrow(Reason, frozen=True, tag="no_room_to_grow"):
    job: int
    amendment: Amendment


class ChangeBreaksDeadline(Reason, frozen=True, tag="change_breaks_deadline"):
    deadline_job: int
    deadline: float
    restarts: NeedsForce | None = None
    """What would let it keep the deadline after all."""


JobRefusal = (
    TooLarge
    | NodesDoNotFit
    | TooManyExcluded
    | NoWorkerForAccount
    | AnotherUsersBooking
    | BookingIsElsewhere
    | TooLargeForBooking
    | BookingNotWhole
    | SignalCannotReach
    | PauseRisksDeadline
    | PauseKeepsTooMuch
    | PauseOutlastsWorker
    | NoRoomToGrow
    | ChangeBreaksDeadline
)

# A promise cannot be made. If a refusal has an `earliest` time, the same request would work then.


class NoWorkerToPromise(Reason, frozen=True, tag="no_worker_to_promise"):
    promise: Literal["booking", "deadline", "now"]
    nowhere: Nowhere


class TooFarAhead(Reason, frozen=True, tag="too_far_ahead"):
    user: str
    most_seconds: float
    until: float


class OverAllowance(Reason, frozen=True, tag="over_allowance"):
    """The amounts are in seconds of one CPU or GPU."""

    user: str
    kind: str
    limit: float
    held: float
    more: float


class CannotBook(Reason, frozen=True, tag="cannot_book"):
    obstacle: Obstacle
    earliest: float | None
    end: float | None = None
    """The end that goes with the earliest start, if the request gave an end and no length."""
    vacancy: Vacancy | None = None


class OtherPlace(Struct, frozen=True):
    """Workers that are free for a new booking between two times, or for the one it `rebooks`."""

    workers: list[str]
    start: float
    end: float
    rebooks: int = 0


class CannotExtend(Reason, frozen=True, tag="cannot_extend"):
    obstacle: Obstacle
    instead: OtherPlace | None = None


class BookedWorkerTakesNoMore(Reason, frozen=True, tag="booked_worker_takes_no_more"):
    """A booking that may not leave its workers or GPUs can be promised nothing new there."""

    booking: int


class JobCannotFollow(Reason, frozen=True, tag="job_cannot_follow"):
    job: int
    booking: int


class BookingAtRisk(Reason, frozen=True, tag="booking_at_risk"):
    booking: int
    risk: BookingRisk


class NoDeadlineInBooking(Reason, frozen=True, tag="no_deadline_in_booking"):
    booking: int
    risk: BookingRisk


class BookingHoldsDeadline(Reason, frozen=True, tag="booking_holds_deadline"):
    """A change to a booking would break a deadline that is planned in it."""

    booking: int
    deadline_job: int
    deadline: float
    restarts: NeedsForce | None
    """What would let it keep the deadline after all."""


class DependencyUnplannable(Reason, frozen=True, tag="dependency_unplannable"):
    job: int
    cause: Literal["no_time_limit", "paused", "in_booking"]
    booking: int = 0


class CannotMeetDeadline(Reason, frozen=True, tag="cannot_meet_deadline"):
    deadline: float
    obstacle: Obstacle
    earliest: float | None


class NowAwaitsDependency(Reason, frozen=True, tag="now_awaits_dependency"):
    job: int


class TooManyForNow(Reason, frozen=True, tag="too_many_for_now"):
    tasks: int


class TooManyGroupsToPlan(Reason, frozen=True, tag="too_many_groups_to_plan"):
    groups: int
    limit: int


class CannotStartNow(Reason, frozen=True, tag="cannot_start_now"):
    obstacle: Obstacle
    earliest: float | None


PromiseRefusal = (
    NoWorkerToPromise
    | TooFarAhead
    | OverAllowance
    | CannotBook
    | CannotExtend
    | BookedWorkerTakesNoMore
    | JobCannotFollow
    | BookingAtRisk
    | NoDeadlineInBooking
    | BookingHoldsDeadline
    | DependencyUnplannable
    | CannotMeetDeadline
    | NowAwaitsDependency
    | TooManyForNow
    | TooManyGroupsToPlan
    | CannotStartNow
)

# An administrator's request cannot be carried out.


class ClusterIsStopping(Reason, frozen=True, tag="cluster_is_stopping"):
    pass


class WorkerUnreachable(Reason, frozen=True, tag="worker_unreachable"):
    name: str


class WorkerNotLost(Reason, frozen=True, tag="worker_not_lost"):
    name: str
    state: WorkerState


class WorkerIsLeaving(Reason, frozen=True, tag="worker_is_leaving"):
    name: str


class PilotCannotRestart(Reason, frozen=True, tag="pilot_cannot_restart"):
    name: str


class TasksStillRunning(Reason, frozen=True, tag="tasks_still_running"):
    tasks: int


class NoCredentialToCheck(Reason, frozen=True, tag="no_credential_to_check"):
    problems: list[CredentialProblem]


MachineRefusal = (
    ClusterIsStopping
    | WorkerUnreachable
    | WorkerNotLost
    | WorkerIsLeaving
    | PilotCannotRestart
    | TasksStillRunning
    | NoCredentialToCheck
)

Refusal = NotFound | Invalid | JobRefusal | PromiseRefusal | MachineRefusal


class RefusalError(Exception):
    """Raised while a request is handled, and returned as its answer."""

    def __init__(self, reason: Refusal) -> None:
        super().__init__(reason)
        self.reason = reason


def victims_of(refusal: Refusal) -> list[Victim]:
    """What would be restarted, if a booking or a change to one lacks nothing but force."""
    match refusal:
        case (
            CannotBook(obstacle=NeedsForce(victims))
            | CannotExtend(obstacle=NeedsForce(victims))
            | BookingHoldsDeadline(restarts=NeedsForce(victims))
        ):
            return victims
        case _:
            return []
