"""Many machines: real worker processes and a real Dask scheduler, with TLS, on loopback."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

import headway as api
from benchmarks.harness import COMMAND, Figure, Server, ratio, seconds, server
from benchmarks.one_machine import TASKS, sweep_against_xargs

CROWD = 200

# Each is a whole worker. Forking them from one process spares 200 imports of Dask.
FORK_WORKERS = """
import gc, os, sys
from headway.engines.dask import hooks, worker
gc.freeze()
for number in range(int(sys.argv[2])):
    if not os.fork():
        os._exit(worker.main(sys.argv[1], sys.argv[3] % number))
for _ in range(int(sys.argv[2])):
    os.wait()
"""


@contextmanager
def cluster(
    workers: int, *options: str, config: str = ""
) -> Iterator[tuple[Server, Callable[..., None]]]:
    """A server, its workers, and a function that starts a process which `cluster stop` ends."""
    with server("--no-worker", config=config) as headway:
        headway("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
        headway("cluster", "ticket", "ticket")
        processes: list[subprocess.Popen[bytes]] = []

        def start(*command: str) -> None:
            env = os.environ | {"TMPDIR": str(headway.folder)}
            quiet = subprocess.DEVNULL
            processes.append(subprocess.Popen(command, cwd=headway.folder, env=env, stderr=quiet))

        for name in "abcd"[:workers]:
            start(
                COMMAND,
                "worker",
                "start",
                "--join",
                "ticket",
                "--cpus",
                "1",
                "--name",
                name,
                *options,
            )
        try:
            headway("worker", "wait", "--count", workers, "--timeout", "1m")
            yield headway, start
        finally:
            headway("cluster", "stop", "--force")
            for process in processes:
                process.terminate()
                process.wait()


def throughput() -> Iterator[Figure]:
    from distributed import Client, LocalCluster, Security

    with cluster(2) as (headway, _):
        name = "5,000 x /bin/true on two workers, against xargs -P2"
        yield sweep_against_xargs(headway, name, "/bin/true", 2)

        def ours() -> None:
            headway("submit", "--wait", "--array", f"1-{TASKS}", "--", "/bin/true", "{index}")

        shape = {"n_workers": 2, "threads_per_worker": 1, "security": Security.temporary()}
        private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        with LocalCluster(**shape, **private) as dask, Client(dask) as client:

            def mapped() -> None:
                commands = [["/bin/true", str(index)] for index in range(TASKS)]
                client.gather(client.map(subprocess.call, commands, pure=False))

            yield ratio("... against Dask's client.map, with TLS too", ours, mapped, 5, at_most=1)


def crowd() -> Iterator[Figure]:
    with cluster(0) as (headway, start), api.Client(headway.home) as client:
        start(
            sys.executable, "-c", FORK_WORKERS, "ticket", str(CROWD), '{"name": "w%d", "cpus": 1}'
        )
        yield Figure(
            f"{CROWD} workers join in", seconds(lambda: client.workers.wait(CROWD, 300)), "s"
        )

        began = time.perf_counter()
        job = client.submit(["sleep", "1"], array=range(10 * CROWD), cwd=headway.folder)
        job.wait()
        took, tasks = time.perf_counter() - began, job.tasks("succeeded")
        detail = f"{len(tasks):,} succeeded, on {len({task.worker for task in tasks})} workers"
        yield Figure("... and run 2,000 tasks of 1 s in", took, "s", detail=detail)
        yield Figure("... of which did not succeed", 10 * CROWD - len(tasks), "tasks", 0)


def recovery() -> Iterator[Figure]:
    """A worker that is only killed starts again, so a dead one goes with all its processes.

    Its tasks are waited for during `patience.MIN_SECONDS`, in case it does start again.
    """
    for fate, number, most in (("dead", signal.SIGKILL, 17), ("frozen", signal.SIGSTOP, 90)):
        with cluster(2) as (headway, _), api.Client(headway.home) as client:
            worker = psutil.Process(client.workers.list().workers[0].pid)
            job = client.submit(["sleep", "0.1"], array=range(40), cwd=headway.folder)
            while job.show().counts["succeeded"] < 16:
                time.sleep(0.01)
            guard = psutil.Process(worker.ppid())
            machine = [guard, *guard.children(recursive=True)]
            _signal_all(machine, number)
            struck = time.time()
            job.wait()
            if number == signal.SIGSTOP:
                _signal_all(machine, signal.SIGCONT)
            moved = [task.started.timestamp() - struck for task in job.tasks() if task.attempts > 1]
            detail = f"{len(moved)} tasks; the first started after {min(moved):.1f} s"
            yield Figure(
                f"A {fate} worker's tasks have all restarted after", max(moved), "s", most, detail
            )


def _signal_all(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
