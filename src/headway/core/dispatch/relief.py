"""Giving room that has come free to the leases that were cut for want of it."""

from collections.abc import Iterable
from math import inf

from headway.core.dispatch.starts import resume
from headway.core.planning.courses import go_ahead, rechart
from headway.core.planning.leases import LATE_SECONDS, Course, Lease
from headway.core.promises.coverage import done_by
from headway.core.world import World

MAX_LEASES_RELIEVED = 2000
"""In one turn. The rest wait for the next."""


def relieve(world: World) -> None:
    calendar = world.calendar
    columns, calendar.loosened = calendar.loosened, []
    world.freed = bool(columns)
    if not calendar.broken:
        return
    cut: dict[int, Lease] = {}
    for column in dict.fromkeys(columns):
        if len(cut) < MAX_LEASES_RELIEVED:
            cut |= {id: lease for id, lease in column.leases.items() if id in calendar.broken}
        else:
            calendar.loosened.append(column)
    improve(world, cut.values())


def improve(world: World, leases: Iterable[Lease]) -> None:
    """Those that stand to lose most go first: what would be evicted, and what has run longest."""
    for lease in sorted(leases, key=lambda lease: (not lease.course.evicted, lease.origin)):
        if world.in_reach(lease) and not (lease.yields_to or lease.pausing(world.now)):
            _improve(world, lease)


def _improve(world: World, lease: Lease) -> None:
    if lease.paused and resume(world, lease):
        return
    job, old, now = world.jobs[lease.job], lease.course, world.now
    promised = done_by(job, lease, old)

    def better(course: Course) -> bool:
        if course == old or course.worse_than(old):
            return False
        # Running for longer would only delay the attempt that is planned after its eviction.
        return not job.roots or (course.completes and done_by(job, lease, course) <= promised)

    if lease.paused and old.next_run + LATE_SECONDS < now:
        rechart(world.calendar, lease, now, last_resort=True)
        world.doubted_jobs.update(job.roots)
    else:
        rechart(world.calendar, lease, now, better)
    if lease.paused:
        resume(world, lease)
    elif lease.booking and (end := lease.course.evict_by) < inf:
        # What a booking paused can wait a little longer, rather than have its work restarted.
        go_ahead(world.calendar, lease, now, world.can_wait, lambda: lease.course.evict_by > end)
