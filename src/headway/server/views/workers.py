"""Building what users see of workers."""

from math import inf
from typing import Literal

from headway import text
from headway.core.queries import Queries, Worker, WorkerLoad, WorkerRecord
from headway.model.gpus import WHOLE_DEVICE
from headway.model.measurements import total
from headway.model.messages import AttemptKey
from headway.model.views import (
    FiguresInfo,
    GpuHolderInfo,
    GpuInfo,
    MemberInfo,
    RosterInfo,
    WorkerInfo,
    moment,
)
from headway.model.workers import WorkerState, quorum
from headway.server.background.live_use import LiveFigures
from headway.server.views.use import figures_info


def roster_info(
    queries: Queries, live: LiveFigures, warnings: list[str] | None = None
) -> RosterInfo:
    version = queries.roster_version
    present = (worker for worker in queries.workers.values() if not worker.lost)
    members = [_member_info(worker, queries, live) for worker in present]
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
            gpu_errors=worker.gpu_problems.errors,
        )
        for worker in queries.workers.values()
    ]


def _member_info(worker: Worker, queries: Queries, live: LiveFigures) -> MemberInfo:
    load = queries.timelines.load(worker)
    attempts = queries.timelines.attempts_on(worker)
    profile, offer = worker.profile, worker.profile.offer
    return MemberInfo(
        name=profile.name,
        id=profile.identity,
        state=worker.state,
        host=profile.host,
        pid=profile.pid,
        cpus=offer.cpus,
        memory=offer.memory,
        gpus=[_gpu_info(gpu, worker, load, live) for gpu in offer.gpus],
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
        use=_use_of_tasks(worker, attempts, live),
        gpu_errors=worker.gpu_problems.errors,
        rocm=offer.rocm,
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


def _use_of_tasks(worker: Worker, attempts: list[AttemptKey], live: LiveFigures) -> FiguresInfo:
    if not attempts:
        return FiguresInfo(cpus=0.0, memory=0, gpus=0.0, gpu_memory=0)
    return figures_info(total(live.of_attempt(worker.identity, key).now for key in attempts))


def _gpu_info(gpu: str, worker: Worker, load: WorkerLoad, live: LiveFigures) -> GpuInfo:
    claims = load.gpu_claims.get(gpu, [])
    holders = [
        GpuHolderInfo(
            name=text.describe_occupant(claim.occupant),
            user=claim.user,
            share=claim.amount / WHOLE_DEVICE,
            booking=f"b{claim.booking}" if claim.booking else None,
        )
        for claim in claims
    ]
    state: Literal["free", "busy", "booked", "withheld"] = "free"
    holder = None
    if outsider := worker.gpu_holders.get(gpu):
        state, holder = "withheld", outsider.text
    elif claims:
        state = "busy" if claims[0].occupant.kind == "job" else "booked"
        holder = holders[0].name
    spec, figures = worker.profile.offer.spec_of(gpu), live.of_gpu(worker.identity, gpu)
    return GpuInfo(
        id=gpu,
        state=state,
        holder=holder,
        holders=holders,
        model=spec.model or None,
        memory=spec.memory or None,
        free=0.0 if outsider else load.free_gpus[gpu] / WHOLE_DEVICE,
        busy=figures.gpus,
        memory_used=figures.gpu_memory,
        unwatched=worker.gpu_problems.unwatched.get(gpu),
    )
