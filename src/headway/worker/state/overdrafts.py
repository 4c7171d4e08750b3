"""The attempts that have more of a GPU's memory than their part.

A task may have more for as long as it is alone there. That GPU is then *overdrawn*. A neighbour
that arrives waits, so as not to fail for want of memory, and the task is ended if the next
measurement finds it still over.
"""

from collections.abc import Iterable

from headway.model.resources import Offer
from headway.worker.state.leases import EndReason, Overdraft, Run

OVERDRAFT_SECONDS = 10.0
"""An overdraft that no measurement confirms keeps a neighbour waiting no longer than this."""
MAX_OVERDRAFT_GRACE_SECONDS = 30.0
"""The most grace time that a task has when it is ended for an overdraft, since others wait."""


class Overdrafts:
    """An overdraft for which a task is being ended stays as it was until the task has gone."""

    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._runs: set[Run] = set()

    def __bool__(self) -> bool:
        return bool(self._runs)

    @property
    def gpus(self) -> frozenset[str]:
        return frozenset(run.overdraft.gpu for run in self._runs if run.overdraft)

    def on_measured(self, run: Run, gpu: str, memory: int, now: float) -> None:
        needs = run.lease.terms.needs.each_gpu
        if run.end_reason is EndReason.GPU_MEMORY:
            return
        limit = needs.memory_on(self._offer.spec_of(gpu))
        if needs.is_part and 0 < limit < memory:
            run.overdraft = Overdraft(gpu, memory, limit, now)
            self._runs.add(run)
        else:
            self._clear(run)

    def on_exited(self, run: Run) -> None:
        self._runs.discard(run)

    def expire(self, now: float) -> None:
        for run in [x for x in self._runs if x.end_reason is not EndReason.GPU_MEMORY]:
            if run.overdraft and now >= run.overdraft.at + OVERDRAFT_SECONDS:
                self._clear(run)

    def check_invariants(self, runs: Iterable[Run]) -> None:
        assert self._runs == {run for run in runs if run.overdraft}

    def _clear(self, run: Run) -> None:
        run.overdraft = None
        self._runs.discard(run)
