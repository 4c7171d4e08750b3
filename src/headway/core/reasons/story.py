"""What has happened to a job, why each attempt ran where it did, and why it ended as it did."""

from msgspec import Struct

from headway.core.reasons.base import Displacer, Quoted, Reason
from headway.model.jobs import Amendment, Outcome, Promise, State

# Why an attempt ran where it did.


class Reserved(Reason, frozen=True, tag="reserved"):
    for_deadline: bool
    """Otherwise room was made for it to start at once."""


class InBooking(Reason, frozen=True, tag="in_booking"):
    booking: int


class Preferred(Reason, frozen=True, tag="preferred"):
    worker: str


class NextInLane(Reason, frozen=True, tag="next_in_lane"):
    worker: str


class NextInRelay(Reason, frozen=True, tag="next_in_relay"):
    worker: str


class HadRoom(Reason, frozen=True, tag="had_room"):
    workers: tuple[str, ...]


class QuickStart(Reason, frozen=True, tag="quick_start"):
    worker: str
    paused: tuple[int, ...]
    """The jobs whose tasks paused for it."""
    seconds: float


class SharesInputs(Reason, frozen=True, tag="shares_inputs"):
    worker: str


class HadInputs(Reason, frozen=True, tag="had_inputs"):
    worker: str
    size: int
    still_fetching: bool


class ChosenByPolicy(Reason, frozen=True, tag="chosen_by_policy"):
    worker: str
    phrase: str
    """The placement policy's own account of its choices."""
    missing: int
    size: int


class Stolen(Reason, frozen=True, tag="stolen"):
    steals: tuple[tuple[str, str], ...]
    """The thief and the victim, each time."""


Placement = (
    Reserved
    | InBooking
    | Preferred
    | NextInLane
    | NextInRelay
    | HadRoom
    | QuickStart
    | SharesInputs
    | HadInputs
    | ChosenByPolicy
    | Stolen
    | Quoted
)

# What the scheduler adds to a worker's account of how an attempt ended.


class WasCancelled(Reason, frozen=True, tag="was_cancelled"):
    pass


class WasRequeued(Reason, frozen=True, tag="was_requeued"):
    pass


class WasPreempted(Reason, frozen=True, tag="was_preempted"):
    displacer: Displacer | None


class LostItsWorker(Reason, frozen=True, tag="lost_its_worker"):
    worker: str


class LostItsDeputy(Reason, frozen=True, tag="lost_its_deputy"):
    worker: str


class NeverStarted(Reason, frozen=True, tag="never_started"):
    worker: str


class KillsItsWorkers(Reason, frozen=True, tag="kills_its_workers"):
    last_worker: str


class KillsItsDeputies(Reason, frozen=True, tag="kills_its_deputies"):
    last_worker: str


class FailedFirstOn(Reason, frozen=True, tag="failed_first_on"):
    worker: str


class ResumesFromCheckpoint(Reason, frozen=True, tag="resumes_from_checkpoint"):
    pass


class GetsMoreMemory(Reason, frozen=True, tag="gets_more_memory"):
    memory: int


class GetsNoMoreMemory(Reason, frozen=True, tag="gets_no_more_memory"):
    at_max_memory: bool
    """Otherwise no worker that it may use has more."""


Remark = (
    WasCancelled
    | WasRequeued
    | WasPreempted
    | LostItsWorker
    | LostItsDeputy
    | NeverStarted
    | KillsItsWorkers
    | KillsItsDeputies
    | FailedFirstOn
    | ResumesFromCheckpoint
    | GetsMoreMemory
    | GetsNoMoreMemory
)


class Ending(Struct, frozen=True):
    """How an attempt ended. The outcome's message is its worker's."""

    outcome: Outcome
    remarks: tuple[Remark, ...] = ()

    def adding(self, remark: Remark) -> "Ending":
        return Ending(self.outcome, (*self.remarks, remark))


# The lines of a job's story.


class Submitted(Reason, frozen=True, tag="submitted"):
    user: str


class Started(Reason, frozen=True, tag="started"):
    workers: str
    placement: Placement | None


class Finished(Reason, frozen=True, tag="finished"):
    state: State
    counts: dict[State, int]
    """Of the states that any task is in."""
    awaited_failure: bool = False
    """Whether a dependency's success may be why it was skipped."""


class CancelRequested(Reason, frozen=True, tag="cancel_requested"):
    index: int | None


class SomeCancelled(Reason, frozen=True, tag="some_cancelled"):
    tasks: int


class HoldRequested(Reason, frozen=True, tag="hold_requested"):
    pass


class RequeueRequested(Reason, frozen=True, tag="requeue_requested"):
    index: int | None


class TasksSignalled(Reason, frozen=True, tag="tasks_signalled"):
    index: int | None
    number: int


class PauseRequested(Reason, frozen=True, tag="pause_requested"):
    pass


class ResumeRequested(Reason, frozen=True, tag="resume_requested"):
    pass


class Updated(Reason, frozen=True, tag="updated"):
    amendment: Amendment


class KeptOldLimits(Reason, frozen=True, tag="kept_old_limits"):
    """A job was updated in a relay, but had started where the new limits do not fit."""


class Retrying(Reason, frozen=True, tag="retrying"):
    tasks: int
    amendment: Amendment


class Paused(Reason, frozen=True, tag="paused"):
    displacer: Displacer | None


class Continued(Reason, frozen=True, tag="continued"):
    pass


class Evicted(Reason, frozen=True, tag="evicted"):
    checkpointed: bool
    displacer: Displacer | None


class CheckpointedAtEnd(Reason, frozen=True, tag="checkpointed_at_end"):
    at_time_limit: bool


class TimedOutUnsaved(Reason, frozen=True, tag="timed_out_unsaved"):
    pass


class ReachedMaxFailures(Reason, frozen=True, tag="reached_max_failures"):
    failed: int


class DeadlineChanged(Reason, frozen=True, tag="deadline_status"):
    promise: Promise


class LeftBooking(Reason, frozen=True, tag="left_booking"):
    booking: int


class TasksStolen(Reason, frozen=True, tag="tasks_stolen"):
    thief: str
    victim: str
    tasks: int


class StagingExtended(Reason, frozen=True, tag="staging_extended"):
    seconds: float


class WorkerLost(Reason, frozen=True, tag="worker_lost"):
    worker: str
    running: int


class TasksReturned(Reason, frozen=True, tag="tasks_returned"):
    worker: str
    tasks: int


class ResultsReturned(Reason, frozen=True, tag="results_returned"):
    worker: str
    tasks: int


class DeputyLost(Reason, frozen=True, tag="deputy_lost"):
    worker: str
    running: int


class WorkerQuarantined(Reason, frozen=True, tag="worker_quarantined"):
    worker: str
    seconds: float
    failures: int


class MemoryRaised(Reason, frozen=True, tag="memory_raised"):
    """It is noted for the first task of each size, and not for every one."""

    index: int | None
    """None in a job of one task."""
    had: int
    memory: int


class RequeuedForMemory(Reason, frozen=True, tag="requeued_for_memory"):
    """A task's quick start was ended, since its worker ran short of memory."""

    worker: str


class RequeuedForIdleWorker(Reason, frozen=True, tag="requeued_for_idle_worker"):
    """A task was paused on `worker` after its quick start, while `idle` had unused room."""

    worker: str
    idle: str


class InterruptedByShutdown(Reason, frozen=True, tag="interrupted_by_shutdown"):
    pass


StoryEvent = (
    Submitted
    | Started
    | Finished
    | CancelRequested
    | SomeCancelled
    | HoldRequested
    | RequeueRequested
    | TasksSignalled
    | PauseRequested
    | ResumeRequested
    | Updated
    | KeptOldLimits
    | Retrying
    | Paused
    | Continued
    | Evicted
    | CheckpointedAtEnd
    | TimedOutUnsaved
    | ReachedMaxFailures
    | DeadlineChanged
    | LeftBooking
    | TasksStolen
    | StagingExtended
    | WorkerLost
    | TasksReturned
    | ResultsReturned
    | DeputyLost
    | WorkerQuarantined
    | MemoryRaised
    | RequeuedForMemory
    | RequeuedForIdleWorker
    | InterruptedByShutdown
)
