"""The routes that read a job's output. Their docstrings are OpenAPI descriptions."""

from typing import Annotated

from litestar import Response, get
from litestar.params import Parameter
from msgspec.structs import replace

from headway.model.jobs import Stream
from headway.model.limits import MAX_NUMBER
from headway.model.logs import LogChunks
from headway.model.names import parse_job
from headway.model.users import Caller
from headway.server.api.job_routes import Index, JobPath
from headway.server.services.logs import Cursor, Selection
from headway.server.services.service import Service
from headway.server.views.task_values import TaskValues

AttemptNumber = Annotated[int | None, Parameter(ge=1, le=MAX_NUMBER)]
Node = Annotated[int | None, Parameter(ge=0, le=MAX_NUMBER, description="Just this rank.")]


@get("/jobs/{job:str}/logs", media_type="application/octet-stream")
async def read_logs(
    service: Service,
    caller: Caller,
    job: JobPath,
    stream: Stream = Stream.STDOUT,
    index: Index = None,
    attempt: AttemptNumber = None,
    every_attempt: bool = False,
    follow: bool = False,
    node: Node = None,
    tail: Annotated[
        int | None,
        Parameter(ge=1, le=MAX_NUMBER, description="With `index`: skip all but so many bytes."),
    ] = None,
    cursor: str = "0.0.0",
    attached: Annotated[
        bool, Parameter(description="The caller holds the attachment, and has all before `cursor`.")
    ] = False,
) -> Response[bytes]:
    """A piece of a job's output, in index order.

    While the answer has a `Headway-Cursor` header, ask again with that `cursor` for the next piece.
    With `follow`, the pieces go on until the tasks have ended, and some may be empty.
    Where a log has been cut at its bound, a line says how much is left out, and the answer has a
    `Headway-Gap` header.
    """
    selection = Selection(
        index=index,
        attempt=attempt,
        every_attempt=every_attempt,
        follow=follow,
        node=node,
        tail=tail,
        attached=attached,
    )
    found = service.jobs.job(caller, parse_job(job), index)
    piece = await service.jobs.log(caller, found, [stream], selection, Cursor.parse(cursor))
    headers = {"Headway-Cursor": str(piece.next)} if piece.next else {}
    if piece.has_gap:
        headers["Headway-Gap"] = "true"
    return Response(piece.data, headers=headers)


@get("/jobs/{job:str}/logs/chunks")
async def read_log_chunks(
    service: Service,
    caller: Caller,
    job: JobPath,
    stream: Annotated[Stream | None, Parameter(description="Just this one of the two.")] = None,
    index: Index = None,
    attempt: AttemptNumber = None,
    every_attempt: bool = False,
    follow: bool = False,
    node: Node = None,
    last_lines: Annotated[
        int | None,
        Parameter(ge=0, le=MAX_NUMBER, description="Skip all but so many of each task's streams."),
    ] = None,
    values: Annotated[bool, Parameter(description="Give each chunk its task's values.")] = False,
    cursor: str = "0.0.0",
) -> LogChunks:
    """A piece of a job's output, as chunks that say which task and which stream they are from.

    They are in index order, and a node's standard output comes before its standard error. The
    order in which it wrote to the two is not stored.
    """
    selection = Selection(
        index=index,
        attempt=attempt,
        every_attempt=every_attempt,
        follow=follow,
        node=node,
        last_lines=last_lines,
    )
    found = service.jobs.job(caller, parse_job(job), index)
    streams = [stream] if stream else [*Stream]
    piece = await service.jobs.log(caller, found, streams, selection, Cursor.parse(cursor))
    chunks = piece.chunks
    if values and (indexes := [chunk.index for chunk in chunks if chunk.index is not None]):
        rows = TaskValues(service.reader, caller, found.id, found.spec).of(indexes)
        chunks = [replace(chunk, values=row) for chunk, row in zip(chunks, rows, strict=True)]
    return LogChunks(chunks, str(piece.next) if piece.next else None, piece.warnings)


LOG_ROUTES = [read_logs, read_log_chunks]
