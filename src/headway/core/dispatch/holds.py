"""Which of the jobs that cannot start get room held for them, and where."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from math import inf

from headway.core.alarms import Subject
from headway.core.jobs import Job
from headway.core.planning import mapper
from headway.core.planning.calendar import Column, Room
from headway.core.planning.draft import Draft, Hold
from headway.core.planning.leases import Lease
from headway.core.planning.timeline import Vector
from headway.core.world import World
from headway.model.resources import Needs

WORKERS_LOOKED_AT = 128
MAX_HOLDS_TIMES_WORKERS = 20_000


class Holds:
    """The holds of one pass. They are placed only once something could overtake them.

    Paused tasks come before them all: one that cannot tell when it will go on gathers its CPUs.
    Where the policy has several, each is kept until its job's next turn, so it can only move up.
    """

    def __init__(self, world: World, room: Room, yielding: Mapping[int, Lease]) -> None:
        self._world = world
        self._room = room
        affordable = MAX_HOLDS_TIMES_WORKERS // (min(len(room.columns), WORKERS_LOOKED_AT) + 1)
        self._most = min(world.policies.queue.holds, affordable)
        self._stuck: list[Job] = []
        self._begun = False
        self.draft = Draft(world.calendar, room.columns, world.now, yielding)
        self.placed: dict[int, Hold] = {}
        self.wanted = True
        """Whether the policy would hold room for one more job."""
        self.lasting = self._most > 1 and room is world.calendar
        self.former: dict[int, Hold] = {}
        self._may_move = world.freed
        if self.lasting:
            for id, hold in world.holds.items():
                job = world.jobs.get(id)
                if job and job in world.queues[0] and job.startable and hold.start < inf:
                    if not self.draft.restore(hold):
                        break  # One that has slipped must not lose its place to those behind it.
                    self.former[id] = hold
            self._may_move |= len(self.former) < len(world.holds)

    @property
    def head(self) -> int:
        """The job that later ones may overtake on condition of giving way to it, or 0."""
        if self._most != 1:
            return 0
        return next((id for id, hold in self.placed.items() if hold.start < inf), 0)

    def keeps(self, job: Job) -> bool:
        """Whether a job's hold stands as it is, since nothing has happened that could move it."""
        hold = self.former.get(job.id)
        if hold is None or self._may_move or hold.start <= self._world.now or job.lanes:
            return False
        self.placed[job.id] = self.former.pop(job.id)
        self.wanted = len(self.placed) < self._most
        return True

    def add(self, job: Job) -> None:
        self._stuck.append(job)

    def place(self, before: Job | None = None) -> bool:
        """Place the holds of the jobs ahead of this one, and lift its own. Says if any stand."""
        if not self._begun:
            self._begun = True
            for lease in waiting_to_go_on(self._world, self._room):
                for place in lease.places:
                    column = self._room.columns[place.worker]
                    self.draft.claim(column, Needs(place.needs.cpus), lease.course.end)
        for job in self._stuck:
            if self.wanted:
                self._lift(job)
                columns = worth_waiting_for(self._world, job, self._room)
                if len(columns) >= job.shape.fewest_workers:
                    shape = job.shape
                    self.placed[job.id] = self.draft.hold(shape, job.span, job.least_span, columns)
                    self.wanted = len(self.placed) < self._most
        self._stuck.clear()
        if before:
            self._lift(before)
        return bool(self.placed)

    def close(self) -> None:
        if self.lasting:
            self.place()
            starts = (hold.start for hold in self.placed.values() if hold.start > self._world.now)
            self._world.alarms.set(Subject.HOLDS, 0, min(starts, default=inf))
        if self._room is self._world.calendar and (self.placed or self.lasting):
            self._world.holds = self.placed | self.former

    def _lift(self, job: Job) -> None:
        if hold := self.former.pop(job.id, None):
            self.draft.release(hold)


def waiting_to_go_on(world: World, room: Room) -> list[Lease]:
    """The paused leases that lack only CPUs, and have none planned."""
    return [
        lease
        for lease in world.calendar.broken.values()
        if lease.paused
        and lease.course.next_run == inf
        and not (lease.suspended or lease.yields_to or lease.cancelled or lease.going(world.now))
        and world.calendar.rooms.get(lease.booking, world.calendar) is room
        and world.in_reach(lease)
    ]


def worth_waiting_for(world: World, job: Job, room: Room) -> list[Column]:
    """The workers where one more task of a job would fit once other jobs' running tasks end.

    Elsewhere a hold would only keep resources idle: the job gets its own slots back in any case,
    and what a user has paused may stay paused for good. Among many workers it takes a sample,
    which includes those of the job's last hold, so that the hold never moves later.
    """
    calendar, shape = world.calendar, job.shape
    staying = {id: lease for id, lease in calendar.broken.items() if lease.suspended} | job.leases
    held: dict[Column, Vector] = {}
    for lease in staying.values():
        for track in calendar.tracks(lease):
            if track.start == -inf:
                amounts = track.kept(lease.course.kept_memory) if lease.paused else track.running
                held[track.column] = held.get(track.column, 0) + amounts
    most = max(WORKERS_LOOKED_AT, 2 * shape.count)
    candidates: Iterable[Column] = room.columns.values()
    if sampled := len(room.columns) > 2 * most:
        former = world.holds.get(job.id, Hold(inf)).places
        known = (room.columns[x.worker] for x in former if x.worker in room.columns)
        candidates = chain(known, islice(room.open.values(), most // 2), candidates)
    found: dict[Column, None] = {}
    lasts_until = world.now + job.least_life
    for column in candidates:
        if not column.takes(shape) or column.traits.until < lasts_until:
            continue
        room_left = column.capacity - held.get(column, 0)
        if world.roster.workers[column.worker].ready and mapper.most_nodes(
            shape, column, room_left
        ):
            found[column] = None
            if sampled and len(found) == most:
                break
    return list(found)
