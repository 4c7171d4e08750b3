"""What the scheduler makes of a worker's reports."""

from headway.core import attempts, inputs, pauses
from headway.core.dispatch import stealing
from headway.core.membership import dismissal, joining, suitability
from headway.core.planning.courses import rechart_no_worse
from headway.core.planning.leases import Lease
from headway.core.world import World
from headway.model.messages import (
    AttemptId,
    Ended,
    Hello,
    InventoryUpdate,
    LeaseReport,
    Leaving,
    MemoryGrew,
    Occupied,
    Ready,
    Report,
    Returned,
    Started,
    Stop,
    Vacated,
)


def receive(world: World, identity: str, reports: list[Report]) -> None:
    touched: dict[int, Lease] = {}
    for report in reports:
        if isinstance(report, Hello):
            if joining.admit(world, report):
                _reconcile(world, report)
        elif identity not in world.roster.workers:
            return  # It was refused or replaced, and has been told to go.
        elif isinstance(report, Occupied):
            suitability.note_occupied(world, world.roster.workers[identity], report.gpus)
        elif isinstance(report, InventoryUpdate):
            world.catalog.hear(identity, report)
        elif isinstance(report, Leaving):
            joining.note_leaving(world, world.roster.workers[identity])
        elif lease := _apply(world, identity, report):
            touched[lease.id] = lease
    for lease in touched.values():
        if lease.id in world.calendar.leases:
            attempts.fit_to_tasks(world, lease)


def _reconcile(world: World, hello: Hello) -> None:
    """Make the calendar agree with what a worker says that it holds."""
    identity, listed = hello.profile.identity, set()
    column = world.calendar.columns[identity]
    leases = list(column.leases.values())
    world.catalog.reset(identity, hello.profile.locality).bytes_fetched = hello.bytes_fetched
    world.catalog.hear(identity, InventoryUpdate(hello.inventory))
    for ended in hello.ended:
        _apply(world, identity, ended)
    for started in hello.running:
        if lease := _apply(world, identity, started):
            listed.add(lease.id)
        else:
            world.send(identity, Stop(started.lease, ((started.index, started.attempt),)))
    for lease in leases:
        lease.recalling = False
        unsent: tuple[AttemptId, ...] = ()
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
    if world.shutting_down:
        dismissal.wind_down(world, world.roster.workers[identity])


def _catch_up(world: World, lease: Lease, identity: str) -> tuple[AttemptId, ...]:
    """A node never heard of its task. Start it now if there is room, and else fail the others."""
    (index,), now = lease.tasks, world.now
    wanted = not (attempts.is_doomed(lease) or lease.cancelled or lease.course.pause_at <= now)
    if wanted and rechart_no_worse(world.calendar, lease, now, origin=now):
        world.doubted_jobs.update(world.jobs[lease.job].roots)
        return ((index, world.jobs[lease.job].tasks.attempt(index)),)
    attempts.miss_node(world, lease, identity)
    return ()


def _apply(world: World, identity: str, report: LeaseReport) -> Lease | None:
    """Act on a report and return its lease, or None if it is about something that is over."""
    lease = _lease_of(world, identity, report)
    if lease is None:
        return None
    if isinstance(report, Started | Ended) and report.stamps:
        world.actions.changes.output_stamps[report.job, report.index] = report.stamps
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
    elif isinstance(report, Ready):
        if identity in lease.unready:
            lease.unready = tuple(worker for worker in lease.unready if worker != identity)
            if not lease.unready:
                world.grant(lease)
    elif isinstance(report, Vacated):
        attempts.vacate(world, lease)
    elif isinstance(report, MemoryGrew):
        pauses.note_growth(world, lease, report.memory)
    elif lease.tasks:
        attempts.fit_to_tasks(world, lease)
        pauses.hear(world, lease, identity, report)
    return lease


def _lease_of(world: World, identity: str, report: LeaseReport) -> Lease | None:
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
    if report.steal:
        stealing.hear(world, lease, report)
    else:
        lease.recalling = False
    if report.late:
        inputs.note_lateness(world, lease)
    for index, attempt in report.attempts:
        if index in lease.tasks and world.jobs[lease.job].tasks.attempt(index) == attempt:
            if lease.nodes:
                attempts.miss_node(world, lease, identity)
            elif lease.tasks[index] is None:
                attempts.give_back(world, lease, index)
