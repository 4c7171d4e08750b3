"""Telling a worker that fails every task from a job that fails on every worker.

A worker's *streak* is its failures since its last success. It counts against the worker only for
work that goes well on another worker meanwhile, and only as far as it is unlikely at the rate at
which that work fails anyway. Each sweep is a kind of work, and so are one user's single jobs of one
name.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from math import inf

MIN_STREAK = 5
MAX_CHANCE = 0.001
"""That a sound worker would ever have such a streak."""
MAX_KINDS = 1000
MAX_TASKS_REMEMBERED = 1000

Kind = Hashable


class Streak:
    def __init__(self, now: float) -> None:
        self.since = now
        self.kinds: Counter[Kind] = Counter()
        self.tasks: list[tuple[int, int]] = []
        """The job and the index of each failure."""


class _Tally:
    def __init__(self) -> None:
        self.successes = 0
        self.failures = 0
        """Only those of workers that went on to succeed, so that two bad ones cover for neither."""
        self.last_success = -inf
        self.quick_on: set[str] = set()
        """The workers on which it has succeeded in a lane."""


class Health:
    """None of it is stored: a new server starts with no opinion."""

    def __init__(self) -> None:
        self.streaks: dict[str, Streak] = {}
        self.times_set_aside: Counter[str] = Counter()
        self._tallies: dict[Kind, _Tally] = {}

    def succeeded(self, worker: str, kind: Kind, now: float, in_lane: bool) -> None:
        tally = self._tally(kind)
        if in_lane:
            tally.quick_on.add(worker)
        tally.successes, tally.last_success = tally.successes + 1, now
        if streak := self.streaks.get(worker):
            for failed, count in streak.kinds.items():
                self._tally(failed).failures += count
        self.forget(worker)

    def failed(self, worker: str, kind: Kind, task: tuple[int, int], now: float) -> Streak:
        streak = self.streaks.setdefault(worker, Streak(now))
        streak.kinds[kind] += 1
        streak.tasks.append(task)
        del streak.tasks[:-MAX_TASKS_REMEMBERED]
        return streak

    def was_quick_on(self, worker: str, kind: Kind) -> bool:
        return kind in self._tallies and worker in self._tallies[kind].quick_on

    def forget(self, worker: str) -> None:
        self.streaks.pop(worker, None)
        self.times_set_aside.pop(worker, None)

    def damns(self, streak: Streak, going_well: Callable[[Kind], int]) -> bool:
        """`going_well` counts the tasks of a kind that run on workers with no streak."""
        chance, count, trials = 1.0, 0, 0
        if streak.kinds.total() < MIN_STREAK:
            return False
        for kind, failures in streak.kinds.items():
            tally, running = self._tallies.get(kind) or _Tally(), going_well(kind)
            if running or tally.last_success >= streak.since:
                seen = tally.successes + tally.failures + running
                chance *= ((tally.failures + 1) / (seen + 2)) ** failures
                count, trials = count + failures, trials + seen
        return count >= MIN_STREAK and chance * trials <= MAX_CHANCE

    def _tally(self, kind: Kind) -> _Tally:
        """The kinds that have not been heard of for longest are forgotten."""
        tally = self._tallies.pop(kind, None) or _Tally()
        self._tallies[kind] = tally
        if len(self._tallies) > MAX_KINDS:
            del self._tallies[next(iter(self._tallies))]
        return tally
