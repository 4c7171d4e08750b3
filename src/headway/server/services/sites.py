"""What the server can be asked about sites and pilots."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from headway.core import events
from headway.core.queries import Pilot
from headway.core.reasons.sites import CancelledOnRequest, CheckPassed
from headway.model.errors import BadInputError, HeadwayError
from headway.model.requests import SiteCheck, SiteFile, to_bytes
from headway.model.resources import Needs, Shape
from headway.model.text import readable
from headway.model.units import listed
from headway.model.users import Caller
from headway.model.views import PilotInfo, SiteInfo, Sites
from headway.server.background.folder_probes import FolderProber
from headway.server.background.pilots.credentials import validity_of
from headway.server.background.pilots.reconciler import PilotReconciler
from headway.server.driver import Driver
from headway.server.services.cluster import Cluster
from headway.server.views.answers import warnings_of
from headway.server.views.sites import pilot_info, site_info

LEAVE_SECONDS = 60.0
"""How long a request waits to see the pilots that it has ended go."""


class SiteService:
    def __init__(
        self,
        driver: Driver,
        cluster: Cluster,
        reconciler: PilotReconciler,
        load_policy: Callable[[str, str], None],
    ) -> None:
        """`load_policy` takes a site's name and its policy's."""
        self.reconciler = reconciler
        self._driver = driver
        self._cluster = cluster
        self._load_policy = load_policy
        self._checks: set[asyncio.Task[None]] = set()
        for name, status in driver.queries.sites.items():
            with suppress(BadInputError):  # The site is then suspended, and says why.
                load_policy(name, status.site.credential_policy)

    async def apply(self, file: SiteFile) -> Sites:
        """The sites must have been through `AccountService.applying`."""
        for site in file.sites:
            self._load_policy(site.name, site.credential_policy)
        checked = [(site, await validity_of(site)) for site in file.sites]
        warnings = await self._cluster.open_for_pilots(file.host)
        warnings += warnings_of(await self._driver.ask(events.ApplySites(checked)))
        return Sites(await self.listing(), warnings)

    async def listing(self) -> list[SiteInfo]:
        await self.reconciler.refresh()
        queries = self._driver.queries
        return [site_info(queries, status, time.time()) for status in queries.sites.values()]

    async def remove(self, name: str) -> Sites:
        accepted = await self._driver.ask(events.RemoveSite(name))
        left = await self.wait_until_gone(lambda pilot: pilot.site.name == name)
        return Sites(await self.listing(), warnings_of(accepted) + left)

    async def wait_until_gone(self, which: Callable[[Pilot], object]) -> list[str]:
        """Wait for the chosen pilots to be gone or released, and warn of any that remain."""

        def left() -> list[Pilot]:
            pilots = self._driver.queries.pilots.values()
            return [x for x in pilots if x.fate and not x.is_released and which(x)]

        await self._driver.until(lambda: all(pilot.refusal for pilot in left()), LEAVE_SECONDS)
        warnings = []
        if slow := [pilot for pilot in left() if not pilot.refusal]:
            warnings.append(
                f"These pilots are not yet known to be gone: {_names(slow)}. "
                "Any server keeps trying."
            )
        if barred := [pilot for pilot in left() if pilot.refusal]:
            warnings.append(
                f"These pilots cannot be removed, since a login was refused: {_names(barred)}. "
                "Once it works again, `headway site apply` removes them."
            )
        return warnings

    async def check(
        self, name: str, check: SiteCheck, caller: Caller, folder_prober: FolderProber
    ) -> PilotInfo:
        self._cluster.address()  # There must be one.
        await self.reconciler.refresh()
        accepted = await self._driver.ask(events.CheckSite(name, check.credential, check.host))
        cwd = to_bytes(check.cwd or "").partition(b"\0")[0]
        task = asyncio.create_task(self._finish_check(accepted.pilot, cwd, caller, folder_prober))
        self._checks.add(task)
        task.add_done_callback(self._checks.discard)
        return pilot_info(self._driver.reader.pilot(accepted.pilot), warnings_of(accepted))

    async def watch(self, id: int, lines: int | None, timeout: float) -> PilotInfo:
        def news() -> bool:
            pilot = self._driver.queries.pilots.get(id)
            return lines is None or pilot is None or len(pilot.story) > lines

        await self._driver.until(news, timeout)
        self._driver.check_open()
        return pilot_info(self._driver.reader.pilot(id))

    async def cancel(self, id: int) -> PilotInfo:
        self._driver.reader.pilot(id)
        await self._driver.ask(events.CancelPilot(id, CancelledOnRequest()))
        warnings = await self.wait_until_gone(lambda pilot: pilot.id == id)
        return pilot_info(self._driver.reader.pilot(id), warnings)

    async def _finish_check(
        self, id: int, cwd: bytes, caller: Caller, folder_prober: FolderProber
    ) -> None:
        """Once a check's pilot has joined, ask it about a folder, and let it go."""
        driver = self._driver
        await driver.until(lambda: not (x := driver.queries.pilots.get(id)) or x.joined)
        pilot, verdict = driver.queries.pilots.get(id), CheckPassed()
        if pilot and (worker := driver.queries.worker_of(pilot)) and os.path.isabs(cwd):
            shape = Shape(
                nodes=((Needs(), 1),), on=(pilot.name,), folders=(cwd,), account=caller.account
            )
            await folder_prober.probe_folders(shape)
            verdict = CheckPassed(readable(cwd), worker.traits.shares(caller.account, cwd))
        with suppress(HeadwayError):
            await driver.ask(events.CancelPilot(id, verdict))


def _names(pilots: list[Pilot]) -> str:
    return listed([f"{x.name} ({x.batch_id or 'no id yet'})" for x in pilots], 10)
