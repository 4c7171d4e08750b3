"""Building what users see of bookings and of the calendar."""

from datetime import datetime
from math import inf

from headway import text
from headway.core.queries import Booking, BookingMove, Queries, Stretch, Worker
from headway.model.bookings import BookedNode
from headway.model.gpus import in_gpus
from headway.model.jobs import BookingState
from headway.model.views import (
    BookingInfo,
    Free,
    MoveInfo,
    Plan,
    PlanEntry,
    SeatInfo,
    WorkerPlan,
    instant,
)


def booking_info(booking: Booking) -> BookingInfo:
    reason = code = None
    if release := booking.release:
        reason, code = text.describe_release(release), release.code
    elif booking.promise and (risk := booking.risk):
        reason, code = text.describe_risk(risk), risk.code
    idle = booking.idle
    return BookingInfo(
        id=booking.label,
        name=booking.spec.name,
        user=booking.spec.user,
        start=instant(booking.start),
        end=instant(booking.end),
        state=booking.state,
        promise=booking.promise,
        reason=reason,
        reason_code=code,
        workers=[*map(_node_info, booking.nodes)],
        moves=[*map(_move_info, booking.moves)],
        provisional=_is_provisional(booking),
        extras=booking.spec.unstated,
        idle_since=instant(idle.since) if idle else None,
        watched=idle.watched if idle else None,
        release_at=_release_at(booking),
    )


def plan(queries: Queries) -> Plan:
    workers = sorted(queries.workers.values(), key=lambda worker: worker.name)
    return Plan(instant(queries.now), [_worker_plan(queries, worker) for worker in workers])


def _is_provisional(booking: Booking) -> bool:
    """One with no GPUs, and with each of its workers named, has nowhere to move to."""
    spec, nodes = booking.spec, booking.nodes
    is_pinned = set(spec.shape.on) == {x.worker for x in nodes} and not any(x.gpus for x in nodes)
    return spec.movable and booking.state is BookingState.PLANNED and not is_pinned


def _release_at(booking: Booking) -> datetime | None:
    time = booking.idle.release_at if booking.idle else None
    return instant(time) if time is not None and time < booking.end else None


def _node_info(node: BookedNode) -> SeatInfo:
    return SeatInfo(
        name=node.worker,
        cpus=node.needs.cpus,
        memory=node.needs.memory or None,
        gpus=node.gpus,
        resources=dict(node.needs.resources),
        gpu_share=in_gpus(node.granted.each_gpu.share),
    )


def _move_info(move: BookingMove) -> MoveInfo:
    return MoveInfo(
        time=instant(move.at),
        reason=text.describe_move(move.cause),
        reason_code=move.cause.code,
        before=[*map(_node_info, move.before)],
        after=[*map(_node_info, move.after)],
    )


def _worker_plan(queries: Queries, worker: Worker) -> WorkerPlan:
    timelines, offer = queries.timelines, worker.profile.offer
    stretches = timelines.leased(worker) + timelines.reserved(worker)
    return WorkerPlan(
        name=worker.name,
        state=worker.state,
        cpus=offer.cpus,
        memory=offer.memory,
        gpus=offer.gpus,
        entries=[_entry(stretch, queries.now) for stretch in stretches],
        free=[
            Free(
                start=instant(start),
                cpus=int(free["cpus"]),
                memory=int(free["memory"]),
                gpus=free["gpus"],
            )
            for start, free in timelines.free(worker)
        ],
    )


def _entry(stretch: Stretch, now: float) -> PlanEntry:
    return PlanEntry(
        kind=stretch.kind,
        job=stretch.job or None,
        booking=f"b{stretch.booking}" if stretch.booking else None,
        name=stretch.name,
        user=stretch.user,
        start=instant(max(stretch.start, now)),
        end=instant(stretch.end) if stretch.end < inf else None,
        cpus=stretch.cpus,
        memory=stretch.memory,
        gpus=stretch.gpus,
        gpu_amount=stretch.gpu_amount,
    )
