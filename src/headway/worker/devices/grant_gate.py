"""Holding back a grant of GPUs until they have been looked at.

Someone may have taken one by hand since the last look, which the server cannot know.
"""

from math import inf

from msgspec.structs import replace

from headway.model.messages import Grant
from headway.worker.devices.inquiry import Inquiry
from headway.worker.state.router_events import (
    ConnectionLost,
    RouterEvent,
    ServerFrame,
    SessionStarted,
)

PATIENCE_SECONDS = 2.0
"""Nothing waits for a GPU that has owed an answer for this long."""


class GrantGate:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._held: list[tuple[float, ServerFrame]] = []
        """The first frame that waits and all after it, each with the time at which it came."""

    def next_wake(self) -> float:
        return self._opens_at(*self._held[0]) if self._held else inf

    def let_through(self, events: list[RouterEvent], now: float) -> list[RouterEvent]:
        """The events that can be handled now. The server's orders keep their order."""
        passed: list[RouterEvent] = []
        for event in events:
            if isinstance(event, ServerFrame):
                self._held.append((now, event))
                if _granted_gpus(event):
                    self._inquiry.ask(now)
                continue
            if isinstance(event, SessionStarted | ConnectionLost):
                while self._held:
                    passed.append(self._release(now))
            passed.append(event)
        while now >= self.next_wake():
            passed.append(self._release(now))
        return passed

    def _opens_at(self, came: float, frame: ServerFrame) -> float:
        inquiry = self._inquiry
        asked_at = (
            min(inquiry.owed_since(gpu), came)
            for gpu in _granted_gpus(frame)
            if inquiry.can_look_at(gpu) and not inquiry.has_looked_at(gpu, since=came)
        )
        return max(asked_at, default=-inf) + PATIENCE_SECONDS

    def _release(self, now: float) -> ServerFrame:
        came, frame = self._held.pop(0)
        return replace(frame, server_now=frame.server_now + now - came)


def _granted_gpus(frame: ServerFrame) -> set[str]:
    grants = (order for order in frame.orders if isinstance(order, Grant) and order.attempts)
    return {gpu for grant in grants for gpu in grant.terms.gpus}
