"""Sweeps, large jobs, long histories, the command line and idling, on one machine."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import openpyxl
import psutil

from benchmarks.harness import Figure, Server, ratio, seconds, server
from headway.core.events import Changes, Counters
from headway.core.state.history import AttemptUpdate, History
from headway.core.state.job import Job, Progress
from headway.core.state.tasks import Stage, Tasks
from headway.model.commands import Command, Definition
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, JobSpec, Outcome
from headway.store.database import open_database
from headway.store.writer import Writer

TASKS = 5000
MILLION = 1_000_000


def sweep_against_xargs(headway: Server, name: str, program: str, at_most: float | None) -> Figure:
    def ours() -> None:
        headway("submit", "--wait", "--array", f"1-{TASKS}", "--", program, "{index}")

    def xargs() -> None:
        line = f"seq {TASKS} | xargs -P2 -n1 {program} > /dev/null"
        subprocess.run(line, shell=True, check=True)

    return ratio(name, ours, xargs, rounds=5, at_most=at_most)


def throughput() -> Iterator[Figure]:
    with server("--cpus", 2) as headway:
        yield sweep_against_xargs(headway, "5,000 x /bin/true, against xargs -P2", "/bin/true", 1.5)
        yield sweep_against_xargs(
            headway, "5,000 x /bin/echo, against xargs -P2", "/bin/echo", None
        )


def large_jobs() -> Iterator[Figure]:
    with server("--cpus", 2) as headway:
        headway("run", "true")
        process = psutil.Process(headway.json("server", "status")["pid"])
        before = process.memory_info().rss
        took = seconds(lambda: headway("submit", "--array", f"1-{MILLION}", "sleep", 600))
        yield Figure("Accepting an array of 1,000,000", took, "s", 1)
        yield Figure(
            "... grows the server by", (process.memory_info().rss - before) / 1e6, "MB", 50
        )

        values = ",".join(str(number) for number in range(600, 700))
        grid = [word for name in "abc" for word in ("--grid", f"{name}={values}")]
        before = process.memory_info().rss
        took = seconds(lambda: headway("submit", *grid, "sleep", "{a}", "{b}", "{c}"))
        yield Figure("Accepting a grid of 1,000,000", took, "s", 1)
        yield Figure("... which grows it by", (process.memory_info().rss - before) / 1e6, "MB", 50)

        rows = (f"run-{i},{i / 1e6},data/sample-{i}.fastq.gz\n" for i in range(100_000))
        (headway.folder / "runs.csv").write_text("name,lr,file\n" + "".join(rows))
        took = seconds(lambda: headway("submit", "--each-row", "runs.csv", "echo", "{lr}"))
        yield Figure("Accepting a CSV of 100,000 rows", took, "s", 5)

        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet()
        sheet.append(["name", "lr", "file"])
        for i in range(100_000):
            sheet.append([f"run-{i}", i / 1e6, f"data/sample-{i}.fastq.gz"])
        workbook.save(headway.folder / "runs.xlsx")
        took = seconds(lambda: headway("submit", "--each-row", "runs.xlsx", "echo", "{lr}"))
        yield Figure("... or the same as a workbook", took, "s", 5)


def history() -> Iterator[Figure]:
    def restart(headway: Server) -> None:
        headway("server", "stop")
        headway("jobs")

    with server() as empty, server() as full:
        empty("run", "true")
        full("server", "stop")
        _store_finished_tasks(full.home / "state.db", jobs=100, tasks=MILLION // 100)
        name = "with 1,000,000 finished tasks, against one"
        yield ratio(f"A restart {name}", lambda: restart(full), lambda: restart(empty), 5, 1.25)
        yield ratio(f"`jobs` {name}", lambda: full("jobs"), lambda: empty("jobs"), 21, 1.25)


def _store_finished_tasks(path: Path, jobs: int, tasks: int) -> None:
    """Write what running them would, through the real store, without the ten minutes."""
    definition = Definition(command=Command((b"true",), b"/"), summary="true")
    with closing(open_database(str(path))) as database:
        writer = Writer(database, str(path))
        for id in range(1, jobs + 1):
            writer.commit(_finished_job(id, tasks, time.time()), {id: definition})


def _finished_job(id: int, tasks: int, now: float) -> Changes:
    spec = JobSpec(user="user", name="true", indexes=f"1-{tasks}")
    progress = Progress(submitted=now, started=now, ended=now)
    job = Job(id, spec, progress, Tasks(Indexes.parse(spec.indexes)))
    job.tasks.move_all([Stage.BLOCKED], Stage.READY)
    attempts = []
    for index, number in job.tasks.send(tasks):
        job.tasks.move(index, Stage.SUCCEEDED)
        attempt = Attempt(
            job=id,
            index=index,
            number=number,
            worker="worker",
            needs=spec.groups[0].needs,
            gpus=(),
            time=None,
            started=now,
            outcome=Outcome(started=now, ended=now, exit_code=0),
        )
        attempts.append(AttemptUpdate(attempt=attempt, placement=None))
    return Changes(
        counters=Counters(job=id),
        jobs={id: job},
        pages={id: job.tasks.take_changed_pages()},
        respecified={id},
        history=History(attempts=attempts),
    )


def command_line() -> Iterator[Figure]:
    def imports() -> None:
        subprocess.run([sys.executable, "-c", "import click, http.client, json"], check=True)

    with server() as headway:
        for command in (["submit", "true"], ["jobs", "--json"]):
            name = f"`{' '.join(command)}`, against importing click, http.client, json"
            yield ratio(name, lambda command=command: headway(*command), imports, 31, 2)


def idling() -> Iterator[Figure]:
    with server() as headway:
        headway("run", "true")
        status = headway.json("server", "status")
        worker = psutil.Process(status["workers"][0]["pid"])
        processes = [psutil.Process(status["pid"]), worker, worker.parent()]
        processes += worker.children(recursive=True)

        def used() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in processes)

        before = used()
        took = seconds(lambda: time.sleep(30))
        yield Figure("An idle server and worker use", 100 * (used() - before) / took, "% CPU", 1)
