"""The routes for a job's results. Their docstrings are OpenAPI descriptions."""

from litestar import get
from msgspec.structs import replace

from headway.model.names import parse_job
from headway.model.task_table import JobWarnings, TablePage
from headway.model.users import Caller
from headway.server.api.job_routes import JobPath, Number, StateQuery
from headway.server.services.service import Service
from headway.server.views.job_warnings import job_warnings
from headway.server.views.snapshots import snapshot_notes
from headway.server.views.task_table import table_page
from headway.server.views.task_values import TaskValues


@get("/jobs/{job:str}/table", include_in_schema=False)
async def get_table(
    service: Service, caller: Caller, job: JobPath, only: StateQuery = None, first: Number = 0
) -> TablePage:
    """For `headway tasks` alone: its rows are arrays, which any release may change."""
    found = service.jobs.job(caller, parse_job(job))
    values = TaskValues(service.reader, caller, found.id, found.spec)
    return table_page(service.reader, found, service.use_of(found), values, only, first)


@get("/jobs/{job:str}/warnings")
async def get_warnings(service: Service, caller: Caller, job: JobPath) -> JobWarnings:
    """Which of a job's scripts differed between its tasks, and whether results were ignored."""
    found = service.jobs.job(caller, parse_job(job))
    values = TaskValues(service.reader, caller, found.id, found.spec)
    warnings = await job_warnings(service.reader, found, values)
    return replace(warnings, snapshot_notes=snapshot_notes(service.reader, found))


RESULT_ROUTES = [get_table, get_warnings]
