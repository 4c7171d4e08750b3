"""`Executor.map` beside submitit's local executor and Dask, on the same two CPUs.

Each time runs from the first submission to the last result. Headway's server and Dask's cluster
are up before it begins. Headway and submitit start a Python for each task, and Dask does not.
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from random import randbytes
from typing import Any

import headway as api
from benchmarks.harness import Figure, seconds, server

ROUNDS = 3
CPUS = 2

Map = Callable[[Callable[[Any], Any], list[Any]], list[Any]]


def compare() -> Iterator[Figure]:
    workloads: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
        "One call": (lambda x: x * x, [3]),
        "Map of 20 calls": (lambda x: x * x, list(range(20))),
        "Map of 4 calls, 32M each way": (
            lambda x: x[::-1],
            [randbytes(32 << 20) for _ in range(4)],
        ),
    }
    with ExitStack() as stack:
        maps = {"Headway": _headway(stack), "submitit": _submitit(stack), "Dask": _dask(stack)}
        for run in maps.values():
            _timed(run, abs, [-1])
        for workload, (function, items) in workloads.items():
            times: dict[str, list[float]] = {name: [] for name in maps}
            for _ in range(ROUNDS):
                for name, run in maps.items():
                    times[name].append(_timed(run, function, items))
            ours = times.pop("Headway")
            for name, theirs in times.items():
                ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
                detail = (
                    f"{statistics.median(ours):.3f} s against {statistics.median(theirs):.3f} s"
                )
                detail += f"; ratios {ratios[0]:.2f} to {ratios[-1]:.2f}"
                at_most = 1 if name == "submitit" else None
                median = statistics.median(ratios)
                yield Figure(f"{workload}, against {name}", median, "x", at_most, detail)


def _timed(run: Map, function: Callable[[Any], Any], items: list[Any]) -> float:
    results: list[Any] = []
    took = seconds(lambda: results.extend(run(function, items)))
    assert results == [function(item) for item in items]
    return took


def _headway(stack: ExitStack) -> Map:
    headway = stack.enter_context(server("--cpus", CPUS))
    executor = stack.enter_context(api.Executor(home=headway.home, cwd=headway.folder))
    return lambda function, items: list(executor.map(function, items))


def _submitit(stack: ExitStack) -> Map:
    """Its local executor has no queue, and starts every task at once."""
    import submitit

    executor = submitit.LocalExecutor(stack.enter_context(tempfile.TemporaryDirectory()))
    executor.update_parameters(timeout_min=10)

    def run(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        jobs = executor.map_array(function, items)
        # `result` alone looks only once a second, which would count against submitit.
        for job in jobs:
            while not job.done():
                time.sleep(0.005)
        return [job.result() for job in jobs]

    return run


def _dask(stack: ExitStack) -> Map:
    from distributed import Client, LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    cluster = stack.enter_context(LocalCluster(n_workers=CPUS, threads_per_worker=1, **private))
    client = stack.enter_context(Client(cluster))
    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", "Sending large graph")
    return lambda function, items: client.gather(client.map(function, items, pure=False))
