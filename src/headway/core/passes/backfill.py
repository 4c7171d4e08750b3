"""Serving the queues: start what fits, in order, without delaying the jobs that have room kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import inf

from msgspec.structs import replace

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Places
from headway.core.calendar.schedules import shortest_slice
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution import lanes
from headway.core.execution.crashes import Crashes
from headway.core.execution.inputs import Inputs
from headway.core.execution.launcher import Launcher
from headway.core.execution.orders import LeaseOrders
from headway.core.passes import backfill_groups
from headway.core.passes.backfill_hosts import HOSTS_RANKED, PassHosts
from headway.core.passes.backfill_lanes import PassLanes
from headway.core.passes.backfill_reservations import PassReservations, Reserver
from headway.core.passes.backfill_schedules import PassSchedules
from headway.core.passes.backfill_skipping import PassSkipping
from headway.core.passes.parked_turns import ParkedTurns
from headway.core.passes.placement import Placer
from headway.core.passes.preemptible_backfill import PreemptibleBackfill
from headway.core.passes.relaying import Relaying, kind_of
from headway.core.policies import Policies
from headway.core.state.backfill import DataWaits
from headway.core.state.clock import Clock
from headway.core.state.demands import Demands
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queue, Queues
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster
from headway.core.state.steals import Steals
from headway.core.state.timers import Subject, Timers

MAX_EFFORT = 20_000
"""A pass ends once it has looked in vain at so many jobs, or at so many workers for them."""


@dataclass(frozen=True)
class Backfill:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    queues: Queues
    steals: Steals
    data_waits: DataWaits
    roster: Roster
    replicas: Replicas
    inputs: Inputs
    orders: LeaseOrders
    launcher: Launcher
    crashes: Crashes
    reserver: Reserver
    preemptible: PreemptibleBackfill
    parked_turns: ParkedTurns
    relaying: Relaying
    policies: Policies

    def run(self) -> None:
        """One pass over the queue of each booking that has begun, and then over the main one."""
        if self.roster.shutting_down:
            return
        if self.jobs.behind:  # Any of them may belong at the head of a queue.
            for timeline in self.reserver.state.freed:  # The pass that does run must know of it.
                self.calendar.mark_freed(timeline)
            return
        self.data_waits.begin_pass(self.jobs.by_id)
        for booking, partition in self.calendar.partitions.items():
            self._serve(booking, self.queues.by_booking[booking], partition)
        self._serve(0, self.queues.main, self.calendar)
        self.timers.set(Subject.DATA, 0, self.data_waits.review_at)

    def _serve(self, booking: int, queue: Queue, partition: Partition) -> None:
        if queue or self.leases.lanes or self.leases.yielding:
            _Pass(self, booking, partition).run(queue)


class _Pass:
    def __init__(self, parts: Backfill, booking: int, partition: Partition) -> None:
        self._parts = parts
        self._now = parts.clock.now
        self._partition = partition
        yielding = parts.leases.yielding
        own_lanes = {id: x for id, x in parts.leases.lanes.items() if x.booking == booking}
        self._overtakers = [lease for lease in yielding.values() if lease.booking == booking]
        self._yielding = own_lanes | {lease.id: lease for lease in self._overtakers}
        self._reservations = PassReservations(parts.reserver, partition, self._yielding)
        self._overlay = self._reservations.overlay
        self._placer = Placer(
            now=self._now,
            partition=partition,
            jobs=parts.jobs,
            roster=parts.roster,
            replicas=parts.replicas,
            data_waits=parts.data_waits,
            inputs=parts.inputs,
            policy=parts.policies.placement,
        )
        self._hosts = PassHosts(
            now=self._now,
            partition=partition,
            reservations=self._reservations,
            placer=self._placer,
            roster=parts.roster,
            inputs=parts.inputs,
            crashes=parts.crashes,
            policy=parts.policies.host,
        )
        self._schedules = PassSchedules(self._now, parts.calendar, partition, self._reservations)
        self._lanes = PassLanes(
            now=self._now,
            partition=partition,
            yielding=self._yielding,
            unrenewed=own_lanes,
            reservations=self._reservations,
            hosts=self._hosts,
            schedules=self._schedules,
            calendar=parts.calendar,
            jobs=parts.jobs,
            leases=parts.leases,
            steals=parts.steals,
            roster=parts.roster,
            orders=parts.orders,
            launcher=parts.launcher,
        )
        self._skipping = PassSkipping(
            now=self._now,
            partition=partition,
            reservations=self._reservations,
            hosts=self._hosts,
            schedules=self._schedules,
            launcher=parts.launcher,
        )
        has_standbys = parts.leases.relays.by_worker and not (booking or self._overtakers)
        self._standing_by = parts.relaying.kinds_standing_by() if has_standbys else set()
        """The kinds of job that are out of the queue on standby, until one in it has to wait."""
        self._started: set[int] = set()
        self._stuck: dict[object, list[tuple[int, float]]] = {}
        """For each kind of group, the nodes and the span of those that could not start."""
        self._stuck_groups: list[Group] = []
        """Those that could not start, of the job whose turn it is."""
        self._jobs_tried = 0
        self._effort_at_last_start = 0

    def run(self, queue: Queue) -> None:
        reservations = self._reservations
        backfills = self._parts.policies.queue.backfills
        parked = []
        for job in queue.in_order(self._now, self._is_wanted):
            if not self._has_purpose() or self._would_overtake_standbys(job):
                break
            if reservations.carried and reservations.stands(job):
                continue
            if job.parked and self._parts.parked_turns.serve(job.parked, reservations, self._hosts):
                self._started.add(job.id)
            elif job.parked:
                parked.append(job.parked)
            if job.only_group:
                self._serve(job.only_group)
            else:
                self._serve_groups(job)
            if job.startable:
                self._standing_by.clear()
            if not backfills and reservations.make():
                break
        if parked and self._partition.open:
            self._parts.parked_turns.move_one(parked, self._hosts)
        self._lanes.drain_unrenewed()
        if self._overtakers:
            self._parts.preemptible.refit(reservations, self._overtakers, self._started)
        reservations.close()

    def _would_overtake_standbys(self, job: Job) -> bool:
        """Such a job closes their relays, and has its turn once they are back in the queue."""
        return bool(self._standing_by) and kind_of(job) not in self._standing_by

    def _is_wanted(self, demands: Demands) -> bool:
        """A pass that has lost its purpose tries nothing more, and ends at the next job."""
        return not self._has_purpose() or self._skipping.wanted(demands)

    def _serve_groups(self, job: Job) -> None:
        backfills = self._parts.policies.queue.backfills
        first = next(job.ready_groups(), None)
        for group in backfill_groups.in_turn(job, self._now, len(self._partition.open)):
            if self._serve(group):
                self._stuck_groups.append(group)
            if not self._has_purpose() or (not backfills and self._reservations.make()):
                break
        self._stuck_groups.clear()
        if first and first.lanes and not backfill_groups.leader(job, self._now):
            self._parts.jobs.give_lead(first, self._now + backfill_groups.LEAD_SECONDS)

    def _serve(self, group: Group) -> bool:
        """Start what can be started of a group. Says whether any more of it waits for room."""
        if group.lanes:
            for lane in [*group.lanes.values()]:
                self._lanes.renew(group, lane)
        fits = group.cpus <= self._partition.free_cpus
        declined_room = fits and self._start_unless_hopeless(group)
        self._jobs_tried += 1
        if declined_room or not group.startable:
            return False
        if self._reservations.wants_more:
            self._reservations.add(group)
        return True

    def _has_purpose(self) -> bool:
        if not (self._partition.open or self._yielding or self._reservations.carries_over):
            return False
        return self._effort() - self._effort_at_last_start <= MAX_EFFORT

    def _start_unless_hopeless(self, group: Group) -> bool:
        """A group fares no better than a smaller one of its kind, unless room is kept for it."""
        if not group.startable:
            return False
        if self._stuck_groups and self._exceeds_a_stuck_group(group):
            return False
        nodes, span = group.shape.nodes[0][1], group.span
        stuck = self._stuck.setdefault(_kind(group, span), [])
        hopeless = any(fewer <= nodes and shorter <= span for fewer, shorter in stuck)
        if hopeless and group.job.id not in self._reservations.carried:
            return False
        declined_room = self._start(group)
        if group.startable and not (declined_room or group.job.progress.crash_points):
            stuck.append((nodes, span))
        return declined_room

    def _exceeds_a_stuck_group(self, group: Group) -> bool:
        if group.job.progress.crash_points:  # One that is kept apart is stuck though it has room.
            return False
        return any(other.is_no_larger_than(group) for other in self._stuck_groups)

    def _start(self, group: Group) -> bool:
        """Start a group wherever its tasks can run to their limit, and then in shorter gaps.

        Says whether it had room that it did not take, so that a reservation would not help it.
        """
        if lanes.runs_in_lanes(group):
            for lane, tasks in self._lanes.propose_new(group):
                self._launch(group, lane, tasks)
        declined_room = self._start_until(group, self._now + group.span)
        if not declined_room:
            self._start_in_place_of_bookings(group)
        if group.may_be_cut:
            declined_room |= self._start_until(group, self._now + shortest_slice(0))
        return declined_room or group.job.id in self._parts.data_waits.reasons

    def _start_in_place_of_bookings(self, group: Group) -> None:
        """Start tasks where there is room now, and where bookings can move out of their way."""
        parts, making_way = self._parts, self._reservations.making_way
        if making_way is None or group.job.id in parts.data_waits.reasons:
            return

        def lease_on(places: Places) -> Lease | None:
            proposal = parts.launcher.propose(group, places, self._now)
            return self._schedules.scheduled(group.job, proposal, may_yield=False)

        while group.startable:
            with_room = self._hosts.with_room(group)
            hosts = [x for x in with_room if not parts.crashes.must_keep_apart(group, x.worker)]
            if not (hosts and (lease := making_way.to_start(group, hosts, lease_on))):
                break
            timeline = self._partition.timelines[lease.worker]
            self._launch(group, lease, 1, self._chosen_among_suspects(group, timeline))
            self._start_until(group, self._now + group.span)

    def _start_until(self, group: Group, end: float) -> bool:
        """Start tasks where there is room until `end`. Says if any with all its room could not."""
        if not group.startable:
            return False
        is_whole = end == self._now + group.span
        declined_room = False
        for proposal, chosen in self._proposals(group, end):
            lease: Lease | None = proposal
            if proposal.booking or not is_whole:
                lease = self._schedules.scheduled(group.job, proposal, may_yield=True)
            if lease:
                self._launch(group, lease, 1, chosen)
            else:
                declined_room |= is_whole
            if not group.startable or (group.shape.count > 1 and not lease):
                break
        return declined_room

    def _proposals(self, group: Group, end: float) -> Iterator[tuple[Lease, Sequence[int]]]:
        """A lease for one task after another, with the task if that matters."""
        propose = partial(self._parts.launcher.propose, group, origin=self._now)
        hosts = (timeline for timeline, _ in self._hosts.best_first(group, end))
        if group.shape.count > 1:
            while places := self._hosts.place_gang(group, end):
                yield propose(places), ()
        elif group.job.spec.reads and not group.job.progress.crash_points:
            place = partial(self._hosts.place, group, end=end)
            while group.startable and (batch := [*islice(hosts, HOSTS_RANKED)]):
                for choice in self._placer.choices(group, [*filter(place, batch)], place):
                    proposal = propose(place(choice.timeline))
                    yield replace(proposal, placement=choice.reason), [choice.task]
        else:
            if group.needs.each_gpu.is_part and group.startable > 1 and not group.shape.prefer:
                yield from self._fill_hosts(group, end, gaps_only=True)
            yield from self._fill_hosts(group, end, gaps_only=False)

    def _fill_hosts(
        self, group: Group, end: float, *, gaps_only: bool
    ) -> Iterator[tuple[Lease, Sequence[int]]]:
        """Fill each worker in turn. With `gaps_only`, use only GPUs that are split already."""
        for timeline, _ in self._hosts.best_first(group, end):
            version = None  # A timeline that has not changed is one where nothing started.
            while timeline.version != version and (
                places := self._hosts.place(group, timeline, end)
            ):
                if gaps_only and timeline.is_unused(places[0].devices[0].device):
                    break
                version = timeline.version
                proposal = self._parts.launcher.propose(group, places, origin=self._now)
                yield proposal, self._chosen_among_suspects(group, timeline)

    def _chosen_among_suspects(self, group: Group, timeline: WorkerTimeline) -> Sequence[int]:
        if not group.job.progress.crash_points:
            return ()
        index = self._parts.crashes.next_task(group, timeline.worker)
        return () if index is None else (index,)

    def _launch(self, group: Group, lease: Lease, tasks: int, chosen: Sequence[int] = ()) -> None:
        self._parts.launcher.launch(group, lease, tasks, chosen)
        self._overlay.admit(lease, lease.schedule)
        if not self._stuck_groups:  # Else the task that others must give way to still waits.
            self._started.add(group.job.id)
        self._effort_at_last_start = self._effort()

    def _effort(self) -> int:
        looks = self._hosts.effort + self._schedules.effort - self._skipping.effort
        return self._jobs_tried + looks


def _kind(group: Group, span: float) -> object:
    """All that decides whether a group can start, apart from its number of nodes and its span."""
    job, shape = group.job, group.shape
    folders = (shape.folders, shape.portable, shape.checkpoints)
    where = (shape.on, shape.not_on, shape.stacks, folders, shape.account.name, shape.user)
    return shape.nodes[0][0], shape.nodes[1:], where, job.notice, job.preempt, span < inf
