"""What Prometheus is told. Gauges are read off the scheduler; counters begin with the server."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from headway.core.events import Changes
from headway.core.tasks import Stage
from headway.core.world import World
from headway.model.jobs import Promise, State
from headway.model.sites import PilotState
from headway.model.workers import WorkerState
from headway.server.driver import Driver

if TYPE_CHECKING:
    from prometheus_client import Metric

WAIT_BUCKETS = (1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400)

_UNFINISHED = (State.WAITING, State.RUNNING, State.PAUSED)

_Samples = Mapping[Any, float]
"""By the values of their labels, as a tuple."""


class Metrics:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._waits = [0] * (len(WAIT_BUCKETS) + 1)
        self._waited = 0.0
        self._ended = Counter({("succeeded",): 0})
        self._pilots_ended: Counter[tuple[str, ...]] = Counter()
        driver.after_commit.append(self._count)

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterable["Metric"]:
        from prometheus_client import core

        world = self._driver.world
        for kind, families in (
            (core.GaugeMetricFamily, _gauges(world)),
            (core.CounterMetricFamily, self._counters(world)),
        ):
            for name, text, labels, samples in families:
                family = kind(f"headway_{name}", text, labels=labels.split())
                for values, value in samples.items():
                    family.add_metric(values, value)
                yield family
        edges = [*map(str, map(float, WAIT_BUCKETS)), "+Inf"]
        yield core.HistogramMetricFamily(
            "headway_task_wait_seconds",
            "From a task's submission, or its --not-before, to its first start.",
            [*zip(edges, accumulate(self._waits), strict=True)],
            self._waited,
        )

    def _counters(self, world: World) -> Iterator[tuple[str, str, str, _Samples]]:
        modes = {(x,): world.tally[x] for x in ("pause", "checkpoint", "restart")}
        yield "attempts_total", "Attempts that have ended.", "result", self._ended
        yield "preemptions_total", "Tasks that made way.", "mode", modes
        yield "steals_total", "Tasks that were stolen.", "", {(): world.tally["steal"]}
        yield "moved_bytes_total", "What workers fetched.", "", {(): world.catalog.bytes_moved}
        yield "pilots_ended_total", "Pilots that are over.", "site state", self._pilots_ended

    def _count(self, changes: Changes) -> None:
        for attempt in changes.attempts:
            if outcome := attempt.outcome:
                fine = "interrupted" if outcome.interrupted else "succeeded"
                self._ended[(outcome.failure or fine,)] += 1
        for wait in changes.waits:
            self._waited += wait
            self._waits[bisect_left(WAIT_BUCKETS, wait)] += 1
        self._pilots_ended.update(
            (x.site.name, x.state) for x in changes.pilots.values() if x.state.over
        )


def _gauges(world: World) -> Iterator[tuple[str, str, str, _Samples]]:
    """Each has its name, its help, the names of its labels, and its samples."""
    jobs = [job for job in world.jobs.values() if not job.finished]
    tasks: Counter[tuple[str, ...]] = Counter()
    for job in jobs:
        for stage in (x for x in Stage if x < Stage.SUCCEEDED):
            tasks[job.spec.user, job.state_of(stage)] += job.tasks.counts[stage]
    queued = [job for queue in world.queues.values() for job in queue.in_order(world.now)]
    queued = [job for job in queued if job.tasks.counts[Stage.READY]]
    depth = sum(job.tasks.counts[Stage.READY] for job in queued)
    longest = max((world.now - job.waiting_since for job in queued), default=0.0)
    yield "jobs", "Unfinished jobs.", "state", _by(_UNFINISHED, (job.state for job in jobs))
    yield "tasks", "Unfinished tasks.", "user state", tasks
    yield "queue_depth", "Tasks that wait only for a worker.", "", {(): depth}
    yield "longest_wait_seconds", "Since a queued job last started a task.", "", {(): longest}

    workers = [worker for worker in world.roster.workers.values() if not worker.lost]
    states = [state for state in WorkerState if state is not WorkerState.LOST]
    capacity, used = {}, {}
    for worker in workers:
        column = world.calendar.columns[worker.profile.identity]
        free = column.layout.amounts(column.free_now)
        for kind, amount in worker.profile.offer.amounts().items():
            capacity[column.name, kind], used[column.name, kind] = amount, amount - free[kind]
    yield "workers", "Workers on the roster.", "state", _by(states, (x.state for x in workers))
    yield (
        "resource_capacity",
        "What workers offer. Memory is in bytes.",
        "worker resource",
        capacity,
    )
    yield "resource_used", "What is held by tasks, bookings or by hand.", "worker resource", used

    pool = world.pool
    pilots = Counter({(x, y): 0 for x in pool.sites for y in PilotState if not y.over})
    pilots.update((pilot.site.name, pilot.state) for pilot in pool.pilots.values())
    up = {(name,): x.state(world.now)[0] == "ready" for name, x in pool.sites.items()}
    yield "pilots", "Pilots that are not over.", "site state", pilots
    yield "site_ready", "1 unless a site is in trouble.", "site", up

    risks = ["deadline" for job in jobs if job.progress.promise is Promise.AT_RISK]
    risks += ("booking" for x in world.bookings.values() if x.promise is Promise.AT_RISK)
    yield (
        "promises_at_risk",
        "Those that may be broken.",
        "kind",
        _by(("booking", "deadline"), risks),
    )


def _by(known: Iterable[str], values: Iterable[str]) -> _Samples:
    """A count of 0 is a sample too."""
    counts = Counter(values)
    return {(value,): counts[value] for value in known}
