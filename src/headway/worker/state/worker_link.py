"""A deputy's end of its link to the worker: batching what it sends, and keeping what is unstored.

The deputy's counterpart of `worker.uplink`. See `protocol` for the frames.
"""

from collections import deque
from math import inf

from headway.model.messages import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    Ended,
    HoldOutput,
    Output,
    Probe,
    Started,
    StepCall,
)
from headway.worker.state.events import Adopted, Event, Orphaned, ReturnQueues
from headway.worker.state.machine import LeaseMachine
from headway.worker.state.protocol import (
    AttemptsMeasured,
    Dismiss,
    FromDeputy,
    FromDeputyItem,
    GpusRead,
    Ping,
    Status,
    ToDeputy,
)

BATCH_SECONDS = 0.02
"""While there is work to go on with, reports wait this long to share a frame."""
WINDOW_BYTES = 4 << 20
"""The most output that may be on its way and not yet stored."""
IDLE_ORPHAN_SECONDS = 2 * HEARTBEAT_SECONDS
"""A deputy that has nothing waits this long for a worker, which then keeps its identity."""
RESULT_ORPHAN_SECONDS = 7 * 24 * 3600.0
"""It waits this long for a worker to take a result that a rerun would have to make again."""


class WorkerLink:
    def __init__(self, machine: LeaseMachine, now: float, is_pilots: bool = False) -> None:
        """No worker comes to a pilot's deputy once that pilot is over."""
        self._machine = machine
        self._is_pilots = is_pilots
        self._sent = 0
        self._seen = 0
        self._unsent: dict[object, FromDeputyItem] = {}
        self._unstored: deque[tuple[int, Ended | Output]] = deque()
        """What was sent and is not yet stored, with the number of its frame."""
        self._output_bytes = 0
        self._send_by = inf
        self._silent_at = inf
        self._orphaned_at: float | None = now
        self._dismissed = False
        self.server_offset: float | None = None
        """The last that is known. See `ToDeputy`."""
        self.server_is_reachable = False
        self.probes: list[Probe] = []
        """The probes that the event loop has yet to take."""
        self.step_calls: list[StepCall] = []
        """Likewise."""
        self.held_output = HoldOutput([])
        self.gpus_read: GpusRead | None = None
        """The readings that the event loop has yet to take."""
        self._told_contested = machine.contested_gpus()
        self._has_steps = False

    @property
    def has_room(self) -> bool:
        """Whether more output may be sent now."""
        return self._orphaned_at is None and self._output_bytes < WINDOW_BYTES

    def exit_at(self) -> float:
        """When the deputy is to exit, unless something happens first."""
        if self._dismissed:
            return -inf
        if self._orphaned_at is None:
            return inf
        if self._machine.leaving and self._machine.idle:
            return -inf
        if not self._is_pilots and self._has_work_to_keep():
            return self._orphaned_at + RESULT_ORPHAN_SECONDS
        return max(self._orphaned_at + IDLE_ORPHAN_SECONDS, self._machine.orphans_killed_at())

    def next_wake(self) -> float:
        return min(self._send_by, self._silent_at)

    def receive(self, frame: ToDeputy, now: float) -> list[Event]:
        events: list[Event] = []
        if self._orphaned_at is not None:
            self._start_afresh(now)
            events.append(Adopted())
        self._seen = frame.number
        self._silent_at = now + SILENCE_SECONDS
        self.server_is_reachable = frame.server_offset is not None
        if frame.server_offset is not None:
            self.server_offset = frame.server_offset
        self._forget_stored(frame.stored, now)
        for item in frame.items:
            if isinstance(item, Probe):
                self.probes.append(item)
            elif isinstance(item, StepCall):
                self.step_calls.append(item)
            elif isinstance(item, HoldOutput):
                self.held_output = item
            elif isinstance(item, GpusRead):
                self.gpus_read = item
            elif isinstance(item, Dismiss):
                self._dismissed = True
            elif not isinstance(item, Ping):
                events.append(item)
        if frame.items:
            can_wait = self._machine.has_backlog and not any(map(_asks_for_answer, frame.items))
            self._send_soon(now, can_wait)
        return events

    def disconnect(self, now: float) -> list[Event]:
        if self._orphaned_at is not None:
            return []
        self._orphaned_at = now
        self._send_by = inf
        self._silent_at = inf
        self.server_is_reachable = False
        return [Orphaned()]

    def expire(self, now: float) -> list[Event]:
        """Start nothing more for a worker that hangs, since the server has given it up."""
        if now < self._silent_at:
            return []
        self._silent_at = inf
        return [ReturnQueues()]

    def send(self, item: FromDeputyItem, now: float) -> None:
        key: object = object()
        can_wait = False
        if isinstance(item, Started | Ended):
            # An attempt that ends before its start has been sent needs only the one report.
            key = (item.job, item.index, item.attempt)
            self._unsent.pop(key, None)
            can_wait = self._machine.has_backlog
        elif isinstance(item, Output):
            self._output_bytes += len(item.data)
            can_wait = self._output_bytes < WINDOW_BYTES // 8
        elif isinstance(item, AttemptsMeasured):
            key = AttemptsMeasured
            can_wait = True
        self._unsent[key] = item
        self._send_soon(now, can_wait)

    def set_has_steps(self, has_steps: bool, now: float) -> None:
        if has_steps != self._has_steps:
            self._has_steps = has_steps
            self._send_soon(now, can_wait=True)

    def frame(self, now: float) -> FromDeputy | None:
        """The frame that is due, if any. Call it after the machine has handled every event."""
        if (contested := self._machine.contested_gpus()) != self._told_contested:
            self._told_contested = contested
            self._send_soon(now, can_wait=False)
        if now < self._send_by:
            return None
        self._send_by = inf
        self._sent += 1
        items = list(self._unsent.values())
        self._unsent = {}
        self._unstored.extend((self._sent, x) for x in items if isinstance(x, Ended | Output))
        leases = self._machine.lease_ids()
        leases.update(item.lease for _, item in self._unstored if isinstance(item, Ended))
        status = Status(
            leases=frozenset(leases),
            holding=self._machine.holding(),
            busy=not self._machine.idle,
            has_backlog=self._machine.has_backlog,
            has_steps=self._has_steps,
        )
        return FromDeputy(self._sent, items, self._seen, status)

    def _start_afresh(self, now: float) -> None:
        """Tell a new worker all that it must know, in place of what was meant for the last."""
        results = [item for _, item in self._unstored]
        results += self._unsent_results()
        self._orphaned_at = None
        self._unstored.clear()
        self._unsent = {}
        self._output_bytes = 0
        for item in (*self._machine.running(), *results, *self._machine.collecting()):
            self.send(item, now)
        self._send_by = now

    def _has_work_to_keep(self) -> bool:
        """A checkpoint that was made in place needs no deputy. One that is to be uploaded does."""
        results = [*(item for _, item in self._unstored), *self._unsent_results()]
        return (
            self._machine.may_yet_finish()
            or any(x.checkpointed or not x.interrupted for x in self._machine.outcomes())
            or any(isinstance(x, Ended) and not x.outcome.interrupted for x in results)
        )

    def _unsent_results(self) -> list[Ended | Output]:
        return [item for item in self._unsent.values() if isinstance(item, Ended | Output)]

    def _forget_stored(self, stored: int, now: float) -> None:
        while self._unstored and self._unstored[0][0] <= stored:
            _, item = self._unstored.popleft()
            if isinstance(item, Output):
                self._output_bytes -= len(item.data)
            else:
                self._send_soon(now, can_wait=True)  # Its lease may be over.

    def _send_soon(self, now: float, can_wait: bool) -> None:
        if self._orphaned_at is None:
            self._send_by = min(self._send_by, now + BATCH_SECONDS if can_wait else now)


def _asks_for_answer(item: object) -> bool:
    return isinstance(item, Ping | ReturnQueues)
