"""HyperQueue with two cores. For each line `PROGRAM COUNT` that it reads, it prints the seconds.

It has a process of its own because its worker is a thread that forks, which costs more in a larger
process. It keeps echo's output in its default way, and no other. Building its job is not timed.
"""

import os
import sys
import tempfile
import time

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def run(client: Client, folder: str, program: str, count: int) -> float:
    job, streams = Job(default_workdir=folder), {"stderr": None}
    streams |= {} if program == "/bin/echo" else {"stdout": None}
    for index in range(count):
        job.program([program, str(index)], **streams)
    began = time.perf_counter()
    submitted = client.submit(job)
    # `wait_for_jobs` looks only once a second. Forgetting a job is refused until it has ended.
    while True:
        try:
            client.forget(submitted)
        except RuntimeError:
            time.sleep(max((time.perf_counter() - began) / 200, 0.0005))
        else:
            return time.perf_counter() - began


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Its server prints a banner.
    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(2)) as cluster:
        client = cluster.client()
        for program, count in map(str.split, sys.stdin):
            print(run(client, folder, program, int(count)), file=answers, flush=True)


if __name__ == "__main__":
    main()
