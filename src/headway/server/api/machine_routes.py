"""The route of the web page's view of machines."""

from litestar import get

from headway.server.services.service import Service
from headway.server.views.machines import Machine, machines


@get("/page/machines", include_in_schema=False)
async def get_machines(service: Service) -> list[Machine]:
    service.driver.check_open()
    return machines(service.driver.queries, service.live)
