"""Workers as Slurm's nodes, their labels as partitions, and bookings as reservations."""

import re
from datetime import datetime
from typing import NamedTuple

from headway import Client
from headway_slurm import DEFAULT_PARTITION
from headway_slurm.units import MEGABYTE

STATES = {
    "down": "down",
    "draining": "drng",
    "drained": "drain",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
}
"""Each with its short form, in the order in which sinfo lists them."""

_REASONS = {
    "draining": "Drained",
    "set_aside": "Set aside",
    "leaving": "Leaving",
    "lost": "Not responding",
}
"""By the state of a worker that takes no new tasks."""


class Node(NamedTuple):
    name: str
    host: str
    state: str
    responds: bool
    reason: str
    since: datetime | None
    cpus: int
    used_cpus: int
    megabytes: int
    used_megabytes: int
    gpus: int
    used_gpus: int
    labels: tuple[str, ...]
    version: str
    load: float | None
    """How many CPUs its tasks keep busy."""

    @property
    def address(self) -> str:
        """Its name if that is its host's, and else the host."""
        return self.name if self.name == self.host.partition(".")[0] else self.host

    @property
    def features(self) -> str:
        return ",".join(self.labels) or "(null)"

    @property
    def partitions(self) -> list[str]:
        return [DEFAULT_PARTITION, *(x for x in self.labels if x != DEFAULT_PARTITION)]


class Reservation(NamedTuple):
    name: str
    user: str
    active: bool
    start: datetime
    end: datetime
    nodes: list[str]
    cpus: int
    gpus: int

    @property
    def state(self) -> str:
        return "ACTIVE" if self.active else "INACTIVE"

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


def read_nodes(client: Client) -> list[Node]:
    """In the order of their names. What a booking holds counts as allocated."""
    nodes = []
    for worker in client.workers.list().workers:
        used_cpus = worker.cpus - int(worker.free["cpus"])
        reason = _REASONS.get(worker.state, "")
        if worker.state == "lost":
            state = "down"
        elif reason:
            state = "draining" if worker.running else "drained"
        else:
            state = "allocated" if used_cpus == worker.cpus else "mixed" if used_cpus else "idle"
        in_use = state not in ("down", "drained")
        nodes.append(
            Node(
                name=worker.name,
                host=worker.host,
                state=state,
                responds=worker.state not in ("away", "lost"),
                reason=reason,
                since=worker.lost_since,
                cpus=worker.cpus,
                used_cpus=used_cpus if in_use else 0,
                megabytes=worker.memory // MEGABYTE,
                used_megabytes=(worker.memory - int(worker.free["memory"])) // MEGABYTE * in_use,
                gpus=len(worker.gpus),
                used_gpus=sum(gpu.state != "free" for gpu in worker.gpus),
                labels=tuple(dict.fromkeys(filter(None, (*worker.labels, worker.rack)))),
                version=worker.version,
                load=worker.use.cpus,
            )
        )
    return sorted(nodes, key=lambda node: natural(node.name))


def partitions(nodes: list[Node]) -> dict[str, list[Node]]:
    """The default partition, which has every node, and then one for each label."""
    found: dict[str, list[Node]] = {DEFAULT_PARTITION: []}
    for node in nodes:
        for name in node.partitions:
            found.setdefault(name, []).append(node)
    return found


def read_reservations(client: Client) -> list[Reservation]:
    return [
        Reservation(
            name=booking.name or booking.id,
            user=booking.user,
            active=booking.state == "active",
            start=booking.start,
            end=booking.end,
            nodes=sorted((seat.name for seat in booking.workers), key=natural),
            cpus=sum(seat.cpus for seat in booking.workers),
            gpus=sum(len(seat.gpus) for seat in booking.workers),
        )
        for booking in client.bookings(finished=0)
    ]


def natural(name: str) -> list[tuple[str, int]]:
    """A key by which `n2` sorts before `n10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall("([^0-9]*)([0-9]*)", name)]
