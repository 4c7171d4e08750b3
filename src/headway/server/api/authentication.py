"""Authentication: finding out who calls, before any route runs. A stranger learns nothing.

No cookie is set or read, so another site's page can borrow no rights from a browser.
"""

from collections.abc import Callable, Container
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from litestar import MediaType
from litestar.connection import ASGIConnection
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from headway.model.errors import ForbiddenError, HeadwayError, UnauthorizedError
from headway.model.requests import API
from headway.model.users import Caller
from headway.model.views import Problem

_REFUSAL_HEADERS = {"WWW-Authenticate": "Bearer", "Connection": "close"}


def authenticated(
    app: ASGIApp,
    identify: Callable[[bytes], Caller],
    anonymous: Caller | None,
    hosts: Container[bytes] | None = None,
) -> ASGIApp:
    """A request with no token at all is taken to be from `anonymous`, if there is one.

    `hosts` are the only names by which it may be called, if there is such a limit.
    """

    async def authenticate(scope: Scope, receive: Receive, send: Send) -> None:
        headers, is_page = dict(scope["headers"]), scope["path"] == "/"
        token = headers.get(b"authorization")
        if token is None and is_page:  # A browser that is sent here can give no header.
            query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
            token = query["token"].encode() if "token" in query else None
        try:
            if token is None and anonymous:
                scope["user"] = anonymous
            else:
                scope["user"] = identify((token or b"").removeprefix(b"Bearer "))
            _check_origin(headers, hosts)
            if scope["user"].read_only:
                _check_only_reads(scope)
        except HeadwayError as error:
            await _refusal(error, is_page)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return authenticate


def _check_origin(headers: dict[bytes, bytes], hosts: Container[bytes] | None) -> None:
    host = headers.get(b"host", b"")
    name = host if host.endswith(b"]") else host.rsplit(b":", 1)[0]
    foreign = headers.get(b"origin", b"://" + host).partition(b"://")[2] != host
    if foreign or (hosts is not None and name not in hosts):
        raise ForbiddenError("This server takes no requests from the pages of other sites.")


def _check_only_reads(scope: Scope) -> None:
    """Judged by the method, so that a new route is closed to such users unless it is a GET."""
    if scope.get("method") not in ("GET", "HEAD") and scope["path"] != f"{API}/wait":
        raise ForbiddenError(
            f"{scope['user'].name} is a read-only user. Use `headway login` with another token."
        )


def _refusal(error: HeadwayError, is_page: bool) -> ASGIResponse:
    if is_page and isinstance(error, UnauthorizedError):
        from headway.web.page import signed_out_page

        page = signed_out_page()
        body, headers, kind = page.html.encode(), page.headers, MediaType.HTML
    else:
        problem = Problem(error.kind, str(error))
        body, headers, kind = msgspec.json.encode(problem), {}, MediaType.JSON
    return ASGIResponse(
        body=body, status_code=error.status, headers=headers | _REFUSAL_HEADERS, media_type=kind
    )


async def _admin_only(connection: ASGIConnection[Any, Caller, Any, Any], _: object) -> None:
    if not connection.user.admin:
        raise ForbiddenError("Only the administrator, who owns the server, may do that.")


ADMIN_ONLY = [_admin_only]
