"""The web page's routes for its list of jobs, and for the outlook of one job."""

from typing import Annotated

from litestar import get
from litestar.params import Parameter

from headway.model.jobs import State
from headway.model.limits import MAX_NUMBER
from headway.model.names import parse_job
from headway.model.users import Caller
from headway.server.services.service import Service
from headway.server.views.job_list import JobPage, OutlookInfo, job_page, outlooks_of
from headway.store.job_search import JobSearch

MAX_SEARCH_LENGTH = 300

Cursor = Annotated[int | None, Parameter(ge=1, le=MAX_NUMBER)]


@get("/page/jobs", include_in_schema=False)
async def get_job_page(
    service: Service,
    text: Annotated[str, Parameter(max_length=MAX_SEARCH_LENGTH)] = "",
    user: str | None = None,
    only: Annotated[State | None, Parameter(query="state")] = None,
    unfinished: bool = False,
    since: float | None = None,
    until: float | None = None,
    before: Cursor = None,
    after: Cursor = None,
) -> JobPage:
    """`since` and `until` are in seconds since the epoch. `before` and `after` are job numbers."""
    search = JobSearch(
        text=text, user=user, state=only, unfinished=unfinished, since=since, until=until
    )
    return await job_page(service.driver, search, before, after)


@get("/page/outlook/{job:str}", include_in_schema=False)
async def get_outlook(service: Service, caller: Caller, job: str) -> OutlookInfo | None:
    info = service.reader.info(service.jobs.resolve(caller, parse_job(job)))
    return (await outlooks_of(service.driver, [info])).get(info.id)


PAGE_JOB_LIST_ROUTES = [get_job_page, get_outlook]
