"""A deputy's process: what `--run-as-user` has sudo start, once for each account that is in use.

Its first message decides its job. After a `WorkerConfig` it runs the account's attempts, just as
the worker itself would. Otherwise it runs file operations.

A deputy holds no key and no right that its account lacks, and nothing that it says is trusted
beyond that account's own work. It ends, with all that it started, when its socket closes.
"""

import logging
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from msgspec import msgpack

from headway.files import operations
from headway.model.framing import Unpacker, pack
from headway.model.jobs import Stream
from headway.model.messages import AttemptKey, Probe
from headway.worker import open_files
from headway.worker.config import WorkerConfig
from headway.worker.deputies.messages import (
    AttemptExited,
    CommandExited,
    DeputyReady,
    Logged,
    LogWritten,
    MeasureMemory,
    MemoryMeasured,
    SendSignal,
    StartAttempt,
    Throttle,
    ToDeputy,
)
from headway.worker.failures import encodable
from headway.worker.output.capture import Log
from headway.worker.processes import trees
from headway.worker.processes.guard import run_guarded
from headway.worker.processes.manager import ProcessManager
from headway.worker.state.events import Backgrounded, Event, Exited, Lingering, LogSpec, Measured
from headway.worker.workdir import WorkerFolders

_READ_BYTES = 1 << 18
_LONGEST_SLEEP_SECONDS = 3600.0


class _Connection:
    """The blocking socket to whoever started this deputy."""

    def __init__(self) -> None:
        self.socket = socket.socket(fileno=sys.stdin.fileno())
        self._unpacker = Unpacker()

    def send(self, message: object) -> None:
        self.socket.sendall(pack(msgpack.encode(message)))

    def receive(self) -> list[bytes]:
        if not (data := self.socket.recv(_READ_BYTES)):
            raise ConnectionError
        return self._unpacker.feed(data)

    def frames(self) -> Iterator[bytes]:
        while True:
            yield from self.receive()


class _ForwardedLog:
    """A log whose writes are sent to the worker, which holds the real one."""

    def __init__(
        self, connection: _Connection, spec: LogSpec, throttled: set[tuple[AttemptKey, Stream]]
    ) -> None:
        self._connection = connection
        self._spec = spec
        self._throttled = throttled
        if spec.redirected:
            self.write(b"")

    @property
    def full(self) -> bool:
        return (self._spec.key, self._spec.stream) in self._throttled

    def write(self, data: bytes) -> None:
        self._connection.send(LogWritten(self._spec, data))

    def close(self) -> None:
        self._throttled.discard((self._spec.key, self._spec.stream))


class _ForwardingHandler(logging.Handler):
    """Sends what the deputy logs to the worker's log."""

    def __init__(self, connection: _Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record).encode(errors="backslashreplace").decode()
        with suppress(OSError):
            self._connection.send(Logged(text))


class _DeputyFolders(WorkerFolders):
    """The worker's folders as a deputy has them: every log is forwarded to the worker."""

    def __init__(self, config: WorkerConfig, connection: _Connection) -> None:
        super().__init__(config.scratch, None)
        self.ships_output = config.ships_output
        self.throttled: set[tuple[AttemptKey, Stream]] = set()
        self._connection = connection

    def log(self, spec: LogSpec) -> Log:
        return _ForwardedLog(self._connection, spec, self.throttled)


def main() -> int:
    if os.geteuid() == 0:
        sys.exit("Headway runs nothing as root.")
    connection = _Connection()
    with suppress(ConnectionError):
        while not (frames := connection.receive()):
            pass
        first = msgpack.decode(frames[0], type=WorkerConfig | operations.Operation)
        if isinstance(first, WorkerConfig):
            return run_guarded(partial(_run_attempts, connection, first, frames[1:]))
        for frame in chain(frames, connection.frames()):
            connection.send(operations.run(msgpack.decode(frame, type=operations.Operation)))
    return 0


def _run_attempts(
    connection: _Connection, config: WorkerConfig, frames: list[bytes], guard_pipe: int
) -> int:
    """Run attempts until the socket or the guard's pipe closes. `frames` have come already."""
    profile = config.profile
    for identity in (profile.succeeds, profile.identity):
        if identity:
            trees.kill_marked(identity)  # What an earlier deputy left, if it died with its guard.
    open_files.raise_limit(profile.offer.cpus)
    poller = select.epoll()
    folders = _DeputyFolders(config, connection)
    processes = ProcessManager(config, folders, poller, time.time)
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for descriptor in (connection.socket.fileno(), signals, guard_pipe):
        poller.register(descriptor, select.EPOLLIN)
    with suppress(ConnectionError, KeyboardInterrupt):
        connection.send(DeputyReady())
        logging.getLogger().addHandler(_ForwardingHandler(connection))
        while True:
            for frame in frames:
                _on_message(connection, processes, folders, msgpack.decode(frame, type=ToDeputy))
            now = time.monotonic()
            timeout = min(processes.run_due(now) - now, _LONGEST_SLEEP_SECONDS)
            ready = [descriptor for descriptor, _ in poller.poll(timeout)]
            if guard_pipe in ready:
                break
            for descriptor in ready:
                for reply in processes.read(descriptor, time.monotonic()) or ():
                    connection.send(reply)
            if signals in ready:
                os.read(signals, 4096)
                _forward_events(connection, processes.reap())
            frames = connection.receive() if connection.socket.fileno() in ready else []
    return 0


def _on_message(
    connection: _Connection, processes: ProcessManager, folders: _DeputyFolders, message: ToDeputy
) -> None:
    match message:
        case StartAttempt(spawn):
            _forward_events(connection, [processes.spawn(spawn)])
        case SendSignal(key, kind):
            processes.signal(key, kind)
        case MeasureMemory(limits):
            events = processes.measure(
                {key: limit for key, limit in limits if key in processes.keys}
            )
            connection.send(
                MemoryMeasured([(x.key, x.memory) for x in events if isinstance(x, Measured)])
            )
            _forward_events(connection, events)
        case Throttle(key, stream, full=True) if key in processes.keys:
            folders.throttled.add((key, stream))
        case Throttle(key, stream):
            folders.throttled.discard((key, stream))
        case Probe():
            processes.probe(message)


def _forward_events(connection: _Connection, events: list[Event]) -> None:
    for event in events:
        if isinstance(event, Exited):
            connection.send(AttemptExited(event.key, encodable(event.outcome)))
        elif isinstance(event, Backgrounded | Lingering):
            connection.send(
                CommandExited(event.key, has_background_work=isinstance(event, Backgrounded))
            )


if __name__ == "__main__":
    sys.exit(main())
