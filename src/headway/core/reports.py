"""What the scheduler makes of a worker's reports, and of its absence."""

from math import inf

from headway.core import attempts, pauses
from headway.core.dependencies import settle
from headway.core.planning.courses import rechart_no_worse
from headway.core.planning.leases import Lease
from headway.core.promises import seats
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.jobs import Promise
from headway.model.messages import (
    Ended,
    Grew,
    Hello,
    Leaving,
    Paused,
    Profile,
    Report,
    Retire,
    Returned,
    Started,
    Stop,
    Ticket,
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
            _doubt_promises_on(world, identity)
        elif lease := _apply(world, identity, report):
            touched[lease.id] = lease
    for lease in touched.values():
        if lease.id in world.calendar.leases:
            attempts.fit_to_tasks(world, lease)


def enrol(world: World, profile: Profile) -> Worker:
    world.calendar.add_worker(profile.identity, profile.name, profile.offer)
    return world.roster.add(profile)


def disconnect(world: World, identity: str) -> None:
    worker = world.roster.workers.get(identity)
    if worker is None or identity in world.roster.away:
        return
    worker.away_since = world.now
    world.roster.away[identity] = worker
    _doubt_promises_on(world, identity)
    if worker.leaving and not world.calendar.columns[identity].leases:
        _write_off(world, identity)


def give_up_overdue(world: World) -> None:
    """Give up the tasks of absent workers, each when the patience that it has earned runs out."""
    for identity, worker in list(world.roster.away.items()):
        _give_up(world, identity, world.now)
        overdue = worker.lost or _deadline(worker, None) <= world.now
        if overdue and not world.calendar.columns[identity].leases:
            _write_off(world, identity)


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


def _give_up(world: World, identity: str, due_by: float) -> None:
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


def _write_off(world: World, identity: str) -> None:
    """Forget a worker, once nothing is promised on it that a successor could take over."""
    worker = world.roster.workers[identity]
    if not world.calendar.columns[identity].planned:
        world.roster.remove(identity)
        world.calendar.remove_column(identity)
        world.actions.changes.workers[identity] = None
    elif not worker.lost:
        worker.lost = True
        _doubt_promises_on(world, identity)


def _doubt_promises_on(world: World, identity: str) -> None:
    column = world.calendar.columns[identity]
    for planned in column.planned.values():
        (world.doubted_jobs if planned.job else world.doubted_bookings).add(
            planned.job or planned.booking
        )
    for lease in column.leases.values():
        world.doubted_jobs.update(world.jobs[lease.job].roots)


def _greet(world: World, hello: Hello) -> None:
    profile, roster = hello.profile, world.roster
    identity = profile.identity
    if identity not in roster.workers:
        enrol(world, profile)
        world.actions.changes.workers[identity] = profile
    worker = roster.workers[identity]
    worker.away_since, worker.spared_until = None, -inf
    worker.leaving, worker.lost = hello.leaving, False
    roster.away.pop(identity, None)
    for other, absent in list(roster.away.items()):
        # A worker that starts again first ends all that its forerunner left: no need to wait.
        if (absent.profile.name, absent.profile.host) == (profile.name, profile.host):
            _give_up(world, other, inf)
            _doubt_promises_on(world, other)
            seats.hand_over(world, other, identity)
            _write_off(world, other)
    _reconcile(world, hello)
    world.doubted_bookings.update(id for id, booking in world.bookings.items() if booking.trouble)
    world.doubted_jobs.update(
        id for id in world.pledges if world.jobs[id].progress.promise is Promise.AT_RISK
    )
    if world.shutting_down:
        retire(world, identity)


def _reconcile(world: World, hello: Hello) -> None:
    """Make the calendar agree with what a worker says that it holds."""
    identity, listed = hello.profile.identity, set()
    column = world.calendar.columns[identity]
    leases = list(column.leases.values())
    for ended in hello.ended:
        _apply(world, identity, ended)
    for started in hello.running:
        if lease := _apply(world, identity, started):
            listed.add(lease.id)
        else:
            world.send(identity, Stop(started.lease, ((started.index, started.attempt),)))
    for lease in leases:
        lease.recalling = False
        unsent: tuple[Ticket, ...] = ()
        if not lease.nodes:
            for index in [index for index, at in lease.tasks.items() if at is None]:
                attempts.give_back(world, lease, index)
        elif lease.tasks and lease.id in column.leases and lease.id not in listed:
            unsent = _catch_up(world, lease, identity)
        attempts.fit_to_tasks(world, lease)
        if lease.tasks:
            world.grant(lease, resend={identity: unsent})
        if doomed := lease.tasks if attempts.is_doomed(lease) else lease.cancelled:
            world.stop(lease, doomed)
    world.calendar.loosened.append(column)


def _catch_up(world: World, lease: Lease, identity: str) -> tuple[Ticket, ...]:
    """A node never heard of its task. Start it now if there is room, and else fail the others."""
    (index,), now = lease.tasks, world.now
    wanted = not (attempts.is_doomed(lease) or lease.cancelled or lease.course.pause_at <= now)
    if wanted and rechart_no_worse(world.calendar, lease, now, origin=now):
        world.doubted_jobs.update(world.jobs[lease.job].roots)
        return ((index, world.jobs[lease.job].tasks.attempt(index)),)
    attempts.lose_node(
        world, lease, identity, f"It did not start on {world.roster.name(identity)}."
    )
    return ()


def retire(world: World, identity: str) -> None:
    world.roster.workers[identity].leaving = True
    world.send(identity, Retire())


def _apply(
    world: World, identity: str, report: Started | Ended | Returned | Paused | Grew
) -> Lease | None:
    """Act on a report and return its lease, or None if it is about something that is over."""
    lease = _lease_of(world, identity, report)
    if lease is None:
        return None
    if isinstance(report, Ended):
        if lease.nodes:
            attempts.end_on_node(world, lease, identity, report.outcome)
        else:
            attempts.end(world, lease, report.index, report.outcome)
    elif isinstance(report, Started):
        if lease.tasks[report.index] is None:
            attempts.start(world, lease, report.index, report.at)
    elif isinstance(report, Returned):
        _take_returns(world, lease, identity, report)
    elif isinstance(report, Grew):
        pauses.note_growth(world, lease, report.memory)
    elif lease.tasks:
        attempts.fit_to_tasks(world, lease)
        pauses.hear(world, lease, identity, report)
    return lease


def _lease_of(
    world: World, identity: str, report: Started | Ended | Returned | Paused | Grew
) -> Lease | None:
    leases = world.calendar.columns[identity].leases
    lease = leases.get(report.lease)
    if not isinstance(report, Started | Ended):
        return lease
    if lease is None:  # Its lane may have been split since.
        ticket = (report.index, report.attempt)
        lease = next(
            (x for x in leases.values() if (x.job, x.adopts) == (report.job, ticket)), None
        )
    if lease is None or report.index not in lease.tasks:
        return None
    return lease if world.jobs[lease.job].tasks.attempt(report.index) == report.attempt else None


def _take_returns(world: World, lease: Lease, identity: str, report: Returned) -> None:
    lease.recalling = False
    for index, attempt in report.tickets:
        if index in lease.tasks and world.jobs[lease.job].tasks.attempt(index) == attempt:
            if lease.nodes:
                why = f"It did not start on {world.roster.name(identity)}."
                attempts.lose_node(world, lease, identity, why)
            elif lease.tasks[index] is None:
                attempts.give_back(world, lease, index)
