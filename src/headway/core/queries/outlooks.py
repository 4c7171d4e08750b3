"""Why each of several jobs waits and when it would start, from one walk of each queue."""

from collections.abc import Iterable, Iterator

from headway.core.queries.waits import Waits
from headway.core.reasons import fit, waits
from headway.core.reasons.outlook import Outlook, Unforeseeable
from headway.core.reasons.waits import Explanation
from headway.core.state.job import Job
from headway.core.state.queues import Queue
from headway.core.state.tasks import UNSENT, Stage

_LACKS_ROOM = waits.Shortage | waits.OutlastsBooking | waits.PromisedTooSoon
_DEPENDS = (
    waits.AwaitsJobs
    | waits.AwaitsFailure
    | waits.AwaitsStart
    | waits.AwaitsTask
    | waits.AwaitsNamesakes
    | waits.AwaitsPartner
)
_LACKS_WORKER = (
    waits.AwaitsPilot
    | waits.AwaitsWorker
    | waits.TooLarge
    | waits.WorkerAway
    | waits.AwaitsSilentWorker
    | fit.NoWorkers
    | fit.WorkersExcluded
)


def outlooks(explainer: Waits, jobs: Iterable[Job]) -> dict[int, Outlook]:
    """By the ids of the jobs. Each has the cause and the start that `Waits.explain` gives."""
    found: dict[int, Outlook] = {}
    queued: dict[Queue, dict[Job, waits.Wait | None]] = {}
    for job in jobs:
        queue = explainer.queues.of(job)
        is_paused = job.progress.paused or job.tasks.counts[Stage.PAUSED]
        if job in queue and job.startable and not is_paused:
            obstacle = explainer.obstacle(job.next_group())
            if obstacle is None or isinstance(obstacle, _LACKS_ROOM):
                queued.setdefault(queue, {})[job] = obstacle
                continue
        found[job.id] = _outside_queue(explainer.explain(job))
    for queue, obstacles in queued.items():
        found.update(_in_queue(explainer, queue, obstacles))
    return found


def _in_queue(
    explainer: Waits, queue: Queue, obstacles: dict[Job, waits.Wait | None]
) -> Iterator[tuple[int, Outlook]]:
    """`obstacles` has the jobs that are asked about, with what would stop each at the head."""
    queue_waits, left = explainer.queue_waits, len(obstacles)
    partition = explainer.queues.partition_of(next(iter(obstacles)))
    forecast = queue_waits.forecast(partition)
    head: list[int] = []  # The first job that room is worth keeping for, once there is one.
    waiting = (x for x in queue.in_order(explainer.clock.now) if x.startable or x.parked)
    for place, job in enumerate(waiting):
        if job in obstacles:
            group = job.next_group()
            running = job.tasks.counts[Stage.RUNNING]
            explanation = Explanation(
                cause=obstacles[job] or queue_waits.kept_for(group, iter(head)),
                prospects=explainer.prospects.of(group) if queue is explainer.queues.main else [],
                running=running,
                waiting=job.tasks.count((*UNSENT, Stage.QUEUED)) if running else 0,
            )
            start = forecast.start_of(group, queue_waits.latest_end(job))
            yield job.id, Outlook(explanation, start, place)
            left -= 1
            if not left:
                return
        if not forecast.is_too_long:
            forecast.add_job(job)
        if not head:
            head += queue_waits.worth_room([job], partition)


def _outside_queue(explanation: Explanation) -> Outlook:
    if explanation.expected_start is not None:
        return Outlook(explanation, explanation.expected_start)
    return Outlook(explanation, _why_unforeseeable(explanation.cause))


def _why_unforeseeable(cause: waits.Wait) -> Unforeseeable:
    if isinstance(cause, waits.PausedByUser):
        return Unforeseeable.PAUSED
    if isinstance(cause, _DEPENDS):
        return Unforeseeable.DEPENDENCY
    if isinstance(cause, _LACKS_WORKER):
        return Unforeseeable.NO_WORKER
    if isinstance(cause, waits.AtMaxParallel):
        return Unforeseeable.OWN_TASKS
    return Unforeseeable.UNPLANNED
