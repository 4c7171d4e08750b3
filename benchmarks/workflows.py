"""Placement by data on recorded workflows, in the simulator."""

import json
import random
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.harness import Figure
from headway.core.policies import PLACEMENT_POLICIES
from headway.sim import study
from headway.sim.readers.wfformat import read_wfformat
from headway.sim.traces import Record
from headway.sim.workload import Settings, Workload

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "workflows"
WORKERS, CPUS = 4, 4
ORDERS = 20
OURS, BASELINES = "earliest-finish", ("least-transfer", "round-robin")


def placement() -> Iterator[Figure]:
    if not (files := sorted(FOLDER.glob("*.json"))):
        print(f"Skipped: there are no workflows in {FOLDER}.")
        return
    makespans: dict[str, list[float]] = {name: [] for name in PLACEMENT_POLICIES}
    moved = dict.fromkeys(PLACEMENT_POLICIES, 0.0)
    for file in files:
        for bandwidth in (10_000_000, 100_000_000):
            case = {name: _measure(file, bandwidth, name) for name in PLACEMENT_POLICIES}
            for name, (makespan, size) in case.items():
                makespans[name].append(makespan)
                moved[name] += size
            bound = _lower_bound(read_wfformat(file.read_text()).records, bandwidth)
            seconds = ", ".join(f"{case[name][0]:.1f} s" for name in (OURS, *BASELINES))
            sizes = ", ".join(f"{case[name][1] / 1e6:,.0f} MB" for name in (OURS, *BASELINES))
            title = f"{file.name.partition('-')[0]} at {bandwidth // 10**6} MB/s, against its bound"
            detail = f"{bound:.1f} s; ours and the baselines: {seconds}; {sizes}"
            yield Figure(title, case[OURS][0] / bound, "x", detail=detail)
    best = geometric_mean(map(min, *(makespans[name] for name in BASELINES)))
    yield Figure(
        "Makespan, against each case's better baseline",
        geometric_mean(makespans[OURS]) / best,
        "x",
        1.05,
    )
    yield Figure("Bytes moved, against round-robin", moved[OURS] / moved["round-robin"], "x", 0.8)


def _measure(file: Path, bandwidth: int, policy: str) -> tuple[float, float]:
    """The geometric mean of the makespan, and the mean of the bytes, over the seeded orders."""
    document, summaries = json.loads(file.read_text()), []
    for seed in range(ORDERS):
        random.Random(seed).shuffle(document["workflow"]["specification"]["tasks"])
        settings = Settings((WORKERS, CPUS), bandwidth=bandwidth, placement=policy)
        workload = Workload([read_wfformat(json.dumps(document))], settings)
        summaries.append(study.run(workload, "fair").summary)
    return geometric_mean(x.makespan for x in summaries), fmean(x.bytes_moved for x in summaries)


def _lower_bound(records: list[Record], bandwidth: int) -> float:
    """The longest chain, where only what starts at the submitter has to move; or all the work."""
    made = {file for record in records for file in record.step.outputs}

    @cache
    def end(sweep: int) -> float:
        return max(start(x) + x.run for x in records if x.step.sweep == sweep)

    def start(record: Record) -> float:
        fetching = sum(file.size for file in record.inputs if file not in made) / bandwidth
        return max([fetching, *map(end, record.step.after)])

    work = sum(record.run * record.cpus for record in records) / (WORKERS * CPUS)
    return max(min(map(start, records)) + work, *(end(record.step.sweep) for record in records))
