"""Building what users see of workers."""

from math import inf

from headway import text
from headway.core.queries import Queries, Worker, WorkerLoad, WorkerRecord
from headway.model.views import GpuInfo, MemberInfo, RosterInfo, WorkerInfo, moment
from headway.model.workers import WorkerState, quorum


def roster_info(queries: Queries, warnings: list[str] | None = None) -> RosterInfo:
    version = queries.roster_version
    present = (worker for worker in queries.workers.values() if not worker.lost)
    members = [_member_info(worker, queries.timelines.load(worker)) for worker in present]
    members += map(_lost_member_info, queries.lost_workers())
    return RosterInfo(
        epoch=version.epoch,
        version=version.version,
        target=version.target,
        quorum=quorum(version.target),
        workers=sorted(members, key=lambda member: member.name),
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
            version=worker.profile.version,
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
        drained=worker.draining,
        version=profile.version,
    )


def _lost_member_info(absence: WorkerRecord) -> MemberInfo:
    """It offers nothing, so that sums over the roster stay true."""
    profile = absence.profile
    return MemberInfo(
        name=profile.name,
        id=profile.identity,
        state=WorkerState.LOST,
        host=profile.host,
        pid=profile.pid,
        cpus=0,
        memory=0,
        gpus=[],
        resources={},
        free={"cpus": 0, "memory": 0, "gpus": 0},
        running=0,
        labels=profile.labels,
        rack=profile.rack,
        priority=profile.priority,
        until=None,
        set_aside_until=None,
        run_as_user=profile.run_as_user,
        roots=profile.roots,
        bytes_fetched=0,
        drained=absence.draining,
        lost_since=moment(absence.lost_since),
        version=profile.version,
    )


def _gpu_info(gpu: str, worker: Worker, load: WorkerLoad) -> GpuInfo:
    if holder := worker.gpu_holders.get(gpu):
        return GpuInfo(gpu, "withheld", holder.text)
    if occupant := load.gpu_occupants.get(gpu):
        name = text.describe_occupant(occupant)
        return GpuInfo(gpu, "busy" if occupant.kind == "job" else "booked", name)
    return GpuInfo(gpu, "free", None)
