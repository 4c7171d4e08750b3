"""What is always true of the scheduler between two turns, worked out the slow and plain way."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from headway.core.calendar.availability import covers
from headway.core.calendar.calendar import Calendar
from headway.core.calendar.layout import cpus_in
from headway.core.calendar.leases import Entry, Lease, LeaseState, Reservation
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution.dependencies import Dependencies
from headway.core.promises.coverage import Coverage
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.pilots import Pilots
from headway.core.state.prerequisites import Gate
from headway.core.state.queues import Queues
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Presence, Roster
from headway.core.state.steals import Steals
from headway.core.state.tasks import SENT, UNSENT, UNSUCCESSFUL, Stage
from headway.core.state.timers import Timers
from headway.core.state.usage import Usage
from headway.model.jobs import Promise


@dataclass(frozen=True)
class Invariants:
    clock: Clock
    timers: Timers
    calendar: Calendar
    jobs: Jobs
    leases: Leases
    queues: Queues
    usage: Usage
    steals: Steals
    bookings: Bookings
    roster: Roster
    replicas: Replicas
    pilots: Pilots
    dependencies: Dependencies
    coverage: Coverage

    def check(self) -> None:
        assert not self.steals.groups
        assert not any(pilot.state.over for pilot in self.pilots.by_id.values())
        self.replicas.check_invariants(self.roster.workers)
        self._check_roster()
        self._check_indexes()
        for partition in (self.calendar, *self.calendar.partitions.values()):
            self._check_partition(partition)
        for id in self.bookings.by_id:
            nodes = self.calendar.reservations_of_booking(id)
            unopened = (self.calendar.inside(node) for node in nodes if not node.is_open)
            self._check_timelines([*filter(None, unopened)])
        by_job: defaultdict[int, list[Lease]] = defaultdict(list)
        for lease in (*self.calendar.leases.values(), *self.leases.relays.standbys()):
            self._check_lease(lease)
            by_job[lease.job].append(lease)
        for job in self.jobs.by_id.values():
            self._check_job(job, by_job[job.id])
        self._check_bookings()
        self._check_deadlines()

    def _check_roster(self) -> None:
        roster, workers = self.roster, self.roster.workers
        assert self.calendar.timelines.keys() == workers.keys()
        assert roster.away == {id: x for id, x in workers.items() if x.away_since is not None}
        assert roster.by_name == {worker.name: worker for worker in workers.values()}
        assert len(roster.by_name) == len(workers)
        for name, absence in roster.absences.items():
            assert name not in roster.by_name or roster.by_name[name].lost
            assert not absence.profile.pilot or absence.profile.pilot in self.pilots.by_id
        assert roster.cpus == sum(worker.profile.offer.cpus for worker in workers.values())
        for worker in workers.values():
            is_connected = worker.presence in (Presence.PRESENT, Presence.LEAVING)
            assert is_connected == (worker.away_since is None)

    def _check_indexes(self) -> None:
        leases = self.calendar.leases.items()
        assert self.leases.lanes == {id: x for id, x in leases if x.refillable}
        assert self.leases.yielding == {id: x for id, x in leases if x.yields_to}
        assert self.calendar.preempted == {id: x for id, x in leases if x.schedule.interrupted}
        assert set(self.usage.leases) == {id for id, x in leases if not x.paused}
        assert self.queues.by_booking.keys() == self.bookings.by_id.keys()
        unfinished = [job for job in self.jobs.by_id.values() if not job.finished]
        for job in (job for job in unfinished if job.spec.singleton):
            name = (job.spec.user, job.spec.name)
            namesakes = sorted(x.id for x in unfinished if (x.spec.user, x.spec.name) == name)
            assert self.jobs.namesakes(job) == namesakes
        queued = sorted(job.id for job in self.queues.all_jobs())
        belong = sorted(job.id for job in self.jobs.by_id.values() if self.queues.belongs(job))
        assert queued == belong, (queued, belong)
        self.queues.check()

    def _check_partition(self, partition: Partition) -> None:
        timelines = partition.timelines
        assert partition.open == {id: x for id, x in timelines.items() if cpus_in(x.free_now)}
        assert partition.free_cpus == sum(cpus_in(x.free_now) for x in timelines.values())
        partition.vacancies.check(partition.open.values())
        self._check_timelines([*timelines.values()])

    def _check_timelines(self, timelines: list[WorkerTimeline]) -> None:
        if not timelines:
            return
        free = {timeline: timeline.idle() for timeline in timelines}
        reclaimable = {timeline: timeline.idle() for timeline in timelines}
        held: dict[WorkerTimeline, list[Entry]] = {timeline: [] for timeline in free}
        entries: list[Entry] = [
            *self.calendar.leases.values(),
            *self.calendar.reservations.values(),
        ]
        for entry in entries:
            for footprint in self.calendar.footprints(entry):
                if (timeline := footprint.timeline) not in held:
                    continue
                held[timeline].append(entry)
                footprint.take(free[timeline], entry.schedule)
                if isinstance(entry, Reservation):
                    footprint.take(reclaimable[timeline], entry.schedule)
                elif not entry.evictable:
                    end = min(entry.schedule.end, footprint.end)
                    reclaimable[timeline].take(footprint.start, end, footprint.unyielding(entry))

        for timeline, expected in held.items():
            there = [*timeline.leases.values(), *timeline.reservations.values()]
            assert len(there) == len(expected) and all(entry in there for entry in expected)
            for kept, recomputed in ((timeline.free, free), (timeline.reclaimable, reclaimable)):
                assert kept.times == recomputed[timeline].times
                assert kept.amounts == recomputed[timeline].amounts
            guards = timeline.layout.guards
            for amounts in timeline.free.amounts:
                none_negative = amounts >= 0 and not amounts & guards
                assert none_negative and covers(timeline.capacity, amounts, guards), there

    def _check_lease(self, lease: Lease) -> None:
        job, schedule = self.jobs[lease.job], lease.schedule
        assert 0 < lease.id <= self.leases.last_id
        assert lease.state not in (LeaseState.PROPOSED, LeaseState.ENDED), lease
        assert (lease.state is LeaseState.STAGING) == bool(lease.gang and lease.gang.unready), lease
        assert 0 < lease.width <= len(lease.tasks), lease
        assert lease.cancelled | lease.stolen.keys() <= lease.tasks.keys(), lease
        assert lease.requeued <= lease.cancelled, lease
        assert not (lease.lane and (job.spec.no_rerun or lease.paused)), lease
        is_going = lease.is_being_evicted(self.clock.now) or lease.cancelled
        assert lease.paused_by_user == job.stops_its_tasks or is_going or lease.relay, lease
        assert lease.paused == (schedule.first_stop == -inf), lease
        for place in lease.places:
            traits = self.roster[place.worker].traits
            assert len(place.devices) == place.needs.gpus * lease.width, lease
            assert traits.owner in (None, lease.user) and schedule.end <= traits.until, lease
        edges = [schedule.start, *(edge for run in schedule.runs for edge in run), schedule.end]
        assert all(a <= b for a, b in pairwise(edges)), lease
        booked_until = self.bookings.by_id[lease.booking].end if lease.booking else -inf
        assert lease.booked_until == booked_until, lease
        for index, started in lease.tasks.items():
            expected = Stage.QUEUED if started is None else Stage.RUNNING
            assert job.tasks.stage(index) is (Stage.PAUSED if lease.paused else expected), lease

    def _check_job(self, job: Job, leases: list[Lease]) -> None:
        assert job.tasks.counts == job.tasks.recount()
        assert job.leases == {lease.id: lease for lease in leases}
        self._check_groups(job, leases)
        assert job.width == sum(lease.width for lease in leases)
        assert sorted(x for lease in leases for x in lease.tasks) == list(job.tasks.find(SENT))
        assert job.finished == (job.progress.ended is not None)
        waiting_for_it = {
            other.id: other
            for other in self.jobs.by_id.values()
            if job.id in other.spec.dependencies and not other.finished
        }
        assert job.dependants == waiting_for_it, f"job {job.id} has the wrong dependants"
        assert waiting_for_it or not job.finished, f"job {job.id} is still in memory"
        is_behind = self.jobs.behind.get(job.id) is job
        is_behind |= not self.dependencies.reviving.keys().isdisjoint(job.spec.dependencies)
        if not (is_behind or job.finished or job.progress.cancelled or job.progress.halted):
            self._check_dependencies(job)

    def _check_groups(self, job: Job, leases: list[Lease]) -> None:
        tasks = job.tasks
        unsent: dict[Group, list[int]] = {}
        for position, index in enumerate(() if job.only_group else tasks.indexes):
            group = job.group_of(index)
            number = job.spec.grouping.group_at(position)
            assert group.id == (number, tasks.raised_memory.get(position, 0)), (job.id, index)
            unsent.setdefault(group, [])
            if tasks.stage(index) in UNSENT:
                unsent[group].append(index)
        firsts = {}
        for group, indexes in unsent.items():
            ready = [index for index in indexes if tasks.stage(index) is Stage.READY]
            assert ([*group.tasks.ready()], group.tasks.count(UNSENT)) == (ready, len(indexes))
            if ready:
                firsts[ready[0]] = group
        if not job.only_group:
            assert [*job.ready_groups()] == [firsts[index] for index in sorted(firsts)]
        for group in {*job.unfinished_groups(), *unsent}:
            own = [lease for lease in leases if lease.group == group.id]
            assert group.leases == {lease.id: lease for lease in own}
            assert group.lanes == {lease.worker: lease for lease in own if lease.refillable}
            assert all(job.group_of(index) is group for lease in own for index in lease.tasks)
        assert {*job.with_lanes} == {job.group(x.group) for x in leases if x.refillable}

    def _check_dependencies(self, job: Job) -> None:
        gate = self.dependencies.gate(job)
        for index in job.tasks.find((Stage.BLOCKED, Stage.SKIPPED)):
            partners = [self.dependencies.partner_stage(job, x, index) for x in job.spec.after_each]
            doomed = gate is Gate.NEVER or any(stage in UNSUCCESSFUL for stage in partners)
            free = gate is Gate.OPEN and all(stage is Stage.SUCCEEDED for stage in partners)
            assert not free, f"task {job.id}.{index} should have been let through"
            assert doomed == (job.tasks.stage(index) is Stage.SKIPPED), f"task {job.id}.{index}"

    def _check_bookings(self) -> None:
        for reservation in self.calendar.reservations.values():
            assert reservation.job or reservation.booking in self.bookings.by_id
            if reservation.job:
                self._check_in_its_booking(reservation)
        for id, booking in self.bookings.by_id.items():
            held = self.calendar.reservations_of_booking(id)
            assert all(each.schedule.end == booking.end for each in held), booking
            assert booking.risk or len(held) == len(booking.nodes), booking
            on_record = {(node.worker, node.needs, node.devices) for node in booking.nodes}
            assert len({node.worker for node in booking.nodes}) == len(booking.nodes), booking
            for each in held:
                (place,), inner = each.places, self.calendar.inside(each)
                assert (self.roster[place.worker].name, place.needs, place.devices) in on_record
                assert inner is None or inner.capacity == inner.held_by(each), booking
            partition = self.calendar.partitions.get(id) or Partition()
            assert partition.timelines.keys() == {each.worker for each in held if each.is_open}

    def _check_in_its_booking(self, reservation: Reservation) -> None:
        booking = self.bookings.of(self.jobs[reservation.job])
        assert reservation.inside == (booking.id if booking else 0), reservation
        if booking:
            nodes = {
                x.worker: x.schedule for x in self.calendar.reservations_of_booking(booking.id)
            }
            for place in reservation.places:
                assert nodes[place.worker].start <= reservation.schedule.start, reservation
                assert reservation.schedule.end <= booking.end, reservation

    def _check_deadlines(self) -> None:
        jobs, groups = self.jobs, self.jobs.deadline_groups
        for job in (jobs[id] for id in self.calendar.by_job):
            has_cause = job.deadline_jobs or job.spec.immediate or job.id in jobs.dirty
            assert has_cause, f"job {job.id} has stray reservations"
        for job in jobs.by_id.values():
            assert job.deadline_jobs.keys() == {id for id, group in groups.items() if job in group}
        if self.roster.shutting_down or jobs.dirty or self.timers.next() <= self.clock.now:
            return  # Deadlines are about to be looked at, or no longer are.
        for job in (jobs[id] for id in groups):
            if job.progress.promise is Promise.PLANNED:
                assert self.coverage.is_covered(job), f"the deadline of job {job.id} is not covered"
