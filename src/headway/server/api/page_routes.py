"""The web page, and the routes that only it uses. They are no part of the public API."""

from headway.server.api.machine_routes import get_machines
from headway.server.api.page_booking_routes import PAGE_BOOKING_ROUTES
from headway.server.api.page_calendar_routes import get_calendar_chart
from headway.server.api.page_context_routes import get_caller
from headway.server.api.page_job_list_routes import PAGE_JOB_LIST_ROUTES
from headway.server.api.page_job_routes import PAGE_JOB_ROUTES
from headway.server.api.page_log_routes import PAGE_LOG_ROUTES

PAGE_ROUTES = [
    get_caller,
    get_machines,
    get_calendar_chart,
    *PAGE_JOB_LIST_ROUTES,
    *PAGE_BOOKING_ROUTES,
    *PAGE_JOB_ROUTES,
    *PAGE_LOG_ROUTES,
]
