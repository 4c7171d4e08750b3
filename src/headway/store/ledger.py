"""Who held how many CPUs and GPUs when, and how busy they kept those GPUs.

It outlasts the jobs and bookings that it comes from.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headway.core.events import Changes
from headway.core.state.bookings import Booking
from headway.model.gpus import WHOLE_DEVICE
from headway.model.jobs import Attempt, JobSpec, Outcome
from headway.model.measurements import Measurements
from headway.model.resources import Needs


class Charge(NamedTuple):
    user: str
    booked: bool
    started: float
    ended: float
    cpu_seconds: float
    gpu_seconds: float
    measured_gpu_seconds: float = 0.0
    """Those of the `gpu_seconds` of which it is known how they were used."""
    used_gpu_seconds: float = 0.0

    @classmethod
    def of_task(
        cls,
        spec: JobSpec,
        *,
        granted: Needs,
        started: float,
        ended: float,
        paused: float,
        use: Measurements | None,
    ) -> "Charge":
        """`granted` is what it has of its first node. Paused, it keeps all but its CPUs."""
        seconds = max(ended - started, 0.0)
        node_seconds_run = max(seconds - paused, 0.0) * spec.nodes
        gpu_seconds = granted.gpus * granted.each_gpu.share / WHOLE_DEVICE * seconds * spec.nodes
        busy = use.mean.gpus if use else None
        return cls(
            user=spec.user,
            booked=False,
            started=started,
            ended=started + seconds,
            cpu_seconds=granted.cpus * node_seconds_run,
            gpu_seconds=gpu_seconds,
            measured_gpu_seconds=0.0 if busy is None else gpu_seconds,
            used_gpu_seconds=min(busy or 0.0, granted.gpus) * node_seconds_run,
        )

    @classmethod
    def of_booking(cls, booking: Booking, ended: float) -> "Charge":
        seconds = max(ended - booking.start, 0.0)
        thousandths = sum(device.amount for node in booking.nodes for device in node.devices)
        return cls(
            user=booking.spec.user,
            booked=True,
            started=booking.start,
            ended=ended,
            cpu_seconds=sum(node.needs.cpus for node in booking.nodes) * seconds,
            gpu_seconds=thousandths / WHOLE_DEVICE * seconds,
        )

    def times(self, factor: float) -> "Charge":
        return self._replace(
            cpu_seconds=factor * self.cpu_seconds,
            gpu_seconds=factor * self.gpu_seconds,
            measured_gpu_seconds=factor * self.measured_gpu_seconds,
            used_gpu_seconds=factor * self.used_gpu_seconds,
        )

    def share_within(self, since: float, until: float) -> float:
        overlap = min(self.ended, until) - max(self.started, since)
        return overlap / (self.ended - self.started) if overlap > 0 else 0.0


def enter(database: sqlite3.Connection, changes: Changes) -> None:
    database.executemany(
        """
        INSERT INTO ledger
        VALUES (CAST(?4 / 60 AS INT), CAST(?3 / 60 AS INT), ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
        ON CONFLICT (last_minute, first_minute, user, booked) DO UPDATE SET
            started = min(started, ?3), ended = max(ended, ?4),
            cpu_seconds = cpu_seconds + ?5, gpu_seconds = gpu_seconds + ?6,
            measured_gpu_seconds = measured_gpu_seconds + ?7,
            used_gpu_seconds = used_gpu_seconds + ?8
        """,
        (charge for charge in charges_in(changes) if charge.ended > charge.started),
    )


def totals(database: sqlite3.Connection, since: float, until: float) -> Iterable[Charge]:
    """One charge for each user's tasks, and one for their bookings. Rows count pro rata."""
    rows = database.execute(
        """
        SELECT user, booked, ?1, ?2, sum(cpu_seconds * share), sum(gpu_seconds * share),
            sum(measured_gpu_seconds * share), sum(used_gpu_seconds * share)
        FROM (
            SELECT *, (min(ended, ?2) - max(started, ?1)) / (ended - started) AS share FROM ledger
            WHERE last_minute >= CAST(?1 / 60 AS INT) AND ended > ?1 AND started < ?2
        ) GROUP BY user, booked
        """,
        (since, until),
    )
    return [Charge(*row) for row in rows]


def charges_in(changes: Changes) -> Iterator[Charge]:
    for update in changes.history.attempts:
        attempt = update.attempt
        if end := attempt.outcome:
            yield _of_attempt(changes.jobs[attempt.job].spec, attempt, end)
    for attempt in changes.history.withdrawn:
        if end := attempt.outcome:
            yield _of_attempt(changes.jobs[attempt.job].spec, attempt, end).times(-1)
    for booking in changes.bookings.values():
        if booking.ended is not None:
            yield Charge.of_booking(booking, booking.ended)


def _of_attempt(spec: JobSpec, attempt: Attempt, end: Outcome) -> Charge:
    return Charge.of_task(
        spec,
        granted=attempt.needs,
        started=end.started,
        ended=end.ended,
        paused=attempt.paused,
        use=end.use,
    )
