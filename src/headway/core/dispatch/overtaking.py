"""Tasks that start ahead of the head of the queue, on condition of being suspended for it."""

from collections.abc import Container, Iterable

from headway.core.dispatch.holds import Holds
from headway.core.dispatch.relief import improve
from headway.core.planning.courses import chart
from headway.core.planning.leases import Course, Lease
from headway.core.world import World
from headway.model.jobs import Preempt


def allowed(lease: Lease, course: Course, alone: Course) -> bool:
    """Whether a task may start on this course. `alone` is the one it would have with no holds."""
    if course.evicted and lease.preempt is not Preempt.CHECKPOINT:
        return False
    if lease.pausable and lease.places[0].gpus:
        return False  # It would keep them idle for as long as the head runs.
    return lease.time is not None or course.first_stop == alone.first_stop


def refit(world: World, holds: Holds, leases: Iterable[Lease], started: Container[int]) -> None:
    """Have each give way just when the head can start. Once that has, they are free."""
    holds.place()
    head, now, freed = holds.head, world.now, []
    for lease in leases:
        job = world.jobs.get(lease.yields_to)
        if not (head and job and job in world.queue_of(job)) or job.id in started:
            world.amend(lease, yields_to=0)
            freed.append(lease)
        elif world.in_reach(lease) and not (lease.paused or lease.pausing(now) or lease.going(now)):
            course = _around_holds(world, holds, lease)
            if (course, head) != (lease.course, lease.yields_to):
                world.amend(lease, course=course, yields_to=head)
    improve(world, [lease for lease in freed if lease.course.broken])


def _around_holds(world: World, holds: Holds, lease: Lease) -> Course:
    calendar, now, old, draft = world.calendar, world.now, lease.course, holds.draft
    draft.lift(lease)
    with calendar.lifted(lease):
        course = chart(calendar, lease, now, evict=False, overlay=draft.overlay, last_resort=True)
    assert course is not None
    draft.admit(lease, course)
    if course.evicted and lease.pausable:
        return old  # It would keep what the head needs, and may not be evicted for that.
    if course.evicted and course.end < (soonest := now + lease.notice):
        return old.cut_at(soonest) if soonest < old.end else old
    return course
