"""Building what users see of workers."""

from math import inf

from headway import text
from headway.core.queries import Queries, Worker, WorkerLoad
from headway.model.views import GpuInfo, MemberInfo, RosterInfo, WorkerInfo, moment
from headway.model.workers import quorum


def roster_info(queries: Queries, warnings: list[str] | None = None) -> RosterInfo:
    version = queries.roster_version
    workers = (worker for _, worker in sorted(queries.workers_by_name.items()) if not worker.lost)
    return RosterInfo(
        epoch=version.epoch,
        version=version.version,
        target=version.target,
        quorum=quorum(version.target),
        workers=[_member_info(worker, queries.timelines.load(worker)) for worker in workers],
        warnings=warnings or [],
    )


def summaries(queries: Queries) -> list[WorkerInfo]:
    return [
        WorkerInfo(
            name=worker.name,
            state=worker.state,
            pid=worker.profile.pid,
            cpus=worker.profile.offer.cpus,
            memory=worker.profile.offer.memory,
            gpus=worker.profile.offer.gpus,
            resources=worker.profile.offer.resources,
            free=queries.timelines.load(worker).free,
        )
        for worker in queries.workers.values()
    ]


def _member_info(worker: Worker, load: WorkerLoad) -> MemberInfo:
    profile, offer = worker.profile, worker.profile.offer
    return MemberInfo(
        name=profile.name,
        id=profile.identity,
        state=worker.state,
        host=profile.host,
        pid=profile.pid,
        cpus=offer.cpus,
        memory=offer.memory,
        gpus=[_gpu_info(gpu, worker, load) for gpu in offer.gpus],
        resources=offer.resources,
        free=load.free,
        running=load.running,
        labels=profile.labels,
        rack=profile.rack,
        priority=profile.priority,
        until=moment(worker.traits.until if worker.traits.until < inf else None),
        set_aside_until=moment(worker.quarantined_until),
        run_as_user=profile.run_as_user,
        roots=profile.roots,
        bytes_fetched=load.bytes_fetched,
    )


def _gpu_info(gpu: str, worker: Worker, load: WorkerLoad) -> GpuInfo:
    if holder := worker.gpu_holders.get(gpu):
        return GpuInfo(gpu, "withheld", holder.text)
    if occupant := load.gpu_occupants.get(gpu):
        name = text.describe_occupant(occupant)
        return GpuInfo(gpu, "busy" if occupant.kind == "job" else "booked", name)
    return GpuInfo(gpu, "free", None)
