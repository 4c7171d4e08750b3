"""Slurm's commands against Headway's own and against the test Slurm, and the start of a step."""

import os
import statistics
import subprocess
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import COMMAND, Figure, Server, ratio, seconds, server
from headway import Client
from tests import sites

ELEMENTS = 1000
QUEUED = 20
SCRIPT = "#!/bin/sh\necho $SLURM_ARRAY_TASK_ID\n"


def commands() -> Iterator[Figure]:
    with server("--cpus", 2) as headway:
        run = partial(_run, headway, _front(headway))
        (headway.folder / "job.sh").write_text(SCRIPT)
        yield ratio(
            "sbatch, against headway submit",
            lambda: run("sbatch", "--begin=now+1hour", "job.sh"),
            lambda: run(COMMAND, "submit", "--not-before", "+1h", "sh", "job.sh"),
            rounds=QUEUED,
            at_most=1,
        )
        yield ratio(
            f"squeue of {2 * QUEUED} jobs, against headway jobs",
            lambda: run("squeue"),
            lambda: run(COMMAND, "jobs"),
            rounds=20,
            at_most=1,
        )


def steps() -> Iterator[Figure]:
    with server("--cpus", 2) as headway, Client(headway.home) as client:
        job = client.submit(["sleep", "600"], cwd=headway.folder)

        def step() -> None:
            with job.exec(["echo"], attempt=1) as started:
                next(started.output())

        step()
        times = sorted(seconds(step) * 1000 for _ in range(100))
        detail = f"{times[0]:.0f} to {times[-1]:.0f} ms"
        yield Figure(
            "A step, from its start to its close", statistics.median(times), "ms", 100, detail
        )
        times = [seconds(lambda: headway("exec", job.id, "true")) * 1000 for _ in range(20)]
        yield Figure("headway exec, whole", statistics.median(times), "ms")


def array() -> Iterator[Figure]:
    """Headway has 2 CPUs, and the test Slurm two nodes of 4. Slurm takes minutes."""
    if problem := sites.lacking():
        print(f"Skipped: {problem}.")
        return
    with (
        server("--cpus", 2) as headway,
        sites.running("slurm") as (_, real),
    ):
        (headway.folder / "job.sh").write_text(SCRIPT)

        def run_under(variables: dict[str, str]) -> float:
            line = ("sbatch", "--wait", f"--array=1-{ELEMENTS}", "-o", "%a.out", "job.sh")
            took = seconds(lambda: _run(headway, variables, *line))
            for index in range(1, ELEMENTS + 1):
                output = headway.folder / f"{index}.out"
                assert output.read_text() == f"{index}\n"
                output.unlink()
            return took

        ours = statistics.median(run_under(_front(headway)) for _ in range(3))
        theirs = run_under(real)
        name = f"Rate of an array of {ELEMENTS:,}, against Slurm's"
        detail = f"{ours:.1f} s against {theirs:.0f} s"
        yield Figure(name, theirs / ours, "x", detail=detail, at_least=50)


def _front(headway: Server) -> dict[str, str]:
    env = {"HEADWAY_HOME": str(headway.home), "XDG_DATA_HOME": str(headway.folder)}
    folder = _run(headway, env, COMMAND, "slurm", "path").strip()
    return env | {"PATH": f"{folder}:{os.environ['PATH']}"}


def _run(headway: Server, variables: dict[str, str], *line: str) -> str:
    env = os.environ | variables
    return subprocess.run(
        line, env=env, cwd=headway.folder, capture_output=True, text=True, check=True
    ).stdout
