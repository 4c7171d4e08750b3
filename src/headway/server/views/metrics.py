"""What Prometheus is told. Gauges are read off the scheduler; counters begin with the server."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from headway.core.events import Changes
from headway.core.queries import UNFINISHED, Queries
from headway.model.jobs import Promise, State
from headway.model.sites import PilotState
from headway.model.workers import WorkerState
from headway.server.background.live_use import LiveFigures
from headway.server.driver import Driver
from headway.server.forks import in_fork, slot_for
from headway.server.views.gpu_time import GpuTime
from headway.server.views.usage import running_charges
from headway.store.ledger import charges_in

if TYPE_CHECKING:
    from prometheus_client import Metric

WAIT_BUCKETS = (1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400)
_MOST_ITEMS_ON_LOOP = 5000
_ITEMS_PER_WORKER = 10
"""A worker takes as long to report as so many jobs."""


class _Family(NamedTuple):
    name: str
    help: str
    labels: str
    """Their names, with spaces between."""
    samples: Mapping[Any, float]
    """By the values of the labels, as a tuple."""


class Metrics:
    def __init__(self, driver: Driver, live: LiveFigures) -> None:
        self._driver = driver
        self._live = live
        self._gpu_time = GpuTime(since=time.time())
        self._gpu_totals = self._gpu_time.totals(())
        self._waits = [0] * (len(WAIT_BUCKETS) + 1)
        self._waited = 0.0
        self._ended = Counter({("succeeded",): 0})
        self._moved: Counter[str] = Counter()
        self._pilots_ended: Counter[tuple[str, ...]] = Counter()
        driver.after_commit.append(self._count)

    async def render(self) -> bytes:
        from prometheus_client import generate_latest

        # These totals are remembered, which they would not be in a fork.
        queries = self._driver.queries
        self._gpu_totals = self._gpu_time.totals(running_charges(queries, self._live, time.time()))
        if len(queries.jobs) + len(queries.workers) * _ITEMS_PER_WORKER <= _MOST_ITEMS_ON_LOOP:
            return generate_latest(self)
        async with slot_for("listing"):
            return await in_fork(generate_latest, self)

    def collect(self) -> Iterable["Metric"]:
        from prometheus_client import core

        queries = self._driver.queries
        gauges = [*_of_jobs(queries), *_of_workers(queries), *_of_sites(queries), _at_risk(queries)]
        gauges += _of_gpus(queries, self._live)
        for kind, families in (
            (core.GaugeMetricFamily, gauges),
            (core.CounterMetricFamily, self._counters(queries)),
        ):
            for family in families:
                metric = kind(f"headway_{family.name}", family.help, labels=family.labels.split())
                for values, value in family.samples.items():
                    metric.add_metric(values, value)
                yield metric
        edges = [*map(str, map(float, WAIT_BUCKETS)), "+Inf"]
        yield core.HistogramMetricFamily(
            "headway_task_wait_seconds",
            "From a task's submission, or its --not-before, to its first start.",
            [*zip(edges, accumulate(self._waits), strict=True)],
            self._waited,
        )

    def _counters(self, queries: Queries) -> list[_Family]:
        modes = {(mode,): self._moved[mode] for mode in ("pause", "checkpoint", "restart")}
        gpu_time = self._gpu_totals
        return [
            _Family("attempts_total", "Attempts that have ended.", "result", self._ended),
            _Family("preemptions_total", "Tasks that made way.", "mode", modes),
            _Family("steals_total", "Tasks that were stolen.", "", {(): self._moved["steal"]}),
            _Family("moved_bytes_total", "What workers fetched.", "", {(): queries.bytes_moved}),
            _Family(
                "pilots_ended_total", "Pilots that are over.", "site state", self._pilots_ended
            ),
            _Family("gpu_held_seconds_total", "What tasks have held.", "user", gpu_time.held),
            _Family(
                "gpu_measured_seconds_total",
                "What was measured of that.",
                "user",
                gpu_time.measured,
            ),
            _Family("gpu_used_seconds_total", "What they have kept busy.", "user", gpu_time.used),
        ]

    def _count(self, changes: Changes) -> None:
        self._gpu_time.add_ended(charges_in(changes))
        for update in changes.history.attempts:
            if outcome := update.attempt.outcome:
                unless_failed = "interrupted" if outcome.interrupted else "succeeded"
                self._ended[(outcome.failure or unless_failed,)] += 1
        for wait in changes.history.waits:
            self._waited += wait
            self._waits[bisect_left(WAIT_BUCKETS, wait)] += 1
        for what, tasks in changes.history.counts:
            self._moved[what] += tasks
        over = (pilot for pilot in changes.pilots.values() if pilot.state.over)
        self._pilots_ended.update((pilot.site.name, pilot.state) for pilot in over)


def _of_jobs(queries: Queries) -> Iterator[_Family]:
    jobs = [job for job in queries.jobs.values() if not job.finished]
    states = [state for state in State if not state.finished]
    yield _Family("jobs", "Unfinished jobs.", "state", _count_each(states, (x.state for x in jobs)))

    tasks: Counter[tuple[str, ...]] = Counter()
    for job in jobs:
        for stage in UNFINISHED:
            tasks[job.spec.user, job.state_of(stage)] += job.tasks.counts[stage]
    yield _Family("tasks", "Unfinished tasks.", "user state", tasks)

    queued = [job for job in queries.queued_jobs() if job.ready]
    depth = sum(job.ready for job in queued)
    longest = max((queries.now - job.waiting_since for job in queued), default=0.0)
    yield _Family("queue_depth", "Tasks that wait only for a worker.", "", {(): depth})
    yield _Family(
        "longest_wait_seconds", "Since a queued job last started a task.", "", {(): longest}
    )


def _of_workers(queries: Queries) -> Iterator[_Family]:
    workers = [worker for worker in queries.workers.values() if not worker.lost]
    states = [worker.state for worker in workers] + [WorkerState.LOST] * len(queries.lost_workers())
    by_state = _count_each(WorkerState, states)
    yield _Family("workers", "Workers on the roster.", "state", by_state)

    capacity = {}
    used = {}
    for worker in workers:
        free = queries.timelines.load(worker).free
        for kind, amount in worker.profile.offer.amounts().items():
            capacity[worker.name, kind] = amount
            used[worker.name, kind] = round(amount - free[kind], 3)
    labels = "worker resource"
    yield _Family("resource_capacity", "What workers offer. Memory is in bytes.", labels, capacity)
    yield _Family("resource_used", "What is held by tasks, bookings or by hand.", labels, used)


def _of_gpus(queries: Queries, live: LiveFigures) -> Iterator[_Family]:
    """A figure that is not known has no sample."""
    busy = {}
    used = {}
    capacity = {}
    for worker in queries.workers.values():
        offer = worker.profile.offer
        for gpu in () if worker.lost else offer.gpus:
            figures = live.of_gpu(worker.identity, gpu)
            if figures.gpus is not None:
                busy[worker.name, gpu] = figures.gpus
            if figures.gpu_memory is not None:
                used[worker.name, gpu] = figures.gpu_memory
            if memory := offer.spec_of(gpu).memory:
                capacity[worker.name, gpu] = memory
    labels = "worker gpu"
    yield _Family(
        "gpu_busy_ratio", "How much of the time a GPU has lately been busy.", labels, busy
    )
    yield _Family("gpu_memory_used_bytes", "What is in use of a GPU's memory.", labels, used)
    yield _Family("gpu_memory_capacity_bytes", "A GPU's memory.", labels, capacity)


def _of_sites(queries: Queries) -> Iterator[_Family]:
    live = [state for state in PilotState if not state.over]
    pilots = Counter({(site, state): 0 for site in queries.sites for state in live})
    pilots.update((pilot.site.name, pilot.state) for pilot in queries.pilots.values())
    yield _Family("pilots", "Pilots that are not over.", "site state", pilots)
    ready = {(name,): x.health(queries.now).state == "ready" for name, x in queries.sites.items()}
    yield _Family("site_ready", "1 unless a site is in trouble.", "site", ready)


def _at_risk(queries: Queries) -> _Family:
    jobs = (job for job in queries.jobs.values() if not job.finished)
    samples = {
        ("booking",): sum(x.promise is Promise.AT_RISK for x in queries.bookings.values()),
        ("deadline",): sum(job.progress.promise is Promise.AT_RISK for job in jobs),
    }
    return _Family("promises_at_risk", "Those that may be broken.", "kind", samples)


def _count_each(known: Iterable[str], values: Iterable[str]) -> dict[tuple[str], int]:
    """A count of 0 is a sample too."""
    counts = Counter(values)
    return {(value,): counts[value] for value in known}
