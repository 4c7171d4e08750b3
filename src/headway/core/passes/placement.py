"""Placing tasks by their data: which ready task goes to which free worker, or waits for a busy one.

A task waits only on the strength of run times that have been learned or stated, and a job waits for
no longer than the move would have taken. So a wrong guess costs at most twice the better choice.
"""

from collections.abc import Callable, Iterator
from heapq import heapreplace
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from headway.core.calendar.layout import cpus_in
from headway.core.calendar.leases import Lease
from headway.core.calendar.timelines import Partition, WorkerTimeline
from headway.core.execution.inputs import MAX_LOOKAHEAD, Inputs, lookahead
from headway.core.policies import Option, PlacementPolicy
from headway.core.reasons import story
from headway.core.reasons.waits import AwaitsNearerWorker
from headway.core.state.backfill import DataWaits
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.replicas import Replicas, TaskInput, TransferEstimate
from headway.core.state.roster import Roster
from headway.model.resources import Needs

MAX_BUSY_WORKERS_WEIGHED = 8
WORTH_WAITING_SECONDS = 0.05


class Choice(NamedTuple):
    task: int
    timeline: WorkerTimeline
    reason: story.Placement


class _Candidate(NamedTuple):
    rank: Any
    timeline: WorkerTimeline
    transfer: TransferEstimate


class Placer:
    """For one pass. A task that waits for a busy worker is counted there, ahead of later ones."""

    def __init__(
        self,
        now: float,
        partition: Partition,
        jobs: Jobs,
        roster: Roster,
        replicas: Replicas,
        data_waits: DataWaits,
        inputs: Inputs,
        policy: PlacementPolicy,
    ) -> None:
        self._now = now
        self._partition = partition
        self._jobs = jobs
        self._roster = roster
        self._replicas = replicas
        self._data_waits = data_waits
        self._inputs = inputs
        self._policy = policy
        self._free_times: dict[tuple[str, Needs], list[float]] = {}
        self._waiting: dict[int, set[int]] = {}

    def holders(self, group: Group) -> set[str]:
        """The workers that have any of what the job's next tasks read."""
        found: set[str] = set()
        if group.job.spec.reads:
            for index in islice(
                group.tasks.ready(), lookahead(group.job) if group.job.reads_vary else 1
            ):
                for each in self._inputs.of_task(group.job, index):
                    found.update(self._replicas.holders_of(each.name))
        return found

    def choices(
        self, group: Group, free: list[WorkerTimeline], fits: Callable[[WorkerTimeline], object]
    ) -> Iterator[Choice]:
        """The caller starts each if it can. A worker on which it could not is passed over."""
        waiting = self._waiting.setdefault(group.job.id, set())
        while free and (tasks := self._next_tasks(group, free, waiting)):
            for index in tasks:
                if not (free and group.startable):
                    return
                inputs = self._inputs.of_task(group.job, index)
                best = _best([self._candidate(group.job, timeline, inputs) for timeline in free])
                if len(waiting) < MAX_LOOKAHEAD and self._wait_for_nearer(group, inputs, best):
                    waiting.add(index)
                    continue
                version = best.timeline.version
                yield Choice(index, best.timeline, self._reason(group.job, inputs, best))
                if best.timeline.version == version or not fits(best.timeline):
                    free.remove(best.timeline)

    def _next_tasks(self, group: Group, free: list[WorkerTimeline], waiting: set[int]) -> list[int]:
        """The ready tasks that some free worker has most of."""
        ready = (index for index in group.tasks.ready() if index not in waiting)
        if not (group.job.reads_vary and self._policy.looks_ahead):
            return [*islice(ready, 1)]

        def most_held(index: int) -> int:
            inputs = self._inputs.of_task(group.job, index)
            least_missing = min(
                self._inputs.estimate(group.job, x.worker, inputs).missing for x in free
            )
            return sum(each.size for each in inputs) - least_missing

        return sorted(islice(ready, lookahead(group.job)), key=most_held, reverse=True)[: len(free)]

    def _candidate(
        self, job: Job, timeline: WorkerTimeline, inputs: list[TaskInput], wait: float = 0.0
    ) -> _Candidate:
        transfer = self._inputs.estimate(job, timeline.worker, inputs)
        option = Option(
            missing=transfer.missing,
            moving=transfer.moving,
            ready_in=transfer.ready_in,
            wait=wait,
            load=1 - timeline.free_cpus / cpus_in(timeline.capacity),
            last_turn=self._replicas.last_turn_of(timeline.worker),
        )
        traits = timeline.traits
        rank = (traits.preference(job.where), self._policy.key(option), -traits.priority)
        return _Candidate(rank, timeline, transfer)

    def _wait_for_nearer(self, group: Group, inputs: list[TaskInput], free: _Candidate) -> bool:
        """Have a task wait, if it would end sooner on a busy worker than on the best free one."""
        now, delay = self._now, free.transfer.ready_in
        if not self._policy.looks_ahead or delay < WORTH_WAITING_SECONDS or group.job.urgent:
            return False
        if now >= min(self._data_waits.since(group.job.id), now) + delay:
            return False
        busy = [
            self._candidate(group.job, timeline, inputs, wait=times[0] - now)
            for timeline in self._nearer(group, inputs, free.transfer.missing)
            if (times := self._free_times_on(group, timeline)) and times[0] < inf
        ]
        if not busy or (best := _best(busy)).rank >= free.rank:
            return False
        times = self._free_times_on(group, best.timeline)
        heapreplace(times, times[0] + best.transfer.moving + self._run_time(group))
        reason = AwaitsNearerWorker(best.timeline.name, free.timeline.name, delay)
        self._data_waits.add(group.job.id, reason, now, now + max(delay / 4, WORTH_WAITING_SECONDS))
        return True

    def _nearer(self, group: Group, inputs: list[TaskInput], missing: int) -> list[WorkerTimeline]:
        nearer = (
            timeline
            for timeline in self._partition.timelines.values()
            if timeline.takes(group.shape)
            and self._roster[timeline.worker].ready
            and self._inputs.estimate(group.job, timeline.worker, inputs).missing < missing
        )
        return [*islice(nearer, MAX_BUSY_WORKERS_WEIGHED)]

    def _free_times_on(self, group: Group, timeline: WorkerTimeline) -> list[float]:
        """When each task of a job could start on a worker that is full, as a heap."""
        key = (timeline.worker, group.needs)
        if key in self._free_times:
            return self._free_times[key]
        free = timeline.free_now
        if timeline.layout.slots(free, group.needs):
            return []  # It is not full: its room is kept for something else.
        times = self._free_times[key] = []
        running = (x for x in timeline.leases.values() if not x.paused)
        own = (lease for lease in running if bool(lease.booking) == timeline.booked)
        for end, _, lease in sorted((self._expected_end(x), x.id, x) for x in own):
            free += timeline.held_by(lease)
            times += [end] * (timeline.layout.slots(free, group.needs) - len(times))
        return times

    def _expected_end(self, lease: Lease) -> float:
        """A task that is overdue is expected to need as long again as it is overdue."""
        now = self._now
        starts = [at for at in lease.tasks.values() if at is not None]
        end = min(starts, default=max(lease.staged_by, now))
        end += (
            self._run_time(self._jobs[lease.job].group(lease.group))
            * len(lease.tasks)
            / lease.width
        )
        return min(now + abs(end - now), max(lease.schedule.end, now))

    def _run_time(self, group: Group) -> float:
        """As the job's own tasks have shown, or earlier jobs of its name, or else its limit."""
        learned = group.job.progress.mean_run
        if learned is None:
            learned = self._replicas.run_time(group.job.spec.user, group.job.spec.name)
        return (group.limit or inf) if learned is None else learned

    def _reason(self, job: Job, inputs: list[TaskInput], chosen: _Candidate) -> story.Placement:
        name, transfer = chosen.timeline.name, chosen.transfer
        size = sum(each.size for each in inputs)
        if not self._inputs.to_fetch(job, chosen.timeline.worker, inputs):
            return story.SharesInputs(name)
        if not transfer.missing:
            return story.HadInputs(name, size, still_fetching=transfer.ready_in > 0)
        return story.ChosenByPolicy(name, self._policy.phrase, transfer.missing, size)


def _best(candidates: list[_Candidate]) -> _Candidate:
    return min(candidates, key=lambda candidate: candidate.rank)
