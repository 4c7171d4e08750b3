"""The workers and sites that a job could run on. The server is asked only when a job needs it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from headway import BadInputError, Client, RefusedError
from headway_slurm.demand import Layout
from headway_slurm.units import MEGABYTE

Target = frozenset[str]
"""Names and labels that a worker must all have."""


class Machine(NamedTuple):
    """A worker, or a site that may provide `copies` of them. An amount of None is not known."""

    name: str
    host: str
    names: frozenset[str]
    cpus: int | None
    memory: int | None
    gpus: int | None
    resources: Mapping[str, int]
    copies: int = 1

    def holds(self, layout: Layout) -> bool:
        offered = (self.cpus, self.memory, self.gpus)
        needed = (layout.cpus, layout.megabytes * MEGABYTE, layout.gpus)
        return all(has is None or has >= needs for has, needs in zip(offered, needed, strict=True))


class Machines:
    def __init__(self, client: Client) -> None:
        self._client = client

    @cached_property
    def workers(self) -> list[Machine]:
        return [
            Machine(
                name=worker.name,
                host=worker.host,
                names=frozenset(filter(None, (worker.name, worker.rack, *worker.labels))),
                cpus=worker.cpus,
                memory=worker.memory,
                gpus=len(worker.gpus),
                resources=worker.resources,
            )
            for worker in self._client.workers.list().workers
        ]

    @cached_property
    def sites(self) -> list[Machine]:
        return [
            Machine(
                name=site.name,
                host="",
                names=frozenset([site.name]),
                cpus=site.cpus,
                memory=site.memory,
                gpus=site.gpus,
                resources={},
                copies=site.max_pilots,
            )
            for site in self._client.sites.list()
        ]

    def knows(self, label: str) -> bool:
        """Whether a worker has this name, label or rack, or a site's pilots would."""
        if any(label in worker.names for worker in self.workers):
            return True
        return any(self._site_has(site, frozenset([label])) for site in self.sites)

    def workers_called(self, host: str) -> list[str]:
        """The worker of this name, or else those on this host."""
        named = [worker.name for worker in self.workers if worker.name == host]
        return named or [x.name for x in self.workers if host in (x.host, x.host.split(".")[0])]

    def allowed(self, targets: Sequence[Target], excluded: Sequence[str]) -> list[Machine]:
        workers = [x for x in self.workers if any(target <= x.names for target in targets)]
        sites = [x for x in self.sites if any(self._site_has(x, target) for target in targets)]
        return [machine for machine in (*workers, *sites) if machine.name not in excluded]

    def _site_has(self, site: Machine, target: Target) -> bool:
        """Sites are listed without their labels, but a job for one that they lack is refused."""
        if target <= site.names:
            return True
        on = "+".join(site.names | target)
        try:
            self._client.dry_run(["true"], on=on, sandbox=True, cwd="/", clean_env=True)
        except (RefusedError, BadInputError):
            return False
        return True
