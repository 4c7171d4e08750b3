"""Why each of many jobs waits. It asks once for all that are alike in a queue."""

from collections.abc import Iterator
from functools import cached_property

from headway.core.queries.waits import Waits
from headway.core.reasons.waits import Wait
from headway.core.state.job import Job
from headway.core.state.queues import Queue
from headway.core.state.tasks import Stage


class Survey:
    """It holds only until the scheduler's next turn."""

    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._obstacles: dict[object, Wait | None] = {}
        self._heads: dict[Queue, int | None] = {}

    def cause(self, job: Job, index: int) -> Wait:
        """Of the kind that `explain` gives. Its details may be those of a job that is alike."""
        is_queued = job.tasks.stage(index) is Stage.READY and job.id in self._places
        if not is_queued or job.deadline_jobs:
            return self._waits.explain(job, index).cause
        group = job.group_of(index)
        likeness: object = (group.shape, job.spec.booking, group.least_span, group.least_life)
        if job.progress.crash_points or job.spec.reads:
            likeness = group
        if likeness not in self._obstacles:
            self._obstacles[likeness] = self._waits.obstacle(group)
        if obstacle := self._obstacles[likeness]:
            return obstacle
        return self._waits.queue_waits.kept_for(group, self._head_before(job))

    def jobs_ahead(self, job: Job) -> int | None:
        """None unless it waits for its turn in a queue."""
        return self._places.get(job.id)

    def _head_before(self, job: Job) -> Iterator[int]:
        """The first job of its queue that room is worth keeping for, if that is ahead of it."""
        queues, now = self._waits.queues, self._waits.clock.now
        if (queue := queues.of(job)) not in self._heads:
            waiting = (other for other in queue.in_order(now) if other.startable or other.parked)
            worth_room = self._waits.queue_waits.worth_room(waiting, queues.partition_of(job))
            self._heads[queue] = next(worth_room, None)
        if (head := self._heads[queue]) and self._places[head] < self._places[job.id]:
            yield head

    @cached_property
    def _places(self) -> dict[int, int]:
        queues, now = self._waits.queues, self._waits.clock.now
        return {
            job.id: place
            for queue in (queues.main, *queues.by_booking.values())
            for place, job in enumerate(x for x in queue.in_order(now) if x.startable or x.parked)
        }
