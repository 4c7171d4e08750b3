"""Whether a site's pilots could run a job, and what each site is doing for a job that waits."""

from collections import Counter
from dataclasses import dataclass
from math import inf

from headway.core.execution.eligibility import sandbox_would_help, shortfall_of
from headway.core.pilots.credentials import CREDENTIAL_POLICIES
from headway.core.reasons import fit
from headway.core.reasons import sites as reasons
from headway.core.state.clock import Clock
from headway.core.state.job import Job
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites, SiteStatus

NEARLY_ALL = 0.8
"""A task that was cut off after so much of a pilot's life is taken not to fit in one."""


def slots(offer: dict[str, int], job: Job) -> int:
    count = min(offer.get(kind, 0) // amount for kind, amount in job.needs.amounts().items())
    return min(count, 1) if job.needs.exclusive else count


@dataclass(frozen=True)
class Prospects:
    clock: Clock
    roster: Roster
    sites: Sites
    pilots: Pilots

    def of(self, job: Job) -> list[reasons.Prospect]:
        sites = self.sites.matching(job.spec.on)
        if sites and self.pilots.cluster_closed:
            return [reasons.NoPilotsWhileStopped()]
        return [self._at(status, job) for status in sites]

    def is_hopeless(self, job: Job) -> bool:
        """Whether no site that a job allows could run it."""
        return all(self.obstacle(status, job) for status in self.sites.matching(job.spec.on))

    def obstacle(self, status: SiteStatus, job: Job) -> reasons.PilotObstacle | None:
        """Why a site's pilots could not run a job."""
        shape, gateways = job.shape, status.site.gateways
        if shape.on and not status.traits.is_among(shape.on):
            return reasons.NotTargeted()
        if barrier := status.traits.barrier(shape):
            return barrier
        each_gpu = job.needs.each_gpu
        if not any(slots(status.offer(gateway, each_gpu), job) for gateway in gateways):
            offer = status.offer(gateways[0], each_gpu)
            kind = next(kind for kind, n in job.needs.amounts().items() if offer.get(kind, 0) < n)
            return reasons.PilotsTooSmall(kind, offer.get(kind, 0), each_gpu)
        if shape.count > 1 and self._has_too_few_nodes(job):
            return reasons.PilotsTooFew()

        life = status.life(self.clock.now)
        lifetime = status.site.lifetime or life
        if job.least_life > life:
            return reasons.PilotsTooBrief(
                lifetime=lifetime,
                usable=life,
                needed=job.least_life if job.least_life < inf else None,
                has_time_limit=job.spec.time is not None,
            )
        if job.spec.time is None and job.progress.outlasted >= NEARLY_ALL * life:
            return reasons.PilotsOutlasted(lifetime)
        return None

    def _has_too_few_nodes(self, job: Job) -> bool:
        """Even with all the cluster's own workers, and all the pilots of every site."""
        own = (x for x in self.roster.matching(job.spec.on) if not x.profile.pilot)
        each_gpu = job.needs.each_gpu
        offers = [x.profile.offer.room(each_gpu) for x in own if not x.traits.bars(job.shape)]
        for status in self.sites.matching(job.spec.on):
            if not status.traits.bars(job.shape) and status.life(self.clock.now) >= job.least_life:
                fitting = [x for x in status.offers(each_gpu) if slots(x, job)]
                offers += fitting[: status.site.max_pilots]
        named = (("", offer) for offer in offers)
        return not offers or shortfall_of(job.shape, named, fit.Providers()) is not None

    def _at(self, status: SiteStatus, job: Job) -> reasons.Prospect:
        name, user, in_use = status.name, job.spec.user, status.record.in_use
        if obstacle := self.obstacle(status, job):
            return reasons.PilotsUnfit(name, obstacle, sandbox_would_help(job.shape, obstacle))
        if (health := status.health(self.clock.now)).state != "ready":
            return reasons.SiteInTrouble(name, health)
        pilots = self.pilots.working_at(name)
        if coming := [x for x in pilots if x.state.pending and x.user in (None, user)]:
            ((state, count),) = Counter(pilot.state for pilot in coming).most_common(1)
            reason = next(pilot.reason for pilot in coming if pilot.state is state)
            return reasons.PilotsComing(site=name, pilots=count, state=state, reason=reason)
        if not (in_use or pilots) and status.site.credential_policy not in CREDENTIAL_POLICIES:
            return reasons.NoCredentialInUse(name)
        is_served = None in in_use.values() or user in in_use.values()
        if not is_served and (pilots or in_use):
            holders = {*in_use.values(), *(pilot.user for pilot in pilots)}
            return reasons.AwaitsCredential(name, user, sorted(filter(None, holders)))
        if len(pilots) >= status.site.most_pilots:
            return reasons.AtMaxPilots(name, len(pilots))
        return reasons.WillBeAsked(name)
