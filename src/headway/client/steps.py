"""A handle on a step: a command in a running task, a connection to its port, or its console.

A step outlasts the server and its worker, so each request is repeated until it is answered.
"""

import errno
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import count
from queue import SimpleQueue
from typing import Self, TypeVar

from headway.client import terminal
from headway.client.transport import RETRY_SECONDS, Transport
from headway.model.errors import HeadwayError, NotFoundError, UnavailableError
from headway.model.jobs import Stream
from headway.model.step_api import (
    Chunk,
    InputTaken,
    NewStep,
    StepInfo,
    StepInput,
    StepOutput,
    StepSignal,
)
from headway.model.steps import PIECE_BYTES, POLL_SECONDS, Terminal

T = TypeVar("T")

_CLOSE_SECONDS = 5.0


class Step:
    """Made by `Job.exec`, `Job.connect` and `Job.console`. Threads may share it.

    As a context manager, it is closed at the end of the block.
    """

    def __init__(self, transport: Transport, job: int, new: NewStep) -> None:
        self._transport = transport
        self._closed = threading.Event()
        self._path = f"/jobs/{job}/steps"
        self.id = self._call("POST", "", StepInfo, new).id
        """By this, another process can close it. See `Job.close_step`."""
        self._path += f"/{self.id}"
        self._is_connection = new.port is not None
        self._pieces: SimpleQueue[StepOutput | Exception] = SimpleQueue()
        self._room = threading.Semaphore()
        """For one piece that has been fetched and not yet taken."""
        self._chunks: deque[Chunk] = deque()
        self._last: StepOutput | Exception | None = None
        self._written = 0
        self._serials = count(1)
        self._reading = threading.Lock()
        self._writing = threading.Lock()
        self._signalling = threading.Lock()
        self._resizing = threading.Lock()
        threading.Thread(target=self._fetch, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Yield what it writes, until it ends. It has to wait once it is 8M ahead of this."""
        while chunk := self._next_chunk():
            yield chunk.stream, chunk.data

    def wait(self) -> int:
        """Return the exit code, or the negated number of a signal. Unread output is dropped.

        A connection and a console have no exit code, and give 0.
        """
        for _ in self.output():
            pass
        assert isinstance(self._last, StepOutput)
        return self._last.exit_code or 0

    def write(self, data: bytes) -> None:
        """Return once it has taken all of this. Raises `BrokenPipeError` if it never will."""
        with self._writing:
            start = self._written
            while (sent := self._written - start) < len(data):
                taken = self._send(data[sent : sent + PIECE_BYTES], is_last=False)
                if taken.is_closed and taken.offset - start < len(data):
                    raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))

    def close_stdin(self) -> None:
        with self._writing:
            while not self._send(b"", is_last=True).is_closed:
                pass  # A terminal that is full cannot take the end yet.

    def signal(self, number: int) -> None:
        """Signal its process group, if it still runs."""
        with self._signalling, suppress(NotFoundError):
            self._call("POST", "/signal", type(None), StepSignal(number, next(self._serials)))

    def resize(self, rows: int, columns: int) -> None:
        with suppress(NotFoundError):
            self._call("PUT", "/terminal", type(None), Terminal(rows, columns))

    @staticmethod
    def read_input(descriptor: int) -> bytes:
        """A piece to `write`, or nothing at the end. Raises `OSError` if a terminal hangs up."""
        return terminal.read(descriptor, PIECE_BYTES)

    def raw_mode(self) -> AbstractContextManager[None]:
        """In the main thread: leave every key to its terminal, and keep that as large as ours."""
        return terminal.raw_mode(lambda: in_background(self._match_terminal))

    def close(self) -> None:
        """Kill it if it still runs. If it cannot be reached soon, it is left to be abandoned."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._room.release()
        in_background(self._release).join(_CLOSE_SECONDS)

    def _next_chunk(self) -> Chunk | None:
        with self._reading:
            while not (self._chunks or self._last):
                piece = self._pieces.get()
                self._room.release()
                if isinstance(piece, StepOutput):
                    self._chunks.extend(piece.chunks)
                if isinstance(piece, Exception) or piece.is_last:
                    self._last = piece
            if isinstance(self._last, Exception):
                raise self._last
            return self._chunks.popleft() if self._chunks else None

    def _match_terminal(self) -> None:
        with self._resizing:  # The last to be sent is then the latest size.
            self.resize(*terminal.size())

    def _release(self) -> None:
        self._transport.call("DELETE", self._path, type(None))

    def _send(self, data: bytes, is_last: bool) -> InputTaken:
        try:
            taken = self._call(
                "POST", "/input", InputTaken, StepInput(self._written, data, is_last)
            )
        except NotFoundError:
            return InputTaken(self._written, is_closed=True)
        self._written = taken.offset
        return taken

    def _fetch(self) -> None:
        offset = 0
        try:
            while True:
                piece = self._call("GET", "/output", StepOutput, offset=offset)
                offset += sum(len(chunk.data) for chunk in piece.chunks)
                if piece.chunks or piece.is_last:
                    self._hand_over(piece)
                if piece.is_last:
                    break
            # A connection whose peer has finished writing may still be read by it.
            while self._is_connection and not self._closed.wait(POLL_SECONDS):
                self._call("POST", "/keep-alive", type(None))
        except Exception as error:
            self._pieces.put(error)

    def _hand_over(self, piece: StepOutput) -> None:
        while not self._room.acquire(timeout=POLL_SECONDS):
            self._call("POST", "/keep-alive", type(None))
        self._pieces.put(piece)

    def _call(
        self, method: str, path: str, answer: type[T], body: object = None, **query: object
    ) -> T:
        while not self._closed.is_set():
            with suppress(UnavailableError):
                return self._transport.call(method, self._path + path, answer, body, **query)
            self._closed.wait(RETRY_SECONDS)
        raise NotFoundError("The step has been closed.")


def in_background(request: Callable[[], None]) -> threading.Thread:
    """Make a request of a step without waiting for it. If the step is lost, its output says so."""

    def run() -> None:
        with suppress(HeadwayError):
            request()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
