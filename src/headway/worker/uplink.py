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
    Profile,
    Report,
    SessionId,
    Started,
    Up,
    decode_down,
    encode,
)
from headway.worker.events import CutOff, Event, Greeted, Ordered, Terminated
from headway.worker.machine import WorkerMachine

GATHER_SECONDS = 0.04
"""While there is work to go on with, reports wait this long to share a frame and a commit."""


class Uplink:
    def __init__(self, profile: Profile, machine: WorkerMachine) -> None:
        self._profile = profile
        self._machine = machine
        self._cluster: str | None = None
        self._session: SessionId = (0, 0)
        self._sent = 0
        self._received = 0
        self._unsent: dict[object, Report] = {}
        self._unacknowledged: deque[tuple[int, Ended]] = deque()
        self._send_by = inf
        self._last_heard = 0.0
        self.in_contact = False

    @property
    def settled(self) -> bool:
        """Whether the server has stored every result, and been sent all else."""
        return not (self._unacknowledged or self._unsent)

    def receive(self, data: bytes, now: float) -> list[Event]:
        try:
            frame = decode_down(data)
        except DecodeError:
            return self.cut_off(now)
        if frame.protocol != PROTOCOL or self._cluster not in (None, frame.cluster):
            return [Terminated()]  # Nothing that it holds means anything to this server.
        self._cluster = frame.cluster
        if frame.session > self._session:
            self._session, self._sent, self._received = frame.session, 0, 0
            self.in_contact = True
        if frame.session < self._session or frame.number < self._received:
            return []
        if frame.number > self._received or not self.in_contact:
            return self.cut_off(now)
        self._received += 1
        self._last_heard = now
        if frame.number == 0:
            self._send_by = now
            return [Greeted()]
        while self._unacknowledged and self._unacknowledged[0][0] < frame.ack:
            self._unacknowledged.popleft()
        return [Ordered(frame.orders, frame.now)] if frame.orders else []

    def cut_off(self, now: float) -> list[Event]:
        """Leave the session, and ask for a new one."""
        self.in_contact, self._send_by = False, now
        return [CutOff()]

    def expire(self, now: float) -> list[Event]:
        silent = self.in_contact and now >= self._last_heard + SILENCE_SECONDS
        return self.cut_off(now) if silent else []

    def report(self, report: Report, now: float) -> None:
        # An attempt that ends before its start has been sent needs only the one report.
        key = object()
        if isinstance(report, Started | Ended):
            key = (report.job, report.index, report.attempt)
            self._unsent.pop(key, None)
        self._unsent[key] = report
        if self.in_contact:
            gather = isinstance(report, Started | Ended) and self._machine.well_supplied
            self._send_by = min(self._send_by, now + GATHER_SECONDS if gather else now)

    def frame(self, now: float) -> bytes | None:
        """The frame that is due, if any. Call it after the machine has handled every event."""
        if now < self._send_by:
            return None
        self._send_by = now + HEARTBEAT_SECONDS
        if not self.in_contact:
            return encode(Up(self._session, self._sent, astray=True))
        reports = list(self._unsent.values())
        self._unsent.clear()
        results = [report for report in reports if isinstance(report, Ended)]
        if self._sent == 0:
            results[:0] = (result for _, result in self._unacknowledged)
            self._unacknowledged.clear()
            machine = self._machine
            reports = [Hello(self._profile, machine.running(), tuple(results), machine.leaving)]
        self._unacknowledged.extend((self._sent, result) for result in results)
        self._sent += 1
        return encode(Up(self._session, self._sent - 1, reports))

    def next_wake(self) -> float:
        return min(self._send_by, self._last_heard + SILENCE_SECONDS if self.in_contact else inf)
