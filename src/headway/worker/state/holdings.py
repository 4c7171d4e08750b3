"""What a deputy's attempts hold of their worker, and what that leaves for another."""

from collections import Counter
from collections.abc import Collection

from headway.model.gpus import WHOLE_DEVICE
from headway.model.resources import Offer
from headway.worker.state.events import Holding
from headway.worker.state.leases import HeldLease, Run, gpu_shares


class Holdings:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._free = Counter(offer.amounts())
        self._gpus: Counter[str] = Counter()
        """The thousandths that are held of each GPU."""
        self.elsewhere = Holding()
        """What the attempts of the worker's other deputies hold."""

    def total(self) -> Holding:
        amounts = Counter(self._offer.amounts()) - self._free
        return Holding(dict(amounts), dict(self._gpus))

    def available(self, kind: str) -> int:
        return self._free[kind] - self.elsewhere.amounts.get(kind, 0)

    def is_alone_on(self, run: Run, gpu: str) -> bool:
        return self._held_share(gpu) == run.gpus[gpu]

    def room_for_task(self, lease: HeldLease) -> tuple[str, ...] | None:
        """The GPUs for a lease's next task, or None if any resource that it needs is not free."""
        for kind, amount in lease.task_amounts.items():
            if self.available(kind) < amount:
                return None
        needs = lease.terms.needs
        free: list[str] = []
        for gpu in lease.terms.gpus:
            wanted = needs.each_gpu.share * (free.count(gpu) + 1)
            if gpu in self._offer.gpus and self._held_share(gpu) + wanted <= WHOLE_DEVICE:
                free.append(gpu)
        return tuple(free[: needs.gpus]) if len(free) >= needs.gpus else None

    def recount(self, run: Run) -> None:
        """Count a run by its lease's present terms. A paused one keeps all but its CPUs."""
        self.release(run)
        run.holding = run.lease.task_amounts
        if not run.holds_cpus:
            run.holding = {kind: amount for kind, amount in run.holding.items() if kind != "cpus"}
        for kind, amount in run.holding.items():
            self._free[kind] -= amount
        if run.gpu_ids:
            run.gpus = gpu_shares(run.gpu_ids, run.lease.terms.needs)
            self._gpus.update(run.gpus)

    def release(self, run: Run) -> None:
        for kind, amount in run.holding.items():
            self._free[kind] += amount
        if run.gpus:
            self._gpus -= Counter(run.gpus)

    def check_invariants(self, runs: Collection[Run]) -> None:
        free = Counter(self._offer.amounts())
        for run in runs:
            free.subtract(run.holding)
        assert free == self._free
        assert all(amount >= 0 for kind, amount in free.items() if kind != "memory"), free
        assert self._gpus == sum((Counter(run.gpus) for run in runs), Counter())
        for gpu, share in self._gpus.items():
            assert gpu in self._offer.gpus and share <= WHOLE_DEVICE, self._gpus

    def _held_share(self, gpu: str) -> int:
        return self._gpus[gpu] + self.elsewhere.gpus.get(gpu, 0)
