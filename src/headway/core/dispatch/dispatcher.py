"""One pass over the queue: start what fits, in order, without delaying the head."""

from math import ceil

from headway.core import attempts
from headway.core.dispatch import lanes
from headway.core.jobs import Job
from headway.core.planning.calendar import Column
from headway.core.planning.draft import Draft
from headway.core.planning.leases import Lease, Phase
from headway.core.planning.timeline import Vector
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.resources import Needs

MAX_SHAPES_TRIED = 1000
"""A pass ends once this many different shapes of job have found no room."""


class Pass:
    def __init__(self, world: World) -> None:
        self._world = world
        self._untended = dict(world.lanes)
        self._draft = Draft(world.now, self._untended)
        self._stuck: list[Job] = []
        self._head_is_held = False

    def run(self) -> None:
        world = self._world
        if world.shutting_down:
            return
        # Paused tasks go first: they keep memory and GPUs that the head may be waiting for.
        for lease in resumable(world):
            self._resume(lease)
        stuck_shapes: set[tuple[Needs, float]] = set()
        for job in world.queue.in_order():
            if not (world.calendar.open or self._untended) or len(stuck_shapes) > MAX_SHAPES_TRIED:
                break
            for lane in list(job.lanes.values()):
                self._tend(job, lane)
            shape = (job.spec.needs, job.span)
            if shape not in stuck_shapes:
                self._fill(job)
            if job.startable:
                stuck_shapes.add(shape)
                self._stuck.append(job)
        for lane in self._untended.values():
            world.recall(lane)

    def _resume(self, lease: Lease) -> None:
        world = self._world
        column = world.calendar.columns[lease.worker]
        cpus = Needs(cpus=lease.needs.cpus * lease.width)
        span = lease.span - lease.paused_after
        if not column.layout.slots(self._draft.free_until(column, world.now + span), cpus):
            self._draft.hold(cpus, span, [column])
            return
        self._draft.lift(column, lease)
        with world.changing(lease):
            lease.phase, lease.origin = Phase.ACTIVE, world.now - lease.paused_after
        self._draft.admit(column, lease)
        attempts.move_tasks(world, lease, Phase.ACTIVE)
        world.grant(lease)

    def _tend(self, job: Job, lane: Lease) -> None:
        """Widen and refill a lane if it may carry on, and recall its queue if it may not."""
        world = self._world
        self._hold_head()
        del self._untended[lane.id]
        if lane.recalling or not world.roster.workers[lane.worker].ready:
            return
        outdated = (lane.needs, lane.time) != (job.spec.needs, job.spec.time)
        if outdated or job.spare_width < 0 or not lanes.runs_in_lanes(job):
            world.recall(lane)
            return
        old_width, origin = lane.width, world.now + lanes.START_WINDOW_SECONDS
        widest = min(old_width + job.spare_width, len(lane.tasks) + job.tasks.counts[Stage.READY])
        wanted = 0
        with world.changing(lane) as column:
            room = self._slots(column, job, origin)
            if room >= old_width:
                lane.width = min(room, widest)
                wanted = self._refill(job, lane.width, len(lane.tasks))
                if wanted or lane.width > old_width:
                    lane.origin = origin
        if room < old_width:
            world.recall(lane)
            return
        self._draft.admit(column, lane)
        if wanted or lane.width > old_width:
            world.grant(lane, job.tasks.send(wanted))

    def _fill(self, job: Job) -> None:
        """Give a job new leases wherever there is room for them."""
        world, needs = self._world, job.spec.needs
        for column in list(world.calendar.open.values()):
            if not job.startable:
                return
            if not column.layout.slots(column.free_now, needs):
                continue
            if not world.roster.workers[column.worker].ready:
                continue
            self._hold_head()
            if lanes.runs_in_lanes(job) and column.worker not in job.lanes:
                origin = world.now + lanes.START_WINDOW_SECONDS
                if width := min(self._slots(column, job, origin), job.startable):
                    self._open(job, column, origin, self._refill(job, width, 0), width=width)
            for _ in range(min(self._slots(column, job, world.now), job.startable)):
                self._open(job, column, world.now, 1)

    def _open(self, job: Job, column: Column, origin: float, tasks: int, width: int = 0) -> None:
        """Open a lane of this width, or, without one, a lease for a single task."""
        world, spec = self._world, job.spec
        world.counters.lease += 1
        lease = Lease(
            world.counters.lease, job.id, column.worker, spec.needs, spec.time, spec.grace, origin
        )
        if width:
            lease.lane, lease.width = True, width
        elif spec.needs.gpus:
            lease.gpus = column.layout.pick_gpus(self._free(column, job, origin), spec.needs.gpus)
        world.add_lease(lease)
        self._draft.admit(column, lease)
        world.grant(lease, job.tasks.send(tasks))

    def _refill(self, job: Job, width: int, held: int) -> int:
        """How many tasks to send to a lane: none until it is half empty, and never a hoard."""
        length = lanes.queue_length(job, width)
        if held > width + length // 2:
            return 0
        ready = job.tasks.counts[Stage.READY]
        share = ceil(ready / len(self._world.roster.workers))
        return min(width + length - held, max(share, width - held), ready)

    def _free(self, column: Column, job: Job, origin: float) -> Vector:
        return self._draft.free_until(column, origin + job.span)

    def _slots(self, column: Column, job: Job, origin: float) -> int:
        return column.layout.slots(self._free(column, job, origin), job.spec.needs)

    def _hold_head(self) -> None:
        """Hold room for the first job that is stuck. Called only when it could be overtaken."""
        if not self._head_is_held:
            self._head_is_held = any(
                self._draft.hold(job.spec.needs, job.span, worth_waiting_for(self._world, job))
                for job in self._stuck
            )
        self._stuck.clear()


def resumable(world: World) -> list[Lease]:
    """The paused leases that lack only CPUs to go on."""
    return [
        lease
        for lease in world.paused.values()
        if not world.jobs[lease.job].progress.paused
        and world.roster.workers[lease.worker].ready
        and len(lease.cancelled) < len(lease.tasks)
    ]


def worth_waiting_for(world: World, job: Job) -> list[Column]:
    """The workers where one more task of a job would fit once other jobs' running tasks end.

    Elsewhere a hold would only keep resources idle: the job gets its own slots back in any case,
    and what a user has paused may stay paused for good.
    """
    columns = []
    for column in world.calendar.columns.values():
        room = column.layout.capacity
        for lease in column.leases.values():
            if lease.job == job.id or world.jobs[lease.job].progress.paused:
                room = tuple(a - b for a, b in zip(room, column.held_by(lease), strict=True))
        if column.layout.slots(room, job.spec.needs) and world.roster.workers[column.worker].ready:
            columns.append(column)
    return columns
