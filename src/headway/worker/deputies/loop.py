"""A deputy's event loop: it drives the state machine with real processes and a real clock."""

import logging
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterable
from math import inf

from msgspec.structs import replace

from headway.model.home import Home
from headway.model.messages import Ended, ProbeReply, encode
from headway.worker import clocks, open_files
from headway.worker.deputies import sockets
from headway.worker.deputies.startup import DeputyConfig
from headway.worker.failures import encodable
from headway.worker.output.logs import Logs
from headway.worker.polling.framed_socket import FramedSocket
from headway.worker.polling.signals import Signals
from headway.worker.probes import ProbeResponder
from headway.worker.processes import trees
from headway.worker.processes.forking import EXIT_SIGNALS
from headway.worker.processes.manager import ProcessManager
from headway.worker.state.events import (
    CpusMeasured,
    Event,
    Exited,
    Explain,
    SendSignal,
    Signal,
    Spawn,
    Terminated,
)
from headway.worker.state.leases import interrupted
from headway.worker.state.machine import LeaseMachine
from headway.worker.state.protocol import AttemptsMeasured, Logged, decode_to_deputy
from headway.worker.state.worker_link import WorkerLink
from headway.worker.steps.manager import StepManager

MEASURE_LIMITED_SECONDS = 0.2
MEASURE_ALL_SECONDS = 1.0
MAX_SHARE_OF_TIME_MEASURING = 0.05

SIGNAL_LAG_SECONDS = 0.5
"""How long the exit of a task that died of SIGTERM is held back.

A batch system signals a job's processes one by one. If the deputy's own signal follows, the task
counts as interrupted, and not as failed.
"""

_LONGEST_SLEEP_SECONDS = 3600.0


class DeputyLoop:
    def __init__(self, config: DeputyConfig, listener: socket.socket) -> None:
        worker = config.worker
        self._config = config
        self._listener = listener
        self._poller = select.epoll()
        self._poller.register(listener, select.EPOLLIN)
        self._socket: FramedSocket | None = None
        self._signals = Signals((signal.SIGCHLD, *EXIT_SIGNALS), self._poller)
        self._machine = LeaseMachine(worker.profile.offer, open_files.max_attempts())
        self._link = WorkerLink(self._machine, time.monotonic(), bool(worker.profile.pilot))
        self._probes = ProbeResponder(self._poller)
        if os.geteuid() == config.worker_uid:
            logs = Logs(Home(worker.home) if worker.home else None, worker.workdir)
        else:
            logs = Logs(None, worker.scratch)
        self._shipper = logs.shipper
        mark = trees.deputy_mark(worker.profile.identity, config.id)
        self._processes = ProcessManager(worker, mark, logs, self._poller, self._wall_time)
        self._steps = StepManager(self._processes, worker.profile, self._poller)
        self._processes.observer = self._steps

        self._held_exits: list[tuple[float, Exited]] = []
        """Exits by SIGTERM, each with when it is released. See `SIGNAL_LAG_SECONDS`."""
        self._measure_at = inf
        self._measure_all_at = 0.0
        self._logged: list[str] = []
        logging.getLogger().addHandler(_ForwardingHandler(self._logged.append))

    def run(self) -> int:
        wake = 0.0
        while (now := time.monotonic()) < self._link.exit_at():
            ready = self._poller.poll(min(max(wake - now, 0.0), _LONGEST_SLEEP_SECONDS))
            self._turn([descriptor for descriptor, _ in ready])
            wake = min(
                self._processes.next_wake(time.monotonic()),
                self._steps.next_wake(),
                self._machine.next_wake(),
                self._link.next_wake(),
                self._link.exit_at(),
                self._measure_at,
                self._held_exits[0][0] if self._held_exits else inf,
            )
        return 0

    def _turn(self, ready: list[int]) -> None:
        """Gather events, let the state machine decide, and send what is due."""
        now = time.monotonic()
        self._handle(self._gather_events(ready, now))
        if self._held_exits:
            self._release_held_exits(now)
        while self._link.probes:
            self._probes.check(self._link.probes.pop())
        if self._link.step_calls or self._steps.is_in_use:
            self._serve_steps(ready, now)
        while self._shipper.is_in_use and (exits := self._ship_output(now)):
            self._handle(exits)
        if now >= self._measure_at:
            self._handle(self._measure(now))
        while self._logged:
            self._link.send(Logged(self._logged.pop(0)), now)
        if (frame := self._link.frame(time.monotonic())) and self._socket:
            self._socket.send(encode(frame))

    def _gather_events(self, ready: list[int], now: float) -> list[Event]:
        for descriptor in ready:
            self._processes.read(descriptor, now)
        events = self._route(self._processes.run_due(now), now)
        if self._probes.descriptor in ready:
            self._send_replies(self._probes.take(), now)
        if self._signals.descriptor in ready:
            if not self._signals.take().isdisjoint(EXIT_SIGNALS):
                events.insert(0, Terminated())
            events += self._route(self._processes.reap(), now)
        if self._socket and self._socket.descriptor in ready:
            events += self._receive(self._socket, now)
        if self._listener.fileno() in ready:
            events += self._accept(now)
        # Readings come first, since a task that is granted with them may have to wait.
        return self._measure_gpus() + events + self._link.expire(now)

    def _serve_steps(self, ready: list[int], now: float) -> None:
        link = self._link
        calls, link.step_calls = link.step_calls, []
        for reply in self._steps.turn(calls, ready, now, link.server_is_reachable):
            link.send(reply, now)
        link.set_has_steps(self._steps.is_in_use, now)

    def _measure_gpus(self) -> list[Event]:
        read, self._link.gpus_read = self._link.gpus_read, None
        if read is None:
            return []
        return self._processes.measure_gpus(read.readings, self._machine.is_alone_on)

    def _send_replies(self, replies: list[ProbeReply], now: float) -> None:
        for reply in replies:
            self._link.send(reply, now)

    def _receive(self, connection: FramedSocket, now: float) -> list[Event]:
        if (frames := connection.receive()) is None:
            return self._disconnect(now)
        return [x for frame in frames for x in self._link.receive(decode_to_deputy(frame), now)]

    def _accept(self, now: float) -> list[Event]:
        """Take a new worker, in place of any that is connected."""
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return []
        if sockets.peer_of(connection).uid != self._config.worker_uid:
            connection.close()
            return []
        events = self._disconnect(now)
        self._socket = FramedSocket(connection, self._poller)
        return events

    def _disconnect(self, now: float) -> list[Event]:
        if self._socket:
            self._socket.close()
            self._socket = None
        return self._link.disconnect(now)

    def _handle(self, events: list[Event]) -> None:
        """Give events to the state machine, carry out its actions, and repeat for their events."""
        while True:
            now = time.monotonic()
            actions = self._machine.handle(events, now)
            events = []
            for action in actions:
                if isinstance(action, Spawn):
                    events.append(self._processes.spawn(action))
                    self._measure_at = min(self._measure_at, now + MEASURE_LIMITED_SECONDS)
                elif isinstance(action, Signal):
                    self._processes.signal(action.key, action.kind)
                elif isinstance(action, Ended):
                    self._link.send(self._shipper.add_stream_ends(action), now)
                elif isinstance(action, SendSignal):
                    self._processes.send_signal(action)
                elif isinstance(action, Explain):
                    self._processes.explain(action)
                else:
                    self._link.send(action, now)
            if not events:
                return

    def _route(self, events: Iterable[Event], now: float) -> list[Event]:
        """Hold back the exits that must wait, and return the events that are ready."""
        ready = []
        for event in events:
            if isinstance(event, Exited) and event.outcome.message:
                event = replace(event, outcome=encodable(event.outcome))
            if isinstance(event, Exited) and self._was_terminated(event):
                self._held_exits.append((now + SIGNAL_LAG_SECONDS, event))
            else:
                ready.append(self._shipper.hold_exit(event))
        return ready

    def _was_terminated(self, exit: Exited) -> bool:
        """Whether an attempt on a joined worker died of a SIGTERM that the deputy did not send."""
        outcome = exit.outcome
        by_sigterm = outcome.signal == signal.SIGTERM or outcome.exit_code == 128 + signal.SIGTERM
        is_joined = self._config.worker.profile.joined
        return by_sigterm and is_joined and not self._machine.is_ending(exit.key)

    def _release_held_exits(self, now: float) -> None:
        while self._held_exits:
            release_at, exit = self._held_exits[0]
            if self._machine.leaving:
                exit = Exited(exit.key, interrupted(exit.outcome))
            elif now < release_at:
                return
            del self._held_exits[0]
            self._handle([self._shipper.hold_exit(exit)])

    def _ship_output(self, now: float) -> list[Event]:
        """Hand over what output there is room for, and return the exits that waited for it."""
        link = self._link
        self._shipper.hold(link.held_output)
        pieces = self._shipper.pieces()
        while link.has_room and (piece := next(pieces, None)):
            link.send(piece, now)
        give_up = self._machine.leaving and not link.server_is_reachable
        return self._shipper.released_exits(give_up)

    def _measure(self, now: float) -> list[Event]:
        """Measure attempts: often if they have a limit on memory, and otherwise seldom."""
        cpu_before = time.thread_time()
        limits = {key: self._machine.memory_limit(key) for key in self._processes.keys}
        limited = {key: limit for key, limit in limits.items() if limit}
        everything = now >= self._measure_all_at
        if everything:
            self._measure_all_at = now + MEASURE_ALL_SECONDS
        events = self._processes.measure(limits if everything else limited)
        if everything and limits:
            uses = self._processes.use_so_far()
            self._link.send(AttemptsMeasured(uses), now)
            events.append(CpusMeasured({key: use.now.cpus for key, use in uses}))
        # By the clock, each wait for a CPU on a busy machine would leave limits unchecked for long.
        min_interval = (time.thread_time() - cpu_before) / MAX_SHARE_OF_TIME_MEASURING
        if limited or self._processes.is_launching:
            self._measure_at = now + max(MEASURE_LIMITED_SECONDS, min_interval)
        elif limits:
            self._measure_at = max(self._measure_all_at, now + min_interval)
        else:
            self._measure_at = inf
        return events

    def _wall_time(self) -> float:
        return clocks.wall_time(self._link.server_offset)


class _ForwardingHandler(logging.Handler):
    """Hands on what the deputy logs, for the worker's log."""

    def __init__(self, forward: Callable[[str], None]) -> None:
        super().__init__()
        self._forward = forward

    def emit(self, record: logging.LogRecord) -> None:
        self._forward(self.format(record).encode(errors="backslashreplace").decode())
