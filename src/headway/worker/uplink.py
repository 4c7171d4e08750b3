"""The worker's end of its session: numbering, gathering reports, and keeping results until stored.

Like the state machine, it has no clock and does no I/O. See `headway.model.messages`.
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

GATHER_SECONDS = 0.04
"""While there is work to go on with, reports wait this long to share a frame and a commit."""
WINDOW_BYTES = 4 << 20
"""So much output may be on its way and not yet acknowledged."""
_CLOCK_SAMPLES = 8
_STRANGER = (
    "The server is of another version, or has lost the state that this worker's ticket was made "
    "for. Make a new ticket with `headway cluster ticket FILE`."
)


class Uplink:
    def __init__(
        self,
        profile: Profile,
        machine: WorkerMachine,
        cluster: str | None = None,
        until: float = inf,
    ) -> None:
        """Without a `cluster`, it belongs to the first that it hears of. `until` ends its life."""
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
        self._output_bytes = 0
        self._clock_leads: deque[float] = deque(maxlen=_CLOCK_SAMPLES)
        self.queries: list[Query] = []
        """Those that are yet to be answered."""
        self._send_by = inf
        self._last_heard = 0.0
        self.in_contact = False

    @property
    def settled(self) -> bool:
        """Whether the server has stored every result, and been sent all else."""
        return not (self._unacknowledged or self._unsent or self._side_messages)

    @property
    def welcome(self) -> bool:
        """Whether the server has answered its `Hello`."""
        return self.in_contact and self._received > 1

    @property
    def has_room(self) -> bool:
        return self.in_contact and self._output_bytes < WINDOW_BYTES

    def server_time(self, now: float) -> float:
        """A frame that was slow only makes the server's clock seem behind, so the best counts."""
        return now + max(self._clock_leads, default=0.0)

    def receive(self, data: bytes, now: float) -> list[Event]:
        try:
            frame = decode_down(data)
        except DecodeError:
            return self.disconnect(now)
        if frame.protocol != PROTOCOL or self._cluster not in (None, frame.cluster):
            # Nothing that it holds means anything to this server.
            return [OrdersReceived([Retire(_STRANGER, refused=True)], frame.now)]
        self._cluster = frame.cluster
        if frame.session > self._session:
            self._session, self._sent, self._received = frame.session, 0, 0
            self.in_contact = True
        if frame.session < self._session or frame.number < self._received:
            return []
        if frame.number > self._received or not self.in_contact:
            return self.disconnect(now)
        self._received += 1
        self._last_heard = now
        self._clock_leads.append(frame.now - now)
        if frame.number == 0:
            self._send_by = now
            return [SessionStarted()]
        while self._unacknowledged and self._unacknowledged[0][0] < frame.ack:
            if isinstance(stored := self._unacknowledged.popleft()[1], Output):
                self._output_bytes -= len(stored.data)
        self.queries += frame.queries
        return [OrdersReceived(frame.orders, frame.now)] if frame.orders else []

    def disconnect(self, now: float) -> list[Event]:
        """Leave the session, and ask for a new one."""
        self.in_contact, self._send_by = False, now
        return [ConnectionLost()]

    def expire(self, now: float) -> list[Event]:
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
            gather = (
                isinstance(report, Started | Ended | InventoryUpdate)
                and self._machine.well_supplied
            )
            self._send_by = min(self._send_by, now + GATHER_SECONDS if gather else now)

    def send_side_message(self, message: SideMessage, now: float) -> None:
        self._side_messages.append(message)
        trickle = False
        if isinstance(message, Output):
            self._output_bytes += len(message.data)
            trickle = self._output_bytes < WINDOW_BYTES // 8
        if self.in_contact:
            self._send_by = min(self._send_by, now + GATHER_SECONDS * trickle)

    def frame(self, now: float) -> bytes | None:
        """The frame that is due, if any. Call it after the machine has handled every event."""
        if now < self._send_by:
            return None
        self._send_by = now + HEARTBEAT_SECONDS
        if not self.in_contact:
            return encode(Up(self._session, self._sent, needs_session=True))
        reports, side_messages = list(self._unsent.values()), self._side_messages
        self._unsent, self._side_messages = {}, []
        kept = [x for x in (*side_messages, *reports) if isinstance(x, Ended | Output)]
        if self._sent == 0:
            kept[:0] = (item for _, item in self._unacknowledged)
            self._unacknowledged.clear()
            machine, results = self._machine, tuple(x for x in kept if isinstance(x, Ended))
            lifetime = max(self._until - now, 0.0)
            inventory = (machine.inventory.sizes, machine.inventory.bytes_fetched)
            state = (machine.leaving, lifetime, machine.occupied, *inventory)
            reports = [Hello(self._profile, machine.running(), results, *state)]
            side_messages = [x for x in kept if isinstance(x, Output)]
        self._unacknowledged.extend((self._sent, item) for item in kept)
        self._sent += 1
        return encode(Up(self._session, self._sent - 1, reports, side_messages=side_messages))

    def next_wake(self) -> float:
        return min(self._send_by, self._last_heard + SILENCE_SECONDS if self.in_contact else inf)
