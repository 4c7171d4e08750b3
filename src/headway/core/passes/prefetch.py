"""Sending inputs ahead: to where tasks are reserved or booked, and behind running tasks."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from headway.core.calendar.calendar import Calendar
from headway.core.execution.inputs import MAX_LOOKAHEAD, Inputs
from headway.core.policies import PlacementPolicy
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.outbox import Outbox
from headway.core.state.roster import Roster
from headway.model.messages import Prefetch

MAX_GROUPS = 4
"""Inputs are sent ahead for only so many of a job's groups: those whose turn comes first."""


@dataclass(frozen=True)
class Prefetching:
    clock: Clock
    calendar: Calendar
    jobs: Jobs
    roster: Roster
    outbox: Outbox
    inputs: Inputs
    policy: PlacementPolicy

    def run(self) -> None:
        """For the jobs that have changed in this turn, and those whose reservations have."""
        changed = self.calendar.changed_reservations().values()
        reserved = (self.jobs[each.job] for each in changed if each and each.job)
        for job in dict.fromkeys((*self.jobs.changed.values(), *reserved)):
            if job.spec.reads and not job.progress.paused:
                for group in islice(job.ready_groups(), MAX_GROUPS):
                    self._send_ahead(group)

    def _send_ahead(self, group: Group) -> None:
        job, slots = group.job, self._slots(group)
        if job.reads_vary and job.nodes == 1:
            chosen = self._deal_out(group, slots)
        else:
            chosen = self._first_task_for_each(group, slots)
        for worker, indexes in chosen.items():
            sandbox = job.runs_in_sandbox(self.roster[worker].traits)
            self.outbox.send(worker, Prefetch(job.id, tuple(indexes), job.spec.account, sandbox))

    def _slots(self, group: Group) -> Counter[str]:
        """How many of a group's next tasks each worker is likely to get."""
        calendar = self.calendar
        slots: Counter[str] = Counter()
        for each in sorted(
            calendar.reservations_of_job(group.job.id), key=lambda x: x.schedule.start
        ):
            if each.group == group.id:
                slots.update({place.worker: each.width for place in each.places})
        for each in calendar.reservations_of_booking(group.job.spec.booking):
            timeline = calendar.timelines[each.worker]
            if each.schedule.start > self.clock.now and timeline.traits.suits(group.shape):
                slots[each.worker] += timeline.layout.slots(timeline.held_by(each), group.needs)
        if not slots and group.job.reads_vary and self.policy.looks_ahead:
            running = (x for x in group.job.leases.values() if not (x.lane or x.gang or x.paused))
            slots.update(
                x.worker for x in running if calendar.timelines[x.worker].takes(group.shape)
            )
        return Counter(
            {worker: n for worker, n in slots.items() if n and self.roster[worker].ready}
        )

    def _first_task_for_each(self, group: Group, workers: Iterable[str]) -> dict[str, list[int]]:
        """Where every worker needs the same files."""
        first = next(group.tasks.ready())
        return {worker: [first] for worker in workers if self._expect(group.job, worker, first)}

    def _deal_out(self, group: Group, slots: Counter[str]) -> dict[str, list[int]]:
        """Give each worker a task in turn, for as many as it has slots."""
        tasks = [*islice(group.tasks.ready(), min(2 * slots.total(), MAX_LOOKAHEAD))]
        # Each worker first counts what it has already, so that no task is fetched by two.
        for worker in slots:
            at_hand = [index for index in tasks if not self._lacks(group.job, worker, index)]
            for index in at_hand[: slots[worker]]:
                tasks.remove(index)
                slots[worker] -= 1
        rounds = range(min(max(slots.values(), default=0), len(tasks)))
        turns = (worker for round in rounds for worker, count in slots.items() if count > round)
        chosen: dict[str, list[int]] = {}
        for worker, index in zip(turns, tasks, strict=False):
            if self._expect(group.job, worker, index):
                chosen.setdefault(worker, []).append(index)
        return chosen

    def _lacks(self, job: Job, worker: str, index: int) -> bool:
        return self.inputs.estimate(job, worker, self.inputs.of_task(job, index)).missing > 0

    def _expect(self, job: Job, worker: str, index: int) -> bool:
        """Count on a worker to fetch a task's inputs. Says whether it lacks any."""
        if lacks := self._lacks(job, worker, index):
            self.inputs.expect(job, worker, index)
        return lacks
