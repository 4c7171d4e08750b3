"""The table of a sweep of 100,000 tasks, each with three values and a result of four numbers."""

import getpass
import json
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, seconds, server
from headway.core.events import Changes, Counters
from headway.core.state.history import AttemptUpdate, History
from headway.core.state.job import Job, Progress
from headway.core.state.tasks import Stage, Tasks
from headway.model.commands import Command, Definition
from headway.model.indexes import Indexes
from headway.model.jobs import Attempt, JobSpec, Outcome
from headway.model.measurements import Figures, Measurements
from headway.model.results import parse_result
from headway.store.database import open_database
from headway.store.writer import Writer

TASKS = 100_000
ROUNDS = 5
LISTINGS = (
    (["--sort", "loss"], 2),
    (["--sort", "model,-lr,loss"], 2),
    (["--sort", "loss", "--csv"], None),
    (["--sort", "loss", "--json"], None),
)


def sorting() -> Iterator[Figure]:
    with server() as headway:
        headway("server", "stop")
        store_sweep(headway.home / "state.db")
        assert headway("tasks", 1, "--sort", "loss").count("\n") == TASKS + 1
        for options, at_most in LISTINGS:
            times = sorted(seconds(partial(headway, "tasks", 1, *options)) for _ in range(ROUNDS))
            name = f"`tasks {' '.join(options)}`, of 100,000"
            detail = f"{times[0]:.2f} to {times[-1]:.2f}"
            yield Figure(name, statistics.median(times), "s", at_most, detail)


def store_sweep(path: Path) -> None:
    """Write what running it would, through the real store, without the hours."""
    chance = random.Random(0)
    words = b"python train.py --model {model} --lr {lr} --seed {seed}"
    command = Command(tuple(words.split()), b"/", columns=("model", "lr", "seed"))
    rows = [
        [b"resnet%d" % chance.choice([18, 50, 101]), b"%de-4" % chance.randint(1, 99), b"%d" % seed]
        for seed in range(TASKS)
    ]
    now = time.time()
    spec = JobSpec(user=getpass.getuser(), name="train.py", indexes=f"1-{TASKS}")
    progress = Progress(submitted=now, started=now, ended=now)
    job = Job(1, spec, progress, Tasks(Indexes.parse(spec.indexes)))
    job.tasks.move_all([Stage.BLOCKED], Stage.READY)
    attempts = []
    for index, number in job.tasks.send(TASKS):
        job.tasks.move(index, Stage.SUCCEEDED)
        outcome = _outcome(chance, started=now - TASKS + index)
        attempt = Attempt(
            job=job.id,
            index=index,
            number=number,
            worker=f"node{index % 8}",
            needs=spec.groups[0].needs,
            gpus=(),
            time=None,
            started=outcome.started,
            outcome=outcome,
        )
        attempts.append(AttemptUpdate(attempt=attempt, placement=None))
    changes = Changes(
        counters=Counters(job=job.id),
        jobs={job.id: job},
        pages={job.id: job.tasks.take_changed_pages()},
        respecified={job.id},
        history=History(attempts=attempts),
    )
    with closing(open_database(str(path))) as database:
        definition = Definition(command, words.decode(), rows)
        Writer(database, str(path)).commit(changes, {job.id: definition})


def _outcome(chance: random.Random, started: float) -> Outcome:
    result = {key: chance.random() for key in ("loss", "accuracy", "f1")}
    result["epochs"] = chance.randint(1, 90)
    figures = Figures(cpus=chance.random(), memory=chance.randint(1 << 28, 1 << 32))
    return Outcome(
        started=started,
        ended=started + chance.uniform(20, 200),
        exit_code=0,
        use=Measurements(mean=figures, peak=figures),
        result=parse_result(json.dumps(result).encode()),
        scripts={"train.py": "b700ce58ac04"},
    )
