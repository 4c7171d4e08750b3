"""Which of a turn's changes their owners are told of. The messages are stored in the same commit.

Some things come in bursts or flap: restarts, time limits, and a promise that is at risk. Each is
told when it first happens to a job or a booking, and again only after `QUIET_SECONDS` without it.
"""

import sqlite3
from contextlib import suppress
from math import inf
from zoneinfo import ZoneInfo

from msgspec import json

from headway.core.events import Changes
from headway.core.reasons import story
from headway.core.state.bookings import Booking, Idle
from headway.core.state.history import AttemptUpdate
from headway.core.state.job import Job
from headway.core.state.tasks import UNFINISHED, Stage
from headway.model.jobs import Attempt, BookingState, Failure, Occasion, Promise, State
from headway.model.notifications import Address, Message
from headway.model.users import Account
from headway.store.outbox import address_of
from headway.text.notifications import Composer

QUIET_SECONDS = 3600.0
MOVES_APART_SECONDS = 600.0
"""A booking's further moves within this time make one message, which has the latest of them."""
RISK_SECONDS = 5.0
"""How long a promise must stay at risk. Stopping a server and starting it again is no news."""
IDLE_SECONDS = 900.0
"""How long a booking idles before its owner is told, or half the time to its release."""

_NO_RESTARTS = (story.WasCancelled, story.WasRequeued, story.NeverStarted)
"""The interruptions that someone asked for, or that lose no work."""
_OCCASIONS_OF_ENDS = {State.FAILED: Occasion.FAILURE, State.SKIPPED: Occasion.SKIP}


def enter(database: sqlite3.Connection, changes: Changes) -> None:
    """Call it before the bookings are written, since it compares them with what is stored."""
    news = _News(database, changes.now)
    for update in changes.history.attempts:
        outcome = update.attempt.outcome
        if outcome and not outcome.succeeded:
            news.on_attempt(changes.jobs[update.attempt.job], update)
    for note in changes.history.notes:
        news.on_event(changes.jobs[note.job], note.event)
    for booking in changes.bookings.values():
        news.on_booking(booking)


def composer_for(address: Address) -> Composer:
    with suppress(LookupError, ValueError, OSError):  # This host may not know the zone.
        return Composer(ZoneInfo(address.zone or ""))
    return Composer(None)


class _Topic:
    """One kind of news about one job or booking, for an owner who has an address."""

    def __init__(self, database: sqlite3.Connection, address: Address, key: str) -> None:
        self._database = database
        self._user = address.user
        self._key = key
        self.write = composer_for(address)

    def tell(
        self, message: Message, due: float, attempt: tuple[int, int, int] | None = None
    ) -> None:
        self._database.execute(
            "INSERT INTO outbox (user, topic, due, message, attempt) VALUES (?, ?, ?, ?, ?)",
            (self._user, self._key, due, _json(message), _json(attempt)),
        )

    def is_fresh(self, now: float) -> bool:
        """Whether it has not happened for `QUIET_SECONDS`. It now has."""
        was_quiet = now - self.marked_at() >= QUIET_SECONDS
        self.mark(now)
        return was_quiet

    def marked_at(self) -> float:
        query = "SELECT at FROM recent_topics WHERE topic = ?"
        row = self._database.execute(query, (self._key,)).fetchone()
        return row[0] if row else -inf

    def mark(self, at: float) -> None:
        self._database.execute("DELETE FROM recent_topics WHERE at < ?", (at - 2 * QUIET_SECONDS,))
        self._database.execute("REPLACE INTO recent_topics VALUES (?, ?)", (self._key, at))

    def withdraw(self, now: float) -> bool:
        """Take back a message that is not due yet. Says whether there was one."""
        query = "DELETE FROM outbox WHERE user = ? AND topic = ? AND due > ?"
        return bool(self._database.execute(query, (self._user, self._key, now)).rowcount)

    def retract(self) -> None:
        """Take back a message that is no longer true. If none was sent, the next one is fresh."""
        query = "DELETE FROM outbox WHERE user = ? AND topic = ?"
        if self._database.execute(query, (self._user, self._key)).rowcount:
            self._database.execute("DELETE FROM recent_topics WHERE topic = ?", (self._key,))


class _News:
    def __init__(self, database: sqlite3.Connection, now: float) -> None:
        self._database = database
        self._now = now
        self._seen: set[str] = set()

    def on_attempt(self, job: Job, update: AttemptUpdate) -> None:
        attempt, now = update.attempt, self._now
        if _is_restart(job, update) and (topic := self._fresh_topic(job, "restart")):
            topic.tell(topic.write.job_restarted(job, now), now, _key(attempt))
        if _wants_timeout_told(job, attempt) and (topic := self._fresh_topic(job, "time_limit")):
            topic.tell(topic.write.time_limit_reached(job, now), now, _key(attempt))

    def on_event(self, job: Job, event: story.StoryEvent) -> None:
        now, asked = self._now, job.spec.notify_on
        match event:
            case story.Started(workers) if Occasion.START in asked:
                if topic := self._topic(job, "start"):
                    topic.tell(topic.write.job_started(job, now, workers), now)
            case story.RequeueRequested(index) if Occasion.REQUEUE in asked:
                if topic := self._fresh_topic(job, "requeue"):
                    topic.tell(topic.write.job_requeued(job, now, index), now)
            case story.DeadlineChanged() if job.progress.promise is Promise.AT_RISK:
                if topic := self._fresh_topic(job, "risk"):
                    topic.tell(topic.write.deadline_at_risk(job, now), now + RISK_SECONDS)
            case story.DeadlineChanged() if job.progress.promise is not Promise.MISSED:
                if topic := self._topic(job, "risk"):
                    topic.retract()
            case story.Finished() if job.finished and _wants_end_told(job):
                if topic := self._topic(job, "end"):
                    topic.tell(topic.write.job_ended(job, now), now, _first_failure(job))

    def on_booking(self, booking: Booking) -> None:
        spec, now = booking.spec, self._now
        address = self._address(spec.user, Account(spec.account, spec.guest))
        if address is None:
            return
        old = self._stored(booking)
        start, risk, move, idle = (
            _Topic(self._database, address, f"{booking.label} {kind}")
            for kind in ("start", "risk", "move", "idle")
        )
        if booking.ended is not None:
            move.withdraw(now)
            idle.withdraw(now)
            return
        if booking.moves and booking.moves != (old.moves if old else ()):
            if not move.withdraw(now):
                move.mark(max(move.marked_at() + MOVES_APART_SECONDS, now))
            move.tell(move.write.booking_moved(booking, booking.moves[-1]), move.marked_at())
        if booking.state is BookingState.ACTIVE and not (old and old.state is booking.state):
            start.tell(start.write.booking_began(booking), now)
        if booking.risk and not (old and old.risk) and risk.is_fresh(now):
            risk.tell(risk.write.booking_at_risk(booking), now + RISK_SECONDS)
        if old and old.risk and not booking.risk:
            risk.retract()
        is_untold = idle.withdraw(now) or not (old and old.idle)
        if booking.idle and is_untold:
            idle.tell(idle.write.booking_idle(booking, booking.idle), _time_to_tell(booking.idle))

    def _fresh_topic(self, job: Job, kind: str) -> _Topic | None:
        topic = self._topic(job, kind)
        return topic if topic and topic.is_fresh(self._now) else None

    def _topic(self, job: Job, kind: str) -> _Topic | None:
        """None if its owner has no address, or if this turn has dealt with the topic already."""
        key = f"{job.id} {kind}"
        if key in self._seen:
            return None
        self._seen.add(key)
        address = self._address(job.spec.user, job.spec.account)
        return _Topic(self._database, address, key) if address else None

    def _address(self, user: str, account: Account) -> Address | None:
        """A user's name may have been given out again, with another account."""
        address = address_of(self._database, user)
        return address if address and address.account == account else None

    def _stored(self, booking: Booking) -> Booking | None:
        query = "SELECT booking FROM bookings WHERE id = ?"
        row = self._database.execute(query, (booking.id,)).fetchone()
        return json.decode(row[0], type=Booking) if row else None


def _is_restart(job: Job, update: AttemptUpdate) -> bool:
    """A task that has saved a checkpoint goes on from there, and has lost nothing."""
    outcome = update.attempt.outcome
    return (
        outcome is not None
        and outcome.interrupted
        and not outcome.checkpointed
        and not any(isinstance(remark, _NO_RESTARTS) for remark in update.remarks)
        and job.tasks.stage(update.attempt.index) in UNFINISHED
    )


def _wants_timeout_told(job: Job, attempt: Attempt) -> bool:
    has_timed_out = attempt.outcome is not None and attempt.outcome.failure is Failure.TIME
    return has_timed_out and Occasion.TIME_LIMIT in job.spec.notify_on


def _wants_end_told(job: Job) -> bool:
    return job.spec.notify or _OCCASIONS_OF_ENDS.get(job.state) in job.spec.notify_on


def _first_failure(job: Job) -> tuple[int, int, int] | None:
    index = next(job.tasks.find([Stage.FAILED]), None)
    return None if index is None else (job.id, index, job.tasks.attempt(index))


def _key(attempt: Attempt) -> tuple[int, int, int]:
    return attempt.job, attempt.index, attempt.number


def _time_to_tell(idle: Idle) -> float:
    half_way = inf if idle.release_at is None else (idle.since + idle.release_at) / 2
    return min(idle.since + IDLE_SECONDS, half_way)


def _json(value: object) -> str:
    return json.encode(value).decode()
