"""What a turn adds to the records of jobs. No decision rests on any of it."""

from typing import Literal

from msgspec import Struct

from headway.core.reasons.story import Placement, Remark, StoryEvent
from headway.model.files import OutputStamps
from headway.model.jobs import Attempt
from headway.model.messages import AttemptKey

Counted = Literal["pause", "checkpoint", "restart", "steal"]


class Note(Struct, frozen=True):
    """A line of a job's story."""

    job: int
    at: float
    event: StoryEvent


class AttemptUpdate(Struct, frozen=True):
    """An attempt that has started or ended, with the scheduler's reasons apart from its text."""

    attempt: Attempt
    placement: Placement | None
    remarks: tuple[Remark, ...] = ()


class History(Struct):
    notes: list[Note] = []
    attempts: list[AttemptUpdate] = []
    withdrawn: list[Attempt] = []
    """Earlier records of attempts that were taken for lost, and are no longer to be charged."""
    written_off: list[AttemptKey] = []
    """Attempts that were given up, and can now no longer be taken back."""
    output_stamps: dict[tuple[int, int], OutputStamps] = {}
    """By job and index, for the workers of later attempts."""
    waits: list[float] = []
    """How long each task waited that has started for the first time. They are not stored."""
    counts: list[tuple[Counted, int]] = []
    """How many tasks were preempted in each way, or stolen. They are not stored."""
