"""The routes for sites and pilots. Their docstrings are OpenAPI descriptions."""

from typing import Annotated

from litestar import delete, get, post
from litestar.params import Parameter
from msgspec.structs import replace

from headway.model.limits import MAX_NUMBER
from headway.model.requests import SiteCheck, SiteFile
from headway.model.users import Caller
from headway.model.views import PilotInfo, SiteInfo, Sites
from headway.server.api.authentication import ADMIN_ONLY
from headway.server.services.service import Service
from headway.server.views.sites import pilot_info

SitePath = Annotated[str, Parameter(description="A site's name.")]
PilotPath = Annotated[int, Parameter(ge=0, le=MAX_NUMBER)]
Count = Annotated[int | None, Parameter(ge=0, le=MAX_NUMBER)]


@get("/sites")
async def list_sites(service: Service) -> list[SiteInfo]:
    """The sites, in the order in which they are asked for pilots."""
    return await service.sites.listing()


@post("/sites", status_code=200, guards=ADMIN_ONLY)
async def apply_sites(service: Service, data: SiteFile) -> Sites:
    """Add or replace these sites, all or none, and start the cluster if there is none."""
    async with service.accounts.applying(data.sites) as sites:
        return await service.sites.apply(replace(data, sites=sites))


@delete("/sites/{site:str}", status_code=200, guards=ADMIN_ONLY)
async def remove_site(service: Service, site: SitePath) -> Sites:
    """Remove a site, and wait for its pilots to be gone. Their tasks run again elsewhere."""
    return await service.sites.remove(site)


@post("/sites/{site:str}/check", guards=ADMIN_ONLY)
async def check_site(
    service: Service, caller: Caller, site: SitePath, data: SiteCheck
) -> PilotInfo:
    """Submit one pilot that runs nothing. If it joins, it leaves again in the state `ended`."""
    return await service.sites.check(site, data, caller, service.folder_prober)


@get("/pilots")
async def list_pilots(service: Service, finished: Count = None) -> list[PilotInfo]:
    """Pilots, oldest first. `finished` keeps only so many of those that are over."""
    return [pilot_info(pilot) for pilot in service.reader.pilots(finished)]


@get("/pilots/{pilot:int}")
async def get_pilot(
    service: Service,
    pilot: PilotPath,
    lines: Count = None,
    timeout: Annotated[float, Parameter(ge=0, le=60)] = 30.0,
) -> PilotInfo:
    """One pilot: at once, or when its story has more than so many `lines`, or it is over."""
    return await service.sites.watch(pilot, lines, timeout)


@post("/pilots/{pilot:int}/cancel", status_code=200, guards=ADMIN_ONLY)
async def cancel_pilot(service: Service, pilot: PilotPath) -> PilotInfo:
    """Remove a pilot from its site. Its tasks run again, and another pilot may come for them."""
    return await service.sites.cancel(pilot)


SITE_ROUTES = [
    list_sites,
    apply_sites,
    remove_site,
    check_site,
    list_pilots,
    get_pilot,
    cancel_pilot,
]
