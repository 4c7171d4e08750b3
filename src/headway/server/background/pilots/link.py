"""The loop for the pilots that reach a site in the same way, so that one listing shows them all.

Calls for single pilots are made one at a time, and a listing runs beside them. Once the site fails
to answer, nothing but listings is tried until one succeeds. Once it refuses the login, nothing is.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf

from msgspec import Struct

from headway.core.events import GatewayPolled
from headway.core.queries import Pilot
from headway.model.errors import HeadwayError
from headway.model.sites import Phase
from headway.server.background.pilots.lockout import ABANDON_SECONDS, Lockout
from headway.server.background.pilots.polling import TICK_SECONDS, Throttle, retry_pause
from headway.server.background.pilots.tracker import Context, Submission, Tracker, ignoring_failure
from headway.sites.adapter import Report
from headway.sites.errors import LoginRefusedError, SiteError, SiteFullError

ERROR_PAUSE_SECONDS = 10.0
STRAY_RECHECK_SECONDS = 60.0
"""After this, a listing shows whether the cancellation of a stray has worked."""

logger = logging.getLogger(__name__)


class _Listing(Struct, frozen=True):
    began: float
    ids: frozenset[int]
    """The pilots whose submissions had ended by then."""
    answer: list[Report] | SiteError


class Link:
    def __init__(self, context: Context, throttle: Throttle, route: Pilot) -> None:
        self._context = context
        self._driver = context.driver
        self._throttle = throttle
        self._route = route
        """Any of its pilots says how to reach the site."""
        self._poll = route.site.poll
        self._lockout = Lockout(context, route, throttle, self._latest_poll)
        self._trackers: dict[int, Tracker] = {}
        self._wakeup = asyncio.Event()
        self._listing: asyncio.Task[_Listing] | None = None
        self._is_listing = False
        self._listed_at = -inf
        self._failures = 0
        self._has_logged_in = False
        self._stray_checks: list[float] = []
        """When listings are due for pilots that were given up, and may be in the queue."""

    def add(self, tracker: Tracker) -> None:
        self._trackers[tracker.pilot.id] = tracker

    def wake(self) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        """Return once there is nothing left to look after."""
        try:
            while self._update() or self._stray_checks:
                self._wakeup.clear()
                try:
                    await self._round()
                except HeadwayError as error:
                    logger.warning("Pilots cannot be reconciled. %s", error)
                    await asyncio.sleep(ERROR_PAUSE_SECONDS)
                except Exception:
                    logger.exception("Internal error while reconciling pilots.")
                    await asyncio.sleep(ERROR_PAUSE_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wakeup.wait(), TICK_SECONDS)
        finally:
            self._stop_listing()

    def _update(self) -> bool:
        """Return whether it still has pilots."""
        for id, tracker in [*self._trackers.items()]:
            if pilot := self._driver.queries.pilots.get(id):
                tracker.update(pilot)
            else:
                del self._trackers[id]
                self._stray_checks.append(tracker.stray_check_at)
        self._drop_stray_checks(before=time.monotonic() - ABANDON_SECONDS)
        return bool(self._trackers)

    def _drop_stray_checks(self, before: float) -> None:
        self._stray_checks = [at for at in self._stray_checks if at > before]

    def _live(self) -> list[Tracker]:
        return [tracker for tracker in self._trackers.values() if not tracker.verdict]

    def _latest_poll(self) -> float:
        """The site's latest terms hold for all of its pilots, also once it is removed."""
        if status := self._driver.queries.sites.get(self._route.site.name):
            self._poll = status.site.poll
        return self._poll

    async def _round(self) -> None:
        if self._lockout.is_refused(self._route, (x.pilot for x in self._trackers.values())):
            self._stop_for_refusal()
            await self._lockout.while_refused(self._live())
            return
        try:
            if self._listing and self._listing.done():
                finished, self._listing = self._listing, None
                await self._on_listing(finished.result())
            if not self._is_trying_login():
                await self._act()
        except LoginRefusedError as error:
            self._stop_for_refusal()
            await self._lockout.report_refusal(self._route, error)
            return
        if self._listing is None and time.monotonic() >= self._listing_due():
            self._listing = asyncio.create_task(self._list())
            self._listing.add_done_callback(lambda _: self.wake())

    def _stop_for_refusal(self) -> None:
        """Once the login may be tried again, it starts afresh, with a listing."""
        self._stop_listing()
        self._has_logged_in = False
        self._failures = 0
        self._stray_checks.clear()
        for tracker in self._live():
            tracker.want_listing()

    def _is_trying_login(self) -> bool:
        """Until a login has worked, only one is tried at a time."""
        return self._is_listing and bool(self._route.gateway) and not self._has_logged_in

    async def _act(self) -> None:
        limits: dict[str, str] = {}  # What the site has said of each credential that is full.
        for tracker in self._live():
            credential = tracker.pilot.credential.name
            if tracker.is_unsent and credential in limits:
                tracker.end(Phase.FULL, limits[credential])
            elif tracker.is_unsent and tracker.pilot.fate:
                tracker.end(Phase.UNSENT, "It was never submitted.")
            elif not self._failures:
                with self._noting_failure(tracker):
                    await self._act_for(tracker, limits)

    async def _act_for(self, tracker: Tracker, limits: dict[str, str]) -> None:
        was_unsent = tracker.is_unsent
        try:
            await tracker.act(self._latest_poll())
        except SiteFullError as error:
            limits[tracker.pilot.credential.name] = str(error)
        if was_unsent and tracker.batch_id:
            self._has_logged_in = True

    @contextmanager
    def _noting_failure(self, tracker: Tracker) -> Iterator[None]:
        try:
            yield
        except LoginRefusedError:
            raise
        except SiteError as error:
            tracker.note(str(error))
            if error.code is None:
                self._failures = max(self._failures, 1)

    def _listing_due(self) -> float:
        poll, failures = self._latest_poll(), self._failures
        times = [tracker.listing_due(poll, failures) for tracker in self._live()]
        retry_at = self._listed_at + retry_pause(poll, failures)
        times += (max(at, retry_at) for at in self._stray_checks)
        return min(times, default=inf)

    async def _list(self) -> _Listing:
        async with self._throttle.turn(self._latest_poll):
            began = time.monotonic()
            ids = [x.pilot.id for x in self._live() if x.submission is Submission.TRIED]
            self._is_listing = True
            try:
                reports = await self._context.adapter(self._route).list_pilots(ids)
            except SiteError as error:
                return _Listing(began, frozenset(ids), error)
            finally:
                self._is_listing = False
            return _Listing(began, frozenset(ids), reports)

    def _stop_listing(self) -> None:
        if self._listing:
            self._listing.cancel()
            self._listing = None

    async def _on_listing(self, listing: _Listing) -> None:
        self._listed_at = listing.began
        trackers = [tracker for tracker in self._live() if tracker.pilot.id in listing.ids]
        for tracker in trackers:
            tracker.record_listing(listing.began)
        if isinstance(listing.answer, LoginRefusedError):
            raise listing.answer
        if isinstance(listing.answer, SiteError):
            await self._on_failed_listing(listing.answer, trackers)
            return
        self._failures = 0
        self._has_logged_in = True
        self._drop_stray_checks(before=listing.began)
        self._driver.tell(GatewayPolled(self._route.site.name, self._route.gateway, None))
        reports = {report.pilot: report for report in listing.answer}
        for tracker in trackers:
            with self._noting_failure(tracker):
                await tracker.on_listed(reports.get(tracker.pilot.id), listing.began)
        for report in listing.answer:
            if report.pilot not in self._driver.queries.pilots and report.pilot not in listing.ids:
                await self._remove_stray(report)

    async def _on_failed_listing(self, error: SiteError, listed: list[Tracker]) -> None:
        """Pilots that may be at the site stay as they were, unless that is to be for good."""
        self._failures += 1
        if self._live():
            self._driver.tell(GatewayPolled(self._route.site.name, self._route.gateway, str(error)))
        for tracker in self._live():
            if tracker.is_unsent:
                tracker.end(Phase.GONE if error.is_permanent else Phase.UNREACHABLE, str(error))
            elif tracker.can_be_given_up and tracker in listed:
                await tracker.end_as_unreachable()
        await self._lockout.on_failed_listing(self._live(), error)

    async def _remove_stray(self, report: Report) -> None:
        """Remove a pilot that arrived after it was given up, or that could not be removed then."""
        adapter = self._context.adapter(self._route)
        with ignoring_failure():
            if report.phase is not Phase.GONE:
                self._stray_checks.append(time.monotonic() + STRAY_RECHECK_SECONDS)
                await adapter.cancel(report, force=False)
            elif not adapter.reads_its_folder:
                await adapter.clear(report.pilot, report)
