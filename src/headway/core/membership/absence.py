"""Workers that are out of contact: how long each task is waited for, and what follows."""

from math import inf

from headway.core import attempts
from headway.core.dependencies import settle
from headway.core.membership import suspects
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.units import plural

MIN_PATIENCE_SECONDS = 3.0
MAX_PATIENCE_SECONDS = 600.0
PATIENCE_PER_SECOND_RUN = 0.1
RESTART_PATIENCE_SECONDS = 60.0


def disconnect(world: World, identity: str, *, spared: bool = False) -> None:
    """A worker is `spared` when it is the server or the engine that has failed."""
    worker = world.roster.workers.get(identity)
    if worker is None or identity in world.roster.away:
        return
    if not worker.leaving:
        suspects.count_on(world, worker)
        if spared and not worker.lost:
            worker.spared_until = world.now + RESTART_PATIENCE_SECONDS
    worker.away_since = world.now
    world.roster.away[identity] = worker
    world.doubt_promises_on(identity)
    if worker.leaving and not world.calendar.columns[identity].leases:
        write_off(world, identity)


def give_up_overdue(world: World) -> None:
    """Give up the tasks of absent workers, each when the patience that it has earned runs out."""
    for identity, worker in list(world.roster.away.items()):
        give_up(world, identity, world.now)
        overdue = worker.lost or _deadline(worker, None) <= world.now
        if overdue and not world.calendar.columns[identity].leases:
            write_off(world, identity)


def next_deadline(world: World) -> float:
    deadlines = [inf]
    for identity, worker in world.roster.away.items():
        leases = world.calendar.columns[identity].leases.values()
        starts = [started for lease in leases for started in lease.tasks.values()]
        starts += [None] * (not (starts or worker.lost))
        deadlines += (_deadline(worker, started) for started in starts)
    return min(deadlines)


def _deadline(worker: Worker, started: float | None) -> float:
    assert worker.away_since is not None
    ran = 0.0 if started is None else max(worker.away_since - started, 0.0)
    patience = min(MIN_PATIENCE_SECONDS + ran * PATIENCE_PER_SECOND_RUN, MAX_PATIENCE_SECONDS)
    return max(worker.away_since + patience, worker.spared_until)


def give_up(world: World, identity: str, due_by: float) -> None:
    worker = world.roster.workers[identity]
    running: dict[int, int] = {}
    for lease in list(world.calendar.columns[identity].leases.values()):
        due = [index for index, at in lease.tasks.items() if _deadline(worker, at) <= due_by]
        if count := sum(lease.tasks[index] is not None for index in due):
            running[lease.job] = running.get(lease.job, 0) + count
        for index in due:
            if lease.nodes:
                attempts.lose_node(
                    world, lease, identity, f"Worker {worker.profile.name} was lost."
                )
            else:
                attempts.lose(world, lease, index)
        if due:
            attempts.fit_to_tasks(world, lease)
    for job, count in running.items():
        text = f"Worker {worker.profile.name} was lost with {plural(count, 'task')} running"
        world.note(world.jobs[job], text)
    settle(world)


def write_off(world: World, identity: str) -> None:
    """Take a worker off the roster. It is remembered while something is promised on it."""
    worker = world.roster.workers[identity]
    if not worker.lost:
        worker.lost = True
        world.count_change(worker)
        world.doubt_promises_on(identity)
    if not world.calendar.columns[identity].planned:
        world.roster.remove(identity)
        world.calendar.remove_column(identity)
        world.health.forget(identity)
        world.catalog.forget(identity)
        world.actions.changes.workers[identity] = None


def write_off_joined(world: World) -> None:
    world.roster.disbanding = False
    for identity, worker in list(world.roster.away.items()):
        if worker.profile.joined:
            worker.suspects, worker.spared_until = None, -inf
            give_up(world, identity, inf)
            write_off(world, identity)
