"""The routes for the server and for jobs. Their docstrings are OpenAPI descriptions."""

from signal import SIGTERM
from typing import Annotated

from litestar import Response, delete, get, patch, post
from litestar.params import Parameter
from litestar.response import Stream as StreamedResponse
from msgspec import json

from headway.core.queries import Job
from headway.model.batches import Batch, BatchResult
from headway.model.endings import Endings
from headway.model.jobs import Recipient, State
from headway.model.limits import MAX_BATCH_BYTES, MAX_NAME_LENGTH, MAX_NUMBER, MAX_SIGNAL
from headway.model.names import parse_job, parse_reference
from headway.model.queue import QueueJob, WhichTasks
from headway.model.requests import (
    JobFilter,
    Moment,
    NewTerms,
    PageRequest,
    Pruning,
    Rerun,
    RetryTerms,
    Stopping,
    Submission,
    Watch,
)
from headway.model.users import Caller
from headway.model.views import (
    Cancelled,
    DryRun,
    JobDetails,
    JobInfo,
    PageAddress,
    Pruned,
    Reason,
    Receipt,
    ServerInfo,
    TaskDetails,
    TaskInfo,
)
from headway.server.api.authentication import ADMIN_ONLY
from headway.server.api.long_lists import json_list
from headway.server.forks import slot_for
from headway.server.pacing import paced
from headway.server.services import job_filters
from headway.server.services.service import Service
from headway.server.views.jobs import JobView
from headway.server.views.queue import QueueView
from headway.server.views.queue_records import QueueRecords

MAX_TASKS_LISTED = 10_000
_TASKS_AT_ONCE = 50
"""Each comes with its row, which may be wide."""

JobPath = Annotated[str, Parameter(description="A job's number, or `last`.")]
Number = Annotated[int, Parameter(ge=0, le=MAX_NUMBER)]
Index = Annotated[int | None, Parameter(ge=0, le=MAX_NUMBER, description="Just this task.")]
StateQuery = Annotated[State | None, Parameter(query="state")]


@get("/server")
async def get_server(service: Service, caller: Caller) -> ServerInfo:
    """The server, and its workers."""
    return service.status(caller)


@post("/server/stop", status_code=200, guards=ADMIN_ONLY)
async def stop_server(service: Service, caller: Caller, data: Stopping) -> ServerInfo:
    """Begin to stop the server and its own worker. Refused while tasks run, unless forced."""
    return await service.stop(caller, data.force)


@post("/server/restart", status_code=200, guards=ADMIN_ONLY)
async def restart_server(service: Service, caller: Caller) -> ServerInfo:
    """Begin to restart the server and its own worker from what is installed now. Tasks run on.

    It is refused if the new server would not start. It is done once `GET /server` has a later
    `started` than this answer.
    """
    return await service.restart(caller)


@post("/server/page", status_code=200, guards=ADMIN_ONLY)
async def open_page(service: Service, data: PageRequest) -> PageAddress:
    """Serve the web page on the server's loopback, with a token that lasts as long as the port.

    The port outlasts a restart of the server. Asking for another port ends the earlier token.
    """
    return PageAddress(await service.ui_listener.open(data.port))


@delete("/server/page", guards=ADMIN_ONLY)
async def close_page(service: Service) -> None:
    """Close the web page's port on loopback, which ends its token."""
    await service.ui_listener.revoke()


@get("/metrics", media_type="text/plain; version=0.0.4")
async def get_metrics(service: Service) -> Response[bytes]:
    """Metrics, in the text format of Prometheus."""
    return Response(await service.metrics.render())


@post("/jobs")
async def submit(service: Service, caller: Caller, data: Submission) -> Receipt:
    """Submit a job. It is on disk before the answer is sent."""
    return await service.jobs.submit(caller, data)


@post("/jobs/batch", status_code=200, request_max_body_size=MAX_BATCH_BYTES)
async def submit_batch(service: Service, caller: Caller, data: Batch) -> list[BatchResult]:
    """Submit jobs in order, with a result for each. Those with a receipt are on disk.

    Each is accepted or refused by itself, and one that depends on a refused one is refused too.
    If every job has a `key`, a request whose answer was lost can safely be repeated.
    """
    return await service.batches.submit(caller, data)


@post("/dry-run", status_code=200)
async def dry_run(service: Service, caller: Caller, data: Submission) -> DryRun:
    """What a submission would run, and when it would start. Nothing is stored."""
    return await service.jobs.dry_run(caller, data)


@post("/jobs/{job:str}/rerun")
async def rerun(service: Service, caller: Caller, job: JobPath, data: Rerun) -> Receipt:
    """Submit a job of your own again as a new one, with its environment and any changes.

    `now`, `force`, `held`, a time that has passed and a booking that is over are left out.
    """
    # This comes first, since the original may have been pruned.
    if receipt := service.jobs.storing.earlier_receipt(caller, data.key):
        return receipt
    id = service.jobs.own(caller, parse_job(job))
    with service.payloads.keeping(id):
        return await service.jobs.rerun(caller, id, data)


@post("/jobs/{job:str}/rerun/dry-run", status_code=200)
async def dry_rerun(service: Service, caller: Caller, job: JobPath, data: Rerun) -> DryRun:
    """What a rerun would run, and when it would start. Nothing is stored."""
    return await service.jobs.dry_rerun(caller, service.jobs.own(caller, parse_job(job)), data)


@get("/jobs")
async def list_jobs(
    service: Service,
    caller: Caller,
    ids: Annotated[str | None, Parameter(description="Jobs and ranges, as in `7,10-20`.")] = None,
    name: Annotated[
        str | None,
        Parameter(max_length=MAX_NAME_LENGTH, description="A name, or a pattern such as `train*`."),
    ] = None,
    only: StateQuery = None,
    user: str | None = None,
    mine: bool = False,
    finished: Annotated[int | None, Parameter(ge=0, le=MAX_NUMBER)] = None,
) -> Response[list[JobInfo]]:
    """Jobs, oldest first. `finished` keeps only so many of the finished ones: the latest."""
    jobs = None if ids is None else [x for x in ids.split(",") if x]
    which = JobFilter(jobs=jobs, name=name, state=only, user=user, mine=mine)
    return json_list(await job_filters.list_jobs(service.reader, caller, which, finished))


@get("/queue")
async def list_queue(
    service: Service,
    caller: Caller,
    ids: Annotated[
        str | None, Parameter(description="Jobs, tasks such as `8.3`, and tasks' own numbers.")
    ] = None,
    user: str | None = None,
    name: str | None = None,
    since: Moment | None = None,
    tasks: WhichTasks = "all",
) -> Response[list[QueueJob]]:
    """Jobs with their terms and their tasks, oldest first.

    Without `ids`, these are the unfinished jobs, and those that have ended `since` a time.
    `since` also leaves out the tasks that finished before it.
    `ids` are parted by commas, and one that names nothing is left out.
    """
    references = None if ids is None else [parse_reference(x) for x in ids.split(",") if x]
    start = since.timestamp() if since else None
    async with slot_for("listing"):
        chosen = await service.jobs.select(caller, references, user, name, start)
        records = QueueRecords(service.driver, chosen, tasks, start)
        await records.read()
        return json_list(await QueueView(caller, service.driver, records, service.use_of).encoded())


@get("/jobs/{job:str}")
async def get_job(service: Service, caller: Caller, job: JobPath) -> JobDetails:
    """A job, with its terms, its story and its first failures."""
    found = service.jobs.job(caller, parse_job(job))
    return await job_view(service, caller, found).details(service.jobs.reason(found))


@patch("/jobs/{job:str}")
async def update(service: Service, caller: Caller, job: JobPath, data: NewTerms) -> Receipt:
    """Change a job's terms. Running tasks get more memory only if it is free."""
    return await service.jobs.update(service.jobs.own(caller, parse_job(job)), data)


@get("/jobs/{job:str}/tasks")
async def list_tasks(
    service: Service,
    caller: Caller,
    job: JobPath,
    only: StateQuery = None,
    first: Number = 0,
    limit: Annotated[int, Parameter(ge=1, le=MAX_TASKS_LISTED)] = MAX_TASKS_LISTED,
) -> Response[list[TaskInfo]]:
    """A page of a job's tasks, from the index `first` upwards."""
    found = service.jobs.job(caller, parse_job(job))
    encoded: list[bytes] = []
    async for done in paced(range(0, limit, _TASKS_AT_ONCE)):
        found = service.driver.queries.jobs.get(found.id, found)  # It may have been retried.
        some = job_view(service, caller, found).tasks(
            only, first, min(limit - done, _TASKS_AT_ONCE)
        )
        encoded += map(json.encode, some)
        if len(some) < _TASKS_AT_ONCE:
            break
        first = some[-1].index + 1
    return json_list(encoded)


@get("/jobs/{job:str}/tasks/{index:int}")
async def get_task(service: Service, caller: Caller, job: JobPath, index: Number) -> TaskDetails:
    """A task, with its command line, its attempts and the end of its standard error."""
    found = service.jobs.job(caller, parse_job(job), index)
    return await job_view(service, caller, found).task(index)


@get("/jobs/{job:str}/why")
async def why(service: Service, caller: Caller, job: JobPath, index: Index = None) -> Reason:
    """Why a job waits, and when it is expected to start."""
    return service.jobs.reason(service.jobs.job(caller, parse_job(job), index), index)


@post("/jobs/{job:str}/attachment", status_code=200, media_type="text/plain")
async def attach(service: Service, caller: Caller, job: JobPath) -> StreamedResponse:
    """Keep the unread output of a job that was submitted as `attached`, while this stays open."""
    return StreamedResponse(service.jobs.attach(service.jobs.own(caller, parse_job(job))))


@delete("/jobs/{job:str}/attachment", status_code=200)
async def detach(service: Service, caller: Caller, job: JobPath) -> None:
    """End the request that holds a job's attachment."""
    service.attachments.detach(service.jobs.own(caller, parse_job(job)))


@post("/jobs/{job:str}/cancel", status_code=200)
async def cancel(
    service: Service,
    caller: Caller,
    job: JobPath,
    index: Index = None,
    indexes: Annotated[
        str | None, Parameter(description="Just those of these that exist, such as `1-5,8`.")
    ] = None,
    waiting: Annotated[bool, Parameter(description="Just those that cannot have started.")] = False,
) -> Receipt:
    """Cancel a job's unfinished tasks."""
    id = service.jobs.own(caller, parse_job(job))
    return await service.jobs.cancel(id, index, indexes, waiting)


@post("/jobs/cancel", status_code=200)
async def cancel_jobs(service: Service, caller: Caller, data: JobFilter) -> Cancelled:
    """Cancel several jobs together, so that none of them starts meanwhile.

    Ranges, `name`, `state` and `mine` choose among the caller's own unfinished jobs, or among those
    of a `user` whom the administrator names. With `jobs` alone, each job or task that it names
    singly must exist, and has a receipt: these come first, in the same order.
    Many jobs take several commits, so after a 503 some may have been cancelled: repeat it.
    """
    return await service.jobs.cancel_several(caller, data)


@post("/jobs/{job:str}/hold", status_code=200)
async def hold(service: Service, caller: Caller, job: JobPath) -> Receipt:
    """Start no more of a job's tasks until it is resumed. Those that run go on."""
    return await service.jobs.hold(service.jobs.own(caller, parse_job(job)))


@post("/jobs/{job:str}/requeue", status_code=200)
async def requeue(service: Service, caller: Caller, job: JobPath, index: Index = None) -> Receipt:
    """Run a job's tasks again, whether they run or have finished. It spends no retry.

    An attempt is told to end a second after the answer, and its exit code does not count.
    """
    return await service.jobs.requeue(service.jobs.own(caller, parse_job(job)), index)


@post("/jobs/{job:str}/signal", status_code=200)
async def send_signal(
    service: Service,
    caller: Caller,
    job: JobPath,
    number: Annotated[int, Parameter(ge=1, le=MAX_SIGNAL)] = SIGTERM.value,
    to: Recipient = Recipient.COMMAND,
    index: Index = None,
) -> Receipt:
    """Send a signal to a job's running tasks."""
    return await service.jobs.signal(service.jobs.own(caller, parse_job(job)), index, number, to)


@post("/jobs/{job:str}/pause", status_code=200)
async def pause(service: Service, caller: Caller, job: JobPath) -> Receipt:
    """Stop a job's processes where they are, and start no more of its tasks."""
    return await service.jobs.pause(service.jobs.own(caller, parse_job(job)))


@post("/jobs/{job:str}/resume", status_code=200)
async def resume(service: Service, caller: Caller, job: JobPath) -> Receipt:
    """Let a paused job go on."""
    return await service.jobs.resume(service.jobs.own(caller, parse_job(job)))


@post("/jobs/{job:str}/retry", status_code=200)
async def retry(
    service: Service, caller: Caller, job: JobPath, data: RetryTerms, index: Index = None
) -> Receipt:
    """Run a job's failed tasks again, and what they blocked."""
    return await service.jobs.retry(service.jobs.own(caller, parse_job(job)), index, data)


@post("/wait", status_code=200)
async def wait(service: Service, caller: Caller, data: Watch) -> list[JobInfo]:
    """The given jobs, as soon as one of them has ended or the timeout has passed."""
    return await service.jobs.wait(caller, data)


@get("/endings")
async def list_endings(
    service: Service, cursor: str = "", timeout: Annotated[float, Parameter(ge=0, le=60)] = 0
) -> Endings:
    """The jobs that have ended since a cursor, as soon as there is one or the timeout has passed.

    To follow many jobs, get a cursor, look at each job once, and then only at those named here.
    """
    return await service.endings.since(cursor, timeout)


@post("/prune", status_code=200)
async def prune(service: Service, caller: Caller, data: Pruning) -> Pruned:
    """Delete your old jobs, or as administrator everyone's, unless a job that stays needs them."""
    return await service.pruning.prune(caller, data.older_than)


def job_view(service: Service, caller: Caller, job: Job) -> JobView:
    use, tail = service.use_of(job), service.jobs.tail(caller, job)
    return JobView(caller, service.reader, service.job_folders, job, use, tail)


JOB_ROUTES = [
    get_server,
    stop_server,
    restart_server,
    open_page,
    close_page,
    get_metrics,
    submit,
    submit_batch,
    dry_run,
    rerun,
    dry_rerun,
    list_jobs,
    list_queue,
    get_job,
    update,
    list_tasks,
    get_task,
    why,
    attach,
    detach,
    cancel,
    cancel_jobs,
    hold,
    requeue,
    send_signal,
    pause,
    resume,
    retry,
    wait,
    list_endings,
    prune,
]
