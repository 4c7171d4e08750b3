"""What it costs the scheduler when a job's rows differ in their needs. No process is started."""

import random
from collections.abc import Iterator
from heapq import heappop, heappush
from time import process_time

from benchmarks.harness import Figure
from headway.core import events
from headway.core.scheduler import Scheduler, collect_garbage_seldom
from headway.model.grouping import MAX_TASK_GROUPS_PROMISED, Axis, Grouping
from headway.model.jobs import JobSpec, Outcome, TaskGroup
from headway.model.messages import Ended, Grant, Hello, Profile
from headway.model.resources import Needs, Offer

ROWS = 10_000
WORKERS = 8
MB = 1 << 20
HOUR = 3600.0


class VirtualCluster:
    """Memory runs out before CPUs do, so each turn looks for a row that fits what is left."""

    def __init__(self) -> None:
        self.now = 0.0
        self.scheduler = Scheduler(events.Snapshot(), self.now)
        self.random = random.Random(1)
        self.running: list[tuple[float, int, events.Reported]] = []
        offer = Offer(cpus=32, memory=64 << 30)
        for name in map(str, range(WORKERS)):
            profile = Profile(identity=name, name=name, host=name, pid=0, offer=offer)
            self.handle(events.Reported(name, [Hello(profile)]))

    def handle(self, event: events.Event) -> events.Actions:
        actions = self.scheduler.handle([event], self.now)
        for worker, order in actions.orders:
            if isinstance(order, Grant):
                for index, attempt in order.attempts:
                    outcome = Outcome(self.now, self.now + self.random.uniform(60, 600), 0)
                    report = Ended(order.terms.lease, order.terms.job, index, attempt, outcome)
                    heappush(
                        self.running, (outcome.ended, index, events.Reported(worker, [report]))
                    )
        return actions

    def submit(self, spec: JobSpec) -> tuple[events.Answer, float]:
        """The answer, and the seconds that it took."""
        started = process_time()
        (answer,) = self.handle(events.Submit(spec)).answers
        return answer, process_time() - started

    def seconds_for_each_task(self, tasks: int) -> float:
        started = process_time()
        for _ in range(tasks):
            self.now, _, report = heappop(self.running)
            self.handle(report)
        assert not self.scheduler.queries.jobs
        return (process_time() - started) / tasks


def _sheet(rows: int, **terms: float) -> JobSpec:
    """Each row has a memory and a time limit of its own."""
    draw = random.Random(2)
    groups = tuple(
        TaskGroup(Needs(memory=memory * MB), draw.uniform(HOUR, 2 * HOUR))
        for memory in draw.sample(range(1000, 16_000), rows)
    )
    grouping = Grouping((Axis(1, rows),), tuple(range(rows)))
    return _job(rows, groups=groups, grouping=grouping, time=2 * HOUR, **terms)


def _job(tasks: int, **terms: object) -> JobSpec:
    return JobSpec(user="user", name="job", indexes=f"1-{tasks}", **terms)


def _run(name: str, spec: JobSpec, tasks: int) -> Figure:
    cluster = VirtualCluster()
    answer, seconds = cluster.submit(spec)
    assert isinstance(answer, events.Accepted), answer
    each = cluster.seconds_for_each_task(tasks)
    detail = f"accepted in {seconds * 1000:.0f} ms; the sweep takes {cluster.now / HOUR:.1f} h"
    return Figure(f"A task of {name}", each * 1000, "ms", detail=detail)


def cost() -> Iterator[Figure]:
    collect_garbage_seldom()
    alike = _job(ROWS, groups=(TaskGroup(Needs(memory=8500 * MB)),), time=2 * HOUR)
    yield _run(f"{ROWS:,} rows that are alike", alike, ROWS)
    yield _run(f"{ROWS:,} rows that all differ", _sheet(ROWS), ROWS)

    most = MAX_TASK_GROUPS_PROMISED
    yield _run(f"{most:,} that differ, with a deadline", _sheet(most, deadline=99 * HOUR), most)
    answer, seconds = VirtualCluster().submit(_sheet(most, deadline=20 * HOUR))
    assert not isinstance(answer, events.Accepted)
    yield Figure("Refusing them a deadline, with an earliest one", seconds * 1000, "ms")

    groups = tuple(TaskGroup(Needs(memory=1000 * MB << n)) for n in range(4))
    grid = _job(1_000_000, groups=groups, grouping=Grouping((Axis(1, 4),), (0, 1, 2, 3)))
    _, seconds = VirtualCluster().submit(grid)
    yield Figure("Accepting a million tasks of 4 groups that interleave", seconds * 1000, "ms")
