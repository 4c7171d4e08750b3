"""The worker's end of its session: numbering frames, and keeping what the server has not stored.

Like the router, the uplink has no clock and does no I/O. See `headway.model.messages`.
"""

from collections import deque
from math import inf

from msgspec import DecodeError

from headway.model.messages import (
    HEARTBEAT_SECONDS,
    PROTOCOL,
    SILENCE_SECONDS,
    Ended,
    GpuProblems,
    Hello,
    InventoryUpdate,
    Lost,
    Output,
    Profile,
    Query,
    Report,
    Retire,
    SessionId,
    SideMessage,
    SpareMemory,
    Started,
    Up,
    decode_down,
    encode,
)
from headway.model.users import AccountAccess
from headway.worker.state.router import Router
from headway.worker.state.router_events import (
    ConnectionLost,
    ForServer,
    Receipt,
    RouterEvent,
    ServerFrame,
    SessionStarted,
)

BATCH_SECONDS = 0.04
"""While there is work to go on with, reports wait this long to share a frame and a commit."""
BRIEF_SECONDS = 0.01
"""In a burst of attempts that end within this time, a start waits as long for its end."""
BURST_SECONDS = 0.05
"""A burst is over when no such attempt has ended for this long, or when a longer one ends."""
_SMALL_OUTPUT_BYTES = 64 << 10
_CLOCK_SAMPLES = 8
_WRONG_SERVER = (
    "The server has lost the state that this worker's ticket was made for. "
    "Make a new ticket with `headway cluster ticket FILE`."
)

_Kept = Ended | Lost | Output | Receipt


class Uplink:
    def __init__(
        self,
        profile: Profile,
        router: Router,
        cluster: str | None = None,
        until: float = inf,
    ) -> None:
        """Without a `cluster`, the worker belongs to the first that it hears from.

        `until` is when the worker's lifetime ends.
        """
        self._profile = profile
        self._router = router
        self._cluster = cluster
        self._until = until
        self._session: SessionId = (0, 0)
        self._sent = 0
        self._received = 0
        self._unsent: list[ForServer] = []
        self._unacknowledged: deque[tuple[int, _Kept]] = deque()
        """What the server must store and has not yet acknowledged, with its frame's number."""
        self._clock_offsets: deque[float] = deque(maxlen=_CLOCK_SAMPLES)
        self.queries: list[Query] = []
        """The server's queries that the event loop has yet to take."""
        self.access: AccountAccess | None = None
        """What the event loop has yet to put in the keyring, before it acts on any order."""
        self._gpu_problems = GpuProblems()
        self._spare_memory: SpareMemory | None = None
        self._send_by = inf
        self._burst_until = -inf
        self._expected_ends: set[tuple[int, int]] = set()
        """The tasks of a burst whose starts wait in `_unsent`, each as a job and an index."""
        self._last_heard = 0.0
        self._use_interval = HEARTBEAT_SECONDS
        self._use_sent_at = -inf
        self.in_contact = False
        self.other_protocol: int | None = None
        """The server's protocol, if it is not this worker's."""

    @property
    def all_delivered(self) -> bool:
        """Whether the server has stored every result, and been sent all else."""
        return not (self._unacknowledged or self._unsent)

    @property
    def is_joined(self) -> bool:
        """Whether the server has answered the worker's `Hello`."""
        return self.in_contact and self._received > 1

    @property
    def server_offset(self) -> float:
        """The server's clock less `now`. A slow frame makes it seem behind, so the most counts."""
        return max(self._clock_offsets, default=0.0)

    @property
    def knows_server_time(self) -> bool:
        return bool(self._clock_offsets)

    def receive(self, data: bytes, now: float) -> list[RouterEvent]:
        try:
            frame = decode_down(data)
        except DecodeError:
            return self.disconnect(now)
        if self._cluster not in (None, frame.cluster):
            # Nothing that this worker holds means anything to that server.
            return [ServerFrame([Retire(_WRONG_SERVER, refused=True)], frame.now)]
        if frame.protocol != PROTOCOL:
            self.other_protocol = frame.protocol
            return []
        self._cluster = frame.cluster
        if frame.session > self._session:
            self._session = frame.session
            self._sent = 0
            self._received = 0
            self.in_contact = True
        if frame.session < self._session or frame.number < self._received:
            return []
        if frame.number > self._received or not self.in_contact:
            return self.disconnect(now)
        self._received += 1
        self._last_heard = now
        self._clock_offsets.append(frame.now - now)
        self._use_interval = frame.use_interval
        if frame.number == 0:
            self._send_by = now
            return [SessionStarted()]
        events: list[RouterEvent] = []
        while self._unacknowledged and self._unacknowledged[0][0] < frame.ack:
            _, stored = self._unacknowledged.popleft()
            if isinstance(stored, Receipt):
                events.append(stored)
        self.queries += frame.queries
        self.access = frame.access or self.access
        if frame.orders:
            events.insert(0, ServerFrame(frame.orders, frame.now))
        return events

    def disconnect(self, now: float) -> list[RouterEvent]:
        """Leave the session, and ask for a new one."""
        self.in_contact = False
        self._send_by = now
        return [ConnectionLost()]

    def expire(self, now: float) -> list[RouterEvent]:
        """Leave the session if the server has been silent for too long."""
        silent = self.in_contact and now >= self._last_heard + SILENCE_SECONDS
        return self.disconnect(now) if silent else []

    def send(self, item: ForServer, now: float) -> None:
        self._unsent.append(item)
        if isinstance(item, Started | Ended):
            self._follow_burst(item, now)
        if self.in_contact and self._send_by > now:
            self._send_by = min(self._send_by, now + self._delay_for(item))

    def set_gpu_problems(self, problems: GpuProblems, now: float) -> None:
        if problems != self._gpu_problems:
            self._gpu_problems = problems
            self.send(problems, now)

    def set_spare_memory(self, report: SpareMemory, now: float) -> None:
        """The latest figure also follows each `Hello`, since the server does not store it."""
        self._spare_memory = report
        if self.in_contact:
            self.send(report, now)

    def _follow_burst(self, report: Started | Ended, now: float) -> None:
        if isinstance(report, Ended):
            was_brief = report.outcome.ended - report.outcome.started < BRIEF_SECONDS
            self._burst_until = now + BURST_SECONDS if was_brief else -inf
            self._expected_ends.discard((report.job, report.index))
        elif now < self._burst_until:
            self._expected_ends.add((report.job, report.index))

    def _delay_for(self, item: ForServer) -> float:
        if self._can_wait(item):
            return BATCH_SECONDS
        if self._expected_ends and isinstance(item, Started | Ended):
            return BRIEF_SECONDS
        return 0.0

    def _can_wait(self, item: ForServer) -> bool:
        if isinstance(item, Output):
            return len(item.data) < _SMALL_OUTPUT_BYTES
        if isinstance(item, Started | Ended | InventoryUpdate):
            return self._router.has_backlog
        return isinstance(item, Receipt)

    def frame(self, now: float) -> bytes | None:
        """The frame that is due, if any. Call it after the router has handled every event."""
        if now < self._frame_at():
            return None
        self._send_by = now + HEARTBEAT_SECONDS
        if not self.in_contact:
            return encode(Up(session=self._session, number=self._sent, needs_session=True))
        items, self._unsent = self._unsent, []
        self._expected_ends.clear()
        kept = [item for item in items if isinstance(item, _Kept)]
        number = self._sent
        if number == 0:
            # A session opens with a `Hello` in place of all reports. Results and output that no
            # earlier session has acknowledged go again.
            kept = [item for _, item in self._unacknowledged] + kept
            self._unacknowledged.clear()
            items = [self._hello(kept, now), *(x for x in kept if isinstance(x, Output))]
            if self._spare_memory:
                items.append(self._spare_memory)
        self._unacknowledged.extend((number, item) for item in kept)
        if now >= self._use_due_at and (use := self._router.use.take(now)):
            items.append(use)
            self._use_sent_at = now
        self._sent += 1
        frame = Up(
            session=self._session,
            number=number,
            reports=[item for item in items if isinstance(item, Report)],
            side_messages=[item for item in items if isinstance(item, SideMessage)],
        )
        return encode(frame)

    def next_wake(self) -> float:
        return min(self._frame_at(), self._last_heard + SILENCE_SECONDS if self.in_contact else inf)

    def _frame_at(self) -> float:
        if self.in_contact and self._sent == 0:
            return max(self._send_by, self._router.hello_at())
        if self.in_contact and self._router.use.has_news:
            return min(self._send_by, self._use_due_at)
        return self._send_by

    @property
    def _use_due_at(self) -> float:
        return self._use_sent_at + self._use_interval

    def _hello(self, kept: list[_Kept], now: float) -> Hello:
        router = self._router
        return Hello(
            profile=self._profile,
            running=router.running(),
            ended=tuple(item for item in kept if isinstance(item, Ended)),
            leaving=router.leaving,
            lifetime=max(self._until - now, 0.0),
            occupied=router.occupied,
            inventory=router.inventory.sizes,
            bytes_fetched=router.inventory.bytes_fetched,
            lost=tuple(item for item in kept if isinstance(item, Lost)),
            unknown=router.take_unknown_leases(),
            gpu_problems=self._gpu_problems,
        )
