"""The choices that a site can replace, and the tables that find them by name.

A host policy and a preemption policy are sort keys: the least goes first. The types that policies
see are not stable between versions.
"""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

UNTIMED_SECONDS = 3600.0
"""What a job without `--time` counts as."""

DAY_SECONDS = 86_400.0


class Host(NamedTuple):
    """A worker on which a node of a request fits."""

    name: str
    must_preempt: bool
    stable_until: float
    """Until when the node would go on fitting."""
    free_share: float
    """The share of its CPUs that is free."""


class Victim(NamedTuple):
    """One way in which a running lease could give way."""

    job: int
    user: str
    priority: int
    ran: float
    lost_work: float
    """What would have to be done again, in seconds of one CPU."""


class Waiting(NamedTuple):
    job: int
    time: float | None
    cpus: int


class Option(NamedTuple):
    """A worker on which a task with inputs could run. Times are in seconds from now."""

    missing: int
    """The bytes that it would have to fetch."""
    moving: float
    """How long those take."""
    ready_in: float
    """When all the inputs would be there, behind what it is fetching already."""
    wait: float
    """When it would have room."""
    load: float
    """The share of its CPUs that is in use."""
    last_turn: int
    """Greater for a worker that was given such a task more lately."""


class PlacementPolicy(NamedTuple):
    key: Callable[[Option], Any]
    phrase: str = "came first"
    """Says of the worker why it was chosen."""
    looks_ahead: bool = False
    """Whether it weighs busy workers too, takes tasks out of order, and fetches for later ones."""


def _earliest_finish(option: Option) -> tuple[float, int]:
    """A task runs as long anywhere. What it moves delays others too, so that counts half again."""
    return max(option.wait + option.moving, option.ready_in) + option.moving / 2, option.missing


class QueuePolicy(NamedTuple):
    """Jobs go in order of `cost` times their user's `weight`, and then in order of arrival."""

    cost: Callable[[Waiting], float] = lambda job: 0.0
    weight: Callable[[float], float] | None = None
    """A function of the user's recent use, in seconds of the whole cluster."""
    patience: float = inf
    """After so long a wait, a job's cost is nothing."""
    holds: int = 1
    """How many of the jobs that cannot start get a backfill reservation."""
    backfills: bool = True
    """Whether a job may start ahead of them, where it leaves their room whole."""
    flood: float = inf
    """While any user has so many tasks waiting, whoever holds least of the cluster goes first."""
    quick_start: float = 0.0
    """For how many seconds a new job may run at once, by pausing others."""


class IdlePolicy(NamedTuple):
    release_after: float | None = None
    """For how long a booking may be idle. None is for as long as it lasts."""
    release_unwatched: bool = False
    """Whether that holds even where its use by hand could not be seen."""


HostPolicy = Callable[[Host], Any]
PreemptionPolicy = Callable[[Victim], Any]

HOST_POLICIES: dict[str, HostPolicy] = {
    "stable": lambda host: (host.must_preempt, -host.stable_until),
    "pack": lambda host: (host.must_preempt, host.free_share),
    "spread": lambda host: (host.must_preempt, -host.free_share),
}
PREEMPTION_POLICIES: dict[str, PreemptionPolicy] = {
    "least-loss": lambda victim: (victim.lost_work, victim.ran, -victim.job),
    "youngest": lambda victim: (victim.ran, victim.lost_work, -victim.job),
}
QUEUE_POLICIES = {
    "fair": QueuePolicy(
        cost=lambda job: job.time or UNTIMED_SECONDS,
        weight=lambda use: 1 + use / DAY_SECONDS,
        patience=200_000,
        flood=20,
        quick_start=300.0,
    ),
    "fcfs": QueuePolicy(backfills=False),
    "easy": QueuePolicy(),
    "conservative": QueuePolicy(holds=500),
}

PLACEMENT_POLICIES = {
    "earliest-finish": PlacementPolicy(_earliest_finish, "could finish it first", True),
    "least-transfer": PlacementPolicy(
        lambda option: (1000 + option.missing) * (1 + option.load), "lacked least for its load"
    ),
    "round-robin": PlacementPolicy(lambda option: option.last_turn, "was next in turn"),
}


class Policies(NamedTuple):
    queue: QueuePolicy = QUEUE_POLICIES["fair"]
    host: HostPolicy = HOST_POLICIES["stable"]
    preemption: PreemptionPolicy = PREEMPTION_POLICIES["least-loss"]
    placement: PlacementPolicy = PLACEMENT_POLICIES["earliest-finish"]
    stealing: bool = True
    quick_start: bool = True
    """False turns it off even under a queue policy that has it."""
    idle: IdlePolicy = IdlePolicy()
    dependants_per_turn: int = 250
    """How many of an ended job's dependants hear of it at once, so that turns stay short."""
    bandwidth: float = 100e6
    """What is assumed until one has been measured, in bytes per second."""
