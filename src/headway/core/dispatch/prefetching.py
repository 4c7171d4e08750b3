"""Sending inputs ahead: to where tasks are planned or booked, and behind tasks that are running."""

from collections import Counter
from itertools import islice

from headway.core import inputs
from headway.core.dispatch.placement import MAX_WINDOW
from headway.core.jobs import Job
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.messages import Prefetch


def send_ahead(world: World) -> None:
    """Call it once all that could start has started."""
    changes = world.actions.changes
    planned = (world.jobs[row.job] for row in changes.planned.values() if row and row.job)
    for job in dict.fromkeys((*changes.jobs.values(), *planned)):
        if job.spec.reads and job.tasks.counts[Stage.READY] and not job.progress.paused:
            _send(world, job, _slots(world, job))


def _slots(world: World, job: Job) -> Counter[str]:
    """How many of a job's next tasks each worker is likely to get."""
    calendar, slots = world.calendar, Counter[str]()
    for row in sorted(calendar.plan_of(job.id), key=lambda row: row.course.start):
        slots.update({place.worker: row.width for place in row.places})
    for seat in calendar.seats_of(job.spec.booking):
        column = calendar.columns[seat.worker]
        if seat.course.start > world.now and column.traits.suits(job.shape):
            slots[seat.worker] += column.layout.slots(column.held_by(seat), job.spec.needs)
    if not slots and job.reads_vary and world.policies.placement.looks_ahead:
        running = (x for x in job.leases.values() if not (x.lane or x.nodes or x.paused))
        takers = (x.worker for x in running if calendar.columns[x.worker].takes(job.shape))
        slots.update(takers)
    return Counter({x: n for x, n in slots.items() if n and world.roster.workers[x].ready})


def _send(world: World, job: Job, slots: Counter[str]) -> None:
    shared = not job.reads_vary or job.spec.nodes > 1
    ready = islice(job.tasks.ready(), 1 if shared else min(2 * slots.total(), MAX_WINDOW))
    tasks = {index: inputs.of_task(world, job, index) for index in ready}

    def missing(worker: str, index: int) -> int:
        return inputs.haul(world, job, worker, tasks[index]).missing

    # Each worker first counts what it has already, so that no task is fetched by two.
    for worker in slots if not shared else ():
        for index in [x for x in tasks if not missing(worker, x)][: slots[worker]]:
            del tasks[index]
            slots[worker] -= 1
    chosen: dict[str, list[int]] = {}
    while tasks and (slots := +slots):
        for worker in slots:
            slots[worker] = 0 if shared else slots[worker] - 1
            if (first := next(iter(tasks), None)) is not None:
                if missing(worker, first):
                    chosen.setdefault(worker, []).append(first)
                    inputs.expect(world, job, worker, first)
                if not shared:
                    del tasks[first]
    for worker, indexes in chosen.items():
        sandbox = world.sandboxes(job, worker)
        world.send(worker, Prefetch(job.id, tuple(indexes), job.spec.account, sandbox))
