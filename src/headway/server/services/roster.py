"""The roster as users see it, and waiting for it to change."""

from math import inf

from msgspec.structs import asdict

from headway.core.events import Dismiss, RosterRequest
from headway.core.planning.calendar import Column
from headway.core.promises.refusals import owner
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.views import GpuInfo, MemberInfo, RosterInfo, WorkerInfo, moment
from headway.model.workers import WorkerState, quorum
from headway.server.driver import Driver

EXIT_SECONDS = 30.0
"""How long `worker stop` waits to see its worker go."""


async def watch(
    driver: Driver, epoch: int | None, version: int | None, count: int, timeout: float
) -> RosterInfo:
    def news() -> bool:
        roster = driver.world.roster
        if epoch is not None and roster.edition.epoch > epoch:
            return True
        if version is not None and roster.edition.version <= version:
            return False
        return sum(x.state is WorkerState.READY for x in roster.workers.values()) >= count

    await driver.until(news, timeout)
    driver.check_open()
    return snapshot(driver.world)


async def change(driver: Driver, request: RosterRequest) -> RosterInfo:
    warnings = [*(await driver.ask(request)).warnings]
    if isinstance(request, Dismiss):

        def gone() -> bool:
            worker = driver.world.roster.by_name.get(request.worker)
            return not (worker and worker.leaving and worker.away_since is None)

        if not await driver.until(gone, EXIT_SECONDS):
            warnings.append("It has not left yet: its tasks have their grace time to end.")
    return snapshot(driver.world, warnings)


def snapshot(world: World, warnings: list[str] | None = None) -> RosterInfo:
    edition, named = world.roster.edition, sorted(world.roster.by_name.items())
    workers = [_member(world, worker) for _, worker in named if not worker.lost]
    return RosterInfo(
        **asdict(edition), quorum=quorum(edition.target), workers=workers, warnings=warnings or []
    )


def summaries(world: World) -> list[WorkerInfo]:
    return [
        WorkerInfo(
            x.name,
            x.state,
            x.pid,
            x.cpus,
            x.memory,
            tuple(g.id for g in x.gpus),
            x.resources,
            x.free,
        )
        for x in (_member(world, worker) for worker in world.roster.workers.values())
    ]


def _member(world: World, worker: Worker) -> MemberInfo:
    profile, offer = worker.profile, worker.profile.offer
    column = world.calendar.columns[profile.identity]
    return MemberInfo(
        name=profile.name,
        id=profile.identity,
        state=worker.state,
        host=profile.host,
        pid=profile.pid,
        cpus=offer.cpus,
        memory=offer.memory,
        gpus=_gpus(worker, column),
        resources=offer.resources,
        free=column.layout.amounts(column.free_now),
        running=sum(lease.width for lease in column.leases.values()),
        labels=profile.labels,
        rack=profile.rack,
        priority=profile.priority,
        until=moment(column.traits.until if column.traits.until < inf else None),
        set_aside_until=moment(worker.aside_until),
        run_as_user=profile.run_as_user,
        roots=profile.roots,
        bytes_fetched=world.catalog.stores[profile.identity].bytes_fetched,
    )


def _gpus(worker: Worker, column: Column) -> list[GpuInfo]:
    gpus = {id: GpuInfo(id, "free", None) for id in column.layout.offer.gpus}
    for seat in column.planned.values() if gpus else ():
        if seat.course.start == -inf:
            gpus |= {id: GpuInfo(id, "booked", owner(seat)) for id in seat.places[0].gpus}
    for lease in column.leases.values() if gpus else ():
        gpus |= {id: GpuInfo(id, "busy", owner(lease)) for id in column.place_of(lease).gpus}
    gpus |= {id: GpuInfo(id, "withheld", holder.text) for id, holder in worker.occupied.items()}
    return list(gpus.values())
