"""Which of the jobs that cannot start get room held for them, and where."""

from collections.abc import Mapping
from math import inf

from headway.core.jobs import Job
from headway.core.planning import mapper
from headway.core.planning.calendar import Column, Room
from headway.core.planning.draft import Draft, Hold
from headway.core.planning.leases import Lease
from headway.core.planning.timeline import Vector
from headway.core.world import World

MAX_HOLDS_TIMES_WORKERS = 20_000


class Holds:
    """The holds of one pass. They are placed only once something could overtake them.

    Where the policy has several, each is kept until its job's next turn, so it can only move up.
    """

    def __init__(self, world: World, room: Room, yielding: Mapping[int, Lease]) -> None:
        self._world = world
        self._room = room
        affordable = MAX_HOLDS_TIMES_WORKERS // (len(room.columns) + 1)
        self._most = min(world.policies.queue.holds, max(affordable, 2))
        self._stuck: list[Job] = []
        self.draft = Draft(world.calendar, room.columns, world.now, yielding)
        self.placed: dict[int, Hold] = {}
        self.lasting = self._most > 1 and room is world.calendar
        self.former: dict[int, Hold] = {}
        if self.lasting:
            for id, hold in world.holds.items():
                job = world.jobs.get(id)
                if job and job in world.queues[0] and job.startable and hold.start < inf:
                    if not self.draft.restore(hold):
                        break  # One that has slipped must not lose its place to those behind it.
                    self.former[id] = hold

    @property
    def head(self) -> int:
        """The job that later ones may overtake on condition of giving way to it, or 0."""
        if self._most != 1:
            return 0
        return next((id for id, hold in self.placed.items() if hold.start < inf), 0)

    def add(self, job: Job) -> None:
        if len(self.placed) < self._most:
            self._stuck.append(job)

    def place(self, before: Job | None = None) -> bool:
        """Place the holds of the jobs ahead of this one, and lift its own. Says if any stand."""
        for job in self._stuck:
            if len(self.placed) < self._most:
                self._lift(job)
                columns = worth_waiting_for(self._world, job, self._room)
                if len(columns) >= job.spec.nodes:
                    shape = job.spec.shape
                    self.placed[job.id] = self.draft.hold(shape, job.span, job.least_span, columns)
        self._stuck.clear()
        if before:
            self._lift(before)
        return bool(self.placed)

    def close(self) -> None:
        if self.lasting:
            self.place()
            self._world.holds = self.placed | self.former

    def _lift(self, job: Job) -> None:
        if hold := self.former.pop(job.id, None):
            self.draft.release(hold)


def worth_waiting_for(world: World, job: Job, room: Room) -> list[Column]:
    """The workers where one more task of a job would fit once other jobs' running tasks end.

    Elsewhere a hold would only keep resources idle: the job gets its own slots back in any case,
    and what a user has paused may stay paused for good.
    """
    calendar, shape = world.calendar, job.spec.shape
    staying = {id: lease for id, lease in calendar.broken.items() if lease.suspended} | job.leases
    held: dict[Column, Vector] = {}
    for lease in staying.values():
        for track in calendar.tracks(lease):
            if track.start == -inf:
                amounts = track.kept(lease.course.kept_memory) if lease.paused else track.running
                held[track.column] = held.get(track.column, 0) + amounts
    return [
        column
        for column in world.columns_for(shape, room)
        if column not in held or mapper.most_nodes(shape, column, column.capacity - held[column])
    ]
