"""Starting the tasks that have rows planned for them: on time, or sooner if there is room."""

from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from headway.core import inputs
from headway.core.dispatch import lanes
from headway.core.dispatch.starts import draw_up, launch
from headway.core.jobs import Job
from headway.core.planning import mapper, rows
from headway.core.planning.calendar import Column
from headway.core.planning.courses import chart
from headway.core.planning.leases import Planned
from headway.core.planning.mapper import Places
from headway.core.planning.preemption import Exactly
from headway.core.promises.coverage import busy_slots
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.jobs import Preempt

MAX_EARLY_STARTS_TRIED = 2000
"""In one turn, without success."""


def start_planned(world: World) -> None:
    calendar, now = world.calendar, world.now
    if not (calendar.plans and calendar.open) or world.shutting_down:
        return
    jobs = [world.jobs[id] for id in calendar.plans]
    starters = [_Starter(world, job) for job in jobs if job.startable and not job.progress.paused]
    for starter in starters:
        starter.start_what_is_due()
    tries = 0
    for starter in sorted(starters, key=lambda starter: starter.deadline):
        if tries < MAX_EARLY_STARTS_TRIED and now >= (starter.job.spec.not_before or now):
            tries += starter.pull_forward()


class _Move(NamedTuple):
    """Tasks of a row, to be started now on these columns."""

    row: Planned
    columns: list[Column]
    due: bool
    origin: float
    length: float
    slots: int = 1
    rounds: int = 1

    @property
    def end(self) -> float:
        return self.origin + self.rounds * self.length


class _Starter:
    def __init__(self, world: World, job: Job) -> None:
        self._world = world
        self._calendar = world.calendar
        self.job = job

    @property
    def deadline(self) -> float:
        return min((root.spec.deadline or inf for root in self.job.roots.values()), default=-inf)

    def start_what_is_due(self) -> None:
        """A row's tasks count their time from its start, so that the next row is not delayed."""
        world = self._world
        for row in self._calendar.plan_of(self.job.id):
            if row.course.start <= world.now and self.job.startable:
                columns = [self._calendar.columns[place.worker] for place in row.places]
                suited = all(column.traits.suits(self.job.shape) for column in columns)
                if suited and world.ready(columns) == columns:
                    self._start(row, columns, due=True)

    def pull_forward(self) -> int:
        """Returns how many places were tried in vain."""
        world, job, tries = self._world, self.job, 0
        shape = job.shape
        columns = [
            column
            for column in mapper.able(world.ready(self._calendar.open.values()), shape)
            if mapper.most_nodes(shape, column, column.free_now)
        ]
        columns = inputs.nearest_first(world, job, columns)
        groups = [[column] for column in columns] if shape.count == 1 else [columns] * bool(columns)
        for group in groups:
            while job.startable and (row := self._row_to_give_up(group)):
                if not self._start(row, group, due=False):
                    tries += 1
                    break
        return tries + len(self._calendar.open) // 10

    def _row_to_give_up(self, columns: list[Column]) -> Planned | None:
        """The job's next row here, since that may be in the way. Failing that, any."""
        id = self.job.id
        here = [row for column in columns for row in column.planned.values() if row.job == id]
        if here:
            return min(here, key=lambda row: (row.course.start, row.id))
        rows = self._calendar.plans.get(id)
        return rows[max(rows)] if rows else None

    def _start(self, row: Planned, columns: list[Column], due: bool) -> bool:
        job, column = self.job, columns[0]
        # A row in slices can be followed only from its own start. Sooner, it must fit in one.
        length = job.work_left if row.course.broken and not due else row.round_seconds
        move = _Move(row, columns, due, min(row.course.start, self._world.now), length)
        if job.spec.nodes == 1:
            end = min(move.end, row.course.start) if row.id in column.planned else move.end
            slots = column.layout.slots(column.timeline.least(-inf, end), job.spec.needs)
            move = move._replace(slots=min(row.width, job.startable, slots))
        if not move.slots:
            return False
        if lanes.runs_in_lanes(job) and length == job.span:
            ready, queued = job.tasks.counts[Stage.READY], lanes.queue_length(job, move.slots)
            rounds = min(row.rounds, ready // move.slots, 1 + queued // move.slots)
            if rounds > 1 and self._make(move._replace(rounds=rounds)):
                return True
        return self._make(move)

    def _make(self, move: _Move) -> bool:
        world, calendar, job, row = self._world, self._calendar, self.job, move.row
        with calendar.trial() as trial:
            rest = rows.peel(
                calendar, row, move.slots, move.rounds, front=row.course.start < move.end
            )
            found = self._places(move)
            trial.kept = bool(found) and (move.due or self._within_max_parallel(move))
        if not trial.kept:
            return False
        if move.due and row.course.broken and job.preempt is Preempt.CHECKPOINT:
            later = replace(row.course, start=row.course.next_run, runs=row.course.runs[1:])
            calendar.restore(replace(row, course=later))
        width = move.slots if move.rounds > 1 else 0
        last_start = move.end - move.length if width else move.origin
        for places in found[:1] if width else found:
            lease = draw_up(world, job, places, last_start, width)
            course = chart(calendar, lease, world.now, evict=True, last_resort=True)
            assert course is not None
            lease.course, lease.pledged = course, True
            launch(world, job, lease, lease.width * move.rounds)
        if rest and rest.course.start > move.end and self._waits_for_nothing():
            with calendar.trial() as trial:
                trial.kept = rows.move_up(calendar, rest, move.end) and self._within_max_parallel()
        return True

    def _waits_for_nothing(self) -> bool:
        """Whether each task that its rows are for could start as soon as there is room."""
        job = self.job
        evicted = (lease.course.evicted for lease in job.leases.values())
        return not (job.tasks.counts[Stage.BLOCKED] or any(evicted))

    def _places(self, move: _Move) -> list[Places]:
        """Places for each of the tasks that would start at once, or none."""
        free = {column: column.timeline.least(-inf, move.end) for column in move.columns}
        if move.due and move.row.width == 1:
            want = Exactly(self._calendar, move.row.places)
            return [move.row.places] * all(want.parts(*room) for room in free.items())
        found: list[Places] = []
        column = move.columns[0]
        while len(found) < move.slots and (places := mapper.pack(self.job.shape, free.items())):
            found.append(places)
            if move.slots > 1:
                free[column] -= column.layout.claim(free[column], self.job.spec.needs)
        return found if len(found) == move.slots else []

    def _within_max_parallel(self, move: _Move | None = None) -> bool:
        job = self.job
        if job.spec.max_parallel is None:
            return True
        room = rows.parallel_room(self._calendar, job.id, job.spec.max_parallel, busy_slots(job))
        if move:
            room.take(self._world.now, move.end, move.slots)
        return min(room.free) >= 0
