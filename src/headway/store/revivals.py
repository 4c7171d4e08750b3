"""Which stored jobs the scheduler needs, when a job is retried.

Those are the jobs that were skipped because of it, with all that they depend on. One that another
failure still keeps skipped stays on disk. So retrying a thousand jobs one by one loads the job
that comes after them all once, and not a thousand times.
"""

from collections import deque
from functools import lru_cache
from heapq import heappop, heappush
from typing import NamedTuple

from headway.model.jobs import State
from headway.store.reader import Reader

_JOBS_REMEMBERED = 64


class _Requirement(NamedTuple):
    """A job that must succeed: as a whole, or `per_task`."""

    job: int
    per_task: bool


class Revivals:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._revived: set[int] = set()
        """The jobs that may come back to life in this turn, whatever is stored of them."""
        self._requirements = lru_cache(_JOBS_REMEMBERED)(self._read_requirements)

    def jobs_affected(self, retried: int) -> list[int]:
        if not self._reader.has_job(retried):
            return []
        affected: set[int] = set()
        unseen, found = [retried], {retried}
        while unseen:
            id = heappop(unseen)  # Oldest first, so that all its dependencies have been decided.
            if id == retried or not self._stays_skipped(id):
                self._revived.add(id)
                affected.update([id], self._reader.spec(id).dependencies)
                for dependant in set(self._reader.dependants_with_skipped_tasks(id)) - found:
                    found.add(dependant)
                    heappush(unseen, dependant)
        return sorted(affected)

    def end_turn(self) -> None:
        self._revived.clear()

    def _stays_skipped(self, id: int) -> bool:
        """The search begins where the last one stopped, at what most likely has still failed."""
        requirements = self._requirements(id)
        for _ in range(len(requirements)):
            if self._has_failed(requirements[0]):
                return True
            requirements.rotate(-1)
        return False

    def _has_failed(self, requirement: _Requirement) -> bool:
        if requirement.job in self._revived:
            return False
        info = self._reader.info(requirement.job)
        if requirement.per_task and info.counts[State.SUCCEEDED]:
            return False
        return info.state.finished and info.state is not State.SUCCEEDED

    def _read_requirements(self, id: int) -> deque[_Requirement]:
        spec = self._reader.spec(id)
        whole = [_Requirement(job, per_task=False) for job in spec.after]
        return deque(whole + [_Requirement(job, per_task=True) for job in spec.after_each])
