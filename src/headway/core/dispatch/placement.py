"""Placing tasks by their data: which ready task goes to which free worker, or waits for a busy one.

A task waits only on the strength of run times that have been learned or stated, and a job waits for
no longer than the move would have taken. So a wrong guess costs at most twice the better choice.
"""

from collections.abc import Callable, Iterator
from heapq import heapreplace
from itertools import islice
from math import inf
from typing import NamedTuple

from headway.core import inputs
from headway.core.catalog import Haul, Wanted
from headway.core.jobs import Job
from headway.core.planning.calendar import Column, Room
from headway.core.planning.layout import FIELD
from headway.core.planning.leases import Lease
from headway.core.planning.policies import Option
from headway.core.world import World
from headway.model.resources import Needs
from headway.model.units import format_duration, format_size

MIN_WINDOW = 32
MAX_WINDOW = 256
"""So many of a job's ready tasks are looked at together."""

MAX_HOLDERS = 8
WORTH_WAITING_SECONDS = 0.05


class Choice(NamedTuple):
    task: int
    column: Column
    why: str


def window(job: Job) -> int:
    return min(max(MIN_WINDOW, 2 * job.width), MAX_WINDOW)


class Placer:
    """For one pass. A task that waits for a worker is pencilled in there, ahead of later ones."""

    def __init__(self, world: World, room: Room) -> None:
        self._world = world
        self._room = room
        self._policy = world.policies.placement
        self._slots: dict[tuple[str, Needs], list[float]] = {}
        self._waiting: dict[int, set[int]] = {}

    def holders(self, job: Job) -> set[str]:
        """The workers that have any of what the job's next tasks read."""
        world, found = self._world, set[str]()
        for index in islice(job.tasks.ready(), window(job) if job.reads_vary else 1):
            for wanted in inputs.of_task(world, job, index):
                found.update(world.catalog.holders.get(wanted.name, ()))
        return found

    def choices(
        self, job: Job, free: list[Column], fits: Callable[[Column], object]
    ) -> Iterator[Choice]:
        """The caller starts each if it can. A worker on which it could not is passed over."""
        world, waiting = self._world, self._waiting.setdefault(job.id, set())
        while free and (tasks := self._next_tasks(job, free, waiting)):
            for index in tasks:
                if not (free and job.startable):
                    return
                wanted = inputs.of_task(world, job, index)
                hauls = {column: inputs.haul(world, job, column.worker, wanted) for column in free}
                column = min(free, key=lambda x, hauls=hauls: self._rank(job, x, hauls[x]))  # type: ignore[misc]
                if len(waiting) < MAX_WINDOW and self._waits(job, wanted, column, hauls[column]):
                    waiting.add(index)
                    continue
                version = column.version
                yield Choice(index, column, self._why(job, column, wanted, hauls[column]))
                if column.version == version or not fits(column):
                    free.remove(column)

    def _next_tasks(self, job: Job, free: list[Column], waiting: set[int]) -> list[int]:
        """Those first that some free worker has most of."""
        ready = (index for index in job.tasks.ready() if index not in waiting)
        if not (job.reads_vary and self._policy.looks_ahead):
            return [*islice(ready, 1)]
        world, tasks = self._world, [*islice(ready, window(job))]

        def held(index: int) -> int:
            wanted = inputs.of_task(world, job, index)
            least = min(inputs.haul(world, job, column.worker, wanted).missing for column in free)
            return sum(each.size for each in wanted) - least

        return sorted(tasks, key=held, reverse=True)[: len(free)]

    def _rank(self, job: Job, column: Column, haul: Haul, wait: float = 0.0) -> tuple[object, ...]:
        cpus, store = column.capacity & FIELD, self._world.catalog.stores[column.worker]
        option = Option(*haul, wait, 1 - column.free_cpus / cpus, store.last_turn)
        return column.traits.liking(job.shape), self._policy.key(option), -column.traits.priority

    def _waits(self, job: Job, wanted: list[Wanted], free: Column, haul: Haul) -> bool:
        """Whether a task would end sooner on a busy worker than on the best that is free."""
        world, now = self._world, self._world.now
        if not self._policy.looks_ahead or haul.ready_in < WORTH_WAITING_SECONDS or job.urgent:
            return False
        if now >= min(job.awaits_data_since, now) + haul.ready_in:
            return False
        options = []
        for column, there in self._nearer(job, wanted, haul):
            if (slots := self._slots_on(job, column)) and slots[0] < inf:
                options.append((self._rank(job, column, there, slots[0] - now), column, there))
        if not options or (best := min(options, key=lambda x: x[0]))[0] >= self._rank(
            job, free, haul
        ):
            return False
        _, column, there = best
        slots = self._slots_on(job, column)
        heapreplace(slots, slots[0] + there.moving + self._length(job))
        job.awaits_data_since = min(job.awaits_data_since, now)
        reason = (
            f"It waits for room on {column.name}, which is nearer to its inputs. "
            f"Moving them to {free.name} would take about {format_duration(haul.ready_in)}."
        )
        look_again = now + max(haul.ready_in / 4, WORTH_WAITING_SECONDS)
        world.awaiting_data.setdefault(job.id, (look_again, reason))
        return True

    def _nearer(self, job: Job, wanted: list[Wanted], haul: Haul) -> list[tuple[Column, Haul]]:
        world = self._world
        hauls = (
            (column, inputs.haul(world, job, column.worker, wanted))
            for column in self._room.columns.values()
            if column.takes(job.shape) and world.roster.workers[column.worker].ready
        )
        return [*islice((x for x in hauls if x[1].missing < haul.missing), MAX_HOLDERS)]

    def _slots_on(self, job: Job, column: Column) -> list[float]:
        """When each task of a job could start on a worker that is full, as a heap."""
        needs = job.spec.needs
        if (slots := self._slots.get((column.worker, needs))) is None:
            free, slots = column.free_now, []
            if column.layout.slots(free, needs):
                return slots  # Its room is kept for something else.
            running = (x for x in column.leases.values() if not x.paused)
            mine = (x for x in running if bool(x.booking) == column.booked)
            for end, _, lease in sorted((self._end_of(x), x.id, x) for x in mine):
                free += column.held_by(lease)
                slots += [end] * (column.layout.slots(free, needs) - len(slots))
            self._slots[column.worker, needs] = slots
        return slots

    def _end_of(self, lease: Lease) -> float:
        """A task that is overdue is expected to need as long again as it is overdue."""
        now, job = self._world.now, self._world.jobs[lease.job]
        starts = [at for at in lease.tasks.values() if at is not None]
        end = min(starts, default=max(lease.staged_by, now))
        end += self._length(job) * len(lease.tasks) / lease.width
        return min(now + abs(end - now), max(lease.course.end, now))

    def _length(self, job: Job) -> float:
        learned = inputs.run_time(self._world, job)
        return (job.spec.time or inf) if learned is None else learned

    def _why(self, job: Job, column: Column, wanted: list[Wanted], haul: Haul) -> str:
        size = sum(each.size for each in wanted)
        if not inputs.to_fetch(self._world, job, column.worker, wanted):
            return f"{column.name} shares the folder with its inputs."
        if not haul.missing:
            verb = "was already fetching" if haul.ready_in else "had"
            return f"{column.name} {verb} its inputs ({format_size(size)})."
        moved = f"{format_size(haul.missing)} of its {format_size(size)} of inputs to fetch"
        return f"{column.name} {self._policy.phrase}, with {moved}."
