"""News that changes what a worker is fit for: its folders, its accounts, and GPUs used by hand."""

from headway.core.events import Shared
from headway.core.planning.calendar import Column
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.jobs import Promise
from headway.model.messages import Holder


def note_folder(world: World, news: Shared) -> None:
    if (column := world.calendar.columns.get(news.worker)) is None:
        return
    traits, key = column.traits, (news.account, news.folder)
    if news.shared is None:
        traits.folders.pop(key, None)
    elif (traits.folders.get(key), traits.unusable.get(news.account)) != (
        news.shared,
        news.problem,
    ):
        traits.folders[key] = news.shared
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


def note_occupied(world: World, worker: Worker, gpus: dict[str, Holder]) -> None:
    """Tasks are planned again around such a GPU. A booking keeps it, and is at risk."""
    if gpus == worker.occupied:
        return
    identity, worker.occupied = worker.profile.identity, gpus
    world.calendar.withhold(identity, frozenset(gpus))
    column = world.calendar.columns[identity]
    world.unplan_rows(column, lambda row: not gpus.keys().isdisjoint(column.place_of(row).gpus))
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
