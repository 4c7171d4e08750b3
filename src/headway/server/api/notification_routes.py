"""The routes for the caller's own address. Their docstrings are OpenAPI descriptions."""

from litestar import delete, get, post, put

from headway.model.notifications import AddressInfo, NewAddress
from headway.model.users import Caller
from headway.server.services.service import Service


@get("/notify")
async def get_address(service: Service, caller: Caller) -> AddressInfo:
    """How sending to your address has gone. Nobody is given its URL."""
    return service.notifications.show(caller)


@put("/notify")
async def set_address(service: Service, caller: Caller, data: NewAddress) -> AddressInfo:
    """Send a test to an address, and store it as yours if the service takes that."""
    return await service.notifications.set(caller, data)


@post("/notify/test", status_code=200)
async def send_test(service: Service, caller: Caller) -> AddressInfo:
    """Send a test to your address. If it arrives, the messages that wait follow at once."""
    return await service.notifications.test(caller)


@delete("/notify", status_code=200)
async def remove_address(service: Service, caller: Caller) -> AddressInfo:
    """Delete your address, and the messages that wait for it."""
    return service.notifications.remove(caller)


NOTIFICATION_ROUTES = [get_address, set_address, send_test, remove_address]
