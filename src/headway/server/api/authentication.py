"""Authentication: finding out who calls, before any route runs. A stranger learns nothing.

No cookie is set or read, so another site's page can borrow no rights from a browser.
"""

from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

import msgspec
from litestar import MediaType
from litestar.connection import ASGIConnection
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec.structs import replace

from headway.model.access import JOB_TOKEN_HEADER
from headway.model.errors import ForbiddenError, HeadwayError, UnauthorizedError
from headway.model.requests import API
from headway.model.users import Caller, JobScope
from headway.model.views import Problem
from headway.model.wording import worded, wording

_REFUSAL_HEADERS = {"WWW-Authenticate": "Bearer", "Connection": "close"}
_JOB_TOKEN_HEADER = JOB_TOKEN_HEADER.lower().encode()
_FOR_ITS_OWN_JOB = ("steps", "signal", "requeue", "cancel", "calls")
"""What a job's token may call below `/jobs/{its job}` from any worker."""


def authenticated(
    app: ASGIApp,
    identify: Callable[[bytes], Caller],
    anonymous: Caller | None,
    hosts: Container[bytes] | None = None,
    of_job: Callable[[bytes, Caller | None], Caller] | None = None,
) -> ASGIApp:
    """A request with no token at all is taken to be from `anonymous`, if there is one.

    `hosts` are the only names by which it may be called, if there is such a limit. `of_job`
    tells who calls with a job's token, given who they are without it.
    """

    def person(token: bytes | None) -> Caller:
        if token is None and anonymous:
            return anonymous
        return identify((token or b"").removeprefix(b"Bearer "))

    def caller(token: bytes | None, job_token: bytes | None) -> Caller:
        if not (job_token and of_job):
            return person(token)
        found = None
        with suppress(UnauthorizedError):
            found = person(token)
        return of_job(job_token, found)

    async def authenticate(scope: Scope, receive: Receive, send: Send) -> None:
        if file := _file_of_page(scope["path"]):
            await file(scope, receive, send)
            return
        headers = dict(scope["headers"])
        try:
            found = caller(headers.get(b"authorization"), headers.get(_JOB_TOKEN_HEADER))
            _check_origin(headers, hosts)
            scope["user"] = _for_request(found, scope)
        except HeadwayError as error:
            await _refusal(error)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return _in_wording_asked_for(authenticate)


def _in_wording_asked_for(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        with wording(for_page=(b"headway-wording", b"page") in scope["headers"]):
            await app(scope, receive, send)

    return serve


def _file_of_page(path: str) -> ASGIResponse | None:
    """The page and its scripts are open to all, since a browser loads them with no token."""
    if path != "/" and not path.startswith("/static/"):
        return None
    from headway.web.page import page, scripts

    if path == "/":
        html, headers = page()
        return ASGIResponse(body=html.encode(), headers=headers, media_type=MediaType.HTML)
    if text := scripts().get(path):
        headers = {"Cache-Control": "no-store"}
        return ASGIResponse(body=text.encode(), headers=headers, media_type="text/javascript")
    return None


def _check_origin(headers: dict[bytes, bytes], hosts: Container[bytes] | None) -> None:
    host = headers.get(b"host", b"")
    name = host if host.endswith(b"]") else host.rsplit(b":", 1)[0]
    foreign = headers.get(b"origin", b"://" + host).partition(b"://")[2] != host
    if foreign or (hosts is not None and name not in hosts):
        raise ForbiddenError("This server takes no requests from the pages of other sites.")


def _for_request(caller: Caller, scope: Scope) -> Caller:
    """The caller with the rights that they have in this request. Raises if they may not make it.

    It is judged by the method and the path, so that a new route is closed to read-only users and
    to jobs' tokens unless it is a GET.
    """
    only_reads = scope.get("method") in ("GET", "HEAD") or scope["path"] == f"{API}/wait"
    if caller.read_only and not only_reads:
        raise ForbiddenError(
            worded(
                f"{caller.name} is a read-only user. Use `headway login` with another token.",
                page=f"You are signed in as {caller.name}, who may look but not change anything.",
            )
        )
    if not caller.scope or _is_within(caller.scope, scope["path"]):
        return caller
    if not only_reads:
        raise caller.beyond_token()
    return replace(caller, read_only=True)


def _is_within(token: JobScope, path: str) -> bool:
    """Whether a job's token acts as the job's owner at a path.

    Whoever runs a worker can read its tokens. One that joined may not submit, which would run its
    commands on the server's host, nor read logs, for which the server opens files that it wrote.
    """
    match path.removeprefix(f"{API}/").split("/"):
        case ["jobs" | "dry-run" | "payloads" | "calls", *_] if not token.joined:
            return True
        case ["jobs", job, route, *_]:
            return job == str(token.job) and route in _FOR_ITS_OWN_JOB
    return False


def _refusal(error: HeadwayError) -> ASGIResponse:
    return ASGIResponse(
        body=msgspec.json.encode(Problem(error.kind, str(error))),
        status_code=error.status,
        headers=_REFUSAL_HEADERS,
        media_type=MediaType.JSON,
    )


async def _admin_only(connection: ASGIConnection[Any, Caller, Any, Any], _: object) -> None:
    if not connection.user.admin:
        raise ForbiddenError("Only the administrator, who owns the server, may do that.")


ADMIN_ONLY = [_admin_only]
