"""The quality of schedules against published ones, and the simulator's speed.

The traces are third-party data, looked for in ../shared/data/traces.
"""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec.structs import replace

from benchmarks.harness import COMMAND, Figure, seconds
from headway.model.jobs import Preempt
from headway.sim import study
from headway.sim.readers import read_trace
from headway.sim.traces import Record, Trace
from headway.sim.workload import Settings, Workload

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "traces"


def read(name: str) -> Trace:
    return read_trace(str(FOLDER / name))


def slowdowns() -> Iterator[Figure]:
    for path in sorted(FOLDER.glob("*.swf")):
        workload = Workload([read(path.name)], Settings())
        easy, fair = (study.run(workload, policy).summary for policy in ("easy", "fair"))
        ours, theirs = fair.mean_bounded_slowdown, easy.mean_bounded_slowdown
        kth = path.stem == "KTH-SP2"
        target = 45.8 if kth else round(0.8 * theirs, 1) if theirs > 10 else None
        yield Figure(f"{path.stem}: slowdown under fair", ours, "", target, f"easy: {theirs:.2f}")
        ratio = fair.max_wait / easy.max_wait
        yield Figure("... longest wait, against easy", ratio, "x", 1.75 if kth else None)


def quick_start() -> Iterator[Figure]:
    """With pausing, so these do not compare with published schedulers."""
    targets = {"KTH-SP2": 10, "SDSC-BLUE-30days": 5}
    for path in sorted(FOLDER.glob("*.swf")):
        trace, target = read(path.name), targets.get(path.stem)
        unpaused = Workload([trace], Settings())
        easy, fair = (study.run(unpaused, policy).summary for policy in ("easy", "fair"))
        quick = study.run(Workload([trace], Settings(preempt=Preempt.AUTO)), "fair").summary
        name, without = f"{path.stem}: slowdown", f"{fair.mean_bounded_slowdown:.2f} with no pauses"
        yield Figure(f"{name} with quick starts", quick.mean_bounded_slowdown, "", target, without)
        ratio, detail = quick.mean_wait / fair.mean_wait, f"{quick.mean_wait:,.0f} s"
        yield Figure("... mean wait, against no pauses", ratio, "x", 1 if target else None, detail)
        ratio = quick.max_wait / easy.max_wait
        yield Figure("... longest wait, against easy", ratio, "x", 1.75 if target else None)


def speed() -> Iterator[Figure]:
    command = [COMMAND, "simulate", FOLDER / "KTH-SP2.swf", "--policy", "easy"]
    took = min(seconds(lambda: subprocess.run(command, capture_output=True)) for _ in range(3))
    jobs = len(read("KTH-SP2.swf").records)
    detail = f"{jobs / took:,.0f} jobs/s, with start-up and reading"
    yield Figure("KTH-SP2 under easy, for each job", took / jobs * 1e6, "us", 500, detail)

    (time_1, memory_1), (time_10, memory_10) = map(_cost_of_copies, (1, 10))
    yield Figure("Ten times the jobs: time", time_10 / time_1, "x", 12)
    yield Figure("... growth of memory", memory_10 / memory_1, "x", 12)

    for load in (0.8, 1.2):
        small, large = (_seconds_per_job(workers, load) for workers in (100, 1000))
        name = f"1,000 workers against 100, for each job, at a load of {load}"
        yield Figure(name, large / small, "x", 2, f"{large * 1e3:.2f} ms against {small * 1e3:.2f}")


def _cost_of_copies(copies: int) -> tuple[float, float]:
    """Seconds and peak growth, in a process of its own."""
    line = f"from benchmarks.traces import replay_copies; replay_copies({copies})"
    took, grew = subprocess.check_output([sys.executable, "-c", line]).split()
    return float(took), float(grew)


def replay_copies(copies: int) -> None:
    """Replay so many copies of KTH-SP2, one after another, and print what that cost."""
    before, began = psutil.Process().memory_info().rss, time.process_time()
    trace = read("KTH-SP2.swf")
    length = trace.records[-1].submit
    trace.records = [
        replace(record, submit=record.submit + copy * length)
        for copy in range(copies)
        for record in trace.records
    ]
    run = study.run(Workload([trace], Settings()), "easy")
    assert len(run.programs) == len(trace.records)
    print(time.process_time() - began, psutil.Process().memory_info().rss - before)


def _seconds_per_job(workers: int, load: float) -> float:
    """Jobs of 1 to 16 CPUs arrive for three hours, on workers of 4 CPUs."""
    draw, trace, now = random.Random(1), Trace(), 0.0
    sizes = [1, 1, 2, 4, 8, 16]
    rate = workers * 4 * load / (statistics.fmean(sizes) * 1800)
    while (now := now + draw.expovariate(rate)) < 3 * 3600:
        run, user = draw.randint(60, 3540), str(draw.randrange(10))
        limit = run * draw.choice([1, 2, 4])
        trace.add_batch_job(Record("", user, now, run, limit, draw.choice(sizes)))
    workload, began = Workload([trace], Settings(cluster=(workers, 4))), time.process_time()
    study.run(workload, "fair")
    return (time.process_time() - began) / len(trace.records)
