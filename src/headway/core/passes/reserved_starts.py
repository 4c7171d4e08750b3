"""Starting the tasks that have reservations: on time, or sooner if there is room."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.calendar import blocks, packing
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.leases import Places, Reservation
from headway.core.calendar.preemption import Anywhere, Exactly
from headway.core.calendar.replanning import best_schedule
from headway.core.calendar.schedules import RunSchedule
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution import lanes
from headway.core.execution.inputs import Inputs
from headway.core.execution.launcher import Launcher
from headway.core.passes.backfill_groups import MAX_GROUPS_PASSED_OVER
from headway.core.passes.early_starts import EarlyStartLines, nearest_deadline
from headway.core.passes.moving_up import MovingUp
from headway.core.policies import HostPolicy
from headway.core.promises.coverage import busy_slots, waits_only_for_room
from headway.core.promises.moves import BookingMover
from headway.core.reasons.moves import LetJobStart
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.queues import Queues
from headway.core.state.roster import Roster
from headway.model.jobs import Preempt
from headway.model.resources import Shape

MAX_EARLY_STARTS_TRIED = 2000
"""How many early starts may be tried in vain in one turn."""
NEXT_RESERVATIONS_TRIED = 8
"""On each worker with a free CPU, when there are too many jobs to try them all."""


_NoRoom = set[tuple[Partition, Shape]]
"""What has been found in this turn not to fit anywhere now, for however short a time."""


class _Start(NamedTuple):
    """So many rounds of so many of a reservation's slots, to begin now on these timelines."""

    group: Group
    reservation: Reservation
    timelines: list[WorkerTimeline]
    is_due: bool
    origin: float
    length: float
    slots: int = 1
    rounds: int = 1

    @property
    def end(self) -> float:
        return self.origin + self.rounds * self.length


@dataclass(frozen=True)
class ReservedStarts:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    queues: Queues
    roster: Roster
    inputs: Inputs
    launcher: Launcher
    mover: BookingMover
    moving_up: MovingUp
    host_policy: HostPolicy
    lines: EarlyStartLines = field(default_factory=EarlyStartLines)

    def run(self) -> None:
        if not self.calendar.by_job or self.roster.shutting_down:
            return
        partitions = (self.calendar, *self.calendar.partitions.values())
        if not any(partition.open for partition in partitions):
            return
        for id in self.calendar.jobs_due_by(self.clock.now):
            if (job := self.jobs[id]).startable and not job.progress.paused:
                self._start_due(job)
        self.follow_changes()
        tries = 0
        no_room: _NoRoom = set()
        for job in self._candidates():
            if tries >= MAX_EARLY_STARTS_TRIED or not any(x.open for x in partitions):
                break
            if job.startable and self._may_start_early(job):
                tries += self._start_early(job, no_room)
        for job in self.moving_up.run():
            self._start_due(job)

    def follow_changes(self) -> None:
        """Bring the lines up to date with the jobs and reservations that have changed this turn."""
        if not (self.calendar.by_job or self.lines):
            return
        replanned = (self.jobs.by_id.get(id) for id in self.calendar.replanned_jobs())
        for job in (*self.jobs.changed.values(), *filter(None, replanned)):
            if self._may_start_early(job):
                self.lines.place(job)
            else:
                self.lines.remove(job)

    def _may_start_early(self, job: Job) -> bool:
        return (
            job.id in self.calendar.by_job
            and job.ready > 0
            and not job.progress.paused
            and self.clock.now >= (job.spec.not_before or -inf)
        )

    def _candidates(self) -> Iterator[Job]:
        """A gap may be too short for any job but the one whose own reservation comes next."""
        yield from self.lines.walk()
        if self.lines.cut_short:
            partitions = (self.calendar, *self.calendar.partitions.values())
            ids = {
                each.job
                for partition in partitions
                for timeline in partition.open.values()
                for each in timeline.first_for_jobs(NEXT_RESERVATIONS_TRIED)
            }
            yield from sorted((self.jobs[id] for id in sorted(ids)), key=nearest_deadline)

    def _start_due(self, job: Job) -> None:
        opened = self.queues.partition_of(job).timelines
        for reservation in self.calendar.reservations_of_job(job.id):
            if reservation.schedule.start > self.clock.now:
                continue
            if (group := job.group(reservation.group)).startable:
                timelines = [opened[x.worker] for x in reservation.places if x.worker in opened]
                if len(timelines) == len(reservation.places) and all(
                    x.traits.suits(job.where) and self.roster[x.worker].ready for x in timelines
                ):
                    self._start(group, reservation, timelines, is_due=True)

    def _start_early(self, job: Job, no_room: _NoRoom) -> int:
        """Try a job's groups in the order of their reservations. Returns the effort in vain."""
        if job.only_group:
            return self._start_group_early(job.only_group, no_room)
        partition = self.queues.partition_of(job)
        planned = sorted(self.calendar.reservations_of_job(job.id), key=lambda x: x.schedule.start)
        tries = passed_over = 0
        for group in map(job.group, dict.fromkeys(each.group for each in planned)):
            if passed_over == MAX_GROUPS_PASSED_OVER or not (partition.open and job.startable):
                break
            if group.ready:
                tries += self._start_group_early(group, no_room)
            if group.ready:
                passed_over += 1
        return tries

    def _start_group_early(self, group: Group, no_room: _NoRoom) -> int:
        """Returns a measure of the effort that was spent in vain."""
        shape, partition = group.shape, self.queues.partition_of(group.job)
        if (partition, shape) in no_room:
            return 0
        usable = packing.usable(self.roster.ready_among(partition.open.values()), shape)
        with_room = [x for x in usable if packing.most_nodes(shape, x, x.free_now)]
        if not with_room:
            no_room.add((partition, shape))
        with_room = self.inputs.nearest_first(group, with_room)
        choices = [[timeline] for timeline in with_room]
        if shape.count > 1 and with_room:
            choices = [with_room]
        tries = 0
        for hosts in choices:
            while group.startable and (reservation := self._reservation_to_give_up(group, hosts)):
                if not self._start(group, reservation, hosts, is_due=False):
                    tries += 1
                    break
        if group.job.deadline_jobs and partition is self.calendar:
            tries += self._start_in_place_of_bookings(group, with_room)
        return tries + len(partition.open) // 10

    def _start_in_place_of_bookings(self, group: Group, hosts: list[WorkerTimeline]) -> int:
        """Start tasks early where bookings can move out of their way. Returns the vain effort."""
        calendar, now = self.calendar, self.clock.now
        schedule = RunSchedule.continuous(now, now + group.work_left)
        while (
            group.startable
            and self.mover.in_the_way(hosts, now, schedule.end)
            and (later := self._reservation_to_give_up(group, hosts))
        ):
            with calendar.trial() as trial:
                blocks.take_rounds(calendar, later, 1, 1, front=False)
                shuffler = self.mover.shuffler()
                request = Anywhere(group.shape, hosts, self.host_policy)
                if shuffle := shuffler.make_room(request, -inf, schedule.end):
                    calendar.move(shuffle.moves)
                    due = calendar.reserve(
                        shuffle.places, schedule, job=group.job.id, group=group.id, tasks=1
                    )
                    timelines = [calendar.timelines[place.worker] for place in due.places]
                    may_start = self._within_max_parallel(group.job)
                    trial.keep_if(may_start and self._start(group, due, timelines, is_due=True))
            if not trial.kept:
                return shuffler.effort
            self.mover.record(LetJobStart(group.job.id))
        return 0

    def _reservation_to_give_up(
        self, group: Group, timelines: list[WorkerTimeline]
    ) -> Reservation | None:
        """The group's next one on these workers, which may be in the way. Failing that, any."""
        anywhere = self.calendar.by_job.get(group.job.id, {})
        # An intersection of keys takes as long as the smaller side, and either can be large.
        there = (anywhere[id] for x in timelines for id in anywhere.keys() & x.reservations.keys())
        if here := [each for each in there if each.group == group.id]:
            return min(here, key=lambda each: (each.schedule.start, each.id))
        own = (each for each in anywhere.values() if each.group == group.id)
        return max(own, key=lambda each: each.id, default=None)

    def _start(
        self, group: Group, reservation: Reservation, timelines: list[WorkerTimeline], is_due: bool
    ) -> bool:
        schedule, first = reservation.schedule, timelines[0]
        start = _Start(
            group=group,
            reservation=reservation,
            timelines=timelines,
            is_due=is_due,
            # Tasks count their time from the reservation's start, so that the next is not delayed.
            origin=min(schedule.start, self.clock.now),
            # Slices can be followed only from their own start. Sooner, a task must fit in one.
            length=group.work_left
            if schedule.interrupted and not is_due
            else reservation.round_seconds,
        )
        if group.job.nodes == 1:
            end = (
                min(start.end, schedule.start)
                if reservation.id in first.reservations
                else start.end
            )
            room = first.layout.slots(first.free.least(-inf, end), group.needs)
            start = start._replace(slots=min(reservation.width, group.startable, room))
        if not start.slots:
            return False
        if lanes.runs_in_lanes(group) and start.length == group.span:
            lane_rounds = 1 + lanes.queue_length(group.job, start.slots) // start.slots
            rounds = min(reservation.rounds, group.ready // start.slots, lane_rounds)
            if rounds > 1 and self._carry_out(start._replace(rounds=rounds)):
                return True
        return self._carry_out(start)

    def _carry_out(self, start: _Start) -> bool:
        calendar, job, reservation = self.calendar, start.group.job, start.reservation
        schedule = reservation.schedule
        with calendar.trial() as trial:
            from_front = schedule.start < start.end
            rest = blocks.take_rounds(
                calendar, reservation, start.slots, start.rounds, front=from_front
            )
            found = self._places(start)
            trial.keep_if(found and (start.is_due or self._within_max_parallel(job, start)))
        if not trial.kept:
            return False

        if start.is_due and schedule.interrupted and job.preempt is Preempt.CHECKPOINT:
            later_slices = replace(schedule, start=schedule.next_run, runs=schedule.runs[1:])
            calendar.restore(replace(reservation, schedule=later_slices))
        if start.rounds > 1:
            self._launch(start, found[0], start.end - start.length, lane_width=start.slots)
        else:
            for places in found:
                self._launch(start, places, start.origin, lane_width=0)
        if rest and rest.schedule.start > start.end and waits_only_for_room(job):
            with calendar.trial() as trial:
                moved = blocks.move_up(calendar, rest, start.end)
                trial.keep_if(moved and self._within_max_parallel(job))
        return True

    def _launch(self, start: _Start, places: Places, origin: float, lane_width: int) -> None:
        lease = self.launcher.propose(start.group, places, origin, lane_width)
        schedule = best_schedule(self.calendar, lease, self.clock.now, evict=True, last_resort=True)
        lease = replace(lease, schedule=schedule, reserved=True)
        self.launcher.launch(start.group, lease, lease.width * start.rounds)

    def _places(self, start: _Start) -> list[Places]:
        """Places for each of the tasks that would start at once, or none."""
        group, reserved = start.group, start.reservation.places
        free = {timeline: timeline.free.least(-inf, start.end) for timeline in start.timelines}
        if start.is_due and start.reservation.width == 1:
            request = Exactly(self.calendar, reserved, start.reservation.inside)
            fits = all(
                request.parts_that_fit(timeline, amounts) for timeline, amounts in free.items()
            )
            return [reserved] if fits else []
        found: list[Places] = []
        first = start.timelines[0]
        while len(found) < start.slots and (places := packing.pack(group.shape, free.items())):
            found.append(places)
            if start.slots > 1:
                free[first] -= first.layout.claim(free[first], group.needs)
        return found if len(found) == start.slots else []

    def _within_max_parallel(self, job: Job, start: _Start | None = None) -> bool:
        if job.spec.max_parallel is None:
            return True
        room = blocks.parallel_room(self.calendar, job.id, job.spec.max_parallel, busy_slots(job))
        if start:
            room.take(self.clock.now, start.end, start.slots)
        return min(room.amounts) >= 0
