"""From tasks, CPUs, GPUs and memory in Slurm's terms to what each of a job's nodes holds.

Headway gives every node of a job the same, so each holds what the fullest needs. Where the number
of nodes is open, it is the smallest that the machines can provide.
"""

import re
from typing import NamedTuple, Self
from warnings import warn

from headway import HeadwayWarning
from headway_slurm.errors import BAD_USAGE, UNAVAILABLE, RejectedError, SlurmError, invalid
from headway_slurm.getopt import unsupported
from headway_slurm.units import parse_count, parse_megabytes
from headway_slurm.values import Values, choice, count, parsed

_MAX_NODES = 100_000


class Layout(NamedTuple):
    """`tasks` has an entry for each node, and the amounts are for each. 0 megabytes is no limit."""

    tasks: list[int]
    cpus: int
    gpus: int
    megabytes: int

    @property
    def nodes(self) -> int:
        return len(self.tasks)


class Demand(NamedTuple):
    """What the options ask for. A count of 0 was not given."""

    node_range: tuple[int, int] | None
    tasks: int
    tasks_per_node: int
    tasks_per_gpu: int
    cpus_per_task: int
    cpus_per_gpu: int
    least_cpus: int
    gpus: int
    gpus_per_node: int
    gpus_per_task: int
    gpu_model: str
    resources: dict[str, int]
    megabytes: int | None
    megabytes_per_cpu: int | None
    megabytes_per_gpu: int | None
    overcommit: bool
    exclusive: bool

    @classmethod
    def of(cls, values: Values) -> Self:
        resources = parsed(values, "gres", _parse_gres) or []
        gpu_lists = {
            name: parsed(values, name, _parse_gpus) or []
            for name in ("gpus", "gpus-per-node", "gpus-per-task")
        }
        gpu_lists["gres"] = [(kind, amount) for name, kind, amount in resources if name == "gpu"]
        total = {name: sum(amount for _, amount in gpus) for name, gpus in gpu_lists.items()}
        models = {model for gpus in gpu_lists.values() for model, _ in gpus if model}
        if len(models) > 1:
            name = next(name for name, gpus in gpu_lists.items() if gpus)
            raise unsupported(f"--{name} with several types of GPU", "ask for one type")
        tasks, tasks_per_gpu = count(values, "ntasks"), count(values, "ntasks-per-gpu")
        if total["gpus"] and total["gpus-per-task"]:
            tasks = tasks or total["gpus"] // total["gpus-per-task"]
        if tasks and tasks_per_gpu and not any(total.values()):
            total["gpus"] = _share(tasks, tasks_per_gpu)
        if "cpus-per-gpu" in values and "cpus-per-task" in values:
            raise SlurmError("--cpus-per-gpu is mutually exclusive with --cpus-per-task")
        return cls(
            node_range=_parse_nodes(values["nodes"]) if "nodes" in values else None,
            tasks=tasks,
            tasks_per_node=count(values, "ntasks-per-node"),
            tasks_per_gpu=tasks_per_gpu,
            cpus_per_task=count(values, "cpus-per-task"),
            cpus_per_gpu=count(values, "cpus-per-gpu"),
            least_cpus=count(values, "mincpus"),
            gpus=total["gpus"],
            gpus_per_node=max(total["gpus-per-node"], total["gres"]),
            gpus_per_task=total["gpus-per-task"],
            gpu_model=min(models, default=""),
            resources={name: amount for name, _, amount in resources if name != "gpu"},
            megabytes=parsed(values, "mem", parse_megabytes),
            megabytes_per_cpu=parsed(values, "mem-per-cpu", parse_megabytes),
            megabytes_per_gpu=parsed(values, "mem-per-gpu", parse_megabytes),
            overcommit="overcommit" in values,
            exclusive=choice(values, "exclusive", "", "user", "mcs", "topo") == "",
        )

    @property
    def takes_whole_workers(self) -> bool:
        """A size of 0 asks for all of a node's memory, which leaves none for another job."""
        return self.exclusive or 0 in (self.megabytes, self.megabytes_per_cpu)

    @property
    def states_tasks(self) -> bool:
        """Whether Slurm would set SLURM_NTASKS."""
        return bool(self.tasks or self.tasks_per_node or self.tasks_per_gpu)

    def node_counts(self, named: int = 0) -> range:
        """The numbers of nodes that would do. `named` is how many `--nodelist` has."""
        least, most = self.node_range or (named or 1, named or self.tasks or self.gpus or 1)
        if self.tasks and least > self.tasks:
            if self.node_range:
                text = f"can't run {self.tasks} processes on {least} nodes, setting nnodes to "
                warn(HeadwayWarning(f"{text}{self.tasks}"), stacklevel=1)
            least = self.tasks
        most = min(most, self.tasks or most, self.gpus or most, _MAX_NODES)
        if self.gpus and self.gpus < least:
            raise invalid("gpus", f"{least} nodes need at least one GPU each")
        if self.tasks and self.tasks_per_node:
            least = max(least, _share(self.tasks, self.tasks_per_node))
        if self.gpus and self.gpus_per_node:
            least = max(least, _share(self.gpus, self.gpus_per_node))
        if least > most:
            raise RejectedError(UNAVAILABLE, f"It needs {least} nodes, and may have only {most}.")
        return range(least, most + 1)

    def on(self, nodes: int) -> Layout:
        fullest = self.tasks_per_node or _share(self.tasks, nodes) or 1
        fullest = min(fullest, self.tasks or fullest)
        gpus = max(self.gpus_per_node, _share(self.gpus, nodes), self.gpus_per_task * fullest)
        if self.tasks_per_gpu and gpus and not self.tasks:
            fullest = self.tasks_per_gpu * gpus
        cpus = (1 if self.overcommit else fullest) * (self.cpus_per_task or 1)
        cpus = max(cpus, self.cpus_per_gpu * gpus, self.least_cpus)
        each, extra = divmod(self.tasks or fullest * nodes, nodes)
        tasks = [each + 1] * extra + [each] * (nodes - extra)
        return Layout(tasks, cpus, gpus, self._megabytes(cpus, gpus))

    def _megabytes(self, cpus: int, gpus: int) -> int:
        if self.megabytes or self.exclusive:  # How many CPUs it then gets is not yet known.
            return self.megabytes or 0
        return (self.megabytes_per_cpu or 0) * cpus or (self.megabytes_per_gpu or 0) * gpus


def _share(total: int, parts: int) -> int:
    return -(-total // parts)


def _parse_nodes(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    try:
        least, most = parse_count(first), parse_count(last if dash else first)
        if 0 < least <= most:
            return least, most
    except ValueError:
        pass
    raise SlurmError(f'"{text}" is not a valid node count', BAD_USAGE)


def _parse_gres(text: str) -> list[tuple[str, str, int]]:
    """The name, type and count of each entry of `gpu:a100:2,licence`, unless it has none."""
    entries = [] if text.lower() == "none" else filter(None, text.split(","))
    return [entry for entry in map(_parse_resource, entries) if entry[2]]


def _parse_gpus(text: str) -> list[tuple[str, int]]:
    entries = (_parse_resource(f"gpu:{entry}") for entry in text.split(","))
    return [(model, amount) for _, model, amount in entries if amount]


def _parse_resource(text: str) -> tuple[str, str, int]:
    pattern = r"(?:gres[:/])?([\w.-]+)(?::([\w.-]+?))??(?:[:=]([0-9]+[KMGkmg]?))?"
    match = re.fullmatch(pattern, text)
    if not match or (match[2] or "").startswith("-"):
        raise ValueError(text)
    return match[1], match[2] or "", parse_count(match[3] or "1")
