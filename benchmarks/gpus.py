"""How much of a cluster's GPUs the scheduler gives out when tasks ask for parts of them.

This repeats the experiment of Weng and others, "Beware of Fragmentation" (USENIX ATC 2023). Its
tasks and nodes are third-party data, looked for in ../shared/data/gpus. Tasks arrive one by one and
never end, until they have asked for as many GPUs as there are. One that cannot start is dropped.
"""

import csv
import random
import statistics
from collections.abc import Iterator
from itertools import chain, count
from math import ceil
from pathlib import Path

from benchmarks.harness import Figure
from headway.core import events
from headway.core.scheduler import Scheduler, collect_garbage_seldom
from headway.model.gpus import WHOLE_DEVICE, GpuNeeds
from headway.model.jobs import JobSpec, TaskGroup
from headway.model.messages import Hello, Profile
from headway.model.resources import Needs, Offer

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "gpus"
SEEDS = 10
BEST_FIT = 92.9
PUBLISHED = 95.2


def allocation() -> Iterator[Figure]:
    if not FOLDER.is_dir():
        print(f"Skipped, since there is no {FOLDER}.")
        return
    collect_garbage_seldom()
    for name, millis_per_cpu in (("GPUs allocated", 1), ("... with CPUs rounded up", 1000)):
        offers = [_offer(row, millis_per_cpu) for row in _read("openb_node_list_gpu_node.csv")]
        tasks = [_needs(row, millis_per_cpu) for row in _read("openb_pod_list_default.csv")]
        shares = sorted(_allocated(offers, tasks, random.Random(seed)) for seed in range(SEEDS))
        detail = f"{shares[0]:.2f} to {shares[-1]:.2f}; the published policy has {PUBLISHED}"
        yield Figure(name, statistics.mean(shares), "%", detail=detail, at_least=BEST_FIT)


def _allocated(offers: list[Offer], tasks: list[Needs], chance: random.Random) -> float:
    """The percentage of all GPUs, with the workers and the tasks in a random order."""
    scheduler = Scheduler(events.Snapshot(), 0.0)
    profiles = [
        Profile(identity=f"w{number}", name=f"w{number}", host="", pid=0, offer=offer)
        for number, offer in enumerate(chance.sample(offers, len(offers)))
    ]
    scheduler.handle([events.Reported(x.identity, [Hello(x)]) for x in profiles], 0.0)

    gpus = sum(len(offer.gpus) for offer in offers)
    asked = allocated = 0.0
    for needs in chain(chance.sample(tasks, len(tasks)), (chance.choice(tasks) for _ in count())):
        if asked >= gpus:
            break
        asked += needs.gpu_amount
        spec = JobSpec(user="user", name="task", groups=(TaskGroup(needs=needs),))
        actions = scheduler.handle([events.Submit(spec)], 0.0)
        if actions.orders:
            allocated += needs.gpu_amount
        elif isinstance(answer := actions.answers[0], events.Accepted):
            scheduler.handle([events.Cancel(answer.job)], 0.0)
    return 100 * allocated / gpus


def _read(name: str) -> list[dict[str, str]]:
    with (FOLDER / name).open(newline="") as file:
        return [*csv.DictReader(file)]


def _offer(node: dict[str, str], millis_per_cpu: int) -> Offer:
    return Offer(
        cpus=int(node["cpu_milli"]) // millis_per_cpu,
        memory=int(node["memory_mib"]) << 20,
        gpus=tuple(map(str, range(int(node["gpu"])))),
    )


def _needs(task: dict[str, str], millis_per_cpu: int) -> Needs:
    return Needs(
        cpus=ceil(int(task["cpu_milli"]) / millis_per_cpu),
        memory=int(task["memory_mib"]) << 20,
        gpus=int(task["num_gpu"]),
        each_gpu=GpuNeeds(share=int(task["gpu_milli"]) or WHOLE_DEVICE),
    )
