"""Users and their limits, from Python."""

from typing import TypedDict, Unpack

from headway.client.keywords import Duration, given_of, seconds
from headway.client.transport import Transport
from headway.model.names import check_user_name
from headway.model.requests import NewLimits, NewUser, UserChange
from headway.model.views import Invitation, ServerInfo, UserInfo

_Infos = list[UserInfo]


class BookingLimits(TypedDict, total=False):
    """The keywords of `Users.limit`. A value of None lifts that limit."""

    ahead: Duration | None
    cpu_hours: float | None
    gpu_hours: float | None


class Users:
    """A client's `users`. Its methods mirror `headway user`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def add(
        self,
        name: str,
        *,
        account: str | None = None,
        read_only: bool = False,
        shared_account: bool = False,
    ) -> Invitation:
        request = NewUser(
            name=name, account=account, read_only=read_only, shared_account=shared_account
        )
        return self._transport.call("POST", "/users", Invitation, request)

    def set(self, name: str, *, shared_account: bool) -> UserInfo:
        change = UserChange(shared_account=shared_account)
        return self._transport.call("PATCH", f"/users/{check_user_name(name)}", UserInfo, change)

    def token(self, name: str | None = None) -> Invitation:
        """Replace a user's token or, without a name, your own."""
        if name is None:
            name = self._transport.call("GET", "/server", ServerInfo).user
        return self._transport.call("POST", f"/users/{check_user_name(name)}/token", Invitation)

    def remove(self, name: str) -> UserInfo:
        return self._transport.call("DELETE", f"/users/{check_user_name(name)}", UserInfo)

    def limit(self, name: str | None = None, **limits: Unpack[BookingLimits]) -> _Infos:
        """Limit one user's bookings, or those of each user who has no such limit of their own."""
        given = given_of(limits, BookingLimits)
        changes: dict[str, float | None] = {}
        for keyword in limits:
            field = keyword.replace("hours", "time")
            if keyword not in given:
                changes[field] = None
            elif keyword == "ahead":
                changes[field] = seconds(given[keyword])
            else:
                changes[field] = given[keyword] * 3600
        return self._transport.call("PATCH", "/limits", _Infos, NewLimits(name, **changes))

    def list(self) -> _Infos:
        return self._transport.call("GET", "/users", _Infos)
