"""When a queue is listed: never more often than its site's `poll`, and less while little changes.

Times are those of the monotonic clock.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import inf

from headway.model.sites import PilotState

TICK_SECONDS = 0.5
"""How often anything that waits for a time looks at it again. That costs a site nothing."""

START_SECONDS = 3.0
"""A new pilot has this long to join, fail or be given a reason to wait, before it is looked up."""
EXIT_SECONDS = 1.0
"""A job has this long to end, once it is cancelled or its worker has gone."""
MAX_WAITING_SECONDS = 120.0
"""Between listings for a pilot whose worker is absent. Slurm forgets an ended job after 300 s."""
MAX_PAUSE_SECONDS = 300.0
"""Between listings while all workers are present, or the site keeps failing."""


def listing_due(
    state: PilotState, changed_at: float, listed_at: float, poll: float, failures: int = 0
) -> float:
    """When a pilot should next be looked up. `failures` are the listings that failed in a row."""
    is_news = changed_at > listed_at
    if is_news and state is PilotState.SUBMITTING:
        return changed_at
    if is_news and state is not PilotState.RUNNING:
        return changed_at + min(poll, START_SECONDS if state.pending else EXIT_SECONDS)
    if failures:
        return listed_at + retry_pause(poll, failures)
    if state is PilotState.RUNNING:
        return max(changed_at, listed_at) + MAX_PAUSE_SECONDS
    return listed_at + min((listed_at - changed_at) / 2, MAX_WAITING_SECONDS)


def retry_pause(poll: float, failures: int) -> float:
    return min(poll * 2.0 ** min(failures - 1, 20), MAX_PAUSE_SECONDS)


class Throttle:
    """Lets all who list one queue take turns, with a pause after each, whatever came of it."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._ended_at = -inf

    @asynccontextmanager
    async def turn(self, poll: Callable[[], float]) -> AsyncIterator[None]:
        """`poll` gives the pause, which may be changed during the wait."""
        async with self._lock:
            while (left := self._ended_at + poll() - time.monotonic()) > 0:
                await asyncio.sleep(min(left, TICK_SECONDS))
            try:
                yield
            finally:
                self._ended_at = time.monotonic()
