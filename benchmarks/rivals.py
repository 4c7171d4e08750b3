"""Headway beside xargs, GNU parallel, Dask and HyperQueue, each with two slots.

HyperQueue listens on every interface, so all of them run in a network namespace with only loopback.
"""

import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import headway as api
from benchmarks.harness import Figure, seconds, server

ROUNDS, ROUNDS_OF_ONE = 3, 21
PAUSE_SECONDS = 0.1
"""Before each run. HyperQueue takes 60 ms longer for a job that closely follows another."""
WORKLOADS = {
    "1,000 x /bin/true": ("/bin/true", 1000),
    "1,000 x /bin/echo": ("/bin/echo", 1000),
    "One /bin/true": ("/bin/true", 1),
}

Runner = Callable[[str, int], float]
"""Runs a program so many times, each with its number, and says how long that took.

It raises unless every run has succeeded.
"""


def compare() -> Iterator[Figure]:
    apart = ["unshare", "--net"]
    if os.geteuid() != 0:
        apart.append("--map-root-user")
    has_tools = shutil.which("ip") and shutil.which("unshare")
    if not has_tools or subprocess.run([*apart, "true"], capture_output=True).returncode:
        print("Skipped: a network namespace needs `ip`, `unshare`, and the right to make one.")
        return
    line = 'ip link set lo up && exec "$0" -m benchmarks.rivals'
    said = subprocess.check_output([*apart, "sh", "-c", line, sys.executable], text=True)
    *notes, results = said.splitlines()
    for note in notes:
        print(note)
    for workload, times in json.loads(results).items():
        ours = times.pop("Headway")
        for name, theirs in times.items():
            ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
            detail = f"{statistics.median(ours):.4f} s against {statistics.median(theirs):.4f} s"
            detail += f"; ratios {ratios[0]:.2f} to {ratios[-1]:.2f}"
            yield Figure(
                f"{workload}, against {name}", statistics.median(ratios), "x", None, detail
            )


def _headway(stack: ExitStack) -> Runner:
    headway = stack.enter_context(server("--cpus", 2))
    client = stack.enter_context(api.Client(headway.home))

    def run(program: str, count: int) -> None:
        if count == 1:
            job = client.submit([program, "0"], cwd=headway.folder)
        else:
            job = client.submit([program, "{index}"], array=range(count), cwd=headway.folder)
        assert job.wait().state == "succeeded"

    return lambda *work: seconds(lambda: run(*work))


def _piped(command: str) -> Runner:
    def run(program: str, count: int) -> None:
        subprocess.run(f"seq {count} | {command} {program} > /dev/null", shell=True, check=True)

    return lambda *work: seconds(lambda: run(*work))


def _dask(stack: ExitStack) -> Runner:
    from distributed import Client, LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    cluster = stack.enter_context(LocalCluster(n_workers=2, threads_per_worker=1, **private))
    client = stack.enter_context(Client(cluster))

    def run(program: str, count: int) -> None:
        commands = [[program, str(index)] for index in range(count)]
        client.gather(client.map(subprocess.check_output, commands, pure=False))

    return lambda *work: seconds(lambda: run(*work))


def _hyperqueue(stack: ExitStack) -> Runner:
    command = [sys.executable, "-m", "benchmarks.hyperqueue_rival"]
    env = os.environ | {"RUST_LOG": "error", "RUST_BACKTRACE": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, env=env, **pipes))

    def run(program: str, count: int) -> float:
        print(program, count, file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise RuntimeError("HyperQueue's run has failed. Its error is above.")
        return float(answer)

    return run


def _measure() -> dict[str, dict[str, list[float]]]:
    with ExitStack() as stack:
        runners = {
            "Headway": _headway(stack),
            "xargs": _piped("xargs -P2 -n1"),
            "Dask": _dask(stack),
        }
        if shutil.which("parallel"):
            runners["GNU parallel"] = _piped("parallel --will-cite -j2")
        else:
            print("Skipped: GNU parallel is not installed.")
        if importlib.util.find_spec("hyperqueue"):
            runners["HyperQueue"] = _hyperqueue(stack)
        else:
            print("Skipped: HyperQueue is not installed.")
        for run in runners.values():
            run("/bin/true", 10)
        results: dict[str, dict[str, list[float]]] = {}
        for workload, work in WORKLOADS.items():
            for _ in range(ROUNDS if work[1] > 1 else ROUNDS_OF_ONE):
                for name, run in runners.items():
                    time.sleep(PAUSE_SECONDS)
                    results.setdefault(workload, {}).setdefault(name, []).append(run(*work))
        return results


if __name__ == "__main__":
    print(json.dumps(_measure()))
