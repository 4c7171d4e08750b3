"""What a step asks for of its job, from srun's options and those that it inherits."""

import os
from typing import NamedTuple

from headway_slurm import hostlist
from headway_slurm.demand import Demand
from headway_slurm.errors import UNAVAILABLE, SlurmError, invalid, say
from headway_slurm.getopt import unsupported
from headway_slurm.srun.allocation import Allocation
from headway_slurm.units import parse_count
from headway_slurm.values import MEMORY_OPTIONS, Values, parsed

BAD_GRES = "Invalid generic resource (gres) specification"

_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_OF_THE_WHOLE_JOB = (*MEMORY_OPTIONS, "gpus", "gpus-per-node")
"""Inherited, these say only that a step may use all that the job has."""


class Shape(NamedTuple):
    """Nodes are known by their ranks in the job. A count of 0 was not given."""

    tasks: int
    node_counts: range
    required: tuple[int, ...]
    allowed: tuple[int, ...]
    most_per_node: int = 0
    cpus_per_task: int = 1
    gpus: int = 0
    gpus_per_node: int = 0
    gpus_per_task: int = 0
    has_all_gpus: bool = False
    megabytes: int = 0
    megabytes_per_cpu: int = 0
    exact: bool = False
    """It takes only the CPUs of its tasks, and not all that are free on its nodes."""
    overcommit: bool = False
    cyclic: bool = False


class NoStepError(SlurmError):
    def __init__(self, job: int, summary: str, cause: str = "") -> None:
        super().__init__(f"{cause}\nUnable to create step for job {job}: {summary}".lstrip())


def step_values(inherited: Values, given: Values) -> dict[str, str]:
    """The options of a step within a job."""
    dropped = set(_OF_THE_WHOLE_JOB)
    if given.keys() & _GPU_OPTIONS:
        dropped.update(_GPU_OPTIONS)
    if "cpus-per-task" in given:
        dropped.add("cpus-per-gpu")
    return {name: value for name, value in inherited.items() if name not in dropped} | {**given}


def of(values: Values, allocation: Allocation) -> Shape:
    demand = Demand.of(values)
    has_all_gpus = values.keys().isdisjoint(_GPU_OPTIONS)
    required = _ranks(values, "nodelist", allocation)
    allowed = _allowed(values, required, allocation)
    counts = _node_counts(demand, len(required), len(allowed))
    required = required[: counts[-1]]
    gpus_per_node = allocation.gpus if has_all_gpus else demand.gpus_per_node
    tasks = demand.tasks or demand.tasks_per_node * counts[-1]
    tasks = tasks or demand.tasks_per_gpu * (demand.gpus or gpus_per_node * counts[-1])
    if not tasks and demand.cpus_per_task:
        nodes = list(dict.fromkeys((*required, *allowed)))[: counts[-1]]
        tasks = sum(allocation.nodes[x].cpus // demand.cpus_per_task or 1 for x in nodes)
    tasks = max(tasks or counts[-1], counts.start)
    gpus = demand.gpus + demand.gpus_per_task * tasks
    gpus = gpus or (0 if has_all_gpus else gpus_per_node * counts.start)
    if gpus and not any(node.gpus for node in allocation.nodes):
        cause = "Step requested GRES but job doesn't have GRES"
        raise NoStepError(allocation.task.number, BAD_GRES, cause)
    return Shape(
        tasks=tasks,
        node_counts=counts,
        required=required,
        allowed=allowed,
        most_per_node=_most_per_node(demand.tasks_per_node, tasks, counts[-1]),
        cpus_per_task=demand.cpus_per_task or max(demand.cpus_per_gpu * gpus // tasks, 1),
        gpus=0 if demand.gpus_per_task else demand.gpus,
        gpus_per_node=demand.gpus_per_node,
        gpus_per_task=demand.gpus_per_task,
        has_all_gpus=has_all_gpus,
        megabytes=demand.megabytes or 0,
        megabytes_per_cpu=demand.megabytes_per_cpu or 0,
        exact="whole" not in values
        and not values.keys().isdisjoint(("exact", "exclusive", "cpus-per-task")),
        overcommit=demand.overcommit,
        cyclic=is_cyclic(values),
    )


def is_cyclic(values: Values) -> bool:
    method = values.get("distribution", "").lower().replace(",", ":").partition(":")[0]
    if method.startswith(("arbitrary", "plane")):
        raise unsupported(f"--distribution={method}", "use block or cyclic")
    if method not in ("", "*", "block", "cyclic", "pack", "nopack"):
        raise invalid("distribution", repr(values["distribution"]))
    return method == "cyclic"


def _allowed(values: Values, required: tuple[int, ...], allocation: Allocation) -> tuple[int, ...]:
    first = parsed(values, "relative", parse_count) or 0
    if "relative" in values and (values.get("nodelist") or values.get("exclude")):
        raise SlurmError("-r,--relative not allowed with -w,--nodelist or -x,--exclude.")
    if first >= len(allocation.nodes):
        raise invalid("relative", f"the job's last node is number {len(allocation.nodes) - 1}")
    excluded = _ranks(values, "exclude", allocation)
    if set(excluded) & set(required):
        raise SlurmError("Are required nodes explicitly excluded?")
    return tuple(x for x in range(first, len(allocation.nodes)) if x not in excluded)


def _node_counts(demand: Demand, required: int, allowed: int) -> range:
    least, most = demand.node_range or (required or allowed or 1,) * 2
    if least > demand.tasks > 0:
        say(
            f"srun: Warning: can't run {demand.tasks} processes on {least} nodes, "
            f"setting nnodes to {demand.tasks}"
        )
        least = demand.tasks
    if required > most:
        raise SlurmError(
            f"Required nodelist includes more nodes than permitted by max-node count "
            f"({required} > {most})."
        )
    if least > allowed:
        raise SlurmError(f"Only allocated {allowed} nodes asked for {least}")
    most = min(most, allowed, demand.tasks or most)
    return range(min(max(least, required), most), most + 1)


def _most_per_node(stated: int, tasks: int, nodes: int) -> int:
    if 0 < stated * nodes < tasks:
        say(
            f"srun: Warning: can't honor --ntasks-per-node set to {stated} which doesn't match "
            f"the requested tasks {tasks} with the number of requested nodes {nodes}. "
            "Ignoring --ntasks-per-node."
        )
        return 0
    return stated


def _ranks(values: Values, option: str, allocation: Allocation) -> tuple[int, ...]:
    """The nodes in a list of hosts. One that is excluded need not be the job's."""
    text = values.get(option, "")
    try:
        if "/" in text:
            with open(text, errors="surrogateescape") as file:
                text = " ".join(line.partition("#")[0] for line in file)
        hosts = hostlist.expand(text)
    except OSError as error:
        raise invalid(option, f"cannot read {text}: {error.strerror}") from None
    except ValueError:
        raise invalid(option, repr(values[option])) from None
    known = _names(allocation)
    if option == "nodelist" and (unknown := [host for host in hosts if host not in known]):
        names = ",".join(node.name for node in allocation.nodes)
        cause = f"{unknown[0]} is not one of the job's nodes, which are {names}."
        raise NoStepError(allocation.task.number, UNAVAILABLE, cause)
    return tuple(sorted({known[host] for host in hosts if host in known}))


def _names(allocation: Allocation) -> dict[str, int]:
    """A node goes by its name and its worker's. This one also goes by what `hostname` prints.

    Two workers on one host may have one name, which then means the first.
    """
    names = {}
    for rank, node in enumerate(allocation.nodes):
        if node.worker == os.environ.get("HEADWAY_WORKER"):
            host = os.uname().nodename
            names = dict.fromkeys((host, host.partition(".")[0], "localhost"), rank)
    names |= {node.worker: rank for rank, node in enumerate(allocation.nodes)}
    return names | {node.name: rank for rank, node in [*enumerate(allocation.nodes)][::-1]}
