"""Where a job may run, from its partition, constraint and lists of nodes, and on how many nodes."""

from collections.abc import Iterable
from typing import NamedTuple

from headway_slurm import DEFAULT_PARTITION, features, hostlist
from headway_slurm.demand import Demand, Layout
from headway_slurm.errors import UNAVAILABLE, RejectedError, invalid
from headway_slurm.getopt import unsupported
from headway_slurm.machines import Machines, Target
from headway_slurm.values import Values, parsed

_ANYWHERE: list[Target] = [frozenset()]


class Placement(NamedTuple):
    partition: str
    targets: list[Target]
    preferred: list[Target]
    excluded: list[str]
    layout: Layout


def place(values: Values, demand: Demand, machines: Machines) -> Placement:
    partition, targets = _partition(values.get("partition", ""), machines)
    named = _named_workers(values, machines)
    hosts = len(named)
    counts = demand.node_counts(hosts)
    if named:
        if counts.start > hosts:
            cause = "name every node of the job, or use --exclude"
            raise unsupported("--nodelist with fewer nodes than the job has", cause)
        workers = [frozenset([name]) for names in named for name in names]
        targets = features.both(targets, workers)
    if values.get("constraint"):
        targets = features.both(targets, _required(values, demand, counts.start, machines))
    excluded = [x for host in _hosts(values, "exclude") for x in machines.workers_called(host)]
    preferred = _known(_alternatives(values, "prefer"), machines) if values.get("prefer") else []
    layout = _fewest_nodes(demand, counts, machines, targets, excluded)
    return Placement(partition, targets, preferred, excluded, layout)


def as_words(targets: Iterable[Target]) -> list[str]:
    """As `on` and `prefer` take them."""
    return ["+".join(sorted(target)) for target in targets if target]


def _partition(text: str, machines: Machines) -> tuple[str, list[Target]]:
    """A partition that no worker has as a label only names the job's queue."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    known = [name for name in names if machines.knows(name)]
    if not known or DEFAULT_PARTITION in set(names).difference(known):
        return (names or [DEFAULT_PARTITION])[0], _ANYWHERE
    return known[0], [frozenset([name]) for name in known]


def _named_workers(values: Values, machines: Machines) -> list[list[str]]:
    """For each host that is named, its workers."""
    hosts = _hosts(values, "nodefile") or _hosts(values, "nodelist")
    named = [machines.workers_called(host) for host in hosts]
    if [] in named:
        cause = f"No worker is called {hosts[named.index([])]}. `sinfo -N` lists them."
        raise RejectedError("Invalid node name specified", cause)
    return named


def _hosts(values: Values, option: str) -> list[str]:
    """A value with a slash in it is the name of a file that has the list."""
    text = values.get(option, "")
    try:
        if "/" in text or (text and option == "nodefile"):
            with open(text, errors="surrogateescape") as file:
                text = " ".join(line.partition("#")[0] for line in file)
        return list(dict.fromkeys(hostlist.expand(text)))
    except OSError as error:
        raise invalid(option, f"cannot read {text}: {error.strerror}") from None
    except ValueError:
        raise invalid(option, repr(values[option])) from None


def _required(values: Values, demand: Demand, nodes: int, machines: Machines) -> list[Target]:
    """Any worker that can run a job has `cpu`, and `gpu` if the job asks for GPUs.

    Where workers have those as labels, they count as such.
    """
    text = values["constraint"]
    if "*" in text or ("[" in text and nodes > 1):
        raise unsupported(f"--constraint={text}", "give features that every node must have")
    wanted = _alternatives(values, "constraint")
    evident = {"cpu", "gpu"} if demand.on(nodes).gpus else {"cpu"}
    met = {x for x in evident if any(x in target for target in wanted) and not machines.knows(x)}
    wanted = [target - met for target in wanted]
    if known := _known(wanted, machines):
        return known
    missing = min(name for name in wanted[0] if not machines.knows(name))
    raise RejectedError(
        "Invalid feature specification",
        f"--constraint asks for {missing}, and no worker has that label. Start one with "
        f"`--label {missing}`, or override the constraint with `--constraint=`.",
    )


def _alternatives(values: Values, option: str) -> list[Target]:
    return parsed(values, option, features.alternatives) or []


def _known(targets: list[Target], machines: Machines) -> list[Target]:
    return [target for target in targets if all(map(machines.knows, target))]


def _fewest_nodes(
    demand: Demand, counts: range, machines: Machines, targets: list[Target], excluded: list[str]
) -> Layout:
    """With only one choice, or no machines yet, whether it fits is left to the server."""
    if len(counts) == 1:
        return demand.on(counts.start)
    allowed = machines.allowed(targets, excluded)
    available = sum(machine.copies for machine in allowed)
    if available <= counts.start:
        return demand.on(counts.start)
    counts = range(counts.start, min(counts.stop, available + 1))
    for layout in map(demand.on, counts):
        if sum(machine.copies for machine in allowed if machine.holds(layout)) >= layout.nodes:
            return layout
    raise RejectedError(
        UNAVAILABLE,
        f"It fits on no number of nodes from {counts.start} to {counts[-1]}, with the same on "
        f"each. On {layout.nodes}, each would need {_amounts(layout)}. `sinfo -Nl` lists them.",
    )


def _amounts(layout: Layout) -> str:
    amounts = (("cpu={}", layout.cpus), ("mem={}M", layout.megabytes), ("gpu={}", layout.gpus))
    return ",".join(form.format(amount) for form, amount in amounts if amount)
