"""Whether a site's pilots could run a job, and what each site is doing for a job that waits."""

from collections import Counter
from dataclasses import dataclass
from math import inf

from headway.core.execution.eligibility import sandbox_would_help, shortfall_of
from headway.core.pilots.credentials import CREDENTIAL_POLICIES
from headway.core.reasons import fit
from headway.core.reasons import sites as reasons
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.pilots import Pilots
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites, SiteStatus

NEARLY_ALL = 0.8
"""A task that was cut off after so much of a pilot's life is taken not to fit in one."""


def slots(offer: dict[str, int], group: Group) -> int:
    count = min(offer.get(kind, 0) // amount for kind, amount in group.needs.amounts().items())
    return min(count, 1) if group.needs.exclusive else count


@dataclass(frozen=True)
class Prospects:
    clock: Clock
    roster: Roster
    sites: Sites
    pilots: Pilots

    def of(self, group: Group) -> list[reasons.Prospect]:
        sites = self.sites.matching(group.job.spec.on)
        if sites and self.pilots.cluster_closed:
            return [reasons.NoPilotsWhileStopped()]
        return [self._at(status, group) for status in sites]

    def is_hopeless(self, group: Group) -> bool:
        """Whether no site that a job allows could run this group of it."""
        sites = self.sites.matching(group.job.spec.on)
        return all(self.obstacle(status, group) for status in sites)

    def obstacle(self, status: SiteStatus, group: Group) -> reasons.PilotObstacle | None:
        """Why a site's pilots could not run a group's tasks."""
        shape, gateways = group.shape, status.site.gateways
        if shape.on and not status.traits.is_among(shape.on):
            return reasons.NotTargeted()
        if barrier := status.traits.barrier(shape):
            return barrier
        each_gpu = group.needs.each_gpu
        if not any(slots(status.offer(gateway, each_gpu), group) for gateway in gateways):
            offer = status.offer(gateways[0], each_gpu)
            kind = next(kind for kind, n in group.needs.amounts().items() if offer.get(kind, 0) < n)
            return reasons.PilotsTooSmall(kind, offer.get(kind, 0), each_gpu)
        if shape.count > 1 and self._has_too_few_nodes(group):
            return reasons.PilotsTooFew()

        life = status.life(self.clock.now)
        lifetime = status.site.lifetime or life
        if group.least_life > life:
            return reasons.PilotsTooBrief(
                lifetime=lifetime,
                usable=life,
                needed=group.least_life if group.least_life < inf else None,
                has_time_limit=group.limit is not None,
            )
        if group.limit is None and group.job.progress.outlasted >= NEARLY_ALL * life:
            return reasons.PilotsOutlasted(lifetime)
        return None

    def _has_too_few_nodes(self, group: Group) -> bool:
        """Even with all the cluster's own workers, and all the pilots of every site."""
        own = (x for x in self.roster.matching(group.job.spec.on) if not x.profile.pilot)
        each_gpu = group.needs.each_gpu
        offers = [x.profile.offer.room(each_gpu) for x in own if not x.traits.bars(group.shape)]
        for status in self.sites.matching(group.job.spec.on):
            lasts = status.life(self.clock.now) >= group.least_life
            if lasts and not status.traits.bars(group.shape):
                fitting = [x for x in status.offers(each_gpu) if slots(x, group)]
                offers += fitting[: status.site.max_pilots]
        named = (("", offer) for offer in offers)
        return not offers or shortfall_of(group.shape, named, fit.Providers()) is not None

    def _at(self, status: SiteStatus, group: Group) -> reasons.Prospect:
        name, user, in_use = status.name, group.job.spec.user, status.record.in_use
        if obstacle := self.obstacle(status, group):
            return reasons.PilotsUnfit(name, obstacle, sandbox_would_help(group.shape, obstacle))
        if (health := status.health(self.clock.now, user)).state != "ready":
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
