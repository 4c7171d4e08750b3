"""Who held how many CPUs and GPUs when. It outlasts the jobs and bookings that it comes from."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.state.bookings import Booking
from headway.model.jobs import JobSpec


class Charge(NamedTuple):
    user: str
    booked: bool
    started: float
    ended: float
    cpu_seconds: float
    gpu_seconds: float

    @classmethod
    def of_task(cls, spec: JobSpec, started: float, ended: float, paused: float) -> "Charge":
        """While it is paused, a task keeps its GPUs and not its CPUs."""
        seconds, group = max(ended - started, 0.0), spec.group
        return cls(
            user=spec.user,
            booked=False,
            started=started,
            ended=started + seconds,
            cpu_seconds=group.needs.cpus * max(seconds - paused, 0.0) * group.nodes,
            gpu_seconds=group.needs.gpus * seconds * group.nodes,
        )

    @classmethod
    def of_booking(cls, booking: Booking, ended: float) -> "Charge":
        seconds = max(ended - booking.start, 0.0)
        return cls(
            user=booking.spec.user,
            booked=True,
            started=booking.start,
            ended=ended,
            cpu_seconds=sum(node.needs.cpus for node in booking.nodes) * seconds,
            gpu_seconds=sum(node.needs.gpus for node in booking.nodes) * seconds,
        )

    def refunded(self) -> "Charge":
        """The charge that cancels this one."""
        return self._replace(cpu_seconds=-self.cpu_seconds, gpu_seconds=-self.gpu_seconds)

    def share_within(self, since: float, until: float) -> float:
        overlap = min(self.ended, until) - max(self.started, since)
        return overlap / (self.ended - self.started) if overlap > 0 else 0.0


def enter(database: sqlite3.Connection, changes: Changes) -> None:
    database.executemany(
        """
        INSERT INTO ledger
        VALUES (CAST(?4 / 60 AS INT), CAST(?3 / 60 AS INT), ?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT (last_minute, first_minute, user, booked) DO UPDATE SET
            started = min(started, ?3), ended = max(ended, ?4),
            cpu_seconds = cpu_seconds + ?5, gpu_seconds = gpu_seconds + ?6
        """,
        (charge for charge in _charges(changes) if charge.ended > charge.started),
    )


def totals(database: sqlite3.Connection, since: float, until: float) -> Iterable[Charge]:
    """One charge for each user's tasks, and one for their bookings. Rows count pro rata."""
    rows = database.execute(
        """
        SELECT user, booked, ?1, ?2, sum(cpu_seconds * share), sum(gpu_seconds * share) FROM (
            SELECT *, (min(ended, ?2) - max(started, ?1)) / (ended - started) AS share FROM ledger
            WHERE last_minute >= CAST(?1 / 60 AS INT) AND ended > ?1 AND started < ?2
        ) GROUP BY user, booked
        """,
        (since, until),
    )
    return [Charge(*row) for row in rows]


def _charges(changes: Changes) -> Iterator[Charge]:
    for update in changes.history.attempts:
        attempt = update.attempt
        if end := attempt.outcome:
            yield Charge.of_task(
                changes.jobs[attempt.job].spec, end.started, end.ended, attempt.paused
            )
    for attempt in changes.history.withdrawn:
        if end := attempt.outcome:
            spec = changes.jobs[attempt.job].spec
            yield Charge.of_task(spec, end.started, end.ended, attempt.paused).refunded()
    for booking in changes.bookings.values():
        if booking.ended is not None:
            yield Charge.of_booking(booking, booking.ended)
