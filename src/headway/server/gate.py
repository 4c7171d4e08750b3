"""What stands before the API: it finds out who calls, and a stranger learns nothing."""

from collections.abc import Callable
from typing import Any

import msgspec
from litestar.connection import ASGIConnection
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from headway.model.errors import ForbiddenError, HeadwayError
from headway.model.users import Caller
from headway.model.views import Problem


def gated(app: ASGIApp, identify: Callable[[bytes], Caller], anonymous: Caller | None) -> ASGIApp:
    """A request with no token at all is taken to be from `anonymous`, if there is one."""

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        header = dict(scope["headers"]).get(b"authorization")
        try:
            if header is None and anonymous:
                scope["user"] = anonymous
            else:
                scope["user"] = identify((header or b"").removeprefix(b"Bearer "))
        except HeadwayError as error:
            refusal = ASGIResponse(
                body=msgspec.json.encode(Problem(error.kind, str(error))),
                status_code=error.status,
                headers={"WWW-Authenticate": "Bearer", "Connection": "close"},
            )
            await refusal(scope, receive, send)
        else:
            await app(scope, receive, send)

    return gate


async def _admin_only(connection: ASGIConnection[Any, Caller, Any, Any], _: object) -> None:
    if not connection.user.admin:
        raise ForbiddenError("Only the administrator, who owns the server, may do that.")


ADMIN_ONLY = [_admin_only]
