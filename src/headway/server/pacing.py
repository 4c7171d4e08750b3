"""Doing long work on the event loop in slices, between which the server answers other requests.

It is for work that needs the store, which neither a thread nor a fork can use. Anything may change
between two items, so nothing that was read before a pause may be relied on after it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

SLICE_SECONDS = 0.01
PAUSE_SECONDS = 0.001
"""A request takes several rounds of the event loop, and `sleep(0)` would give it only one."""

T = TypeVar("T")

_pauses: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


async def paced(items: Iterable[T], slice_seconds: float = SLICE_SECONDS) -> AsyncIterator[T]:
    """The items, with a pause whenever making and using them has taken a slice's time."""
    slice_ends = time.monotonic() + slice_seconds
    for item in items:
        yield item
        if time.monotonic() > slice_ends:
            await pause()
            slice_ends = time.monotonic() + slice_seconds


async def run_paced(steps: Iterable[None]) -> None:
    async for _ in paced(steps):
        pass


async def pause() -> None:
    """Long requests pause in turn, so that however many there are, no two slices run together."""
    async with _pauses.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        await asyncio.sleep(PAUSE_SECONDS)
