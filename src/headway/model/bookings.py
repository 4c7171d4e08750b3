"""What a booking asks for, and what it gets."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from headway.model.gpus import Allocation
from headway.model.resources import Needs, Shape
from headway.model.users import Account

Extra = Literal["cpus", "memory"]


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
    guest: bool = False
    """Whether the owner's account is not the server's own."""
    folder: bytes = b""
    """Where it was asked for, and so where its jobs are likely to come from."""
    unstated: tuple[Extra, ...] = ()
    """What it did not ask for, and holds as much of its GPUs' share of as harms nobody."""

    @property
    def owners_shape(self) -> Shape:
        """What the owner's jobs in it are expected to ask of a worker."""
        folders = (self.folder,) if self.folder else ()
        return replace(self.shape, folders=folders, account=Account(self.account, self.guest))

    def without_extras(self, needs: Needs) -> Needs:
        """What is held on one worker, with only the CPUs and memory that were asked for."""
        if not self.unstated:
            return needs
        asked = self.shape.nodes[0][0]
        return replace(needs, cpus=asked.cpus, memory=asked.memory)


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
