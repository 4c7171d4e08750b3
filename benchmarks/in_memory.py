"""The scheduler's CPU time with long queues and with many workers. Nothing is stored or started.

`python -m benchmarks.in_memory 1000 20` runs one size of cluster, with 20 tasks for each worker.
"""

import random
import resource
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from time import process_time

from benchmarks.costs import MOST_GROWTH
from benchmarks.harness import Figure
from headway.core import events
from headway.core.scheduler import Scheduler, collect_garbage_seldom
from headway.model.gpus import GpuNeeds
from headway.model.jobs import JobSpec, Outcome, TaskGroup
from headway.model.messages import Ended, Grant, Hello, Profile
from headway.model.resources import Needs, Offer

WORKERS = 10_000
TASKS_PER_WORKER = 100
WAITING_JOBS = 100_000
GB = 1 << 30
HOUR = 3600.0


class Cluster:
    """Each task runs for one to ten minutes, and its end has a turn to itself.

    The workers have an idle timeout, as pilots do.
    """

    def __init__(self, offers: Iterable[Offer]) -> None:
        self.now = 0.0
        self.scheduler = Scheduler(events.Snapshot(), self.now)
        self.random = random.Random(1)
        self.running: list[tuple[float, int, events.Reported]] = []
        for number, offer in enumerate(offers):
            name = f"w{number}"
            profile = Profile(name, name, host=name, pid=0, offer=offer, idle_timeout=24 * HOUR)
            self.handle(events.Reported(name, [Hello(profile)]))

    def handle(self, *happened: events.Event) -> None:
        actions = self.scheduler.handle(happened, self.now)
        self.scheduler.next_wake()  # The server asks this after every turn.
        assert all(isinstance(answer, events.Accepted) for answer in actions.answers)
        for worker, order in actions.orders:
            if isinstance(order, Grant):
                for index, attempt in order.attempts:
                    terms, end = order.terms, self.now + self.random.uniform(60, 600)
                    ended = Ended(terms.lease, terms.job, index, attempt, Outcome(self.now, end, 0))
                    heappush(self.running, (end, terms.lease, events.Reported(worker, [ended])))

    def finish(self, tasks: int) -> None:
        for _ in range(tasks):
            self.now, _, report = heappop(self.running)
            self.handle(report)
        assert not self.scheduler.queries.jobs


def _job(needs: Needs, user: str = "user", **terms: object) -> events.Submit:
    return events.Submit(JobSpec(user=user, name="job", groups=(TaskGroup(needs),), **terms))


def _seconds(action: Callable[..., object], *arguments: object) -> float:
    began = process_time()
    action(*arguments)
    return process_time() - began


WAITING: dict[str, Callable[[random.Random], events.Submit]] = {
    "one licence": lambda _: _job(Needs(resources=(("licence", 1),))),
    "memory, of five users": lambda draw: _job(
        Needs(memory=draw.randrange(33 * GB, 64 * GB)),
        user=f"user{draw.randrange(5)}",
        time=draw.uniform(HOUR, 9 * HOUR),
    ),
    "parts of a GPU": lambda draw: _job(
        Needs(gpus=1, each_gpu=GpuNeeds(share=draw.randrange(100, 1000))), time=HOUR
    ),
}
_MACHINE = Offer(cpus=32, memory=64 * GB, gpus=("0",), resources={"licence": 1})


def _serve_queue(job: Callable[[random.Random], events.Submit], jobs: int) -> None:
    cluster = Cluster([_MACHINE])
    for _ in range(jobs):
        cluster.handle(job(cluster.random))
    cluster.finish(jobs)


def long_queues() -> Iterator[Figure]:
    collect_garbage_seldom()
    for name, job in WAITING.items():
        small, large = (_seconds(_serve_queue, job, jobs) for jobs in (2000, 20_000))
        detail = f"{large:.2f} s against {small:.2f} s"
        yield Figure(f"Waiting for {name}: 20,000 against 2,000", large / small, "x", None, detail)

    cluster, job = Cluster([_MACHINE]), WAITING["one licence"]
    for _ in range(WAITING_JOBS // 1000):
        cluster.handle(*(job(cluster.random) for _ in range(1000)))
    times = [_seconds(cluster.handle, job(cluster.random)) for _ in range(101)]
    name = f"A submission behind {WAITING_JOBS:,} jobs, with CPUs free"
    yield Figure(name, statistics.median(times) * 1000, "ms", 1, f"slowest {max(times) * 1000:.1f}")


def _sweep(workers: int, needs: Needs, tasks: int) -> tuple[float, float, float]:
    """The seconds for all to join, for the first tasks to be given out, and for the rest."""
    began = process_time()
    cluster = Cluster([Offer(cpus=4, memory=16 * GB, gpus=("0",))] * workers)
    joining = process_time() - began
    filling = _seconds(cluster.handle, _job(needs, indexes=f"1-{tasks}", time=HOUR))
    return joining, filling, _seconds(cluster.finish, tasks)


def many_workers(workers: int = WORKERS, each: int = TASKS_PER_WORKER) -> Iterator[Figure]:
    """Tasks that need a GPU leave CPUs free on every worker, so those are measured too."""
    collect_garbage_seldom()
    for kind, needs, tasks_each in (("CPU", Needs(), each), ("GPU", Needs(gpus=1), 3)):
        sizes = (workers // 10, workers)
        small, large = (_sweep(size, needs, size * tasks_each) for size in sizes)
        stages = (
            f"{workers:,} workers join",
            f"... each {kind} is given a task",
            f"... {workers * tasks_each:,} such tasks run",
        )
        for stage, few, many in zip(stages, small, large, strict=True):
            detail = f"{many:.2f} s against {few:.2f} s"
            yield Figure(f"{stage}, against a tenth", many / few, "x", MOST_GROWTH, detail)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield Figure("The most memory that this process has had", peak, "MB")


if __name__ == "__main__":
    for figure in many_workers(*map(int, sys.argv[1:])):
        print(figure, flush=True)
