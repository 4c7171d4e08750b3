"""The longest that a second client waits, while a first makes a request at a stated limit.

`python -m benchmarks.stalls array grid` measures only some of the scenes.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec
import psutil

from benchmarks import results
from benchmarks.harness import Figure, Server, server
from headway.client.transport import Transport
from headway.model import limits
from headway.model.errors import BadInputError, RefusedError
from headway.model.grouping import MAX_TASK_GROUPS
from headway.model.home import Home

MOST_MILLISECONDS = 250
PAUSE_SECONDS = 0.005
MANY_JOBS = 10_000


class Scene:
    """A server, the client whose requests are large, and a second one that keeps asking."""

    def __init__(self, headway: Server) -> None:
        self.headway = headway
        self._first, self._second = (Transport(Home(headway.home)) for _ in range(2))

    def job(self, **fields: object) -> dict[str, object]:
        """A submission. It is held, so that only the request is measured."""
        return {"argv": ["true"], "cwd": str(self.headway.folder), "held": True, **fields}

    def send(self, method: str, path: str, body: object = None, **query: object) -> Any:
        return msgspec.json.decode(self._first.exchange(method, path, body, **query)[1])

    def measure(
        self,
        name: str,
        method: str,
        path: str,
        body: object = None,
        refused: bool = False,
        **query: object,
    ) -> Figure:
        encoded = None if body is None else msgspec.Raw(msgspec.json.encode(body))
        process = psutil.Process(self.send("GET", "/server")["pid"])
        done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(self._longest_wait, process.pid, done)
            began = time.perf_counter()
            try:
                self._first.exchange(method, path, encoded, **query)
                assert not refused, name
            except (BadInputError, RefusedError):
                if not refused:
                    raise
            finally:
                took = time.perf_counter() - began
                done.set()
            wait, busy = waiting.result()
        detail = (
            f"{busy * 1000:.0f} ms of the loop's CPU; the request took {took:.1f} s, "
            f"and left the server at {process.memory_info().rss >> 20} MB"
        )
        return Figure(name, wait * 1000, "ms", MOST_MILLISECONDS, detail)

    def submit(self, name: str, refused: bool = False, **fields: object) -> Figure:
        return self.measure(name, "POST", "/jobs", self.job(**fields), refused)

    def _longest_wait(self, pid: int, done: threading.Event) -> tuple[float, float]:
        """Also the most CPU time that the loop spent during one wait, which noise changes less."""
        wait = busy = 0.0
        while True:
            is_last, began, used = done.is_set(), time.perf_counter(), _loop_seconds(pid)
            self._second.exchange("GET", "/bookings")
            wait = max(wait, time.perf_counter() - began)
            time.sleep(PAUSE_SECONDS)
            busy = max(busy, _loop_seconds(pid) - used)
            if is_last:
                return wait, busy


def _loop_seconds(pid: int) -> float:
    with open(f"/proc/{pid}/task/{pid}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9


def _reads(scene: Scene, job: int, what: str) -> Iterator[Figure]:
    for name, path in (
        ("show", f"/jobs/{job}"),
        ("why", f"/jobs/{job}/why"),
        ("A page of tasks", f"/jobs/{job}/tasks"),
        ("The pages of `tasks`", f"/jobs/{job}/table/breaks"),
        ("logs", f"/jobs/{job}/logs/chunks"),
        ("squeue", "/queue"),
    ):
        yield scene.measure(f"{name}, of {what}", "GET", path)


def _changes(scene: Scene, job: int, what: str) -> Iterator[Figure]:
    path = f"/jobs/{job}"
    yield scene.measure(f"update, of {what}", "PATCH", path, {"memory": 1 << 20})
    yield scene.measure(
        f"cancel every other task, of {what}", "POST", f"{path}/cancel", indexes="1-9999999:2"
    )
    yield scene.measure(f"cancel, of {what}", "POST", f"{path}/cancel")
    yield scene.measure(f"retry, of {what}", "POST", f"{path}/retry", {"cancelled": True})
    scene.send("POST", f"{path}/cancel")
    yield scene.measure(f"rerun, of {what}", "POST", f"{path}/rerun", {"changes": {"held": True}})
    yield scene.measure(f"prune, of {what}", "POST", "/prune", {"older_than": 0})


def array(scene: Scene) -> Iterator[Figure]:
    whole = f"1-{limits.MAX_TASKS}"
    yield scene.submit("An array of 10,000,000", array=whole)
    yield from _reads(scene, 1, "that array")
    yield from _changes(scene, 1, "that array")
    yield scene.submit("The same with {index:stem}", array=whole, stdout="o/{index:stem}")
    id = scene.send("POST", "/jobs", scene.job(array="1-1000000"))["id"]
    scene.send("POST", f"/jobs/{id}/cancel", indexes="1-1000000:2")
    yield scene.measure("squeue, of 1,000,000 in alternate states", "GET", "/queue", ids=id)
    parts = ",".join(str(x * x) for x in range(limits.MAX_ARRAY_PARTS))
    yield scene.submit("An array of 100,000 parts", array=parts)
    yield scene.submit("Ranges that overlap, of 1,000,000", array="1-1000000:2,2-1000000:2")


def pipeline(scene: Scene) -> Iterator[Figure]:
    for first, tasks in ((1, 300_000), (4, 3_000_000)):
        whole = f"1-{tasks}"
        yield scene.submit(f"{tasks:,} with --output", array=whole, outputs=["a/{index}"])
        for name, indexes in (("", whole), (", for half", f"2-{tasks}:2")):
            yield scene.submit(
                f"{tasks:,} with --after-each and --input{name}",
                array=indexes,
                after_each=[first],
                inputs=["a/{index}"],
                outputs=["b/{index}"],
            )
        yield scene.measure(
            "cancel one task of the first", "POST", f"/jobs/{first}/cancel", index=2
        )
        yield scene.measure("cancel the first", "POST", f"/jobs/{first}/cancel")


def grid(scene: Scene) -> Iterator[Figure]:
    axes = {name: [*map(str, range(size))] for name, size in (("a", 1000), ("b", 1000), ("c", 10))}
    argv = ["true", "{a}", "{b}", "{c}"]
    yield scene.submit("A grid of 10,000,000", argv=argv, grid=axes, stdout="{a}_{b}_{c}")
    turned = dict(reversed(axes.items()))
    yield scene.submit("--after-each, with its axes turned", argv=argv, grid=turned, after_each=[1])
    yield scene.measure("cancel one task of the first", "POST", "/jobs/1/cancel", index=2)
    yield scene.measure("cancel a range of it", "POST", "/jobs/1/cancel", indexes="5-5000")
    yield scene.submit("That grid, in 10 groups", argv=argv, grid=axes, per_task={"time": "1{c}m"})
    yield from _changes(scene, 3, "those groups")


def table(scene: Scene) -> Iterator[Figure]:
    rows = [[f"sample{x}", f"reads/{x:012}.fq"] for x in range(limits.MAX_SWEEP_ROWS)]
    sheet: dict[str, Any] = {"argv": ["true", "{file}"], "columns": ["name", "file"]}
    yield scene.submit("2,000,000 rows, of 64M", rows=rows, stdout="{name}.log", **sheet)
    yield scene.submit("--after-each, with them reversed", rows=rows[::-1], after_each=[1], **sheet)
    yield scene.measure("cancel one task of the first", "POST", "/jobs/1/cancel", index=2)
    yield from _reads(scene, 1, "those rows")
    scene.send("POST", "/jobs/2/cancel")
    yield from _changes(scene, 1, "those rows")


def bodies(scene: Scene) -> Iterator[Figure]:
    words = ["a" * 12] * (limits.MAX_REQUEST_BYTES // 16)
    yield scene.submit("A request of 120M, refused", refused=True, argv=words)
    yield scene.submit("A command of 2M", argv=words[: limits.MAX_COMMAND_BYTES // 13])
    yield scene.submit("A script of 4M", script="#!/bin/sh\n".ljust(limits.MAX_SCRIPT_BYTES))
    names = [f"f{x}" for x in range(limits.MAX_DECLARED_FILES)]
    for name in names:
        (scene.headway.folder / name).touch()
    yield scene.submit("10,000 inputs and outputs", inputs=names, outputs=[f"o{x}" for x in names])


def groups(scene: Scene) -> Iterator[Figure]:
    whole = f"1-{MAX_TASK_GROUPS}"
    yield scene.submit("100,000 different needs", array=whole, per_task={"time": "{index}s"})
    yield from _reads(scene, 1, "those needs")
    yield from _changes(scene, 1, "those needs")
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 300 * 86_400))
    promised: dict[str, Any] = {"held": False, "deadline": soon, "argv": ["sleep", "1"]}
    yield scene.submit("A deadline for 1,000,000", array="1-1000000", time=2, grace=1, **promised)
    yield scene.submit(
        "A deadline for 1,000 needs", array="1-1000", per_task={"time": "{index}s"}, **promised
    )
    yield scene.measure("The calendar, with those", "GET", "/plan")


def queue(scene: Scene) -> Iterator[Figure]:
    with ThreadPoolExecutor(32) as pool:  # They share commits.
        receipts = pool.map(partial(scene.send, "POST", "/jobs"), [scene.job()] * MANY_JOBS)
        ids = [receipt["id"] for receipt in receipts]
    yield scene.measure("A dry run, behind 10,000 jobs", "POST", "/dry-run", scene.job())
    yield scene.measure("The same, of a booking", "POST", "/bookings/dry-run", {"duration": 60})
    yield scene.submit("A job after 10,000", after=ids)
    for path in ("/jobs", "/queue", "/metrics", "/plan", "/usage", "/server"):
        yield scene.measure(f"GET {path}, with 10,000 jobs", "GET", path)
    yield scene.measure("wait on 10,000", "POST", "/wait", {"jobs": ids, "timeout": 0})
    yield scene.measure("cancel 10,000", "POST", "/jobs/cancel", {"mine": True})
    yield scene.measure("prune 10,000", "POST", "/prune", {"older_than": 0})


def history(scene: Scene) -> Iterator[Figure]:
    scene.headway("server", "stop")
    results.store_sweep(scene.headway.home / "state.db")
    scene.headway("server", "start")
    yield from _reads(scene, 1, "100,000 results")
    yield scene.measure("A page of `tasks`, of those", "GET", "/jobs/1/table", before=5001)
    yield scene.measure("sacct, of those", "GET", "/queue", ids="1")
    yield scene.measure("usage, with those", "GET", "/usage")
    yield scene.measure("prune, of those", "POST", "/prune", {"older_than": 0})
    scene.headway("submit", "--wait", "--", "head", "-c", "90M", "/dev/zero")
    yield scene.measure("A log of 90M", "GET", "/jobs/2/logs")


SCENES: dict[str, Callable[[Scene], Iterator[Figure]]] = {
    scene.__name__: scene
    for scene in (array, pipeline, grid, table, bodies, groups, queue, history)
}


def longest_waits(*names: str) -> Iterator[Figure]:
    for name in names or SCENES:
        with server("--cpus", os.cpu_count()) as headway:
            yield from SCENES[name](Scene(headway))


if __name__ == "__main__":
    for figure in longest_waits(*sys.argv[1:]):
        print(figure, flush=True)
