"""What has held each worker's CPUs and each of its GPUs in the last weeks, for the calendar.

Attempts that follow closely on one another share a row, so that a sweep of a million tasks has one
row for each worker and GPU. Long attempts share with those of their job, and short ones with those
of their user.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from headway.core.events import Changes
from headway.core.state.bookings import Booking
from headway.model.jobs import Attempt, Outcome
from headway.store.transactions import Transactions

KEPT_SECONDS = 28 * 86400
SHORT_SECONDS = 60.0
"""An attempt is short if it takes less, and follows closely if it starts within this time."""
CPUS = ""
"""What a row has in place of a GPU's id if it is about CPUs."""
_ROWS_BETWEEN_PURGES = 64
_ROWS_PER_PURGE = 256
"""A purge looks only at the first rows, so it is quick and small enough for a full disk."""

_EXTEND = """
    UPDATE past_work SET
        started = min(started, :started), ended = max(ended, :ended),
        job = CASE WHEN job = :job THEN job ELSE 0 END,
        largest = max(largest, :largest), amount_seconds = amount_seconds + :amount_seconds,
        attempts = attempts + :attempts, failed = failed + :failed,
        interrupted = interrupted + :interrupted
    WHERE rowid = (
        SELECT rowid FROM past_work
        WHERE worker = :worker AND ended >= :started - :gap AND started <= :ended + :gap
        AND (gpu, user, series) = (:gpu, :user, :series) ORDER BY ended DESC LIMIT 1
    )
"""
_INSERT = """
    INSERT INTO past_work VALUES (
        :worker, :gpu, :user, :series, :job, :booking, :started, :ended,
        :largest, :amount_seconds, :attempts, :failed, :interrupted
    )
"""
_PURGE = """
    DELETE FROM past_work
    WHERE ended < ? AND rowid IN (SELECT rowid FROM past_work ORDER BY rowid LIMIT ?)
"""
_LATEST = """
    SELECT gpu, work.user, job, work.booking,
        coalesce(jobs.name, json_extract(bookings.booking, '$.spec.name')), jobs.id IS NOT NULL,
        started, work.ended, largest, amount_seconds, attempts, failed, interrupted
    FROM past_work AS work
    LEFT JOIN jobs ON jobs.id = job LEFT JOIN bookings ON bookings.id = work.booking
    WHERE worker = ? AND work.ended > ? AND started < ? AND (attempts > 0 OR work.booking)
    ORDER BY work.ended DESC LIMIT ?
"""


class PastWork(NamedTuple):
    """Amounts are CPUs, or thousandths of the GPU."""

    gpu: str
    user: str
    job: int
    """0 for a booking, and for the attempts of several jobs."""
    booking: int
    name: str | None
    has_job: bool
    """Whether there is one job, which has not been pruned."""
    started: float
    ended: float
    largest: int
    """The most that any one attempt held."""
    amount_seconds: float
    attempts: int
    failed: int
    interrupted: int


class _Row(Struct, kw_only=True, gc=False):
    worker: str
    gpu: str
    user: str
    series: str
    """Rows are merged only within a series."""
    job: int = 0
    booking: int = 0
    started: float
    ended: float
    largest: int
    amount_seconds: float
    attempts: int = 0
    failed: int = 0
    interrupted: int = 0

    def is_close_to(self, other: "_Row") -> bool:
        return max(self.started, other.started) <= min(self.ended, other.ended) + SHORT_SECONDS

    def absorb(self, other: "_Row") -> None:
        """Do what `_EXTEND` does to a stored row."""
        self.started = min(self.started, other.started)
        self.ended = max(self.ended, other.ended)
        if self.job != other.job:
            self.job = 0
        self.largest = max(self.largest, other.largest)
        self.amount_seconds += other.amount_seconds
        self.attempts += other.attempts
        self.failed += other.failed
        self.interrupted += other.interrupted


class PastWorkTable:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def enter(self, changes: Changes) -> None:
        """Call it within the turn's transaction."""
        database = self._transactions.database
        for row in _merged(_rows_in(changes)):
            values = asdict(row) | {"gap": SHORT_SECONDS}
            if database.execute(_EXTEND, values).rowcount:
                continue
            rowid = database.execute(_INSERT, values).lastrowid
            if rowid and rowid % _ROWS_BETWEEN_PURGES == 0:
                database.execute(_PURGE, (changes.now - KEPT_SECONDS, _ROWS_PER_PURGE))

    def latest(self, worker: str, since: float, until: float, most: int) -> list[PastWork]:
        """What a worker held within a period, with the last to end first."""
        rows = self._transactions.read(_LATEST, worker, since, until, most)
        return [PastWork(*row) for row in rows]


def _merged(rows: Iterator[_Row]) -> Iterator[_Row]:
    """One turn may end thousands of attempts, which then cost only a few statements."""
    growing: dict[tuple[str, ...], _Row] = {}
    for row in rows:
        key = (row.worker, row.gpu, row.user, row.series)
        earlier = growing.get(key)
        if earlier and earlier.is_close_to(row):
            earlier.absorb(row)
            continue
        if earlier:
            yield earlier
        growing[key] = row
    yield from growing.values()


def _rows_in(changes: Changes) -> Iterator[_Row]:
    for attempt in (update.attempt for update in changes.history.attempts):
        if attempt.outcome:
            user = changes.jobs[attempt.job].spec.user
            yield from _rows_of_attempt(attempt, attempt.outcome, user, count=1)
    for attempt in changes.history.withdrawn:
        if attempt.outcome:
            user = changes.jobs[attempt.job].spec.user
            as_entered = replace(attempt.outcome, interrupted=True)
            yield from _rows_of_attempt(attempt, as_entered, user, count=-1)
    for booking in changes.bookings.values():
        if booking.ended is not None and booking.ended > booking.start:
            yield from _rows_of_booking(booking, booking.ended)


def _rows_of_attempt(attempt: Attempt, outcome: Outcome, user: str, count: int) -> Iterator[_Row]:
    """A `count` of -1 takes it back. An attempt records its GPUs only for its first node."""
    seconds = outcome.ended - outcome.started
    if seconds <= 0:
        return
    workers = attempt.worker.split(",")
    held = [(worker, CPUS, attempt.needs.cpus) for worker in workers]
    held += [(workers[0], gpu, attempt.needs.each_gpu.share) for gpu in attempt.gpus]
    for worker, gpu, amount in held:
        yield _Row(
            worker=worker,
            gpu=gpu,
            user=user,
            series="short" if seconds < SHORT_SECONDS else str(attempt.job),
            job=attempt.job,
            started=outcome.started,
            ended=outcome.ended,
            largest=amount,
            amount_seconds=count * amount * seconds,
            attempts=count,
            failed=count if outcome.failure and not outcome.interrupted else 0,
            interrupted=count if outcome.interrupted else 0,
        )


def _rows_of_booking(booking: Booking, ended: float) -> Iterator[_Row]:
    for node in booking.nodes:
        held = {CPUS: node.needs.cpus} | {each.device: each.amount for each in node.devices}
        for gpu, amount in held.items():
            yield _Row(
                worker=node.worker,
                gpu=gpu,
                user=booking.spec.user,
                series=booking.label,
                booking=booking.id,
                started=booking.start,
                ended=ended,
                largest=amount,
                amount_seconds=amount * (ended - booking.start),
            )
