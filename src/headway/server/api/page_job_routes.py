"""The routes for the tasks on a job's web page. They are no part of the public API."""

import shlex
from typing import Annotated

from litestar import get
from litestar.params import Parameter
from msgspec.structs import asdict

from headway.model.limits import MAX_NUMBER
from headway.model.names import parse_job
from headway.model.task_words import outcome_of
from headway.model.users import Caller
from headway.model.views import TaskDetails
from headway.server.api.job_routes import JobPath, Number, StateQuery, job_view
from headway.server.services.job_page import PlotAnswer, PlotRequest, Selection, TableAnswer
from headway.server.services.service import Service
from headway.server.views.job_page.axes import ScaleChoice
from headway.server.views.job_page.columns import TaskSource
from headway.server.views.task_values import TaskValues

FilterQuery = Annotated[str, Parameter(query="filter", max_length=1000)]


@get("/page/jobs/{job:str}/table", include_in_schema=False)
async def get_task_table(
    service: Service,
    caller: Caller,
    job: JobPath,
    only: StateQuery = None,
    typed: FilterQuery = "",
    sort: list[str] | None = None,
    page: Annotated[int, Parameter(ge=1, le=MAX_NUMBER)] = 1,
) -> TableAnswer:
    source = _source(service, caller, job)
    return await service.job_page.table(source, Selection(only, typed), sort or [], page)


@get("/page/jobs/{job:str}/plot", include_in_schema=False)
async def get_task_plot(
    service: Service,
    caller: Caller,
    job: JobPath,
    x: str,
    y: str,
    only: StateQuery = None,
    typed: FilterQuery = "",
    colour: str | None = None,
    x_scale: ScaleChoice = "auto",
    y_scale: ScaleChoice = "auto",
    known_version: str | None = None,
) -> PlotAnswer:
    request = PlotRequest(
        x=x, y=y, colour=colour, x_scale=x_scale, y_scale=y_scale, known_version=known_version
    )
    source = _source(service, caller, job)
    return await service.job_page.plot(source, Selection(only, typed), request)


class PickedTask(TaskDetails, frozen=True, kw_only=True):
    """A task, with its outcome as the table words it and its command as a shell would need it."""

    outcome: str | None
    command: str


@get("/page/jobs/{job:str}/tasks/{index:int}", include_in_schema=False)
async def get_picked_task(
    service: Service, caller: Caller, job: JobPath, index: Number
) -> PickedTask:
    found = service.jobs.job(caller, parse_job(job), index)
    task = await job_view(service, caller, found).task(index)
    return PickedTask(**asdict(task), outcome=outcome_of(task), command=shlex.join(task.argv))


def _source(service: Service, caller: Caller, job: str) -> TaskSource:
    found = service.jobs.job(caller, parse_job(job))
    values = TaskValues(service.reader, caller, found.id, found.spec)
    live_jobs = service.driver.queries.jobs
    return TaskSource(service.reader, found, service.use_of(found), values, live_jobs)


PAGE_JOB_ROUTES = [get_task_table, get_task_plot, get_picked_task]
