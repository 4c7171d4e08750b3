"""What is always true of the scheduler between two calls, worked out the slow and plain way."""

from itertools import pairwise
from math import inf

from headway.core.dependencies import Gate, job_gate, partner_stage
from headway.core.jobs import Job
from headway.core.planning.calendar import Column, Room
from headway.core.planning.layout import FIELD
from headway.core.planning.leases import Lease, Planned
from headway.core.planning.timeline import covers
from headway.core.promises import coverage
from headway.core.tasks import SENT, UNSUCCESSFUL, Stage
from headway.core.world import World
from headway.model.jobs import Promise


def check_invariants(world: World) -> None:
    calendar, roster = world.calendar, world.roster
    assert not world.unsettled
    assert calendar.columns.keys() == roster.workers.keys() == world.catalog.stores.keys()
    held = {(name, worker) for worker, store in world.catalog.stores.items() for name in store.held}
    assert held == {(name, x) for name, holders in world.catalog.holders.items() for x in holders}
    assert not any(pilot.state.over for pilot in world.pool.pilots.values())
    for lease in calendar.leases.values():
        assert all(
            roster.workers[x.worker].traits.owner in (None, lease.user) for x in lease.places
        )
    assert roster.away == {i: w for i, w in roster.workers.items() if w.away_since is not None}
    assert roster.by_name == {worker.profile.name: worker for worker in roster.workers.values()}
    assert len(roster.by_name) == len(roster.workers)
    assert roster.cpus == sum(worker.profile.offer.cpus for worker in roster.workers.values())
    assert world.lanes == {i: lease for i, lease in calendar.leases.items() if lease.refilled}
    assert world.yielders == {i: lease for i, lease in calendar.leases.items() if lease.yields_to}
    assert calendar.broken == {i: x for i, x in calendar.leases.items() if x.course.broken}
    assert world.shares.keys() == {i for i, lease in calendar.leases.items() if not lease.paused}
    assert world.queues.keys() == {0, *world.bookings}
    queued = sorted(job.id for queue in world.queues.values() for job in queue.in_order(world.now))
    belong = sorted(job.id for job in world.jobs.values() if world.belongs_in_queue(job))
    assert queued == belong, (queued, belong)
    for room in (calendar, *calendar.rooms.values()):
        _check_room(world, room)
    for lease in calendar.leases.values():
        _check_lease(world, lease)
    for job in world.jobs.values():
        _check_job(world, job)
    _check_promises(world)


def _check_room(world: World, room: Room) -> None:
    calendar = world.calendar
    assert room.open == {w: c for w, c in room.columns.items() if c.free_now & FIELD}
    assert room.free_cpus == sum(column.free_now & FIELD for column in room.columns.values())
    lines = {column: column.idle() for column in room.columns.values()}
    floors = {column: column.idle() for column in room.columns.values()}
    held: dict[Column, list[Lease | Planned]] = {column: [] for column in lines}
    entries: list[Lease | Planned] = [*calendar.leases.values(), *calendar.planned.values()]
    for entry in entries:
        for track in calendar.tracks(entry):
            if (line := lines.get(track.column)) is None:
                continue
            held[track.column].append(entry)
            track.take(line, entry.course)
            if isinstance(entry, Planned):
                track.take(floors[track.column], entry.course)
            elif not entry.evictable:
                end = min(entry.course.end, track.end)
                floors[track.column].take(track.start, end, track.unyielding(entry))
    for column, line in lines.items():
        there = [*column.leases.values(), *column.planned.values()]
        assert len(there) == len(held[column]) and all(entry in there for entry in held[column])
        assert (line.times, line.free) == (column.timeline.times, column.timeline.free)
        assert (floors[column].times, floors[column].free) == (
            column.floor.times,
            column.floor.free,
        )
        for free in line.free:
            fits = free >= 0 and not free & line.guards
            assert fits and covers(column.capacity, free, line.guards), f"overbooked: {there}"


def _check_lease(world: World, lease: Lease) -> None:
    job, course = world.jobs[lease.job], lease.course
    assert lease.id <= world.counters.lease
    assert 0 < lease.width <= len(lease.tasks), lease
    assert lease.cancelled | lease.moves.keys() <= lease.tasks.keys(), lease
    assert all(len(set(x.gpus)) == x.needs.gpus * lease.width for x in lease.places), lease
    assert not (lease.lane and (job.spec.no_rerun or lease.paused)), lease
    assert lease.suspended == job.progress.paused or lease.going(world.now) or lease.cancelled
    assert lease.paused == (course.first_stop == -inf), lease
    assert all(course.end <= world.roster.workers[x.worker].traits.until for x in lease.places)
    edges = [course.start, *(edge for run in course.runs for edge in run), course.end]
    assert all(a <= b for a, b in pairwise(edges)), lease
    booking = world.bookings[lease.booking] if lease.booking else None
    assert lease.booked_until == (booking.end if booking else -inf), lease
    for index, started in lease.tasks.items():
        expected = Stage.QUEUED if started is None else Stage.RUNNING
        assert job.tasks.stage(index) is (Stage.PAUSED if lease.paused else expected), lease


def _check_promises(world: World) -> None:
    calendar = world.calendar
    assert calendar.seats.keys() <= world.bookings.keys()
    for id, booking in world.bookings.items():
        seats = calendar.seats_of(id)
        assert all(seat.course.end == booking.end for seat in seats), booking
        assert booking.trouble or len(seats) == len(booking.seats), booking
        room = calendar.rooms.get(id) or Room()
        assert room.columns.keys() == {seat.worker for seat in seats if seat.course.start == -inf}
    for id in calendar.plans:
        job = world.jobs[id]
        assert job.roots or job.spec.immediate or id in world.doubted_jobs, (
            f"job {id} has stray rows"
        )
    for job in world.jobs.values():
        assert job.roots.keys() == {id for id, group in world.pledges.items() if job in group}
    for id in world.pledges:
        root = world.jobs[id]
        pending = world.shutting_down or world.doubted_jobs or world.alarms.next() <= world.now
        if root.progress.promise is Promise.PLANNED and not pending:
            assert coverage.is_covered(world, root), f"the deadline of job {id} is not covered"


def _check_job(world: World, job: Job) -> None:
    tasks = job.tasks
    leases = [lease for lease in world.calendar.leases.values() if lease.job == job.id]
    assert tasks.counts == tasks.recount() and not job.stolen
    assert job.leases == {lease.id: lease for lease in leases}
    assert job.lanes == {lease.worker: lease for lease in leases if lease.refilled}
    assert job.width == sum(lease.width for lease in leases)
    assert sorted(index for lease in leases for index in lease.tasks) == list(tasks.find(SENT))
    assert job.finished == (job.progress.ended is not None)
    waiting_for_it = {
        other.id: other
        for other in world.jobs.values()
        if job.id in other.spec.dependencies and not other.finished
    }
    assert job.dependants == waiting_for_it, f"job {job.id} has the wrong dependants"
    assert waiting_for_it or not job.finished, f"job {job.id} was not archived"
    if not (job.finished or job.progress.cancelled or job.progress.halted):
        _check_dependencies(world, job)


def _check_dependencies(world: World, job: Job) -> None:
    gate = job_gate(world, job)
    for index in job.tasks.find((Stage.BLOCKED, Stage.SKIPPED)):
        paired = [partner_stage(world, job, id, index) for id in job.spec.after_each]
        doomed = gate is Gate.NEVER or any(stage in UNSUCCESSFUL for stage in paired)
        free = gate is Gate.OPEN and all(stage is Stage.SUCCEEDED for stage in paired)
        assert not free, f"task {job.id}.{index} should have been let through"
        assert doomed == (job.tasks.stage(index) is Stage.SKIPPED), f"task {job.id}.{index}"
