"""The routes for users and their usage. Their docstrings are OpenAPI descriptions."""

import time
from datetime import UTC, datetime
from typing import Annotated

from litestar import delete, get, patch, post, put
from litestar.params import Parameter

from headway.model.requests import NewLimits, NewUser, UserChange
from headway.model.users import Caller
from headway.model.views import Invitation, KeyOffer, RevokedKey, Usage, UserInfo
from headway.server.api.authentication import ADMIN_ONLY
from headway.server.services.service import Service
from headway.server.views.usage import usage

DEFAULT_PERIOD_SECONDS = 30 * 86_400

UserPath = Annotated[str, Parameter(description="A user's name.")]


@get("/users")
async def list_users(service: Service) -> list[UserInfo]:
    """The administrator, and then the other users."""
    return service.user_service.listing()


@post("/users", guards=ADMIN_ONLY)
async def add_user(service: Service, data: NewUser) -> Invitation:
    """Add a user. The answer has their token, which is stored only as a hash."""
    return service.user_service.add(data)


@post("/users/{user:str}/token", status_code=200)
async def renew_token(service: Service, caller: Caller, user: UserPath) -> Invitation:
    """Revoke a user's token, and give them a new one."""
    return service.user_service.renew(caller, user)


@patch("/users/{user:str}", guards=ADMIN_ONLY)
async def change_user(service: Service, user: UserPath, data: UserChange) -> UserInfo:
    """Choose under which account a user's tasks run, those that are waiting included."""
    return service.user_service.change(user, data)


@post("/users/{user:str}/key", status_code=200)
async def offer_key(service: Service, caller: Caller, user: UserPath) -> KeyOffer:
    """The public key that the user's account must authorize, to have tasks run under it."""
    return service.user_service.offer_key(caller, user)


@put("/users/{user:str}/key")
async def confirm_key(service: Service, caller: Caller, user: UserPath) -> UserInfo:
    """Have the server try that key on its own host, and use it from now on if sshd accepts it."""
    return await service.user_service.confirm_key(caller, user)


@delete("/users/{user:str}/key", status_code=200)
async def revoke_key(service: Service, caller: Caller, user: UserPath) -> RevokedKey:
    """Have the server and its workers delete the key to the user's account."""
    return service.user_service.revoke_key(caller, user)


@delete("/users/{user:str}", status_code=200, guards=ADMIN_ONLY)
async def remove_user(service: Service, user: UserPath) -> UserInfo:
    """Revoke a user's token for good, and delete their key. Their jobs and bookings stay."""
    return service.user_service.remove(user)


@patch("/limits", guards=ADMIN_ONLY)
async def set_limits(service: Service, data: NewLimits) -> list[UserInfo]:
    """Limit how much and how far ahead users book. Bookings that are made already stay."""
    return service.user_service.limit(data)


@get("/usage")
async def get_usage(
    service: Service, since: datetime | None = None, until: datetime | None = None
) -> Usage:
    """The CPU and GPU time that each user held, and the GPU time used.

    The default is the last 30 days.
    """
    now = time.time()
    end = _seconds(until) if until else now
    start = _seconds(since) if since else end - DEFAULT_PERIOD_SECONDS
    return usage(service.driver.queries, service.reader, service.live, max(start, 0.0), end, now)


def _seconds(moment: datetime) -> float:
    """One without a zone is in UTC."""
    return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0.0)


USER_ROUTES = [
    list_users,
    add_user,
    renew_token,
    change_user,
    offer_key,
    confirm_key,
    revoke_key,
    remove_user,
    set_limits,
    get_usage,
]
