"""The workers as the web page shows them: the roster, and what holds each GPU."""

from typing import Literal

from msgspec import Struct

from headway.core.queries import Queries
from headway.core.queries.timelines import GpuClaim
from headway.model.gpus import WHOLE_DEVICE
from headway.model.views import MemberInfo
from headway.server.background.live_use import LiveFigures
from headway.server.views.workers import roster_info


class GpuHolder(Struct, frozen=True):
    """A job, a booking, or the room reserved for a job. A job may be within a `booking`."""

    kind: Literal["job", "booking", "reservation"]
    id: int
    name: str | None
    user: str
    share: float
    booking: int | None


class Machine(Struct, frozen=True):
    worker: MemberInfo
    holders: dict[str, list[GpuHolder]]
    """By the id of the GPU."""


def machines(queries: Queries, live: LiveFigures) -> list[Machine]:
    return [Machine(x, _holders(queries, x.name)) for x in roster_info(queries, live).workers]


def _holders(queries: Queries, name: str) -> dict[str, list[GpuHolder]]:
    worker = queries.workers_by_name.get(name)
    if worker is None or worker.lost or not worker.profile.offer.gpus:
        return {}
    claims = queries.timelines.load(worker).gpu_claims
    return {gpu: [_holder(queries, claim) for claim in claims[gpu]] for gpu in claims}


def _holder(queries: Queries, claim: GpuClaim) -> GpuHolder:
    kind, id = claim.occupant.kind, claim.occupant.id
    owner = queries.bookings.get(id) if kind == "booking" else queries.jobs.get(id)
    return GpuHolder(
        kind=kind,
        id=id,
        name=owner.spec.name if owner else None,
        user=claim.user,
        share=claim.amount / WHOLE_DEVICE,
        booking=claim.booking or None,
    )
