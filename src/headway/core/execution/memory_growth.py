"""How much memory a task gets after it has run out, under `--max-memory`.

It gets twice as much, or all that the largest worker has if that is less. So it never waits for a
worker that does not exist.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nlargest

from msgspec.structs import replace

from headway.core.execution.eligibility import room_in
from headway.core.reasons import story
from headway.core.state.bookings import Bookings
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.roster import Roster
from headway.core.state.sites import Sites
from headway.model.jobs import Failure, Outcome

GROWTH_FACTOR = 2


@dataclass(frozen=True)
class MemoryGrowth:
    clock: Clock
    jobs: Jobs
    bookings: Bookings
    roster: Roster
    sites: Sites

    def on_failure(
        self, job: Job, index: int, had: int, outcome: Outcome
    ) -> story.GetsMoreMemory | story.GetsNoMoreMemory | None:
        """Raise the memory of a task that has failed for lack of it. None for any other failure.

        What a task lacks beyond `--max-memory` is remembered too, for a retry with a higher one.
        """
        limit = job.spec.max_memory
        if not (limit and outcome.out_of_memory and outcome.failure is Failure.MEMORY):
            return None
        wanted = min(GROWTH_FACTOR * had, self._most_to_be_had(job.group_of(index)))
        is_first_of_its_size = wanted > had and self.jobs.raise_memory(job, index, wanted)
        if job.progress.halted:
            return None
        if (memory := job.group_of(index).needs.memory) <= had:
            return story.GetsNoMoreMemory(at_max_memory=had >= limit)
        if is_first_of_its_size:
            task = index if len(job.tasks) > 1 else None
            self.jobs.note(job, story.MemoryRaised(index=task, had=had, memory=memory))
        return story.GetsMoreMemory(memory)

    def _most_to_be_had(self, group: Group) -> int:
        """On each of a task's nodes, among the workers that have all else that it needs."""
        others = replace(group.needs, memory=0).amounts().items()
        memories = (
            offer.get("memory", 0)
            for offer in self._offers(group)
            if all(offer.get(kind, 0) >= amount for kind, amount in others)
        )
        largest = nlargest(group.job.nodes, memories)
        return largest[-1] if len(largest) == group.job.nodes else 0

    def _offers(self, group: Group) -> Iterator[dict[str, int]]:
        """Those of the job's booking or, with none, of the workers and sites that would take it."""
        shape, each_gpu, now = group.shape, group.needs.each_gpu, self.clock.now
        if booking := self.bookings.of(group.job):
            yield from (room_in(node, self.roster, each_gpu) for node in booking.nodes)
            return
        for worker in self.roster.matching(shape.on):
            if not worker.traits.bars(shape) and now + group.least_life <= worker.traits.until:
                yield worker.profile.offer.room(each_gpu)
        for site in self.sites.matching(shape.on):
            if not site.traits.bars(shape) and group.least_life <= site.life(now):
                yield from site.offers(each_gpu)
