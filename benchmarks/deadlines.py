"""The server's CPU time for many separate jobs with deadlines, and for ten times as many.

`python -m benchmarks.deadlines Running GPU 600` measures one phase of one shape at one size.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import headway as api
from benchmarks.costs import WORKER, growth, server_seconds
from benchmarks.harness import Figure

SIZES = ((60, 600), (2000, 20_000))
SHAPES: dict[str, dict[str, Any]] = {"CPUs": {"cpus": 4}, "GPU": {"gpus": 1}}
"""What the job that keeps all the others waiting holds."""


def _submit(shape: str, client: api.Client, size: int) -> list[api.Job]:
    """The holder, and then jobs whose sizes and lengths differ, so that their plan has gaps."""
    terms = {"cwd": os.sep, **SHAPES[shape]}
    jobs = [client.submit(["sleep", "1d"], time="1h", preempt="never", **terms)]
    for number in range(size):
        terms |= {"cpus": 1 + number % 3, "time": f"{1 + number % 7}m", "deadline": "+100d"}
        jobs.append(client.submit(["true"], **terms))
    return jobs


def _submit_and_run(shape: str, client: api.Client, size: int) -> None:
    holder, *jobs = _submit(shape, client, size)
    holder.cancel()
    jobs[-1].wait()
    assert all(job.wait().state == "succeeded" for job in jobs[:: size // 20])


PHASES = {"Accepting": _submit, "Running": _submit_and_run}


def costs() -> Iterator[Figure]:
    for shape in SHAPES:
        for phase, work in PHASES.items():
            for sizes in SIZES:
                name = f"{phase} deadlines, {shape}"
                yield from growth(name, partial(work, shape), *WORKER, sizes=sizes)


if __name__ == "__main__":
    phase, shape, size = sys.argv[1:]
    print(f"{server_seconds(partial(PHASES[phase], shape), int(size), *WORKER):.2f} s")
