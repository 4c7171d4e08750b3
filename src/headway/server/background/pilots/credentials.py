"""Reading credentials' files away from the event loop, since they may be on a mount that hangs."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from headway.files.access import call_as_server
from headway.model.errors import RefusedError
from headway.model.sites import Credential, Site, Validity
from headway.sites import credentials
from headway.sites.errors import SiteError

T = TypeVar("T")


async def off_the_loop(credential: Credential, read: Callable[[], T]) -> T:
    paths = (credential.ssh_key, credential.x509_proxy, credential.token_file)
    try:
        return await call_as_server(filter(None, paths), read)
    except RefusedError as error:
        raise SiteError(str(error), None) from None


async def check_validity(credential: Credential) -> Validity:
    try:
        return await off_the_loop(credential, partial(credentials.check_validity, credential))
    except SiteError as error:
        return Validity(problem=str(error).rstrip("."))


async def validity_of(site: Site) -> dict[str, Validity]:
    return {x.name: await check_validity(x) for x in site.credentials}
