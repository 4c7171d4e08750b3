"""The calls that one pilot costs its site, and what this server has learned from them."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from math import inf

from msgspec import Struct

from headway.core.events import CancelPilot, PilotObserved
from headway.core.queries import Pilot
from headway.core.reasons.sites import ServerMoved
from headway.model.site_kinds import SITE_KINDS
from headway.model.sites import Phase, PilotState, PilotTerms, Validity
from headway.server.background.pilots.credentials import check_validity, off_the_loop
from headway.server.background.pilots.polling import listing_due
from headway.server.background.pilots.removal import FORCE_SECONDS, RELEASE_SECONDS, Removal
from headway.server.driver import Driver
from headway.server.services.cluster import Cluster
from headway.sites.adapter import Adapter, Report
from headway.sites.errors import LoginRefusedError, SiteError, SiteFullError
from headway.sites.shell import TIMEOUT_SECONDS

LATE_SUBMIT_SECONDS = 15.0
"""A pilot keeps its place so long once the answer to its submission is lost, as it may yet arrive.

One that arrives later is removed as a stray.
"""


@dataclass(frozen=True)
class Context:
    """What the rest of the server lends to those that talk to sites."""

    driver: Driver
    cluster: Cluster
    adapter: Callable[[PilotTerms], Adapter]
    refresh_credentials: Callable[[], Awaitable[None]]


class _Doubt(Struct, frozen=True):
    """A submission that gave no id, and what to say if its job does not turn up."""

    phase: Phase
    detail: str
    lost_at: float = -inf
    """When its answer was lost, if there was none."""


class Submission(Enum):
    UNSENT = auto()
    UNDER_WAY = auto()
    TRIED = auto()
    """Whatever came of it, it is not tried again."""


class Tracker:
    """Calls may raise `SiteError`. None is repeated until a listing shows that it is needed."""

    def __init__(self, context: Context, pilot: Pilot, *, is_new: bool) -> None:
        """A pilot that is not new is an earlier server's, which may have been submitting it."""
        self._context = context
        self.pilot = pilot
        self.submission = Submission.UNSENT if is_new else Submission.TRIED
        self.batch_id = pilot.batch_id
        self.verdict: PilotObserved | None = None
        """How it has ended, until the scheduler has stored that."""
        self.stray_check_at = -inf
        """When to look for it once more after it has ended, if it may be in the queue by then."""
        self._doubt = _Doubt(Phase.UNSENT, "The server died before it left.", time.monotonic())
        self._removal = Removal(
            is_batch_job=SITE_KINDS[pilot.site.kind].is_batch_system, is_released=pilot.is_released
        )
        self._has_current_ticket = is_new
        self._may_redirect = False
        self._has_worker = False
        self._seen_as = (pilot.state, pilot.fate, False)
        self._changed_at = time.monotonic()
        self._listed_at = -inf
        self._wants_listing = not is_new

    @property
    def is_unsent(self) -> bool:
        return self.submission is Submission.UNSENT

    @property
    def can_be_given_up(self) -> bool:
        """Whether it has no id, and either its site has said no, or someone waits for the check."""
        return not self.batch_id and (self._doubt.phase is Phase.GONE or self.pilot.is_check)

    def update(self, pilot: Pilot) -> None:
        """Take in what the scheduler knows."""
        self.pilot = pilot
        worker = self._context.driver.queries.worker_of(pilot)
        had_worker, self._has_worker = self._has_worker, bool(worker and worker.away_since is None)
        if had_worker and not self._has_worker and pilot.state is PilotState.LEAVING:
            self._removal.record_exit(time.time() - pilot.since)
        if (seen_as := (pilot.state, pilot.fate, self._has_worker)) != self._seen_as:
            self._seen_as = seen_as
            self._changed_at = time.monotonic()
        if pilot.state is PilotState.RUNNING:
            self.verdict = None
        elif self.verdict:  # News is lost if the turn that had it cannot be stored.
            self._context.driver.tell(self.verdict)

    def listing_due(self, poll: float, failures: int) -> float:
        if self.is_unsent:
            return -inf if failures else inf
        if self._wants_listing:
            return -inf
        due = listing_due(self.pilot.state, self._changed_at, self._listed_at, poll, failures)
        if self.pilot.state is PilotState.LEAVING and self._has_worker:
            return max(due, self._changed_at + poll)  # Its worker's exit will be quicker news.
        return due

    async def act(self, poll: float) -> None:
        """Make any call that is due and needs no listing."""
        if self.is_unsent:
            await self._submit()
        elif not self.pilot.fate:
            if self._may_redirect and self._context.cluster.has_moved:
                await self._redirect()
        elif self.batch_id and not self._removal.was_tried:
            await self._cancel(Report(self.pilot.id, self.batch_id, Phase.NOTED))
        elif self._may_be_released(poll):
            await self._release()

    def want_listing(self) -> None:
        """Have it looked up at the first chance."""
        self._wants_listing = True

    def record_listing(self, began: float) -> None:
        """A listing has been tried, with or without success."""
        self._listed_at = began
        self._wants_listing = False

    async def on_listed(self, report: Report | None, began: float) -> None:
        """Follow a listing that began after the submission had ended."""
        self.stray_check_at = -inf
        if report and report.phase is not Phase.GONE:
            await self._on_alive(report, began)
        elif self.pilot.state is PilotState.RUNNING:
            return  # The worker is better evidence than the site.
        elif report:
            await self._clear_and_end(Phase.GONE, report.detail, report)
        elif self.batch_id:
            await self._clear_and_end(Phase.GONE, "Its site no longer knows it.")
        elif began >= self._doubt.lost_at + LATE_SUBMIT_SECONDS:
            # Its command may still be running, or waiting for a busy site.
            self.stray_check_at = self._doubt.lost_at + TIMEOUT_SECONDS
            await self._clear_and_end(self._doubt.phase, self._doubt.detail)

    async def end_as_unreachable(self) -> None:
        """Give up a pilot whose submission has failed at a site that cannot be listed either."""
        self.stray_check_at = time.monotonic()
        await self._clear_and_end(Phase.UNREACHABLE, self._doubt.detail)

    def end(self, phase: Phase, detail: str, batch_id: str | None = None, log: str = "") -> None:
        self.verdict = PilotObserved(self.pilot.id, phase, batch_id, detail, _last_words(log))
        self._context.driver.tell(self.verdict)

    def note(self, detail: str) -> None:
        self._context.driver.tell(PilotObserved(self.pilot.id, Phase.NOTED, detail=detail))

    async def _submit(self) -> None:
        context, pilot = self._context, self.pilot
        if not pilot.fate and (cluster := context.cluster.info()).state != "running":
            self.note(f"It waits for the cluster to start. {cluster.problem or ''}".strip())
            return
        validity = await check_validity(pilot.credential)
        if pilot.fate or validity != Validity(pilot.expires):
            await context.refresh_credentials()
            self.end(Phase.UNSENT, "Its credential has changed.")
            return
        adapter = context.adapter(pilot)
        self.submission = Submission.UNDER_WAY
        self._doubt = _Doubt(Phase.UNSENT, "It was never submitted.")
        try:
            await self._send(adapter, await self._write_files(adapter))
        except LoginRefusedError as error:
            # The scheduler is told after it has heard of the refusal, which is the reason.
            self.verdict = PilotObserved(pilot.id, Phase.UNSENT, detail=str(error))
            raise
        finally:
            self.submission = Submission.TRIED
            self._changed_at = time.monotonic()

    async def _write_files(self, adapter: Adapter) -> str:
        pilot = self.pilot
        try:
            files = await off_the_loop(pilot.credential, partial(adapter.files, pilot))
            folder = await adapter.write(pilot, files | self._ticket())
        except LoginRefusedError:
            raise
        except SiteError as error:
            if error.code is None:
                self.end(Phase.UNREACHABLE, str(error))
            else:
                await self._clear_and_end(Phase.GONE, str(error))
            raise
        where = f"{folder} on {pilot.gateway}" if pilot.gateway else folder
        self.note(f"Its site answers. Its files are in {where}.")
        return folder

    async def _send(self, adapter: Adapter, folder: str) -> None:
        pilot = self.pilot
        try:
            self.batch_id = await adapter.submit(pilot, folder)
        except LoginRefusedError:
            raise
        except SiteError as error:
            if isinstance(error, SiteFullError):
                await self._clear_and_end(Phase.FULL, str(error))
            elif error.is_permanent:
                await self._clear_and_end(Phase.GONE, str(error))
            elif error.code is None:
                self._doubt = _Doubt(Phase.UNREACHABLE, str(error), time.monotonic())
            elif pilot.is_check:  # Someone waits, and it holds none of its site's places.
                self.stray_check_at = time.monotonic()
                await self._clear_and_end(Phase.GONE, str(error))
            else:  # A command may fail after it has made a job.
                self._doubt = _Doubt(Phase.GONE, str(error))
            raise
        phase = Phase.RUNNING if pilot.site.hosts else Phase.QUEUED
        self._context.driver.tell(PilotObserved(pilot.id, phase, self.batch_id))

    async def _on_alive(self, report: Report, began: float) -> None:
        self.batch_id = report.batch_id
        self._may_redirect = not self._has_current_ticket
        news = PilotObserved(self.pilot.id, report.phase, report.batch_id, report.detail)
        self._context.driver.tell(news)
        if not self._has_worker and began > self._changed_at:
            self._removal.record_sighting()
        if self.pilot.fate and self._removal.must_cancel(report.phase, began):
            await self._cancel(report)

    async def _cancel(self, report: Report) -> None:
        is_first = not self._removal.was_tried
        self._removal.record_try()
        force = time.time() > self.pilot.since + FORCE_SECONDS
        await self._context.adapter(self.pilot).cancel(report, force=force)
        self._removal.record_acceptance(time.monotonic())
        if is_first:
            self._changed_at = time.monotonic()

    def _may_be_released(self, poll: float) -> bool:
        """Nobody waits for a failed pilot, unless it is a check, and its log may still grow."""
        awaits_log = self.pilot.fate is PilotState.FAILED and not self.pilot.is_check
        if self._has_worker or awaits_log or poll <= RELEASE_SECONDS:
            return False
        return self._removal.may_release(self._changed_at, time.monotonic())

    async def _release(self) -> None:
        pilot = self.pilot
        self._removal.require_listing()  # This is not tried twice.
        log = await self._context.adapter(pilot).clear(pilot.id, None)
        self._removal.is_released = True
        if pilot.joined is None:
            self.stray_check_at = time.monotonic()
        news = PilotObserved(pilot.id, Phase.RELEASED, last_words=_last_words(log))
        self._context.driver.tell(news)

    async def _redirect(self) -> None:
        """Tell a pilot of an earlier server where this one is."""
        self._may_redirect = False
        adapter = self._context.adapter(self.pilot)
        if adapter.reads_its_folder:
            await adapter.write(self.pilot, self._ticket())
        else:
            await self._context.driver.ask(CancelPilot(self.pilot.id, ServerMoved()))
        self._has_current_ticket = True

    async def _clear_and_end(self, phase: Phase, detail: str, report: Report | None = None) -> None:
        adapter, log = self._context.adapter(self.pilot), ""
        if not self._removal.is_released or (report and not adapter.reads_its_folder):
            with ignoring_failure():
                log = await adapter.clear(self.pilot.id, report)
        self.end(phase, detail, report.batch_id if report else None, log)

    def _ticket(self) -> dict[str, bytes]:
        """A new ticket, which admits this pilot alone, and is revoked when it is over."""
        ticket = self._context.cluster.new_ticket(f"pilot {self.pilot.name}", self.pilot.id)
        return {"ticket": ticket.text.encode()}


def _last_words(log: str) -> str:
    return f"It said: {log}" if log else ""


@contextmanager
def ignoring_failure() -> Iterator[None]:
    """Ignore a site's error, unless it is a refused login, which must stop all further calls."""
    try:
        yield
    except LoginRefusedError:
        raise
    except SiteError:
        pass
