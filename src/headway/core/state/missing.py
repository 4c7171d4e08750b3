"""Attempts that were given up with their worker, which may yet return with them."""

from math import inf

from msgspec import Struct

from headway.core.calendar.leases import Lease, Place
from headway.core.reasons.story import Placement
from headway.model.jobs import Attempt, Outcome


class Missing(Struct, omit_defaults=True, kw_only=True):
    """Attempts of one lease that were given up together, and what it takes to have them back.

    An attempt stays here until it returns, or its task is cancelled or has started again.
    """

    worker: str
    """Its identity."""
    name: str
    attempts: dict[int, tuple[int, float | None]]
    """By index, each attempt's number, and when it started if that was heard."""
    given_up: float
    place: Place
    time: float | None
    origin: float
    """From when they count their time limit, as far as they have not been paused since."""
    pause_at: float | None = None
    """When their worker was to pause them, or did."""
    paused: float = 0.0
    """For how long they had been paused when they were given up."""
    vacated: bool = False
    failed: tuple[int, ...] = ()
    """The tasks that failed by being given up."""
    placement: Placement | None = None

    @classmethod
    def of(
        cls, lease: Lease, name: str, attempts: dict[int, tuple[int, float | None]], now: float
    ) -> "Missing":
        pause_at = lease.paused_at if lease.paused else lease.schedule.pause_at
        return cls(
            worker=lease.worker,
            name=name,
            attempts=attempts,
            given_up=now,
            place=lease.vacated or lease.places[0],
            time=lease.time,
            origin=lease.paused_at - lease.ran if lease.paused else lease.origin,
            pause_at=pause_at if pause_at < inf else None,
            paused=lease.time_paused(now),
            vacated=lease.vacated is not None,
            placement=lease.placement,
        )

    def attempt(self, job: int, index: int, outcome: Outcome) -> Attempt:
        """The record of one of them, with this outcome."""
        return Attempt(
            job=job,
            index=index,
            number=self.attempts[index][0],
            worker=self.name,
            needs=self.place.granted,
            gpus=self.place.gpus,
            time=self.time,
            started=outcome.started,
            outcome=outcome,
            paused=self.paused,
        )
