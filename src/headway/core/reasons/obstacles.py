"""What stands in the way of a booking, a deadline or an immediate start."""

from msgspec import Struct

from headway.core.reasons.base import GpuHolder, Occupant, Reason
from headway.core.reasons.fit import Nowhere
from headway.model.gpus import ANY_WHOLE_GPU, GpuNeeds

VictimTask = tuple[int, int | None]
"""A victim's job and index."""


class Victim(Struct, frozen=True):
    """A job that would be restarted, or one task of a sweep."""

    job: int
    index: int | None
    user: str
    ran_seconds: float

    @property
    def task(self) -> VictimTask:
        return self.job, self.index


class Vacancy(Struct, frozen=True):
    """Workers that are free for a refused booking, and its `gpus` there if it named others."""

    workers: list[str]
    gpus: tuple[str, ...] = ()


class NeedsForce(Reason, frozen=True, tag="needs_force"):
    victims: list[Victim]


class LifetimeEnds(Reason, frozen=True, tag="lifetime_ends"):
    worker: str
    at: float


class Crowded(Reason, frozen=True, tag="crowded"):
    """Enough is free on each worker alone, or could be, but not all at once."""

    start: float
    end: float
    owners: dict[Occupant, str]
    """What is there meanwhile, and whose each is."""


class Holding(Struct, frozen=True):
    """An amount that is held until `until`, unless its holder is given `notice` seconds."""

    occupant: Occupant
    amount: float
    until: float
    user: str
    notice: float | None = None


class Held(Reason, frozen=True, tag="held"):
    """What is lacking on the worker that lacks least, and who has it."""

    kind: str
    needed: int
    free: int
    worker: str
    start: float
    end: float
    foreign_holders: tuple[GpuHolder, ...]
    holdings: list[Holding]
    each_gpu: GpuNeeds = ANY_WHOLE_GPU
    booking: int = 0
    """The booking within which it is lacking."""


class GpusHeld(Reason, frozen=True, tag="gpus_held"):
    """Those that are not free of the very GPUs that a booking must have."""

    worker: str
    gpus: list[str]
    start: float
    end: float
    foreign_holders: tuple[GpuHolder, ...]
    holdings: list[Holding]


class PromisedAfterBooking(Reason, frozen=True, tag="promised_after_booking"):
    booking: int
    worker: str
    occupant: Occupant
    user: str
    start: float
    free_seconds: float
    """Between the booking's end and that start."""


class TakesTooLong(Reason, frozen=True, tag="takes_too_long"):
    tasks: int
    seconds: float
    staging_seconds: float


class BookingBeginsLate(Reason, frozen=True, tag="booking_begins_late"):
    """A job needs so many `seconds` from the start of its booking."""

    booking: int
    start: float
    seconds: float


class BookingEndsTooSoon(Reason, frozen=True, tag="booking_ends_too_soon"):
    booking: int
    end: float
    needed_until: float
    dependency: int | None
    """The job that is in the booking, if that is one that the deadline waits for."""


class DependenciesEndLate(Reason, frozen=True, tag="dependencies_end_late"):
    jobs: list[int]
    end: float
    """Infinite if they cannot be planned."""


Obstacle = (
    Nowhere
    | NeedsForce
    | LifetimeEnds
    | Crowded
    | Held
    | GpusHeld
    | PromisedAfterBooking
    | TakesTooLong
    | BookingBeginsLate
    | BookingEndsTooSoon
    | DependenciesEndLate
)
