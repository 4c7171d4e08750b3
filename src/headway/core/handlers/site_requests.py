"""Applying, removing and checking sites, and cancelling pilots. Each brings on a review."""

from dataclasses import dataclass
from math import inf

from headway.core.events import Accepted, ApplySites, CancelPilot, CheckSite, RemoveSite
from headway.core.membership.affected_promises import AffectedPromises
from headway.core.pilots.lifecycle import PilotLifecycle
from headway.core.reasons import notices, refusals
from headway.core.reasons import sites as reasons
from headway.core.reasons.notices import Notice
from headway.core.reasons.refusals import RefusalError
from headway.core.state.clock import Clock
from headway.core.state.pilots import Pilots
from headway.core.state.sites import Sites, SiteStatus
from headway.model.sites import PilotState, Site


@dataclass(frozen=True)
class SiteRequests:
    clock: Clock
    sites: Sites
    pilots: Pilots
    affected_promises: AffectedPromises
    lifecycle: PilotLifecycle

    def on_apply(self, request: ApplySites) -> Accepted:
        self.pilots.set_review(-inf)
        warnings: list[Notice] = []
        for site, validity in request.sites:
            skipped = self.sites.apply(site, validity).skipped(self.clock.now)
            warnings += (notices.CredentialSkipped(x, site.name) for x in skipped.values())
            for pilot in self.pilots.at(site.name):
                self.pilots.set_refusal(pilot, None)
            self._drain_outdated(site)
        return Accepted(warnings=warnings)

    def on_remove(self, request: RemoveSite) -> Accepted:
        """A site that was removed before may be named again, while it still has pilots."""
        self.pilots.set_review(-inf)
        pilots = self.pilots.at(request.site)
        if not pilots or request.site in self.sites.by_name:
            self.sites.remove(self.sites.find(request.site))
        workers = [*filter(None, map(self.pilots.worker_of, pilots))]
        warnings: list[Notice] = []
        if running := self.affected_promises.running_on(workers):
            warnings.append(notices.PilotsHadTasks(running))
        if promised := self.affected_promises.promised_on(workers):
            warnings.append(notices.PilotsHadPromises(promised))
        for pilot in pilots:
            self.lifecycle.withdraw(pilot, reasons.SiteRemoved())
        return Accepted(tasks=running, warnings=warnings)

    def on_check(self, request: CheckSite) -> Accepted:
        self.pilots.set_review(-inf)
        status = self.sites.find(request.site)
        site, credential = status.site, self._credential_to_check(status, request.credential)
        if request.host is not None and request.host not in site.hosts:
            raise RefusalError(refusals.NoSuchHost(site.name, request.host))
        failed = (gateway for gateway in site.gateways if status.has_failed(credential, gateway))
        gateway = request.host or next(failed, site.gateways[0])
        pilot = self.pilots.add(
            site,
            gateway,
            credential,
            reasons.IsCheck(credential),
            expires=status.expiry_of(credential),
            is_check=True,
        )
        self.lifecycle.set_refusal(site.name, pilot.login, None)
        skipped = status.skipped(self.clock.now).values()
        warnings: list[Notice] = [notices.CredentialSkipped(problem) for problem in skipped]
        if len(site.hosts) > 1 and not request.host:
            warnings.append(notices.OneHostChecked(gateway))
        return Accepted(pilot=pilot.id, warnings=warnings)

    def on_cancel_pilot(self, request: CancelPilot) -> Accepted:
        self.pilots.set_review(-inf)
        if pilot := self.pilots.by_id.get(request.pilot):
            passed = pilot.is_check and pilot.joined is not None
            fate = PilotState.ENDED if passed else PilotState.CANCELLED
            self.lifecycle.withdraw(pilot, request.reason, fate)
        return Accepted(pilot=request.pilot)

    def _drain_outdated(self, site: Site) -> None:
        """Pilots on earlier terms, or beyond the new limit, finish their tasks and take no more."""
        staying = [pilot for pilot in self.pilots.at(site.name) if not pilot.fate]
        staying.sort(key=lambda pilot: (not pilot.is_on_terms_of(site), not pilot.joined))
        for place, pilot in enumerate(staying):
            if place >= site.max_pilots or not pilot.is_on_terms_of(site):
                self.lifecycle.drain(pilot, reasons.SiteChanged())

    def _credential_to_check(self, status: SiteStatus, wanted: str | None) -> str:
        site = status.site
        if wanted is not None and all(x.name != wanted for x in site.usable_credentials):
            known = [credential.name for credential in site.credentials]
            raise RefusalError(refusals.NoSuchCredential(site.name, wanted, known))
        valid = status.valid(self.clock.now)
        refused = [x for x in valid if any(status.refusal(x, each) for each in site.gateways)]
        for name in (*refused, *valid):
            if wanted in (None, name):
                return name
        skipped = status.skipped(self.clock.now)
        problems = [skipped[wanted]] if wanted else [*skipped.values()]
        raise RefusalError(refusals.NoCredentialToCheck(problems))
