"""The worker's end of its session: numbering frames, batching reports, keeping unstored results.

Like the state machine, the uplink has no clock and does no I/O. See `headway.model.messages`.
"""

from collections import deque
from math import inf

from msgspec import DecodeError

from headway.model.messages import (
    HEARTBEAT_SECONDS,
    PROTOCOL,
    SILENCE_SECONDS,
    Ended,
    Hello,
    InventoryUpdate,
    Output,
    Profile,
    Query,
    Report,
    Retire,
    SessionId,
    SideMessage,
    Started,
    Up,
    decode_down,
    encode,
)
from headway.worker.state.events import ConnectionLost, Event, OrdersReceived, SessionStarted
from headway.worker.state.machine import WorkerMachine

BATCH_SECONDS = 0.04
"""While there is work to go on with, reports wait this long to share a frame and a commit."""
WINDOW_BYTES = 4 << 20
"""The most output that may be on its way and not yet acknowledged."""
_CLOCK_SAMPLES = 8
_WRONG_SERVER = (
    "The server has lost the state that this worker's ticket was made for. "
    "Make a new ticket with `headway cluster ticket FILE`."
)
_OTHER_VERSION = "The server is of another version. Install the same, and start this worker again."


class Uplink:
    def __init__(
        self,
        profile: Profile,
        machine: WorkerMachine,
        cluster: str | None = None,
        until: float = inf,
    ) -> None:
        """Without a `cluster`, the worker belongs to the first that it hears from.

        `until` is when the worker's lifetime ends.
        """
        self._profile = profile
        self._machine = machine
        self._cluster = cluster
        self._until = until
        self._session: SessionId = (0, 0)
        self._sent = 0
        self._received = 0
        self._unsent: dict[object, Report] = {}
        self._side_messages: list[SideMessage] = []
        self._unacknowledged: deque[tuple[int, Ended | Output]] = deque()
        """What the server must store and has not yet acknowledged, with its frame's number."""
        self._output_bytes = 0
        self._clock_offsets: deque[float] = deque(maxlen=_CLOCK_SAMPLES)
        self.queries: list[Query] = []
        """The server's queries that the event loop has yet to take."""
        self._send_by = inf
        self._last_heard = 0.0
        self.in_contact = False

    @property
    def all_delivered(self) -> bool:
        """Whether the server has stored every result, and been sent all else."""
        return not (self._unacknowledged or self._unsent or self._side_messages)

    @property
    def is_joined(self) -> bool:
        """Whether the server has answered the worker's `Hello`."""
        return self.in_contact and self._received > 1

    @property
    def has_room(self) -> bool:
        """Whether more output may be sent now."""
        return self.in_contact and self._output_bytes < WINDOW_BYTES

    def server_time(self, now: float) -> float:
        """The server's clock. A slow frame makes it seem behind, so the largest offset counts."""
        return now + max(self._clock_offsets, default=0.0)

    def receive(self, data: bytes, now: float) -> list[Event]:
        try:
            frame = decode_down(data)
        except DecodeError:
            return self.disconnect(now)
        if frame.protocol != PROTOCOL or self._cluster not in (None, frame.cluster):
            # Nothing that this worker holds means anything to that server.
            reason = _OTHER_VERSION if frame.protocol != PROTOCOL else _WRONG_SERVER
            return [OrdersReceived([Retire(reason, refused=True)], frame.now)]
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
        if frame.number == 0:
            self._send_by = now
            return [SessionStarted()]
        while self._unacknowledged and self._unacknowledged[0][0] < frame.ack:
            _, stored = self._unacknowledged.popleft()
            if isinstance(stored, Output):
                self._output_bytes -= len(stored.data)
        self.queries += frame.queries
        return [OrdersReceived(frame.orders, frame.now)] if frame.orders else []

    def disconnect(self, now: float) -> list[Event]:
        """Leave the session, and ask for a new one."""
        self.in_contact = False
        self._send_by = now
        return [ConnectionLost()]

    def expire(self, now: float) -> list[Event]:
        """Leave the session if the server has been silent for too long."""
        silent = self.in_contact and now >= self._last_heard + SILENCE_SECONDS
        return self.disconnect(now) if silent else []

    def report(self, report: Report, now: float) -> None:
        # An attempt that ends before its start has been sent needs only the one report.
        key = object()
        if isinstance(report, Started | Ended):
            key = (report.job, report.index, report.attempt)
            self._unsent.pop(key, None)
        self._unsent[key] = report
        if self.in_contact:
            can_wait = (
                isinstance(report, Started | Ended | InventoryUpdate) and self._machine.has_backlog
            )
            self._send_by = min(self._send_by, now + BATCH_SECONDS if can_wait else now)

    def send_side_message(self, message: SideMessage, now: float) -> None:
        self._side_messages.append(message)
        can_wait = False
        if isinstance(message, Output):
            self._output_bytes += len(message.data)
            can_wait = self._output_bytes < WINDOW_BYTES // 8
        if self.in_contact:
            self._send_by = min(self._send_by, now + BATCH_SECONDS if can_wait else now)

    def frame(self, now: float) -> bytes | None:
        """The frame that is due, if any. Call it after the machine has handled every event."""
        if now < self._send_by:
            return None
        self._send_by = now + HEARTBEAT_SECONDS
        if not self.in_contact:
            return encode(Up(session=self._session, number=self._sent, needs_session=True))
        reports = list(self._unsent.values())
        side_messages = self._side_messages
        self._unsent = {}
        self._side_messages = []
        to_store = [x for x in (*side_messages, *reports) if isinstance(x, Ended | Output)]
        number = self._sent
        if number == 0:
            # A session opens with a `Hello` in place of all reports. Results and output that no
            # earlier session has acknowledged go again.
            to_store = [item for _, item in self._unacknowledged] + to_store
            self._unacknowledged.clear()
            reports = [self._hello(tuple(x for x in to_store if isinstance(x, Ended)), now)]
            side_messages = [x for x in to_store if isinstance(x, Output)]
        self._unacknowledged.extend((number, item) for item in to_store)
        self._sent += 1
        return encode(
            Up(session=self._session, number=number, reports=reports, side_messages=side_messages)
        )

    def next_wake(self) -> float:
        return min(self._send_by, self._last_heard + SILENCE_SECONDS if self.in_contact else inf)

    def _hello(self, ended: tuple[Ended, ...], now: float) -> Hello:
        machine = self._machine
        return Hello(
            profile=self._profile,
            running=machine.running(),
            ended=ended,
            leaving=machine.leaving,
            lifetime=max(self._until - now, 0.0),
            occupied=machine.occupied,
            inventory=machine.inventory.sizes,
            bytes_fetched=machine.inventory.bytes_fetched,
        )
