"""Opening, refilling and draining lanes, in one pass over a queue.

A lane carries on only if its group's turn comes in the pass, and the reservations made by then
leave it room. Any other is drained when the pass ends.

Tasks that come back from a lane can move their job or group up the queue, and sending them out
again moves it back. Two lanes could so recall each other without end. So after a recall, a job's
lanes get no tasks until one of its tasks has ended. It can still start tasks one by one.
"""

from collections.abc import Iterator
from math import ceil

from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Lease, Place
from headway.core.calendar.schedules import RunSchedule, shortest_slice
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution import lanes
from headway.core.execution.launcher import Launcher
from headway.core.execution.orders import LeaseOrders
from headway.core.passes.backfill_hosts import PassHosts
from headway.core.passes.backfill_reservations import PassReservations
from headway.core.passes.backfill_schedules import PassSchedules
from headway.core.state.group import Group
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.roster import Roster
from headway.core.state.steals import Steals


class PassLanes:
    def __init__(
        self,
        *,
        now: float,
        partition: Partition,
        yielding: dict[int, Lease],
        unrenewed: dict[int, Lease],
        reservations: PassReservations,
        hosts: PassHosts,
        schedules: PassSchedules,
        calendar: Calendar,
        jobs: Jobs,
        leases: Leases,
        steals: Steals,
        roster: Roster,
        orders: LeaseOrders,
        launcher: Launcher,
    ) -> None:
        self._now = now
        self._partition = partition
        self._yielding = yielding
        """The leases that the reservations may take room from. A lane leaves it when renewed."""
        self._unrenewed = unrenewed
        """The lanes that have not yet been allowed to carry on in this pass."""
        self._reservations = reservations
        self._overlay = reservations.overlay
        self._hosts = hosts
        self._schedules = schedules
        self._calendar = calendar
        self._jobs = jobs
        self._leases = leases
        self._steals = steals
        self._roster = roster
        self._orders = orders
        self._launcher = launcher

    def renew(self, group: Group, lane: Lease) -> None:
        """Widen and refill a lane, if it may carry on."""
        self._reservations.make(before=group.job)
        timeline = self._partition.timelines[lane.worker]
        if not self._may_carry_on(group, lane, timeline):
            return
        available = len(lane.tasks) + self._ready_for(group, lane.worker)
        most = min(lane.width + group.job.spare_width, available)
        with self._calendar.lifted(lane):
            renewed = self._propose(group, timeline, lane.width, most, lane.schedule)
        if renewed is None:
            return
        tasks = self._tasks_to_send(group, renewed, len(lane.tasks))
        if tasks or renewed.width > lane.width:
            self._leases.amend(
                lane, width=renewed.width, origin=renewed.origin, schedule=renewed.schedule
            )
            self._launcher.fill(group, lane, tasks)
        elif not self._leaves_reservations_whole(lane):
            return
        del self._unrenewed[lane.id], self._yielding[lane.id]
        self._overlay.admit(lane, lane.schedule)

    def _may_carry_on(self, group: Group, lane: Lease, timeline: WorkerTimeline) -> bool:
        now = self._now
        return (
            (lane.places[0].needs, lane.time) == (group.needs, group.limit)
            and group.job.spare_width >= 0
            and lanes.runs_in_lanes(group)
            and timeline.takes(group.shape)
            and now < lane.origin
            and self._roster.reaches(lane)
            and not (lane.recalling or lane.is_pausing(now) or lane.is_being_evicted(now))
        )

    def drain_unrenewed(self) -> None:
        for lane in self._unrenewed.values():
            self._drain(lane)

    def _drain(self, lane: Lease) -> None:
        """Recall a lane's queue. If its tasks have turned out long, each gets its own lease."""
        if not self._roster.reaches(lane):
            return
        if self._orders.recall(lane):
            self._jobs.record_yielded_lane(self._jobs[lane.job])
        if self._now >= lane.origin and not lane.recalling:
            del self._yielding[lane.id]
            for lease in self._leases.split(lane):
                self._orders.grant(lease)

    def propose_new(self, group: Group) -> Iterator[tuple[Lease, int]]:
        """A lane for each worker that lacks one, and how many tasks to send it. Launch each."""
        for timeline, _ in self._hosts.best_first(group, self._now):
            if timeline.worker in group.lanes:
                continue
            most = min(group.startable, self._ready_for(group, timeline.worker))
            if most > 0 and (lane := self._propose(group, timeline, 1, most)):
                yield lane, self._tasks_to_send(group, lane, 0)

    def _propose(
        self,
        group: Group,
        timeline: WorkerTimeline,
        least: int,
        most: int,
        old: RunSchedule | None = None,
    ) -> Lease | None:
        """The widest lane that could be filled now, even if a promise would cut it."""
        origin = self._now + lanes.START_WINDOW_SECONDS
        ends = [origin + group.span]
        if group.may_be_cut:
            ends.insert(0, self._now + shortest_slice(0))
        free = (self._overlay.free_until(timeline, end) for end in ends)
        for width in dict.fromkeys(min(timeline.layout.slots(x, group.needs), most) for x in free):
            if width < least:
                continue
            places = (Place(timeline.worker, group.needs),)
            proposal = self._launcher.propose(group, places, origin, width)
            lane = self._schedules.scheduled(group.job, proposal, may_yield=False)
            if lane and not (old and lane.schedule.evicted and lane.schedule.worse_than(old)):
                return lane
        return None

    def _ready_for(self, group: Group, worker: str) -> int:
        """How many of a group's tasks a lane on this worker may be given."""
        if group.job.has_yielded_lane:
            return 0
        return self._steals.ready_for(group, worker)

    def _tasks_to_send(self, group: Group, lane: Lease, held: int) -> int:
        """What a lane has stolen and, once its queue is half empty, enough to fill it."""
        if not (ready := self._ready_for(group, lane.worker)):
            return 0
        steals = self._steals
        for_anyone = group.ready - len(steals.stolen_of(group))
        stolen = ready - for_anyone
        held += stolen
        queue_length = lanes.queue_length(group.job, lane.width)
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
