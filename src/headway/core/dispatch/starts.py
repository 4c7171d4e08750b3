"""Starting a lease, splitting a lane, and going on with a lease that has paused."""

from collections.abc import Sequence
from itertools import islice
from math import inf

from msgspec.structs import replace

from headway.core import inputs
from headway.core.dispatch.placement import window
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
        staging=job.progress.staging,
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


def launch(
    world: World, job: Job, lease: Lease, tasks: int = 1, chosen: Sequence[int] = ()
) -> None:
    world.counters.lease += 1
    lease.id, lease.why = world.counters.lease, lease.why or _why(world, job, lease)
    if lease.nodes and any(world.is_staged(job, worker) for worker in lease.nodes):
        lease.unready = tuple(lease.nodes)
    world.add_lease(lease)
    fill(world, job, lease, tasks, chosen)
    if lease.booking and lease.course.evicted:
        world.calendar.loosened.append(world.calendar.columns[lease.worker])


def fill(world: World, job: Job, lease: Lease, tasks: int, chosen: Sequence[int] = ()) -> None:
    """Send a lease its terms, and so many of the ready tasks that suit its worker best."""
    job.waiting_since, job.awaits_data_since = world.now, inf
    attempts = job.tasks.send(tasks, chosen or _best_for(world, job, lease.worker, tasks))
    for index, _ in attempts if job.stolen else ():
        if (move := job.stolen.pop(index, None)) and move.thief == lease.worker:
            lease.moves[index] = move.story
    if job.spec.reads and attempts:
        catalog = world.catalog
        catalog.turns += 1
        for place in lease.places:
            catalog.stores[place.worker].last_turn = catalog.turns
            for index, _ in attempts if job.reads_vary else attempts[:1]:
                inputs.expect(world, job, place.worker, index)
        wanted = inputs.of_task(world, job, attempts[0][0])
        lease.staged_by = world.now + inputs.haul(world, job, lease.worker, wanted).ready_in
    world.grant(lease, attempts)


def _best_for(world: World, job: Job, worker: str, count: int) -> list[int]:
    """What it has stolen, then what it has the inputs of, and last what others have those of."""
    by_data = job.reads_vary and world.policies.placement.looks_ahead
    if not (job.stolen or by_data):
        return []

    def rank(index: int) -> tuple[bool, int]:
        wanted, holders = inputs.of_task(world, job, index), world.catalog.holders
        missing = inputs.haul(world, job, worker, wanted).missing
        return bool(missing), missing and sum(x.size for x in wanted if x.name in holders)

    others = [*islice((x for x in job.tasks.ready() if x not in job.stolen), count + window(job))]
    own = sorted(index for index, move in job.stolen.items() if move.thief == worker)
    return (own + (sorted(others, key=rank) if by_data else others))[:count]


def _why(world: World, job: Job, lease: Lease) -> str:
    column = world.calendar.columns[lease.worker]
    if lease.pledged:
        return "Room was planned for it." if job.roots else "Room was made for it, for --now."
    if lease.booking:
        return f"It ran in b{lease.booking}."
    if column.traits.is_among(job.spec.prefer):
        return f"{column.name} had room, and --prefer names it."
    if lease.lane:
        return f"It was next when the job's lane on {column.name} was filled."
    return f"{', '.join(lease.nodes.values()) or column.name} had room when its turn came."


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
            moves={index: lane.moves[index]} if index in lane.moves else {},
            measured_memory=lane.measured_memory // len(lane.tasks),
            adopts=(index, tasks.attempt(index)),
        )
        world.add_lease(lease)
        leases.append(lease)
    return leases


def resume(world: World, lease: Lease) -> bool:
    """Let a paused lease go on, if its time has come and its CPUs are really free."""
    calendar, now, due = world.calendar, world.now, lease.course.next_run
    if due > now or lease.suspended or lease.vacated or lease.going(now):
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
