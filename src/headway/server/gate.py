"""What stands between the TCP port and the API: a caller without the token learns nothing."""

from hmac import compare_digest

import msgspec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from headway.model.errors import UnauthorizedError
from headway.model.views import Problem

_REFUSAL = "The token is missing or no longer valid. Use `headway login` with a new one."


def behind_token(app: ASGIApp, token: str) -> ASGIApp:
    expected = f"Bearer {token}".encode()

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        if compare_digest(dict(scope["headers"]).get(b"authorization", b""), expected):
            await app(scope, receive, send)
            return
        refusal = ASGIResponse(
            body=msgspec.json.encode(Problem(UnauthorizedError.kind, _REFUSAL)),
            status_code=UnauthorizedError.status,
            headers={"WWW-Authenticate": "Bearer", "Connection": "close"},
        )
        await refusal(scope, receive, send)

    return gate
