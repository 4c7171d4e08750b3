"""One step: moving its bytes between its descriptors and its caller's requests."""

import os
import select
from collections.abc import Callable
from math import inf

from headway.model.messages import AttemptKey
from headway.model.steps import PIECE_BYTES, Printed, Write, Written
from headway.worker.processes.streams import Streams
from headway.worker.steps.backlog import Backlog

LINGER_SECONDS = 1.0
"""What a step's command leaves running, such as `tee`, has this long to finish writing."""

_READ_BYTES = 1 << 16


class Step:
    """`pid` is its command's. A connection has none, and its output ends when its peer says so."""

    def __init__(
        self,
        attempt: AttemptKey,
        streams: Streams,
        pid: int | None,
        poller: select.epoll,
        now: float,
    ) -> None:
        self.attempt = attempt
        self.streams = streams
        self.pid = pid
        self.backlog = Backlog()
        self.log: Callable[[bytes], None] | None = None
        """Takes a copy of all output."""
        self.heard_at = now
        self.is_excused = False
        """Whether its caller could not have been heard, when that was last checked."""
        self.last_signal = 0
        """The serial number of the latest."""
        self.exit_code: int | None = None
        self.is_over = False
        self.linger_until = inf
        self._written = 0
        self._poller = poller
        self._watched: set[int] = set()
        self._watch_outputs()

    @property
    def is_running(self) -> bool:
        return self.pid is not None and self.exit_code is None and not self.is_over

    @property
    def needs_caller(self) -> bool:
        return bool(self.streams.outputs) or self.streams.input is not None

    def on_ready(self, ready: list[int]) -> None:
        for descriptor in self.streams.outputs.keys() & ready:
            self._read(descriptor)
        self._watch_outputs()

    def excuse_caller(self, is_excused: bool, now: float) -> None:
        """Its silence counts only from when it can be heard again."""
        if is_excused or self.is_excused:
            self.heard_at = now
        self.is_excused = is_excused

    def on_exit(self, status: int, now: float) -> None:
        self.exit_code = os.waitstatus_to_exitcode(status)
        self.linger_until = now + LINGER_SECONDS

    def has_lingered(self, now: float) -> bool:
        """Whether its command has exited, and nothing that it left is to be waited for."""
        if self.linger_until == inf:
            return False
        if self.backlog.is_full:  # What was left may be waiting to write.
            self.linger_until = now + LINGER_SECONDS
        return now >= self.linger_until or not self.streams.outputs

    def finish(self) -> None:
        """Take what is still in its pipes, which is bounded, and close them."""
        for descriptor in list(self.streams.outputs):
            left = PIECE_BYTES
            while left > 0 and (size := self._read(descriptor)):
                left -= size
        self.close()

    def close(self) -> None:
        for descriptor in list(self._watched):
            self._unwatch(descriptor)
        self.streams.close()
        self.is_over = True
        self.linger_until = inf

    def read(self, offset: int) -> Printed:
        chunks = self.backlog.read(offset)
        self._watch_outputs()
        has_ended = self.is_over if self.pid else not self.streams.outputs
        if has_ended and self.backlog.ends_at(offset + sum(len(data) for _, data in chunks)):
            return Printed(chunks, is_last=True, exit_code=self.exit_code)
        return Printed(chunks)

    def can_take(self, request: Write) -> bool:
        return request.offset <= self._written

    def write(self, request: Write) -> Written:
        """Pass on as much as can be without waiting. The loop is woken when more can be."""
        if (input := self.streams.input) is None:
            return Written(self._written, is_closed=True)
        try:
            while rest := memoryview(request.data)[self._written - request.offset :]:
                self._written += self.streams.write(rest)
            if not request.is_last:
                return Written(self._written, is_closed=False)
            self.streams.write_end()
        except BlockingIOError:
            # By the edge, so that it can stay watched while there is nothing to write.
            self._watch(input, select.EPOLLOUT | select.EPOLLET)
            return Written(self._written, is_closed=False)
        except OSError:  # Nothing reads it any more.
            pass
        self._unwatch(input)
        self.streams.close_input()
        return Written(self._written, is_closed=True)

    def _read(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:  # A terminal ends with EIO, and a connection may be reset.
            data = b""
        if data:
            self.backlog.add(self.streams.outputs[descriptor], data)
            if self.log:
                self.log(data)
        else:
            self._unwatch(descriptor)
            self.streams.close_output(descriptor)
        return len(data)

    def _watch_outputs(self) -> None:
        for descriptor in self.streams.outputs:
            if self.backlog.is_full:
                self._unwatch(descriptor)
            else:
                self._watch(descriptor, select.EPOLLIN)

    def _watch(self, descriptor: int, events: int) -> None:
        if descriptor not in self._watched:
            self._poller.register(descriptor, events)
            self._watched.add(descriptor)

    def _unwatch(self, descriptor: int) -> None:
        if descriptor in self._watched:
            self._watched.remove(descriptor)
            self._poller.unregister(descriptor)
