"""The routes by which the web page reads a task's output."""

from typing import Annotated

import msgspec
from litestar import Response, get
from litestar.params import Parameter

from headway.model.errors import ForbiddenError
from headway.model.jobs import Stream
from headway.model.limits import MAX_NUMBER
from headway.model.names import parse_job
from headway.model.users import Caller
from headway.server.api.job_routes import JobPath, Number
from headway.server.api.log_routes import Node
from headway.server.services.service import Service
from headway.server.views.task_log import LogOutline, TaskLog


@get("/page/logs/{job:str}/{index:int}", include_in_schema=False)
async def get_log_outline(
    service: Service, caller: Caller, job: JobPath, index: Number, node: Node = None
) -> LogOutline:
    return await _task_log(service, caller, job, index).outline(node)


@get(
    "/page/logs/{job:str}/{index:int}/{attempt:int}",
    media_type="application/octet-stream",
    include_in_schema=False,
)
async def get_log_piece(
    service: Service,
    caller: Caller,
    job: JobPath,
    index: Number,
    attempt: Number,
    stream: Stream = Stream.STDOUT,
    node: Number = 0,
    offset: Number = 0,
    last: Annotated[int | None, Parameter(ge=1, le=MAX_NUMBER)] = None,
) -> Response[bytes]:
    log = _task_log(service, caller, job, index)
    data, position = await log.piece(attempt, stream, node, offset, last)
    return Response(data, headers={"Headway-Position": msgspec.json.encode(position).decode()})


def _task_log(service: Service, caller: Caller, reference: str, index: int) -> TaskLog:
    job = service.jobs.job(caller, parse_job(reference), index)
    if not caller.may_access(job.spec.user, job.spec.account):
        raise ForbiddenError(
            f"Only its owner and the administrator may read the logs of job {job.id}."
        )
    return TaskLog(service, job, index)


PAGE_LOG_ROUTES = [get_log_outline, get_log_piece]
