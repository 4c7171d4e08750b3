"""Which leases are preempted to make room for a promise, at the least cost to what is running.

A lease can be preempted in two ways: paused over the promised interval, or evicted by its start.
The possible preemptions are added one at a time, in the order of the preemption policy, until the
request fits. Then each is left out in turn, the most costly first, so that a minimal set remains.
Once the promise is entered, every victim gets the best schedule that is still possible.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple, Protocol

from headway.core.calendar import packing
from headway.core.calendar.availability import Availability, Vector, covers
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import cpus_in, with_cpus
from headway.core.calendar.leases import Lease, Places
from headway.core.calendar.replanning import best_schedule
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.policies import HostPolicy, Policies, Victim
from headway.model.jobs import Preempt
from headway.model.resources import Shape

MIN_WORKERS_SEARCHED = 16
WORKERS_SEARCHED_PER_NODE = 2
"""Victims are sought on the most promising workers only."""

MAX_ROUNDS = 8
"""How often to start again without the victims that turned out to have nowhere to go."""

FreeAmounts = Mapping[WorkerTimeline, Vector]


class PreemptionRules(Protocol):
    """What planning cannot know about a lease: whose it is, and what it has been promised."""

    def may_preempt(self, lease: Lease) -> bool: ...

    def may_evict(self, lease: Lease) -> bool: ...

    def priority(self, lease: Lease) -> int: ...

    def keeps_promises(self, lease: Lease) -> bool:
        """Whether a lease's promises hold with its new schedule, if need be by replanning."""


class PlacementRequest(Protocol):
    """The room that a request asks for, in `count` parts."""

    count: int
    timelines: Sequence[WorkerTimeline]

    def parts_that_fit(self, timeline: WorkerTimeline, free: Vector) -> int:
        """How many parts fit here, at most."""

    def fits(self, free_amounts: FreeAmounts) -> bool:
        """Asked only when there is room for `count` parts."""

    def places(
        self, free_amounts: FreeAmounts, start: float, preempted: Container[WorkerTimeline]
    ) -> Places | None: ...


class Anywhere:
    def __init__(
        self, shape: Shape, timelines: Sequence[WorkerTimeline], policy: HostPolicy
    ) -> None:
        self.count, self.timelines = shape.count, timelines
        self._shape, self._policy = shape, policy

    def parts_that_fit(self, timeline: WorkerTimeline, free: Vector) -> int:
        return packing.most_nodes(self._shape, timeline, free)

    def fits(self, free_amounts: FreeAmounts) -> bool:
        return len(self._shape.nodes) == 1 or bool(packing.pack(self._shape, free_amounts.items()))

    def places(
        self, free_amounts: FreeAmounts, start: float, preempted: Container[WorkerTimeline]
    ) -> Places | None:
        shape = self._shape
        ranked = packing.ranked(self._policy, shape, start, free_amounts.items(), preempted)
        return packing.pack(shape, ranked) or packing.pack(shape, free_amounts.items())


class Exactly:
    def __init__(self, calendar: Calendar, places: Places, inside: int = 0) -> None:
        self.count = len(places)
        self.timelines: Sequence[WorkerTimeline] = [
            calendar.timelines_in(inside)[place.worker] for place in places
        ]
        self._places = places
        self._vectors = {
            timeline: timeline.layout.vector(place.needs, 1, place.devices)
            for timeline, place in zip(self.timelines, places, strict=True)
        }

    def parts_that_fit(self, timeline: WorkerTimeline, free: Vector) -> int:
        return 1 if covers(free, self._vectors[timeline], timeline.layout.guards) else 0

    def fits(self, free_amounts: FreeAmounts) -> bool:
        return True

    def places(
        self, free_amounts: FreeAmounts, start: float, preempted: Container[WorkerTimeline]
    ) -> Places | None:
        return self._places


class _Preemption(NamedTuple):
    lease: Lease
    evicts: bool
    schedule: RunSchedule
    """What is left of the lease's schedule."""


class Preemptor:
    """Reserves room for promises. With no rules, it uses only what is free."""

    def __init__(
        self, calendar: Calendar, now: float, policies: Policies, rules: PreemptionRules | None
    ) -> None:
        self.calendar = calendar
        self.now = now
        self.policies = policies
        self.rules = rules
        self.effort = 0
        """A rough count of the work done so far, by which callers bound their searches."""
        self._best_cases: dict[WorkerTimeline, tuple[int, Availability]] = {}

    def add_effort(self, steps: int) -> None:
        self.effort += steps

    def reset_effort(self) -> None:
        self.effort = 0

    def anywhere(self, shape: Shape, timelines: Sequence[WorkerTimeline]) -> PlacementRequest:
        return Anywhere(shape, timelines, self.policies.host)

    def best_case(self, timeline: WorkerTimeline) -> Availability:
        """What would be free if every lease gave up all that it may be asked to."""
        if self.rules is None:
            return timeline.free
        version, line = self._best_cases.get(timeline, (-1, timeline.reclaimable))
        if version != timeline.version:
            line = self._reclaimable_under(self.rules, timeline)
            self._best_cases[timeline] = (timeline.version, line)
        return line

    def within_reach(self, timeline: WorkerTimeline) -> Availability:
        """The best case, less what runs under the leases that may not even be paused."""
        line, rules = self.best_case(timeline), self.rules
        spared = [x for x in timeline.leases.values() if rules and not rules.may_preempt(x)]
        if not spared:
            return line
        line = line.copy()
        for lease in spared:
            for footprint in self.calendar.footprints(lease):
                if footprint.timeline is timeline:
                    cpus = footprint.running - footprint.unyielding(lease)
                    for start, end in lease.schedule.runs:
                        line.take_up_to(max(start, footprint.start), min(end, footprint.end), cpus)
        return line

    def reserve(
        self, request: PlacementRequest, start: float, end: float, enter: Callable[[Places], object]
    ) -> bool:
        """Find places over `[start, end)` and have them entered, or change nothing.

        `enter` may be called several times, in trials of which at most the last is kept.
        """
        self.effort += len(request.timelines)
        free = {timeline: timeline.free.least(start, end) for timeline in request.timelines}
        parts = {
            timeline: request.parts_that_fit(timeline, vector) for timeline, vector in free.items()
        }
        free_amounts = {timeline: vector for timeline, vector in free.items() if parts[timeline]}
        if sum(parts.values()) >= request.count and (
            places := request.places(free_amounts, start, ())
        ):
            enter(places)
            return True
        if self.rules is None:
            return False
        most = max(MIN_WORKERS_SEARCHED, WORKERS_SEARCHED_PER_NODE * request.count)
        timelines = list(islice(self._promising(request, start, end, free, parts), most))
        free_amounts |= {timeline: free[timeline] for timeline in timelines}
        preemptions = self._preemptions(self.rules, timelines, start, end)
        for _ in range(MAX_ROUNDS):
            search = _VictimSearch(self.calendar, request, start, end, free_amounts, timelines)
            chosen = search.choose(preemptions)
            self.effort += search.effort
            preempted = {
                timeline
                for timeline in timelines
                if search.free_amounts[timeline] != free[timeline]
            }
            if not (chosen and (places := request.places(search.free_amounts, start, preempted))):
                break
            with self.calendar.trial() as trial:
                for preemption in chosen:
                    self.calendar.amend(preemption.lease, schedule=preemption.schedule)
                enter(places)
                failed = [each for each in reversed(chosen) if not self._replan(each)]
                if not failed:
                    failed = [each for each in chosen if not self.rules.keeps_promises(each.lease)]
                trial.keep_if(not failed)
            if trial.kept:
                return True
            preemptions = [preemption for preemption in preemptions if preemption not in failed]
        return False

    def _reclaimable_under(self, rules: PreemptionRules, timeline: WorkerTimeline) -> Availability:
        held: dict[tuple[float, float], Vector] = {}
        for lease in timeline.leases.values():
            if lease.evictable:
                gone = self.now + lease.notice if rules.may_evict(lease) else inf
                for footprint in self.calendar.footprints(lease):
                    if footprint.timeline is timeline:
                        interval = (footprint.start, min(gone, lease.schedule.end))
                        held[interval] = held.get(interval, 0) + footprint.unyielding(lease)
        self.effort += 1 + len(timeline.leases)
        line = timeline.reclaimable.copy()
        for (start, end), amounts in held.items():
            line.take(start, end, amounts)
        return line

    def _promising(
        self,
        request: PlacementRequest,
        start: float,
        end: float,
        free: FreeAmounts,
        parts: Mapping[WorkerTimeline, int],
    ) -> Iterator[WorkerTimeline]:
        """Where preemption could help: first where pausing may do, and the work is youngest."""
        candidates = []
        for timeline, known in parts.items():
            reclaimable = timeline.reclaimable.least(start, end)
            if request.parts_that_fit(timeline, reclaimable) > known:
                all_paused = with_cpus(free[timeline], cpus_in(reclaimable))
                youngest = max((lease.origin for lease in timeline.leases.values()), default=-inf)
                needs_eviction = request.parts_that_fit(timeline, all_paused) <= known
                candidates.append((needs_eviction, -youngest, timeline))
        candidates.sort(key=lambda candidate: candidate[:2])
        for *_, timeline in candidates:
            at_best = self.best_case(timeline).least(start, end)
            if request.parts_that_fit(timeline, at_best) > parts[timeline]:
                yield timeline

    def _preemptions(
        self, rules: PreemptionRules, timelines: Sequence[WorkerTimeline], start: float, end: float
    ) -> list[_Preemption]:
        found = []
        leases = {lease.id: lease for timeline in timelines for lease in timeline.leases.values()}
        in_booking = any(timeline.booked for timeline in timelines)
        for lease in leases.values():
            schedule, at = lease.schedule, start if in_booking else max(start, lease.booked_until)
            if (
                at >= min(end, schedule.end)
                or lease.is_being_evicted(self.now)
                or not rules.may_preempt(lease)
            ):
                continue
            ran = lease.ran if lease.paused else max(min(at, schedule.first_stop) - lease.origin, 0)
            victim = Victim(
                job=lease.job,
                user=lease.user,
                priority=rules.priority(lease),
                ran=ran,
                lost_work=0.0,
            )
            if lease.pausable and (paused := schedule.without(at, end)).runs != schedule.runs:
                found.append((victim, _Preemption(lease, evicts=False, schedule=paused)))
            if lease.evictable and at - lease.notice >= self.now and rules.may_evict(lease):
                lost = lease.notice if lease.preempt is Preempt.CHECKPOINT else ran
                victim = victim._replace(lost_work=max(lost, 1.0) * self._size(lease))
                evicted = schedule.evicting_by(at, lease.notice, self.now)
                found.append((victim, _Preemption(lease, evicts=True, schedule=evicted)))
        found.sort(key=lambda entry: self.policies.preemption(entry[0]))
        return [preemption for _, preemption in found]

    def _size(self, lease: Lease) -> float:
        """A lease's size in CPUs. A GPU counts as its share of its worker's."""
        size = 0.0
        for place in lease.places:
            offer = self.calendar.timelines[place.worker].layout.offer
            by_gpus = offer.cpus * place.gpu_amount / (len(offer.gpus) or 1)
            size += max(place.needs.cpus * lease.width, by_gpus)
        return size

    def _replan(self, preemption: _Preemption) -> bool:
        """Give a victim its best schedule. False only if a paused one has nowhere to resume."""
        calendar, (lease, evicts, left) = self.calendar, preemption
        self.effort += 10
        with calendar.lifted(lease):
            schedule = best_schedule(calendar, lease, self.now, evict=left.evicted)
            if fits := schedule is not None and not schedule.worse_than(left):
                calendar.assign(lease, schedule=schedule)
        return fits or evicts


class _VictimSearch:
    """Tries sets of preemptions on copies of some timelines."""

    def __init__(
        self,
        calendar: Calendar,
        request: PlacementRequest,
        start: float,
        end: float,
        free_amounts: FreeAmounts,
        timelines: Iterable[WorkerTimeline],
    ) -> None:
        self._calendar, self._request, self._interval = calendar, request, (start, end)
        self._lines = {timeline: timeline.free.copy() for timeline in timelines}
        self._schedules: dict[int, RunSchedule] = {}
        self.free_amounts = dict(free_amounts)
        self._parts = sum(
            request.parts_that_fit(timeline, free) for timeline, free in free_amounts.items()
        )
        self.effort = 0

    def choose(self, preemptions: Iterable[_Preemption]) -> list[_Preemption]:
        """A minimal set that makes the request fit, cheapest first. Empty if none does."""
        made: list[tuple[_Preemption, RunSchedule]] = []
        evicted = set()
        for preemption in preemptions:
            if preemption.lease.id not in evicted:
                made.append((preemption, self._substitute(preemption.lease, preemption.schedule)))
                if self._fits():
                    break
                if preemption.evicts:
                    evicted.add(preemption.lease.id)
        else:
            return []
        chosen = []
        for preemption, before in reversed(made):
            if self._schedules[preemption.lease.id] is preemption.schedule:
                self._substitute(preemption.lease, before)
                if not self._fits():
                    self._substitute(preemption.lease, preemption.schedule)
                    chosen.append(preemption)
        return chosen[::-1]

    def _fits(self) -> bool:
        return self._parts >= self._request.count and self._request.fits(self.free_amounts)

    def _substitute(self, lease: Lease, schedule: RunSchedule) -> RunSchedule:
        """Put a schedule in place of the one that a lease had, which is returned."""
        before, self._schedules[lease.id] = self._schedules.get(lease.id, lease.schedule), schedule
        for footprint in self._calendar.footprints(lease):
            if line := self._lines.get(timeline := footprint.timeline):
                self.effort += 4
                footprint.take(line, before, -1)
                footprint.take(line, schedule)
                self._parts -= self._request.parts_that_fit(timeline, self.free_amounts[timeline])
                self.free_amounts[timeline] = line.least(*self._interval)
                self._parts += self._request.parts_that_fit(timeline, self.free_amounts[timeline])
        return before
