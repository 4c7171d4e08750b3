"""The web page, and the routes that only it uses. They are no part of the public API."""

import time

from litestar import get
from msgspec import Struct
from msgspec.structs import asdict, replace

from headway.model.jobs import State
from headway.model.sentences import Sentence
from headway.model.views import JobInfo
from headway.server.api.job_routes import StateQuery
from headway.server.api.machine_routes import get_machines
from headway.server.api.page_booking_routes import PAGE_BOOKING_ROUTES
from headway.server.api.page_context_routes import get_caller
from headway.server.services.service import Service
from headway.server.views.calendar_chart import CalendarChart, calendar_chart

JOBS_SHOWN = 100
EXPLAINING_SECONDS = 0.05
"""Each reason reads the queue, so behind a very long one the later jobs go without."""


class JobRow(JobInfo, frozen=True, kw_only=True):
    reason_parts: Sentence


class JobRows(Struct, frozen=True):
    jobs: list[JobRow]
    more: bool


@get("/page/calendar", include_in_schema=False)
async def get_calendar_chart(service: Service) -> CalendarChart:
    drawn = calendar_chart(service.driver.queries)
    drawn.now = time.time()
    return drawn


@get("/page/jobs", include_in_schema=False)
async def get_job_rows(
    service: Service, only: StateQuery = None, user: str | None = None
) -> JobRows:
    """Jobs that have begun, then those that wait, and then those that are over, latest first."""
    jobs = service.reader.foremost(only, user, JOBS_SHOWN + 1)
    rows, end = [], time.monotonic() + EXPLAINING_SECONDS
    for info in jobs[:JOBS_SHOWN]:
        waits = info.counts[State.WAITING] or info.counts[State.PAUSED]
        job = service.driver.queries.jobs.get(info.id) if waits and time.monotonic() < end else None
        reason_parts = service.jobs.reason(job).reason_parts if job else []
        rows.append(JobRow(**asdict(replace(info, annotations={})), reason_parts=reason_parts))
    return JobRows(rows, len(jobs) > JOBS_SHOWN)


PAGE_ROUTES = [get_caller, get_machines, get_calendar_chart, get_job_rows, *PAGE_BOOKING_ROUTES]
