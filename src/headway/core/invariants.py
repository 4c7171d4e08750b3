"""What is always true of the scheduler between two calls, worked out the slow and plain way."""

from math import inf

from headway.core.dependencies import Gate, job_gate
from headway.core.jobs import Job
from headway.core.planning.calendar import Column
from headway.core.planning.layout import CPUS
from headway.core.planning.leases import Lease, Phase
from headway.core.planning.timeline import Timeline
from headway.core.tasks import SENT, UNSUCCESSFUL, Stage
from headway.core.world import World


def check_invariants(world: World) -> None:
    calendar, roster = world.calendar, world.roster
    assert not world.unsettled
    assert calendar.columns.keys() == roster.workers.keys()
    assert roster.away == {i: w for i, w in roster.workers.items() if w.away_since is not None}
    assert calendar.open == {w: c for w, c in calendar.columns.items() if c.free_now[CPUS]}
    assert world.lanes == {i: lease for i, lease in calendar.leases.items() if lease.lane}
    assert world.paused == {i: x for i, x in calendar.leases.items() if x.phase is Phase.PAUSED}
    queued = sorted(job.id for job in world.queue.in_order())
    assert queued == sorted(job.id for job in world.jobs.values() if job.wants_turn)
    for column in calendar.columns.values():
        _check_column(world, column)
    for lease in calendar.leases.values():
        _check_lease(world, lease)
    for job in world.jobs.values():
        _check_job(world, job)


def _check_column(world: World, column: Column) -> None:
    leases = [lease for lease in world.calendar.leases.values() if lease.worker == column.worker]
    assert column.leases == {lease.id: lease for lease in leases}
    timeline = Timeline(column.layout.capacity)
    for lease in leases:
        timeline.take(-inf, lease.end, column.held_by(lease))
    assert (timeline.times, timeline.free) == (column.timeline.times, column.timeline.free)
    assert min(map(min, timeline.free)) >= 0, f"{column.worker} is overbooked: {leases}"


def _check_lease(world: World, lease: Lease) -> None:
    job = world.jobs[lease.job]
    assert lease.id <= world.counters.lease
    assert 0 < lease.width <= len(lease.tasks), lease
    assert lease.cancelled <= lease.tasks.keys(), lease
    assert len(set(lease.gpus)) == lease.needs.gpus * lease.width, lease
    assert not (lease.lane and (job.spec.no_rerun or lease.phase is not Phase.ACTIVE)), lease
    assert not (job.progress.paused and lease.phase is Phase.ACTIVE), lease
    for index, started in lease.tasks.items():
        expected = Stage.QUEUED if started is None else Stage.RUNNING
        if lease.phase is Phase.PAUSED:
            expected = Stage.PAUSED
        assert job.tasks.stage(index) is expected, (lease, index, job.tasks.stage(index))


def _check_job(world: World, job: Job) -> None:
    tasks = job.tasks
    leases = [lease for lease in world.calendar.leases.values() if lease.job == job.id]
    assert tasks.counts == tasks.recount()
    assert job.leases == {lease.id: lease for lease in leases}
    assert job.lanes == {lease.worker: lease for lease in leases if lease.lane}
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
        paired = [world.jobs[id].tasks.stage(index) for id in job.spec.after_each]
        doomed = gate is Gate.NEVER or any(stage in UNSUCCESSFUL for stage in paired)
        free = gate is Gate.OPEN and all(stage is Stage.SUCCEEDED for stage in paired)
        assert not free, f"task {job.id}.{index} should have been let through"
        assert doomed == (job.tasks.stage(index) is Stage.SKIPPED), f"task {job.id}.{index}"
