"""A job's inputs, as the catalog has them: what a task needs, and how long to allow for that."""

from headway.core.catalog import Haul, Wanted
from headway.core.jobs import Job
from headway.core.planning.calendar import Column
from headway.core.planning.leases import Lease
from headway.core.planning.timeline import on_grid
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.files import Route
from headway.model.units import format_duration

SAFETY_FACTOR = 2.0
MIN_SECOND_TRY_SECONDS = 5.0
SECONDS_PER_INPUT, SECONDS_PER_FILE = 0.25, 0.003
"""What surveys and round trips cost, whatever the size."""


def of_task(world: World, job: Job, index: int) -> list[Wanted]:
    position, catalog = job.tasks.indexes.position(index), world.catalog
    inputs = ((*reads.of(position), reads.rooted) for reads in job.spec.reads)
    return [Wanted(name, catalog.size_of(name, size), rooted) for name, size, rooted in inputs]


def note_sizes(world: World, job: Job) -> None:
    """Those of a new job have just been measured. What is under a worker's root is never stale."""
    for reads in job.spec.reads:
        workers = world.roster.workers.items() if reads.rooted else ()
        sources = {identity for identity, worker in workers if worker.traits.roots}
        for name, size in zip(reads.names, reads.sizes, strict=True):
            world.catalog.outgrow(name, size, but=sources)


def to_fetch(world: World, job: Job, worker: str, inputs: list[Wanted]) -> list[Wanted]:
    """Those that a worker cannot read from the job's own folder."""
    return inputs if world.sandboxes(job, worker) else [x for x in inputs if x.rooted]


def haul(world: World, job: Job, worker: str, inputs: list[Wanted]) -> Haul:
    return world.catalog.haul(worker, to_fetch(world, job, worker, inputs), world.now)


def expect(world: World, job: Job, worker: str, index: int) -> None:
    inputs = to_fetch(world, job, worker, of_task(world, job, index))
    world.catalog.expect(worker, inputs, world.now)


def run_time(world: World, job: Job) -> float | None:
    mean = job.progress.mean_run
    return world.catalog.run_time(job.spec.user, job.spec.name) if mean is None else mean


def nearest_first(world: World, job: Job, columns: list[Column]) -> list[Column]:
    """By what they lack of the next task's inputs, within the order of `--prefer`."""
    if not job.spec.reads:
        return columns
    tasks = job.tasks
    index = tasks.next_ready() if tasks.counts[Stage.READY] else tasks.indexes[0]
    inputs = of_task(world, job, index)
    return sorted(
        columns,
        key=lambda x: (x.traits.liking(job.shape), haul(world, job, x.worker, inputs).missing),
    )


def allowance(world: World, job: Job) -> float:
    """What each lease of a new job gets for staging, on top of its `--time`.

    A job in a booking gets none: its inputs are fetched before the booking begins.
    """
    spec, catalog = job.spec, world.catalog
    if not spec.reads or spec.time is None or spec.booking:
        return 0.0
    workers = [x.profile.identity for x in world.roster.matching(spec.on)]
    copied = not workers or any(world.sandboxes(job, worker) for worker in workers)
    moved = [x for x in spec.reads if (len(workers) != 1 if x.rooted else copied)]
    seconds = sum(max(x.sizes) for x in moved) / min(map(catalog.bandwidth, Route))
    seconds += sum(SECONDS_PER_INPUT + x.files * SECONDS_PER_FILE for x in moved if x.files)
    return on_grid(SAFETY_FACTOR * seconds)


def note_lateness(world: World, lease: Lease) -> None:
    """The transfer goes on meanwhile, and the next lease allows twice as long."""
    job, seconds = world.jobs[lease.job], max(2 * lease.staging, MIN_SECOND_TRY_SECONDS)
    if seconds > job.progress.staging and not lease.lane:
        job.progress.staging = seconds
        world.calendar.unplan_job(job.id)
        world.holds.pop(job.id, None)
        world.doubted_jobs.update(job.roots)
        world.note(job, f"Its files came late: {format_duration(seconds)} is now allowed for them")
