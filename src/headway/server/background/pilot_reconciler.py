"""Making the sites agree with the scheduler's pilots, and telling it what they say.

Pilots that reach their site by the same connection share a *round*: one listing, and then whatever
is due for each. A pilot is stored before it is submitted, and is never submitted twice. If the
answer to a submission is lost, with or without the server, it is looked for by its tag. A listing
that fails changes nothing.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from headway import text
from headway.core.events import (
    CancelPilot,
    Changes,
    ClusterClosed,
    CredentialsChecked,
    GatewayPolled,
    PilotObserved,
)
from headway.core.queries import Pilot
from headway.core.reasons.sites import ServerMoved
from headway.files.access import call_as_server
from headway.model.errors import HeadwayError, RefusedError
from headway.model.home import Home
from headway.model.sites import Credential, Phase, PilotState, Site, Validity
from headway.server.driver import Driver
from headway.server.services.cluster import Cluster
from headway.sites import ADAPTERS, credentials
from headway.sites.adapter import Adapter, Report
from headway.sites.shell import SiteError

LEAST_PAUSE_SECONDS, MOST_PAUSE_SECONDS = 0.5, 30.0
"""Between two rounds. It doubles for as long as nothing changes."""

LATE_SUBMIT_SECONDS = 15.0
"""A submission whose answer was lost may yet arrive within this time."""
FORCE_SECONDS = 120.0
ABANDON_SECONDS = 3600.0
"""A pilot that is to go, at a site that is silent for so long, is forgotten. It could not join."""
REFRESH_SECONDS = 10.0

T = TypeVar("T")

logger = logging.getLogger(__name__)


class _UnconfirmedSubmit(NamedTuple):
    """A submission that is not known to have arrived: until when it may, and what to say if not."""

    until: float
    phase: Phase
    detail: str


class PilotReconciler:
    def __init__(self, home: Home, driver: Driver, cluster: Cluster, id: str) -> None:
        self._home = home
        self._driver = driver
        self._cluster = cluster
        self._id = id
        self._rounds: dict[bytes, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._connections: dict[int, bytes] = {}
        self._redirected: set[int] = set()
        lost = _UnconfirmedSubmit(
            time.monotonic() + LATE_SUBMIT_SECONDS, Phase.UNSENT, "The server died before it left."
        )
        self._submits = dict.fromkeys(driver.queries.pilots, lost)

    async def run(self) -> None:
        driver = self._driver
        driver.after_commit.append(self._on_commit)
        for pilot in driver.queries.pilots.values():
            self._wake(pilot)
        try:
            while await driver.until(lambda: driver.queries.sites):
                await self.refresh()
                await driver.until(self._cluster_state_is_stale, REFRESH_SECONDS)
        finally:
            for task, _ in self._rounds.values():
                task.cancel()

    async def refresh(self) -> None:
        """Bring the scheduler up to date on the cluster, and on every credential."""
        if self._cluster_state_is_stale():
            self._driver.tell(ClusterClosed(not self._driver.queries.cluster_closed))
        for name, status in [*self._driver.queries.sites.items()]:
            validity = await validity_of(status.site)
            current = self._driver.queries.sites.get(name)
            if current is status and validity != status.record.validity:
                self._driver.tell(CredentialsChecked(name, validity))
        await self._driver.turned()

    def _cluster_state_is_stale(self) -> bool:
        return self._driver.queries.cluster_closed != (self._cluster.info().state == "stopped")

    def _on_commit(self, changes: Changes) -> None:
        if changes.pilots:
            with suppress(OSError):  # It tells `server stop` to start a server for them.
                mark = Path(self._home.has_pilots)
                if self._driver.queries.pilots:
                    mark.touch()
                else:
                    mark.unlink()
        for pilot in changes.pilots.values():
            if not pilot.state.over:
                self._wake(pilot)
                continue
            self._connections.pop(pilot.id, None)
            self._submits.pop(pilot.id, None)
            if pilot.state is PilotState.FAILED:
                reason = text.describe_transition(pilot.reason)
                logger.warning("Pilot %d at %s failed. %s", pilot.id, pilot.site.name, reason)

    def _wake(self, pilot: Pilot) -> None:
        if (connection := self._connections.get(pilot.id)) is None:
            connection = self._connections[pilot.id] = _connection_of(pilot)
        if connection not in self._rounds:
            self._rounds[connection] = (
                asyncio.create_task(self._reconcile_loop(connection)),
                asyncio.Event(),
            )
        self._rounds[connection][1].set()

    async def _reconcile_loop(self, connection: bytes) -> None:
        wakeup, pause = self._rounds[connection][1], LEAST_PAUSE_SECONDS
        while ids := [id for id, each in self._connections.items() if each == connection]:
            pause = LEAST_PAUSE_SECONDS if wakeup.is_set() else min(2 * pause, MOST_PAUSE_SECONDS)
            wakeup.clear()
            try:
                await self._reconcile(ids)
            except HeadwayError as error:
                logger.warning("Pilots cannot be reconciled. %s", error)
            except Exception:
                logger.exception("Internal error while reconciling pilots.")
            await asyncio.sleep(LEAST_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(wakeup.wait(), pause - LEAST_PAUSE_SECONDS)
        del self._rounds[connection]

    async def _reconcile(self, ids: list[int]) -> None:
        driver, first = self._driver, self._driver.queries.pilots[ids[0]]
        adapter = self._adapter(first)
        try:
            reports = {report.pilot: report for report in await adapter.list_pilots(ids)}
        except SiteError as error:
            await self._on_site_error(ids, error)
            return
        driver.tell(GatewayPolled(first.site.name, first.gateway, None))
        for id in dict.fromkeys([*ids, *reports]):
            pilot, report = driver.queries.pilots.get(id), reports.get(id)
            try:
                if pilot and id in ids:
                    await self._reconcile_pilot(self._adapter(pilot), pilot, report)
                elif report and not pilot:
                    await self._remove_stray(adapter, report)
            except SiteError as error:
                driver.tell(PilotObserved(id, Phase.NOTED, detail=str(error)))

    async def _on_site_error(self, ids: list[int], error: SiteError) -> None:
        """Record that a site cannot be reached. If that is for good, give up its leaving pilots."""
        driver = self._driver
        for pilot in [*filter(None, map(driver.queries.pilots.get, ids))]:
            if not error.is_permanent:
                driver.tell(GatewayPolled(pilot.site.name, pilot.gateway, str(error)))
            overdue = error.is_permanent or time.time() > pilot.since + ABANDON_SECONDS
            if self._is_unsent(pilot):
                phase = Phase.GONE if error.is_permanent else Phase.UNREACHABLE
                driver.tell(PilotObserved(pilot.id, phase, detail=str(error)))
            elif pilot.state is PilotState.LEAVING and overdue:
                if not await self._remove_by_other_means(pilot):
                    left = f"Its job or its files may be left at its site. {error}"
                    logger.warning("Pilot %d: %s", pilot.id, left)
                    driver.tell(PilotObserved(pilot.id, Phase.NOTED, detail=left))
                driver.tell(PilotObserved(pilot.id, Phase.GONE, detail=str(error)))
            elif error.is_permanent:
                driver.tell(PilotObserved(pilot.id, Phase.NOTED, detail=str(error)))

    async def _remove_by_other_means(self, pilot: Pilot) -> bool:
        """Another of its site's credentials may open the same account."""
        status = self._driver.queries.sites.get(pilot.site.name)
        for credential in status.site.credentials if status else ():
            if credential == pilot.credential:
                continue
            with suppress(SiteError):
                adapter = self._adapter(replace(pilot, credential=credential))
                reports = await adapter.list_pilots([pilot.id])
                for report in (x for x in reports if x.pilot == pilot.id):
                    if report.phase is not Phase.GONE:
                        await adapter.cancel(report, force=False)
                    await adapter.clear(pilot.id, report)
                    return True
        return False

    async def _reconcile_pilot(self, adapter: Adapter, pilot: Pilot, report: Report | None) -> None:
        tell = self._driver.tell
        if self._is_unsent(pilot):
            await self._submit(adapter, pilot)
        elif report and report.phase is not Phase.GONE:
            tell(PilotObserved(pilot.id, report.phase, report.batch_id, report.detail))
            if pilot.fate:
                await adapter.cancel(report, force=time.time() > pilot.since + FORCE_SECONDS)
            elif self._cluster.has_moved and pilot.id not in self._redirected:
                await self._redirect(adapter, pilot)
        elif pilot.state is not PilotState.RUNNING:
            verdict = _UnconfirmedSubmit(0, Phase.GONE, "Its site no longer knows it.")
            if report:
                verdict = verdict._replace(detail=report.detail)
            elif not pilot.batch_id:
                verdict = self._submits[pilot.id]
            if time.monotonic() >= verdict.until:
                words = ""
                with suppress(SiteError):
                    words = await adapter.clear(pilot.id, report)
                tell(
                    PilotObserved(
                        pilot=pilot.id,
                        phase=verdict.phase,
                        batch_id=report.batch_id if report else None,
                        detail=verdict.detail,
                        last_words=f"It said: {words}" if words else "",
                    )
                )

    async def _submit(self, adapter: Adapter, pilot: Pilot) -> None:
        tell = self._driver.tell
        validity = await _check_validity(pilot.credential)
        if pilot.fate or validity != Validity(pilot.expires):
            await self.refresh()
            tell(PilotObserved(pilot.id, Phase.UNSENT, detail="Its credential has changed."))
            return
        if (cluster := self._cluster.info()).state != "running":
            detail = f"It waits for the cluster to start. {cluster.problem or ''}".strip()
            tell(PilotObserved(pilot.id, Phase.NOTED, detail=detail))
            return
        self._redirected.add(pilot.id)
        self._submits[pilot.id] = _UnconfirmedSubmit(0, Phase.UNSENT, "It was never submitted.")
        try:
            files = await _off_the_loop(pilot.credential, partial(adapter.files, pilot))
            folder = await adapter.write(pilot, files | self._ticket(pilot))
            where = f"{folder} on {pilot.gateway}" if pilot.gateway else folder
            tell(
                PilotObserved(
                    pilot.id, Phase.NOTED, detail=f"Its site answers. Its files are in {where}."
                )
            )
            tell(PilotObserved(pilot.id, Phase.NOTED, await adapter.submit(pilot, folder)))
        except SiteError as error:
            lost = _UnconfirmedSubmit(
                time.monotonic() + LATE_SUBMIT_SECONDS, Phase.UNREACHABLE, str(error)
            )
            self._submits[pilot.id] = (
                lost if error.code is None else _UnconfirmedSubmit(0, Phase.GONE, str(error))
            )

    async def _redirect(self, adapter: Adapter, pilot: Pilot) -> None:
        """Tell a pilot of an earlier server where this one is."""
        if adapter.reads_its_folder:
            await adapter.write(pilot, self._ticket(pilot))
        else:
            await self._driver.ask(CancelPilot(pilot.id, ServerMoved()))
        self._redirected.add(pilot.id)

    async def _remove_stray(self, adapter: Adapter, report: Report) -> None:
        """Remove a pilot that arrived after it was given up, or that could not be removed then."""
        if report.phase is not Phase.GONE:
            await adapter.cancel(report, force=False)
        elif not adapter.reads_its_folder:
            await adapter.clear(report.pilot, report)

    def _is_unsent(self, pilot: Pilot) -> bool:
        return pilot.id not in self._submits

    def _adapter(self, pilot: Pilot) -> Adapter:
        return ADAPTERS[pilot.site.kind](pilot, self._id, self._home, _off_the_loop)

    def _ticket(self, pilot: Pilot) -> dict[str, bytes]:
        """A new ticket, which admits this pilot alone, and is revoked when it is over."""
        return {"ticket": self._cluster.new_ticket(f"pilot {pilot.name}", pilot.id).text.encode()}


async def validity_of(site: Site) -> dict[str, Validity]:
    return {x.name: await _check_validity(x) for x in site.credentials}


async def _off_the_loop(credential: Credential, read: Callable[[], T]) -> T:
    paths = (credential.ssh_key, credential.x509_proxy, credential.token_file)
    try:
        return await call_as_server(filter(None, paths), read)
    except RefusedError as error:
        raise SiteError(str(error), None) from None


async def _check_validity(credential: Credential) -> Validity:
    try:
        return await _off_the_loop(credential, partial(credentials.check_validity, credential))
    except SiteError as error:
        return Validity(problem=str(error).rstrip("."))


def _connection_of(pilot: Pilot) -> bytes:
    """Accounts of a batch system are all seen by one listing."""
    credential = pilot.credential
    access = (credential.ssh_key, credential.token_file, pilot.site.hosts and credential.account)
    return msgspec.json.encode((pilot.site, pilot.gateway, access))
