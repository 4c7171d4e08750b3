"""Accepting a job: as best effort, into a booking, to start now, or under a deadline."""

from heapq import nsmallest
from itertools import islice

from msgspec.structs import replace

from headway.core import inputs
from headway.core.dependencies import check_pairing, decide_all
from headway.core.eligibility import check_could_serve, kept_away, known_names, why_nowhere
from headway.core.events import Accepted
from headway.core.jobs import Job, Progress
from headway.core.pilots.reasons import hopeless
from headway.core.planning import mapper
from headway.core.planning.calendar import Room
from headway.core.planning.layout import FIELD
from headway.core.planning.timeline import TICK_SECONDS, on_grid
from headway.core.promises import bookings, coverage, deadlines, immediate, refusals
from headway.core.tasks import Stage, Tasks
from headway.core.world import World
from headway.model.errors import RefusedError
from headway.model.indexes import Indexes
from headway.model.jobs import JobSpec, Preempt
from headway.model.resources import Needs
from headway.model.times import stamp
from headway.model.units import plural

MAX_PROMISES_LOOKED_AT = 100
NO_WORKER = "There is no worker yet. The job waits until one joins."
_RESTARTED = (
    "it may be restarted at {when} for {whom}. With --time it starts only where it can finish; "
    "with --preempt checkpoint it can save its work."
)
_FATE_WITHOUT_A_LIMIT = {
    Preempt.AUTO: _RESTARTED,
    Preempt.RESTART: _RESTARTED,
    Preempt.PAUSE: "it may wait until after {whom}, at {when}. With --time it can go first.",
}


def submit(world: World, spec: JobSpec) -> Accepted:
    indexes = Indexes.parse(spec.indexes)
    for id in spec.dependencies:
        world.job(id)
    for id in spec.after_each:
        if id not in spec.partners:
            check_pairing(indexes, world.jobs[id])
    check_could_serve(world, spec.shape)
    _check_account(world, spec)
    idle = ((column, column.capacity) for column in world.calendar.columns.values())
    if len(spec.shape.nodes) > 1 and not mapper.pack(spec.shape, idle):
        raise RefusedError("Its nodes do not all fit at once, even on idle workers.")
    if spec.not_before is not None:
        spec = replace(spec, not_before=on_grid(spec.not_before))
    if spec.deadline is not None:
        spec = replace(spec, deadline=-on_grid(-spec.deadline))
    job = Job(world.counters.job + 1, spec, Progress(world.now), Tasks(indexes))
    inputs.note_sizes(world, job)
    job.progress.staging = inputs.allowance(world, job)
    anywhere = world.roster.workers or world.pool.sites
    warnings = _promise(world, job) if anywhere or _wants_promise(spec) else [NO_WORKER]

    world.counters.job = job.id
    world.add_job(job)
    if spec.deadline is not None:
        deadlines.pledge(world, job, coverage.group_of(world, job))
    world.actions.changes.respecified.add(job.id)
    world.note(job, f"Submitted by {spec.user}")
    decide_all(world, job)
    if skipped := job.tasks.counts[Stage.SKIPPED]:
        warnings.append(
            f"A dependency has already ended without success: {plural(skipped, 'task')} skipped. "
            "Retrying the dependency brings this job back too."
        )
    return Accepted(job.id, len(indexes), tuple(warnings))


def _check_account(world: World, spec: JobSpec) -> None:
    """Refuse a job if each worker that might take it has said that it cannot use its account."""
    last = None
    for worker in world.roster.matching(spec.on):
        if worker.traits.takes_guests or not spec.account.guest:
            if spec.account not in worker.traits.unusable:
                return
            last = worker
    if last:
        name, problem = last.profile.name, last.traits.unusable[spec.account]
        raise RefusedError(f"No worker can run commands for {spec.user}. On {name}, {problem}.")


def _wants_promise(spec: JobSpec) -> bool:
    return bool(spec.booking or spec.immediate or spec.deadline is not None)


def _promise(world: World, job: Job) -> list[str]:
    """Make whatever promise a job asks for, or refuse it. Returns what its user should know."""
    spec = job.spec
    warnings: list[str] = []
    if spec.booking:
        warnings += bookings.check_job(world, spec, job.span)
    elif _wants_promise(spec):
        displaced = refusals.Displaced(world)
        world.jobs[job.id] = job  # Its rows name it, while they are tried out.
        try:
            (immediate if spec.immediate else deadlines).admit(world, job)
        finally:
            del world.jobs[job.id]
        warnings += displaced.warnings()
    warnings += _nowhere(world, job)
    if spec.prefer and not any(
        [*world.roster.matching(spec.prefer), *world.pool.matching(spec.prefer)]
    ):
        warnings.append(f"--prefer names no worker: {known_names(world)}.")
    if spec.time is None and job.preempt in _FATE_WITHOUT_A_LIMIT:
        warnings += _restart_ahead(world, job)
    return warnings


def _nowhere(world: World, job: Job) -> list[str]:
    """Warn if too few of the workers that it could use are fit for it, and no site is."""
    shape, columns = job.shape, world.calendar.columns
    room = Room()
    seats = world.calendar.seats_of(job.spec.booking)
    room.columns = {seat.worker: columns[seat.worker] for seat in seats} or columns
    if world.pool.matching(shape.on) and not _wants_promise(job.spec):
        end = world.now + job.least_life
        able = (x for x in mapper.able(columns.values(), shape) if x.traits.until >= end)
        if (reason := hopeless(world, job)) and sum(1 for _ in able) < shape.fewest_workers:
            own = kept_away(world, shape, room, job.least_life)
            return [f"It waits. {f'Of the workers, {own} ' * bool(own)}{reason}"]
        return []
    unbarred = (x for x in room.columns.values() if not x.traits.bars(shape))
    fit = len([*islice(unbarred, shape.fewest_workers)]) == shape.fewest_workers
    if fit or not (columns and shape.is_command):
        return []
    return [f"It waits. {why_nowhere(world, shape, room)}"]


def _restart_ahead(world: World, job: Job) -> list[str]:
    """Warn of the first promise that a task without a limit could not merely pause for."""
    needs, pauses = job.spec.needs, job.preempt is not Preempt.RESTART
    if pauses and needs == Needs(needs.cpus):
        return []
    after = booking.end - TICK_SECONDS if (booking := world.booking_of(job)) else world.now
    ahead = [x for x in world.calendar.planned.values() if x.course.start > after]
    for planned in nsmallest(MAX_PROMISES_LOOKED_AT, ahead, key=lambda x: x.course.start):
        column = world.calendar.columns[planned.worker]
        if planned.job == job.id or column.traits.bars(job.shape):
            continue
        left = column.capacity - column.held_by(planned)
        if pauses:
            left |= FIELD >> 1  # It would give up its CPUs.
        slots = column.layout.slots(column.capacity, needs)
        if column.layout.slots(left, needs) < min(slots, len(job.tasks)):
            promise = {"whom": refusals.owner(planned), "when": stamp(planned.course.start)}
            return [f"It has no --time, so {_FATE_WITHOUT_A_LIMIT[job.preempt].format(**promise)}"]
    return []
