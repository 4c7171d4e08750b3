"""Leases that have paused, and the memory that they keep meanwhile."""

from headway.core.dispatch.starts import split
from headway.core.planning.courses import rechart
from headway.core.planning.leases import LATE_SECONDS, Lease
from headway.core.planning.timeline import on_grid
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.messages import Paused


def hear(world: World, lease: Lease, worker: str, report: Paused) -> None:
    """Free a lease's CPUs once all its workers have stopped it under its latest terms."""
    if lease.paused or report.revision != lease.revision or lease.going(world.now):
        return
    lease.stopped_nodes += (worker,)
    lease.measured_memory = max(report.memory, lease.measured_memory * bool(lease.nodes))
    if any(place.worker not in lease.stopped_nodes for place in lease.places):
        return
    job = world.jobs[lease.job]
    if not lease.suspended:
        world.tally["pause"] += len(lease.tasks)
        world.note(job, f"Paused{for_whom(world, lease, lease.course.first_stop)}")
    # The worker's clock and the plan differ by the time that messages take, and the plan stands.
    planned, ran = lease.course.first_stop - lease.origin, on_grid(report.ran) + lease.staging
    ran = max(ran, planned) if ran >= planned - LATE_SECONDS else ran
    for piece in split(world, lease) if lease.lane else [lease]:
        _park(world, piece, ran)
        job.tasks.move(next(iter(piece.tasks)), Stage.PAUSED)
        if piece is not lease:
            world.grant(piece)
    world.doubted_jobs.update(job.roots)


def note_growth(world: World, lease: Lease, memory: int) -> None:
    """A lease that is to pause must keep more. If it cannot, its course stands."""
    lease.measured_memory = max(memory, lease.measured_memory)
    world.save(lease)
    if lease.course.broken and not (lease.yields_to or world.jobs[lease.job].roots):
        rechart(world.calendar, lease, world.now)


def for_whom(world: World, lease: Lease, time: float) -> str:
    """The end of a sentence that says to what a lease gave way at this time, if that is known."""
    for place in lease.places:
        column = world.calendar.columns[place.worker]
        if column.traits.until <= time:
            return f" as the lifetime of {column.name} ends"
        for entry in column.planned_at(time):
            return f" for b{entry.booking}" if entry.booking else f" for job {entry.job}"
    return f" for job {lease.yields_to}, which it had overtaken" if lease.yields_to else ""


def _park(world: World, lease: Lease, ran: float) -> None:
    """Rather than lose its work, a lease that is larger than was planned keeps only what was."""
    calendar, now, old = world.calendar, world.now, lease.course
    if not rechart(
        calendar, lease, now, lambda new: new.evict_by >= old.evict_by, paused=True, ran=ran
    ):
        fields = {"paused": True, "ran": ran, "measured_memory": old.kept_memory}
        rechart(calendar, lease, now, lambda _: True, last_resort=True, **fields)
    lease.paused_at = now
    world.save(lease)
