"""The bookings that are not over. Their reservations are on the calendar.

PLANNED ──▶ ACTIVE, and from either to ENDED or CANCELLED
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from headway.core.reasons import refusals
from headway.core.reasons.base import BookingRisk, ReleasedIdle
from headway.core.reasons.moves import LostItsPlace, MoveCause, WentBack
from headway.core.reasons.refusals import RefusalError
from headway.core.state.job import Job
from headway.model.bookings import BookedNode, BookingSpec
from headway.model.jobs import BookingState, Promise
from headway.model.resources import Needs

MAX_MOVES_KEPT = 10

_NEXT = {
    BookingState.PLANNED: {BookingState.ACTIVE, BookingState.ENDED, BookingState.CANCELLED},
    BookingState.ACTIVE: {BookingState.ENDED, BookingState.CANCELLED},
    BookingState.ENDED: set(),
    BookingState.CANCELLED: set(),
}


class BookingMove(Struct, frozen=True):
    """The nodes that changed at one time for one cause, as they were and as they became."""

    at: float
    cause: MoveCause
    before: tuple[BookedNode, ...]
    after: tuple[BookedNode, ...]


class Idle(Struct, frozen=True, omit_defaults=True):
    since: float
    watched: bool
    """Whether use by hand would have been seen."""
    release_at: float | None = None


class Booking(Struct, omit_defaults=True):
    id: int
    spec: BookingSpec
    start: float
    end: float
    nodes: tuple[BookedNode, ...]
    first_nodes: tuple[BookedNode, ...] = ()
    """Where it belongs. It leaves a worker that is lost, and returns if that one does in time."""
    moves: tuple[BookingMove, ...] = ()
    """The latest, oldest first."""
    state: BookingState = BookingState.PLANNED
    promise: Promise | None = Promise.PLANNED
    risk: BookingRisk | None = None
    extension_key: str | None = None
    """The key of its latest change, of whatever kind."""
    ended: float | None = None
    cpu_limit: int | None = None
    """The most CPUs on each worker that its owner's allowance leaves room for."""
    idle: Idle | None = None
    alive_until: float | None = None
    """Until then its owner has said that it is in use."""
    release: ReleasedIdle | None = None
    """Why it was cancelled, if that was not asked for."""

    @property
    def label(self) -> str:
        return f"b{self.id}"


class Bookings:
    def __init__(self, stored: Iterable[Booking], last_id: int) -> None:
        self.last_id = last_id
        self._bookings = {booking.id: booking for booking in stored}
        self.by_id: Final[Mapping[int, Booking]] = self._bookings
        self._active = {x.id: x for x in self._bookings.values() if x.state is BookingState.ACTIVE}
        self.active: Final[Mapping[int, Booking]] = self._active
        self._being_planned: list[int] = []
        self.being_planned: Final[Collection[int]] = self._being_planned
        self._dirty: set[int] = set()
        self._changed: dict[int, Booking] = {}

    def of(self, job: Job) -> Booking | None:
        """The booking that a job was submitted into, unless that is over."""
        return self._bookings.get(job.spec.booking)

    def find(self, id: int) -> Booking:
        if booking := self._bookings.get(id):
            return booking
        if id > self.last_id:
            raise RefusalError(refusals.NoSuchBooking(id))
        raise RefusalError(refusals.BookingIsOver(id))

    def add(
        self, spec: BookingSpec, start: float, end: float, nodes: tuple[BookedNode, ...]
    ) -> Booking:
        id = self.last_id = self.last_id + 1
        booking = Booking(id=id, spec=spec, start=start, end=end, nodes=nodes, first_nodes=nodes)
        self._bookings[id] = self._changed[id] = booking
        self._dirty.add(id)
        return booking

    def set_end(self, booking: Booking, end: float) -> None:
        booking.end = end
        self._changed[booking.id] = booking
        self._dirty.add(booking.id)

    def rebook(
        self,
        booking: Booking,
        spec: BookingSpec,
        start: float,
        end: float,
        nodes: tuple[BookedNode, ...],
    ) -> None:
        assert booking.state is BookingState.PLANNED
        booking.spec, booking.start = spec, start
        booking.nodes = booking.first_nodes = nodes
        self.set_end(booking, end)

    def set_change_key(self, booking: Booking, key: str | None) -> None:
        booking.extension_key = key
        self._changed[booking.id] = booking

    def activate(self, booking: Booking) -> None:
        if booking.state is not BookingState.ACTIVE:
            self._move(booking, BookingState.ACTIVE)
            self._active[booking.id] = booking

    def resize_node(self, booking: Booking, worker: str, needs: Needs) -> None:
        def resized(nodes: tuple[BookedNode, ...]) -> tuple[BookedNode, ...]:
            return tuple(replace(x, needs=needs) if x.worker == worker else x for x in nodes)

        if (nodes := resized(booking.nodes)) != booking.nodes:
            booking.nodes, booking.first_nodes = nodes, resized(booking.first_nodes)
            self._changed[booking.id] = booking

    def set_cpu_limit(self, booking: Booking, cpus: int | None) -> None:
        if cpus != booking.cpu_limit:
            booking.cpu_limit = cpus
            self._changed[booking.id] = booking

    def set_idle(self, booking: Booking, idle: Idle | None) -> None:
        if idle != booking.idle:
            booking.idle = idle
            self._changed[booking.id] = booking

    def keep_alive(self, booking: Booking, until: float) -> None:
        booking.alive_until = until
        self._changed[booking.id] = booking

    def set_release(self, booking: Booking, release: ReleasedIdle) -> None:
        booking.release = release
        self._changed[booking.id] = booking

    def move_nodes(
        self, booking: Booking, new: Mapping[BookedNode, BookedNode], cause: MoveCause, now: float
    ) -> None:
        """A node that moves by choice belongs in its new place, unless it is away from its own."""
        if not isinstance(cause, LostItsPlace | WentBack):
            booking.first_nodes = tuple(
                new.get(node, first) if node.worker == first.worker else first
                for node, first in zip(booking.nodes, booking.first_nodes, strict=True)
            )
        booking.nodes = tuple(new.get(node, node) for node in booking.nodes)
        move = BookingMove(at=now, cause=cause, before=tuple(new), after=tuple(new.values()))
        booking.moves = (*booking.moves, move)[-MAX_MOVES_KEPT:]
        self._changed[booking.id] = booking

    @contextmanager
    def planning(self, booking: Booking) -> Iterator[None]:
        """Keep a booking from being moved out of the way while room is sought for itself."""
        self._being_planned.append(booking.id)
        try:
            yield
        finally:
            self._being_planned.pop()

    def set_risk(self, booking: Booking, risk: BookingRisk | None) -> None:
        if risk != booking.risk:
            booking.risk = risk
            booking.promise = Promise.AT_RISK if risk else Promise.PLANNED
            self._changed[booking.id] = booking

    def close(self, booking: Booking, state: BookingState, now: float) -> None:
        self._move(booking, state)
        booking.ended = min(now, booking.end)
        if state is BookingState.CANCELLED:
            booking.promise = None
        else:
            booking.promise = Promise.MISSED if booking.risk else Promise.MET
        booking.idle = None
        del self._bookings[booking.id]
        self._active.pop(booking.id, None)

    def shift(self, seconds: float) -> None:
        """A booking that has not begun keeps its time of day."""
        for booking in self._bookings.values():
            if booking.state is BookingState.ACTIVE:
                booking.start += seconds
                booking.end += seconds
                if booking.alive_until is not None:
                    booking.alive_until += seconds
                if idle := booking.idle:
                    booking.idle = Idle(idle.since + seconds, idle.watched)
                self._changed[booking.id] = booking

    def mark_dirty(self, id: int) -> None:
        """Have a booking's reservations checked, though nothing of its own has changed."""
        self._dirty.add(id)

    def take_dirty(self) -> list[Booking]:
        if not self._dirty:
            return []
        dirty, self._dirty = self._dirty, set()
        return [self._bookings[id] for id in sorted(dirty) if id in self._bookings]

    def take_changes(self) -> dict[int, Booking]:
        changed, self._changed = self._changed, {}
        return changed

    def _move(self, booking: Booking, state: BookingState) -> None:
        assert state in _NEXT[booking.state], (booking, state)
        booking.state = state
        self._changed[booking.id] = booking
