"""Moving queued tasks from one lane to another worker, where they would end clearly sooner.

It takes two steps. The victim is asked for the tasks, and keeps them until it has answered. Those
that it gives up are then ready again, and are set aside for the thief for the rest of that turn.
Backlogs are worked out afresh from the leases and the open requests, so there is nothing to leak,
and a request that is forgotten or answered late harms nothing.
"""

from heapq import heapify, heapreplace, nsmallest
from math import floor, inf, log2
from statistics import fmean

from headway.core import inputs
from headway.core.alarms import Subject
from headway.core.dispatch import lanes
from headway.core.jobs import Job, Move
from headway.core.planning.calendar import Column
from headway.core.planning.leases import Lease
from headway.core.tasks import Stage
from headway.core.world import Theft, World
from headway.model.files import Route
from headway.model.messages import Returned, Steal
from headway.model.units import plural

ANSWER_SECONDS = 2.0
LATENCY_SECONDS = 0.02
"""What the exchange costs a task. It must gain as much again, and a part of its own length."""

MARGIN_OF_RUN = 0.25
MAX_TRANSFER_TO_RUN = 100
IDLE_BELOW, SATURATED_ABOVE = 0.5, 1.5
"""Of the mean backlog per slot."""

LOOK_AGAIN_SECONDS = 0.1
MAX_THIEVES = 16
MAX_TASKS_WEIGHED = 512


def rebalance(world: World) -> None:
    """Call it once all that could start has started."""
    for id in [id for id, x in world.thefts.items() if world.now >= x.asked + ANSWER_SECONDS]:
        del world.thefts[id]
    wake = inf
    for job in dict.fromkeys(world.jobs[lane.job] for lane in world.lanes.values()):
        waiting = job.tasks.counts[Stage.READY] or job.progress.paused
        if not waiting and lanes.runs_in_lanes(job) and (idle := _maybe_idle(world, job)):
            if world.now >= job.steal_after:
                _weigh(world, job, idle)
            wake = world.now + LOOK_AGAIN_SECONDS  # A task ahead in a lane may turn out long.
    world.alarms.set(Subject.STEALS, 0, wake)


def hear(world: World, lane: Lease, answer: Returned) -> None:
    """Call it just before the tasks are given back."""
    job, theft = world.jobs[lane.job], world.thefts.pop(answer.steal, None)
    if theft is None or theft.lane != lane.id or theft.thief not in world.roster.workers:
        return
    victim, thief = world.roster.name(lane.worker), world.roster.name(theft.thief)
    given_up = [x for x, _ in answer.attempts if x in lane.tasks and x not in lane.cancelled]
    for index in given_up:
        story = f"{lane.moves.get(index, '')} {thief} stole it from the queue on {victim}."
        job.stolen[index] = Move(theft.thief, story.strip())
    if given_up:
        world.tally["steal"] += len(given_up)
        world.note(job, f"{thief} stole {plural(len(given_up), 'queued task')} from {victim}")


def drop_void(world: World) -> None:
    """A task may have been cancelled since it was given up. Call it before any is sent."""
    for job in world.actions.changes.jobs.values():
        if job.stolen:
            job.stolen = {x: y for x, y in job.stolen.items() if job.tasks.stage(x) is Stage.READY}


def release_unclaimed(world: World) -> None:
    """What a thief could not take after all goes to anyone, and stealing rests for a while."""
    for job in world.actions.changes.jobs.values():
        if job.stolen:
            job.stolen.clear()
            job.steal_after = world.now + ANSWER_SECONDS
            world.doubted_jobs.add(job.id)


def _maybe_idle(world: World, job: Job) -> list[Column]:
    """A quick look, by numbers of tasks."""
    if all(len(lane.tasks) <= lane.width for lane in job.lanes.values()):
        return []
    room = world.room_of(job)
    mean = fmean(len(lane.tasks) / lane.width for lane in job.lanes.values())
    light = (x for x in job.lanes.values() if len(x.tasks) < IDLE_BELOW * mean * x.width)
    columns = [room.columns[lane.worker] for lane in light]
    columns += (column for column in room.open.values() if _free_slots(job, column))
    takers = (column for column in dict.fromkeys(columns) if column.takes(job.shape))
    closing = {lane.worker for lane in job.lanes.values() if lane.recalling}
    return [column for column in world.ready(takers) if column.worker not in closing]


def _free_slots(job: Job, column: Column) -> int:
    return max(min(column.layout.slots(column.free_now, job.spec.needs), job.spare_width), 0)


class _Hand:
    """What one worker has of a job, with the steals that are under way counted as done."""

    def __init__(self, world: World, job: Job, column: Column) -> None:
        self.worker, self.lane = column.worker, job.lanes.get(column.worker)
        self._world, self._job, self._run = world, job, job.progress.mean_run or 0.0
        self._fetched: set[int] = set()
        tasks, width = (self.lane.tasks, self.lane.width) if self.lane else ({}, 0)
        thefts = [x for x in world.thefts.values() if x.job == job.id]
        leaving = {
            index for x in thefts if self.lane and x.lane == self.lane.id for index in x.tasks
        }
        # A task that is overdue is expected to need as long again as it is overdue.
        self.slots = [abs(at + self._run - world.now) for at in tasks.values() if at is not None]
        self.slots += [0.0] * (width + _free_slots(job, column) - len(self.slots))
        heapify(self.slots)
        queued = [x for x, at in tasks.items() if at is None and x not in leaving]
        self.starts = {index: self.take(index) for index in queued}
        """How long from now each of its queued tasks would start."""
        for theft in thefts:
            for index in theft.tasks if theft.thief == self.worker else ():
                if job.tasks.stage(index) is Stage.QUEUED:
                    self.take(index)
        self.backlog = fmean(self.slots)

    def transfer(self, index: int) -> float:
        """An input that several tasks share counts for the first of them."""
        if not self._job.spec.reads:
            return 0.0
        wanted = [
            x for x in inputs.of_task(self._world, self._job, index) if x[0] not in self._fetched
        ]
        return inputs.haul(self._world, self._job, self.worker, wanted).moving

    def take(self, index: int) -> float:
        start = self.slots[0] + self.transfer(index)
        heapreplace(self.slots, start + self._run)
        if self._job.spec.reads:
            self._fetched.update(x.name for x in inputs.of_task(self._world, self._job, index))
        return start


def _weigh(world: World, job: Job, idle: list[Column]) -> None:
    room, run = world.room_of(job), max(job.progress.mean_run or 0.0, 1e-6)
    idle = nsmallest(MAX_THIEVES, idle, key=lambda column: -_free_slots(job, column))
    longest = nsmallest(MAX_THIEVES, job.lanes.values(), key=lambda x: -len(x.tasks) / x.width)
    columns = dict.fromkeys((*idle, *(room.columns[lane.worker] for lane in longest)))
    hands = {column: _Hand(world, job, column) for column in columns}
    mean = fmean(hand.backlog for hand in hands.values())
    thieves = [
        hands[x] for x in idle if not hands[x].slots[0] or hands[x].backlog < IDLE_BELOW * mean
    ]
    victims = [
        hand
        for hand in hands.values()
        if hand.lane
        and hand not in thieves
        and world.in_reach(hand.lane)
        and not hand.lane.recalling
    ]
    victims = [hand for hand in victims if hand.backlog > SATURATED_ABOVE * mean] or victims
    queued = [
        (_bin(world, job, x, run), -at, x, hand)
        for hand in victims
        for x, at in hand.starts.items()
    ]

    taken: dict[tuple[_Hand, _Hand], list[int]] = {}
    for *_, index, victim in nsmallest(MAX_TASKS_WEIGHED * bool(thieves), queued):
        start, _, thief = min(
            (max(x.slots[0], LATENCY_SECONDS) + x.transfer(index), n, x)
            for n, x in enumerate(thieves)
        )
        sooner = start + LATENCY_SECONDS + MARGIN_OF_RUN * run < victim.starts[index]
        if sooner and thief.transfer(index) <= MAX_TRANSFER_TO_RUN * run:
            thief.take(index)
            taken.setdefault((victim, thief), []).append(index)
    for (victim, thief), indexes in taken.items():
        assert victim.lane is not None
        world.last_theft += 1
        world.thefts[world.last_theft] = Theft(
            job.id, victim.lane.id, thief.worker, indexes, world.now
        )
        attempts = tuple((index, job.tasks.attempt(index)) for index in indexes)
        world.send(victim.worker, Steal(victim.lane.id, world.last_theft, attempts))


def _bin(world: World, job: Job, index: int, run: float) -> float:
    """The ratio of transfer time to run time, as a power of two."""
    size = sum(each.size for each in inputs.of_task(world, job, index)) if job.spec.reads else 0
    seconds = size / world.catalog.bandwidth(Route.ELSEWHERE)
    return floor(log2(seconds / run)) if seconds else -inf
