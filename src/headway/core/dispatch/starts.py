"""Starting a lease, splitting a lane, and going on with a lease that has paused."""

from math import inf

from msgspec.structs import replace

from headway.core.jobs import Job
from headway.core.planning.courses import Overlay, Way, chart
from headway.core.planning.leases import LATE_SECONDS, Course, Lease
from headway.core.planning.mapper import Places
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.jobs import Preempt


def draw_up(world: World, job: Job, places: Places, origin: float, width: int = 0) -> Lease:
    """A lease that is not yet on the calendar: a lane of this width, or else for one task."""
    spec = job.spec
    lease = Lease(
        0,
        job.id,
        spec.user,
        places,
        job.time,
        spec.grace,
        job.span,
        origin,
        Course.unbroken(-inf, origin + job.span),
        job.preempt,
        job.notice,
        width=width or 1,
        lane=bool(width),
    )
    if booking := world.booking_of(job):
        lease.booking, lease.booked_until = booking.id, booking.end
    if len(places) > 1:
        lease.nodes = {place.worker: world.roster.name(place.worker) for place in places}
    return lease


def first_course(world: World, lease: Lease, overlay: Overlay | None = None) -> Course | None:
    """The course on which a lease could start now. It may be too short to be worth starting."""
    evict = lease.evictable
    if lease.preempt in (Preempt.AUTO, Preempt.RESTART):
        # In a booking, its owner would rather use the room than wait for a surer end.
        evict = lease.time is None or bool(lease.booking)
    course = chart(world.calendar, lease, world.now, evict=evict, overlay=overlay)
    return course if course and course.first_stop > world.now else None


def launch(world: World, job: Job, lease: Lease, tasks: int = 1) -> None:
    world.counters.lease += 1
    lease.id, job.waiting_since = world.counters.lease, world.now
    world.add_lease(lease)
    world.grant(lease, job.tasks.send(tasks))
    if lease.booking and lease.course.evicted:
        world.calendar.loosened.append(world.calendar.columns[lease.worker])


def split(world: World, lane: Lease) -> list[Lease]:
    """Give each running task of a lane a lease of its own, which has yet to be granted."""
    world.remove_lease(lane)
    tasks, leases = world.jobs[lane.job].tasks, []
    for index, started in lane.tasks.items():
        world.counters.lease += 1
        lease = replace(
            lane,
            id=world.counters.lease,
            course=replace(lane.course, kept_memory=0),
            width=1,
            lane=False,
            tasks={index: started},
            cancelled=lane.cancelled & {index},
            recalling=False,
            measured_memory=lane.measured_memory // len(lane.tasks),
            adopts=(index, tasks.attempt(index)),
        )
        world.add_lease(lease)
        leases.append(lease)
    return leases


def resume(world: World, lease: Lease) -> bool:
    """Let a paused lease go on, if its time has come and its CPUs are really free."""
    calendar, now, due = world.calendar, world.now, lease.course.next_run
    if due > now or lease.suspended or lease.going(now):
        return False
    origin = (due if now - due <= LATE_SECONDS else now) - lease.ran
    with calendar.trial() as trial, calendar.lifted(lease):
        if Way(calendar.tracks(lease)).runs_until(-inf) > now:
            evict, unbroken = lease.evictable, Course.unbroken(-inf, inf)
            calendar.assign(lease, paused=False, origin=origin, course=unbroken)
            if course := chart(calendar, lease, now, evict=evict):
                calendar.assign(lease, course=course)
                trial.kept = True
    if trial.kept:
        job = world.jobs[lease.job]
        lease.paused_for += now - lease.paused_at
        for index in lease.tasks:
            job.tasks.move(index, Stage.RUNNING)
        world.note(job, "Went on")
        world.grant(lease)
    return trial.kept
