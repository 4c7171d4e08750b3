"""Which bookings may move and where to, moving them for a promise, and the record of each move.

`calendar.shuffling` finds the moves. They are made on the calendar, in trials like all planning,
and whoever keeps them calls `BookingMover.record` with their cause.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from math import inf

from headway.core.calendar.availability import Availability
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Places, Reservation
from headway.core.calendar.packing import View, as_free
from headway.core.calendar.preemption import PlacementRequest
from headway.core.calendar.shuffling import Shuffler, movable_nodes
from headway.core.calendar.timelines import Footprint, WorkerTimeline
from headway.core.calendar.traits import Traits
from headway.core.reasons.moves import LeftTakenGpus, MoveCause
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.model.bookings import BookedNode
from headway.model.jobs import BookingState
from headway.model.resources import Shape
from headway.model.workers import WorkerState

MAX_WORKERS = 256
WORKERS_SAMPLED = 64
"""Above `MAX_WORKERS`, a booking looks for its new place on only so many."""

MAX_NODES_LIFTED = 64
MAX_GROUPS_LIFTED = 8
MAX_GROUPS_TIMES_WORKERS = 500

Suffices = Callable[[WorkerTimeline, Availability], bool]


@dataclass(frozen=True)
class BookingMover:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster

    def shuffler(self, view: View = as_free, near: Iterable[WorkerTimeline] = ()) -> Shuffler:
        """A sample of many workers begins with those that are `near`.

        The busiest workers are tried first, which leaves the idle ones free for long tasks.
        """
        calendar = self.calendar
        timelines: Iterable[WorkerTimeline] = calendar.timelines.values()
        if len(calendar.timelines) > MAX_WORKERS:
            present = (x for x in near if calendar.timelines.get(x.worker) is x)
            likely = chain(present, calendar.open.values(), timelines)
            timelines = dict.fromkeys(islice(likely, WORKERS_SAMPLED))
        destinations = sorted(timelines, key=lambda timeline: timeline.free_cpus)
        return Shuffler(calendar, _Rules(self), destinations, view)

    def in_the_way(
        self, timelines: Iterable[WorkerTimeline], start: float, end: float
    ) -> list[Reservation]:
        """The movable nodes that overlap an interval on these workers."""
        return movable_nodes(_Rules(self), timelines, start, end) if self.bookings.by_id else []

    def interchangeable_hosts(self, node: Reservation) -> list[WorkerTimeline]:
        """Where a movable node may go, given any room for its needs. None unless its own is one."""
        rules, home = _Rules(self), self.calendar.timelines[node.worker]
        (place,) = node.places
        specs = {home.layout.offer.spec_of(gpu) for gpu in place.gpus}

        def is_equal(timeline: WorkerTimeline) -> bool:
            layout = timeline.layout
            if specs and {*map(layout.offer.spec_of, layout.offer.gpus)} != specs:
                return False
            return len(specs) <= 1 and layout.slots(timeline.capacity, place.needs) > 0

        if not is_equal(home):
            return []
        timelines = filter(is_equal, self.calendar.timelines.values())
        return [x for x in timelines if x is home or rules.may_move_to(node, x)]

    def worth_lifting(
        self, nodes: Sequence[Reservation], view: View, suffices: Suffices
    ) -> list[Reservation]:
        """The nodes on the workers that would suffice without them, and without deadlines."""
        worth = set()
        for worker, here in _by_worker(nodes).items():
            timeline = self.calendar.timelines[worker]
            line = view(timeline).copy()
            for each in (*here, *(x for x in timeline.reservations.values() if x.job)):
                Footprint(timeline, -inf, inf, timeline.held_by(each)).take(line, each.schedule, -1)
            if suffices(timeline, line):
                worth.add(worker)
        return [node for node in nodes if node.worker in worth]

    def reserve(
        self, request: PlacementRequest, start: float, end: float, enter: Callable[[Places], object]
    ) -> bool:
        """Find places in what is free once bookings have moved, or change nothing."""
        if shuffle := self.shuffler().make_room(request, start, end):
            self.calendar.move(shuffle.moves)
            enter(shuffle.places)
        return shuffle is not None

    def attempt_without(
        self, nodes: Sequence[Reservation], attempt: Callable[[], bool], workers: int
    ) -> bool:
        """Make an attempt with some of these nodes off the calendar, and then seat those again.

        An attempt costs more with more `workers` to choose from, and so fewer are made.
        """
        most = min(MAX_GROUPS_LIFTED, MAX_GROUPS_TIMES_WORKERS // max(workers, 1))
        for group in _groups(nodes[:MAX_NODES_LIFTED], most):
            with self.calendar.trial() as trial:
                for node in group:
                    self.calendar.release(node)
                trial.keep_if(attempt() and self._reseat(group))
            if trial.kept:
                return True
        return False

    def leave_withheld_gpus(self, booking: Booking) -> None:
        """Move a booking off GPUs that cannot be used, unless its owner has begun early on them."""
        for id in [node.id for node in self.calendar.reservations_of_booking(booking.id)]:
            node = self.calendar.reservations[id]
            withheld = self.calendar.timelines[node.worker].layout.withheld
            if not (gpus := withheld.intersection(node.places[0].gpus)):
                continue
            worker = self.roster[node.worker]
            is_own = all(worker.is_used_only_by(booking.spec.account, gpu) for gpu in gpus)
            if not is_own and _Rules(self).may_move(node):
                with self.calendar.trial() as trial:
                    self.calendar.release(node)
                    trial.keep_if(self._reseat([node]))
                self.record(LeftTakenGpus())

    def record(self, cause: MoveCause) -> None:
        """Bring the bookings up to date with the moves that have been kept on the calendar."""
        changes: dict[int, dict[BookedNode, BookedNode]] = {}
        for old, new in self.calendar.take_moves():
            nodes_now, name = self.bookings.by_id[old.booking].nodes, self.roster[old.worker].name
            node = next(each for each in nodes_now if each.worker == name)
            changes.setdefault(old.booking, {})[node] = self.node_of(new)
        for id, nodes in changes.items():
            self.bookings.move_nodes(self.bookings.by_id[id], nodes, cause, self.clock.now)

    def node_of(self, reservation: Reservation) -> BookedNode:
        (place,) = reservation.places
        return BookedNode(self.roster[place.worker].name, place.needs, place.devices)

    def _reseat(self, nodes: Sequence[Reservation]) -> bool:
        if shuffle := self.shuffler().reseat(nodes):
            self.calendar.move(shuffle.moves)
        return shuffle is not None


class _Rules:
    """Which bookings may move, and where to. Answers are remembered, so use it for one search."""

    def __init__(self, mover: BookingMover) -> None:
        self._mover = mover
        self._movable: dict[int, bool] = {}
        self._uses: dict[int, dict[Shape, float]] = {}

    def may_move(self, node: Reservation) -> bool:
        if (known := self._movable.get(node.booking)) is None:
            known = self._movable[node.booking] = self._is_movable(node.booking)
        return known

    def may_move_to(self, node: Reservation, timeline: WorkerTimeline) -> bool:
        mover = self._mover
        booking = mover.bookings.by_id[node.booking]
        old, new = mover.roster[node.worker], mover.roster[timeline.worker]
        if not (
            new.ready and new.state is WorkerState.READY and timeline.takes(booking.spec.shape)
        ):
            return False
        if new.traits.failing or (new.profile.pilot and not old.profile.pilot):
            return False
        return new.traits.roots >= old.traits.roots and all(
            _serves_as_well(old.traits, new.traits, shape, until)
            for shape, until in self._uses_of(booking).items()
        )

    def _is_movable(self, id: int) -> bool:
        """A booking stays as it is while it is being planned, or lacks any of its nodes."""
        mover = self._mover
        booking = mover.bookings.by_id.get(id)
        return (
            booking is not None
            and booking.spec.movable
            and booking.state is BookingState.PLANNED
            and mover.clock.now < booking.start
            and id not in mover.bookings.being_planned
            and mover.calendar.count_nodes(id) == len(booking.nodes)
        )

    def _uses_of(self, booking: Booking) -> dict[Shape, float]:
        """What is expected to run in a booking, and until when it needs its worker to last."""
        if booking.id not in self._uses:
            uses = self._uses[booking.id] = {booking.spec.owners_shape: booking.end}
            for job in self._mover.jobs.submitted_into(booking.id):
                life = max(group.least_life for group in job.largest_groups())
                until = max(booking.start, job.spec.not_before or 0) + life
                uses[job.where] = max(uses.get(job.where, until), until)
        return self._uses[booking.id]


def _serves_as_well(old: Traits, new: Traits, shape: Shape, until: float) -> bool:
    """Whether work of this shape would lose nothing by a change of worker."""
    account = shape.account
    if old.serves(account) and not new.serves(account):
        return False
    if old.bars(shape):
        return True
    if not new.suits(shape) or new.until < min(until, old.until):
        return False
    if old.is_among(shape.prefer) and not new.is_among(shape.prefer):
        return False
    optional = filter(None, (shape.portable, shape.checkpoints))
    return all(new.shares(account, x) or old.shares(account, x) is False for x in optional)


def _by_worker(nodes: Iterable[Reservation]) -> dict[str, tuple[Reservation, ...]]:
    groups: dict[str, tuple[Reservation, ...]] = {}
    for node in nodes:
        groups[node.worker] = (*groups.get(node.worker, ()), node)
    return groups


def _groups(nodes: Sequence[Reservation], most: int) -> list[tuple[Reservation, ...]]:
    """Up to `most` small groups, each one node or all of one worker's, and then all of them."""
    singles = [(node,) for node in nodes[: most // 2]]
    small = [*dict.fromkeys([*singles, *_by_worker(nodes).values()])][:most]
    return [*dict.fromkeys([*small, tuple(nodes)])] if nodes else []
