"""What the web page asks before it loads any view."""

import os
import time

from litestar import get
from msgspec import Struct

from headway.model.users import Caller
from headway.server.services.service import Service


class PageContext(Struct, frozen=True):
    user: str
    admin: bool
    host: str
    users: list[str]
    colours: dict[str, int]
    problem: str | None
    now: float


@get("/page/caller", include_in_schema=False)
async def get_caller(service: Service, caller: Caller) -> PageContext:
    users = [user.name for user in service.user_service.listing()]
    return PageContext(
        user=caller.name,
        admin=caller.admin,
        host=os.uname().nodename,
        users=users,
        colours=service.colours.of(users),
        problem=service.driver.problem or service.cluster.info().problem,
        now=time.time(),
    )
