"""Having one message sent, by a new deputy under its user's account on the server's host."""

import time
from contextlib import suppress
from dataclasses import dataclass

from msgspec import DecodeError, msgpack

from headway.files.accounts import AccountError, Chooser, DeputyProcess, SshAccount
from headway.files.threads import in_thread
from headway.model.errors import BadInputError, RefusedError
from headway.model.framing import Unpacker, pack
from headway.model.notifications import SEND_SECONDS, Address, Message, Send, SendResult
from headway.model.units import format_duration
from headway.model.users import Account
from headway.server.driver import Driver
from headway.store.users import Users
from headway.text.notifications import title_and_body

_MAX_ANSWER_BYTES = 1000


@dataclass(frozen=True)
class Courier:
    driver: Driver
    users: Users
    chooser: Chooser
    is_open_to_users: bool
    """Whether users' tasks may run on this host, or the administrator lets their messages out."""

    async def send(self, address: Address, message: Message) -> str:
        """Return the service's name, or raise a `RefusedError` or `BadInputError` that says why."""
        title, body = title_and_body(message)
        try:
            account = self._account_for(address)
            request = Send(address, account.guest, title, body, message.tone)
            result = await in_thread(_exchange, account, request)
        except AccountError as error:
            raise RefusedError(f"On the server's host, {error}.") from None
        if not result.service:
            raise BadInputError(
                "Apprise cannot use that URL. Check it against the page for its service, at "
                "https://appriseit.com/services/."
            )
        if result.problem:
            raise RefusedError(
                f"Sending by {result.service} failed: {result.problem}. "
                "Check the URL, and that the server's host can reach the service."
            )
        return result.service

    def _account_for(self, address: Address) -> Account:
        chosen = self.chooser.choose(address.account, self.driver.queries.run_as_user)
        if not address.account.guest or isinstance(chosen, SshAccount):
            return chosen  # They can log in to this host as it is.
        if not self.is_open_to_users:
            raise AccountError(
                f"no task of {address.user}'s may run, so no message is sent for them. The "
                "administrator allows that with `notify_without_worker = true` in config.toml"
            )
        user = self.users.named(address.user)
        if not (chosen.guest or (user and user.shared_account)):  # It is only lent to a site.
            raise AccountError(
                f"{address.user} has no account to send from. The administrator shares Headway's "
                f"with `headway user set {address.user} --shared-account`"
            )
        return chosen


def _exchange(account: Account, request: Send) -> SendResult:
    """An account controls its deputy, so the answer is bounded in time and in size."""
    deputy = DeputyProcess(account, clean_env=True)
    deadline = time.monotonic() + SEND_SECONDS
    unpacker, room = Unpacker(), _MAX_ANSWER_BYTES
    try:
        with suppress(OSError, DecodeError):
            deputy.socket.settimeout(SEND_SECONDS)
            deputy.socket.sendall(pack(msgpack.encode(request)))
            while room and (left := deadline - time.monotonic()) > 0:
                deputy.socket.settimeout(left)
                if not (data := deputy.socket.recv(room)):
                    break
                room -= len(data)
                if frames := unpacker.feed(data):
                    return msgpack.decode(frames[0], type=SendResult)
        if time.monotonic() < deadline:
            raise AccountError(deputy.failure_reason())
        raise RefusedError(
            f"Sending had not ended after {format_duration(SEND_SECONDS)}. "
            "Check that the service answers the server's host."
        )
    finally:
        deputy.stop()
