"""What a booking asks for, and what it gets."""

from msgspec import Struct

from headway.model.gpus import Allocation
from headway.model.resources import Needs, Shape


class BookingSpec(Struct, frozen=True, omit_defaults=True):
    """What is asked for. With no `start` it is the earliest; it has an `end` or a `duration`."""

    user: str
    shape: Shape
    start: float | None = None
    end: float | None = None
    duration: float | None = None
    name: str | None = None
    force: bool = False
    key: str | None = None
    account: str = ""
    """The owner's account, whose own processes on the booked GPUs do not put them at risk."""
    gpu_ids: tuple[str, ...] = ()
    """The very GPUs that it must have, on the one worker that it names."""
    movable: bool = False
    """Whether it may move to equal GPUs, or to an equal worker, until it begins."""


class BookedNode(Struct, frozen=True):
    """A booking's part of one worker, by the names that its owner would use by hand."""

    worker: str
    needs: Needs
    devices: tuple[Allocation, ...] = ()

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(each.device for each in self.devices)

    @property
    def granted(self) -> Needs:
        return self.needs.as_granted(self.devices)
