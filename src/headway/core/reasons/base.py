"""The base class of reasons, and the values that several kinds of reason contain."""

from typing import Literal

from msgspec import Struct


class Reason(Struct, frozen=True, tag_field="code"):
    @property
    def code(self) -> str:
        return str(self.__struct_config__.tag)


class Quoted(Reason, frozen=True, tag="quoted"):
    """Words from outside the scheduler, such as a batch system's."""

    text: str


class Occupant(Struct, frozen=True):
    """What holds resources: a job's lease, a booking, or the room reserved for a job."""

    kind: Literal["job", "booking", "reservation"]
    id: int


class Displacer(Struct, frozen=True):
    """What a preempted lease gives way to.

    `overtaken` is a job that it had started ahead of. `lifetime` is the end of its `worker`'s.
    `quick_start` is another job's, and `end_of_quick_start` is that of its own.
    """

    kind: Literal["booking", "job", "overtaken", "lifetime", "quick_start", "end_of_quick_start"]
    id: int = 0
    worker: str = ""


class GpuHolder(Struct, frozen=True):
    """A process that Headway did not start, as its worker describes it, and the GPU it uses."""

    gpu: str
    process: str


class NoRoomLeft(Reason, frozen=True, tag="booking_has_no_room"):
    pass


class BookedWorkerGone(Reason, frozen=True, tag="booked_worker_gone"):
    worker: str
    has_left: bool
    """Otherwise it is only out of contact."""


class BookedGpusTaken(Reason, frozen=True, tag="booked_gpus_taken"):
    worker: str
    holders: tuple[GpuHolder, ...]


class NotYetVacated(Reason, frozen=True, tag="booking_not_vacated"):
    worker: str


class ReleasedIdle(Reason, frozen=True, tag="booking_released_idle"):
    idle_seconds: float


BookingRisk = NoRoomLeft | BookedWorkerGone | BookedGpusTaken | NotYetVacated | Quoted
