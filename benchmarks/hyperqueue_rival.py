"""HyperQueue with two cores. For each line `PROGRAM COUNT` that it reads, it prints the seconds.

It has a process of its own because its worker is a thread that forks, which costs more in a larger
process. It keeps echo's output in its default way, and no other. Building its job is not timed.
It exits with an error unless every task succeeds.
"""

import os
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


class _StopWaitingError(Exception):
    pass


def status_of(client: Client, job: int) -> dict[str, int]:
    """A job's counts. Only its wait gives them, and that then sleeps for a second."""
    status = {}

    def on_progress(jobs: dict[int, dict[str, int]]) -> None:
        status.update(jobs[job])
        raise _StopWaitingError

    with suppress(_StopWaitingError):
        client.connection.wait_for_jobs([job], on_progress)
    return status


def run(client: Client, folder: str, program: str, count: int) -> float:
    job, streams = Job(default_workdir=folder), {"stderr": None}
    if program != "/bin/echo":
        streams["stdout"] = None
    for index in range(count):
        job.program([program, str(index)], **streams)
    began = time.perf_counter()
    submitted = client.submit(job)
    while not (status := status_of(client, submitted.id))["completed"]:
        time.sleep(max((time.perf_counter() - began) / 200, 0.0005))
    took = time.perf_counter() - began
    if status["finished"] != count:
        raise RuntimeError(f"Only {status['finished']} of {count} runs of {program} succeeded.")
    client.forget(submitted)
    return took


def main() -> None:
    if any(name != "lo" and each.isup for name, each in psutil.net_if_stats().items()):
        sys.exit("HyperQueue would listen on every interface. Run `make bench ARGS=rivals`.")
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Its server prints a banner.
    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(2)) as cluster:
        client = cluster.client()
        for program, count in map(str.split, sys.stdin):
            print(run(client, folder, program, int(count)), file=answers, flush=True)


if __name__ == "__main__":
    main()
