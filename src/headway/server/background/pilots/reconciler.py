"""Giving each pilot to its link, and keeping the scheduler up to date on credentials."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from headway import text
from headway.core.events import Changes, ClusterClosed, CredentialsChecked
from headway.core.queries import Pilot
from headway.model.home import Home
from headway.model.sites import PilotState, PilotTerms
from headway.server.background.pilots.credentials import off_the_loop, validity_of
from headway.server.background.pilots.link import Link
from headway.server.background.pilots.polling import Throttle
from headway.server.background.pilots.tracker import Context, Tracker
from headway.server.driver import Driver
from headway.server.services.cluster import Cluster
from headway.sites import ADAPTERS, connections
from headway.sites.adapter import Adapter

REFRESH_SECONDS = 10.0

logger = logging.getLogger(__name__)


class PilotReconciler:
    def __init__(self, home: Home, driver: Driver, cluster: Cluster, id: str) -> None:
        self._home = home
        self._driver = driver
        self._cluster = cluster
        self._id = id
        self._context = Context(driver, cluster, self._adapter, self.refresh)
        self._inherited = frozenset(driver.queries.pilots)
        self._throttles: defaultdict[tuple[str, str], Throttle] = defaultdict(Throttle)
        """By site and gateway, since each SSH host is asked about its own pilots."""
        self._links: dict[bytes, Link] = {}
        self._link_of: dict[int, Link] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        driver = self._driver
        driver.after_commit.append(self._on_commit)
        for pilot in driver.queries.pilots.values():
            self._track(pilot)
        try:
            while await driver.until(lambda: driver.queries.sites):
                await self.refresh()
                await driver.until(self._cluster_state_is_stale, REFRESH_SECONDS)
        finally:
            for task in self._tasks:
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
            self._mark_home()
        if changes.sites or any(pilot.state.over for pilot in changes.pilots.values()):
            queries = self._driver.queries
            names = {*queries.sites, *(pilot.site.name for pilot in queries.pilots.values())}
            connections.close_all_but(names)
        for pilot in changes.pilots.values():
            if not pilot.state.over:
                self._track(pilot)
                continue
            self._link_of.pop(pilot.id, None)
            if pilot.state is PilotState.FAILED:
                reason = text.describe_transition(pilot.reason)
                logger.warning("Pilot %d at %s failed. %s", pilot.id, pilot.site.name, reason)

    def _mark_home(self) -> None:
        """Tell `server stop` whether it must start a server to remove pilots."""
        mark = Path(self._home.has_pilots)
        with suppress(OSError):
            if all(pilot.is_released for pilot in self._driver.queries.pilots.values()):
                mark.unlink()
            else:
                mark.touch()

    def _track(self, pilot: Pilot) -> None:
        if pilot.id not in self._link_of:
            link = self._link_of[pilot.id] = self._link_for(pilot)
            link.add(Tracker(self._context, pilot, is_new=pilot.id not in self._inherited))
        self._link_of[pilot.id].wake()

    def _link_for(self, pilot: Pilot) -> Link:
        key = _link_key(pilot)
        if key not in self._links:
            throttle = self._throttles[pilot.site.name, pilot.gateway]
            self._links[key] = Link(self._context, throttle, pilot)
            task = asyncio.create_task(self._serve(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return self._links[key]

    async def _serve(self, key: bytes) -> None:
        await self._links[key].run()
        del self._links[key]

    def _adapter(self, pilot: PilotTerms) -> Adapter:
        return ADAPTERS[pilot.site.kind](pilot, self._id, self._home, off_the_loop)


def _link_key(pilot: Pilot) -> bytes:
    """Accounts of a batch system are all seen by one listing."""
    terms = replace(pilot.site, max_pilots=0, poll=1.0)
    return msgspec.json.encode((terms, pilot.login, pilot.credential.token_file))
