"""A pilot's life: hearing of it from its site and from its worker, and ending it.

A pilot is over only once its site has said that it is gone. Until then it counts against the site's
limit, and keeps its credential from another user.
"""

from dataclasses import dataclass
from math import inf

from headway.core.calendar.calendar import Calendar
from headway.core.events import CredentialsChecked, GatewayPolled, LoginRefused, PilotObserved
from headway.core.membership.retirement import Retirement
from headway.core.reasons import sites as reasons
from headway.core.reasons.base import Quoted
from headway.core.state.clock import Clock
from headway.core.state.pilots import Login, Pilot, Pilots
from headway.core.state.roster import Roster, Worker
from headway.core.state.sites import RENEWAL_SECONDS, Granted, Sites
from headway.model.sites import Phase, PilotState

SILENCE_SECONDS = 600.0
"""A pilot that its site runs, and whose worker is not heard from for so long, is removed."""
PROOF_SECONDS = 60.0
"""A pilot that is lost sooner after it has joined counts as a failure."""


@dataclass(frozen=True)
class PilotLifecycle:
    clock: Clock
    calendar: Calendar
    roster: Roster
    sites: Sites
    pilots: Pilots
    retirement: Retirement

    def is_wanted(self, id: int) -> bool:
        """Whether a pilot's worker may join."""
        pilot = self.pilots.by_id.get(id)
        return pilot is not None and pilot.fate is None

    def withdraw(
        self, pilot: Pilot, reason: reasons.Transition, fate: PilotState = PilotState.CANCELLED
    ) -> None:
        """Have a pilot removed from its site. What runs on it runs again elsewhere."""
        if pilot.fate:
            return
        if pilot.state is PilotState.LEAVING and fate is PilotState.CANCELLED:
            reason = pilot.reason
            fate = PilotState.ENDED
        self.pilots.set_fate(pilot, fate)
        if (worker := self.pilots.worker_of(pilot)) and worker.ready:
            self.retirement.retire(worker, reason)
        self.pilots.move(pilot, PilotState.LEAVING, reason)

    def drain(self, pilot: Pilot, reason: reasons.Transition) -> None:
        """Let a pilot go once that costs no work."""
        worker = self.pilots.worker_of(pilot)
        if worker and not worker.leaving and not pilot.is_check:
            self.roster.set_draining(worker, True)
            self.pilots.note(pilot, reasons.Draining(reason))
        else:
            self.withdraw(pilot, reason)

    def reconcile(self, pilot: Pilot) -> None:
        """Bring a pilot into line with its worker, its credential and the cluster."""
        now, worker = self.clock.now, self.pilots.worker_of(pilot)
        if worker and worker.ready:
            self._reconcile_running(pilot, worker)
        elif pilot.state is PilotState.RUNNING:
            self.pilots.move(pilot, PilotState.AWAY, reasons.OutOfContact())
        elif self.pilots.cluster_closed:
            self.withdraw(pilot, reasons.ClusterStopped())
        elif pilot.state.pending and (problem := self._credential_problem(pilot)):
            self.withdraw(pilot, problem)
        elif pilot.state in (PilotState.STARTING, PilotState.AWAY, PilotState.LEAVING):
            has_tasks = worker and self.calendar.timelines[worker.identity].leases
            silent_since = max(pilot.since, self.pilots.listening_since)
            if now >= silent_since + SILENCE_SECONDS and not has_tasks:
                self.withdraw(pilot, reasons.NeverHeardFrom(SILENCE_SECONDS), PilotState.FAILED)

    def on_worker_joined(self, worker: Worker) -> None:
        """The worker may be back from a silence, or have been started again by its site."""
        now, profile = self.clock.now, worker.profile
        if not self.is_wanted(profile.pilot):
            self.retirement.retire(worker, reasons.PilotUnwanted(profile.pilot))
            return
        pilot = self.pilots.by_id[profile.pilot]
        life = worker.traits.until - now
        joined = reasons.Joined(
            name=pilot.name,
            host=profile.host,
            offer={kind: amount for kind, amount in profile.offer.amounts().items() if amount},
            lifetime=worker.traits.until - (pilot.joined or now) if life < inf else None,
        )
        self.pilots.move(pilot, PilotState.RUNNING, joined)
        if pilot.is_check:
            self.roster.set_draining(worker, True)
        if pilot.joined is None:
            self.pilots.record_first_join(pilot)
            if status := self.sites.of(pilot):
                self.sites.record_granted(status, pilot.gateway, Granted(profile.offer, life, now))
                self.sites.ease_backoff(status, pilot, now, proven=pilot.is_check)

    def on_pilot_observed(self, news: PilotObserved) -> None:
        if (pilot := self.pilots.by_id.get(news.pilot)) is None:
            return
        if news.batch_id and not pilot.batch_id:
            self.pilots.set_batch_id(pilot, news.batch_id)
            if status := self.sites.by_name.get(pilot.site.name):
                self.sites.take_room(status, pilot.credential.name)
        if news.phase is Phase.NOTED:
            if news.detail:
                self.pilots.note(pilot, Quoted(news.detail))
        elif (worker := self.pilots.worker_of(pilot)) and worker.ready:
            return  # The worker is better evidence than the site.
        elif news.phase in (Phase.GONE, Phase.UNSENT, Phase.UNREACHABLE, Phase.FULL):
            self._end(pilot, news)
        elif news.phase is Phase.RELEASED:
            self.pilots.set_released(pilot, True)
            if pilot.is_check:  # It holds none of its site's places.
                self._end(pilot, news)
        elif not pilot.fate:
            self._follow_site(pilot, news)
        elif pilot.is_released and news.phase is not Phase.RUNNING:  # Its cancellation did nothing.
            self.pilots.set_released(pilot, False)

    def on_credentials_checked(self, news: CredentialsChecked) -> None:
        if status := self.sites.by_name.get(news.site):
            self.sites.set_validity(status, news.validity)

    def on_gateway_polled(self, news: GatewayPolled) -> None:
        if (status := self.sites.by_name.get(news.site)) is None:
            return
        if news.problem:
            self.sites.set_silence(status, news.gateway, Quoted(news.problem))
        else:
            self.sites.set_silence(status, news.gateway, None)
            self.sites.end_outage(status, news.gateway)

    def on_login_refused(self, news: LoginRefused) -> None:
        self.set_refusal(news.site, news.login, reasons.RefusedLogin(news.site, news.detail))

    def set_refusal(self, site: str, login: Login, refusal: reasons.RefusedLogin | None) -> None:
        """Stop or resume the use of a login, for a site's new pilots and those that it has."""
        if status := self.sites.by_name.get(site):
            self.sites.set_refusal(status, login, refusal)
        for pilot in self.pilots.at(site):
            if pilot.login == login:
                self.pilots.set_refusal(pilot, refusal)

    def _reconcile_running(self, pilot: Pilot, worker: Worker) -> None:
        now = self.clock.now
        if not worker.draining and now + RENEWAL_SECONDS / 2 > (pilot.expires or inf):
            self.drain(pilot, reasons.CredentialAboutToExpire())
        if status := self.sites.of(pilot):
            status.traits.learn_from(worker.traits)
            if now >= (pilot.joined or now) + PROOF_SECONDS:
                self.sites.ease_backoff(status, pilot, now, proven=True)

    def _credential_problem(self, pilot: Pilot) -> reasons.Transition | None:
        now = self.clock.now
        if now + (pilot.site.lifetime or RENEWAL_SECONDS) > (pilot.expires or inf):
            return reasons.CredentialWouldExpire()
        status = self.sites.of(pilot)
        return status.skipped(now).get(pilot.credential.name) if status else None

    def _follow_site(self, pilot: Pilot, news: PilotObserved) -> None:
        if news.phase is Phase.STUCK:
            # HTCondor holds a job that has reached its limit, which is no failure.
            fate = PilotState.FAILED if pilot.joined is None else PilotState.CANCELLED
            self.withdraw(pilot, Quoted(news.detail), fate)
        elif news.phase is Phase.QUEUED:
            reason = Quoted(news.detail) if news.detail else reasons.InSiteQueue()
            self.pilots.move(pilot, PilotState.QUEUED, reason)
        elif pilot.state.pending:
            self.pilots.move(pilot, PilotState.STARTING, reasons.YetToJoin())

    def _end(self, pilot: Pilot, news: PilotObserved) -> None:
        now = self.clock.now
        self.pilots.move(pilot, *self._verdict(pilot, news))
        absence = self.roster.absences.get(pilot.name)
        if absence and absence.profile.pilot == pilot.id:
            self.roster.remove_absence(pilot.name)
        site = self.sites.by_name.get(pilot.site.name)
        if site and all(other.gateway != pilot.gateway for other in self.pilots.at(site.name)):
            self.sites.set_silence(site, pilot.gateway, None)
        if site and pilot.batch_id:
            self.sites.free_room(site, pilot.credential.name, now)
        if (status := self.sites.of(pilot)) and not pilot.refusal:
            if news.phase is Phase.FULL:
                limit = reasons.SubmitLimit(news.detail)
                self.sites.record_limit(status, pilot.credential.name, limit, now)
            elif pilot.state is PilotState.FAILED:
                self.sites.back_off(status, pilot, now, news.phase is Phase.UNREACHABLE)
            elif pilot.state is PilotState.ENDED:
                self.sites.ease_backoff(status, pilot, now, proven=True)

    def _verdict(self, pilot: Pilot, news: PilotObserved) -> tuple[PilotState, reasons.Transition]:
        """How a pilot that is gone from its site has ended."""
        if pilot.fate is PilotState.FAILED and news.last_words:
            return pilot.fate, reasons.FailedSaying(pilot.reason, news.last_words)
        if pilot.fate:
            return pilot.fate, pilot.reason
        if news.phase is Phase.FULL:
            return PilotState.CANCELLED, reasons.SubmitLimit(news.detail)
        if news.phase is Phase.UNSENT and pilot.refusal:
            return PilotState.FAILED, pilot.refusal
        if news.phase is Phase.UNSENT:
            return PilotState.CANCELLED, Quoted(news.detail)
        if pilot.state is PilotState.LEAVING:
            site_knows_more = isinstance(pilot.reason, reasons.Signalled) and news.detail
            return PilotState.ENDED, Quoted(news.detail) if site_knows_more else pilot.reason
        lasted = pilot.joined is not None and self.clock.now >= pilot.joined + PROOF_SECONDS
        reason = Quoted(f"{news.detail} {news.last_words}".strip())
        return PilotState.ENDED if lasted else PilotState.FAILED, reason
