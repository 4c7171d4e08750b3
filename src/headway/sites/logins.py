"""Finding out under which account a site's pilots run."""

import asyncio

from headway.model.sites import Site
from headway.sites.shell import Shell


async def has_other_account(site: Site, own: str) -> bool:
    """Whether all of a site's pilots are known to run under an account not named `own`."""
    if not site.gateways[0]:
        return False
    for credential in site.usable_credentials:
        shells = (Shell(site, gateway, credential, "") for gateway in site.gateways)
        if {own, None} & {*await asyncio.gather(*(x.login_name() for x in shells))}:
            return False
    return True
