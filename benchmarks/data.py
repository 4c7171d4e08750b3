"""Moving files and stealing work: real worker processes, with TLS, on loopback."""

import heapq
import os
import random
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

import headway as api
from benchmarks.cluster import cluster
from benchmarks.harness import Figure, Server

MB = 1_000_000
SLOTS = 4
ROUNDS = 5


def transfers() -> Iterator[Figure]:
    with (
        cluster(2, "--no-shared-fs", "--cache-size", "1500M") as (headway, _),
        api.Client(headway.home) as client,
    ):
        options = {"sandbox": True, "cwd": headway.folder}
        seconds: dict[str, list[tuple[float, float]]] = {"a": [], "b": []}
        with _growth(headway) as growth:
            for _ in range(3):
                _noise(headway.folder / "large", 1000 * MB)
                for worker, times in seconds.items():
                    times.append(_fetch(client, headway, worker))
        for source, times in zip(("the submitter", "a peer"), seconds.values(), strict=True):
            moving, in_all = (sorted(1000 / x for x in each) for each in zip(*times, strict=True))
            detail = f"{moving[0]:.0f} to {moving[-1]:.0f}"
            yield Figure(f"1 GB from {source}", moving[1], "MB/s", detail=detail, at_least=250)
            yield Figure("... from submit to start, with the copy for the task", in_all[1], "MB/s")
        yield Figure(
            "... while no process grows by more than", max(growth.values()) / MB, "MB", 100
        )

        _noise(headway.folder / "shared", 200 * MB)
        before = {x.name: x.bytes_fetched for x in client.workers.list().workers}
        began = time.perf_counter()
        job = client.submit(["test", "-s", "shared"], array=range(200), input="shared", **options)
        job.wait()
        detail = f"{len(job.tasks('succeeded'))} succeeded in {time.perf_counter() - began:.1f} s"
        most = max(x.bytes_fetched - before[x.name] for x in client.workers.list().workers)
        yield Figure(
            "200 tasks move their 200 MB input to a worker", most / (200 * MB), "x", 1, detail
        )


def stealing() -> Iterator[Figure]:
    chance = random.Random(1)
    # Pareto with a shape of 1.3: a mean of about 0.1 s, and a few tasks of seconds.
    tail = [round(min(0.03 * chance.paretovariate(1.3), 3), 3) for _ in range(300)]
    sweeps = {"A heavy tail": (tail, None), "A worker joins late": ([0.1] * 120, 2.5)}
    for title, (lengths, joins_at) in sweeps.items():
        for allowed in (True, False):
            config = f"stealing = {str(allowed).lower()}"
            with cluster(SLOTS, config=config) as (headway, _), api.Client(headway.home) as client:
                ratios = sorted(
                    _sweep(client, headway, lengths, joins_at, x) for x in range(ROUNDS)
                )
            name = f"{title}, against a central queue" if allowed else "... without stealing"
            detail = f"ratios {ratios[0]:.2f} to {ratios[-1]:.2f}"
            yield Figure(name, statistics.median(ratios), "x", 1.1 if allowed else None, detail)


def _fetch(client: api.Client, headway: Server, worker: str) -> tuple[float, float]:
    """From the cache's draft appearing until it is checked and gone; and the whole of staging."""
    (workdir,) = headway.folder.glob(f"headway-*-{worker}")
    job = client.submit(
        ["test", "-s", "large"], input="large", sandbox=True, on=worker, cwd=headway.folder
    )
    edges = []
    for there in (True, False):
        deadline = time.monotonic() + 120
        while any(workdir.glob("cache/draft*")) != there:
            assert time.monotonic() < deadline, "the file did not pass through the cache"
            time.sleep(0.01)
        edges.append(time.perf_counter())
    job.wait()
    (task,) = job.tasks("succeeded")
    return edges[1] - edges[0], (task.started - job.show().submitted).total_seconds()


def _sweep(
    client: api.Client, headway: Server, lengths: list[float], joins_at: float | None, seed: int
) -> float:
    """A late worker is drained until its time, so that the moment of its coming is known."""
    lengths, free = random.Random(seed).sample(lengths, len(lengths)), [0.0] * SLOTS
    if joins_at:
        client.workers.drain("d")
    job = client.submit(["sleep", "{line}"], each_line=lengths, cwd=headway.folder)
    began = job.show().submitted.timestamp()
    if joins_at:
        time.sleep(began + joins_at - time.time())
        free[-1] = time.time() - began
        client.workers.resume("d")
    job.wait()
    for length in lengths:
        heapq.heapreplace(free, free[0] + length)
    return (max(task.ended.timestamp() for task in job.tasks()) - began) / max(free)


def _noise(path: Path, size: int) -> None:
    with path.open("wb") as file:
        for _ in range(size // MB):
            file.write(os.urandom(MB))
        os.fsync(file.fileno())


@contextmanager
def _growth(headway: Server) -> Iterator[dict[int, int]]:
    """Of the server, the Dask scheduler and each worker, over what each held when it was new."""
    status = headway.json("server", "status")
    pids = [status["pid"], status["cluster"]["pid"], *(x["pid"] for x in status["workers"])]
    base = {pid: psutil.Process(pid).memory_info().rss for pid in pids}
    growth, over = dict.fromkeys(pids, 0), threading.Event()

    def watch() -> None:
        while not over.wait(0.05):
            for pid in pids:
                growth[pid] = max(growth[pid], psutil.Process(pid).memory_info().rss - base[pid])

    (thread := threading.Thread(target=watch)).start()
    try:
        yield growth
    finally:
        over.set()
        thread.join()
