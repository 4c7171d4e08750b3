"""Running the scheduler's loop on asyncio, with real clocks, sessions and engines.

A turn runs without yielding, so nobody sees a decision that is not yet stored, and all that arrives
during one commit shares the next.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Protocol, TypeVar

from msgspec.structs import replace

from headway import text
from headway.core import events
from headway.core.events import (
    Accepted,
    Answer,
    Changes,
    Disconnected,
    Event,
    News,
    Reported,
    Request,
)
from headway.core.queries import Job, Queries
from headway.core.reasons.refusals import TooLarge, TooLargeForBooking
from headway.engines import Engine
from headway.model.commands import Definition
from headway.model.errors import FAULT, HeadwayError, UnavailableError
from headway.model.messages import Hello, Order, Query
from headway.model.users import AccountAccess
from headway.runtime.loop import Host, Loop
from headway.runtime.sessions import Sessions
from headway.server.forks import in_fork, slot_for
from headway.store.reader import Reader
from headway.store.writer import Writer

RETRY_STORING_SECONDS = 1.0
MAX_SLEEP_SECONDS = 10.0
"""Timers run on the steady clock and decisions on the wall clock, which may be stepped."""
MIN_STEP_SECONDS = 1.0

_WORK_ON_A_FULL_DISK = (
    events.Cancel,
    events.CancelSome,
    events.CancelBooking,
    events.CancelPilot,
    events.Shutdown,
)

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Gate(Protocol):
    """What stands between the workers and the scheduler. It passes things on through the driver."""

    def on_reported(self, event: Reported, hold_ack: Callable[[], Callable[[], None]]) -> None:
        """`hold_ack` keeps the event's frame unacknowledged, and returns what releases it."""

    def on_disconnected(self, event: Disconnected) -> None: ...

    def drop_all(self) -> None:
        """Every session has ended, and the scheduler is being rebuilt."""


class Driver:
    gate: Gate
    """Set it before an engine starts."""

    def __init__(
        self, make_loop: Callable[[Host], Loop], reader: Reader, writer: Writer, sessions: Sessions
    ) -> None:
        self.reader = reader
        self.writer = writer
        self._sessions = sessions
        self._loop = make_loop(self)
        self._asyncio = asyncio.get_running_loop()
        self._clock_offset = _clock_offset()
        self._worker_queries: list[tuple[str, Query]] = []
        self.new_query_id = count(1).__next__
        self._peers: dict[str, Engine] = {}
        self._next_turn: asyncio.Handle | None = None
        self._watchers: defaultdict[int, set[asyncio.Event]] = defaultdict(set)
        self._conditions: dict[asyncio.Event, Callable[[], object]] = {}
        self._closed: str | None = None
        self._halted = False
        self.after_commit: list[Callable[[Changes], None]] = []
        self.report_hooks: list[Callable[[Reported], None]] = []
        """Each sees what a worker has sent before the scheduler does."""
        self.access_for: Callable[[list[tuple[str, Order | Query]]], dict[str, AccountAccess]]
        self.access_for = lambda messages: {}
        """Given the messages that are about to be sent, what must go with them to each worker."""
        self.with_token: Callable[[str, Order], Order] = lambda worker, order: order
        """Given an order and its worker, the order with any token for its job."""
        self.problem: str | None = None
        """Why nothing can be stored, for as long as that is so."""
        self.broken = asyncio.Event()
        self._turn_soon()

    # For services

    @property
    def queries(self) -> Queries:
        """Not to be kept across an `await`, since the scheduler may be rebuilt."""
        return self._loop.scheduler.queries

    def job(self, id: int) -> Job:
        return self.queries.jobs.get(id) or self.reader.job(id)

    async def ask(self, request: Request) -> Accepted:
        """Put a request to the scheduler, and return once its effects are stored."""
        (answer,) = await self.ask_together([request])
        return accepted_or_raise(answer)

    async def ask_together(self, requests: Sequence[Request]) -> list[Answer | HeadwayError]:
        """Put requests to the scheduler in one turn, so that nothing starts between them."""
        self.check_open()
        if any(isinstance(request, _WORK_ON_A_FULL_DISK) for request in requests):
            self.writer.allow_reserve()
        return await self._answers_to([(request, None) for request in requests])

    async def submit(
        self, jobs: Sequence[tuple[events.Submit, Definition]]
    ) -> list[Accepted | HeadwayError]:
        """Put new jobs to the scheduler in one turn. Each is accepted or refused by itself."""
        self.check_open()
        answers = await self._answers_to(jobs)
        return [_outcome(answer, x) for answer, (_, x) in zip(answers, jobs, strict=True)]

    async def dry_run(
        self,
        request: Request,
        describe: Callable[[Accepted, Changes, Queries], T],
        definition: Definition | None = None,
    ) -> tuple[Accepted, T]:
        """Put a request to the scheduler in a fork, where `describe` then sees how things are."""

        def decide(events: list[Event]) -> tuple[Accepted, T]:
            actions = self._loop.scheduler.handle(events, time.time())
            accepted = accepted_or_raise(actions.answers[0], definition)
            return accepted, describe(accepted, actions.changes, self.queries)

        async with slot_for("dry run"):
            return await in_fork(decide, self._loop.events_of(request))

    def tell(self, news: News) -> None:
        self._post([news])

    def deliver(self, event: Reported) -> None:
        """Give the scheduler what a worker has sent."""
        if _is_hello(event):
            self._sessions.set_greeted(event.worker, True)
        for hook in self.report_hooks:
            hook(event)
        self._post([event])

    def query_worker(self, worker: str, query: Query) -> None:
        self._worker_queries.append((worker, query))
        self._turn_soon()

    async def changed(self, jobs: Iterable[int], timeout: float) -> None:
        """Return when one of these jobs has changed, or when the time is up."""
        self.check_open()
        event, ids = asyncio.Event(), set(jobs)
        for id in ids:
            self._watchers[id].add(event)
        try:
            await _wait(event, timeout)
        finally:
            for id in ids:
                self._watchers[id].discard(event)
                if not self._watchers[id]:
                    del self._watchers[id]
        self.check_open()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Return when a condition holds after a turn, or when the time is up. Says which."""
        if condition():
            return True
        if self._closed:
            return False
        self._conditions[event := asyncio.Event()] = condition
        try:
            await _wait(event, timeout)
        finally:
            del self._conditions[event]
        return event.is_set() and not self._closed

    async def turned(self) -> None:
        """Return once the scheduler has seen all that has come so far."""
        await self.until(lambda: self._loop.is_idle)

    @property
    def is_closed(self) -> bool:
        return self._closed is not None

    def check_open(self) -> None:
        if self._closed:
            raise UnavailableError(self._closed)

    def close(self, reason: str) -> None:
        """Refuse further requests, and release whoever waits."""
        self._closed = reason
        self._wake_watchers(self._watchers)
        for event in self._conditions:
            event.set()

    def halt(self) -> None:
        """Take no more turns: the store is about to close."""
        self._halted = True

    # For engines

    def joined(self, peer: str, engine: Engine) -> None:
        self._peers[peer] = engine
        self._to_gate(self._sessions.open(peer, time.monotonic()), peer)

    def received(self, peer: str, frame: bytes) -> None:
        if not self._halted:
            self._to_gate(self._sessions.receive(peer, frame, time.monotonic()), peer)

    def left(self, peer: str, engine_down: bool = False) -> None:
        del self._peers[peer]
        self._to_gate(self._sessions.drop(peer, time.monotonic(), engine_down), peer)

    # For the loop

    def on_commit(self, changes: Changes) -> None:
        for hook in self.after_commit:
            hook(changes)
        self.problem = None
        self._wake_watchers(changes.jobs)

    def send(self, orders: list[tuple[str, Order]]) -> None:
        queries, self._worker_queries = self._worker_queries, []
        orders = [(worker, self.with_token(worker, order)) for worker, order in orders]
        messages: list[tuple[str, Order | Query]] = [*orders, *queries]
        access = self.access_for(messages)
        for peer, frame in self._sessions.frames(messages, time.time(), time.monotonic(), access):
            self._peers[peer].send(peer, frame)

    def on_failure(self, error: Exception) -> HeadwayError:
        if not isinstance(error, HeadwayError):
            logger.error("The scheduler failed, and is being rebuilt.", exc_info=error)
            error = HeadwayError(FAULT)
        elif self.problem is None:
            logger.error("%s", error)
        self.problem = str(error)
        for peer in self._peers:
            self._sessions.close(peer)
        self.gate.drop_all()
        return error

    async def _answers_to(
        self, requests: Sequence[tuple[Request, Definition | None]]
    ) -> list[Answer | HeadwayError]:
        answers = []
        for request, definition in requests:
            answer: asyncio.Future[Answer | HeadwayError] = self._asyncio.create_future()
            self._loop.ask(request, partial(_resolve, answer), definition)
            answers.append(answer)
        self._turn_soon()
        return [await answer for answer in answers]

    def _to_gate(self, news: Iterable[News], peer: str) -> None:
        for each in news:
            if isinstance(each, Disconnected):
                self.gate.on_disconnected(each)
            elif isinstance(each, Reported):
                if _is_hello(each):
                    self._sessions.set_greeted(each.worker, False)
                self.gate.on_reported(each, partial(self._hold_ack, peer))
        self._turn_soon()

    def _hold_ack(self, peer: str) -> Callable[[], None]:
        release = self._sessions.hold_ack(peer)

        def acknowledge() -> None:
            release()
            self._turn_soon()

        return acknowledge

    def _post(self, news: Iterable[News]) -> None:
        self._loop.tell(news)
        self._turn_soon()

    def _turn_soon(self, delay: float = 0.0) -> None:
        if self._next_turn:
            if not isinstance(self._next_turn, asyncio.TimerHandle):
                return  # A turn is due at once already.
            self._next_turn.cancel()
        if delay:
            self._next_turn = self._asyncio.call_later(delay, self._turn)
        else:
            self._next_turn = self._asyncio.call_soon(self._turn)

    def _turn(self) -> None:
        if self._halted:
            return
        for silent in self._sessions.expire(time.monotonic()):
            self.gate.on_disconnected(silent)
        self._next_turn = None
        if abs(step := _clock_offset() - self._clock_offset) > MIN_STEP_SECONDS:
            self._loop.step_clock(step)
        self._clock_offset += step
        try:
            went_well = self._loop.turn(time.time())
        except HeadwayError as fatal:
            self.close(str(fatal))
            self.halt()
            self.broken.set()
            return
        if not went_well:
            self._asyncio.call_later(RETRY_STORING_SECONDS, self._reopen_sessions)
            return
        for event, condition in self._conditions.items():
            if condition():
                event.set()
        delay = min(
            self._loop.scheduler.next_wake() - time.time(),
            self._sessions.next_wake() - time.monotonic(),
        )
        self._turn_soon(min(max(delay, 0.001), MAX_SLEEP_SECONDS))

    def _reopen_sessions(self) -> None:
        for peer in self._peers.keys() - self._sessions.peers:
            self.joined(peer, self._peers[peer])
        self._turn_soon()

    def _wake_watchers(self, jobs: Iterable[int]) -> None:
        for id in jobs:
            for event in self._watchers.get(id, ()):
                event.set()


def _is_hello(event: Reported) -> bool:
    return bool(event.reports) and isinstance(event.reports[0], Hello)


def _clock_offset() -> float:
    """The wall clock less the time since boot. Setting the clock changes it. Sleep does not."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


async def _wait(event: asyncio.Event, timeout: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


def _resolve(future: asyncio.Future[Answer | HeadwayError], answer: Answer | HeadwayError) -> None:
    if not future.done():  # Its caller may have gone.
        future.set_result(answer)


def accepted_or_raise(
    answer: Answer | HeadwayError, definition: Definition | None = None
) -> Accepted:
    if isinstance(outcome := _outcome(answer, definition), HeadwayError):
        raise outcome
    return outcome


def _outcome(
    answer: Answer | HeadwayError, definition: Definition | None
) -> Accepted | HeadwayError:
    if isinstance(answer, Accepted | HeadwayError):
        return answer
    if definition and isinstance(answer, TooLarge | TooLargeForBooking) and answer.task:
        answer = replace(answer, values=definition.values_of(answer.task))
    return text.error_for(answer)
