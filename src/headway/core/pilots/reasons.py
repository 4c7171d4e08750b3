"""Whether a site's pilots could run a job, and what the sites are doing for it, in words."""

from collections import Counter
from math import inf

from headway.core.eligibility import SANDBOX, barrier
from headway.core.jobs import Job
from headway.core.pilots.credentials import CREDENTIAL_POLICIES
from headway.core.pilots.pool import Standing
from headway.core.roster import shortfall
from headway.core.world import World
from headway.model.resources import describe_amount
from headway.model.sites import PilotState
from headway.model.units import format_duration, plural

NEARLY_ALL = 0.8
"""A task that was cut off after so much of a pilot's life is taken not to fit in one."""

_TROUBLES = {
    "suspended": "is suspended",
    "backing_off": "is backing off",
    "unreachable": "cannot be reached",
    "no_credential": "has no valid credential",
}


def slots(offer: dict[str, int], job: Job) -> int:
    return min(offer.get(kind, 0) // n for kind, n in job.spec.needs.amounts().items())


def obstacle(world: World, standing: Standing, job: Job) -> str | None:
    """Why a site's pilots could not run a job: the end of a sentence that is about them."""
    shape, site, traits = job.shape, standing.site, standing.traits
    traits.takes_guests = site.run_as_user or not world.roster.run_as_user
    if shape.on and not traits.is_among(shape.on):
        return "are not among its --on"
    if reason := barrier(traits, shape):
        return reason[1]
    if not any(slots(standing.offer(gateway), job) for gateway in site.gateways):
        offer = standing.offer(site.gateways[0])
        kind = next(k for k, n in job.spec.needs.amounts().items() if offer.get(k, 0) < n)
        amount = offer.get(kind, 0)
        return f"have {'only ' * bool(amount)}{describe_amount(kind, amount)}"
    if shape.count > 1 and _too_few(world, job):
        return "are too few for its --nodes"
    if (life := standing.life(world.now)) == inf:
        return None
    lasting = f"last {format_duration(site.lifetime or life)}"
    if job.least_life == inf:
        return f"{lasting}, and it has no --time and may not be restarted"
    if job.least_life > life and job.spec.time is None:
        return f"{lasting}, which is too short to begin a task that has no --time"
    if job.least_life > life:
        need, left = format_duration(job.least_life), format_duration(life)
        return f"{lasting}, which leaves {left} for tasks, and it needs {need} with its grace"
    if job.spec.time is None and job.progress.outlasted >= NEARLY_ALL * life:
        return f"{lasting}, and one of its tasks has outlasted one. Give --time, or checkpoint"
    return None


def hopeless(world: World, job: Job) -> str | None:
    """Why no site could run a job, if there are sites and none could."""
    sites = world.pool.matching(job.spec.on)
    if sites and all(obstacle(world, standing, job) for standing in sites):
        return prospects(world, job)
    return None


def prospects(world: World, job: Job) -> str:
    sites = world.pool.matching(job.spec.on)
    if sites and world.pool.closed:
        return "No pilot is asked for while the cluster is stopped."
    return " ".join(filter(None, (_prospect(world, standing, job) for standing in sites)))


def _too_few(world: World, job: Job) -> bool:
    own = (x for x in world.roster.matching(job.spec.on) if not x.profile.pilot)
    offers = [x.profile.offer.amounts() for x in own if not x.traits.bars(job.shape)]
    for standing in world.pool.matching(job.spec.on):
        if not standing.traits.bars(job.shape) and standing.life(world.now) >= job.least_life:
            offers += [x for x in standing.offers() if slots(x, job)][: standing.site.max_pilots]
    return not offers or bool(shortfall(job.shape, (("", offer) for offer in offers), ""))


def _prospect(world: World, standing: Standing, job: Job) -> str | None:
    site, user, in_use = standing.site, job.spec.user, standing.record.in_use
    if reason := obstacle(world, standing, job):
        hint = SANDBOX * ("not share" in reason and not job.shape.portable)
        return f"No pilot is asked for at {site.name}: its pilots {reason}.{hint}"
    pilots = [pilot for pilot in world.pool.at(site.name) if not pilot.trial]
    coming = [x for x in pilots if x.state.pending and x.user in (None, user)]
    state, cause = standing.state(world.now)
    if state in _TROUBLES:
        return f"{site.name} {_TROUBLES[state]}. {cause}"
    if coming:
        stage = Counter(pilot.state for pilot in coming).most_common(1)[0][0]
        like = [pilot for pilot in coming if pilot.state is stage]
        told = f" {like[0].reason}" * (stage is PilotState.QUEUED)
        return f"{site.name} has {plural(len(like), 'pilot')} {stage}.{told}"
    if not (in_use or pilots) and site.credential_policy not in CREDENTIAL_POLICIES:
        return f"The policy of {site.name} has no credential in use."
    served = None in in_use.values() or user in in_use.values()
    if not served and (pilots or in_use):
        holders = sorted({*filter(None, in_use.values()), *(x.user for x in pilots if x.user)})
        held = f": they are in use by {', '.join(holders)}" * bool(holders)
        return f"{user} waits for a free credential at {site.name}{held}."
    if len(pilots) >= site.most_pilots:
        return f"{site.name} has all the {plural(len(pilots), 'pilot')} that it may."
    return f"{site.name} is asked for pilots if it keeps waiting."
