"""Running file operations in deputies: both ends of the socket to one.

A deputy runs one operation at a time. While that lasts, it sends an empty frame whenever the
operation has made progress, and then the result.
"""

import os
import select
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress

from msgspec import DecodeError, msgpack

from headway.files import operations, threads
from headway.files.accounts import AccountError, DeputyProcess
from headway.files.operations import Operation, Ping, Result
from headway.files.watchdog import ANSWER_SECONDS, RETRY_SECONDS, Call
from headway.model.framing import Unpacker, pack
from headway.model.users import Account

_POLL_SECONDS = 0.05
_READ_BYTES = 1 << 20
_BELIEVED_SECONDS = 600.0
"""An account controls its deputy, so its word that an operation makes progress counts so long."""


class Deputies:
    """One account's deputies. One is started whenever none is idle. Any thread may use them."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._idle: list[DeputyProcess] = []

    def run(self, operation: Operation, call: Call) -> Result:
        """Raises `AccountError` if no deputy can run it."""
        with suppress(IndexError):
            if result := self._run_in(self._idle.pop(), operation, call):
                return result
        deputy = self._start(call)
        if result := self._run_in(deputy, operation, call):
            return result
        raise AccountError(deputy.failure_reason())

    def stop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().stop()

    def _start(self, call: Call) -> DeputyProcess:
        """Start a deputy, and wait until it answers. That time is not held against the call."""
        deputy = DeputyProcess(self._account)
        deadline = time.monotonic() + ANSWER_SECONDS
        for answer in _exchange(deputy, Ping(b"/proc")):
            call.begin()
            if isinstance(answer, Result):
                return deputy
            if time.monotonic() > deadline:
                break
        deputy.stop()
        raise AccountError(deputy.failure_reason())

    def _run_in(self, deputy: DeputyProcess, operation: Operation, call: Call) -> Result | None:
        """If no result comes, stop the deputy and return None."""
        for answer in _exchange(deputy, operation):
            now = time.monotonic()
            if isinstance(answer, Result):
                self._idle.append(deputy)
                return answer
            if answer and now < call.began + _BELIEVED_SECONDS:
                call.on_progress()
            if call.future.done() and now > call.progressed + RETRY_SECONDS:
                deputy.stop()
                raise AccountError(f"the files of {self._account.name} do not answer")
        deputy.stop()
        return None


def _exchange(deputy: DeputyProcess, operation: Operation) -> Iterable[Result | bool]:
    """Send an operation. Then yield often whether it has made progress, and at last its result.

    It ends early if the deputy does. An account can also send SIGSTOP to its own deputy, and sudo
    then stops too. A stopped deputy is not waited for.
    """
    unpacker = Unpacker()
    with suppress(OSError, DecodeError):
        deputy.socket.settimeout(ANSWER_SECONDS)
        deputy.socket.sendall(pack(msgpack.encode(operation)))
        poller = select.poll()
        poller.register(deputy.socket, select.POLLIN)
        while True:
            if not poller.poll(_POLL_SECONDS * 1000):
                if os.waitid(os.P_PID, deputy.process.pid, os.WSTOPPED | os.WNOHANG):
                    return
                yield False
            elif data := deputy.socket.recv(_READ_BYTES):
                results = [frame for frame in unpacker.feed(data) if frame]
                yield msgpack.decode(results[0], type=Result) if results else True
            else:
                return


def serve(frames: Iterable[bytes]) -> None:
    """Be a deputy: answer each frame on standard output, until standard input has closed.

    Each operation has a thread, so that the deputy can exit even if one has hung.
    """
    closed = select.poll()
    closed.register(sys.stdin, select.POLLRDHUP)
    for frame in frames:
        running = _Running(msgpack.decode(frame, type=Operation))
        while not running.is_over.wait(_POLL_SECONDS):
            if closed.poll(0):
                return
            if running.meter and running.meter.has_advanced():
                _write(b"")
        _write(msgpack.encode(running.result.result()))


def _write(frame: bytes) -> None:
    sys.stdout.buffer.write(pack(frame))
    sys.stdout.buffer.flush()


class _Running:
    def __init__(self, operation: Operation) -> None:
        self.result: Future[Result] = Future()
        self.is_over = threading.Event()
        self.meter: threads.ProgressMeter | None = None
        self._operation = operation
        try:
            threads.start(self._run)
        except RuntimeError:  # The account has used up `ulimit -u`.
            self._run()

    def _run(self) -> None:
        self.meter = threads.ProgressMeter()
        threads.resolve(self.result, lambda: operations.run(self._operation))
        self.is_over.set()
