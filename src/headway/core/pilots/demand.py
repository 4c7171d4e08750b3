"""Which pilots to ask for, and which to let go.

A review takes the tasks that wait after a pass over the queue, in the queue's order, so a deadline
at risk comes first. It sets them against idle workers, then against pilots that are on their way,
and asks each site in turn for what is left. Nothing is carried from one review to the next, so
nothing can leak.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from math import ceil, inf
from typing import Any

import msgspec

from headway.core.alarms import Subject
from headway.core.jobs import Job
from headway.core.pilots import lifecycle
from headway.core.pilots.credentials import Situation
from headway.core.pilots.pool import Standing
from headway.core.pilots.reasons import obstacle, slots
from headway.core.roster import Worker
from headway.core.world import World
from headway.model.limits import MAX_NUMBER
from headway.model.sites import Pilot, PilotState
from headway.model.units import format_duration

REVIEW_SECONDS = 1.0
JOBS_PER_SECOND = 1000
MAX_JOBS = 10_000
"""A long queue is reviewed less often, and only so far."""

SETTLE_SECONDS = 2.0
"""Where there are workers, a new job has this long to start, and to show its tasks' length."""
WORK_PER_SLOT_SECONDS = 15.0
"""Tasks that are known to be short ask for a slot for each so many seconds of them."""

STEP_SECONDS = 3.0
FIRST_STEP = 2
"""A site's pilots at most double with each step."""
PATIENCE_SECONDS = 300.0
"""A pilot that has been on its way for longer no longer keeps other sites from being asked."""

_Wants = dict[Job, int]
"""For how many more nodes of its tasks each job lacks room."""


def upkeep(world: World) -> None:
    """Call it once all that could start has started."""
    pool, queue = world.pool, world.queues[0]
    if world.now >= pool.review_at:
        for pilot in [*pool.pilots.values()]:
            lifecycle.tend(world, pilot)
        if not (pool.closed or world.shutting_down or world.roster.disbanding):
            _review(world)
        pool.review_at = world.now + REVIEW_SECONDS + min(len(queue), MAX_JOBS) // JOBS_PER_SECOND
    unsettled = queue or pool.pilots
    world.alarms.set(Subject.PILOTS, 0, pool.review_at if unsettled else inf)


def _review(world: World) -> None:
    pool, now = world.pool, world.now
    jobs = islice(world.queues[0].in_order(now), MAX_JOBS)
    wants = {job: count for job in jobs if (count := _slots_wanted(world, job) * job.spec.nodes)}
    servable = {
        name: [job for job in wants if not obstacle(world, standing, job)]
        for name, standing in pool.sites.items()
    }
    spare = [x for x in _idle(world) if not _offer_worker(world, wants, x)]
    coming = [x for x in pool.pilots.values() if x.state.pending and not x.trial]
    for pilot in (x for x in coming if now < x.asked + PATIENCE_SECONDS):
        _offer_pilot(world, wants, servable[pilot.site.name], pilot)
    for name, standing in pool.sites.items():
        before = dict(wants)
        for pilot in (x for x in coming if x.site.name == name):
            if now >= pilot.asked + PATIENCE_SECONDS:
                _offer_pilot(world, wants, servable[name], pilot)
        overdue = {job: before[job] - wants[job] for job in wants}
        _choose_credentials(world, standing, servable[name])
        _grow(world, standing, wants, servable[name])
        _make_way(world, standing, [job for job in servable[name] if wants[job]], spare)
        wants = {job: count + overdue[job] for job, count in wants.items()}
    for pilot in coming:
        if now >= pool.needed_at.setdefault(pilot.id, now) + (limit := pilot.site.idle_timeout):
            reason = f"No task has waited for it for {format_duration(limit)}."
            lifecycle.withdraw(world, pilot, reason)
    for worker in spare:
        if worker.draining and (own := pool.pilots.get(worker.profile.pilot)) and not own.trial:
            lifecycle.withdraw(world, own, "It was drained.", PilotState.ENDED)


def _slots_wanted(world: World, job: Job) -> int:
    new = world.now < job.progress.submitted + SETTLE_SECONDS
    if job.urgent:
        return job.startable
    if job.id in world.awaiting_data or (new and world.columns_for(job.shape)):
        return 0
    if (mean := job.progress.mean_run) is None or mean >= WORK_PER_SLOT_SECONDS:
        return job.startable
    work = (job.ready_for("") + job.width) * mean
    return min(job.startable, max(ceil(work / WORK_PER_SLOT_SECONDS) - job.width, 0))


def _idle(world: World) -> list[Worker]:
    columns = world.calendar.columns
    return [x for id, x in world.roster.workers.items() if x.ready and not columns[id].leases]


def _offer_worker(world: World, wants: _Wants, worker: Worker) -> bool:
    """One that is still being asked about a folder counts. Says whether any task waits for it."""
    traits, column = worker.traits, world.calendar.columns[worker.profile.identity]
    if column.planned or traits.closed:
        return bool(column.planned)

    def suits(job: Job) -> bool:
        return not traits.bars(job.shape) and world.now + job.least_life <= traits.until

    taken = _claim(wants, wants, column.layout.amounts(column.free_now), suits)
    if any(job.spec.nodes > 1 for job in taken):
        worker.idle_since = None  # It waits for the job's other nodes.
    return bool(taken)


def _offer_pilot(world: World, wants: _Wants, jobs: list[Job], pilot: Pilot) -> None:
    offer = world.pool.sites[pilot.site.name].offer(pilot.gateway)
    if _claim(wants, jobs, offer, lambda job: pilot.user in (None, job.spec.user)):
        world.pool.needed_at[pilot.id] = world.now


def _claim(
    wants: _Wants, jobs: Iterable[Job], free: dict[str, int], suits: Callable[[Job], bool]
) -> list[Job]:
    """Fill one worker with tasks. One whose size is not known yet is counted on for one."""
    taken = []
    for job in jobs:
        if wants[job] and (room := slots(free, job)) and suits(job):
            taken.append(job)
            if free["cpus"] == MAX_NUMBER:
                wants[job] -= 1
                break
            count = min(room, wants[job], job.startable)
            wants[job] -= count
            for kind, amount in job.spec.needs.amounts().items():
                free[kind] -= amount * count
            if not free["cpus"]:
                break
    return taken


def _choose_credentials(world: World, standing: Standing, waiting: list[Job]) -> None:
    """A policy may be a user's own, so nothing that it does is trusted."""
    record, pilots = standing.record, world.pool.at(standing.site.name)
    workers = [worker for pilot in pilots if (worker := world.worker_of(pilot))]
    columns = (world.calendar.columns[worker.profile.identity] for worker in workers)
    running = (lease.user for column in columns for lease in column.leases.values())
    users = dict.fromkeys([*running, *(job.spec.user for job in waiting)])
    valid, name = standing.valid(world.now), standing.site.credential_policy
    busy = frozenset(pilot.credential.name for pilot in pilots if not pilot.trial)
    try:
        memory = msgspec.json.decode(msgspec.json.encode(record.memory))
        choice = world.policies.credentials[name](Situation(valid, tuple(users), busy, memory))
        encoded = msgspec.json.encode(tuple(choice))
        in_use, memory = msgspec.json.decode(
            encoded, type=tuple[dict[str, str | None], dict[str, Any]]
        )
        if unknown := in_use.keys() - set(valid):
            raise ValueError(f"{min(unknown)!r} is not a valid credential")
    except Exception as error:
        standing.policy_error = f"Its policy {name} fails ({type(error).__name__}: {error})."
        return
    standing.policy_error = None
    if (in_use, memory) != (record.in_use, record.memory):
        record.in_use, record.memory = in_use, memory
        world.save_site(standing)


def _grow(world: World, standing: Standing, wants: _Wants, jobs: list[Job]) -> None:
    site, pilots = standing.site, [x for x in world.pool.at(standing.site.name) if not x.trial]
    if world.now < standing.next_step or standing.policy_error:
        return
    for _ in range(min(max(FIRST_STEP, len(pilots)), site.max_pilots - len(pilots))):
        held = Counter(pilot.user for pilot in pilots)
        waiting = (job for job in jobs if wants[job])
        for job in sorted(waiting, key=lambda job: (not job.urgent, held[job.spec.user])):
            if route := _route(world, standing, pilots, job):
                break
        else:
            return
        why = f"Job {job.id} waits" + ", and its deadline is at risk" * job.urgent + "."
        pilot = lifecycle.ask_for(world, standing, *route, standing.record.in_use[route[1]], why)
        pilots.append(pilot)
        _offer_pilot(world, wants, [job, *(other for other in jobs if other is not job)], pilot)
        standing.next_step = world.now + STEP_SECONDS


def _route(
    world: World, standing: Standing, pilots: list[Pilot], job: Job
) -> tuple[str, str] | None:
    """The gateway and credential for a job's next pilot. After a failure, one goes at a time."""
    site, routes = standing.site, []
    names = [x for x, user in standing.record.in_use.items() if user in (None, job.spec.user)]
    for gateway in site.gateways if names else ():
        there = [pilot for pilot in pilots if pilot.gateway == gateway]
        if len(there) >= site.pilots_per_gateway or not slots(standing.offer(gateway), job):
            continue
        for name in names:
            setback = standing.setback(name, gateway)
            trying = any(x.credential.name == name and x.joined is None for x in there)
            if not (setback and (trying or world.now < setback.retry_at)):
                load = sum(pilot.credential.name == name for pilot in pilots)
                routes.append(((load, len(there)), (gateway, name)))
    return min(routes, key=lambda route: route[0])[1] if routes else None


def _make_way(world: World, standing: Standing, unmet: list[Job], spare: list[Worker]) -> None:
    """Free the place, or the credential, of a pilot that is of no use to the tasks that wait."""
    site, in_use = standing.site, standing.record.in_use
    pilots = [pilot for pilot in world.pool.at(site.name) if not pilot.trial]
    users = {job.spec.user for job in unmet}
    lacking = None not in in_use.values() and users.difference(in_use.values())
    full = len(pilots) >= site.most_pilots
    if not (unmet and (full or lacking)):
        return
    for pilot in pilots:
        unneeded = pilot.state.pending and world.pool.needed_at.get(pilot.id) != world.now
        in_the_way = full or pilot.credential.name not in in_use
        if in_the_way and (unneeded or world.worker_of(pilot) in spare):
            fate = PilotState.CANCELLED if unneeded else PilotState.ENDED
            lifecycle.withdraw(world, pilot, "It made way for a pilot that is needed.", fate)
    workers = [world.worker_of(pilot) for pilot in pilots]
    if full and not any(x.fate for x in pilots) and not any(x and x.draining for x in workers):
        held = Counter(pilot.user for pilot in pilots if pilot.user)
        fewest = min((held[user] for user in users if user in in_use.values()), default=inf)
        for user, most in held.most_common(1):
            if most >= fewest + 2:
                youngest = [pilot for pilot in pilots if pilot.user == user][-1]
                lifecycle.wind_up(world, youngest, "Another user has fewer pilots.")
