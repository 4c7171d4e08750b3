"""What a pilot may offer of its Dask worker."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from .protocol import Settings

START_UP_SECONDS = 30.0
"""How much of its walltime a batch job is taken to spend before its Dask worker exists."""


@dataclass(frozen=True)
class DaskWorker:
    """What `on_worker.survey` has found."""

    name: object
    threads: int
    memory: int
    """Its limit, less what it uses itself."""
    gpus: list[str] | None
    """Those in its CUDA_VISIBLE_DEVICES, or None if it is not known which it may use."""
    machine: list[str | None]
    started: float
    end: float
    claim: dict[str, Any] | None

    @property
    def has_pilot(self) -> bool:
        return self.claim is not None and not self.claim["ending"]


def grant(
    worker: DaskWorker, cluster: Iterable[DaskWorker], settings: Settings, is_new: bool
) -> dict[str, Any]:
    """All that the worker has, up to what the site states. `is_new` if it began for this pilot."""
    end = worker.end
    if is_new and (lifetime := settings["lifetime"]):
        end = min(end, worker.started + lifetime - min(START_UP_SECONDS, lifetime / 10))
    return {
        "cpus": min(worker.threads, settings["cpus"] or inf),
        "memory": min(worker.memory, settings["memory"] or inf),
        "gpus": _gpus(worker, cluster, settings["gpus"]),
        "end": end,
    }


def _gpus(worker: DaskWorker, cluster: Iterable[DaskWorker], stated: int | None) -> list[str]:
    """Workers of one machine that see the same GPUs divide them, each from the first that it lists.

    A worker that names none has none, unless the site says how many its machine has for it.
    """
    neighbours = [x for x in cluster if x.machine == worker.machine]
    taken = {id for x in neighbours if x.claim and x.has_pilot for id in x.claim["gpus"]}
    if worker.gpus is None:
        visible, share = [str(id) for id in range(stated or 0)], stated
    else:
        sharing = sum(set(x.gpus or ()) == set(worker.gpus) for x in neighbours)
        visible = worker.gpus
        share = max(1, len(visible) // sharing) if stated is None else stated
    return [id for id in visible if id not in taken][:share]
