"""Every worker's leases over time. It alone says what is free.

Each worker has a column with two timelines. `timeline` is what is free. `floor` is what would be
free if every running lease gave up all that it might, which tells at a glance where and when
preemption is worth trying. An active booking has a *room*: columns of its own, as large as its
lease, in which the work that was submitted into it is placed.

Planning is done by trial and error on the calendar itself. `Calendar.trial` undoes whatever was not
kept, and trials nest.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.planning.layout import FIELD, Layout
from headway.core.planning.leases import Course, Lease, Place, Planned
from headway.core.planning.timeline import Timeline, Vector
from headway.core.planning.traits import Traits
from headway.model.messages import Profile
from headway.model.resources import Shape


class Column:
    """One worker's part of the calendar, or of a booking's room."""

    def __init__(
        self, worker: str, name: str, traits: Traits, layout: Layout, booked: Vector = 0
    ) -> None:
        self.worker = worker
        self.name = name
        self.layout = layout
        self.traits = traits
        self.booked = bool(booked)
        self.capacity = capacity = booked or layout.capacity
        self.timeline = self.idle()
        self.floor = self.idle()
        self.leases: dict[int, Lease] = {}
        self.planned: dict[int, Planned] = {}
        self.free_cpus = capacity & FIELD
        self.version = 0
        """Counts its changes."""

    @property
    def free_now(self) -> Vector:
        return self.timeline.free[0]

    def idle(self) -> Timeline:
        """What would be free with nothing on it."""
        line = Timeline(self.capacity, self.layout.guards)
        if not self.booked:
            line.take(self.traits.until, inf, self.capacity)
        return line

    def takes(self, shape: Shape) -> bool:
        """Whether a new request may be placed here, if it fits."""
        return self.traits.suits(shape) and (self.booked or not self.traits.closed)

    def planned_at(self, time: float) -> list[Planned]:
        return [x for x in self.planned.values() if x.course.start <= time < x.course.end]

    def held_by(self, entry: Lease | Planned) -> Vector:
        """What a lease holds here while it runs."""
        place = self.place_of(entry)
        return self.layout.vector(place.needs, entry.width, place.gpus)

    def place_of(self, entry: Lease | Planned) -> Place:
        return next(place for place in entry.places if place.worker == self.worker)


class Track(NamedTuple):
    """A stretch of one column that a lease passes through, and what it holds there."""

    column: Column
    start: float
    end: float
    running: Vector

    def kept(self, memory: int | None) -> Vector:
        if memory is None:
            return 0
        # Inside a booking, which may have no memory at all, only what is declared counts.
        return self.column.layout.kept(self.running, memory if self.end == inf else 0)

    def unyielding(self, lease: Lease) -> Vector:
        """What a lease holds here throughout its course, unless it is evicted."""
        return self.kept(0) if lease.pausable or lease.course.broken else self.running

    def take(self, timeline: Timeline, course: Course, sign: int = 1) -> None:
        _, first, last, more = self
        if len(course.runs) != 1 or course.runs[0] != (course.start, course.end):
            kept = self.kept(course.kept_memory)
            timeline.take(max(course.start, first), min(course.end, last), sign * kept)
            more -= kept
        for start, end in course.runs:
            timeline.take(
                start if start > first else first, end if end < last else last, sign * more
            )


class Room:
    """Columns that work can be placed in."""

    def __init__(self) -> None:
        self.columns: dict[str, Column] = {}
        self.open: dict[str, Column] = {}
        """The columns with a CPU free now: the only ones where anything can start."""
        self.free_cpus = 0

    def add_column(self, column: Column) -> None:
        self.columns[column.worker] = self.open[column.worker] = column
        self.free_cpus += column.free_cpus

    def remove_column(self, worker: str) -> None:
        column = self.columns.pop(worker)
        assert not (column.leases or column.planned)
        del self.open[worker]
        self.free_cpus -= column.free_cpus


class Trial:
    kept = False


class Calendar(Room):
    def __init__(self) -> None:
        super().__init__()
        self.rooms: dict[int, Room] = {}
        self.leases: dict[int, Lease] = {}
        self.broken: dict[int, Lease] = {}
        """The leases that are paused, or that will be paused or evicted."""
        self.planned: dict[int, Planned] = {}
        self.plans: dict[int, dict[int, Planned]] = {}
        self.seats: dict[int, dict[int, Planned]] = {}
        """These two have the planned leases of each job, and of each booking, that has any."""
        self.last_planned = 0
        self.former_courses: dict[int, Course] = {}
        self.former_planned: dict[int, Planned | None] = {}
        """These two say how things stood before they were touched. Whoever stores clears them."""
        self.loosened: list[Column] = []
        """Where something was freed. Whoever makes use of that clears it."""
        self._undo: list[Callable[[], object]] | None = None

    def add_worker(self, profile: Profile, traits: Traits) -> None:
        column = Column(profile.identity, profile.name, traits, Layout.of(profile.offer))
        self.add_column(column)
        self.loosened.append(column)

    def withhold(self, column: Column, gpus: frozenset[str]) -> bool:
        """Place nothing more on these GPUs, and on the others again. Says if that is news."""
        if gpus == column.layout.withheld:
            return False
        offer = column.layout.offer
        column.layout = Layout(offer, gpus) if gpus else Layout.of(offer)
        column.version += 1
        self.loosened.append(column)
        return True

    def open_seat(self, seat: Planned) -> None:
        """Give a booking's room its column on one worker."""
        outer = self.columns[seat.worker]
        inner = Column(outer.worker, outer.name, outer.traits, outer.layout, outer.held_by(seat))
        self.rooms.setdefault(seat.booking, Room()).add_column(inner)

    def add(self, lease: Lease) -> None:
        self.leases[lease.id] = lease
        self._mark(lease, 1)
        self._on_undo(lambda: self.remove(lease))

    def remove(self, lease: Lease) -> None:
        del self.leases[lease.id]
        self._mark(lease, -1)
        self._on_undo(lambda: self.add(lease))

    def amend(self, lease: Lease, **fields: object) -> None:
        """Change a lease. What it then holds must be free."""
        with self.lifted(lease):
            self.assign(lease, **fields)

    def leave(self, lease: Lease, worker: str) -> None:
        """Free one of a lease's places for good, and touch no other."""
        assert self._undo is None
        staying = tuple(place for place in lease.places if place.worker != worker)
        lease.places = tuple(place for place in lease.places if place.worker == worker)
        self._mark(lease, -1)
        lease.places = staying
        if lease.course.broken:
            self.broken[lease.id] = lease

    @contextmanager
    def lifted(self, lease: Lease) -> Iterator[None]:
        """Take a lease off the calendar, to see what is free without it and to `assign` to it."""
        self.former_courses.setdefault(lease.id, lease.course)
        self._mark(lease, -1)
        self._on_undo(lambda: self._mark(lease, 1))
        yield
        self._mark(lease, 1)
        self._on_undo(lambda: self._mark(lease, -1))

    def assign(self, target: object, **fields: object) -> None:
        """Set attributes, so that a trial can undo it."""
        if self._undo is not None:
            old = {name: getattr(target, name) for name in fields}
            self._undo.append(lambda: self.assign(target, **old))
        for name, value in fields.items():
            setattr(target, name, value)

    def plan(
        self,
        places: tuple[Place, ...],
        course: Course,
        *,
        job: int = 0,
        booking: int = 0,
        width: int = 1,
        tasks: int = 0,
    ) -> Planned:
        self.assign(self, last_planned=self.last_planned + 1)
        planned = Planned(self.last_planned, places, course, job, booking, width, tasks)
        self.restore(planned)
        return planned

    def restore(self, planned: Planned) -> None:
        """Enter a planned lease that has its id already."""
        self.former_planned.setdefault(planned.id, None)
        self.planned[planned.id] = planned
        owners = self.plans if planned.job else self.seats
        owners.setdefault(planned.job or planned.booking, {})[planned.id] = planned
        for place in planned.places:
            self.columns[place.worker].planned[planned.id] = planned
        self._mark_planned(planned, 1)
        self._on_undo(lambda: self.unplan(planned))

    def unplan(self, planned: Planned) -> None:
        self.former_planned.setdefault(planned.id, planned)
        del self.planned[planned.id]
        owners, owner = self.plans if planned.job else self.seats, planned.job or planned.booking
        del owners[owner][planned.id]
        if not owners[owner]:
            del owners[owner]
        for place in planned.places:
            del self.columns[place.worker].planned[planned.id]
        self._mark_planned(planned, -1)
        self._on_undo(lambda: self.restore(planned))

    def unplan_job(self, job: int) -> None:
        for row in self.plan_of(job):
            self.unplan(row)

    def plan_of(self, job: int) -> list[Planned]:
        return _by_id(self.plans.get(job, {}))

    def seats_of(self, booking: int) -> list[Planned]:
        return _by_id(self.seats.get(booking, {}))

    def replan(self, planned: Planned, **fields: object) -> Planned:
        """Change a planned lease. What it then holds must be free."""
        self.unplan(planned)
        self.restore(changed := replace(planned, **fields))
        return changed

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Undo all that is done within, unless the trial is marked as kept."""
        outer, loosened, trial = self._undo, len(self.loosened), Trial()
        steps = self._undo = []
        try:
            yield trial
        finally:
            self._undo = None
            if not trial.kept:
                for undo in reversed(steps):
                    undo()
                del self.loosened[loosened:]
            elif outer is not None:
                outer += steps
            self._undo = outer

    def tracks(self, entry: Lease | Planned) -> list[Track]:
        tracks = []
        booked_until = entry.booked_until if isinstance(entry, Lease) else -inf
        for place in entry.places:
            column = self.columns[place.worker]
            running = column.layout.vector(place.needs, entry.width, place.gpus)
            tracks.append(Track(column, booked_until, inf, running))
            if booked_until > -inf:
                inner = self.rooms[entry.booking].columns[place.worker]
                tracks.append(Track(inner, -inf, booked_until, running))
        return tracks

    def _on_undo(self, step: Callable[[], object]) -> None:
        if self._undo is not None:
            self._undo.append(step)

    def _mark(self, lease: Lease, sign: int) -> None:
        course = lease.course
        for track in self.tracks(lease):
            column = track.column
            track.take(column.timeline, course, sign)
            if not lease.evictable and (floor := track.unyielding(lease)):
                column.floor.take(track.start, min(course.end, track.end), sign * floor)
            if sign > 0:
                column.leases[lease.id] = lease
            else:
                del column.leases[lease.id]
            self._note_change(self if track.end == inf else self.rooms[lease.booking], column, sign)
        if sign > 0 and course.broken:
            self.broken[lease.id] = lease
        else:
            self.broken.pop(lease.id, None)

    def _mark_planned(self, planned: Planned, sign: int) -> None:
        for track in self.tracks(planned):
            track.take(track.column.timeline, planned.course, sign)
            track.take(track.column.floor, planned.course, sign)
            self._note_change(self, track.column, sign)

    def _note_change(self, room: Room, column: Column, sign: int) -> None:
        column.version += 1
        free = column.timeline.free[0] & FIELD
        room.free_cpus, column.free_cpus = room.free_cpus + free - column.free_cpus, free
        if free:
            room.open[column.worker] = column
        else:
            room.open.pop(column.worker, None)
        if sign < 0:
            self.loosened.append(column)


def _by_id(planned: dict[int, Planned]) -> list[Planned]:
    """No decision may rest on the order of a dictionary, which an undone trial does not restore."""
    return [planned[id] for id in sorted(planned)]
