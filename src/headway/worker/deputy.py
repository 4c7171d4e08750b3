"""A deputy's process: what `--run-as-user` has sudo start, once for each account that is in use.

For a worker it runs the account's attempts, just as the worker itself would. Or else it runs
errands. It holds no key and no right that the account lacks, and nothing that it says is trusted
beyond that account's own work. It ends, with all that it started, when its socket closes.
"""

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
from headway.worker.config import WorkerConfig
from headway.worker.deputies.messages import (
    Begin,
    Here,
    Instruction,
    Lingers,
    Measure,
    Over,
    Sizes,
    Tell,
    Throttle,
    Wrote,
)
from headway.worker.output.capture import Log
from headway.worker.processes import trees
from headway.worker.processes.guard import run_guarded
from headway.worker.processes.manager import Processes, allow_open_files
from headway.worker.state.events import Backgrounded, Event, Exited, Lingering, LogSpec, Measured
from headway.worker.workdir import WorkerFolders

_READ_BYTES = 1 << 18
_LONGEST_SLEEP_SECONDS = 3600.0


class _Link:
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


class _Forwarded:
    def __init__(
        self, link: _Link, spec: LogSpec, throttled: set[tuple[AttemptKey, Stream]]
    ) -> None:
        self._link = link
        self._spec = spec
        self._throttled = throttled
        if spec.redirected:
            self.write(b"")

    @property
    def full(self) -> bool:
        return (self._spec.key, self._spec.stream) in self._throttled

    def write(self, data: bytes) -> None:
        self._link.send(Wrote(self._spec, data))

    def close(self) -> None:
        self._throttled.discard((self._spec.key, self._spec.stream))


class _Outpost(WorkerFolders):
    """Logs go to the worker."""

    def __init__(self, config: WorkerConfig, link: _Link) -> None:
        super().__init__(config.scratch, None)
        self.ships = config.ships
        self.throttled: set[tuple[AttemptKey, Stream]] = set()
        self._link = link

    def log(self, spec: LogSpec) -> Log:
        return _Forwarded(self._link, spec, self.throttled)


def main() -> int:
    if os.geteuid() == 0:
        sys.exit("Headway runs nothing as root.")
    link = _Link()
    with suppress(ConnectionError):
        while not (frames := link.receive()):
            pass
        first = msgpack.decode(frames[0], type=WorkerConfig | operations.Operation)
        if isinstance(first, WorkerConfig):
            return run_guarded(partial(_run_attempts, link, first, frames[1:]))
        for frame in chain(frames, link.frames()):
            link.send(operations.run(msgpack.decode(frame, type=operations.Operation)))
    return 0


def _run_attempts(link: _Link, config: WorkerConfig, frames: list[bytes], lifeline: int) -> int:
    profile, poller = config.profile, select.epoll()
    for identity in filter(None, (profile.succeeds, profile.identity)):
        trees.kill_marked(identity)  # What an earlier deputy left, if it died with its guard.
    allow_open_files(profile.offer.cpus)
    outpost = _Outpost(config, link)
    processes = Processes(config, outpost, poller, time.time)
    deaths, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for descriptor in (link.socket.fileno(), deaths, lifeline):
        poller.register(descriptor, select.EPOLLIN)
    with suppress(ConnectionError, KeyboardInterrupt):
        link.send(Here())
        while True:
            for frame in frames:
                _obey(link, processes, outpost, msgpack.decode(frame, type=Instruction))
            rest = processes.tend(now := time.monotonic()) - now
            ready = [descriptor for descriptor, _ in poller.poll(min(rest, _LONGEST_SLEEP_SECONDS))]
            if lifeline in ready:
                break
            for descriptor in ready:
                for answer in processes.read(descriptor, time.monotonic()) or ():
                    link.send(answer)
            if deaths in ready:
                os.read(deaths, 4096)
                _pass_on(link, processes.reap())
            frames = link.receive() if link.socket.fileno() in ready else []
    return 0


def _obey(link: _Link, processes: Processes, outpost: _Outpost, instruction: Instruction) -> None:
    match instruction:
        case Begin(spawn):
            _pass_on(link, [processes.spawn(spawn)])
        case Tell(key, kind):
            processes.signal(key, kind)
        case Measure(limits):
            events = processes.measure({k: n for k, n in limits if k in processes.keys})
            link.send(Sizes([(x.key, x.memory) for x in events if isinstance(x, Measured)]))
            _pass_on(link, events)
        case Throttle(key, stream, full=True) if key in processes.keys:
            outpost.throttled.add((key, stream))
        case Throttle(key, stream):
            outpost.throttled.discard((key, stream))
        case Probe():
            processes.probe(instruction)


def _pass_on(link: _Link, events: list[Event]) -> None:
    for event in events:
        if isinstance(event, Exited):
            link.send(Over(event.key, event.outcome))
        elif isinstance(event, Backgrounded | Lingering):
            link.send(Lingers(event.key, work=isinstance(event, Backgrounded)))


if __name__ == "__main__":
    sys.exit(main())
