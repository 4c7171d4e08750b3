"""Your address for notifications, from Python."""

import os

from headway.client.transport import Transport
from headway.model.notifications import NETWORK_VARIABLES, AddressInfo, NewAddress, check_url


class Notifications:
    """A client's `notify`. Its methods mirror `headway notify`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def set(self, url: str) -> AddressInfo:
        """Send a test to a URL of Apprise, and store it if the service takes that.

        This process's time zone, proxies and certificates are stored with it.
        """
        env = {name: os.environ[name] for name in NETWORK_VARIABLES if name in os.environ}
        request = NewAddress(check_url(url), _local_zone(), env)
        return self._transport.call("PUT", "/notify", AddressInfo, request)

    def show(self) -> AddressInfo:
        return self._transport.call("GET", "/notify", AddressInfo)

    def test(self) -> AddressInfo:
        return self._transport.call("POST", "/notify/test", AddressInfo)

    def remove(self) -> AddressInfo:
        return self._transport.call("DELETE", "/notify", AddressInfo)


def _local_zone() -> str | None:
    """Its name, such as `Europe/Paris`."""
    setting = os.environ.get("TZ") or os.path.realpath("/etc/localtime")
    name = setting.removeprefix(":").rpartition("zoneinfo/")[2]
    return None if name.startswith("/") else name or None
