"""Passing on what workers send, once the work on users' files that it calls for is done.

That work is done off the loop, and for each attempt in order: its output is written, and then its
outputs are committed. Only then does the scheduler hear its result, and only when that holds for
all of a frame is the frame acknowledged. So a worker keeps whatever a crash here would lose.

The reports of one lease stay in order, and those of others pass them by. A `Hello` states all that
a worker holds, so nothing passes it, and the end of a session comes after all that it brought.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from headway.core.events import Disconnected, Reported
from headway.files.watchdog import ANSWER_SECONDS, patience_after, waiting_up_to
from headway.model.errors import FAULT, HeadwayError
from headway.model.messages import (
    AttemptKey,
    Ended,
    Hello,
    LeaseReport,
    Output,
    Report,
    SideMessage,
)
from headway.server.background.log_sink import LogSink
from headway.server.background.output_commit import OutputCommitter
from headway.server.driver import Driver
from headway.worker.state.worker_link import WINDOW_BYTES

_NO_LEASE = 0
_BATCH_SECONDS = 0.005

T = TypeVar("T")

logger = logging.getLogger(__name__)


_Result = Ended | asyncio.Task[Ended]
"""A result as it is to be stored, or the task that will have it."""


class _Frame:
    """A frame that is not acknowledged yet."""

    def __init__(self, output_before: int) -> None:
        self.output_before = output_before
        """How much output had come in its session before it."""
        self.unfinished = 0
        """How many of its pieces are yet to be written, and of its reports to be passed on."""
        self.acknowledge: Callable[[], None] | None = None


class _Waiting(NamedTuple):
    lease: int
    report: Report | asyncio.Task[Ended]
    frame: _Frame


class _Session:
    """What has come in one session of a worker's, and is not yet dealt with."""

    def __init__(self, worker: str, name: str) -> None:
        self.worker = worker
        self.name = name
        self.hello: tuple[Hello, list[_Result], _Frame] | None = None
        self.waiting: list[_Waiting] = []
        """The reports that are yet to be passed on."""
        self.end: Disconnected | None = None
        self.output_bytes = 0
        self.frames: deque[_Frame] = deque()
        self.is_stalled = False
        """Whether so much output is unacknowledged that the worker can send little more."""

    @property
    def holds_others_back(self) -> bool:
        """Whether a file that hangs now keeps more than its own attempt waiting."""
        return bool(self.hello or self.end or self.is_stalled)

    def acknowledge_finished(self) -> None:
        while self.frames and not self.frames[0].unfinished:
            if acknowledge := self.frames.popleft().acknowledge:
                acknowledge()
        acknowledged = self.frames[0].output_before if self.frames else self.output_bytes
        self.is_stalled = self.output_bytes - acknowledged >= WINDOW_BYTES // 2


class _Attempt:
    """An attempt with work to be done on its files."""

    def __init__(self, session: _Session, worth: float) -> None:
        self.session = session
        self.worth = worth
        """The seconds of work that giving up on its files would cost."""
        self.last: asyncio.Task[Any] | None = None

    def patience(self) -> float:
        return ANSWER_SECONDS if self.session.holds_others_back else patience_after(self.worth)


class Deliveries:
    def __init__(self, driver: Driver, log_sink: LogSink, committer: OutputCommitter) -> None:
        self._driver = driver
        self._log_sink = log_sink
        self._committer = committer
        self._sessions: dict[str, _Session] = {}
        self._attempts: dict[tuple[str, AttemptKey], _Attempt] = {}
        self._due: set[_Session] = set()

    def on_reported(self, event: Reported, hold_ack: Callable[[], Callable[[], None]]) -> None:
        if event.reports and isinstance(event.reports[0], Hello):
            self._drop(event.worker)
            self._sessions[event.worker] = _Session(event.worker, event.reports[0].profile.name)
        session = self._sessions[event.worker]
        frame = _Frame(session.output_bytes)
        for piece in event.side_messages:
            if isinstance(piece, Output):
                session.output_bytes += len(piece.data)
                if write := self._take(session, piece):
                    frame.unfinished += 1
                    write.add_done_callback(partial(self._on_written, session, frame))
        for report in event.reports:
            self._queue(session, frame, report)
        session.frames.append(frame)
        self._advance(session, event.side_messages)
        if frame.unfinished:
            frame.acknowledge = hold_ack()

    def on_disconnected(self, event: Disconnected) -> None:
        if (session := self._sessions.get(event.worker)) is None:
            self._driver.tell(event)
        else:
            session.end = event
            self._advance(session)

    def drop_all(self) -> None:
        for worker in [*self._sessions]:
            self._drop(worker)

    def _drop(self, worker: str) -> None:
        """Pass on no more of a session. The worker says it all again in its next `Hello`."""
        if (session := self._sessions.pop(worker, None)) and session.end:
            self._driver.tell(session.end)

    def _queue(self, session: _Session, frame: _Frame, report: Report) -> None:
        frame.unfinished += 1
        if isinstance(report, Hello):
            session.hello = (report, [self._finish(session, x) for x in report.ended], frame)
        else:
            lease = report.lease if isinstance(report, LeaseReport) else _NO_LEASE
            result = self._finish(session, report) if isinstance(report, Ended) else report
            session.waiting.append(_Waiting(lease, result, frame))

    def _on_written(self, session: _Session, frame: _Frame, _: object) -> None:
        frame.unfinished -= 1
        self._advance_soon(session)

    def _advance_soon(self, session: _Session, _: object = None) -> None:
        """What finishes at about the same time shares one commit."""
        if session not in self._due:
            self._due.add(session)
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._advance, session)

    def _advance(self, session: _Session, side_messages: list[SideMessage] | None = None) -> None:
        """Pass on all that is ready, and acknowledge the frames that are then dealt with."""
        self._due.discard(session)
        if self._sessions.get(session.worker) is not session:
            return
        reports = self._take_ready(session)
        if reports or side_messages:
            self._driver.deliver(Reported(session.worker, reports, side_messages or []))
        session.acknowledge_finished()
        if session.end and not (session.hello or session.waiting):
            self._drop(session.worker)

    def _take_ready(self, session: _Session) -> list[Report]:
        reports: list[Report] = []
        if session.hello:
            hello, results, frame = session.hello
            if not all(map(_is_ready, results)):
                return []
            ended = tuple(x if isinstance(x, Ended) else x.result() for x in results)
            reports.append(replace(hello, ended=ended))
            frame.unfinished -= 1
            session.hello = None
        waiting, session.waiting = session.waiting, []
        blocked: set[int] = set()
        for each in waiting:
            if each.lease in blocked or not _is_ready(each.report):
                blocked.add(each.lease)
                session.waiting.append(each)
            else:
                report = each.report
                reports.append(report.result() if isinstance(report, asyncio.Task) else report)
                each.frame.unfinished -= 1
        return reports

    def _take(self, session: _Session, piece: Output) -> asyncio.Task[None] | None:
        if (write := self._log_sink.take(session.worker, session.name, piece)) is None:
            return None
        key = AttemptKey(piece.job, piece.index, piece.attempt)
        return self._in_turn(session, key, self._ran(key), write)

    def _finish(self, session: _Session, report: Ended) -> _Result:
        for end in report.ends:
            self._take(session, end)
        key = AttemptKey(report.job, report.index, report.attempt)
        if (session.worker, key) in self._attempts or self._committer.has_work(report):
            task = self._in_turn(session, key, report.outcome.worth, partial(self._commit, report))
            task.add_done_callback(partial(self._advance_soon, session))
            return task
        return self._log_sink.check(report)

    async def _commit(self, report: Ended) -> Ended:
        try:
            return await self._committer.commit(self._log_sink.check(report))
        except Exception:
            logger.exception("Cannot finish task %d.%d.", report.job, report.index)
            return replace(report, outcome=report.outcome.spoiled(FAULT))

    def _in_turn(
        self, session: _Session, key: AttemptKey, worth: float, work: Callable[[], Awaitable[T]]
    ) -> asyncio.Task[T]:
        """Do some work on an attempt's files, after all that was asked for earlier."""
        attempt = self._attempts.setdefault((session.worker, key), _Attempt(session, worth))
        attempt.session, attempt.worth = session, worth
        before = attempt.last

        async def run() -> T:
            try:
                if before:
                    await asyncio.wait([before])
                with waiting_up_to(attempt.patience):
                    return await work()
            finally:
                if attempt.last is asyncio.current_task():
                    del self._attempts[session.worker, key]

        attempt.last = task = asyncio.create_task(run())
        return task

    def _ran(self, key: AttemptKey) -> float:
        with suppress(HeadwayError):
            for attempt in [*self._driver.reader.attempts(key.job, key.task, key.task)]:
                if attempt.number == key.attempt:
                    return time.time() - attempt.started
        return 0.0


def _is_ready(report: object) -> bool:
    return not isinstance(report, asyncio.Task) or (report.done() and not report.cancelled())
