"""When a waiting job is expected to start, or why that cannot be said."""

from enum import Enum, auto

from msgspec import Struct

from headway.core.reasons.waits import Explanation


class Unforeseeable(Enum):
    """Why a job has no expected start."""

    PAUSED = auto()
    """Somebody must resume the job."""
    DEPENDENCY = auto()
    NO_WORKER = auto()
    OWN_TASKS = auto()
    """The job already runs as many tasks at once as it may."""
    NO_TIME_LIMIT = auto()
    """Tasks that hold the job's room, or will get it first, have no time limit."""
    TOO_FAR_BACK = auto()
    BOOKING_ENDS = auto()
    UNPLANNED = auto()


class Outlook(Struct, frozen=True):
    """The explanation leaves out the jobs ahead, which are only counted."""

    explanation: Explanation
    start: float | Unforeseeable
    jobs_ahead: int = 0
