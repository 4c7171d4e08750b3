"""What stands in the way of a request for a promise, and whom granting it would restart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf

from headway.core.calendar import packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Entry, Lease, Places, Reservation
from headway.core.calendar.schedules import MIN_SLICE_SECONDS
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution.eligibility import Eligibility
from headway.core.promises.planner import Planner, Planning
from headway.core.reasons import notices, obstacles
from headway.core.state.bookings import Booking, Bookings
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt
from headway.model.resources import Shape

MAX_WORKERS_LOOKED_AT = 50
RETYPING_SECONDS = 30.0
"""A time that a refusal offers still holds this much later, if nothing else has changed."""

Evictions = dict[int, float]
"""When each preempted lease is to be evicted, or infinity."""


def rounded_up(time: float, now: float) -> float:
    """A time that is easy to type: on a minute, unless it is close."""
    step = 60.0 if time - now > 600 else 1.0
    return ceil(time / step) * step if time < inf else inf


@dataclass(frozen=True)
class Obstacles:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    eligibility: Eligibility
    planning: Planning

    def warn_of_restarts(self, before: Evictions) -> list[notices.Notice]:
        return self._warn_of(self._restarts_since(before))

    def warn_of_restarts_for(self, booking: Booking) -> list[notices.Notice]:
        """All that a booking's start is to restart, whenever that was planned."""
        workers = {node.worker for node in self.calendar.reservations_of_booking(booking.id)}
        return self._warn_of(
            [
                lease
                for lease in self._restarts_since({})
                if lease.schedule.evict_by == booking.start
                and any(place.worker in workers for place in lease.places)
            ]
        )

    def needs_force(self, attempt: Callable[[Planner], bool]) -> obstacles.NeedsForce | None:
        """Which tasks would be restarted, if a request lacks nothing but force."""
        if not any(map(_needs_force, self.calendar.leases.values())):
            return None
        before = self.calendar.evictions()
        with self.calendar.trial():
            if not attempt(self.planning.planner(force=True)):
                return None
            victims = [self._victim(x) for x in self._restarts_since(before) if _needs_force(x)]
        return obstacles.NeedsForce(victims) if victims else None

    def needs_force_over(
        self, reserve: Callable[[Planner, float, float], bool], start: float, end: float
    ) -> obstacles.NeedsForce | None:
        """The same for an interval, which may also begin too soon for the tasks' grace time."""
        periods = {lease.notice for lease in self.calendar.leases.values() if _needs_force(lease)}
        if not periods:
            return None
        first_gone, all_gone = self.clock.now + min(periods), self.clock.now + max(periods)

        def attempt(forced: Planner) -> bool:
            if start >= first_gone and reserve(forced, start, end):
                return True
            later_end = max(end, all_gone + MIN_SLICE_SECONDS)
            return start < all_gone and reserve(forced, all_gone, later_end)

        return self.needs_force(attempt)

    def find(
        self,
        planner: Planner,
        shape: Shape,
        timelines: Sequence[WorkerTimeline],
        start: float,
        end: float,
    ) -> obstacles.Obstacle:
        """What keeps a request from an interval, as it is on the worker that lacks least."""
        if len(timelines) < shape.fewest_workers:
            return self.eligibility.why_nowhere(shape)
        ending = [timeline for timeline in timelines if timeline.traits.until < end]
        if len(timelines) - len(ending) < shape.fewest_workers:
            last = max(ending, key=lambda timeline: timeline.traits.until)
            return obstacles.LifetimeEnds(last.name, last.traits.until)

        needs = packing.largest_first(shape)[0][0]
        wanted = needs.amounts()
        short = []
        for timeline in timelines[: max(MAX_WORKERS_LOOKED_AT, shape.count)]:
            at_best = planner.preemptor.best_case(timeline).least(start, end)
            free = timeline.layout.room(at_best, needs.each_gpu)
            if lacking := [kind for kind, amount in wanted.items() if free.get(kind, 0) < amount]:
                short.append((len(lacking), lacking[-1], free.get(lacking[-1], 0), timeline))
        if not short:
            looked_at = timelines[:MAX_WORKERS_LOOKED_AT]
            crowd = (entry for timeline in looked_at for entry in _over(timeline, start, end))
            return obstacles.Crowded(start, end, {x.occupant: self._owner(x) for x in crowd})

        _, kind, free_amount, timeline = min(short, key=lambda entry: (entry[0], -entry[2]))
        worker = self.roster[timeline.worker]
        entries = _over(timeline, start, end)
        holdings = (self._holding(planner, timeline, entry, kind, start) for entry in entries)
        return obstacles.Held(
            kind=kind,
            needed=wanted[kind],
            free=free_amount,
            worker=timeline.name,
            start=start,
            end=end,
            foreign_holders=worker.holders_of(worker.gpu_holders) if kind == "gpus" else (),
            holdings=[holding for holding in holdings if holding],
            each_gpu=needs.each_gpu,
        )

    def find_at(
        self, planner: Planner, places: Places, start: float, end: float
    ) -> obstacles.Obstacle:
        """What keeps a request from these very workers and GPUs."""
        timelines = [self.calendar.timelines[place.worker] for place in places]
        for place, timeline in zip(places, timelines, strict=True):
            layout, at_best = (
                timeline.layout,
                planner.preemptor.best_case(timeline).least(start, end),
            )
            taken = {
                x.device for x in place.devices if layout.share_in(at_best, x.device) < x.amount
            }
            withheld = [gpu for gpu in place.gpus if gpu in layout.withheld]
            if timeline.traits.until < end or not (taken or withheld):
                continue
            entries = (x for x in _over(timeline, start, end) if _has_any(timeline, x, taken))
            holdings = (self._holding(planner, timeline, x, "gpus", start) for x in entries)
            return obstacles.GpusHeld(
                worker=timeline.name,
                gpus=[gpu for gpu in place.gpus if gpu in taken or gpu in withheld],
                start=start,
                end=end,
                foreign_holders=self.roster[place.worker].holders_of(withheld),
                holdings=[holding for holding in holdings if holding],
            )
        return self.find(planner, Shape(((places[0].needs, len(places)),)), timelines, start, end)

    def find_after(
        self, planner: Planner, held: list[Reservation], end: float
    ) -> obstacles.Obstacle:
        """What keeps a booking from lasting until `end`, on the worker where that comes first."""
        start = held[0].schedule.end

        def free_until(reservation: Reservation) -> float:
            timeline = self.calendar.timelines[reservation.worker]
            best_case = planner.preemptor.best_case(timeline)
            return best_case.until(start, timeline.held_by(reservation))

        first = min(held, key=free_until)
        timeline, until = self.calendar.timelines[first.worker], free_until(first)
        if until >= min(end, timeline.traits.until) or not (
            others := timeline.reservations_at(until)
        ):
            return self.find_at(planner, first.places, start, end)
        gpus = set(first.places[0].gpus)
        culprit = max(others, key=lambda x: (_has_any(timeline, x, gpus), x.schedule.start))
        return obstacles.PromisedAfterBooking(
            booking=first.booking,
            worker=timeline.name,
            occupant=culprit.occupant,
            user=self._owner(culprit),
            start=until,
            free_seconds=until - start,
        )

    def _owner(self, entry: Entry) -> str:
        if entry.job:
            return self.jobs[entry.job].spec.user
        return self.bookings.by_id[entry.booking].spec.user

    def _holding(
        self, planner: Planner, timeline: WorkerTimeline, entry: Entry, kind: str, start: float
    ) -> obstacles.Holding | None:
        """None if an entry has none of this kind of resource, or would give it up in time."""
        if not (amount := timeline.layout.amounts(timeline.held_by(entry)).get(kind)):
            return None
        notice = None
        if isinstance(entry, Lease):
            stays_in_booking = entry.booked_until >= entry.schedule.end and not timeline.booked
            if stays_in_booking or (kind == "cpus" and entry.pausable):
                return None
            if entry.evictable and planner.may_evict(entry):
                if start >= self.clock.now + entry.notice:
                    return None
                notice = entry.notice
        return obstacles.Holding(
            entry.occupant, amount, until=entry.schedule.end, notice=notice, user=self._owner(entry)
        )

    def _warn_of(self, leases: list[Lease]) -> list[notices.Notice]:
        if not leases:
            return []
        first = min(lease.schedule.end - lease.notice for lease in leases)
        return [notices.WillRestart([*map(self._victim, leases)], first)]

    def _restarts_since(self, before: Evictions) -> list[Lease]:
        return [
            lease
            for id, lease in self.calendar.preempted.items()
            if lease.schedule.evict_by < before.get(id, inf)
            and lease.preempt is not Preempt.CHECKPOINT
        ]

    def _victim(self, lease: Lease) -> obstacles.Victim:
        is_one_of_several = len(self.jobs[lease.job].tasks) > 1 and not lease.lane
        return obstacles.Victim(
            job=lease.job,
            index=next(iter(lease.tasks)) if is_one_of_several else None,
            user=lease.user,
            ran_seconds=max(self.clock.now - lease.origin, 0),
        )


def _needs_force(lease: Lease) -> bool:
    return lease.needs_force and lease.evictable


def _has_any(timeline: WorkerTimeline, entry: Entry, gpus: set[str]) -> bool:
    return not gpus.isdisjoint(timeline.place_of(entry).gpus)


def _over(timeline: WorkerTimeline, start: float, end: float) -> list[Entry]:
    entries: list[Entry] = [*timeline.reservations.values(), *timeline.leases.values()]
    return [x for x in entries if x.schedule.start < end and start < x.schedule.end]
