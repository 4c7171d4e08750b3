"""Letting a worker in: as a newcomer, back from a silence, or in place of one that had its name."""

from math import inf

from headway.core.membership import absence, dismissal, suitability, suspects
from headway.core.pilots import lifecycle
from headway.core.planning.timeline import on_grid
from headway.core.promises import seats
from headway.core.roster import Member, Worker
from headway.core.world import World
from headway.model.messages import Hello, Profile, Retire
from headway.model.sites import PilotState


def enrol(world: World, member: Member) -> Worker:
    worker = world.roster.add(member)
    world.calendar.add_worker(member.profile, worker.traits)
    world.catalog.reset(member.profile.identity, member.profile.locality)
    suitability.note_accounts(world, worker)
    return worker


def admit(world: World, hello: Hello) -> bool:
    """Take a worker as present, or tell it to go."""
    profile, roster = hello.profile, world.roster
    if (worker := roster.workers.get(profile.identity)) is None:
        namesake = roster.by_name.get(profile.name)
        if refusal := _refusal(world, profile, namesake):
            world.send(profile.identity, refusal)
            return False
        until = on_grid(world.now + hello.lifetime) if hello.lifetime < inf else None
        worker = enrol(world, Member(profile, until, lost=True))
        if namesake:
            _replace(world, namesake, worker)
    if worker.lost:
        worker.lost = False
        world.count_change(worker)
    worker.away_since, worker.spared_until, worker.leaving = None, -inf, hello.leaving
    worker.suspects = None
    roster.away.pop(profile.identity, None)
    suitability.note_occupied(world, worker, hello.occupied)
    suitability.doubt_unkept_promises(world)
    if profile.pilot and not hello.leaving:
        lifecycle.note_joined(world, worker)
    return True


def note_leaving(world: World, worker: Worker) -> None:
    if not worker.leaving:
        suspects.count_on(world, worker)
        if pilot := world.pool.pilots.get(worker.profile.pilot):
            world.move_pilot(pilot, PilotState.LEAVING, "")  # Its site will say why.
    worker.leaving = True
    world.doubt_promises_on(worker.profile.identity)


def _refusal(world: World, profile: Profile, namesake: Worker | None) -> Retire | None:
    if not profile.joined:
        return None
    if world.roster.disbanding:
        return Retire(dismissal.DISBANDED)
    if profile.pilot and (reason := lifecycle.refusal(world, profile.pilot)):
        return Retire(reason)
    name = profile.name
    if name == world.roster.local_dismissed or (namesake and not namesake.profile.joined):
        return _name_taken(name, "the server's own worker")
    if namesake is None or _has_ended(namesake, profile):
        return None
    if namesake.ready:
        return _name_taken(name, f"process {namesake.profile.pid} on {namesake.profile.host}")
    if world.calendar.columns[namesake.profile.identity].leases:
        reason = f"An earlier {name} may still be running tasks. Waiting until they are given up."
        return Retire(reason, refused=True, try_again=True)
    return None


def _has_ended(old: Worker, new: Profile) -> bool:
    """Two machines may have one host name, so a new kernel counts only once the old is silent."""
    rebooted = new.host == old.profile.host and new.boot != old.profile.boot
    return new.succeeds == old.profile.identity or (rebooted and not old.ready)


def _name_taken(name: str, holder: str) -> Retire:
    reason = f"The name {name} is taken by {holder}. Give this worker another --name."
    return Retire(reason, refused=True, name_taken=True)


def _replace(world: World, old: Worker, new: Worker) -> None:
    """A worker that starts again first ends all that its forerunner left: no need to wait."""
    identity = old.profile.identity
    world.send(identity, Retire(f"Another worker has taken the name {old.profile.name}."))
    absence.disconnect(world, identity)
    if identity in world.roster.workers:
        absence.give_up(world, identity, inf)
        world.doubt_promises_on(identity)
        seats.hand_over(world, identity, new.profile.identity)
        absence.write_off(world, identity)
