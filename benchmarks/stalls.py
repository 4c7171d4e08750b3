"""The longest that a second client waits, while a first makes a request at a stated limit.

The second client is a process of its own. It takes turns to read and to change a job, so half its
requests need a commit. `python -m benchmarks.stalls array grid` measures only some of the scenes.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec
import psutil

from benchmarks import results
from benchmarks.harness import Figure, Server, server
from headway.client.transport import Transport, Upload
from headway.model import limits
from headway.model.errors import BadInputError, RefusedError
from headway.model.grouping import MAX_TASK_GROUPS
from headway.model.home import Home

MOST_MILLISECONDS = 250
PAUSE_SECONDS = 0.005
MANY_JOBS = 100_000


class Scene:
    """A server, and the client whose requests are large."""

    def __init__(self, headway: Server) -> None:
        self.headway = headway
        self._transport = Transport(Home(headway.home))
        self._second_clients_job = 0
        self.last = 0
        """The job that `submit` made last."""

    def job(self, **fields: object) -> dict[str, object]:
        """A submission. It is held, so that only the request is measured."""
        return {"argv": ["true"], "cwd": str(self.headway.folder), "held": True, **fields}

    def batch(self, **fields: object) -> dict[str, object]:
        return {"jobs": [{"job": self.job(**fields)}] * limits.MAX_BATCH_JOBS}

    def submit_many(self, jobs: int, **fields: object) -> list[int]:
        batches = [self.batch(**fields)] * (jobs // limits.MAX_BATCH_JOBS)
        answers = (self.send("POST", "/jobs/batch", batch) for batch in batches)
        return [each["receipt"]["id"] for answer in answers for each in answer]

    def send(self, method: str, path: str, body: object = None, **query: object) -> Any:
        return msgspec.json.decode(self._transport.exchange(method, path, body, **query)[1])

    def _exchange(self, method: str, path: str, body: object, query: dict[str, object]) -> None:
        """The web page's own routes are outside the API, and are asked at the page's address."""
        if not path.startswith("/page/"):
            self._transport.exchange(method, path, body, **query)
            return
        page = urlsplit(self.send("POST", "/server/page", {"port": 0})["url"])
        headers = {"Authorization": f"Bearer {page.query.removeprefix('token=')}"}
        with closing(HTTPConnection(page.netloc)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}", headers=headers)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == HTTPStatus.OK, answer

    def submit(self, name: str, refused: bool = False, **fields: object) -> Figure:
        figure = self.measure(name, "POST", "/jobs", self.job(**fields), refused)
        self.last = self.send("GET", "/jobs", ids="last")[0]["id"]
        return figure

    def cancel(self, name: str, job: int, last: int) -> Figure:
        """It is measured until the `last` of the jobs that wait for this one has been skipped."""
        return self.measure(name, "POST", f"/jobs/{job}/cancel", until_ended=last)

    def measure(
        self,
        name: str,
        method: str,
        path: str,
        body: object = None,
        refused: bool = False,
        until_ended: int | None = None,
        **query: object,
    ) -> Figure:
        if not self._second_clients_job:
            self._second_clients_job = self.send("POST", "/jobs", self.job(name="second"))["id"]
        process = psutil.Process(self.send("GET", "/server")["pid"])
        ours, theirs = multiprocessing.Pipe()
        arguments = (self.headway.home, self._second_clients_job, process.pid, theirs)
        second = multiprocessing.get_context("fork").Process(target=_keep_asking, args=arguments)
        second.start()
        theirs.close()
        ours.recv()
        began = time.perf_counter()
        try:
            self._exchange(method, path, body, query)
            assert not refused, name
            if until_ended:
                self.send("POST", "/wait", {"jobs": [until_ended]})
        except (BadInputError, RefusedError):
            if not refused:
                raise
        finally:
            took = time.perf_counter() - began
            ours.send(None)
            wait, fork_bytes = ours.recv()
            second.join()
        detail = (
            f"it took {took:.1f} s, and left the server at {process.memory_info().rss >> 20} MB"
        )
        if fork_bytes:
            detail += f"; a fork had {fork_bytes >> 20} MB"
        return Figure(name, wait * 1000, "ms", MOST_MILLISECONDS, detail)


def _keep_asking(home: Path, job: int, server: int, first: Connection) -> None:
    """Until `first` says stop. It is then sent the longest wait, and the largest fork's size."""
    transport, earlier = Transport(Home(home)), _children(server)
    transport.exchange("GET", "/bookings")
    first.send(None)
    wait, fork_bytes, is_last = 0.0, 0, False
    for turn in count(1):
        began = time.perf_counter()
        if turn % 2:
            transport.exchange("PATCH", f"/jobs/{job}", {"priority": turn})
        else:
            transport.exchange("GET", "/bookings")
        wait = max(wait, time.perf_counter() - began)
        for fork in _children(server) - earlier:
            with suppress(psutil.Error):  # This counts what it shares with the server too.
                fork_bytes = max(fork_bytes, psutil.Process(fork).memory_info().rss)
        if is_last:
            break
        is_last = first.poll(PAUSE_SECONDS)
    first.send((wait, fork_bytes))


def _children(pid: int) -> set[int]:
    return {*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())}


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
    yield from _reads(scene, scene.last, "that array")
    yield from _changes(scene, scene.last, "that array")
    yield scene.submit("The same with {index:stem}", array=whole, stdout="o/{index:stem}")
    id = scene.send("POST", "/jobs", scene.job(array="1-1000000"))["id"]
    scene.send("POST", f"/jobs/{id}/cancel", indexes="1-1000000:2")
    yield scene.measure("squeue, of 1,000,000 in alternate states", "GET", "/queue", ids=id)
    parts = ",".join(str(x * x) for x in range(limits.MAX_ARRAY_PARTS))
    yield scene.submit("An array of 100,000 parts", array=parts)
    yield scene.submit("Ranges that overlap, of 1,000,000", array="1-1000000:2,2-1000000:2")


def pipeline(scene: Scene) -> Iterator[Figure]:
    yield scene.submit("3,000,000 with --output", array="1-3000000", outputs=["a/{index}"])
    first = scene.last
    for name, indexes in (("", "1-3000000"), (", for half", "2-3000000:2")):
        yield scene.submit(
            f"3,000,000 with --after-each and --input{name}",
            array=indexes,
            after_each=[first],
            inputs=["a/{index}"],
            outputs=["b/{index}"],
        )
    project = scene.headway.folder / "project"
    project.mkdir()
    yield scene.submit(
        "The same in a folder", cwd=str(project), array="1-3000000", outputs=["{index}"]
    )
    yield scene.submit("--snapshot after that", cwd=str(project), snapshot={}, after=[scene.last])
    yield scene.measure("cancel one task of the first", "POST", f"/jobs/{first}/cancel", index=2)
    yield scene.measure("cancel the first", "POST", f"/jobs/{first}/cancel")


def grid(scene: Scene) -> Iterator[Figure]:
    axes = {name: [*map(str, range(size))] for name, size in (("a", 1000), ("b", 1000), ("c", 10))}
    argv = ["true", "{a}", "{b}", "{c}"]
    yield scene.submit("A grid of 10,000,000", argv=argv, grid=axes, stdout="{a}_{b}_{c}")
    first, turned = scene.last, dict(reversed(axes.items()))
    yield scene.submit(
        "--after-each, with its axes turned", argv=argv, grid=turned, after_each=[first]
    )
    yield scene.measure("cancel one task of the first", "POST", f"/jobs/{first}/cancel", index=2)
    yield scene.measure("cancel a range of it", "POST", f"/jobs/{first}/cancel", indexes="5-5000")
    yield scene.submit("That grid, in 10 groups", argv=argv, grid=axes, per_task={"time": "1{c}m"})
    yield from _changes(scene, scene.last, "those groups")


def table(scene: Scene) -> Iterator[Figure]:
    rows = [[f"sample{x}", f"reads/{x:012}.fq"] for x in range(limits.MAX_SWEEP_ROWS)]
    sheet: dict[str, Any] = {"argv": ["true", "{file}"], "columns": ["name", "file"]}
    forwards, backwards = (msgspec.Raw(msgspec.json.encode(x)) for x in (rows, rows[::-1]))
    del rows
    yield scene.submit("2,000,000 rows, of 64M", rows=forwards, stdout="{name}.log", **sheet)
    first = scene.last
    yield scene.submit(
        "--after-each, with them reversed", rows=backwards, after_each=[first], **sheet
    )
    yield scene.measure("cancel one task of the first", "POST", f"/jobs/{first}/cancel", index=2)
    yield from _reads(scene, first, "those rows")
    scene.send("POST", f"/jobs/{scene.last}/cancel")
    yield from _changes(scene, first, "those rows")


def wide(scene: Scene) -> Iterator[Figure]:
    rows = [[f"sample{x}", "a" * (limits.MAX_SWEEP_FILE_BYTES // 256)] for x in range(255)]
    sheet: dict[str, Any] = {"argv": ["true", "{name}"], "columns": ["name", "notes"]}
    yield scene.submit("255 rows, of 64M", rows=rows, **sheet)
    first = scene.last
    yield scene.measure("A dry run of them", "POST", "/dry-run", scene.job(rows=rows, **sheet))
    yield scene.submit("--after-each, reversed", rows=rows[::-1], after_each=[first], **sheet)
    scene.send("POST", f"/jobs/{scene.last}/cancel")
    yield from _reads(scene, first, "those rows")
    yield scene.measure("resume, of those rows", "POST", f"/jobs/{first}/resume")
    yield scene.measure("While they run", "POST", "/wait", {"jobs": [first], "timeout": 10})
    yield scene.measure(
        "rerun, of those rows", "POST", f"/jobs/{first}/rerun", {"changes": {"held": True}}
    )
    yield scene.measure("prune, of those rows", "POST", "/prune", {"older_than": 0})


def bodies(scene: Scene) -> Iterator[Figure]:
    words = ["a" * 12] * (limits.MAX_REQUEST_BYTES // 16)
    yield scene.submit("A request of 120M, refused", refused=True, argv=words)
    yield scene.submit("A command of 2M", argv=words[: limits.MAX_COMMAND_BYTES // 13])
    yield scene.submit("A script of 4M", script="#!/bin/sh\n".ljust(limits.MAX_SCRIPT_BYTES))
    names = [f"f{x}" for x in range(limits.MAX_DECLARED_FILES)]
    for name in names:
        (scene.headway.folder / name).touch()
    yield scene.submit("10,000 inputs and outputs", inputs=names, outputs=[f"o{x}" for x in names])
    workers = [f"node{x}" for x in range(limits.MAX_NODES)]
    yield scene.submit("100,000 names in --prefer", prefer=workers)
    yield scene.measure(
        "A batch of 1,000", "POST", "/jobs/batch", scene.batch(env={"A": "a" * 3500})
    )


def payload(scene: Scene) -> Iterator[Figure]:
    id = os.urandom(16).hex()
    with open(scene.headway.folder / "payload", "w+b") as file:
        file.truncate(limits.MAX_PAYLOAD_BYTES)
        yield scene.measure("A payload of 8G", "PUT", f"/payloads/{id}", Upload(file))
    scene.send("POST", f"/jobs/{scene.send('POST', '/jobs', scene.job(payload=id))['id']}/cancel")
    yield scene.measure("prune, of that payload", "POST", "/prune", {"older_than": 0})


def groups(scene: Scene) -> Iterator[Figure]:
    whole = f"1-{MAX_TASK_GROUPS}"
    yield scene.submit("100,000 different needs", array=whole, per_task={"time": "{index}s"})
    yield from _reads(scene, scene.last, "those needs")
    yield from _changes(scene, scene.last, "those needs")
    soon = _moment(time.time() + 300 * 86_400)
    promised: dict[str, Any] = {"held": False, "deadline": soon, "argv": ["sleep", "1"]}
    yield scene.submit("A deadline for 1,000,000", array="1-1000000", time=2, grace=1, **promised)
    yield scene.submit(
        "A deadline for 1,000 needs", array="1-1000", per_task={"time": "{index}s"}, **promised
    )
    yield scene.measure("The calendar, with those", "GET", "/plan")


def queue(scene: Scene) -> Iterator[Figure]:
    """The jobs wait for one that has all the CPUs."""
    busy = scene.job(
        argv=["sleep", "1000"], held=False, cpus=os.cpu_count(), preempt="never", time=1000
    )
    scene.send("POST", "/jobs", busy)
    ids = scene.submit_many(MANY_JOBS, held=False, name="many")
    yield scene.measure("A dry run, behind 100,000 jobs", "POST", "/dry-run", scene.job(held=False))
    yield scene.measure("The same, of a booking", "POST", "/bookings/dry-run", {"duration": 60})
    yield scene.measure("why, of the last of them", "GET", f"/jobs/{ids[-1]}/why")
    yield scene.measure("squeue, of the last of them", "GET", "/queue", ids=ids[-1])
    for path in ("/jobs", "/queue", "/metrics", "/plan", "/usage", "/server"):
        yield scene.measure(f"GET {path}, with 100,000 jobs", "GET", path)
    yield scene.measure("The web page's list, of the last of them", "GET", "/page/jobs")
    yield scene.measure("Its search, which finds none", "GET", "/page/jobs", text="x y", since=0)
    watch = {"jobs": ids[: limits.MAX_DEPENDENCIES], "timeout": 0}
    yield scene.measure("wait on 20,000", "POST", "/wait", watch)
    yield scene.measure(
        "cancel 100,000, each by its number", "POST", "/jobs/cancel", {"jobs": [*map(str, ids)]}
    )
    yield scene.measure("sacct, of those", "GET", "/queue", since="2000-01-01T00:00:00Z")
    yield scene.measure("prune, of those", "POST", "/prune", {"older_than": 0})


def graph(scene: Scene) -> Iterator[Figure]:
    root = scene.send("POST", "/jobs", scene.job(argv=["sleep", "3"]))["id"]
    ids = scene.submit_many(limits.MAX_DEPENDENCIES, after=[root], name="many")
    yield scene.submit("A job after 20,000", after=ids)
    yield scene.measure("show, of that job", "GET", f"/jobs/{scene.last}")
    yield scene.cancel("cancel a job that 20,000 wait for", root, last=ids[-1])
    yield scene.submit("A job after 20,000 that have ended", after_any=ids)
    yield scene.measure(
        "retry the job that they waited for", "POST", f"/jobs/{root}/retry", {"cancelled": True}
    )
    first_to_run = {"jobs": ids[:1]}  # None starts before all have been released.
    yield scene.measure("The end of that job, which releases them", "POST", "/wait", first_to_run)


def revivals(scene: Scene) -> Iterator[Figure]:
    for awaited in ("job", "task", "partner"):
        root = scene.send("POST", "/jobs", scene.job(array="1-2"))["id"]
        terms: dict[str, Any] = {
            "job": {"after": [root]},
            "task": {"after": [f"{root}.1"]},
            "partner": {"after_each": [root], "array": "1"},
        }[awaited]
        ids = scene.submit_many(limits.MAX_DEPENDENCIES, **terms)
        yield scene.cancel(f"cancel, where 20,000 wait for a {awaited}", root, last=ids[-1])
        yield scene.measure("requeue, which revives them", "POST", f"/jobs/{root}/requeue")


def deadlines(scene: Scene) -> Iterator[Figure]:
    """The deadlines leave only short gaps, and the one that is refused needs a long one."""
    began, whole = time.time(), {"held": False, "cpus": os.cpu_count(), "grace": 0}
    scene.send("POST", "/jobs", scene.job(argv=["sleep", "1d"], preempt="never", time=900, **whole))
    waiting = 0
    for wanted in (60, 600, 2000):
        for place in range(waiting, wanted):
            due, seconds = _moment(began + 1400 + 270 * place), 60 * (1 + place % 7)
            scene.send("POST", "/jobs", scene.job(deadline=due, time=seconds, **whole))
        waiting = wanted
        for share in (0.1, 0.5):
            left = 1400 + 270 * waiting * share
            terms: dict[str, Any] = {"deadline": _moment(began + left), "time": left // 2, **whole}
            name = f"A deadline that is refused, {share:.0%} of the way through {waiting:,}"
            yield scene.submit(name, refused=True, **terms)


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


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
    yield scene.measure("A log of 90M", "GET", "/jobs/last/logs")


SCENES: dict[str, Callable[[Scene], Iterator[Figure]]] = {
    scene.__name__: scene
    for scene in (
        array,
        pipeline,
        grid,
        table,
        wide,
        bodies,
        payload,
        groups,
        queue,
        graph,
        revivals,
        deadlines,
        history,
    )
}


def longest_waits(*names: str) -> Iterator[Figure]:
    if unknown := set(names) - set(SCENES):
        sys.exit(f"There is no scene {min(unknown)}. Choose from: {', '.join(SCENES)}.")
    for name in names or SCENES:
        with server("--cpus", os.cpu_count()) as headway:
            yield from SCENES[name](Scene(headway))


if __name__ == "__main__":
    for figure in longest_waits(*sys.argv[1:]):
        print(figure, flush=True)
