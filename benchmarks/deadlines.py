"""The server's CPU time for many separate jobs with deadlines, and for ten times as many.

`python -m benchmarks.deadlines 'one GPU' 2000 20000` measures one shape at any sizes.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import headway as api
from benchmarks.costs import WORKER, growth
from benchmarks.harness import Figure

SIZES = (60, 600)
HOUR = 3600
FAR = 100 * 24 * HOUR

Terms = dict[str, Any]


class Shape(NamedTuple):
    holder: Terms
    """The job that fills the worker while the deadlines are submitted."""
    job: Callable[[int], Terms]
    """The terms of each job, by how many are yet to come."""
    seconds_left: Callable[[int], float] = lambda _: FAR


def _unlike(left: int) -> Terms:
    """Sizes and lengths differ, so that the plan has gaps."""
    return {"cpus": 1 + left % 3, "time": f"{1 + left % 7}m"}


_FOR_AN_HOUR = {"time": "1h", "preempt": "never"}

SHAPES = {
    "CPUs": Shape({"cpus": 4, **_FOR_AN_HOUR}, _unlike),
    "one GPU": Shape({"gpus": 1, **_FOR_AN_HOUR}, lambda left: {"gpus": 1, **_unlike(left)}),
    "ever nearer": Shape(
        {"gpus": 1, **_FOR_AN_HOUR},
        lambda _: {"gpus": 1, "time": "2m", "grace": "0s"},
        lambda left: 1.1 * HOUR + 180 * left,
    ),
    "work without a limit": Shape({"array": "1-4"}, lambda _: {"time": "10m"}),
}


def _submit_and_run(shape: Shape, client: api.Client, size: int) -> None:
    submit, began = partial(client.submit, cwd=os.sep), time.time()
    holder = submit(["sleep", "1d"], **shape.holder)
    jobs = []
    for left in reversed(range(size)):
        deadline = datetime.fromtimestamp(began + shape.seconds_left(left), UTC)
        jobs.append(submit(["true"], deadline=deadline, **shape.job(left)))
    holder.cancel()
    assert all(job.wait().state == "succeeded" for job in (*jobs[:: size // 20], jobs[-1]))


def measure(name: str, sizes: Sequence[int]) -> Iterator[Figure]:
    work = partial(_submit_and_run, SHAPES[name])
    return growth(f"Deadlines, {name}", work, *WORKER, sizes=sizes)


def costs(sizes: Sequence[int] = SIZES) -> Iterator[Figure]:
    for name in SHAPES:
        yield from measure(name, sizes)


if __name__ == "__main__":
    for figure in measure(sys.argv[1], [*map(int, sys.argv[2:])]):
        print(figure)
