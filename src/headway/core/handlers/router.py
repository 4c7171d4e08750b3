"""The table from events to their handlers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headway.core import events
from headway.core.events import Accepted, Answer, Event
from headway.core.execution.dependencies import Dependencies
from headway.core.handlers.booking_changes import BookingChanges
from headway.core.handlers.booking_requests import BookingRequests
from headway.core.handlers.consent import force_if_agreed
from headway.core.handlers.job_requests import JobRequests
from headway.core.handlers.reports import WorkerReports
from headway.core.handlers.roster_requests import RosterRequests
from headway.core.handlers.site_requests import SiteRequests
from headway.core.handlers.submissions import Submissions
from headway.core.handlers.task_requests import TaskRequests
from headway.core.membership.loss import WorkerLoss
from headway.core.membership.suitability import Suitability
from headway.core.pilots.lifecycle import PilotLifecycle
from headway.core.promises.bookings import BookingReconciler
from headway.core.promises.deadlines import DeadlineReconciler
from headway.core.promises.moves import BookingMover
from headway.core.reasons.base import Occupant
from headway.core.reasons.moves import MadeWayForPromise
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.jobs import Jobs
from headway.core.state.pilots import Pilots


@dataclass(frozen=True)
class Router:
    clock: Clock
    jobs: Jobs
    pilots: Pilots
    dependencies: Dependencies
    loss: WorkerLoss
    suitability: Suitability
    mover: BookingMover
    booking_reconciler: BookingReconciler
    deadline_reconciler: DeadlineReconciler
    pilot_lifecycle: PilotLifecycle
    reports: WorkerReports
    submissions: Submissions
    job_requests: JobRequests
    task_requests: TaskRequests
    booking_requests: BookingRequests
    booking_changes: BookingChanges
    roster_requests: RosterRequests
    site_requests: SiteRequests

    @cached_property
    def _requests(self) -> dict[type, Callable[[Any], Accepted]]:
        return {
            events.Submit: self.submissions.on_submit,
            events.Cancel: self.job_requests.on_cancel,
            events.CancelSome: self.job_requests.on_cancel_some,
            events.Hold: self.job_requests.on_hold,
            events.Pause: self.job_requests.on_pause,
            events.Resume: self.job_requests.on_resume,
            events.Update: self.job_requests.on_update,
            events.Retry: self.job_requests.on_retry,
            events.Requeue: self.task_requests.on_requeue,
            events.PrepareRevival: self._on_prepare_revival,
            events.SendSignal: self.task_requests.on_signal,
            events.Book: self._on_book,
            events.Extend: self.booking_changes.on_extend,
            events.Rebook: self._on_rebook,
            events.KeepAlive: self.booking_requests.on_keep_alive,
            events.CancelBooking: self.booking_requests.on_cancel,
            events.DrainWorker: self.roster_requests.on_drain,
            events.ResumeWorker: self.roster_requests.on_resume,
            events.StopWorker: self.roster_requests.on_stop_worker,
            events.RestartWorker: self.roster_requests.on_restart,
            events.RemoveWorker: self.roster_requests.on_remove,
            events.SetTarget: self.roster_requests.on_set_target,
            events.StopCluster: self.roster_requests.on_stop_cluster,
            events.Shutdown: self.roster_requests.on_shutdown,
            events.ApplySites: self.site_requests.on_apply,
            events.RemoveSite: self.site_requests.on_remove,
            events.CheckSite: self.site_requests.on_check,
            events.CancelPilot: self.site_requests.on_cancel_pilot,
        }

    @cached_property
    def _news(self) -> dict[type, Callable[[Any], None]]:
        return {
            events.JobsLoaded: lambda news: self.jobs.load(news.jobs),
            events.StartsWithheld: lambda news: self.jobs.withhold_starts(news.jobs),
            events.StartsAllowed: lambda news: self.jobs.allow_starts(news.jobs),
            events.RevivalOver: lambda news: self.dependencies.call_off_revival(news.job),
            events.Reported: self.reports.on_reported,
            events.Entered: self.reports.on_entered,
            events.Disconnected: lambda x: self.loss.disconnect(
                x.worker, after_restart=x.engine_down, hung_up=x.hung_up
            ),
            events.ClusterStopped: lambda _: self.loss.give_up_remote_workers(),
            events.FolderProbed: self.suitability.on_folder_probed,
            events.AccountChanged: self.suitability.on_account_changed,
            events.PilotObserved: self.pilot_lifecycle.on_pilot_observed,
            events.CredentialsChecked: self.pilot_lifecycle.on_credentials_checked,
            events.GatewayPolled: self.pilot_lifecycle.on_gateway_polled,
            events.LoginRefused: self.pilot_lifecycle.on_login_refused,
            events.ClusterClosed: lambda news: self.pilots.set_cluster_closed(news.closed),
        }

    def handle(self, happened: Iterable[Event]) -> list[Answer]:
        """Each event sees all that follows from the earlier ones."""
        answers = []
        for event in happened:
            if on_news := self._news.get(type(event)):
                on_news(event)
            else:
                answers.append(self._answer(event))
            self.dependencies.release_dependants()
        return answers

    def _answer(self, request: Event) -> Answer:
        if isinstance(request, events.Retry | events.Requeue):
            self.dependencies.before_revival(request.job)
        elif isinstance(request, events.PrepareRevival):
            self.dependencies.before_revival(request.request.job)
        elif isinstance(request, events.Cancel | events.CancelSome):
            self.dependencies.before_cancel(request.job)
        # A request must not take the room that a disturbed promise needs.
        self.booking_reconciler.reconcile()
        self.deadline_reconciler.reconcile()
        try:
            accepted = self._requests[type(request)](request)
        except RefusalError as error:
            return error.reason
        booking = accepted.booking
        promise = Occupant("booking", booking.id) if booking else Occupant("job", accepted.job)
        self.mover.record(MadeWayForPromise(promise))
        return accepted

    def _on_book(self, request: events.Book) -> Accepted:
        return force_if_agreed(self.booking_requests.on_book, request, self.clock.now)

    def _on_rebook(self, request: events.Rebook) -> Accepted:
        return force_if_agreed(self.booking_changes.on_rebook, request, self.clock.now)

    def _on_prepare_revival(self, preparation: events.PrepareRevival) -> Accepted:
        """If the retry or requeue would be refused, so is its preparation, and nothing changes."""
        request = preparation.request
        if isinstance(request, events.Retry):
            revival = self.job_requests.check_retry(request)
        else:
            revival = self.task_requests.check_requeue(request)
        revived = self.dependencies.revive_ahead(revival, preparation.dependants)
        return Accepted(job=revival.job, revived=revived)
