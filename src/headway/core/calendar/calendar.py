"""Every worker's leases and reservations over time. The calendar alone says what is free.

Planning is done by trial and error on the calendar itself. `Calendar.trial` undoes whatever was not
kept, and trials nest.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import Final, Unpack

from msgspec.structs import replace

from headway.core.calendar.availability import Vector
from headway.core.calendar.layout import Layout
from headway.core.calendar.leases import (
    NEXT_STATES,
    Entry,
    Lease,
    LeaseChanges,
    LeaseState,
    Move,
    Place,
    Places,
    Reservation,
)
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import Footprint, Partition, StartOrder, WorkerTimeline
from headway.core.calendar.traits import Traits
from headway.model.grouping import FIRST_GROUP, GroupId
from headway.model.messages import Profile
from headway.model.resources import Needs, Offer


class Trial:
    def __init__(self) -> None:
        self.kept = False

    def keep_if(self, condition: object) -> None:
        self.kept = bool(condition)


class Calendar(Partition):
    def __init__(self) -> None:
        super().__init__()
        self._partitions: dict[int, Partition] = {}
        self.partitions: Final[Mapping[int, Partition]] = self._partitions
        """The partition of each booking that has an open reservation."""
        self._insides: dict[int, dict[str, WorkerTimeline]] = {}
        """The timelines of each booking, by worker. Those that are not open serve only to plan."""
        self._leases: dict[int, Lease] = {}
        self.leases: Final[Mapping[int, Lease]] = self._leases
        self._preempted: dict[int, Lease] = {}
        self.preempted: Final[Mapping[int, Lease]] = self._preempted
        """The leases that are paused, or that will be paused or evicted."""
        self._reservations: dict[int, Reservation] = {}
        self.reservations: Final[Mapping[int, Reservation]] = self._reservations
        self._by_job: dict[int, dict[int, Reservation]] = {}
        self.by_job: Final[Mapping[int, Mapping[int, Reservation]]] = self._by_job
        """The reservations of each job that has any."""
        self._by_booking: dict[int, dict[int, Reservation]] = {}
        self._start_order = StartOrder()
        self._last_reservation = 0
        self._former_schedules: dict[int, RunSchedule] = {}
        self._former_reservations: dict[int, Reservation | None] = {}
        self._freed: list[WorkerTimeline] = []
        self._touched: set[str] = set()
        self._moved: list[Reservation] = []
        self._undo: list[Callable[[], object]] | None = None

    # Workers and partitions

    def add_worker(self, profile: Profile, traits: Traits) -> None:
        timeline = WorkerTimeline(profile.identity, profile.name, traits, Layout.of(profile.offer))
        self.add_timeline(timeline)
        self._freed.append(timeline)

    def enlarge(self, worker: str, offer: Offer) -> None:
        """Take a worker's offer that has more GPUs after its old ones, or says more of those."""
        for partition in (self, *self._partitions.values()):
            if timeline := partition.timelines.get(worker):
                timeline.enlarge(offer)
                partition.vacancies.follow(timeline)
        self._freed.append(self.timelines[worker])

    def withhold(self, timeline: WorkerTimeline, gpus: frozenset[str]) -> bool:
        """Place nothing more on these GPUs, and on the others again. Says if that is a change."""
        if gpus == timeline.layout.withheld:
            return False
        timeline.withhold(gpus)
        for partition in (self, *self._partitions.values()):
            if partition.timelines.get(timeline.worker) is timeline:
                partition.vacancies.follow(timeline)
        self._freed.append(timeline)
        return True

    def open_partition(self, reservation: Reservation) -> None:
        """Give a booking's partition its timeline on the worker of one open reservation."""
        inner = self._timeline_for(reservation)
        self._partitions.setdefault(reservation.booking, Partition()).add_timeline(inner)

    def close_partition(self, booking: int) -> None:
        """Call it once the booking's reservations are gone. Its jobs' stay, in the same room."""
        for reservation in self.reservations_in(booking):
            self.release(reservation)
            self.restore(replace(reservation, inside=0))
        self._partitions.pop(booking, None)
        self._insides.pop(booking, None)

    def remove_node(self, node: Reservation) -> None:
        """Take a booking off one worker for good, with all that is planned in it there."""
        if inner := self.inside(node):
            for reservation in _by_id(inner.reservations):
                self.release(reservation)
            del self._insides[node.booking][node.worker]
        self.release(node)
        if node.is_open:
            self._partitions[node.booking].remove_timeline(node.worker)

    def inside(self, node: Reservation) -> WorkerTimeline | None:
        """The timeline that a booking's reservation stands for, if it is open or has a plan."""
        inner = self._insides.get(node.booking, {}).get(node.worker)
        return inner if inner and (node.is_open or inner.reservations) else None

    def timelines_to_plan_in(self, booking: int) -> list[WorkerTimeline]:
        """A timeline for each node of a booking, open or not. None of them shows its times."""
        return [self._timeline_for(node) for node in self.reservations_of_booking(booking)]

    def timelines_in(self, booking: int) -> Mapping[str, WorkerTimeline]:
        """Where to look up the places of what is planned in a booking or, with 0, in none."""
        return self._insides[booking] if booking else self.timelines

    def reservations_in(self, booking: int) -> list[Reservation]:
        """The reservations for the deadlines that are planned inside a booking."""
        timelines = self._insides.get(booking, {}).values()
        return _by_id({id: each for x in timelines for id, each in x.reservations.items()})

    def leases_in(self, booking: int) -> list[Lease]:
        timelines = self._partitions.get(booking, Partition()).timelines.values()
        return [*{id: lease for x in timelines for id, lease in x.leases.items()}.values()]

    # Leases

    def add(self, lease: Lease) -> None:
        self._leases[lease.id] = lease
        self._mark_lease(lease, 1)
        self._on_undo(lambda: self.remove(lease))

    def add_standby(self, lease: Lease, origin: float, schedule: RunSchedule) -> None:
        """Enter a lease that its worker has already, under another schedule. That must be free."""
        self._former_schedules[lease.id] = lease.schedule
        self.assign(lease, state=LeaseState.RUNNING, origin=origin, schedule=schedule)
        self.add(lease)

    def remove(self, lease: Lease) -> None:
        del self._leases[lease.id]
        self._mark_lease(lease, -1)
        self._on_undo(lambda: self.add(lease))

    def amend(self, lease: Lease, **fields: Unpack[LeaseChanges]) -> None:
        """Change a lease. What it then holds must be free."""
        with self.lifted(lease):
            self.assign(lease, **fields)

    def drop_place(self, lease: Lease, worker: str) -> None:
        """Free one of a lease's places for good, and touch no other."""
        assert self._undo is None
        staying = tuple(place for place in lease.places if place.worker != worker)
        lease.places = tuple(place for place in lease.places if place.worker == worker)
        self._mark_lease(lease, -1)
        lease.places = staying
        if lease.schedule.interrupted:
            self._preempted[lease.id] = lease

    @contextmanager
    def lifted(self, lease: Lease) -> Iterator[None]:
        """Take a lease off the calendar, to see what is free without it and to `assign` to it."""
        self._former_schedules.setdefault(lease.id, lease.schedule)
        self._mark_lease(lease, -1)
        self._on_undo(lambda: self._mark_lease(lease, 1))
        yield
        self._mark_lease(lease, 1)
        self._on_undo(lambda: self._mark_lease(lease, -1))

    def assign(self, lease: Lease, **fields: Unpack[LeaseChanges]) -> None:
        """Set a lease's fields, so that a trial can undo it. Every change of state comes here."""
        if "state" in fields:
            assert fields["state"] in NEXT_STATES[lease.state], (lease, fields)
        if self._undo is not None:
            self._undo.append(partial(_set, lease, {name: getattr(lease, name) for name in fields}))
        _set(lease, fields)

    # Reservations

    def reserve(
        self,
        places: Places,
        schedule: RunSchedule,
        *,
        job: int = 0,
        group: GroupId = FIRST_GROUP,
        booking: int = 0,
        width: int = 1,
        tasks: int = 0,
        inside: int = 0,
    ) -> Reservation:
        self._on_undo(partial(setattr, self, "_last_reservation", self._last_reservation))
        reservation = Reservation(
            id=self._last_reservation + 1,
            places=places,
            schedule=schedule,
            job=job,
            group=group,
            booking=booking,
            width=width,
            tasks=tasks,
            inside=inside,
        )
        self.restore(reservation)
        return reservation

    def restore(self, reservation: Reservation) -> None:
        """Enter a reservation that has its id already."""
        self._last_reservation = max(self._last_reservation, reservation.id)
        self._former_reservations.setdefault(reservation.id, None)
        self._reservations[reservation.id] = reservation
        index, owner = self._index_of(reservation)
        index.setdefault(owner, {})[reservation.id] = reservation
        self._mark_reservation(reservation, 1)
        self._on_undo(lambda: self.release(reservation))

    def release(self, reservation: Reservation) -> None:
        self._former_reservations.setdefault(reservation.id, reservation)
        del self._reservations[reservation.id]
        index, owner = self._index_of(reservation)
        del index[owner][reservation.id]
        if not index[owner]:
            del index[owner]
        self._mark_reservation(reservation, -1)
        self._on_undo(lambda: self.restore(reservation))

    def release_job(self, job: int) -> None:
        for reservation in self.reservations_of_job(job):
            self.release(reservation)

    def reschedule(self, reservation: Reservation, schedule: RunSchedule) -> Reservation:
        """What the reservation then holds must be free."""
        self.release(reservation)
        self.restore(changed := replace(reservation, schedule=schedule))
        return changed

    def move(self, moves: Sequence[Move]) -> None:
        """Move bookings all at once, with what is planned in them.

        A node that has been released is entered again.
        """
        bookings = dict.fromkeys(node.booking for node, _ in moves)
        planned = [each for booking in bookings for each in self.reservations_in(booking)]
        for reservation in planned:
            self.release(reservation)
        for node, _ in moves:
            if node.id in self._reservations:
                self.release(node)
        for node, place in moves:
            self.restore(replace(node, places=(place,)))
            self._moved.append(node)
            self._on_undo(self._moved.pop)
        if planned:
            self._carry_along(planned, moves)

    def resize(self, reservation: Reservation, needs: Needs) -> None:
        """Change a booking's CPUs and memory on one worker. What it gains or loses must be free."""
        (place,) = reservation.places
        if needs == place.needs:
            return
        self.release(reservation)
        self.restore(changed := replace(reservation, places=(replace(place, needs=needs),)))
        if inner := self.inside(changed):
            self._resize_inside(changed.booking, inner, inner.held_by(changed))

    def reservations_of_job(self, job: int) -> list[Reservation]:
        return _by_id(self._by_job.get(job, {}))

    def reservations_of_booking(self, booking: int) -> list[Reservation]:
        return _by_id(self._by_booking.get(booking, {}))

    def evictions(self) -> dict[int, float]:
        """When each preempted lease is evicted, by id. One that is only paused has infinity."""
        return {id: lease.schedule.evict_by for id, lease in self.preempted.items()}

    def count_nodes(self, booking: int) -> int:
        return len(self._by_booking.get(booking, ()))

    def first_reserved(self, job: int) -> float:
        """When a job's earliest reservation begins, or infinity."""
        return min((x.schedule.start for x in self._by_job.get(job, {}).values()), default=inf)

    def jobs_due_by(self, time: float) -> list[int]:
        """The jobs that have a reservation which has begun by then, earliest first."""
        due = (self._reservations[id].job for id in self._start_order.begun_by(time))
        return [*dict.fromkeys(due)]

    # Planning

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Undo all that is done within, unless the trial is kept."""
        outer = self._undo
        freed_before = len(self._freed)
        trial = Trial()
        steps = self._undo = []
        try:
            yield trial
        finally:
            self._undo = None
            if not trial.kept:
                for undo in reversed(steps):
                    undo()
                del self._freed[freed_before:]
            elif outer is not None:
                outer += steps
            self._undo = outer

    def footprints(self, entry: Entry) -> list[Footprint]:
        """A lease in a booking is on that booking's timelines, and after it on the main ones."""
        footprints = []
        booked_until = entry.booked_until if isinstance(entry, Lease) else -inf
        timelines = self.timelines if isinstance(entry, Lease) else self.timelines_in(entry.inside)
        for place in entry.places:
            timeline = timelines[place.worker]
            running = timeline.layout.vector(place.needs, entry.width, place.devices)
            footprints.append(Footprint(timeline, booked_until, inf, running))
            if booked_until > -inf:
                inner = self._partitions[entry.booking].timelines[place.worker]
                footprints.append(Footprint(inner, -inf, booked_until, running))
        return footprints

    # What has changed

    def mark_freed(self, timeline: WorkerTimeline) -> None:
        """Have the preempted leases on a timeline looked at again."""
        self._freed.append(timeline)

    @property
    def freed(self) -> Sequence[WorkerTimeline]:
        """What `take_freed` would return."""
        return self._freed

    def take_freed(self) -> list[WorkerTimeline]:
        """The timelines on which something has come free since this was last called."""
        freed, self._freed = self._freed, []
        return freed

    def take_touched(self) -> set[str]:
        """The workers that may have gained or lost anything since this was last called."""
        touched, self._touched = self._touched, set()
        return touched

    def take_moves(self) -> list[tuple[Reservation, Reservation]]:
        """Each node that has moved since this was last called, as it was and as it is now."""
        assert self._undo is None
        first = {old.id: old for old in reversed(self._moved)}
        self._moved.clear()
        pairs = ((old, self._reservations[id]) for id, old in sorted(first.items()))
        return [(old, new) for old, new in pairs if _seat(old) != _seat(new)]

    def mark_schedule_sent(self, lease: Lease) -> None:
        self._former_schedules.pop(lease.id, None)

    def take_rescheduled(self) -> list[tuple[Lease, RunSchedule]]:
        """Each lease whose workers have not been sent its schedule, with the one that they have."""
        former, self._former_schedules = self._former_schedules, {}
        leases = ((self._leases.get(id), schedule) for id, schedule in former.items())
        return [(lease, old) for lease, old in leases if lease and lease.schedule != old]

    def changed_reservations(self) -> dict[int, Reservation | None]:
        """None stands for one that was released."""
        if not self._former_reservations:
            return {}
        current = self._reservations.get
        former = self._former_reservations.items()
        return {id: current(id) for id, old in former if current(id) != old}

    def replanned_jobs(self) -> set[int]:
        """The jobs that may have gained or lost a reservation since `take_changes`."""
        former = self._former_reservations
        touched = (*former.values(), *map(self._reservations.get, former))
        return {each.job for each in touched if each and each.job}

    def take_changes(self) -> dict[int, Reservation | None]:
        changed = self.changed_reservations()
        self._former_reservations.clear()
        return changed

    def _index_of(self, reservation: Reservation) -> tuple[dict[int, dict[int, Reservation]], int]:
        if reservation.job:
            return self._by_job, reservation.job
        return self._by_booking, reservation.booking

    def _timeline_for(self, node: Reservation) -> WorkerTimeline:
        """A node's timeline. An empty one may date from before the node changed, and is renewed."""
        outer, timelines = self.timelines[node.worker], self._insides.setdefault(node.booking, {})
        size, old = outer.held_by(node), timelines.get(node.worker)
        if old and old.capacity == size and old.traits is outer.traits:
            if not node.is_open:
                self.withhold(old, outer.layout.withheld)
            return old
        if old:
            assert not (old.leases or old.reservations), node
            self._on_undo(partial(timelines.__setitem__, node.worker, old))
        new = WorkerTimeline(outer.worker, outer.name, outer.traits, outer.layout, size)
        timelines[node.worker] = new
        return new

    def _carry_along(self, planned: list[Reservation], moves: Sequence[Move]) -> None:
        """Enter jobs' reservations again, on the workers and GPUs that their bookings moved to."""
        workers: dict[tuple[int, str], str] = {}
        gpus: dict[tuple[int, str], dict[str, str]] = {}
        for node, place in moves:
            workers[node.booking, node.worker] = place.worker
            pairs = zip(self._by_kind(node.places[0]), self._by_kind(place), strict=True)
            gpus[node.booking, node.worker] = dict(pairs)

        def moved(booking: int, place: Place) -> Place:
            if (key := (booking, place.worker)) not in workers:
                return place
            devices = tuple(replace(x, device=gpus[key][x.device]) for x in place.devices)
            return Place(workers[key], place.needs, devices)

        for booking in dict.fromkeys(each.inside for each in planned):
            self.timelines_to_plan_in(booking)
        for each in planned:
            self.restore(replace(each, places=tuple(moved(each.inside, x) for x in each.places)))

    def _by_kind(self, place: Place) -> list[str]:
        """A place's GPUs, in an order in which they pair with those of an equal place."""
        spec_of = self.timelines[place.worker].layout.offer.spec_of
        return sorted(place.gpus, key=lambda gpu: (spec_of(gpu).memory, spec_of(gpu).model))

    def _recount(self, booking: int, timeline: WorkerTimeline, free_cpus_before: int) -> None:
        partition = self._partitions.get(booking) if timeline.booked else self
        if partition and timeline.worker in partition.timelines:
            partition.recount(timeline, free_cpus_before)

    def _resize_inside(self, booking: int, inner: WorkerTimeline, size: Vector) -> None:
        self._on_undo(partial(self._resize_inside, booking, inner, inner.capacity))
        free_cpus = inner.free_cpus
        inner.resize(size)
        self._recount(booking, inner, free_cpus)
        self._freed.append(inner)

    def _on_undo(self, step: Callable[[], object]) -> None:
        if self._undo is not None:
            self._undo.append(step)

    def _mark_lease(self, lease: Lease, sign: int) -> None:
        for footprint in self.footprints(lease):
            timeline = footprint.timeline
            free_cpus = timeline.free_cpus
            timeline.mark_lease(lease, footprint, sign)
            self._touched.add(timeline.worker)
            partition = self._partitions[lease.booking] if timeline.booked else self
            partition.recount(timeline, free_cpus)
            if sign < 0:
                self._freed.append(timeline)
        if sign > 0 and lease.schedule.interrupted:
            self._preempted[lease.id] = lease
        else:
            self._preempted.pop(lease.id, None)

    def _mark_reservation(self, reservation: Reservation, sign: int) -> None:
        self._start_order.mark(reservation, sign)
        for footprint in self.footprints(reservation):
            timeline = footprint.timeline
            free_cpus = timeline.free_cpus
            timeline.mark_reservation(reservation, footprint, sign)
            self._touched.add(timeline.worker)
            self._recount(reservation.inside, timeline, free_cpus)
            if sign < 0:
                self._freed.append(timeline)


def _seat(node: Reservation) -> tuple[str, tuple[str, ...]]:
    return node.worker, node.places[0].gpus


def _set(lease: Lease, fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        setattr(lease, name, value)


def _by_id(reservations: Mapping[int, Reservation]) -> list[Reservation]:
    """No decision may rest on the order of a dictionary, which an undone trial does not restore."""
    return [reservations[id] for id in sorted(reservations)]
