"""Moving bookings that have not begun, so that something else can have their room.

A booking has one reservation on each of its workers, here called a *node*. A newcomer takes its
room, and the nodes that then no longer fit are *displaced*. Each of those, earliest first, takes an
equal place that is free. Failing that it displaces others in turn, latest first. On workers that
are all alike this is the greedy colouring of intervals, which fails only where there is too little
in all. No node is displaced twice, so a search ends.

The search works on copies, and only ever gives a node room that is free. So it harms nothing else.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple, Protocol

from headway.core.calendar import packing
from headway.core.calendar.availability import Availability, Vector
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import AMPLE_CPUS, cpus_in, with_cpus
from headway.core.calendar.leases import Move, Place, Places, Reservation
from headway.core.calendar.packing import View
from headway.core.calendar.preemption import PlacementRequest
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.calendar.totals import Totals
from headway.model.gpus import GpuSpec
from headway.model.resources import Shape

MAX_EFFORT = 4000
"""One search ends once it has looked at so many places."""
MAX_ROUNDS = 8
"""How often to start again, leaving alone a node that turned out to have nowhere to go."""
MAX_STARTS_TRIED = 6


class MoveRules(Protocol):
    """What the calendar cannot know about a booking."""

    def may_move(self, node: Reservation) -> bool: ...

    def may_move_to(self, node: Reservation, timeline: WorkerTimeline) -> bool:
        """Whether another worker would serve its owner as well, given equal room there."""


class Demand(NamedTuple):
    timeline: WorkerTimeline
    amounts: Vector
    start: float
    end: float


class Shuffle(NamedTuple):
    """Moves, and the places that a request can have once they are made."""

    moves: list[Move]
    places: Places = ()


class Shuffler:
    """Searches that change nothing. It serves only until the calendar or its `view` changes."""

    def __init__(
        self,
        calendar: Calendar,
        rules: MoveRules,
        destinations: Sequence[WorkerTimeline],
        view: View,
    ) -> None:
        """A node stays on its worker, or goes to the first of the `destinations` that has room."""
        self.calendar = calendar
        self.rules = rules
        self.destinations = destinations
        self.view = view
        self.effort = 0

    @cached_property
    def nodes(self) -> list[Reservation]:
        """The movable nodes on all the destinations."""
        return movable_nodes(self.rules, self.destinations, -inf, inf)

    @cached_property
    def totals(self) -> Totals:
        """What is free on all workers together, or no bound if only some are destinations."""
        if len(self.destinations) < len(self.calendar.timelines):
            return Totals.unlimited()
        self.effort += len(self.destinations)
        return Totals.of(self.destinations, self.view)

    def make_room(
        self, request: PlacementRequest, start: float, end: float, pauses_at: float = inf
    ) -> Shuffle | None:
        """Places for a request, with no moves if it needs none. From `pauses_at` it has no CPUs."""
        return self._search(lambda search: search.place(request, start, end, pauses_at))

    def clear(self, demands: Sequence[Demand]) -> Shuffle | None:
        """Moves that leave this very room free."""
        return self._search(lambda search: () if all(map(search.take, demands)) else None)

    def reseat(self, nodes: Sequence[Reservation]) -> Shuffle | None:
        """Places for nodes that are off the calendar. Each keeps its own, as far as it can."""
        return self._search(lambda _: (), nodes)

    def earliest(
        self, shape: Shape, request: PlacementRequest, start: float, span: float, before: float
    ) -> tuple[float, Shuffle] | None:
        """The first time that is found in `[start, before)` at which moves let a request fit."""
        if (start := self.totals.earliest(shape, start, span)) >= before:
            return None
        search = _Search(self, ())
        for node in movable_nodes(self.rules, request.timelines, start, inf):
            search.lift(node)
        for _ in range(MAX_STARTS_TRIED):
            self.effort += len(request.timelines)
            first, places = packing.earliest(search.line, request.timelines, shape, start, span)
            if first >= before:
                break
            if (start := self.totals.earliest(shape, first, span)) == first:
                if shuffle := self.make_room(request, start, start + span):
                    return start, shuffle
                lines = (self.view(self.calendar.timelines[place.worker]) for place in places)
                start = min(line.next_change(first) for line in lines)
            if start >= before or self.effort > MAX_EFFORT:
                break
        return None

    def _search(
        self, begin: Callable[["_Search"], Places | None], homeless: Sequence[Reservation] = ()
    ) -> Shuffle | None:
        limit = self.effort + MAX_EFFORT
        staying: list[int] = []
        for _ in range(MAX_ROUNDS):
            search = _Search(self, staying, homeless)
            if (places := begin(search)) is None:
                break
            if (culprit := search.seat_displaced(limit)) is None:
                return Shuffle(search.moves, places)
            if homeless or self.effort > limit:
                break
            staying.append(culprit)
        return None


def movable_nodes(
    rules: MoveRules, timelines: Iterable[WorkerTimeline], start: float, end: float
) -> list[Reservation]:
    """The movable nodes that overlap an interval on these workers, latest first."""
    nodes = [
        node
        for timeline in timelines
        for node in timeline.booked_nodes.values()
        if _overlaps(node, start, end) and rules.may_move(node)
    ]
    return sorted(nodes, key=lambda node: (-node.schedule.start, node.id))


class _Search:
    """One try at a shuffle."""

    def __init__(
        self, shuffler: Shuffler, staying: Iterable[int], homeless: Sequence[Reservation] = ()
    ) -> None:
        self._shuffler = shuffler
        self._timelines = shuffler.calendar.timelines
        self._lines: dict[WorkerTimeline, Availability] = {}
        self._settled = set(staying)
        """The nodes that may not be displaced, by id."""
        self._displaced: list[tuple[float, int, int, Reservation]] = []
        """A heap. The third field is the id of the node with which the chain began."""
        self._workers: dict[int, set[str]] = {}
        self._full: dict[object, set[WorkerTimeline]] = {}
        """For each kind of node, the workers that were found to have no free place."""
        self.moves: list[Move] = []
        for node in homeless:
            self._workers_of(node.booking).add(node.worker)
            self._displace(node, node.id)

    def line(self, timeline: WorkerTimeline) -> Availability:
        return self._lines.get(timeline) or self._shuffler.view(timeline)

    def lift(self, node: Reservation) -> None:
        timeline = self._timelines[node.worker]
        self._own(timeline).take(node.schedule.start, node.schedule.end, -timeline.held_by(node))

    def place(
        self, request: PlacementRequest, start: float, end: float, pauses_at: float
    ) -> Places | None:
        """Take room for a request, in place of the latest nodes that will do."""
        runs_until = min(pauses_at, end)

        def room_in(line: Availability) -> Vector:
            free = line.least(start, end)
            if runs_until <= start:
                return with_cpus(free, AMPLE_CPUS)
            if runs_until < end:
                return with_cpus(free, cpus_in(line.least(start, runs_until)))
            return free

        if not (places := self._find(request, room_in, start, end)):
            return None
        for place in places:
            timeline = self._timelines[place.worker]
            amounts = timeline.layout.vector(place.needs, 1, place.devices)
            if start < runs_until:
                self.take(Demand(timeline, amounts, start, runs_until))
            if runs_until < end:
                self.take(Demand(timeline, with_cpus(amounts, 0), runs_until, end))
        return places

    def take(self, demand: Demand, origin: int = 0) -> bool:
        """Take room, and displace the nodes that then no longer fit. False ends the search."""
        timeline, amounts, start, end = demand
        line = self._own(timeline)
        nodes = []
        if line.until(start, amounts) < end:
            nodes = self._unsettled(movable_nodes(self._shuffler.rules, [timeline], start, end))
            self._shuffler.effort += 1 + len(nodes)
            for node in nodes:
                self.lift(node)
            if line.until(start, amounts) < end:
                return False
        line.take(start, end, amounts)
        for node in reversed(nodes):
            held, schedule = timeline.held_by(node), node.schedule
            if line.until(schedule.start, held) >= schedule.end:
                line.take(schedule.start, schedule.end, held)
            else:
                self._displace(node, origin or node.id)
        return True

    def seat_displaced(self, max_effort: int) -> int | None:
        """None if all found a place. Otherwise the id of the node that began the failed chain."""
        while self._displaced:
            *_, origin, node = heappop(self._displaced)
            if self._shuffler.effort > max_effort or not (place := self._seat_for(node)):
                return origin
            timeline, schedule = self._timelines[place.worker], node.schedule
            amounts = timeline.layout.vector(place.needs, 1, place.devices)
            self.take(Demand(timeline, amounts, schedule.start, schedule.end), origin)
            self._workers_of(node.booking).add(place.worker)
            self.moves.append(Move(node, place))
        return None

    def _find(
        self,
        request: PlacementRequest,
        room_in: Callable[[Availability], Vector],
        start: float,
        end: float,
    ) -> Places | None:
        free: dict[WorkerTimeline, Vector] = {}
        parts: dict[WorkerTimeline, int] = {}
        total = 0

        def look(timeline: WorkerTimeline, line: Availability) -> None:
            nonlocal total
            if fitting := request.parts_that_fit(timeline, room := room_in(line)):
                total += fitting - parts.get(timeline, 0)
                free[timeline], parts[timeline] = room, fitting

        def places() -> Places | None:
            return request.places(free, start, ()) if total >= request.count else None

        self._shuffler.effort += len(request.timelines)
        for timeline in request.timelines:
            look(timeline, self.line(timeline))
        if found := places():
            return found
        nodes = movable_nodes(self._shuffler.rules, request.timelines, start, end)
        for timeline, line in self._without_each(self._unsettled(nodes)):
            look(timeline, line)
            if found := places():
                return found
        return None

    def _seat_for(self, node: Reservation) -> Place | None:
        """A free place on its own worker, or on another, or else one that later nodes have."""
        shuffler, home = self._shuffler, self._timelines[node.worker]
        start, end = node.schedule.start, node.schedule.end
        (old,) = node.places
        specs = tuple(map(home.layout.offer.spec_of, old.gpus))
        place_in = partial(_equal_place, old, specs, start, end)
        taken = self._workers_of(node.booking)

        def may_go_to(timeline: WorkerTimeline) -> bool:
            return timeline.worker not in taken and shuffler.rules.may_move_to(node, timeline)

        if place := place_in(home, self.line(home)):
            return place
        full = self._full.setdefault((node.booking, old.needs, specs), set())
        for timeline in shuffler.destinations:
            if timeline not in full and timeline.worker not in taken:
                shuffler.effort += 1
                if not (place := place_in(timeline, self.line(timeline))):
                    full.add(timeline)
                elif may_go_to(timeline):
                    return place

        at_home = movable_nodes(shuffler.rules, [home], start, end)
        elsewhere = [x for x in shuffler.nodes if _overlaps(x, start, end)]
        others = at_home + [x for x in elsewhere if x.worker not in taken]
        others.sort(key=lambda other: -other.schedule.start)
        for timeline, line in self._without_each(self._unsettled(others)):
            if (place := place_in(timeline, line)) and (timeline is home or may_go_to(timeline)):
                return place
        return None

    def _without_each(
        self, nodes: Iterable[Reservation]
    ) -> Iterator[tuple[WorkerTimeline, Availability]]:
        """For one node after another, what its worker would have without it and those before."""
        lines: dict[WorkerTimeline, Availability] = {}
        for node in nodes:
            self._shuffler.effort += 1
            timeline = self._timelines[node.worker]
            if (line := lines.get(timeline)) is None:
                line = lines[timeline] = self.line(timeline).copy()
            line.take(node.schedule.start, node.schedule.end, -timeline.held_by(node))
            yield timeline, line

    def _displace(self, node: Reservation, origin: int) -> None:
        self._settled.add(node.id)
        heappush(self._displaced, (node.schedule.start, node.id, origin, node))

    def _unsettled(self, nodes: Iterable[Reservation]) -> list[Reservation]:
        return [node for node in nodes if node.id not in self._settled]

    def _workers_of(self, booking: int) -> set[str]:
        """Where a booking has or has had a node. It has no two on one worker."""
        if booking not in self._workers:
            nodes = self._shuffler.calendar.reservations_of_booking(booking)
            self._workers[booking] = {node.worker for node in nodes}
        return self._workers[booking]

    def _own(self, timeline: WorkerTimeline) -> Availability:
        if timeline not in self._lines:
            self._lines[timeline] = self._shuffler.view(timeline).copy()
        return self._lines[timeline]


def _equal_place(
    old: Place,
    specs: Sequence[GpuSpec],
    start: float,
    end: float,
    timeline: WorkerTimeline,
    line: Availability,
) -> Place | None:
    """As much as the old place has, on GPUs with the same `specs`. It keeps those that it can."""
    layout, free = timeline.layout, line.least(start, end)
    if not layout.slots(free, old.needs):
        return None
    own = old.gpus if timeline.worker == old.worker else ()
    devices = []
    for spec in specs:
        with_room = layout.gpus_with_room(free, old.needs.each_gpu)
        if not (equal := [gpu for gpu in with_room if layout.offer.spec_of(gpu.device) == spec]):
            return None
        devices.append(gpu := min(equal, key=lambda gpu: gpu.device not in own))
        free -= layout.vector(old.needs, 0, (gpu,))
    if sorted(gpu.device for gpu in devices) == sorted(own) and timeline.worker == old.worker:
        return old
    devices.sort(key=lambda gpu: layout.offer.gpus.index(gpu.device))
    return Place(timeline.worker, old.needs, tuple(devices))


def _overlaps(node: Reservation, start: float, end: float) -> bool:
    return node.schedule.start < end and start < node.schedule.end
