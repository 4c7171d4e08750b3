"""What users ask of sites and pilots."""

from math import inf

from headway.core.events import (
    Accepted,
    ApplySites,
    CancelPilot,
    CheckSite,
    RemoveSite,
    SiteRequest,
)
from headway.core.membership import dismissal
from headway.core.pilots.lifecycle import ask_for, is_current, wind_up, withdraw
from headway.core.pilots.pool import Record, Standing
from headway.core.world import World
from headway.model.errors import NotFoundError, RefusedError
from headway.model.sites import PilotState, Site, Validity
from headway.model.units import listed, plural


def answer(world: World, request: SiteRequest) -> Accepted:
    world.pool.review_at = -inf
    match request:
        case ApplySites():
            warnings = [
                x for site, validity in request.sites for x in _apply(world, site, validity)
            ]
            return Accepted(warnings=tuple(warnings))
        case RemoveSite():
            return _remove(world, request.site)
        case CheckSite():
            return _check(world, world.pool.find(request.site), request.credential, request.host)
        case CancelPilot():
            if pilot := world.pool.pilots.get(request.pilot):
                passed = pilot.trial and pilot.joined is not None
                fate = PilotState.ENDED if passed else PilotState.CANCELLED
                withdraw(world, pilot, request.reason, fate)
            return Accepted(pilot=request.pilot)


def _apply(world: World, site: Site, validity: dict[str, Validity]) -> list[str]:
    """Pilots on earlier terms finish their tasks, and take no more."""
    record, old = Record(site, validity), world.pool.sites.get(site.name)
    if old and old.site.credential_policy == site.credential_policy:
        record.in_use, record.memory = old.record.in_use, old.record.memory
    standing = world.pool.sites[site.name] = Standing(record)
    world.save_site(standing)
    pilots = sorted(world.pool.at(site.name), key=lambda x: (not is_current(x, site), not x.joined))
    for place, pilot in enumerate(x for x in pilots if not x.fate):
        if place >= site.max_pilots or not is_current(pilot, site):
            wind_up(world, pilot, "Its site was changed.")
    return [f"{site.name}: {text}" for text in standing.skipped(world.now).values()]


def _remove(world: World, name: str) -> Accepted:
    pilots = world.pool.at(name)
    if not pilots or name in world.pool.sites:
        world.pool.find(name)
        del world.pool.sites[name]
        world.actions.changes.sites[name] = None
    workers = [worker for pilot in pilots if (worker := world.worker_of(pilot))]
    running = sum(dismissal.running_on(world, worker) for worker in workers)
    warnings = [f"{plural(running, 'task')} on its pilots must run again."] * bool(running)
    if promises := dismissal.promises_on(world, *workers):
        warnings.append(f"What was promised on its pilots moves, or is at risk: {promises}.")
    for pilot in pilots:
        withdraw(world, pilot, "Its site was removed.")
    return Accepted(tasks=running, warnings=tuple(warnings))


def _check(world: World, standing: Standing, credential: str | None, host: str | None) -> Accepted:
    site, skipped = standing.site, standing.skipped(world.now)
    names = [x.name for x in site.usable_credentials]
    if credential is not None and credential not in names:
        known = listed([x.name for x in site.credentials], 10) or "none"
        raise NotFoundError(f"{site.name} has no credential {credential}. It has {known}.")
    if not (valid := [x for x in standing.valid(world.now) if credential in (None, x)]):
        raise RefusedError(skipped[credential] if credential else " ".join(skipped.values()))
    if host is not None and host not in site.hosts:
        raise NotFoundError(f"{host} is not among the hosts of {site.name}.")
    # One that has failed is the one to ask about.
    gateway = host or max(site.gateways, key=lambda x: bool(standing.setback(valid[0], x)))
    why = "It is a check" + f", under {valid[0]}" * bool(valid[0]) + "."
    pilot = ask_for(world, standing, gateway, valid[0], None, why)
    pilot.trial = True
    untried = [f"Only {gateway} is tried. For another of its hosts, give --on."]
    return Accepted(
        pilot=pilot.id, warnings=(*skipped.values(), *untried * (len(site.hosts) > 1 and not host))
    )
