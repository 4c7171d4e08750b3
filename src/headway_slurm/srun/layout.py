"""Which nodes, CPUs and GPUs a step gets of those that are free, and where each task runs."""

import re
from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from headway_slurm.errors import invalid
from headway_slurm.srun.allocation import Allocation
from headway_slurm.srun.shape import Shape
from headway_slurm.values import Values, count


class Room(NamedTuple):
    """What is free on a node. A GPU is known by its position among those of the job."""

    cpus: int
    gpus: tuple[int, ...]
    megabytes: float


class Share(NamedTuple):
    """What a step has of one node."""

    node: int
    tasks: int
    cpus: int
    gpus: tuple[int, ...]
    megabytes: int


class Seat(NamedTuple):
    """Where a task runs. `position` is its node's within the step, and `local_id` its own there."""

    rank: int
    position: int
    local_id: int
    share: Share


def rooms(allocation: Allocation, taken: Iterable[Share] = ()) -> list[Room]:
    megabytes = allocation.megabytes or inf
    free = [Room(node.cpus, tuple(range(node.gpus)), megabytes) for node in allocation.nodes]
    for share in taken:
        room = free[share.node]
        left = tuple(gpu for gpu in room.gpus if gpu not in share.gpus)
        free[share.node] = Room(room.cpus - share.cpus, left, room.megabytes - share.megabytes)
    return free


def place(shape: Shape, free: Sequence[Room], gpus_per_node: int) -> list[Share] | None:
    """On as many nodes as it may have, and on the first that will do.

    `gpus_per_node` is how many a step needs that has all of its job's.
    """
    for nodes in reversed(shape.node_counts):
        gpus = max(shape.gpus_per_node, -(-shape.gpus // nodes))
        gpus = gpus_per_node if shape.has_all_gpus else gpus
        capacity = {x: _capacity(shape, free[x], gpus) for x in shape.allowed}
        if not all(capacity[x] for x in shape.required):
            return None
        others = [x for x in shape.allowed if capacity[x] and x not in shape.required]
        for order in (others, sorted(others, key=capacity.__getitem__, reverse=True)):
            chosen = sorted([*shape.required, *order][:nodes])
            if len(chosen) == nodes and sum(capacity[x] for x in chosen) >= shape.tasks:
                tasks = _deal(shape.tasks, [capacity[x] for x in chosen])
                return [
                    _share(shape, x, each, free[x], gpus)
                    for x, each in zip(chosen, tasks, strict=True)
                ]
    return None


def seats(shares: Sequence[Share], cyclic: bool) -> list[Seat]:
    """In order of rank."""
    places = [(x, local_id) for x, share in enumerate(shares) for local_id in range(share.tasks)]
    if cyclic:
        places.sort(key=lambda place: place[1])
    return [Seat(rank, x, local_id, shares[x]) for rank, (x, local_id) in enumerate(places)]


def visible_gpus(seat: Seat, values: Values, gpus_per_task: int) -> list[int]:
    """Those of its step's that a task sees: all on its node, unless it is bound to some."""
    gpus = list(seat.share.gpus)
    binding = re.sub("^verbose,?", "", values.get("gpu-bind", "").lower())
    if not binding and gpus_per_task:
        binding = f"per_task:{gpus_per_task}"
    elif not binding and (sharing := count(values, "ntasks-per-gpu")):
        binding = f"single:{sharing}"
    if not gpus or binding in ("", "none", "closest"):
        return gpus
    try:
        return [gpus[x] for x in _bound(binding, seat.local_id, len(gpus))]
    except (ValueError, ZeroDivisionError):
        raise invalid("gpu-bind", repr(binding)) from None
    except IndexError:
        raise invalid("gpu-bind", f"the step has only {len(gpus)} GPUs on a node") from None


def _bound(binding: str, local_id: int, gpus: int) -> list[int]:
    kind, _, text = binding.partition(":")
    if kind == "per_task":
        return sorted({(local_id * int(text) + x) % gpus for x in range(min(int(text), gpus))})
    if kind == "single":
        return [local_id // int(text) % gpus]
    runs = (entry.partition("*") for entry in text.split(","))
    entries = [entry for entry, _, times in runs for _ in range(min(int(times or 1), 1 << 16))]
    entry = entries[local_id % len(entries)]
    if kind == "map_gpu":
        return [int(entry)]
    if kind == "mask_gpu":
        return [x for x in range(int(entry, 16).bit_length()) if int(entry, 16) >> x & 1]
    raise ValueError(binding)


def _capacity(shape: Shape, room: Room, gpus: int) -> int:
    """How many of a step's tasks a node has room for."""
    if len(room.gpus) < gpus or room.megabytes < shape.megabytes or room.cpus < 1:
        return 0
    limits: list[float] = [shape.most_per_node or shape.tasks]
    if not shape.overcommit:
        limits.append(room.cpus // shape.cpus_per_task)
    if shape.gpus_per_task:
        limits.append(len(room.gpus) // shape.gpus_per_task)
    if shape.megabytes_per_cpu:
        limits.append(room.megabytes / (shape.megabytes_per_cpu * shape.cpus_per_task))
    return int(min(limits))


def _deal(tasks: int, capacities: Sequence[int]) -> list[int]:
    """One to each node in turn, while it has room."""
    dealt = [0] * len(capacities)
    while tasks:
        for node, capacity in enumerate(capacities):
            if tasks and dealt[node] < capacity:
                dealt[node] += 1
                tasks -= 1
    return dealt


def _share(shape: Shape, node: int, tasks: int, room: Room, gpus: int) -> Share:
    cpus = min(tasks * shape.cpus_per_task, room.cpus)
    gpus = len(room.gpus) if shape.has_all_gpus else max(gpus, tasks * shape.gpus_per_task)
    return Share(
        node=node,
        tasks=tasks,
        cpus=cpus if shape.exact else room.cpus,
        gpus=room.gpus[:gpus],
        megabytes=shape.megabytes or shape.megabytes_per_cpu * cpus,
    )
