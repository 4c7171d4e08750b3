"""What becomes of a link's pilots when its login is refused, or its site is lost for good."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from headway.core.events import LoginRefused
from headway.core.queries import Pilot
from headway.model.sites import Phase, PilotState
from headway.server.background.pilots.polling import TICK_SECONDS, Throttle
from headway.server.background.pilots.tracker import Context, Tracker, ignoring_failure
from headway.sites.errors import LoginRefusedError, SiteError

ABANDON_SECONDS = 3600.0
"""A pilot that is to go, at a site that is silent for so long, is forgotten. It could not join."""

logger = logging.getLogger(__name__)


class Lockout:
    """A `route` is any pilot whose terms say how to reach the site."""

    def __init__(
        self, context: Context, route: Pilot, throttle: Throttle, poll: Callable[[], float]
    ) -> None:
        self._context = context
        self._driver = context.driver
        self._route = route
        self._throttle = throttle
        self._poll = poll
        self._tried_by_other_means: set[int] = set()

    def is_refused(self, route: Pilot, pilots: Iterable[Pilot] = ()) -> bool:
        """Whether a login must not be tried. Its `pilots` still know once their site is removed."""
        status = self._driver.queries.sites.get(route.site.name)
        if status and route.login in dict(status.record.refusals):
            return True
        return any(pilot.refusal for pilot in pilots)

    async def report_refusal(self, route: Pilot, error: LoginRefusedError) -> None:
        """Return once the scheduler has stored it, which it cannot while the disk is full."""
        logger.warning("No more logins to %s are tried. %s", route.gateway, error)
        while True:
            self._driver.tell(LoginRefused(route.site.name, route.login, str(error)))
            await self._driver.turned()
            if self._driver.problem is None:
                return
            await asyncio.sleep(TICK_SECONDS)

    async def while_refused(self, trackers: list[Tracker]) -> None:
        for tracker in trackers:
            if tracker.is_unsent:
                tracker.end(Phase.UNSENT, "It was never submitted.")
        leaving = _leaving(trackers)
        await self._remove_by_other_means(leaving)
        for tracker in _leaving(leaving):
            if (refusal := tracker.pilot.refusal) and not self._can_wait_for_login(tracker.pilot):
                _abandon(tracker, refusal.words)

    async def on_failed_listing(self, trackers: list[Tracker], error: SiteError) -> None:
        hopeless = [x for x in _leaving(trackers) if error.is_permanent or _is_overdue(x.pilot)]
        await self._remove_by_other_means(hopeless)
        for tracker in _leaving(hopeless):
            _abandon(tracker, str(error))

    def _can_wait_for_login(self, pilot: Pilot) -> bool:
        """A pilot that is to go waits, unless its site could use its place by another login."""
        queries = self._driver.queries
        if pilot.is_check:
            return False
        if status := queries.sites.get(pilot.site.name):
            if status.health(time.time()).state == "login_refused":
                return True
            if status.site.hosts or len(queries.pilots_at(status.name)) >= status.site.max_pilots:
                return False
        return not _is_overdue(pilot)

    async def _remove_by_other_means(self, trackers: list[Tracker]) -> None:
        """Another of the site's credentials may open the same account. Each is tried once."""
        left = {x.pilot.id: x for x in trackers if x.pilot.id not in self._tried_by_other_means}
        self._tried_by_other_means.update(left)
        status = self._driver.queries.sites.get(self._route.site.name)
        for credential in status.site.credentials if status else ():
            if not left:
                return
            route = replace(self._route, credential=credential)
            if credential == self._route.credential or self.is_refused(route):
                continue
            try:
                with ignoring_failure():
                    await self._remove_by(route, left)
            except LoginRefusedError as error:
                await self.report_refusal(route, error)

    async def _remove_by(self, route: Pilot, left: dict[int, Tracker]) -> None:
        adapter = self._context.adapter(route)
        async with self._throttle.turn(self._poll):
            reports = await adapter.list_pilots([*left])
        for report in (x for x in reports if x.pilot in left):
            if report.phase is not Phase.GONE:
                await adapter.cancel(report, force=False)
            await adapter.clear(report.pilot, report)
            left.pop(report.pilot).end(Phase.GONE, report.detail)


def _leaving(trackers: list[Tracker]) -> list[Tracker]:
    return [x for x in trackers if x.pilot.state is PilotState.LEAVING and not x.verdict]


def _is_overdue(pilot: Pilot) -> bool:
    return time.time() > pilot.since + ABANDON_SECONDS


def _abandon(tracker: Tracker, cause: str) -> None:
    if not tracker.pilot.is_released:
        left = f"Its job or its files may be left at its site. {cause}"
        logger.warning("Pilot %d: %s", tracker.pilot.id, left)
        tracker.note(left)
    tracker.end(Phase.GONE, cause)
