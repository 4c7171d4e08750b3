"""The routes for jobs that call a Python function. Their docstrings are OpenAPI descriptions."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from litestar import Request, get, post, put
from litestar.exceptions import InternalServerException
from litestar.params import Parameter
from litestar.response import Stream

from headway.model.calls import CallsQuery, CallUpdates, ChangedJobs
from headway.model.errors import BadInputError
from headway.model.limits import MAX_NUMBER
from headway.model.names import parse_job
from headway.model.requests import PAYLOAD_ID
from headway.model.users import Caller
from headway.server.api.job_routes import JobPath, Number
from headway.server.services.payloads import Download
from headway.server.services.service import Service

_BINARY = "application/octet-stream"

AttemptNumber = Annotated[int, Parameter(ge=1, le=MAX_NUMBER)]


@put("/payloads/{payload:str}", request_max_body_size=None)
async def store_payload(
    service: Service,
    caller: Caller,
    request: Request[Any, Any, Any],
    payload: Annotated[str, Parameter(pattern=PAYLOAD_ID, description="A new, random id.")],
) -> None:
    """Store the body, a function and its calls' arguments, for a submission to name."""
    await service.payloads.store_payload(caller, payload, _body(request))


@get("/jobs/{job:str}/calls/{index:int}", media_type=_BINARY)
async def read_call(service: Service, caller: Caller, job: JobPath, index: Number) -> Stream:
    """For a task: its job's function, and its own arguments."""
    found = service.jobs.job(caller, parse_job(job), index)
    return _response(service.payloads.read_call(caller, found, index))


@put("/jobs/{job:str}/calls/{index:int}", request_max_body_size=None)
async def store_reply(
    service: Service,
    caller: Caller,
    request: Request[Any, Any, Any],
    job: JobPath,
    index: Number,
    attempt: AttemptNumber = 1,
) -> None:
    """For a running task: store the body as its reply. It is on disk before the answer is sent."""
    found = service.jobs.job(caller, parse_job(job), index)
    await service.payloads.store_reply(caller, found, index, attempt, _body(request))


@get("/jobs/{job:str}/replies/{index:int}", media_type=_BINARY)
async def read_reply(
    service: Service, caller: Caller, job: JobPath, index: Number, attempt: AttemptNumber = 1
) -> Stream:
    """What an attempt's function returned or raised, as its task sent it."""
    found = service.jobs.job(caller, parse_job(job), index)
    return _response(service.payloads.read_reply(caller, found, index, attempt))


@get("/calls/changes")
async def wait_for_calls(
    service: Service,
    caller: Caller,
    cursor: str = "",
    timeout: Annotated[float, Parameter(ge=0, le=60)] = 30.0,
) -> ChangedJobs:
    """Which of your jobs may have news of calls, since the answer that gave this `cursor`.

    It waits until there is one, or the timeout has passed. Without a cursor it answers at once.
    """
    return await service.calls.changed_jobs(caller, cursor, timeout)


@post("/calls/updates", status_code=200)
async def update_calls(service: Service, caller: Caller, data: CallsQuery) -> CallUpdates:
    """The calls of your jobs that have come further than you know."""
    return service.calls.updates(caller, data.jobs)


async def _body(request: Request[Any, Any, Any]) -> AsyncIterator[bytes]:
    try:
        async for piece in request.stream():
            yield piece
    except InternalServerException:  # This is how Litestar says that the caller has gone.
        raise BadInputError("The request ended before its body did.") from None


def _response(download: Download) -> Stream:
    return Stream(download.pieces, headers={"Content-Length": str(download.size)})


CALL_ROUTES = [store_payload, read_call, store_reply, read_reply, wait_for_calls, update_calls]
