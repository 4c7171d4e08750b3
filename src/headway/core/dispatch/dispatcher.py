"""One pass over a queue: start what fits, in order, without delaying the jobs that hold room."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from math import ceil, inf

from headway.core import inputs
from headway.core.dispatch import lanes, overtaking
from headway.core.dispatch.holds import Holds
from headway.core.dispatch.placement import Placer
from headway.core.dispatch.starts import draw_up, fill, first_course, launch, split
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
        self._placer = Placer(world, self._room)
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
        most = min(lane.width + job.spare_width, len(lane.tasks) + job.ready_for(lane.worker))
        with world.calendar.lifted(lane):
            fresh = self._lane(job, column, lane.width, most, lane.course)
        if fresh is None:
            return
        wanted = self._refill(job, fresh, len(lane.tasks))
        if wanted or fresh.width > lane.width:
            world.amend(lane, width=fresh.width, origin=fresh.origin, course=fresh.course)
            fill(world, job, lane, wanted)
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
        folders = (shape.folders, shape.portable, shape.checkpoints)
        where = (shape.on, shape.stacks, folders, shape.account.name, shape.user)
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
        now = self._world.now
        if lanes.runs_in_lanes(job):
            for column, _ in self._hosts(job, now):
                most = column.worker not in job.lanes and min(
                    job.startable, job.ready_for(column.worker)
                )
                if most > 0 and (lane := self._lane(job, column, 1, most)):
                    self._launch(job, lane, self._refill(job, lane, 0))
        had_room = False
        for end in (now + job.span, now + shortest_slice(0))[: 1 + job.may_be_cut]:
            for lease, chosen in self._leases(job, end) if job.startable else ():
                whole = end == now + job.span
                if (whole and not lease.booking) or self._chart(lease, may_yield=True):
                    self._launch(job, lease, 1, chosen)
                else:
                    had_room |= whole
                if not job.startable or (job.shape.count > 1 and not lease.id):
                    break
        return had_room or job.id in self._world.awaiting_data

    def _hosts(self, job: Job, end: float) -> Iterator[tuple[Column, Vector]]:
        """Where a node fits from now until `end`, best first, and what is free there."""
        world, shape = self._world, job.shape
        self._effort += len(self._room.open)
        candidates = list(self._room.open.values())
        if len(candidates) > HOSTS_RANKED and (
            shape.prefer or world.roster.ranked or job.spec.reads
        ):
            near = self._placer.holders(job) if job.spec.reads else set()
            candidates.sort(
                key=lambda x: (x.traits.liking(shape), x.worker not in near, -x.traits.priority)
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

    def _leases(self, job: Job, end: float) -> Iterator[tuple[Lease, Sequence[int]]]:
        """A lease for one task after another, with the task if that matters.

        It leaves a worker once nothing starts there.
        """
        world, now = self._world, self._world.now
        hosts = (column for column, _ in self._hosts(job, end))
        if job.shape.count > 1:
            while places := self._across_nodes(job, end):
                yield draw_up(world, job, places, now), ()
        elif job.spec.reads and not job.progress.marks:
            while job.startable and (batch := [*islice(hosts, HOSTS_RANKED)]):
                free = [column for column in batch if self._place(job, column, end)]
                fits = partial(self._place, job, end=end)
                for index, column, why in self._placer.choices(job, free, fits):
                    lease = draw_up(world, job, self._place(job, column, end), now)
                    lease.why = why
                    yield lease, [index]
        else:
            for column in hosts:
                while places := self._place(job, column, end):
                    version = column.version
                    yield (
                        draw_up(world, job, places, now),
                        [job.tasks.next_ready()] * bool(job.progress.marks),
                    )
                    if column.version == version:
                        break

    def _across_nodes(self, job: Job, end: float) -> Places | None:
        world = self._world
        hosts = (x for x in self._hosts(job, end) if not must_keep_apart(world, job, x[0]))
        if job.spec.reads:
            free = dict(hosts)
            hosts = ((column, free[column]) for column in inputs.nearest_first(world, job, [*free]))
        return mapper.pack(job.shape, hosts)

    def _place(self, job: Job, column: Column, end: float) -> Places:
        """For one task of one node, or nowhere."""
        needs, free = job.spec.needs, self._draft.free_until(column, end)
        if not column.layout.slots(free, needs) or must_keep_apart(self._world, job, column):
            return ()
        gpus = column.layout.longest_free_gpus(column.timeline, free, end) if needs.gpus else ()
        return (Place(column.worker, needs, gpus[: needs.gpus]),)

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

    def _launch(self, job: Job, lease: Lease, tasks: int, chosen: Sequence[int] = ()) -> None:
        launch(self._world, job, lease, tasks, chosen)
        self._draft.admit(lease, lease.course)
        self._started.add(job.id)
        self._effort = 0

    def _refill(self, job: Job, lane: Lease, held: int) -> int:
        """How many tasks to send to a lane: what it stole, or enough once it is half empty."""
        width, length = lane.width, lanes.queue_length(job, lane.width)
        ready = job.tasks.counts[Stage.READY] - len(job.stolen)
        stolen = job.ready_for(lane.worker) - ready
        if (held := held + stolen) > width + length // 2:
            return stolen
        share = ceil(ready / len(self._room.columns))
        return stolen + min(width + length - held, max(share, width - held), ready)


def _cuts(course: Course, old: Course) -> bool:
    """Whether a course would end running tasks that the old one let be."""
    return course.evicted and course.worse_than(old)
