"""Which jobs could have a quick start, and which wait for the tasks that are pausing for theirs.

None of this is stored. What must outlast the server is on the leases: `quick_until` on a
newcomer's, and `lent_to` on those that it has paused.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Mapping
from math import inf
from typing import Final, NamedTuple

from headway.core.calendar.leases import Lease
from headway.core.policies import UNTIMED_SECONDS
from headway.core.reasons.waits import NoQuickStart
from headway.core.state.group import Group
from headway.core.state.job import Job
from headway.model.messages import Paused

REVIEW_SECONDS = 1.0
"""The least time from one search for quick starts to the next."""

_Entry = tuple[int, float, int]
"""The negated priority, the time limit and the id of a job, which sort a user's candidates."""

Obstacles = dict[int, NoQuickStart | None]
"""What a search found in the way of each job that it tried, by id."""


class PendingStart(NamedTuple):
    """A quick start whose `lenders` have been told to pause."""

    group: Group
    worker: str
    lenders: tuple[Lease, ...]
    give_up_at: float


class QuickStarts:
    def __init__(self) -> None:
        self._lines: dict[str, list[_Entry]] = {}
        self.users: Final[Collection[str]] = self._lines.keys()
        """Those who have candidates. The one who was tried longest ago comes first."""
        self._entries: dict[int, _Entry] = {}
        self.candidates: Final[Collection[int]] = self._entries.keys()
        self._obstacles: dict[str, Obstacles] = {}
        """By user, from the latest search."""
        self._spent: set[int] = set()
        self.spent: Final[Collection[int]] = self._spent
        """The jobs that have had their chance, and have not started."""
        self._pending: dict[str, PendingStart] = {}
        self.pending: Final[Mapping[str, PendingStart]] = self._pending
        """By user."""
        self._pauses: dict[int, Paused | None] = {}
        self.pauses: Final[Mapping[int, Paused | None]] = self._pauses
        """For each lender of a pending start, its worker's report that it has paused, if any."""
        self.is_active = False
        """Whether any worker has measured its memory. Until then there are no candidates."""
        self.next_worker = 0
        """The place in the roster at which the next search begins."""
        self._has_news = False
        self._reviewed_at = -inf
        self._retry_at = inf

    # Candidates

    def activate(self) -> None:
        self.is_active = True

    def add(self, job: Job) -> None:
        entry = (-job.spec.priority, job.spec.time or UNTIMED_SECONDS, job.id)
        if self._entries.get(job.id) != entry:
            self.withdraw(job)
            self._entries[job.id] = entry
            insort(self._lines.setdefault(job.spec.user, []), entry)
        self._has_news = True

    def withdraw(self, job: Job) -> None:
        if entry := self._entries.pop(job.id, None):
            line = self._lines[job.spec.user]
            del line[bisect_left(line, entry)]
            if not line:
                del self._lines[job.spec.user]
                self._obstacles.pop(job.spec.user, None)

    def spend(self, job: Job) -> None:
        self.withdraw(job)
        self._spent.add(job.id)

    def forget(self, job: Job) -> None:
        """A job has started or ended, and so is no longer new."""
        self.withdraw(job)
        self._spent.discard(job.id)

    def take_turn(self, user: str, most: int) -> list[int]:
        """The ids of a user's first candidates. That user then comes last among `users`."""
        line = self._lines[user] = self._lines.pop(user)
        return [id for _, _, id in line[:most]]

    def record_obstacles(self, user: str, obstacles: Obstacles) -> None:
        self._obstacles[user] = obstacles

    def obstacle_of(self, job: Job) -> NoQuickStart | None:
        """None for a job that is no candidate, or that no search has yet had to pass over."""
        obstacles = self._obstacles.get(job.spec.user)
        if obstacles is None or job.id not in self._entries:
            return None
        return obstacles.get(job.id, NoQuickStart.ANOTHER_FIRST)

    # Starts that are pending

    def begin(self, start: PendingStart) -> None:
        self._pending[start.group.job.spec.user] = start
        self._pauses.update(dict.fromkeys(lease.id for lease in start.lenders))

    def record_pause(self, report: Paused, lease: Lease) -> None:
        self._pauses[lease.id] = report

    def end(self, user: str) -> dict[Lease, Paused | None]:
        self._has_news = True
        return {lease: self._pauses.pop(lease.id) for lease in self._pending.pop(user).lenders}

    # When to search

    @property
    def review_at(self) -> float:
        if not self._lines:
            return inf
        return max(self._reviewed_at + REVIEW_SECONDS, -inf if self._has_news else self._retry_at)

    def note_change(self) -> None:
        self._has_news = True

    def record_review(self, now: float, retry_at: float, next_worker: int) -> None:
        """`retry_at` is when time alone may make a quick start possible."""
        self._has_news = False
        self._reviewed_at = now
        self._retry_at = retry_at
        self.next_worker = next_worker

    def shift(self, seconds: float) -> None:
        self._reviewed_at += seconds
        self._retry_at += seconds
        for user, start in self._pending.items():
            self._pending[user] = start._replace(give_up_at=start.give_up_at + seconds)
