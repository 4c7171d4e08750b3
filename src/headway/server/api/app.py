"""The HTTP application: its routes, its OpenAPI document, and one form for every error."""

import logging
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.di import Provide
from litestar.exceptions import HTTPException, ValidationException
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.plugins import JsonRenderPlugin

from headway.model.errors import FAULT, BadInputError, HeadwayError, NotFoundError
from headway.model.limits import MAX_REQUEST_BYTES
from headway.model.requests import API
from headway.model.units import format_size
from headway.model.users import Caller
from headway.model.views import Problem
from headway.model.wording import worded
from headway.server.api.calendar_routes import CALENDAR_ROUTES
from headway.server.api.call_routes import CALL_ROUTES
from headway.server.api.job_routes import JOB_ROUTES
from headway.server.api.large_bodies import LARGE_BODY_BYTES, NESTED_TOO_DEEPLY, decode_body
from headway.server.api.log_routes import LOG_ROUTES
from headway.server.api.notification_routes import NOTIFICATION_ROUTES
from headway.server.api.page_routes import PAGE_ROUTES
from headway.server.api.result_routes import RESULT_ROUTES
from headway.server.api.site_routes import SITE_ROUTES
from headway.server.api.step_routes import STEP_ROUTES
from headway.server.api.user_routes import USER_ROUTES
from headway.server.api.worker_routes import WORKER_ROUTES
from headway.server.forks import in_fork, slot_for
from headway.server.services.service import Service
from headway.server.views import answers

_TOO_LARGE = 413
_ERRORS = {
    400: "The request is malformed. Nothing was changed.",
    401: "The token is missing or not valid.",
    403: "It is another user's, or only the administrator may do it.",
    404: "There is no such job, task, attempt, booking, worker, user, site or pilot.",
    409: "The request cannot be granted. Nothing was changed.",
    503: "The server is stopping, or cannot use its state file.",
}

logger = logging.getLogger(__name__)


class _Request(Request[Caller, Any, Any]):
    async def json(self) -> Any:
        body, data = await self.body(), self.route_handler.parsed_data_field
        if data and len(body) >= LARGE_BODY_BYTES:
            async with slot_for("body"):
                return await in_fork(decode_body, body, data.annotation)
        try:
            return await super().json()
        except RecursionError:
            raise BadInputError(NESTED_TOO_DEEPLY) from None


class _DocumentRenderer(JsonRenderPlugin):
    def render(self, request: Request[Any, Any, Any], openapi_schema: dict[str, Any]) -> bytes:
        """Litestar writes `int | float` as a `oneOf`, which rules out integers: they are both."""
        document = super().render(request, openapi_schema)
        return document.replace(
            b'"oneOf":[{"type":"integer"},{"type":"number"}]', b'"type":"number"'
        )


def build_app(service: Service) -> Litestar:
    routes = [
        *JOB_ROUTES,
        *LOG_ROUTES,
        *RESULT_ROUTES,
        *STEP_ROUTES,
        *CALL_ROUTES,
        *CALENDAR_ROUTES,
        *WORKER_ROUTES,
        *SITE_ROUTES,
        *USER_ROUTES,
        *NOTIFICATION_ROUTES,
    ]
    for route in routes:
        route.responses = {
            status: ResponseSpec(Problem, description=text, generate_examples=False)
            for status, text in _ERRORS.items()
        }
    return Litestar(
        [Router(API, route_handlers=routes), *PAGE_ROUTES],
        dependencies={
            "service": Provide(lambda: service, sync_to_thread=False),
            "caller": Provide(_caller, sync_to_thread=False),
        },
        exception_handlers={Exception: _answer_error},
        request_class=_Request,
        request_max_body_size=MAX_REQUEST_BYTES,
        response_headers={"X-Content-Type-Options": "nosniff"},
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="Headway",
            version=version("headway"),
            path=API,
            render_plugins=[_DocumentRenderer()],
            use_handler_docstrings=True,
            operation_id_creator=lambda route, *_: route.handler_name,
        ),
    )


def _caller(request: Request[Caller, Any, Any], service: Service) -> Caller:
    """It takes `service` only to come after it: Litestar starts tasks for independent ones."""
    return request.user


def _answer_error(_: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    if isinstance(error, HeadwayError):
        return Response(answers.problem(error), status_code=error.status)
    if isinstance(error, HTTPException) and error.status_code < HeadwayError.status:
        kind = NotFoundError if error.status_code == NotFoundError.status else BadInputError
        return Response(Problem(kind.kind, _describe(error)), status_code=error.status_code)
    logger.error("A request failed.", exc_info=error)
    problem = Problem(HeadwayError.kind, FAULT)
    return Response(problem, status_code=HeadwayError.status)


def _describe(error: HTTPException) -> str:
    if error.status_code == _TOO_LARGE:
        return f"The request is larger than the limit of {format_size(MAX_REQUEST_BYTES)}."
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        faults = ((fault.get("key", "body"), fault["message"]) for fault in error.extra)
        detail = " ".join(f"{'state' if key == 'only' else key}: {text}." for key, text in faults)
    else:
        detail = error.detail
    if error.status_code == NotFoundError.status:
        return worded(detail, page="The server has nothing at this address.")
    return worded(detail, page="A value in the form or the address is not valid. Check them.")
