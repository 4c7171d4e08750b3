"""A user's own address: setting, showing, testing and removing it. No answer has its URL."""

import time

from msgspec.structs import replace

from headway.model.errors import HeadwayError, NotFoundError, RefusedError
from headway.model.notifications import Address, AddressInfo, NewAddress, check_url
from headway.model.users import Caller
from headway.model.views import moment
from headway.server.background.notifier import Notifier
from headway.server.services.users import UserService


class NotificationService:
    def __init__(self, notifier: Notifier, users: UserService) -> None:
        self.notifier = notifier
        self._outbox = notifier.outbox
        self._users = users

    def show(self, caller: Caller) -> AddressInfo:
        if caller.scope:
            raise caller.beyond_token()
        if (address := self._outbox.address(caller.name)) is None:
            return AddressInfo(caller.name)
        return AddressInfo(
            user=caller.name,
            service=address.service,
            zone=address.zone,
            last_sent=moment(address.last_sent),
            last_failed=moment(address.last_failed),
            problem=address.problem,
            waiting=self._outbox.count_due(caller.name, time.time()),
            dropped=address.dropped,
        )

    async def set(self, caller: Caller, request: NewAddress) -> AddressInfo:
        """An address is stored only once a test has reached it. What waits then goes there."""
        address = Address(
            user=caller.name,
            account=caller.account,
            url=check_url(request.url),
            env=request.env,
            zone=request.zone,
        )
        async with self.notifier.lock(caller.name):
            self._check_current(caller)
            try:
                address = await self.notifier.send_test(address)
            except HeadwayError as error:
                raise type(error)(f"{error} The address was not stored.") from None
            self._check_current(caller)
            self._outbox.put(address)
        self.notifier.watch(caller.name)
        return self.show(caller)

    async def test(self, caller: Caller) -> AddressInfo:
        async with self.notifier.lock(caller.name):
            address = self._address(caller)
            try:
                tested = await self.notifier.send_test(address)
            except HeadwayError as error:
                self._outbox.amend(replace(address, last_failed=time.time(), problem=str(error)))
                raise
            self._outbox.amend(tested)
        self.notifier.watch(caller.name)
        return self.show(caller)

    def remove(self, caller: Caller) -> AddressInfo:
        self._outbox.remove(caller.name)
        return self.show(caller)

    def _address(self, caller: Caller) -> Address:
        if address := self._outbox.address(caller.name):
            return address
        raise NotFoundError("You have no address. Store one with `headway notify URL`.")

    def _check_current(self, caller: Caller) -> None:
        if not self._users.is_current(caller):
            raise RefusedError(f"{caller.name} has been removed meanwhile.")
