"""The server's CPU time for some work, and for ten times as much. It should grow no faster.

`python -m benchmarks.costs licence 200` measures one of this file's shapes at one size.
"""

import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import psutil

import headway as api
from benchmarks.harness import Figure, server

MOST_GROWTH = 12
SIZES = (200, 2000)
LARGE_SIZES = (2000, 20_000)

Work = Callable[[api.Client, int], object]
"""Submits work of some size, and returns once all that is to be counted has been done."""


def server_seconds(work: Work, size: int, *options: object, config: str = "") -> float:
    """The CPU time that a new server and its forks spend on some work. Its start is left out."""
    with server(*options, config=config) as headway, api.Client(headway.home) as client:
        process = psutil.Process(headway.json("server", "status")["pid"])
        client.submit(["true"], cwd=headway.folder).wait()  # The first job loads modules.
        before = sum(process.cpu_times()[:4])
        work(client, size)
        return float(sum(process.cpu_times()[:4]) - before)


def growth(
    name: str, work: Work, *options: object, sizes: Sequence[int] = SIZES, config: str = ""
) -> Iterator[Figure]:
    """A figure for each step from one size to the next, which must be ten times as large.

    A short run is at the mercy of the machine's noise, so there are two on each side of the long.
    """
    for few, many in pairwise(sizes):
        turns = (few, few, many, few, few)
        seconds = [server_seconds(work, size, *options, config=config) for size in turns]
        large = seconds.pop(turns.index(many))
        small = statistics.mean(seconds)
        detail = f"{large:.2f} s against {small:.2f} s"
        yield Figure(f"{name}: {many:,} against {few:,}", large / small, "x", MOST_GROWTH, detail)


def _one_at_a_time(**needs: object) -> Work:
    """All are submitted while a first job holds what each of them needs."""

    def work(client: api.Client, size: int) -> None:
        terms = {"cwd": os.sep, **needs}
        holder = client.submit(["sleep", "1d"], **terms)
        jobs = [client.submit(["true"], **terms) for _ in range(size)]
        holder.cancel()
        jobs[-1].wait()
        assert all(job.wait().state == "succeeded" for job in jobs[:: size // 20])

    return work


WAITING = {
    "licence": _one_at_a_time(resource={"licence": 1}),
    "GPU": _one_at_a_time(gpus=1, time="1h"),
}
WORKER = ("--cpus", 4, "--gpus", 1, "--resource", "licence=1")


def waiting_jobs(sizes: Sequence[int] = SIZES) -> Iterator[Figure]:
    for name, work in WAITING.items():
        yield from growth(f"Jobs that wait for one {name}", work, *WORKER, sizes=sizes)


if __name__ == "__main__":
    shape, size = sys.argv[1], int(sys.argv[2])
    print(f"{server_seconds(WAITING[shape], size, *WORKER):.2f} s")
