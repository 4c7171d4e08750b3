"""What a job's tasks read, and how long it would take to get that to a worker."""

from dataclasses import dataclass

from headway.core.calendar.availability import on_grid
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.replicas import Replicas, TaskInput, TransferEstimate
from headway.core.state.roster import Roster
from headway.model.files import Route
from headway.model.jobs import JobSpec

SAFETY_FACTOR = 2.0
SECONDS_PER_INPUT = 0.25
SECONDS_PER_FILE = 0.003
"""What listings and round trips cost, whatever the size."""
MIN_LOOKAHEAD = 32
MAX_LOOKAHEAD = 256


def lookahead(job: Job) -> int:
    """How many of a job's ready tasks are looked at together, to place them by their inputs."""
    return min(max(MIN_LOOKAHEAD, 2 * job.width), MAX_LOOKAHEAD)


@dataclass(frozen=True)
class Inputs:
    clock: Clock
    roster: Roster
    replicas: Replicas

    def of_task(self, job: Job, index: int) -> list[TaskInput]:
        position = job.tasks.indexes.position(index)
        inputs = []
        for reads in job.spec.reads:
            name, declared = reads.of(position)
            inputs.append(TaskInput(name, self.replicas.size_of(name, declared), reads.rooted))
        return inputs

    def to_fetch(self, job: Job, worker: str, inputs: list[TaskInput]) -> list[TaskInput]:
        """The inputs that a worker cannot read from the job's own folder."""
        if job.runs_in_sandbox(self.roster[worker].traits):
            return inputs
        return [each for each in inputs if each.rooted]

    def estimate(self, job: Job, worker: str, inputs: list[TaskInput]) -> TransferEstimate:
        return self.replicas.estimate(worker, self.to_fetch(job, worker, inputs), self.clock.now)

    def expect(self, job: Job, worker: str, index: int) -> None:
        """Record that a worker is about to fetch a task's inputs."""
        inputs = self.to_fetch(job, worker, self.of_task(job, index))
        self.replicas.expect(worker, inputs, self.clock.now)

    def nearest_first(self, group: Group, timelines: list[WorkerTimeline]) -> list[WorkerTimeline]:
        """By what each worker lacks of the next task's inputs, within the job's preference."""
        job = group.job
        if not job.spec.reads:
            return timelines
        index = group.tasks.next_ready() if group.ready else job.tasks.indexes[0]
        inputs = self.of_task(job, index)

        def distance(timeline: WorkerTimeline) -> tuple[object, int]:
            missing = self.estimate(job, timeline.worker, inputs).missing
            return timeline.traits.preference(job.where), missing

        return sorted(timelines, key=distance)

    def drop_stale_copies(self, spec: JobSpec) -> None:
        """A new job's inputs have just been measured. What is under a root is never stale."""
        for reads in spec.reads:
            sources: set[str] = set()
            if reads.rooted:
                sources = {x.identity for x in self.roster.workers.values() if x.traits.roots}
            for name, size in zip(reads.names, reads.sizes, strict=True):
                self.replicas.drop_smaller(name, size, but=sources)

    def staging_time(self, spec: JobSpec) -> float:
        """What each lease of a new job gets for fetching inputs, on top of its time limit.

        A job in a booking gets nothing: its inputs are fetched before the booking begins.
        """
        if not spec.reads or spec.booking:
            return 0.0
        if not (spec.time or any(group.time for group in spec.groups)):
            return 0.0
        workers = [*self.roster.matching(spec.on)]
        moves_rooted = len(workers) != 1
        moves_own = not workers or any(x.traits.lacks(spec.account, spec.portable) for x in workers)
        moved = [x for x in spec.reads if (moves_rooted if x.rooted else moves_own)]
        seconds = sum(max(x.sizes) for x in moved) / min(map(self.replicas.bandwidth, Route))
        seconds += sum(SECONDS_PER_INPUT + x.files * SECONDS_PER_FILE for x in moved if x.files)
        return on_grid(SAFETY_FACTOR * seconds)
