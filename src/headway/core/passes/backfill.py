"""Serving the queues: start what fits, in order, without delaying the jobs that have room kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import ceil, inf

from msgspec.structs import replace

from headway.core.calendar import packing
from headway.core.calendar.availability import Vector
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import cpus_in
from headway.core.calendar.leases import Lease, Place, Places
from headway.core.calendar.replanning import Overlay, best_schedule
from headway.core.calendar.schedules import RunSchedule, shortest_slice
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution import lanes
from headway.core.execution.crashes import Crashes
from headway.core.execution.inputs import Inputs
from headway.core.execution.launcher import Launcher
from headway.core.execution.orders import LeaseOrders
from headway.core.passes.backfill_reservations import PassReservations, Reserver
from headway.core.passes.placement import Placer
from headway.core.passes.preemptible_backfill import PreemptibleBackfill, may_overtake
from headway.core.policies import Policies
from headway.core.state.backfill import DataWaits
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.queues import Queue, Queues
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster
from headway.core.state.steals import Steals
from headway.core.state.timers import Subject, Timers
from headway.model.jobs import Preempt

MAX_EFFORT = 20_000
"""A pass ends once it has looked in vain at so many jobs, or at so many workers for them."""
HOSTS_RANKED = 32
"""The host policy chooses among so many workers at a time."""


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
    policies: Policies

    def run(self) -> None:
        """One pass over the queue of each booking that has begun, and then over the main one."""
        if self.roster.shutting_down:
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
        lanes, yielding = parts.leases.lanes, parts.leases.yielding
        self._unrenewed = {id: lane for id, lane in lanes.items() if lane.booking == booking}
        """The lanes that have not yet been allowed to carry on in this pass."""
        self._overtakers = [lease for lease in yielding.values() if lease.booking == booking]
        self._yielding = self._unrenewed | {lease.id: lease for lease in self._overtakers}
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
        self._started: set[int] = set()
        self._stuck: dict[object, list[tuple[int, float]]] = {}
        """For each kind of job, the nodes and the span of those that could not start."""
        self._effort = 0

    def run(self, queue: Queue) -> None:
        partition, reservations = self._partition, self._reservations
        backfills = self._parts.policies.queue.backfills
        for job in queue.in_order(self._now):
            has_purpose = partition.open or self._yielding or reservations.carries_over
            if not has_purpose or self._effort > MAX_EFFORT:
                break
            if reservations.carried and reservations.stands(job):
                continue
            if job.lanes:
                for lane in [*job.lanes.values()]:
                    self._renew_lane(job, lane)
            declined_room = job.cpus <= partition.free_cpus and self._start_unless_hopeless(job)
            self._effort += 1
            if reservations.wants_more and not declined_room and job.startable:
                reservations.add(job)
            if not backfills and reservations.make():
                break
        for lane in self._unrenewed.values():
            self._drain_lane(lane)
        if self._overtakers:
            self._parts.preemptible.refit(reservations, self._overtakers, self._started)
        reservations.close()

    # Lanes

    def _renew_lane(self, job: Job, lane: Lease) -> None:
        """Widen and refill a lane, if it may carry on."""
        parts = self._parts
        self._reservations.make(before=job)
        timeline = self._partition.timelines[lane.worker]
        if not self._may_carry_on(job, lane, timeline):
            return
        available = len(lane.tasks) + parts.steals.ready_for(job, lane.worker)
        most = min(lane.width + job.spare_width, available)
        with parts.calendar.lifted(lane):
            renewed = self._propose_lane(job, timeline, lane.width, most, lane.schedule)
        if renewed is None:
            return
        tasks = self._tasks_to_send(job, renewed, len(lane.tasks))
        if tasks or renewed.width > lane.width:
            parts.leases.amend(
                lane, width=renewed.width, origin=renewed.origin, schedule=renewed.schedule
            )
            parts.launcher.fill(job, lane, tasks)
        elif not self._leaves_reservations_whole(lane):
            return
        del self._unrenewed[lane.id], self._yielding[lane.id]
        self._overlay.admit(lane, lane.schedule)

    def _may_carry_on(self, job: Job, lane: Lease, timeline: WorkerTimeline) -> bool:
        now = self._now
        return (
            (lane.places[0].needs, lane.time) == (job.needs, job.spec.time)
            and job.spare_width >= 0
            and lanes.runs_in_lanes(job)
            and timeline.takes(job.shape)
            and now < lane.origin
            and self._parts.roster.reaches(lane)
            and not (lane.recalling or lane.is_pausing(now) or lane.is_being_evicted(now))
        )

    def _drain_lane(self, lane: Lease) -> None:
        """Recall a lane's queue. If its tasks have turned out long, each gets its own lease."""
        parts = self._parts
        if not parts.roster.reaches(lane):
            return
        parts.orders.recall(lane)
        if self._now >= lane.origin and not lane.recalling:
            del self._yielding[lane.id]
            for lease in parts.leases.split(lane):
                parts.orders.grant(lease)

    def _open_lanes(self, job: Job) -> None:
        for timeline, _ in self._hosts(job, self._now):
            if timeline.worker in job.lanes:
                continue
            most = min(job.startable, self._parts.steals.ready_for(job, timeline.worker))
            if most > 0 and (lane := self._propose_lane(job, timeline, 1, most)):
                self._launch(job, lane, self._tasks_to_send(job, lane, 0))

    def _propose_lane(
        self,
        job: Job,
        timeline: WorkerTimeline,
        least: int,
        most: int,
        old: RunSchedule | None = None,
    ) -> Lease | None:
        """The widest lane that could be filled now, even if a promise would cut it."""
        origin = self._now + lanes.START_WINDOW_SECONDS
        ends = [origin + job.span]
        if job.may_be_cut:
            ends.insert(0, self._now + shortest_slice(0))
        free = (self._overlay.free_until(timeline, end) for end in ends)
        for width in dict.fromkeys(min(timeline.layout.slots(x, job.needs), most) for x in free):
            if width < least:
                continue
            places = (Place(timeline.worker, job.needs),)
            proposal = self._parts.launcher.propose(job, places, origin, width)
            lane = self._scheduled(job, proposal, may_yield=False)
            if lane and not (old and lane.schedule.evicted and lane.schedule.worse_than(old)):
                return lane
        return None

    def _tasks_to_send(self, job: Job, lane: Lease, held: int) -> int:
        """What a lane has stolen and, once its queue is half empty, enough to fill it."""
        steals = self._parts.steals
        for_anyone = job.ready - len(steals.stolen_of(job))
        stolen = steals.ready_for(job, lane.worker) - for_anyone
        held += stolen
        queue_length = lanes.queue_length(job, lane.width)
        if held > lane.width + queue_length // 2:
            return stolen
        fair_share = ceil(for_anyone / len(self._partition.timelines))
        room = lane.width + queue_length - held
        return stolen + min(room, max(fair_share, lane.width - held), for_anyone)

    def _leaves_reservations_whole(self, lease: Lease) -> bool:
        timeline = self._partition.timelines[lease.worker]
        if (left := self._overlay.left_of(timeline)) is None:
            return True
        held = timeline.held_by(lease)
        return all(left.until(start, held) >= end for start, end in lease.schedule.runs)

    # Starting jobs

    def _start_unless_hopeless(self, job: Job) -> bool:
        """A job fares no better than a smaller one of its kind, unless room is kept for it."""
        if not job.startable:
            return False
        nodes, span = job.shape.nodes[0][1], job.span
        stuck = self._stuck.setdefault(_kind(job, span), [])
        hopeless = any(fewer <= nodes and shorter <= span for fewer, shorter in stuck)
        if hopeless and job.id not in self._reservations.carried:
            return False
        declined_room = self._start(job)
        if job.startable and not (declined_room or job.progress.crash_points):
            stuck.append((nodes, span))
        return declined_room

    def _start(self, job: Job) -> bool:
        """Start a job wherever its tasks can run to their limit, and then in shorter gaps.

        Says whether it had room that it did not take, so that a reservation would not help it.
        """
        if lanes.runs_in_lanes(job):
            self._open_lanes(job)
        declined_room = self._start_until(job, self._now + job.span)
        if not declined_room:
            self._start_in_place_of_bookings(job)
        if job.may_be_cut:
            declined_room |= self._start_until(job, self._now + shortest_slice(0))
        return declined_room or job.id in self._parts.data_waits.reasons

    def _start_in_place_of_bookings(self, job: Job) -> None:
        """Start tasks where there is room now, and where bookings can move out of their way."""
        parts, making_way = self._parts, self._reservations.making_way
        if making_way is None or job.id in parts.data_waits.reasons:
            return

        def lease_on(places: Places) -> Lease | None:
            proposal = parts.launcher.propose(job, places, self._now)
            return self._scheduled(job, proposal, may_yield=False)

        while job.startable:
            with_room = self._with_room(job, [*self._partition.open.values()])
            hosts = [x for x in with_room if not parts.crashes.must_keep_apart(job, x.worker)]
            if not (hosts and (lease := making_way.to_start(job, hosts, lease_on))):
                break
            timeline = self._partition.timelines[lease.worker]
            self._launch(job, lease, 1, self._chosen_among_suspects(job, timeline))
            self._start_until(job, self._now + job.span)

    def _start_until(self, job: Job, end: float) -> bool:
        """Start tasks where there is room until `end`. Says if any with all its room could not."""
        if not job.startable:
            return False
        is_whole = end == self._now + job.span
        declined_room = False
        for proposal, chosen in self._proposals(job, end):
            lease: Lease | None = proposal
            if proposal.booking or not is_whole:
                lease = self._scheduled(job, proposal, may_yield=True)
            if lease:
                self._launch(job, lease, 1, chosen)
            else:
                declined_room |= is_whole
            if not job.startable or (job.shape.count > 1 and not lease):
                break
        return declined_room

    def _proposals(self, job: Job, end: float) -> Iterator[tuple[Lease, Sequence[int]]]:
        """A lease for one task after another, with the task if that matters."""
        propose = partial(self._parts.launcher.propose, job, origin=self._now)
        hosts = (timeline for timeline, _ in self._hosts(job, end))
        if job.shape.count > 1:
            while places := self._place_gang(job, end):
                yield propose(places), ()
        elif job.spec.reads and not job.progress.crash_points:
            place = partial(self._place, job, end=end)
            while job.startable and (batch := [*islice(hosts, HOSTS_RANKED)]):
                for choice in self._placer.choices(job, [*filter(place, batch)], place):
                    proposal = propose(place(choice.timeline))
                    yield replace(proposal, placement=choice.reason), [choice.task]
        else:
            if job.needs.each_gpu.is_part and job.startable > 1 and not job.shape.prefer:
                yield from self._fill_hosts(job, end, gaps_only=True)
            yield from self._fill_hosts(job, end, gaps_only=False)

    def _fill_hosts(
        self, job: Job, end: float, *, gaps_only: bool
    ) -> Iterator[tuple[Lease, Sequence[int]]]:
        """Fill each worker in turn. With `gaps_only`, use only GPUs that are split already."""
        for timeline, _ in self._hosts(job, end):
            version = None  # A timeline that has not changed is one where nothing started.
            while timeline.version != version and (places := self._place(job, timeline, end)):
                if gaps_only and timeline.is_unused(places[0].devices[0].device):
                    break
                version = timeline.version
                proposal = self._parts.launcher.propose(job, places, origin=self._now)
                yield proposal, self._chosen_among_suspects(job, timeline)

    def _chosen_among_suspects(self, job: Job, timeline: WorkerTimeline) -> Sequence[int]:
        if not job.progress.crash_points:
            return ()
        index = self._parts.crashes.next_task(job, timeline.worker)
        return () if index is None else (index,)

    def _hosts(self, job: Job, end: float) -> Iterator[tuple[WorkerTimeline, Vector]]:
        """Where a node fits from now until `end`, best first, and what is free there."""
        roster, shape = self._parts.roster, job.shape
        candidates = list(self._partition.open.values())
        if len(candidates) > HOSTS_RANKED and roster.gpus and len(shape.nodes) == 1:
            self._effort += len(candidates)
            candidates = packing.least_wasteful_first(candidates, shape.nodes[0][0])
        has_favourites = shape.prefer or roster.has_priorities or job.spec.reads
        if len(candidates) > HOSTS_RANKED and has_favourites:
            near = self._placer.holders(job)
            candidates.sort(
                key=lambda x: (x.traits.preference(shape), x.worker not in near, -x.traits.priority)
            )
        with_room = self._with_room(job, candidates)
        while batch := list(islice(with_room, max(HOSTS_RANKED, shape.count))):
            self._reservations.make(before=job)
            free = [(timeline, self._overlay.free_until(timeline, end)) for timeline in batch]
            free = [(timeline, amounts) for timeline, amounts in free if cpus_in(amounts)]
            yield from packing.ranked(self._parts.policies.host, shape, self._now, free)

    def _with_room(self, job: Job, candidates: list[WorkerTimeline]) -> Iterator[WorkerTimeline]:
        """Those that take a job, and have room for one of its nodes at this instant."""
        roster, shape = self._parts.roster, job.shape
        self._effort += len(candidates)
        return (
            timeline
            for timeline in candidates
            if packing.most_nodes(shape, timeline, timeline.free_now)
            and timeline.takes(shape)
            and roster[timeline.worker].ready
        )

    def _place(self, job: Job, timeline: WorkerTimeline, end: float) -> Places:
        """A place for one task of one node, or none."""
        layout, free = timeline.layout, self._overlay.free_until(timeline, end)
        if not layout.slots(free, job.needs):
            return ()
        if self._parts.crashes.must_keep_apart(job, timeline.worker):
            return ()
        gpus = layout.lasting_gpus(free, job.needs, timeline.free, end)
        return (Place(timeline.worker, job.needs, gpus),)

    def _place_gang(self, job: Job, end: float) -> Places | None:
        must_keep_apart = self._parts.crashes.must_keep_apart
        hosts = (host for host in self._hosts(job, end) if not must_keep_apart(job, host[0].worker))
        if job.spec.reads:
            free = dict(hosts)
            hosts = ((x, free[x]) for x in self._parts.inputs.nearest_first(job, [*free]))
        return packing.pack(job.shape, hosts)

    def _scheduled(self, job: Job, lease: Lease, may_yield: bool) -> Lease | None:
        """The lease with a schedule that is worth starting and leaves the reservations whole."""
        self._effort += 5
        schedule = unhindered = self._first_schedule(lease)
        if unhindered is None:
            return None
        left_of, timelines = self._overlay.left_of, self._partition.timelines
        if any(left_of(timelines[place.worker]) for place in lease.places):
            schedule = self._first_schedule(lease, left_of)
        if schedule != unhindered:
            if not (may_yield and self._reservations.head):
                return None
            lease = replace(lease, yields_to=self._reservations.head)
            schedule = self._first_schedule(lease, left_of)
            if schedule is None or not may_overtake(lease, schedule, unhindered):
                return None
        assert schedule is not None
        pauses_too_soon = schedule.pause_at - self._now < shortest_slice(0)
        goes_too_soon = schedule.evict_by - self._now < shortest_slice(lease.notice + job.restore)
        return None if pauses_too_soon or goes_too_soon else replace(lease, schedule=schedule)

    def _first_schedule(self, lease: Lease, overlay: Overlay | None = None) -> RunSchedule | None:
        """The schedule on which a lease could start now. It may be too short to be worth that."""
        evict = lease.evictable
        if lease.preempt in (Preempt.AUTO, Preempt.RESTART):
            # In a booking, its owner would rather use the room than wait for a surer end.
            evict = lease.time is None or bool(lease.booking)
        schedule = best_schedule(
            self._parts.calendar, lease, self._now, evict=evict, overlay=overlay
        )
        if schedule is None or schedule.first_stop <= self._now:
            return None
        # It could finish after a deadline that is planned in its booking, and so waits for that.
        would_lose_work = lease.time is not None and lease.preempt is not Preempt.CHECKPOINT
        return None if would_lose_work and schedule.evict_by < lease.booked_until else schedule

    def _launch(self, job: Job, lease: Lease, tasks: int, chosen: Sequence[int] = ()) -> None:
        self._parts.launcher.launch(job, lease, tasks, chosen)
        self._overlay.admit(lease, lease.schedule)
        self._started.add(job.id)
        self._effort = 0


def _kind(job: Job, span: float) -> object:
    """All that decides whether a job can start, apart from its number of nodes and its span."""
    shape = job.shape
    folders = (shape.folders, shape.portable, shape.checkpoints)
    where = (shape.on, shape.stacks, folders, shape.account.name, shape.user)
    return shape.nodes[0][0], shape.nodes[1:], where, job.notice, job.preempt, span < inf
