"""Letting a worker in: as a newcomer, back from a silence, or in place of one that had its name."""

from math import inf

from headway.core.membership import absence, dismissal, suspects
from headway.core.planning.timeline import on_grid
from headway.core.promises import seats
from headway.core.roster import Member, Worker
from headway.core.world import World
from headway.model.jobs import Promise
from headway.model.messages import Hello, Profile, Retire


def enrol(world: World, member: Member) -> Worker:
    worker = world.roster.add(member)
    world.calendar.add_worker(member.profile, worker.traits)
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
    _doubt_unkept_promises(world)
    return True


def note_leaving(world: World, worker: Worker) -> None:
    if not worker.leaving:
        suspects.count_on(world, worker)
    worker.leaving = True
    world.doubt_promises_on(worker.profile.identity)


def note_folder(world: World, identity: str, folder: bytes, shared: bool | None) -> None:
    column = world.calendar.columns.get(identity)
    if column is None or column.traits.folders.get(folder) is shared:
        return
    if shared is None:
        del column.traits.folders[folder]
        return
    column.traits.folders[folder] = shared
    world.calendar.loosened.append(column)
    world.unplan_rows(column, lambda job: column.traits.bars(job.shape))
    _doubt_unkept_promises(world)


def _refusal(world: World, profile: Profile, namesake: Worker | None) -> Retire | None:
    if not profile.joined:
        return None
    if world.roster.disbanding:
        return Retire(dismissal.DISBANDED)
    if namesake and namesake.ready and namesake.profile.identity != profile.succeeds:
        holder = namesake.profile
        reason = (
            f"The name {profile.name} is taken by process {holder.pid} on {holder.host}. "
            "Give this worker another --name, or stop that one."
        )
        return Retire(reason, refused=True, name_taken=True)
    return None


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


def _doubt_unkept_promises(world: World) -> None:
    world.doubted_bookings.update(
        id for id, x in world.bookings.items() if x.trouble or x.seats != x.first_seats
    )
    world.doubted_jobs.update(
        id for id in world.pledges if world.jobs[id].progress.promise is Promise.AT_RISK
    )
