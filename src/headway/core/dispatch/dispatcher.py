"""One pass over a queue: start what fits, in order, without delaying the jobs that hold room."""

from collections.abc import Iterator
from itertools import islice
from math import ceil, inf

from headway.core.dispatch import lanes, overtaking
from headway.core.dispatch.holds import Holds
from headway.core.dispatch.starts import draw_up, first_course, launch, split
from headway.core.jobs import Job
from headway.core.membership.suspects import must_keep_apart
from headway.core.planning import mapper
from headway.core.planning.calendar import Column
from headway.core.planning.courses import shortest_slice
from headway.core.planning.layout import FIELD
from headway.core.planning.leases import Course, Lease, Place
from headway.core.planning.mapper import Places
from headway.core.planning.timeline import Vector
from headway.core.tasks import Stage
from headway.core.world import World

MAX_EFFORT = 20_000
"""A pass ends once it has looked in vain at so many jobs, or at so many workers for them."""

HOSTS_RANKED = 32
"""The host policy chooses among so many workers at a time."""


class Pass:
    """`booking` says whose queue and room, or 0 for the main ones."""

    def __init__(self, world: World, booking: int = 0) -> None:
        self._world = world
        self._room = world.calendar.rooms[booking] if booking else world.calendar
        self._queue = world.queues[booking]
        self._untended = {id: lane for id, lane in world.lanes.items() if lane.booking == booking}
        self._yielders = [x for x in world.yielders.values() if x.booking == booking]
        self._yielding = self._untended | {lease.id: lease for lease in self._yielders}
        self._holds = Holds(world, self._room, self._yielding)
        self._draft = self._holds.draft
        self._started: set[int] = set()
        self._stuck: dict[object, list[tuple[int, float]]] = {}
        self._effort = 0

    def run(self) -> None:
        world, room, holds = self._world, self._room, self._holds
        backfills = world.policies.queue.backfills
        for job in self._queue.in_order(world.now):
            if not (room.open or self._yielding or holds.lasting) or self._effort > MAX_EFFORT:
                break
            if holds.former and holds.keeps(job):
                continue
            if job.lanes:
                for lane in list(job.lanes.values()):
                    self._tend(job, lane)
            had_room = job.cpus <= room.free_cpus and self._fill_unless_hopeless(job)
            self._effort += 1
            if holds.wanted and not had_room and job.startable:
                holds.add(job)
            if not backfills and holds.place():
                break
        for lane in self._untended.values():
            self._drain(lane)
        if self._yielders:
            overtaking.refit(world, holds, self._yielders, self._started)
        holds.close()

    def _tend(self, job: Job, lane: Lease) -> None:
        """Widen and refill a lane if it may carry on, and recall its queue if it may not."""
        world, spec = self._world, job.spec
        self._holds.place(job)
        column = self._room.columns[lane.worker]
        current = (lane.places[0].needs, lane.time) == (spec.needs, spec.time)
        if not (current and job.spare_width >= 0 and lanes.runs_in_lanes(job)):
            return
        if not column.takes(job.shape):
            return
        if lane.recalling or world.now >= lane.origin or not world.in_reach(lane):
            return
        if lane.pausing(world.now) or lane.going(world.now):
            return
        most = min(lane.width + job.spare_width, len(lane.tasks) + job.tasks.counts[Stage.READY])
        with world.calendar.lifted(lane):
            fresh = self._lane(job, column, lane.width, most, lane.course)
        if fresh is None:
            return
        wanted = self._refill(job, fresh.width, len(lane.tasks))
        if wanted or fresh.width > lane.width:
            world.amend(lane, width=fresh.width, origin=fresh.origin, course=fresh.course)
            world.grant(lane, job.tasks.send(wanted))
            job.waiting_since = world.now
        elif not self._fits_holds(lane):
            return
        del self._untended[lane.id], self._yielding[lane.id]
        self._draft.admit(lane, lane.course)

    def _drain(self, lane: Lease) -> None:
        """Recall a lane's queue. If its tasks have turned out long, each gets its own lease."""
        world = self._world
        if world.in_reach(lane):
            world.recall(lane)
            if world.now >= lane.origin and not lane.recalling:
                del self._yielding[lane.id]
                for lease in split(world, lane):
                    world.grant(lease)

    def _lane(
        self, job: Job, column: Column, least: int, most: int, old: Course | None = None
    ) -> Lease | None:
        """The widest lane that could be filled now, even if a promise would cut it."""
        world, needs = self._world, job.spec.needs
        origin = world.now + lanes.START_WINDOW_SECONDS
        ends = [origin + job.span, *([world.now + shortest_slice(0)] * job.may_be_cut)]
        widths = [column.layout.slots(self._draft.free_until(column, end), needs) for end in ends]
        for width in dict.fromkeys(min(width, most) for width in reversed(widths)):
            if width >= least:
                lane = draw_up(world, job, (Place(column.worker, needs),), origin, width)
                if self._chart(lane, may_yield=False) and not (old and _cuts(lane.course, old)):
                    return lane
        return None

    def _fill_unless_hopeless(self, job: Job) -> bool:
        """A job fares no better than a smaller one of its kind, unless room is held for it."""
        shape, span = job.shape, job.span
        where = (shape.on, shape.stacks, shape.folders, shape.portable, shape.account.name)
        kind = (shape.nodes[0][0], shape.nodes[1:], where, job.notice, job.preempt)
        stuck, count = self._stuck.setdefault((kind, span < inf), []), shape.nodes[0][1]
        hopeless = any(nodes <= count and seconds <= span for nodes, seconds in stuck)
        if not job.startable or (hopeless and job.id not in self._holds.former):
            return False
        had_room = self._fill(job)
        if job.startable and not (had_room or job.progress.marks):
            stuck.append((count, span))
        return had_room

    def _fill(self, job: Job) -> bool:
        """Start a job wherever it can run unbroken, and then in gaps.

        Says whether it had room that it could not take, which no hold would mend.
        """
        now, shape = self._world.now, job.shape
        if lanes.runs_in_lanes(job):
            for column, _ in self._hosts(job, now):
                wanted = job.startable and column.worker not in job.lanes
                if wanted and (lane := self._lane(job, column, 1, job.startable)):
                    self._launch(job, lane, self._refill(job, lane.width, 0))
        had_room = False
        for end in (now + job.span, now + shortest_slice(0))[: 1 + job.may_be_cut]:
            for places in self._placements(job, end) if job.startable else ():
                lease = draw_up(self._world, job, places, now)
                whole = end == now + job.span
                if (whole and not lease.booking) or self._chart(lease, may_yield=True):
                    self._launch(job, lease, 1)
                else:
                    had_room |= whole
                if not job.startable or (shape.count > 1 and not lease.id):
                    break
        return had_room

    def _hosts(self, job: Job, end: float) -> Iterator[tuple[Column, Vector]]:
        """Where a node fits from now until `end`, best first, and what is free there."""
        world, shape = self._world, job.shape
        self._effort += len(self._room.open)
        candidates = list(self._room.open.values())
        if len(candidates) > HOSTS_RANKED and (shape.prefer or world.roster.ranked):
            candidates.sort(
                key=lambda column: (column.traits.liking(shape), -column.traits.priority)
            )
        columns = (
            column
            for column in candidates
            if mapper.most_nodes(shape, column, column.free_now)
            and column.takes(shape)
            and world.roster.workers[column.worker].ready
        )
        while batch := list(islice(columns, max(HOSTS_RANKED, shape.count))):
            self._holds.place(job)
            rooms = [(column, self._draft.free_until(column, end)) for column in batch]
            rooms = [room for room in rooms if room[1] & FIELD]
            yield from mapper.ranked(world.policies.host, shape, world.now, rooms)

    def _placements(self, job: Job, end: float) -> Iterator[Places]:
        """Places for one task after another. It leaves a worker once nothing starts there."""
        world, shape, needs = self._world, job.shape, job.spec.needs
        if shape.count > 1:
            while places := mapper.pack(
                shape, (x for x in self._hosts(job, end) if not must_keep_apart(world, job, x[0]))
            ):
                yield places
            return
        for column, free in self._hosts(job, end):
            while column.layout.slots(free, needs) and not must_keep_apart(world, job, column):
                gpus: tuple[str, ...] = ()
                if needs.gpus:
                    lasting = column.layout.longest_free_gpus(column.timeline, free, end)
                    gpus = lasting[: needs.gpus]
                version = column.version
                yield (Place(column.worker, needs, gpus),)
                if column.version == version:
                    break
                free = self._draft.free_until(column, end)

    def _chart(self, lease: Lease, may_yield: bool) -> bool:
        """Give a new lease a course that is worth starting and leaves the holds whole."""
        world = self._world
        self._effort += 5
        course = alone = first_course(world, lease)
        if alone is None:
            return False
        if any(self._draft.overlay(self._room.columns[place.worker]) for place in lease.places):
            course = first_course(world, lease, self._draft.overlay)
        if course != alone:
            lease.yields_to = self._holds.head if may_yield else 0
            course = first_course(world, lease, self._draft.overlay) if lease.yields_to else None
            if course is None or not overtaking.allowed(lease, course, alone):
                return False
        assert course is not None
        lease.course = course
        cost = lease.notice + world.jobs[lease.job].restore
        ends = ((course.pause_at, shortest_slice(0)), (course.evict_by, shortest_slice(cost)))
        return all(end - world.now >= least for end, least in ends)

    def _fits_holds(self, lease: Lease) -> bool:
        overlay = self._draft.overlay(column := self._room.columns[lease.worker])
        held = column.held_by(lease)
        runs = lease.course.runs
        return overlay is None or all(overlay.until(start, held) >= end for start, end in runs)

    def _launch(self, job: Job, lease: Lease, tasks: int) -> None:
        launch(self._world, job, lease, tasks)
        self._draft.admit(lease, lease.course)
        self._started.add(job.id)
        self._effort = 0

    def _refill(self, job: Job, width: int, held: int) -> int:
        """How many tasks to send to a lane: none until it is half empty, and never a hoard."""
        length = lanes.queue_length(job, width)
        if held > width + length // 2:
            return 0
        ready = job.tasks.counts[Stage.READY]
        share = ceil(ready / len(self._room.columns))
        return min(width + length - held, max(share, width - held), ready)


def _cuts(course: Course, old: Course) -> bool:
    """Whether a course would end running tasks that the old one let be."""
    return course.evicted and course.worse_than(old)
