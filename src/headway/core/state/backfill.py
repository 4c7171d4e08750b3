"""What a pass over the queues leaves for the next: backfill reservations, and waits for data."""

from collections.abc import Container, Mapping, Sequence
from math import inf
from typing import Final

from headway.core.calendar.overlay import BackfillReservation
from headway.core.calendar.timelines import WorkerTimeline
from headway.core.reasons.waits import AwaitsNearerWorker


class BackfillState:
    def __init__(self) -> None:
        self.reservations: Mapping[int, BackfillReservation] = {}
        """The room kept for each job that could not start, as the main queue was last served."""
        self.freed: Sequence[WorkerTimeline] = ()
        """Where resources have come free since the last turn, so that those could move up."""

    def keep(self, reservations: dict[int, BackfillReservation]) -> None:
        self.reservations = reservations

    def forget(self, job: int) -> None:
        self.reservations = {id: each for id, each in self.reservations.items() if id != job}

    def clear(self) -> None:
        self.reservations = {}

    def record_freed(self, timelines: Sequence[WorkerTimeline]) -> None:
        self.freed = timelines


class DataWaits:
    """The jobs that leave free workers idle, to wait for a busy one that has their inputs."""

    def __init__(self) -> None:
        self._reasons: dict[int, AwaitsNearerWorker] = {}
        self.reasons: Final[Mapping[int, AwaitsNearerWorker]] = self._reasons
        """By job, for the jobs that chose to wait in the latest pass."""
        self.review_at = inf
        self._since: dict[int, float] = {}

    def since(self, job: int) -> float:
        """Since when a job has waited so without starting anything, or infinity."""
        return self._since.get(job, inf)

    def add(self, job: int, reason: AwaitsNearerWorker, now: float, review_at: float) -> None:
        self._since[job] = min(self.since(job), now)
        if job not in self._reasons:
            self._reasons[job] = reason
            self.review_at = min(self.review_at, review_at)

    def end(self, job: int) -> None:
        self._since.pop(job, None)

    def begin_pass(self, jobs: Container[int]) -> None:
        """Every job chooses afresh. Those that are not among `jobs` have left memory."""
        self._reasons.clear()
        self.review_at = inf
        if self._since:
            self._since = {id: since for id, since in self._since.items() if id in jobs}

    def shift(self, seconds: float) -> None:
        self._since = {id: since + seconds for id, since in self._since.items()}
