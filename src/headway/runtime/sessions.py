"""The server's end of its sessions with workers: numbering, acknowledgement and silence.

An engine may lose, delay or repeat frames. Above this module each worker's reports arrive once and
in order, beginning with a `Hello`, until it is `Disconnected`. See `headway.model.messages`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf

from msgspec import DecodeError

from headway.core.events import Disconnected, News, Reported
from headway.model.messages import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    Down,
    Hello,
    Order,
    Query,
    SessionId,
    decode_up,
    encode,
)
from headway.model.users import AccountAccess

_HANG_UP_SECONDS = 2 * HEARTBEAT_SECONDS

MIN_USE_INTERVAL_SECONDS = 2.0
MAX_USE_FRAMES_PER_SECOND = 20
"""With more workers, each says less often what is in use, and in the end only as its heartbeat."""


class _Session:
    def __init__(self, id: SessionId, clock: float) -> None:
        self.id = id
        self.worker: str | None = None
        self.sent = 0
        self.received = 0
        self.acknowledged = 0
        self.held: set[int] = set()
        """The numbers of the frames that have been received, and are not yet dealt with."""
        self.is_greeted = True
        """False while its `Hello` waits. An order would be taken for one that was lost."""
        self.last_sent = -inf
        self.last_heard = clock


class Sessions:
    """A peer is whatever the engine calls a connection. `clock` is any steady count of seconds."""

    def __init__(self, cluster: str, generation: int) -> None:
        self._cluster = cluster
        self._last_id = (generation, 0)
        self._sessions: dict[str, _Session] = {}

    @property
    def peers(self) -> list[str]:
        return list(self._sessions)

    @property
    def _use_interval(self) -> float:
        interval = len(self._sessions) / MAX_USE_FRAMES_PER_SECOND
        return min(max(interval, MIN_USE_INTERVAL_SECONDS), HEARTBEAT_SECONDS)

    def open(self, peer: str, clock: float) -> list[Disconnected]:
        """Begin a session with a peer, in place of any that it had."""
        events = self.close(peer)
        self._last_id = (self._last_id[0], self._last_id[1] + 1)
        self._sessions[peer] = _Session(self._last_id, clock)
        return events

    def close(self, peer: str) -> list[Disconnected]:
        session = self._sessions.pop(peer, None)
        return [Disconnected(session.worker)] if session and session.worker else []

    def drop(self, peer: str, clock: float, engine_down: bool) -> list[Disconnected]:
        """The engine has lost a peer. After a silence, that may be only its own timeout."""
        session = self._sessions.pop(peer, None)
        if not (session and session.worker):
            return []
        hung_up = not engine_down and clock < session.last_heard + _HANG_UP_SECONDS
        return [Disconnected(session.worker, engine_down, hung_up)]

    def receive(self, peer: str, data: bytes, clock: float) -> list[News]:
        session = self._sessions.get(peer)
        try:
            frame = decode_up(data)
        except DecodeError:
            return []  # As good as lost, which the next frame's number shows.
        if session is None or frame.session != session.id:
            return []
        if frame.needs_session or frame.number > session.received:
            return [*self.open(peer, clock)]
        if frame.number < session.received:
            return []
        session.received += 1
        session.last_heard = clock
        if frame.reports and isinstance(hello := frame.reports[0], Hello):
            session.worker = hello.profile.identity
            for other, old in list(self._sessions.items()):
                if old.worker == session.worker and old is not session:
                    del self._sessions[other]  # It is back before its old connection has closed.
        if not session.worker:
            return []
        return [Reported(session.worker, frame.reports, frame.side_messages)]

    def hold_ack(self, peer: str) -> Callable[[], None]:
        """Acknowledge nothing from a peer's latest frame on, until the result is called."""
        session = self._sessions[peer]
        session.held.add(session.received - 1)
        return partial(session.held.discard, session.received - 1)

    def set_greeted(self, worker: str, is_greeted: bool) -> None:
        """Say whether the scheduler has a worker's `Hello`. Until then, no order is sent."""
        for session in self._sessions.values():
            if session.worker == worker:
                session.is_greeted = is_greeted

    def expire(self, clock: float) -> list[Disconnected]:
        """Treat silent workers as disconnected. One that wakes finds a new session waiting."""
        silent = [p for p, s in self._sessions.items() if clock >= s.last_heard + SILENCE_SECONDS]
        return [event for peer in silent for event in self.open(peer, clock)]

    def frames(
        self,
        orders: Iterable[tuple[str, Order | Query]],
        now: float,
        clock: float,
        access: Mapping[str, AccountAccess] | None = None,
    ) -> list[tuple[str, bytes]]:
        """The frames to send. Call it only when all that is not held has been stored."""
        by_worker: dict[str | None, list[Order | Query]] = {}
        for worker, order in orders:
            by_worker.setdefault(worker, []).append(order)
        frames = []
        for peer, session in self._sessions.items():
            theirs = by_worker.get(session.worker, []) if session.is_greeted else []
            ack = min(session.held, default=session.received)
            due = clock >= session.last_sent + HEARTBEAT_SECONDS
            their_access = access.get(session.worker or "") if access else None
            if theirs or their_access or due or session.acknowledged < ack:
                frame = Down(
                    cluster=self._cluster,
                    session=session.id,
                    number=session.sent,
                    ack=ack,
                    now=now,
                    orders=[order for order in theirs if not isinstance(order, Query)],
                    queries=[each for each in theirs if isinstance(each, Query)],
                    access=their_access,
                    use_interval=self._use_interval,
                )
                frames.append((peer, encode(frame)))
                session.sent += 1
                session.acknowledged, session.last_sent = ack, clock
        return frames

    def next_wake(self) -> float:
        return min(
            (
                min(session.last_sent + HEARTBEAT_SECONDS, session.last_heard + SILENCE_SECONDS)
                for session in self._sessions.values()
            ),
            default=inf,
        )
