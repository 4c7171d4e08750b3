"""Bookings as the scheduler knows them."""

from msgspec import Struct

from headway.model.jobs import BookingState, Promise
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
    """Its owner's, whose own processes on its GPUs do not put it at risk."""


class Seat(Struct, frozen=True):
    """A booking's part of one worker, by the names that its owner would use by hand."""

    worker: str
    needs: Needs
    gpus: tuple[str, ...] = ()


class Booking(Struct, omit_defaults=True):
    """Stored as it stands."""

    id: int
    spec: BookingSpec
    start: float
    end: float
    seats: tuple[Seat, ...]
    first_seats: tuple[Seat, ...] = ()
    """Where it was made. It leaves a worker that is lost, and returns if that one does in time."""
    state: BookingState = BookingState.PLANNED
    promise: Promise | None = Promise.PLANNED
    trouble: str | None = None
    """Why its promise is at risk."""
    extension_key: str | None = None
    ended: float | None = None

    @property
    def label(self) -> str:
        return f"b{self.id}"
