"""The routes for workers and for the cluster. Their docstrings are OpenAPI descriptions."""

from typing import Annotated

from litestar import delete, get, post, put
from litestar.params import Parameter

from headway.core import events
from headway.model.access import JoinTicket
from headway.model.limits import MAX_NODES, MAX_NUMBER
from headway.model.requests import ClusterRequest, Disbanding, NewTicket, Target
from headway.model.views import ClusterInfo, RosterInfo, TicketInfo
from headway.server.api.authentication import ADMIN_ONLY
from headway.server.services import roster
from headway.server.services.service import Service

WorkerPath = Annotated[str, Parameter(description="A worker's name.")]
TicketPath = Annotated[str, Parameter(description="A ticket's id.")]
Seen = Annotated[int | None, Parameter(ge=0, le=MAX_NUMBER)]


@get("/workers")
async def get_roster(
    service: Service,
    epoch: Seen = None,
    version: Seen = None,
    count: Annotated[int, Parameter(ge=0, le=MAX_NODES)] = 0,
    timeout: Annotated[float, Parameter(ge=0, le=60)] = 30.0,
) -> RosterInfo:
    """The whole roster: at once, or as a long poll.

    The answer comes when the epoch has passed `epoch`; or when the version has passed `version`
    and `count` workers are ready, as far as those are given; or after `timeout` seconds.
    """
    if epoch is not None and version is None and not count:
        version = MAX_NUMBER
    return await roster.watch(service.driver, service.live, epoch, version, count, timeout)


@put("/workers/target", guards=ADMIN_ONLY)
async def set_target(service: Service, data: Target) -> RosterInfo:
    """Say how many workers there should be. A new size begins a new epoch."""
    return await roster.change(service.driver, service.live, events.SetTarget(data.size))


@post("/workers/{worker:str}/drain", status_code=200, guards=ADMIN_ONLY)
async def drain_worker(service: Service, worker: WorkerPath) -> RosterInfo:
    """Give a worker no new work. It finishes what runs, and serves what is promised on it."""
    return await roster.change(service.driver, service.live, events.DrainWorker(worker))


@post("/workers/{worker:str}/resume", status_code=200, guards=ADMIN_ONLY)
async def resume_worker(service: Service, worker: WorkerPath) -> RosterInfo:
    """Give work again to a worker that is draining or set aside."""
    return await roster.change(service.driver, service.live, events.ResumeWorker(worker))


@post("/workers/{worker:str}/stop", status_code=200, guards=ADMIN_ONLY)
async def stop_worker(service: Service, worker: WorkerPath) -> RosterInfo:
    """Make a worker exit. Its tasks are ended, and run again elsewhere."""
    return await roster.change(service.driver, service.live, events.StopWorker(worker))


@post("/workers/{worker:str}/restart", status_code=200, guards=ADMIN_ONLY)
async def restart_worker(service: Service, worker: WorkerPath) -> RosterInfo:
    """Start a worker again from what is installed now, and wait for it. Its tasks run on."""
    return await roster.restart(service.driver, service.live, worker)


@post("/workers/{worker:str}/remove", status_code=200, guards=ADMIN_ONLY)
async def remove_worker(service: Service, worker: WorkerPath) -> RosterInfo:
    """Take a lost worker off the list, and forget its drain. It may still join again."""
    return await roster.change(service.driver, service.live, events.RemoveWorker(worker))


@post("/cluster/start", status_code=200, guards=ADMIN_ONLY)
async def start_cluster(service: Service, data: ClusterRequest) -> ClusterInfo:
    """Open the server to workers and callers on other machines, now and after each restart."""
    return await service.cluster.start(data)


@post("/cluster/stop", status_code=200, guards=ADMIN_ONLY)
async def stop_cluster(service: Service, data: Disbanding) -> ClusterInfo:
    """Drain the workers that joined, wait for them to leave, and close both ports."""
    return await service.cluster.stop(data)


@post("/cluster/ticket", status_code=200, guards=ADMIN_ONLY)
async def make_ticket(service: Service, data: NewTicket | None = None) -> JoinTicket:
    """Make a ticket, which admits workers and does nothing else. Its key is not shown again."""
    return service.cluster.new_ticket(data.note if data else "")


@get("/cluster/tickets", guards=ADMIN_ONLY)
async def list_tickets(service: Service) -> list[TicketInfo]:
    """The valid tickets, oldest first."""
    return service.cluster.tickets.listing()


@delete("/cluster/tickets/{ticket:str}", status_code=200, guards=ADMIN_ONLY)
async def revoke_ticket(service: Service, ticket: TicketPath) -> TicketInfo:
    """Revoke a ticket. Its workers are thrown out, and their tasks run again elsewhere."""
    return await service.cluster.tickets.revoke(ticket)


WORKER_ROUTES = [
    get_roster,
    set_target,
    drain_worker,
    resume_worker,
    stop_worker,
    restart_worker,
    remove_worker,
    start_cluster,
    stop_cluster,
    make_ticket,
    list_tickets,
    revoke_ticket,
]
