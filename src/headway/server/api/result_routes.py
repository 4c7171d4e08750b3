"""The routes for a job's results. Their docstrings are OpenAPI descriptions."""

from litestar import get
from msgspec.structs import replace

from headway.model.limits import MAX_NUMBER
from headway.model.names import parse_job
from headway.model.task_table import JobWarnings, TablePage
from headway.model.users import Caller
from headway.server.api.job_routes import Index, JobPath, Number, StateQuery
from headway.server.services.service import Service
from headway.server.views.job_warnings import job_warnings
from headway.server.views.snapshots import snapshot_notes
from headway.server.views.task_table import page_breaks, table_page
from headway.server.views.task_values import TaskValues


@get("/jobs/{job:str}/table", include_in_schema=False)
async def get_table(
    service: Service,
    caller: Caller,
    job: JobPath,
    only: StateQuery = None,
    first: Number = 0,
    before: Index = None,
) -> TablePage:
    """For `headway tasks` alone: its rows are arrays, which any release may change."""
    found = service.jobs.job(caller, parse_job(job))
    values = TaskValues(service.reader, caller, found.id, found.spec)
    span = range(first, MAX_NUMBER + 1 if before is None else before)
    return table_page(service.reader, found, service.use_of(found), values, only, span)


@get("/jobs/{job:str}/table/breaks", include_in_schema=False)
async def get_page_breaks(
    service: Service, caller: Caller, job: JobPath, only: StateQuery = None
) -> list[int]:
    return page_breaks(service.jobs.job(caller, parse_job(job)), only)


@get("/jobs/{job:str}/warnings")
async def get_warnings(service: Service, caller: Caller, job: JobPath) -> JobWarnings:
    """Which of a job's scripts differed between its tasks, and whether results were ignored."""
    found = service.jobs.job(caller, parse_job(job))
    values = TaskValues(service.reader, caller, found.id, found.spec)
    warnings = await job_warnings(service.reader, found, values)
    return replace(warnings, snapshot_notes=snapshot_notes(service.reader, found))


RESULT_ROUTES = [get_table, get_page_breaks, get_warnings]
