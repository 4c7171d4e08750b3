"""Finding out under which account a site's pilots run."""

import asyncio

from headway.model.sites import Site
from headway.sites.connections import CONNECT_SECONDS
from headway.sites.errors import SiteError
from headway.sites.routes import Route


async def has_other_account(site: Site, own: str) -> bool:
    """Whether all of a site's pilots are known to run under an account not named `own`."""
    if not site.gateways[0]:
        return False
    for credential in site.usable_credentials:
        routes = (Route(site, gateway, credential) for gateway in site.gateways)
        if {own, None} & {*await asyncio.gather(*map(_login_name, routes))}:
            return False
    return True


async def _login_name(route: Route) -> str | None:
    """The account that `ssh` would log in to, or None if it cannot say."""
    try:
        settings = await asyncio.wait_for(route.settings(), CONNECT_SECONDS)
    except (SiteError, TimeoutError):
        return None
    return settings["user"][0]
