"""What the scheduler makes of a worker's reports, and of its absence."""

from math import inf

from headway.core import attempts
from headway.core.dependencies import settle
from headway.core.planning.layout import MEMORY
from headway.core.planning.leases import Lease, Phase
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.messages import (
    Ended,
    Hello,
    Leaving,
    Paused,
    Profile,
    Report,
    Retire,
    Returned,
    Started,
    Stop,
)
from headway.model.units import plural

MIN_PATIENCE_SECONDS = 3.0
MAX_PATIENCE_SECONDS = 600.0
PATIENCE_PER_SECOND_RUN = 0.1
RESTART_PATIENCE_SECONDS = 60.0


def receive(world: World, identity: str, reports: list[Report]) -> None:
    touched: dict[int, Lease] = {}
    for report in reports:
        if isinstance(report, Hello):
            _greet(world, report)
        elif isinstance(report, Leaving):
            world.roster.workers[identity].leaving = True
        elif lease := _apply(world, identity, report):
            touched[lease.id] = lease
    for lease in touched.values():
        attempts.fit_to_tasks(world, lease)


def enrol(world: World, profile: Profile) -> Worker:
    worker = world.roster.workers[profile.identity] = Worker(profile)
    world.calendar.add_worker(profile.identity, profile.offer)
    return worker


def disconnect(world: World, identity: str) -> None:
    worker = world.roster.workers.get(identity)
    if worker is None or identity in world.roster.away:
        return
    if worker.leaving and not world.calendar.columns[identity].leases:
        _dismiss(world, identity)
    else:
        worker.away_since = world.now
        world.roster.away[identity] = worker


def give_up_overdue(world: World) -> None:
    """Give up the tasks of absent workers, each when the patience that it has earned runs out."""
    for identity, worker in list(world.roster.away.items()):
        _give_up(world, identity, world.now)
        if not world.calendar.columns[identity].leases and _deadline(worker, None) <= world.now:
            _dismiss(world, identity)


def next_deadline(world: World) -> float:
    deadlines = [inf]
    for identity, worker in world.roster.away.items():
        leases = world.calendar.columns[identity].leases.values()
        starts = [started for lease in leases for started in lease.tasks.values()] or [None]
        deadlines += (_deadline(worker, started) for started in starts)
    return min(deadlines)


def _deadline(worker: Worker, started: float | None) -> float:
    assert worker.away_since is not None
    ran = 0.0 if started is None else max(worker.away_since - started, 0.0)
    patience = min(MIN_PATIENCE_SECONDS + ran * PATIENCE_PER_SECOND_RUN, MAX_PATIENCE_SECONDS)
    return max(worker.away_since + patience, worker.spared_until)


def _give_up(world: World, identity: str, due_by: float) -> None:
    worker = world.roster.workers[identity]
    running: dict[int, int] = {}
    for lease in list(world.calendar.columns[identity].leases.values()):
        due = [index for index, at in lease.tasks.items() if _deadline(worker, at) <= due_by]
        if count := sum(lease.tasks[index] is not None for index in due):
            running[lease.job] = running.get(lease.job, 0) + count
        for index in due:
            attempts.lose(world, lease, index)
        if due:
            attempts.fit_to_tasks(world, lease)
    for job, count in running.items():
        text = f"Worker {worker.profile.name} was lost with {plural(count, 'task')} running"
        world.note(world.jobs[job], text)
    settle(world)


def _dismiss(world: World, identity: str) -> None:
    del world.roster.workers[identity]
    world.roster.away.pop(identity, None)
    world.calendar.remove_worker(identity)
    world.actions.changes.workers[identity] = None


def _greet(world: World, hello: Hello) -> None:
    """Make the calendar agree with what a worker says that it holds."""
    profile, roster = hello.profile, world.roster
    identity = profile.identity
    for other, absent in list(roster.away.items()):
        # A worker that starts again first ends all that its forerunner left: no need to wait.
        forerunner = (absent.profile.name, absent.profile.host) == (profile.name, profile.host)
        if forerunner and other != identity:
            _give_up(world, other, inf)
            _dismiss(world, other)
    if identity not in roster.workers:
        enrol(world, profile)
        world.actions.changes.workers[identity] = profile
    worker = roster.workers[identity]
    worker.away_since, worker.spared_until, worker.leaving = None, 0.0, hello.leaving
    roster.away.pop(identity, None)

    leases = list(world.calendar.columns[identity].leases.values())
    for ended in hello.ended:
        _apply(world, identity, ended)
    for started in hello.running:
        if not _apply(world, identity, started):
            world.send(identity, Stop(started.lease, ((started.index, started.attempt),)))
    for lease in leases:
        lease.recalling = False
        for index in [index for index, at in lease.tasks.items() if at is None]:
            attempts.give_back(world, lease, index)
    for paused in hello.paused:
        _apply(world, identity, paused)
    for lease in leases:
        attempts.fit_to_tasks(world, lease)
        if lease.tasks:
            world.grant(lease)
        if lease.cancelled:
            world.stop(lease, lease.cancelled)
    if world.shutting_down:
        retire(world, identity)


def retire(world: World, identity: str) -> None:
    world.roster.workers[identity].leaving = True
    world.send(identity, Retire())


def _apply(
    world: World, identity: str, report: Started | Ended | Returned | Paused
) -> Lease | None:
    """Act on a report and return its lease, or None if it is about something that is over."""
    lease = world.calendar.leases.get(report.lease)
    if lease is None or lease.worker != identity:
        return None
    tasks = world.jobs[lease.job].tasks
    if isinstance(report, Returned):
        lease.recalling = False
        for index, attempt in report.tickets:
            if lease.tasks.get(index, 0) is None and tasks.attempt(index) == attempt:
                attempts.give_back(world, lease, index)
    elif isinstance(report, Paused):
        _park(world, lease, report)
    elif report.index not in lease.tasks or tasks.attempt(report.index) != report.attempt:
        return None
    elif isinstance(report, Ended):
        attempts.end(world, lease, report.index, report.outcome)
    elif lease.tasks[report.index] is None:
        attempts.start(world, lease, report.index, report.at)
    return lease


def _park(world: World, lease: Lease, report: Paused) -> None:
    """Free the CPUs of a lease that has paused. It keeps the memory that it is seen to hold."""
    if lease.phase is not Phase.PAUSING:
        return
    with world.changing(lease) as column:
        lease.width = min(lease.width, len(lease.tasks))
        measured = min(report.memory, column.free_until(inf)[MEMORY])
        lease.paused_memory = max(lease.needs.memory * lease.width, measured)
        lease.phase, lease.paused_after = Phase.PAUSED, report.ran
    attempts.move_tasks(world, lease, Phase.PAUSED)
