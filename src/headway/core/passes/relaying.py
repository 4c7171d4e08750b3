"""Sending short separate jobs to workers ahead of a free slot, and taking them back.

A standby has left the queue, so it may wait on a worker only while the queue would have given it
that worker's next slot anyway. That is so while the queue is one user's, its head is like the
standbys and behind them, and nothing else has a claim on the worker or room for them. When any of
that ends, the relay is closed: its standbys are recalled, and go back to their places.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, takewhile
from math import ceil, inf
from typing import NamedTuple

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, LeaseState
from headway.core.calendar.schedules import RunSchedule
from headway.core.execution import lanes
from headway.core.execution.launcher import Launcher
from headway.core.execution.orders import LeaseOrders
from headway.core.execution.relay_closing import RelayClosing
from headway.core.policies import QueuePolicy
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queues
from headway.core.state.relays import Relay, Relays
from headway.core.state.roster import Roster
from headway.core.state.timers import Subject, Timers
from headway.model.jobs import Preempt
from headway.model.resources import Shape

MIN_STREAK = 8
"""So many of a user's jobs in a row must have been short."""
MAX_STANDBYS = 256
REST_SECONDS = 1.0
"""No relay is filled for so long after one was closed, which bounds the work that is wasted."""


class Kind(NamedTuple):
    """All that a job shares with one whose slot it can take."""

    user: str
    priority: int
    shape: Shape
    time: float | None
    grace: float
    notice: float


def kind_of(job: Job) -> Kind | None:
    """None for a job that takes no part in relays."""
    spec, progress, group = job.spec, job.progress, job.only_group
    if group is None or len(job.tasks) > 1 or not lanes.may_be_queued(group):
        return None
    if job.preempt is not Preempt.AUTO or spec.booking or spec.immediate or job.deadline_jobs:
        return None
    if spec.declares_files or spec.prefer or progress.staging or progress.saved:
        return None
    if progress.paused or progress.crash_points or job.withheld:
        return None
    return Kind(spec.user, spec.priority, group.shape, group.limit, spec.grace, job.notice)


@dataclass(frozen=True)
class Relaying:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    relays: Relays
    queues: Queues
    roster: Roster
    orders: LeaseOrders
    launcher: Launcher
    closing: RelayClosing
    policy: QueuePolicy

    def run(self) -> None:
        relays = self.relays
        if not relays.by_worker and self.clock.now > relays.last_short_end + REST_SECONDS:
            self.timers.set(Subject.RELAYS, 0, inf)
            return
        head = next(self._waiting(), None)
        self._close_outdated(head)
        if head and (kind := kind_of(head)) and self._may_fill(kind):
            self._fill(kind)
        for relay in [x for x in relays.by_worker.values() if not x.standbys]:
            for lease in [*relay.holders.values()]:
                self.closing.release(lease)
        wakes = (wake for relay in relays.by_worker.values() for wake in _time_limits(relay))
        soonest = min((wake for wake in wakes if wake > self.clock.now), default=inf)
        self.timers.set(Subject.RELAYS, 0, soonest)

    def check_invariants(self) -> None:
        """Every standby has a slot coming to it, which is large enough and lasts long enough."""
        relays = self.relays.by_worker
        holders = {id: lease for relay in relays.values() for id, lease in relay.holders.items()}
        assert holders == {id: x for id, x in self.calendar.leases.items() if x.relay}
        for worker, relay in relays.items():
            assert relay.holders and [*relay.standbys] == sorted(relay.standbys)
            for lease in (*relay.holders.values(), *relay.standbys.values()):
                assert (lease.relay, lease.worker, len(lease.tasks)) == (relay.id, worker, 1)
                assert not lease.paused and not (relay.kind and lease.schedule.interrupted), lease
            for standby, holder in product(relay.standbys.values(), relay.holders.values()):
                assert standby.is_standby and standby.id not in self.calendar.leases
                assert standby.places[0].needs.cpus == holder.places[0].needs.cpus
                assert standby.places[0].needs.memory <= holder.places[0].needs.memory
                assert standby.schedule.end <= holder.schedule.end or holder.schedule.interrupted

    def kinds_standing_by(self) -> set[Kind | None]:
        """Of the jobs that would be in the queue but for relays. A silent worker's do not count."""
        firsts = (relay.next_standby for relay in self.relays.by_worker.values())
        awaited = (x for x in firsts if x and self.clock.now < x.origin and self.roster.reaches(x))
        return {kind_of(self.jobs[lease.job]) for lease in awaited} - {None}

    def _waiting(self) -> Iterator[Job]:
        """The main queue, less the jobs that have started in this turn."""
        return (job for job in self.queues.main.in_order(self.clock.now) if job.wants_turn)

    # Closing

    def _close_outdated(self, head: Job | None) -> None:
        relays = self.relays.by_worker
        if not relays:
            return
        for job in [*self.jobs.changed.values()]:
            for lease in job.leases.values():
                if lease.relay and relays[lease.worker].kind not in (None, kind_of(job)):
                    self.closing.close(lease.worker)
        allowed: dict[object, bool] = {}
        for relay in relays.values():
            if not (isinstance(kind := relay.kind, Kind) and relay.standbys):
                continue
            if kind not in allowed:
                allowed[kind] = self._suits_queue(kind) and (head is None or kind_of(head) == kind)
            if not (allowed[kind] and self._may_go_on(relay, kind, head)):
                self.closing.close(relay.worker)

    def _suits_queue(self, kind: Kind) -> bool:
        """Whether jobs of a kind wait for room, and compete with nobody else's."""
        if self.roster.shutting_down or self.jobs.behind or self.leases.yielding:
            return False
        if any(user != kind.user for user in self.queues.main.users):
            return False
        ((needs, _),) = kind.shape.nodes
        roomy = (x for x in self.calendar.open.values() if x.layout.slots(x.free_now, needs))
        return not any(x.takes(kind.shape) and self.roster[x.worker].ready for x in roomy)

    def _may_go_on(self, relay: Relay, kind: Kind, head: Job | None) -> bool:
        now, position = self.clock.now, self.queues.main.position
        last = self.jobs[next(reversed(relay.standbys.values())).job]
        if head and position(head, now) < position(last, now):
            return False
        return self._suits_worker(kind, relay.worker) and now < min(_time_limits(relay))

    def _suits_worker(self, kind: Kind, worker: str) -> bool:
        """Whether a slot that came free there would go to the queue, and to a job of this kind."""
        timeline = self.calendar.timelines[worker]
        if timeline.reservations or timeline.traits.failing or not self.roster[worker].ready:
            return False
        is_contested = any(lease.schedule.interrupted for lease in timeline.leases.values())
        return timeline.takes(kind.shape) and not is_contested

    # Filling

    def _may_fill(self, kind: Kind) -> bool:
        now, streak = self.clock.now, self.relays.streak_of(kind.user)
        if streak.jobs < MIN_STREAK or now > streak.last_end + REST_SECONDS:
            return False
        # A job that has room kept for it would lose that by leaving the queue.
        if self.policy.holds > 1 or now < self.relays.last_closed + REST_SECONDS:
            return False
        return self._suits_queue(kind)

    def _fill(self, kind: Kind) -> None:
        """Deal the head of the queue to the workers on which its user's jobs come and go."""
        streak = self.relays.streak_of(kind.user)
        fair_share = ceil(len(self.queues.main) / len(self.calendar.timelines))
        changed = (x for x in self.leases.changed.values() if x and x.user == kind.user)
        alike = takewhile(lambda job: kind_of(job) == kind and job.startable, self._waiting())
        job = next(alike, None)
        for worker in dict.fromkeys([lease.worker for lease in changed]):
            if job is None:
                return
            holders = self._holders_on(worker, kind)
            length = lanes.queue_length_for(streak.mean_run, len(holders))
            length = min(length, streak.jobs, MAX_STANDBYS)
            standing_by = len(self.relays.standbys_on(worker))
            if not holders or standing_by > length // 2 or not self._renew(holders, kind):
                continue
            for _ in range(min(length - standing_by, fair_share)):
                if job:
                    self.launcher.stand_by(job, behind=holders[0])
                    job = next(alike, None)

    def _holders_on(self, worker: str, kind: Kind) -> list[Lease]:
        """The leases whose slots a worker's relay would use. None if it may not be filled."""
        relay = self.relays.by_worker.get(worker)
        if (relay and relay.kind != kind) or not self._suits_worker(kind, worker):
            return []
        now, timeline, holders = self.clock.now, self.calendar.timelines[worker], []
        for lease in timeline.leases.values():
            job = self.jobs[lease.job]
            is_alike = (
                lease.state is LeaseState.RUNNING
                and not (lease.lane or lease.is_newcomer or lease.overtook or lease.vacated)
                and kind_of(job) == kind
                and (lease.places[0].needs, lease.time) == (kind.shape.nodes[0][0], kind.time)
                and not job.is_staged(timeline.traits)
            )
            if is_alike and now < _long_from(lease):
                holders.append(lease)
            elif lease.relay:
                return []
        return holders

    def _renew(self, holders: list[Lease], kind: Kind) -> bool:
        """Have the holders keep their slots for standbys that start until the window closes."""
        now = self.clock.now
        origin = now + lanes.START_WINDOW_SECONDS
        timeline = self.calendar.timelines[holders[0].worker]
        end = origin + holders[0].span
        if end > timeline.traits.until:
            return False
        for lease in holders:
            self.leases.amend(lease, origin=origin, schedule=RunSchedule.continuous(-inf, end))
            if not lease.relay:
                self.leases.join_relay(lease)
                self.orders.grant(lease)
        self.relays.open(timeline.worker, kind)
        return True


def _long_from(lease: Lease) -> float:
    """When a lease's task will have turned out not to be short."""
    (started,) = lease.tasks.values()
    return (lease.origin if started is None else started) + lanes.SHORT_TASK_SECONDS


def _time_limits(relay: Relay) -> Iterator[float]:
    """The times from which its standbys have waited too long, or are behind a long task."""
    if first := relay.next_standby:
        yield first.origin
    yield from map(_long_from, relay.holders.values())
