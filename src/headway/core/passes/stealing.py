"""Moving queued tasks from one lane to another worker, where they would end clearly sooner.

It takes two steps. The victim is asked for the tasks, and keeps them until it has answered. Those
that it gives up are then ready again, and are set aside for the thief for the rest of that turn.
Backlogs are worked out afresh from the leases and the open requests, so there is nothing to leak,
and a request that is forgotten or answered late harms nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import heapify, heapreplace, nsmallest
from math import floor, inf, log2
from statistics import fmean

from headway.core.calendar.timelines import WorkerTimeline
from headway.core.execution import lanes
from headway.core.execution.inputs import Inputs
from headway.core.state.clock import Clock
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.core.state.jobs import Jobs
from headway.core.state.leases import Leases
from headway.core.state.outbox import Outbox
from headway.core.state.queues import Queues
from headway.core.state.replicas import Replicas
from headway.core.state.roster import Roster
from headway.core.state.steals import StealRequest, Steals
from headway.core.state.tasks import Stage
from headway.core.state.timers import Subject, Timers
from headway.model.files import Route
from headway.model.messages import Steal

ANSWER_SECONDS = 2.0
LATENCY_SECONDS = 0.02
"""What the exchange costs a task. It must gain as much again, and a part of its own length."""
MARGIN_OF_RUN = 0.25
MAX_TRANSFER_TO_RUN = 100
# A worker's backlog, as a share of the mean, below which it steals and above which it is robbed.
IDLE_BELOW = 0.5
SATURATED_ABOVE = 1.5
LOOK_AGAIN_SECONDS = 0.1
MAX_THIEVES = 16
MAX_TASKS_WEIGHED = 512


class _Backlog:
    """What one worker has of a group, with the steals that are under way counted as done."""

    def __init__(
        self,
        group: Group,
        timeline: WorkerTimeline,
        requests: Iterable[StealRequest],
        inputs: Inputs,
        now: float,
    ) -> None:
        job = group.job
        self.worker = timeline.worker
        self.lane = group.lanes.get(timeline.worker)
        self._job = job
        self._inputs = inputs
        self._run_time = job.progress.mean_run or 0.0
        self._fetched: set[int] = set()
        tasks = self.lane.tasks if self.lane else {}
        width = (self.lane.width if self.lane else 0) + _free_slots(group, timeline)

        # A task that is overdue is expected to need as long again as it is overdue.
        self.slots = [abs(at + self._run_time - now) for at in tasks.values() if at is not None]
        """How long from now each slot comes free, as a heap."""
        self.slots += [0.0] * (width - len(self.slots))
        heapify(self.slots)

        own = [request for request in requests if request.job == job.id]
        leaving = {index for x in own if self.lane and x.lane == self.lane.id for index in x.tasks}
        queued = [index for index, at in tasks.items() if at is None and index not in leaving]
        self.starts = {index: self.add(index) for index in queued}
        """How long from now each of its queued tasks would start."""
        for index in (index for x in own if x.thief == self.worker for index in x.tasks):
            if job.tasks.stage(index) is Stage.QUEUED:
                self.add(index)
        self.seconds = fmean(self.slots)

    def transfer_seconds(self, index: int) -> float:
        """An input that several tasks share counts for the first of them."""
        if not self._job.spec.reads:
            return 0.0
        new = [x for x in self._inputs.of_task(self._job, index) if x.name not in self._fetched]
        return self._inputs.estimate(self._job, self.worker, new).moving

    def add(self, index: int) -> float:
        """Queue a task, and return how long from now it would start."""
        start = self.slots[0] + self.transfer_seconds(index)
        heapreplace(self.slots, start + self._run_time)
        if self._job.spec.reads:
            self._fetched.update(each.name for each in self._inputs.of_task(self._job, index))
        return start


@dataclass(frozen=True)
class Stealing:
    clock: Clock
    timers: Timers
    jobs: Jobs
    leases: Leases
    queues: Queues
    steals: Steals
    roster: Roster
    replicas: Replicas
    outbox: Outbox
    inputs: Inputs
    enabled: bool

    def run(self) -> None:
        if not self.enabled or self.roster.shutting_down:
            return
        now = self.clock.now
        for id, request in [*self.steals.requests.items()]:
            if now >= request.asked + ANSWER_SECONDS:
                self.steals.take_request(id)
        wake = inf
        groups = (self.jobs[lane.job].group(lane.group) for lane in self.leases.lanes.values())
        for group in dict.fromkeys(groups):
            if group.ready or group.job.progress.paused or not lanes.runs_in_lanes(group):
                continue
            if idle := self._maybe_idle(group):
                if self.steals.may_steal(group.job, now):
                    self._rebalance(group, idle)
                wake = now + LOOK_AGAIN_SECONDS  # A task ahead in a lane may turn out long.
        self.timers.set(Subject.STEALS, 0, wake)

    def release_unclaimed(self) -> None:
        """What a thief could not take after all goes to anyone, and stealing rests for a while."""
        if self.steals.groups:
            self.jobs.mark_dirty(self.steals.release_unclaimed(self.clock.now, ANSWER_SECONDS))

    def _maybe_idle(self, group: Group) -> list[WorkerTimeline]:
        """A quick look for thieves, by numbers of tasks alone."""
        own = group.lanes.values()
        if all(len(lane.tasks) <= lane.width for lane in own):
            return []
        partition = self.queues.partition_of(group.job)
        mean = fmean(len(lane.tasks) / lane.width for lane in own)
        light = (lane for lane in own if len(lane.tasks) < IDLE_BELOW * mean * lane.width)
        timelines = [partition.timelines[lane.worker] for lane in light]
        timelines += (x for x in partition.open.values() if _free_slots(group, x))
        closing = {lane.worker for lane in own if lane.recalling}
        takers = (x for x in dict.fromkeys(timelines) if x.takes(group.shape))
        return [x for x in self.roster.ready_among(takers) if x.worker not in closing]

    def _rebalance(self, group: Group, idle: list[WorkerTimeline]) -> None:
        thieves, victims = self._thieves_and_victims(group, idle)
        if not thieves:
            return
        run_time = max(group.job.progress.mean_run or 0.0, 1e-6)
        # The tasks that are cheapest to move go first, and of those the last in their queues.
        queued = [
            (self._cost_class(group.job, index, run_time), -start, index, victim)
            for victim in victims
            for index, start in victim.starts.items()
        ]
        taken: dict[tuple[_Backlog, _Backlog], list[int]] = {}
        for *_, index, victim in nsmallest(MAX_TASKS_WEIGHED, queued):
            starts = [max(x.slots[0], LATENCY_SECONDS) + x.transfer_seconds(index) for x in thieves]
            thief = thieves[starts.index(start := min(starts))]
            is_sooner = start + LATENCY_SECONDS + MARGIN_OF_RUN * run_time < victim.starts[index]
            if is_sooner and thief.transfer_seconds(index) <= MAX_TRANSFER_TO_RUN * run_time:
                thief.add(index)
                taken.setdefault((victim, thief), []).append(index)

        for (victim, thief), indexes in taken.items():
            assert victim.lane is not None
            request = StealRequest(
                job=group.job.id,
                lane=victim.lane.id,
                thief=thief.worker,
                tasks=indexes,
                asked=self.clock.now,
            )
            attempts = tuple((index, group.job.tasks.attempt(index)) for index in indexes)
            order = Steal(victim.lane.id, self.steals.add_request(request), attempts)
            self.outbox.send(victim.worker, order)

    def _thieves_and_victims(
        self, group: Group, idle: list[WorkerTimeline]
    ) -> tuple[list[_Backlog], list[_Backlog]]:
        timelines = self.queues.partition_of(group.job).timelines
        idle = nsmallest(MAX_THIEVES, idle, key=lambda timeline: -_free_slots(group, timeline))
        longest = nsmallest(
            MAX_THIEVES, group.lanes.values(), key=lambda x: -len(x.tasks) / x.width
        )
        requests = self.steals.requests.values()
        backlogs = {
            timeline: _Backlog(group, timeline, requests, self.inputs, self.clock.now)
            for timeline in dict.fromkeys((*idle, *(timelines[lane.worker] for lane in longest)))
        }
        mean = fmean(backlog.seconds for backlog in backlogs.values())
        of_idle = (backlogs[timeline] for timeline in idle)
        thieves = [x for x in of_idle if x.slots[0] == 0 or x.seconds < IDLE_BELOW * mean]
        others = [
            x
            for x in backlogs.values()
            if x.lane and x not in thieves and self.roster.reaches(x.lane) and not x.lane.recalling
        ]
        return thieves, [x for x in others if x.seconds > SATURATED_ABOVE * mean] or others

    def _cost_class(self, job: Job, index: int, run_time: float) -> float:
        """The ratio of a task's transfer time to its run time, as a power of two."""
        size = sum(each.size for each in self.inputs.of_task(job, index)) if job.spec.reads else 0
        seconds = size / self.replicas.bandwidth(Route.ELSEWHERE)
        return floor(log2(seconds / run_time)) if seconds else -inf


def _free_slots(group: Group, timeline: WorkerTimeline) -> int:
    return max(min(timeline.layout.slots(timeline.free_now, group.needs), group.job.spare_width), 0)
