"""Why a booking has changed its workers or its GPUs."""

from headway.core.reasons.base import Occupant, Reason


class SparedJob(Reason, frozen=True, tag="spared_job"):
    """A task of this job would have been preempted for the booking, or preempted sooner."""

    job: int


class LetJobStart(Reason, frozen=True, tag="let_job_start"):
    job: int


class MadeWayForPromise(Reason, frozen=True, tag="made_way_for_promise"):
    occupant: Occupant


class LeftTakenGpus(Reason, frozen=True, tag="left_taken_gpus"):
    """Its GPUs had been withheld."""


class LostItsPlace(Reason, frozen=True, tag="lost_its_place"):
    pass


class WentBack(Reason, frozen=True, tag="went_back"):
    """The worker that it had lost has returned."""


MoveCause = SparedJob | LetJobStart | MadeWayForPromise | LeftTakenGpus | LostItsPlace | WentBack
