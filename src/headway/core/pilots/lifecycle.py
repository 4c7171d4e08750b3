"""A pilot's life: asking for it, hearing of it from its site and its worker, and ending it.

A pilot is over only once its site has said that it is gone. Until then it counts against
`max_pilots`, and keeps its credential from another user.
"""

from math import inf

from msgspec.structs import replace

from headway.core.events import (
    ClusterClosed,
    PilotNews,
    Sighted,
    Surveyed,
    Vetted,
)
from headway.core.membership import dismissal
from headway.core.pilots.pool import FAILURES_TO_SUSPEND, RENEWAL_SECONDS, Granted, Standing
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.resources import describe_amounts
from headway.model.sites import Phase, Pilot, PilotState, Site, Validity
from headway.model.times import stamp
from headway.model.units import format_duration

SILENCE_SECONDS = 600.0
"""A pilot that its site runs, and whose worker is not heard from for so long, is removed."""
PROOF_SECONDS = 60.0
"""A pilot that is lost sooner after it has joined counts as a failure."""


def hear(world: World, news: PilotNews) -> None:
    pool = world.pool
    match news:
        case Sighted() if pilot := pool.pilots.get(news.pilot):
            _note_sighting(world, pilot, news)
        case Vetted() if standing := pool.sites.get(news.site):
            standing.record.validity = news.validity
            world.save_site(standing)
        case Surveyed() if standing := pool.sites.get(news.site):
            standing.silences.pop(news.gateway, None)
            if news.problem and news.gateway in standing.site.gateways:
                standing.silences[news.gateway] = news.problem
            for setback in [] if news.problem else standing.record.setbacks:
                if setback.unreachable and setback.gateway == news.gateway:
                    standing.forgive(setback)
                    world.save_site(standing)
        case ClusterClosed():
            pool.closed = news.closed


def ask_for(
    world: World, standing: Standing, gateway: str, credential: str, user: str | None, why: str
) -> Pilot:
    site, record = standing.site, standing.record
    (used,) = (x for x in site.usable_credentials if x.name == credential)
    world.counters.pilot += 1
    terms, expires = _terms(site), record.validity.get(credential, Validity()).expires
    pilot = Pilot(world.counters.pilot, terms, gateway, used, world.now, user, expires)
    world.pool.pilots[pilot.id], pilot.since = pilot, world.now
    world.move_pilot(pilot, PilotState.SUBMITTING, why)
    return pilot


def withdraw(
    world: World, pilot: Pilot, reason: str, fate: PilotState = PilotState.CANCELLED
) -> None:
    """Have a pilot removed from its site. What runs on it runs again elsewhere."""
    if pilot.fate:
        return
    if pilot.state is PilotState.LEAVING and fate is PilotState.CANCELLED:
        reason, fate = pilot.reason, PilotState.ENDED
    pilot.fate = fate
    if (worker := world.worker_of(pilot)) and worker.ready:
        dismissal.retire(world, worker, reason)
    world.move_pilot(pilot, PilotState.LEAVING, reason)


def refusal(world: World, id: int) -> str | None:
    """Why a pilot's worker may not join."""
    pilot = world.pool.pilots.get(id)
    return f"Pilot {id} is no longer wanted." if pilot is None or pilot.fate else None


def note_joined(world: World, worker: Worker) -> None:
    """It may be back from a silence, or have been started again by its site."""
    if reason := refusal(world, worker.profile.pilot):
        dismissal.retire(world, worker, reason)
        return
    pilot, until = world.pool.pilots[worker.profile.pilot], worker.traits.until
    offer = describe_amounts({k: n for k, n in worker.profile.offer.amounts().items() if n})
    where = f"on {worker.profile.host}, with {offer}" + f", until {stamp(until)}" * (until < inf)
    world.move_pilot(pilot, PilotState.RUNNING, f"It has joined as {pilot.name} {where}.")
    if pilot.trial:
        worker.close(draining=True, aside_until=None)
        world.save_worker(worker)
    if pilot.joined is None:
        pilot.joined = world.now
        if standing := _standing(world, pilot):
            standing.granted[pilot.gateway] = Granted(
                worker.profile.offer, until - world.now, world.now
            )
            _relent(world, standing, pilot, wholly=pilot.trial)


def tend(world: World, pilot: Pilot) -> None:
    """Bring a pilot into line with its worker, and learn from that."""
    worker, standing, now = world.worker_of(pilot), _standing(world, pilot), world.now
    if worker and worker.ready:
        if not worker.draining and now + RENEWAL_SECONDS / 2 > (pilot.expires or inf):
            wind_up(world, pilot, "Its credential is about to expire.")
        if standing:
            standing.traits.folders.update(worker.traits.folders)
            standing.traits.unusable.update(worker.traits.unusable)
            if now >= (pilot.joined or now) + PROOF_SECONDS:
                _relent(world, standing, pilot, wholly=True)
    elif pilot.state is PilotState.RUNNING:
        world.move_pilot(pilot, PilotState.AWAY, "Its worker is out of contact.")
    elif world.pool.closed:
        withdraw(world, pilot, dismissal.DISBANDED)
    elif pilot.state.pending and now + (pilot.site.lifetime or RENEWAL_SECONDS) > (
        pilot.expires or inf
    ):
        withdraw(world, pilot, "Its credential would now expire before it ended.")
    elif pilot.state.pending and standing and pilot.credential.name in standing.skipped(now):
        withdraw(world, pilot, standing.skipped(now)[pilot.credential.name])
    elif pilot.state in (PilotState.STARTING, PilotState.AWAY, PilotState.LEAVING):
        awaited = worker and world.calendar.columns[worker.profile.identity].leases
        if now >= max(pilot.since, world.began) + SILENCE_SECONDS and not awaited:
            silence = format_duration(SILENCE_SECONDS)
            reason = f"Its site ran it for {silence} with no word from its worker."
            withdraw(world, pilot, reason, PilotState.FAILED)


def _note_sighting(world: World, pilot: Pilot, news: Sighted) -> None:
    if news.batch_id and not pilot.batch_id:
        pilot.batch_id = news.batch_id
        world.note_pilot(pilot, f"Its site knows it as {news.batch_id}.")
    worker = world.worker_of(pilot)
    if news.phase is Phase.NOTED:
        world.note_pilot(pilot, news.detail)
    elif news.phase in (Phase.GONE, Phase.UNSENT, Phase.UNREACHABLE):
        if not (worker and worker.ready):
            _end(world, pilot, news)
    elif pilot.fate or (worker and worker.ready):
        return
    elif news.phase is Phase.STUCK:
        # HTCondor holds a job that has reached its limit.
        fate = PilotState.FAILED if pilot.joined is None else PilotState.CANCELLED
        withdraw(world, pilot, news.detail, fate)
    elif news.phase is Phase.QUEUED:
        world.move_pilot(pilot, PilotState.QUEUED, news.detail or "It waits in its site's queue.")
    elif pilot.state.pending:
        world.move_pilot(pilot, PilotState.STARTING, "It has started, and has yet to join.")


def _end(world: World, pilot: Pilot, news: Sighted) -> None:
    left = pilot.state is PilotState.LEAVING
    if pilot.fate:
        state, reason = pilot.fate, pilot.reason
        if state is PilotState.FAILED and news.last_words:
            reason += f" {news.last_words}"
    elif news.phase is Phase.UNSENT:
        state, reason = PilotState.CANCELLED, news.detail
    elif left:
        state, reason = PilotState.ENDED, pilot.reason or news.detail
    else:
        lasted = pilot.joined is not None and world.now >= pilot.joined + PROOF_SECONDS
        state = PilotState.ENDED if lasted else PilotState.FAILED
        reason = f"{news.detail} {news.last_words}".strip()
    world.move_pilot(pilot, state, reason)
    del world.pool.pilots[pilot.id]
    world.pool.needed_at.pop(pilot.id, None)
    others = world.pool.at(pilot.site.name)
    if (site := world.pool.sites.get(pilot.site.name)) and pilot.gateway not in {
        x.gateway for x in others
    }:
        site.silences.pop(pilot.gateway, None)
    if standing := _standing(world, pilot):
        if state is PilotState.FAILED:
            standing.set_back(pilot, world.now, news.phase is Phase.UNREACHABLE)
            world.save_site(standing)
        elif state is PilotState.ENDED:
            _relent(world, standing, pilot, wholly=True)


def _relent(world: World, standing: Standing, pilot: Pilot, wholly: bool) -> None:
    """A pilot that joins ends a backoff. Earlier failures are forgotten once it has lasted."""
    old = standing.setback(pilot.credential.name, pilot.gateway)
    if old and old.at <= (pilot.joined or -inf):
        standing.forgive(old)
        if not (wholly or old.unreachable):
            failures = min(old.failures, FAILURES_TO_SUSPEND - 1)
            standing.record.setbacks.append(replace(old, failures=failures, retry_at=world.now))
        world.save_site(standing)


def _standing(world: World, pilot: Pilot) -> Standing | None:
    """A pilot on earlier terms says nothing of its site as it is now."""
    standing = world.pool.sites.get(pilot.site.name)
    return standing if standing and is_current(pilot, standing.site) else None


def _terms(site: Site) -> Site:
    return replace(site, credentials=())


def is_current(pilot: Pilot, site: Site) -> bool:
    """Whether it would be submitted in the same way now."""
    old = pilot.site
    terms = replace(
        _terms(site), max_pilots=old.max_pilots, hosts=old.hosts, inherited=old.inherited
    )
    kept = pilot.gateway in site.gateways and pilot.credential in site.usable_credentials
    return kept and terms == old


def wind_up(world: World, pilot: Pilot, reason: str) -> None:
    """Let a pilot go once that costs no work."""
    if (worker := world.worker_of(pilot)) and not worker.leaving and not pilot.trial:
        worker.close(draining=True, aside_until=worker.aside_until)
        world.save_worker(worker)
        world.note_pilot(pilot, f"{reason} It takes no more tasks.")
    else:
        withdraw(world, pilot, reason)
