"""Telling a worker that fails every task from a job that fails on every worker.

A worker's *streak* is its failures since its last success. It counts against the worker only for
work that goes well on another worker meanwhile, and only as far as it is unlikely at the rate at
which that work fails anyway. Each sweep is a kind of work, and so are one user's single jobs of one
name. None of this is stored: a new server starts with no opinion.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import inf

MIN_STREAK = 5
MAX_CHANCE = 0.001
"""The chance that a sound worker would ever have a streak that counts against it."""
MAX_KINDS = 1000
MAX_TASKS_REMEMBERED = 1000

Kind = Hashable
Task = tuple[int, int]
"""A job and an index."""


class _Streak:
    def __init__(self, now: float) -> None:
        self.since = now
        self.kinds: Counter[Kind] = Counter()
        self.tasks: list[Task] = []


class _Tally:
    """How one kind of work has gone."""

    def __init__(self) -> None:
        self.successes = 0
        self.failures = 0
        """Only on workers that went on to succeed, so that two bad ones cover for neither."""
        self.last_success = -inf
        self.quick_on: set[str] = set()
        """The workers on which it has succeeded in a lane."""


class Health:
    def __init__(self) -> None:
        self._streaks: dict[str, _Streak] = {}
        self._quarantines: Counter[str] = Counter()
        self._tallies: dict[Kind, _Tally] = {}

    def streak_length(self, worker: str) -> int:
        return self._streaks[worker].kinds.total()

    def failed_tasks(self, worker: str) -> Sequence[Task]:
        """The latest failures of a worker's streak that have not been refunded."""
        return self._streaks[worker].tasks if worker in self._streaks else ()

    def was_quick_on(self, worker: str, kind: Kind) -> bool:
        return kind in self._tallies and worker in self._tallies[kind].quick_on

    def is_unlikely(self, worker: str, going_well: Callable[[Kind], int]) -> bool:
        """Whether a worker's streak is too long for chance.

        `going_well` counts the tasks of a kind that run on workers with no streak.
        """
        streak = self._streaks[worker]
        if streak.kinds.total() < MIN_STREAK:
            return False
        chance = 1.0
        counted = trials = 0
        for kind, failures in streak.kinds.items():
            tally = self._tallies.get(kind) or _Tally()
            running = going_well(kind)
            if running or tally.last_success >= streak.since:
                seen = tally.successes + tally.failures + running
                chance *= ((tally.failures + 1) / (seen + 2)) ** failures
                counted += failures
                trials += seen
        return counted >= MIN_STREAK and chance * trials <= MAX_CHANCE

    def record_success(self, worker: str, kind: Kind, now: float, in_lane: bool) -> None:
        tally = self._tally(kind)
        if in_lane:
            tally.quick_on.add(worker)
        tally.successes += 1
        tally.last_success = now
        if streak := self._streaks.get(worker):
            for failed, count in streak.kinds.items():
                self._tally(failed).failures += count
        self.forget(worker)

    def record_failure(self, worker: str, kind: Kind, task: Task, now: float) -> None:
        streak = self._streaks.setdefault(worker, _Streak(now))
        streak.kinds[kind] += 1
        streak.tasks.append(task)
        del streak.tasks[:-MAX_TASKS_REMEMBERED]

    def record_quarantine(self, worker: str) -> int:
        """Returns how many others the worker has had since its last success."""
        self._quarantines[worker] += 1
        return self._quarantines[worker] - 1

    def take_failed_tasks(self, worker: str) -> list[Task]:
        streak = self._streaks[worker]
        tasks, streak.tasks = streak.tasks, []
        return tasks

    def end_streak(self, worker: str) -> None:
        self._streaks.pop(worker, None)

    def forget(self, worker: str) -> None:
        self._streaks.pop(worker, None)
        self._quarantines.pop(worker, None)

    def _tally(self, kind: Kind) -> _Tally:
        """The kinds that have not been heard of for longest are forgotten."""
        tally = self._tallies.pop(kind, None) or _Tally()
        self._tallies[kind] = tally
        if len(self._tallies) > MAX_KINDS:
            del self._tallies[next(iter(self._tallies))]
        return tally
