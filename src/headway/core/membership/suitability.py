"""News that changes what a worker is fit for: its folders, its accounts, and GPUs used by hand."""

from headway.core.events import Shared
from headway.core.planning.calendar import Column
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.jobs import BookingState, Promise
from headway.model.messages import GpuHolder


def note_folder(world: World, news: Shared) -> None:
    if (column := world.calendar.columns.get(news.worker)) is None:
        return
    traits, key = column.traits, (news.account, news.folder)
    if news.shared is None:
        traits.folders.pop(key, None)
        return
    shared = news.shared and not (traits.apart and news.folder.startswith(b"/"))
    if (traits.folders.get(key), traits.unusable.get(news.account)) != (shared, news.problem):
        traits.folders[key] = shared
        traits.unusable.pop(news.account, None)
        if news.problem:
            traits.unusable[news.account] = news.problem
        world.calendar.loosened.append(column)
        _unplan_barred(world, column)
        doubt_unkept_promises(world)


def note_accounts(world: World, newcomer: Worker) -> None:
    """On a worker that keeps its own account, a guest's command could read that worker's ticket."""
    roster, workers = world.roster, [newcomer]
    if newcomer.profile.run_as_user and not roster.run_as_user:
        roster.run_as_user, workers = True, list(roster.workers.values())
    for worker in workers if roster.run_as_user else ():
        worker.traits.takes_guests = worker.profile.run_as_user
        _unplan_barred(world, world.calendar.columns[worker.profile.identity])


def note_occupied(world: World, worker: Worker, gpus: dict[str, GpuHolder]) -> None:
    if gpus != worker.occupied:
        worker.occupied = gpus
        withhold_occupied(world, worker)
        world.doubt_promises_on(worker.profile.identity)


def withhold_occupied(world: World, worker: Worker) -> None:
    """Tasks are planned again around such a GPU. A booking keeps it, and is at risk.

    The owner of an active booking is welcome to use it by hand, and is expected to leave with it.
    """
    calendar, identity, occupied = world.calendar, worker.profile.identity, worker.occupied
    column, intruded = calendar.columns[identity], set(occupied)
    for seat in column.planned.values() if occupied else ():
        if (booking := world.bookings.get(seat.booking)) and booking.state is BookingState.ACTIVE:
            theirs = (x for x in occupied if occupied[x].accounts == (booking.spec.account,))
            intruded -= set(seat.places[0].gpus).intersection(theirs)
    for room in calendar.rooms.values():
        if inner := room.columns.get(identity):
            calendar.withhold(inner, frozenset(occupied))
    if calendar.withhold(column, frozenset(intruded)):
        world.unplan_rows(column, lambda row: not intruded.isdisjoint(column.place_of(row).gpus))
        world.doubt_promises_on(identity)
        world.holds.clear()
        doubt_unkept_promises(world)


def doubt_unkept_promises(world: World) -> None:
    world.doubted_bookings.update(
        id for id, x in world.bookings.items() if x.trouble or x.seats != x.first_seats
    )
    world.doubted_jobs.update(
        id for id in world.pledges if world.jobs[id].progress.promise is Promise.AT_RISK
    )


def _unplan_barred(world: World, column: Column) -> None:
    world.unplan_rows(column, lambda row: column.traits.bars(world.jobs[row.job].shape))
