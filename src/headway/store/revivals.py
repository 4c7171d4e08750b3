"""Which stored jobs the scheduler needs, when a job is retried.

Those are the jobs that were skipped because of it, with all that they depend on. One that another
failure still keeps skipped stays on disk. So retrying a thousand jobs one by one loads the job
that comes after them all once, and not a thousand times.
"""

from collections.abc import Container
from functools import lru_cache
from heapq import heappop, heappush
from math import inf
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
        self._suspects = lru_cache(_JOBS_REMEMBERED)(lambda id: list[_Requirement]())
        """For a skipped job, those of its requirements that had failed when they were read."""

    def of_whole_retry(self, retried: int) -> list[int]:
        """A job, and all that may come back to life with it in this turn."""
        return [retried, *Search(self, self._reader, retried, self._revived).take()]

    def end_turn(self) -> None:
        self._revived.clear()

    def stays_skipped(self, id: int, revived: Container[int]) -> bool:
        """All its requirements are read only once those that had failed last time no longer do."""
        suspects = self._suspects(id)
        if self._find_failed(suspects, revived):
            return True
        suspects += self._unsuccessful_requirements(id)
        return self._find_failed(suspects, revived)

    def _find_failed(self, suspects: list[_Requirement], revived: Container[int]) -> bool:
        """It drops those that have not failed, up to the first that has."""
        while suspects and (suspects[-1].job in revived or not self._has_failed(suspects[-1])):
            suspects.pop()
        return bool(suspects)

    def _has_failed(self, requirement: _Requirement) -> bool:
        info = self._reader.info(requirement.job)
        if requirement.per_task and info.counts[State.SUCCEEDED]:
            return False
        return info.state.finished and info.state is not State.SUCCEEDED

    def _unsuccessful_requirements(self, id: int) -> list[_Requirement]:
        spec = self._reader.spec(id)
        whole = set(spec.after)
        jobs = self._reader.listings.ended_unsuccessfully([*spec.after, *spec.after_each])
        return [_Requirement(job, per_task=job not in whole) for job in jobs]


class Search:
    """For the jobs with skipped tasks that one retry may revive. It can be made in parts."""

    def __init__(self, revivals: Revivals, reader: Reader, retried: int, revived: set[int]) -> None:
        """It adds the retried job to `revived`, and each that it finds."""
        self._revivals = revivals
        self._reader = reader
        self._revived = revived
        self._unseen: set[int] = set()
        self._oldest_first: list[int] = []
        """A heap of the unseen jobs, so that each is decided after all that it depends on."""
        self.add_revived(retried)

    @property
    def is_over(self) -> bool:
        return not self._unseen

    def add_revived(self, id: int) -> None:
        self._revived.add(id)
        for dependant in set(self._reader.dependants_with_skipped_tasks(id)) - self._unseen:
            self._unseen.add(dependant)
            heappush(self._oldest_first, dependant)

    def take(self, most_looked_at: float = inf) -> list[int]:
        found, looked_at = [], 0
        while self._unseen and looked_at < most_looked_at:
            looked_at += 1
            self._unseen.remove(id := heappop(self._oldest_first))
            if self._reader.has_job(id) and not self._revivals.stays_skipped(id, self._revived):
                found.append(id)
                self.add_revived(id)
        return found
