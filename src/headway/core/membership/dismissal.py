"""Draining workers and sending them away: when users ask, and when their time is up."""

from math import inf

from msgspec.structs import replace

from headway.core.events import (
    Accepted,
    Disband,
    Dismiss,
    Drain,
    Reinstate,
    RosterRequest,
    SetTarget,
    Shutdown,
)
from headway.core.membership import outcasts
from headway.core.promises.refusals import owner
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.errors import RefusedError
from headway.model.messages import Retire
from headway.model.sites import PilotState
from headway.model.units import format_duration, listed, plural

DISBANDED = "The cluster was stopped."

_MAX_NAMED = 5


def answer(world: World, request: RosterRequest) -> Accepted:
    match request:
        case Drain():
            return _drain(world, world.roster.find(request.worker))
        case Reinstate():
            return _reinstate(world, request.worker)
        case Dismiss():
            return _dismiss(world, world.roster.find(request.worker))
        case SetTarget():
            if request.size != world.roster.edition.target:
                _begin_epoch(world, request.size)
            return Accepted()
        case Disband():
            return _disband(world, request.force)
        case Shutdown():
            return _shut_down(world, request.force)


def upkeep(world: World) -> None:
    """Call it once all that could start has started."""
    roster = world.roster
    for worker in list((roster.workers if roster.disbanding else roster.timed).values()):
        profile, column = worker.profile, world.calendar.columns[worker.profile.identity]
        if column.leases or column.planned or not worker.ready:
            worker.idle_since = None
        elif worker.idle_since is None:
            worker.idle_since = world.now
        if not worker.ready:
            continue
        if roster.disbanding and profile.joined and not column.leases:
            retire(world, worker, DISBANDED)
        elif world.now >= worker.traits.until:
            retire(world, worker, "Its --lifetime is over.")
        elif world.now >= _idle_until(worker):
            retire(world, worker, f"It was idle for {format_duration(profile.idle_timeout or 0)}.")


def next_deadline(world: World) -> float:
    soonest = inf
    for worker in world.roster.timed.values():
        if worker.ready:
            soonest = min(soonest, worker.traits.until, _idle_until(worker))
        if worker.aside_until is not None:
            soonest = min(soonest, worker.aside_until)
    return soonest


def wind_down(world: World, worker: Worker) -> None:
    """For a server that stops. Its own worker goes too, and the others wait for the next server."""
    if not worker.profile.joined:
        worker.leaving = True
        world.send(worker.profile.identity, Retire())
        return
    for lease in world.calendar.columns[worker.profile.identity].leases.values():
        world.stop(lease, lease.tasks)


def _idle_until(worker: Worker) -> float:
    timeout, since = worker.profile.idle_timeout, worker.idle_since
    return inf if timeout is None or since is None else since + timeout


def _drain(world: World, worker: Worker) -> Accepted:
    if not worker.draining:
        worker.close(draining=True, aside_until=worker.aside_until)
        world.save_worker(worker)
    kept = promises_on(world, worker)
    warning = f"{worker.profile.name} still serves what is promised on it: {kept}."
    return Accepted(tasks=running_on(world, worker), warnings=(warning,) if kept else ())


def _reinstate(world: World, name: str) -> Accepted:
    roster = world.roster
    if name == roster.local_dismissed:
        roster.local_dismissed = ""
        return Accepted()
    worker = roster.find(name)
    if roster.disbanding and worker.profile.joined:
        raise RefusedError("The cluster is being stopped.")
    if not worker.traits.closed:
        return Accepted(warnings=(f"{name} is neither draining nor set aside.",))
    worker.draining = False
    outcasts.take_back(world, worker)
    world.save_worker(worker)
    return Accepted()


def _dismiss(world: World, worker: Worker) -> Accepted:
    name = worker.profile.name
    if worker.away_since is not None:
        raise RefusedError(f"{name} is out of contact, so it cannot be told to stop.")
    promises, running = promises_on(world, worker), running_on(world, worker)
    retire(world, worker, "It was stopped with `headway worker stop`.")
    warning = f"What was promised on {name} moves elsewhere, or is at risk: {promises}."
    return Accepted(tasks=running, warnings=(warning,) if promises else ())


def _disband(world: World, force: bool) -> Accepted:
    roster = world.roster
    joined = [worker for worker in roster.workers.values() if worker.profile.joined]
    promises = "" if roster.disbanding else promises_on(world, *joined)
    if not roster.disbanding:
        roster.disbanding = True
        _begin_epoch(world, roster.edition.target)
    for worker in joined:
        _drain(world, worker)
        if force and worker.ready:
            retire(world, worker, DISBANDED)
    warning = f"What was promised on the workers that leave moves, or is at risk: {promises}."
    running = sum(running_on(world, worker) for worker in joined)
    return Accepted(tasks=running, warnings=(warning,) if promises else ())


def _shut_down(world: World, force: bool) -> Accepted:
    running = sum(lease.width for lease in world.calendar.leases.values())
    if running and not force:
        raise RefusedError(
            f"{plural(running, 'task')} still running or paused. "
            "Wait, or use --force: what is stopped then runs again at the next start."
        )
    if not world.shutting_down:
        world.shutting_down = True
        _begin_epoch(world, world.roster.edition.target)
    for worker in world.roster.workers.values():
        wind_down(world, worker)
    for job in dict.fromkeys(lease.job for lease in world.calendar.leases.values()):
        world.note(world.jobs[job], "Interrupted by `server stop`")
    return Accepted(tasks=running)


def retire(world: World, worker: Worker, reason: str) -> None:
    profile = worker.profile
    worker.leaving, worker.suspects = True, None
    if not profile.joined:
        world.roster.local_dismissed = profile.name
    elif pilot := world.pool.pilots.get(profile.pilot):
        world.move_pilot(pilot, PilotState.LEAVING, reason)
    world.send(profile.identity, Retire(reason))
    world.doubt_promises_on(profile.identity)


def _begin_epoch(world: World, target: int) -> None:
    edition = world.roster.edition
    edition = replace(edition, epoch=edition.epoch + 1, version=0, target=target)
    world.roster.edition = world.actions.changes.edition = edition


def running_on(world: World, worker: Worker) -> int:
    return sum(x.width for x in world.calendar.columns[worker.profile.identity].leases.values())


def promises_on(world: World, *workers: Worker) -> str:
    columns = (world.calendar.columns[worker.profile.identity] for worker in workers)
    owners = {owner(entry): None for column in columns for entry in column.planned.values()}
    return listed([*owners], _MAX_NAMED)
