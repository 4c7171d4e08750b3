"""Making room for a promise, at the least cost to what is running.

A running lease can make two *concessions*: to pause over the promised interval, or to be gone by
its start. They are pencilled in one at a time, in the order of the preemption policy, until the
request fits. Then each is tried without, the dearest first, so that only a minimal set is left.
With the promise entered, every victim gets the best course that remains.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple, Protocol

from headway.core.planning import mapper
from headway.core.planning.calendar import Calendar, Column
from headway.core.planning.courses import chart
from headway.core.planning.layout import FIELD
from headway.core.planning.leases import Course, Lease
from headway.core.planning.mapper import Places
from headway.core.planning.policies import HostPolicy, Policies, Victim
from headway.core.planning.timeline import Timeline, Vector, covers
from headway.model.jobs import Preempt
from headway.model.resources import Shape

MIN_WORKERS_SEARCHED = 16
WORKERS_SEARCHED_PER_NODE = 2
"""Victims are sought on the most promising workers only."""

MAX_ROUNDS = 8
"""How often to start again without the victims that turned out to have nowhere to go."""

Rooms = Mapping[Column, Vector]


class Referee(Protocol):
    """What planning cannot know about a lease: whose it is, and what it has been promised."""

    def may_touch(self, lease: Lease) -> bool: ...

    def may_evict(self, lease: Lease) -> bool: ...

    def priority(self, lease: Lease) -> int: ...

    def keeps_promises(self, lease: Lease) -> bool:
        """Whether they still hold with its new course. It may replan to that end."""


class Want(Protocol):
    """The room that a request asks for, in `count` parts."""

    count: int
    columns: Sequence[Column]

    def parts(self, column: Column, free: Vector) -> int:
        """How many parts fit here, at most."""

    def fits(self, rooms: Rooms) -> bool:
        """Asked only when there is room for `count` parts."""

    def places(self, rooms: Rooms, start: float, preempted: Container[Column]) -> Places | None: ...


class Anywhere:
    def __init__(self, shape: Shape, columns: Sequence[Column], policy: HostPolicy) -> None:
        self.count, self.columns = shape.count, columns
        self._shape, self._policy = shape, policy

    def parts(self, column: Column, free: Vector) -> int:
        return mapper.most_nodes(self._shape, column, free)

    def fits(self, rooms: Rooms) -> bool:
        return len(self._shape.nodes) == 1 or bool(mapper.pack(self._shape, rooms.items()))

    def places(self, rooms: Rooms, start: float, preempted: Container[Column]) -> Places | None:
        shape = self._shape
        ranked = mapper.ranked(self._policy, shape, start, rooms.items(), preempted)
        return mapper.pack(shape, ranked) or mapper.pack(shape, rooms.items())


class Exactly:
    def __init__(self, calendar: Calendar, places: Places) -> None:
        self.count = len(places)
        self.columns: Sequence[Column] = [calendar.columns[place.worker] for place in places]
        self._places = places
        self._vectors = {
            column: column.layout.vector(place.needs, 1, place.gpus)
            for column, place in zip(self.columns, places, strict=True)
        }

    def parts(self, column: Column, free: Vector) -> int:
        return covers(free, self._vectors[column], column.layout.guards)

    def fits(self, rooms: Rooms) -> bool:
        return True

    def places(self, rooms: Rooms, start: float, preempted: Container[Column]) -> Places | None:
        return self._places


class _Concession(NamedTuple):
    lease: Lease
    evicts: bool
    course: Course
    """What is left of its course."""


class Preemptor:
    """Seats promises. With no referee, it uses only what is free."""

    def __init__(
        self, calendar: Calendar, now: float, policies: Policies, referee: Referee | None
    ) -> None:
        self.calendar = calendar
        self.now = now
        self.policies = policies
        self.referee = referee
        self.effort = 0
        """A rough count of the work done so far, by which callers bound their searches."""
        self._views: dict[Column, tuple[int, Timeline]] = {}

    def anywhere(self, shape: Shape, columns: Sequence[Column]) -> Want:
        return Anywhere(shape, columns, self.policies.host)

    def at_best(self, column: Column) -> Timeline:
        """What would be free if every lease conceded all that it may be asked to."""
        if self.referee is None:
            return column.timeline
        version, line = self._views.get(column, (-1, column.floor))
        if version != column.version:
            line = self._floor_for(self.referee, column)
            self._views[column] = (column.version, line)
        return line

    def seat(self, want: Want, start: float, end: float, enter: Callable[[Places], object]) -> bool:
        """Find places over `[start, end)` and have them entered, or change nothing."""
        self.effort += len(want.columns)
        free = {column: column.timeline.least(start, end) for column in want.columns}
        parts = {column: want.parts(column, vector) for column, vector in free.items()}
        rooms = {column: vector for column, vector in free.items() if parts[column]}
        if sum(parts.values()) >= want.count and (places := want.places(rooms, start, ())):
            enter(places)
            return True
        if self.referee is None:
            return False
        most = max(MIN_WORKERS_SEARCHED, WORKERS_SEARCHED_PER_NODE * want.count)
        columns = list(islice(self._promising(want, start, end, free, parts), most))
        rooms |= {column: free[column] for column in columns}
        concessions = self._concessions(self.referee, columns, start, end)
        for _ in range(MAX_ROUNDS):
            sketch = _Sketch(self.calendar, want, start, end, rooms, columns)
            chosen = sketch.choose(concessions)
            self.effort += sketch.effort
            preempted = {column for column in columns if sketch.rooms[column] != free[column]}
            if not (chosen and (places := want.places(sketch.rooms, start, preempted))):
                break
            with self.calendar.trial() as trial:
                for concession in chosen:
                    self.calendar.amend(concession.lease, course=concession.course)
                enter(places)
                failed = [c for c in reversed(chosen) if not self._rechart(c)]
                failed = failed or [c for c in chosen if not self.referee.keeps_promises(c.lease)]
                trial.kept = not failed
            if trial.kept:
                return True
            concessions = [concession for concession in concessions if concession not in failed]
        return False

    def _floor_for(self, referee: Referee, column: Column) -> Timeline:
        held: dict[tuple[float, float], Vector] = {}
        for lease in column.leases.values():
            if lease.evictable:
                gone = self.now + lease.notice if referee.may_evict(lease) else inf
                for track in self.calendar.tracks(lease):
                    if track.column is column:
                        interval = (track.start, min(gone, lease.course.end))
                        held[interval] = held.get(interval, 0) + track.unyielding(lease)
        self.effort += 1 + len(column.leases)
        line = column.floor.copy()
        for (start, end), amounts in held.items():
            line.take(start, end, amounts)
        return line

    def _promising(
        self, want: Want, start: float, end: float, free: Rooms, parts: Mapping[Column, int]
    ) -> Iterator[Column]:
        """Where preemption could help: first where pausing may do, and the work is youngest."""
        hopes = []
        for column, known in parts.items():
            floor = column.floor.least(start, end)
            if want.parts(column, floor) > known:
                all_paused = free[column] & ~FIELD | floor & FIELD
                youngest = max((lease.origin for lease in column.leases.values()), default=-inf)
                hopes.append((want.parts(column, all_paused) <= known, -youngest, column))
        hopes.sort(key=lambda hope: hope[:2])
        for *_, column in hopes:
            if want.parts(column, self.at_best(column).least(start, end)) > parts[column]:
                yield column

    def _concessions(
        self, referee: Referee, columns: Iterable[Column], start: float, end: float
    ) -> list[_Concession]:
        found = []
        leases = {lease.id: lease for column in columns for lease in column.leases.values()}
        for lease in leases.values():
            course, at = lease.course, max(start, lease.booked_until)
            if at >= min(end, course.end) or lease.going(self.now) or not referee.may_touch(lease):
                continue
            ran = lease.ran if lease.paused else max(min(at, course.first_stop) - lease.origin, 0)
            victim = Victim(lease.job, lease.user, referee.priority(lease), ran, 0.0)
            if lease.pausable and (paused := course.without(at, end)).runs != course.runs:
                found.append((victim, _Concession(lease, False, paused)))
            if lease.evictable and at - lease.notice >= self.now and referee.may_evict(lease):
                lost = lease.notice if lease.preempt is Preempt.CHECKPOINT else ran
                victim = victim._replace(lost_work=max(lost, 1.0) * self._size(lease))
                found.append((victim, _Concession(lease, True, course.cut_at(at))))
        found.sort(key=lambda entry: self.policies.preemption(entry[0]))
        return [concession for _, concession in found]

    def _size(self, lease: Lease) -> float:
        """In CPUs. A GPU counts as its share of its worker's."""
        size = 0.0
        for place in lease.places:
            offer = self.calendar.columns[place.worker].layout.offer
            by_gpus = offer.cpus * len(place.gpus) / (len(offer.gpus) or 1)
            size += max(place.needs.cpus * lease.width, by_gpus)
        return size

    def _rechart(self, concession: _Concession) -> bool:
        calendar, (lease, evicts, left) = self.calendar, concession
        self.effort += 10
        with calendar.lifted(lease):
            course = chart(calendar, lease, self.now, evict=left.evicted)
            if fits := course is not None and not course.worse_than(left):
                calendar.assign(lease, course=course)
        return fits or evicts


class _Sketch:
    """Concessions pencilled on copies of some columns."""

    def __init__(
        self,
        calendar: Calendar,
        want: Want,
        start: float,
        end: float,
        rooms: Rooms,
        columns: Iterable[Column],
    ) -> None:
        self._calendar, self._want, self._interval = calendar, want, (start, end)
        self._lines = {column: column.timeline.copy() for column in columns}
        self._courses: dict[int, Course] = {}
        self.rooms = dict(rooms)
        self._parts = sum(want.parts(column, free) for column, free in rooms.items())
        self.effort = 0

    def choose(self, concessions: Iterable[_Concession]) -> list[_Concession]:
        """A minimal set that makes the request fit, cheapest first. Empty if none does."""
        made: list[tuple[_Concession, Course]] = []
        evicted = set()
        for concession in concessions:
            if concession.lease.id not in evicted:
                made.append((concession, self._pencil(concession.lease, concession.course)))
                if self._fits():
                    break
                if concession.evicts:
                    evicted.add(concession.lease.id)
        else:
            return []
        chosen = []
        for concession, before in reversed(made):
            if self._courses[concession.lease.id] is concession.course:
                self._pencil(concession.lease, before)
                if not self._fits():
                    self._pencil(concession.lease, concession.course)
                    chosen.append(concession)
        return chosen[::-1]

    def _fits(self) -> bool:
        return self._parts >= self._want.count and self._want.fits(self.rooms)

    def _pencil(self, lease: Lease, course: Course) -> Course:
        """Put a course in place of the one that a lease had, which is returned."""
        before, self._courses[lease.id] = self._courses.get(lease.id, lease.course), course
        for track in self._calendar.tracks(lease):
            if line := self._lines.get(column := track.column):
                self.effort += 4
                track.take(line, before, -1)
                track.take(line, course)
                self._parts -= self._want.parts(column, self.rooms[column])
                self.rooms[column] = line.least(*self._interval)
                self._parts += self._want.parts(column, self.rooms[column])
        return before
