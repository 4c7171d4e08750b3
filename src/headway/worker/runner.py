"""The worker's event loop: it drives the state machine with real processes and a real clock."""

import logging
import os
import select
import signal
import time
from math import inf
from typing import Protocol

from headway.model.home import Home
from headway.model.messages import Profile
from headway.worker.events import Event, Signal, Spawn, Terminated
from headway.worker.machine import WorkerMachine
from headway.worker.processes import Processes
from headway.worker.uplink import Uplink

MEASURE_LIMITED_SECONDS = 0.2
MEASURE_ALL_SECONDS = 1.0
MAX_SHARE_OF_TIME_MEASURING = 0.05
ABANDONED_SECONDS = 600.0
"""A worker with no server, no work and no results to deliver exits after this long."""

FAREWELL_SECONDS = 5.0
"""A worker that is leaving waits this long for its last results to be acknowledged."""

_EXIT_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}

logger = logging.getLogger(__name__)


class Channel(Protocol):
    """The worker's end of an engine. None of its calls may block."""

    def attach(self, poller: select.epoll) -> None: ...

    def exchange(self, ready: bool, now: float) -> list[bytes | None]:
        """The frames that have come, with None where the connection was lost."""

    def send(self, frame: bytes) -> None: ...

    def next_wake(self) -> float: ...

    @property
    def gone_for_good(self) -> bool: ...


class Runner:
    def __init__(self, profile: Profile, home: Home, channel: Channel, lifeline: int) -> None:
        """`lifeline` is a pipe that closes when the worker's guard dies."""
        self._poller = select.epoll()
        self._machine = WorkerMachine(profile.offer)
        self._uplink = Uplink(profile, self._machine)
        self._processes = Processes(profile, home, self._poller)
        self._channel = channel
        self._lifeline = lifeline
        self._signals, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._measure_at = inf
        self._measure_all_at = 0.0
        self._exit_at = inf
        channel.attach(self._poller)
        self._poller.register(self._signals, select.EPOLLIN)
        self._poller.register(lifeline, select.EPOLLIN)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_EXIT_SIGNALS):
            signal.signal(number, lambda *_: None)

    def run(self) -> None:
        wake = 0.0
        while (now := time.monotonic()) < self._exit_at:
            ready = self._poller.poll(min(max(wake - now, 0.0), ABANDONED_SECONDS))
            self._turn([descriptor for descriptor, _ in ready])
            now = time.monotonic()
            self._consider_exit(now)
            wake = min(
                self._processes.spill(now),
                self._machine.next_wake(),
                self._uplink.next_wake(),
                self._channel.next_wake(),
                self._measure_at,
                self._exit_at,
            )

    def _turn(self, ready: list[int]) -> None:
        now = time.monotonic()
        events: list[Event] = []
        signalled = channel_ready = False
        for descriptor in ready:
            if capture := self._processes.pipes.get(descriptor):
                self._processes.read(capture, now)
            elif descriptor == self._signals:
                signalled = True
            elif descriptor == self._lifeline:
                logger.warning("The worker's guard has died, so the worker is leaving.")
                self._poller.unregister(descriptor)
                events.append(Terminated())
            else:
                channel_ready = True
        if signalled:
            asked_to_exit = not _EXIT_SIGNALS.isdisjoint(os.read(self._signals, 4096))
            events += self._processes.reap()
            events += [Terminated()] * asked_to_exit
        for frame in self._channel.exchange(channel_ready, now):
            events += (
                self._uplink.cut_off(now) if frame is None else self._uplink.receive(frame, now)
            )
        events += self._uplink.expire(now)
        if self._channel.gone_for_good:
            events.append(Terminated())
        self._handle(events)
        if now >= self._measure_at:
            self._handle(self._measure(now))
        if frame := self._uplink.frame(time.monotonic()):
            self._channel.send(frame)

    def _handle(self, events: list[Event]) -> None:
        """Carry out what follows from these events, and from what that causes."""
        while True:
            now = time.monotonic()
            actions, events = self._machine.handle(events, now), []
            for action in actions:
                if isinstance(action, Spawn):
                    events.append(self._processes.spawn(action))
                    self._measure_at = min(self._measure_at, now + MEASURE_LIMITED_SECONDS)
                elif isinstance(action, Signal):
                    self._processes.signal(action.key, action.sign)
                else:
                    self._uplink.report(action, now)
            if not events:
                return

    def _measure(self, now: float) -> list[Event]:
        limits = {key: self._machine.memory_limit(key) for key in self._processes.keys}
        limited = {key: limit for key, limit in limits.items() if limit}
        everything = now >= self._measure_all_at
        if everything:
            self._measure_all_at = now + MEASURE_ALL_SECONDS
        events = self._processes.measure(limits if everything else limited)
        rest = (time.monotonic() - now) / MAX_SHARE_OF_TIME_MEASURING
        interval = MEASURE_LIMITED_SECONDS if limited else self._measure_all_at - now
        self._measure_at = now + max(interval, rest) if limits else inf
        return events

    def _consider_exit(self, now: float) -> None:
        machine, uplink = self._machine, self._uplink
        if machine.idle and machine.leaving:
            waiting = uplink.in_contact and not uplink.settled
            self._exit_at = min(self._exit_at, now + (FAREWELL_SECONDS if waiting else 0.0))
        elif machine.idle and uplink.settled and not uplink.in_contact:
            self._exit_at = min(self._exit_at, now + ABANDONED_SECONDS)
        else:
            self._exit_at = inf
