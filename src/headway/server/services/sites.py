"""What the server can be asked about sites and pilots."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from headway.core import events
from headway.core.pilots.pool import Standing
from headway.model.errors import BadInputError, HeadwayError
from headway.model.requests import SiteCheck, SiteFile, to_bytes
from headway.model.resources import Needs, Shape
from headway.model.sites import Pilot, check_site
from headway.model.units import listed
from headway.model.users import Caller
from headway.model.views import CredentialInfo, PilotInfo, SiteInfo, Sites, StoryLine, moment
from headway.server.background.folder_probes import FolderProber
from headway.server.background.pilot_reconciler import PilotReconciler, validity_of
from headway.server.driver import Driver
from headway.server.services.cluster import Cluster
from headway.server.submission.intake import readable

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
        for name, standing in driver.world.pool.sites.items():
            with suppress(BadInputError):  # The site is then suspended, and says why.
                load_policy(name, standing.site.credential_policy)

    async def apply(self, file: SiteFile) -> Sites:
        for site in file.sites:
            check_site(site)
            self._load_policy(site.name, site.credential_policy)
        vetted = [(site, await validity_of(site)) for site in file.sites]
        warnings = await self._cluster.open_for_pilots(file.host)
        warnings += (await self._driver.ask(events.ApplySites(vetted))).warnings
        return Sites(await self.listing(), warnings)

    async def listing(self) -> list[SiteInfo]:
        await self.reconciler.refresh()
        return [self._info(standing) for standing in self._driver.world.pool.sites.values()]

    async def remove(self, name: str) -> Sites:
        accepted = await self._driver.ask(events.RemoveSite(name))
        left = await self.wait_until_gone(lambda pilot: pilot.site.name == name)
        return Sites(await self.listing(), [*accepted.warnings, *left])

    async def wait_until_gone(self, which: Callable[[Pilot], object]) -> list[str]:
        """Wait for those of these pilots that are to go, and warn of any that have not."""

        def left() -> list[Pilot]:
            return [x for x in self._driver.world.pool.pilots.values() if x.fate and which(x)]

        if await self._driver.until(lambda: not left(), LEAVE_SECONDS) or not left():
            return []
        names = listed([f"{x.name} ({x.batch_id or 'no id yet'})" for x in left()], 10)
        return [f"These pilots are not yet known to be gone: {names}. Any server keeps trying."]

    async def check(
        self, name: str, check: SiteCheck, caller: Caller, folder_prober: FolderProber
    ) -> PilotInfo:
        self._cluster.ticket()  # There must be one.
        await self.reconciler.refresh()
        accepted = await self._driver.ask(events.CheckSite(name, check.credential, check.host))
        cwd = to_bytes(check.cwd or "").partition(b"\0")[0]
        task = asyncio.create_task(self._finish_check(accepted.pilot, cwd, caller, folder_prober))
        self._checks.add(task)
        task.add_done_callback(self._checks.discard)
        return pilot_info(self._driver.reader.pilot(accepted.pilot), [*accepted.warnings])

    async def watch(self, id: int, lines: int | None, timeout: float) -> PilotInfo:
        def news() -> bool:
            pilot = self._driver.world.pool.pilots.get(id)
            return lines is None or pilot is None or len(pilot.story) > lines

        await self._driver.until(news, timeout)
        self._driver.check_open()
        return pilot_info(self._driver.reader.pilot(id))

    async def cancel(self, id: int) -> PilotInfo:
        self._driver.reader.pilot(id)
        await self._driver.ask(events.CancelPilot(id, "It was cancelled on request."))
        warnings = await self.wait_until_gone(lambda pilot: pilot.id == id)
        return pilot_info(self._driver.reader.pilot(id), warnings)

    async def _finish_check(
        self, id: int, cwd: bytes, caller: Caller, folder_prober: FolderProber
    ) -> None:
        """Once a check's pilot has joined, ask it about a folder, and let it go."""
        driver = self._driver
        await driver.until(lambda: not (x := driver.world.pool.pilots.get(id)) or x.joined)
        pilot, verdict = driver.world.pool.pilots.get(id), "The check has passed."
        if pilot and (worker := driver.world.worker_of(pilot)) and os.path.isabs(cwd):
            shape = Shape(((Needs(), 1),), (pilot.name,), folders=(cwd,), account=caller.account)
            await folder_prober.probe_folders(shape)
            if (shares := worker.traits.shares(caller.account, cwd)) is False:
                verdict += f" It does not share {readable(cwd)}, so jobs from there need"
                verdict += " --output or --sandbox."
            elif shares:
                verdict += f" It shares {readable(cwd)}."
        with suppress(HeadwayError):
            await driver.ask(events.CancelPilot(id, verdict))

    def _info(self, standing: Standing) -> SiteInfo:
        site, record, now = standing.site, standing.record, time.time()
        pool, skipped = self._driver.world.pool, standing.skipped(now)
        pilots, (state, reason) = pool.at(site.name), standing.state(now)
        if pool.closed:
            state, reason = "suspended", "The cluster is stopped."
        credentials = [
            CredentialInfo(
                name,
                sum(pilot.credential.name == name for pilot in pilots),
                record.in_use.get(name),
                moment(validity.expires),
                skipped.get(name),
            )
            for name, validity in record.validity.items()
        ]
        retry_at = min((x.retry_at for x in record.setbacks if x.retry_at > now), default=None)
        return SiteInfo(
            *(site.name, site.kind, state, reason, moment(retry_at)),
            pilots=Counter(pilot.state for pilot in pilots),
            max_pilots=site.most_pilots,
            cpus=site.cpus,
            memory=site.memory,
            gpus=site.gpus,
            lifetime=site.lifetime,
            credential_policy=site.credential_policy,
            credentials=credentials,
        )


def pilot_info(pilot: Pilot, warnings: list[str] | None = None) -> PilotInfo:
    return PilotInfo(
        id=pilot.id,
        site=pilot.site.name,
        state=pilot.state,
        credential=pilot.credential.name or None,
        batch_id=pilot.batch_id,
        reason=pilot.reason or "It was told to leave by a signal.",
        user=pilot.user,
        worker=None if pilot.joined is None else pilot.name,
        submitted=moment(pilot.asked),
        ended=moment(pilot.since if pilot.state.over else None),
        story=[StoryLine(moment(at), text) for at, text in pilot.story],
        warnings=warnings or [],
    )
