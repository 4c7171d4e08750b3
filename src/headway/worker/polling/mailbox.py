"""Handing things from another thread to a loop that waits in epoll."""

import os
import select
from collections import deque
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    def __init__(self, poller: select.epoll) -> None:
        self._items: deque[T] = deque()
        self.descriptor, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        poller.register(self.descriptor, select.EPOLLIN)

    def put(self, item: T) -> None:
        self._items.append(item)
        with suppress(BlockingIOError):
            os.write(self._wakeup, b"!")

    def take(self) -> list[T]:
        """Remove and return all items. Call it when `descriptor` is ready."""
        os.read(self.descriptor, 1 << 16)
        return [self._items.popleft() for _ in range(len(self._items))]
