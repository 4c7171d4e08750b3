"""The loop around the scheduler: gather events, decide, commit, and only then act.

A turn runs without yielding, so nobody sees a decision that is not yet stored, and all that arrives
during one commit shares the next. If a commit fails, the scheduler is ahead of the disk. That is
handled as a crash would be: it is rebuilt from what is stored, and the workers say what they hold.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from headway.core.events import (
    Accepted,
    Actions,
    Changes,
    ClockStepped,
    Event,
    Reported,
    Request,
    Send,
)
from headway.core.jobs import Job
from headway.core.membership.suitability import note_occupied
from headway.core.planning.policies import Policies
from headway.core.scheduler import Scheduler
from headway.core.sessions import Sessions
from headway.core.world import World
from headway.engines import Engine
from headway.model.commands import Command
from headway.model.errors import FAULT, HeadwayError, UnavailableError
from headway.model.messages import Grant, Order, Prefetch, Query
from headway.store.archive import with_its_jobs
from headway.store.reader import Reader
from headway.store.writer import Definition, Writer

RETRY_STORING_SECONDS = 1.0
MAX_SLEEP_SECONDS = 10.0
"""Timers run on the steady clock and decisions on the wall clock, which may be stepped."""

MIN_STEP_SECONDS = 1.0

logger = logging.getLogger(__name__)


class _Asked(NamedTuple):
    request: Request
    definition: Definition | None
    answer: asyncio.Future[Accepted]


class Driver:
    def __init__(
        self,
        checkpoints: Callable[[int, Command], bytes],
        reader: Reader,
        writer: Writer,
        sessions: Sessions,
        policies: Policies,
    ) -> None:
        self.reader = reader
        self.writer = writer
        self._checkpoints = checkpoints
        self._sessions = sessions
        self._policies = policies
        self._scheduler = Scheduler(reader.snapshot(), time.time(), policies)
        self._clock_offset = _clock_offset()
        self._loop = asyncio.get_running_loop()
        self._inbox: list[Event | _Asked] = []
        self._queries: list[tuple[str, Query]] = []
        self.new_query_id = count(1).__next__
        self._peers: dict[str, Engine] = {}
        self._next_turn: asyncio.Handle | None = None
        self._watchers: defaultdict[int, set[asyncio.Event]] = defaultdict(set)
        self._closed: str | None = None
        self._halted = False
        self._conditions: dict[asyncio.Event, Callable[[], object]] = {}
        self.after_commit: list[Callable[[Changes], None]] = []
        self.report_hooks: list[Callable[[Reported], None]] = []
        """Each sees what a worker has sent before the scheduler does."""
        self.problem: str | None = None
        self.broken = asyncio.Event()
        self._turn_soon()

    @property
    def world(self) -> World:
        """The scheduler's state, to read and never to change."""
        return self._scheduler.world

    def job(self, id: int) -> Job:
        return self.world.jobs.get(id) or self.reader.job(id)

    async def ask(self, request: Request, definition: Definition | None = None) -> Accepted:
        """Put a request to the scheduler, and return once its effects are stored."""
        self.check_open()
        asked = _Asked(request, definition, self._loop.create_future())
        self._post([asked])
        return await asked.answer

    def rehearse(self, request: Request) -> tuple[World, Accepted]:
        """Put a request to a twin of the scheduler, whose decisions go nowhere."""
        present = [identity for identity, w in self.world.roster.workers.items() if w.ready]
        twin = Scheduler(self.reader.snapshot(), time.time(), self._policies, present)
        for identity, worker in twin.world.roster.workers.items():
            real = self.world.roster.workers[identity]
            worker.traits.folders, worker.traits.unusable = (
                real.traits.folders,
                real.traits.unusable,
            )
            note_occupied(twin.world, worker, real.occupied)
            worker.close(draining=real.draining, aside_until=real.aside_until)
        twin.world.catalog = deepcopy(self.world.catalog)
        events = with_its_jobs(request, twin.world, self.reader)
        (answer,) = twin.handle(events, time.time()).answers
        if isinstance(answer, HeadwayError):
            raise answer
        return twin.world, answer

    async def changed(self, jobs: Iterable[int], timeout: float) -> None:
        """Return when one of these jobs has changed, or when the time is up."""
        self.check_open()
        event, ids = asyncio.Event(), set(jobs)
        for id in ids:
            self._watchers[id].add(event)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await event.wait()
        finally:
            for id in ids:
                self._watchers[id].discard(event)
                if not self._watchers[id]:
                    del self._watchers[id]
        self.check_open()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Return when a condition holds after a turn, or when the time is up. Says which."""
        if not condition():
            if self._closed:
                return False
            self._conditions[event := asyncio.Event()] = condition
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        await event.wait()
            finally:
                del self._conditions[event]
            return event.is_set() and not self._closed
        return True

    async def turned(self) -> None:
        """Return once the scheduler has seen all that has come so far."""
        await self.until(lambda: not self._inbox)

    def tell(self, event: Event) -> None:
        self._post([event])

    def query(self, worker: str, query: Query) -> None:
        self._queries.append((worker, query))
        self._turn_soon()

    def close(self, reason: str) -> None:
        """Refuse further requests, and release whoever waits."""
        self._closed = reason
        self._wake_watchers(self._watchers)
        for event in self._conditions:
            event.set()

    def halt(self) -> None:
        """Take no more turns: the store is about to close."""
        self._halted = True

    def joined(self, peer: str, engine: Engine) -> None:
        self._peers[peer] = engine
        self._post(self._sessions.open(peer, time.monotonic()))

    def received(self, peer: str, frame: bytes) -> None:
        events = [] if self._halted else self._sessions.receive(peer, frame, time.monotonic())
        for event in events:
            if isinstance(event, Reported):
                for hook in self.report_hooks:
                    hook(event)
        self._post(events)

    def left(self, peer: str, engine_down: bool = False) -> None:
        del self._peers[peer]
        self._post(self._sessions.close(peer, engine_down))

    def check_open(self) -> None:
        if self._closed:
            raise UnavailableError(self._closed)

    def _post(self, items: Iterable[Event | _Asked]) -> None:
        self._inbox += items
        self._turn_soon()

    def _turn_soon(self, delay: float = 0.0) -> None:
        if self._next_turn:
            if not isinstance(self._next_turn, asyncio.TimerHandle):
                return
            self._next_turn.cancel()
        loop = self._loop
        self._next_turn = (
            loop.call_later(delay, self._turn) if delay else loop.call_soon(self._turn)
        )

    def _turn(self) -> None:
        if self._halted:
            return
        items, self._inbox, self._next_turn = self._inbox, [], None
        items += self._sessions.expire(time.monotonic())
        asked = [item for item in items if isinstance(item, _Asked)]
        now = time.time()
        try:
            actions = self._decide_and_commit(items, asked, now)
            orders = [(send.worker, self._complete(send)) for send in actions.orders]
        except Exception as error:
            self._recover(error, asked)
            return
        queries, self._queries = self._queries, []
        for peer, frame in self._sessions.frames(
            [*orders, *queries], time.time(), time.monotonic()
        ):
            self._peers[peer].send(peer, frame)
        for item, answer in zip(asked, actions.answers, strict=True):
            _resolve(item.answer, answer)
        self._wake_watchers(actions.changes.jobs)
        for event, condition in self._conditions.items():
            if condition():
                event.set()
        delay = min(
            self._scheduler.next_wake() - time.time(),
            self._sessions.next_wake() - time.monotonic(),
        )
        self._turn_soon(min(max(delay, 0.001), MAX_SLEEP_SECONDS))

    def _decide_and_commit(
        self, items: list[Event | _Asked], asked: list[_Asked], now: float
    ) -> Actions:
        step = _clock_offset() - self._clock_offset
        events: list[Event] = [ClockStepped(step)] if abs(step) > MIN_STEP_SECONDS else []
        for item in items:
            if isinstance(item, _Asked):
                events += with_its_jobs(item.request, self.world, self.reader)
            else:
                events.append(item)
        actions = self._scheduler.handle(events, now)
        if actions.changes:
            definitions = {
                answer.job: item.definition
                for item, answer in zip(asked, actions.answers, strict=True)
                if item.definition and isinstance(answer, Accepted)
            }
            self.writer.commit(actions.changes, definitions)
            for hook in self.after_commit:
                hook(actions.changes)
            self.problem = None
        self._clock_offset += step
        return actions

    def _complete(self, send: Send) -> Order:
        """Add to an order what the scheduler does not know: what its tasks are to run."""
        order = send.order
        if isinstance(order, Prefetch):
            command = self.reader.command(order.job)
            return replace(
                order, command=command, rows=self.reader.rows(order.job, command, order.indexes)
            )
        if not (isinstance(order, Grant) and order.attempts):
            return order
        command = self.reader.command(order.terms.job)
        rows = self.reader.rows(order.terms.job, command, (index for index, _ in order.attempts))
        folder = self._checkpoints(order.terms.job, command) if order.terms.checkpoints else b""
        histories = {}
        if order.terms.checkpoints or command.outputs:
            reruns = (index for index, attempt in order.attempts if attempt > 1)
            histories = {index: self.reader.past(order.terms.job, index) for index in reruns}
        return replace(order, command=command, rows=rows, checkpoints=folder, histories=histories)

    def _recover(self, error: Exception, asked: list[_Asked]) -> None:
        if not isinstance(error, HeadwayError):
            logger.error("The scheduler failed, and is being rebuilt.", exc_info=error)
            error = HeadwayError(FAULT)
        elif self.problem is None:
            logger.error("%s", error)
        self.problem = str(error)
        for item in asked:
            _resolve(item.answer, error)
        for peer in self._peers:
            self._sessions.close(peer)
        old = self.world
        try:
            self._scheduler = Scheduler(self.reader.snapshot(), time.time(), self._policies)
        except HeadwayError as fatal:
            self.close(str(fatal))
            self.halt()
            self.broken.set()
        else:
            self.world.shutting_down = old.shutting_down
            self.world.roster.disbanding = old.roster.disbanding
            self.world.roster.local_dismissed = old.roster.local_dismissed
            self._loop.call_later(RETRY_STORING_SECONDS, self._reopen_sessions)

    def _reopen_sessions(self) -> None:
        for peer in self._peers.keys() - self._sessions.peers:
            self.joined(peer, self._peers[peer])
        self._turn_soon()

    def _wake_watchers(self, jobs: Iterable[int]) -> None:
        for id in jobs:
            for event in self._watchers.get(id, ()):
                event.set()


def _clock_offset() -> float:
    """It changes only when the wall clock is set. A machine's sleep is not a step."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _resolve(future: asyncio.Future[Accepted], answer: Accepted | HeadwayError) -> None:
    if future.done():
        return
    if isinstance(answer, Accepted):
        future.set_result(answer)
    else:
        future.set_exception(answer)
