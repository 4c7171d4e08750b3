"""Reading large logs, and cancelling many jobs."""

from collections.abc import Iterator

from benchmarks.harness import Figure, seconds, server
from headway import Client

JOBS = 1000
TASKS = 100_000


def logs() -> Iterator[Figure]:
    with server() as headway:
        headway("submit", "--wait", "--shell", "yes 'step 1000 loss 0.123456' | head -c 100M")
        for name, options in (
            ("--tail 10", ["--tail", 10]),
            ("whole", []),
            ("--label", ["--label"]),
        ):
            taken = seconds(lambda x=options: headway("logs", "last", *x))
            yield Figure(f"logs of 100M, {name}", taken, "s")
        values = ",".join(map(str, range(TASKS // 100)))
        grid = ("--array", "1-100", "--grid", f"x={values}")
        headway("submit", "--wait", *grid, "echo", "{index}", "{x}")
        taken = seconds(lambda: headway("logs", "last", "--label", "--tail", 1))
        yield Figure(f"logs --label --tail 1 of {TASKS:,} tasks", taken, "s")


def cancelling() -> Iterator[Figure]:
    with server() as headway, Client(headway.home) as client:
        for _ in range(JOBS):
            client.submit(["sleep", "600"])
        taken = seconds(lambda: headway("cancel", "1-1000000000"))
        assert len(client.jobs("cancelled")) == JOBS
        yield Figure(f"cancel of {JOBS:,} jobs, by a range of a billion", taken, "s")
