"""The worker's event loop: it drives the state machine with real processes and a real clock."""

import logging
import os
import select
import signal
import time
from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING, Protocol

from headway.model.errors import HeadwayError
from headway.model.messages import (
    SILENCE_SECONDS,
    Ended,
    Grant,
    Occupied,
    Probe,
    ProbeReply,
    Retire,
    StatReply,
)
from headway.worker.config import WorkerConfig
from headway.worker.deputies.pool import Deputies
from headway.worker.devices.gpus import LOOK_SECONDS, GpuWatch
from headway.worker.processes.manager import Processes
from headway.worker.state.events import (
    Event,
    Exited,
    OrdersReceived,
    Signal,
    Spawn,
    StagingAction,
    Terminated,
)
from headway.worker.state.leases import interrupted
from headway.worker.state.machine import WorkerMachine
from headway.worker.uplink import Uplink
from headway.worker.workdir import WorkerFolders

if TYPE_CHECKING:
    from headway.files.protocol import Network
    from headway.worker.staging.stager import Stager

MEASURE_LIMITED_SECONDS = 0.2
MEASURE_ALL_SECONDS = 1.0
MAX_SHARE_OF_TIME_MEASURING = 0.05
ABANDONED_SECONDS = 600.0
"""A local worker with no server, no work and no results to deliver exits after this long."""
LAST_REPORT_SECONDS = 1.0
"""This much of a lifetime is kept back from the calendar."""
MAX_CLOCK_ERROR_SECONDS = 2.0
"""A wall clock that is further from the server's is not used for the times of attempts."""

SIGNAL_LAG_SECONDS = 0.5
"""A batch system ends a job's processes one by one, and a task is not to fail for being first."""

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

    def network(self) -> "Network":
        """The way to other holders of files."""

    def close(self) -> None:
        """This one waits a moment for what was sent to leave."""

    @property
    def failure(self) -> HeadwayError | None:
        """Why there will never be a connection again."""


class Runner:
    def __init__(
        self,
        config: WorkerConfig,
        worker_folders: WorkerFolders,
        channel: Channel,
        lifeline: int,
        until: float,
    ) -> None:
        """`lifeline` is a pipe that closes when its guard dies. `until` is on the steady clock."""
        self._profile = profile = config.profile
        self._config, self._folders = config, worker_folders
        self._stager: Stager | None = None
        self._until = until
        self._shipper = worker_folders.shipper
        self._welcome = self._was_welcome = False
        self._poller = select.epoll()
        self._machine = WorkerMachine(profile.offer)
        self._uplink = Uplink(profile, self._machine, config.cluster, until - LAST_REPORT_SECONDS)
        means = (worker_folders, self._poller, self._wall_time)
        self._processes = (Deputies if profile.run_as_user else Processes)(config, *means)
        self._gpus = GpuWatch(profile.offer.gpus)
        self._look_at = 0.0 if self._gpus else inf
        self._channel = channel
        self._lifeline = lifeline
        self._signals, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._bystanders: list[tuple[float, Exited]] = []
        self._measure_at = inf
        self._measure_all_at = 0.0
        self._exit_at = inf
        self._poller.register(self._signals, select.EPOLLIN)
        self._poller.register(lifeline, select.EPOLLIN)
        # Under nohup it stays, and its tasks do not inherit that.
        self._exit_signals = _EXIT_SIGNALS - ({signal.SIGHUP} if _ignores_hangups() else set())
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_EXIT_SIGNALS):
            signal.signal(number, lambda *_: None)
        if profile.joined:
            self._staging()  # Its peers may ask for files before it has had a task.
        channel.attach(self._poller)

    def run(self) -> Retire:
        """Returns why it ended."""
        wake = 0.0
        while (now := time.monotonic()) < self._exit_at:
            ready = self._poller.poll(min(max(wake - now, 0.0), ABANDONED_SECONDS))
            self._turn([descriptor for descriptor, _ in ready])
            now = time.monotonic()
            self._consider_exit(now)
            wake = min(
                self._processes.tend(now),
                self._look_at,
                self._machine.next_wake(),
                self._uplink.next_wake(),
                self._channel.next_wake(),
                self._measure_at,
                self._exit_at,
                self._bystanders[0][0] if self._bystanders else inf,
                inf if self._machine.leaving else self._until,
            )
        self._processes.close()
        if self._stager:
            self._stager.close()
        self._channel.close()
        if self._channel.failure:
            raise self._channel.failure
        reason = "Its --lifetime is over." if now >= self._until else "It was told to by a signal."
        if not self._machine.leaving and now < self._until:
            reason = "It was idle, and out of contact."
        return self._machine.retire_order or Retire(reason)

    def _turn(self, ready: list[int]) -> None:
        now = time.monotonic()
        events: list[Event] = []
        signalled = channel_ready = False
        for descriptor in ready:
            if (news := self._processes.read(descriptor, now)) is not None:
                events += self._sift(news, now)
            elif self._stager and descriptor == self._stager.descriptor:
                events += self._sift(self._stager.take(), now)
            elif descriptor == self._signals:
                signalled = True
            elif descriptor == self._lifeline:
                logger.warning("The worker's guard has died, so the worker is leaving.")
                self._poller.unregister(descriptor)
                events.append(Terminated())
            else:
                channel_ready = True
        if signalled:
            asked_to_exit = not self._exit_signals.isdisjoint(os.read(self._signals, 4096))
            events += self._sift(self._processes.reap(), now)
            events[:0] = [Terminated()] * asked_to_exit
        # One that was frozen must not take the frames that piled up meanwhile for signs of life.
        events += self._uplink.expire(now)
        for frame in self._channel.exchange(channel_ready, now):
            events += (
                self._uplink.disconnect(now) if frame is None else self._uplink.receive(frame, now)
            )
        if self._channel.failure or now >= self._until:
            events.append(Terminated())
        # A GPU may have been taken by hand since the last look, which the server cannot know.
        if now >= self._look_at or (self._gpus and any(map(_grants_gpus, events))):
            events.append(Occupied(self._gpus.look(self._machine.gpus_in_use())))
            self._look_at = now + LOOK_SECONDS
        self._handle(events)
        while self._bystanders and (self._machine.leaving or now >= self._bystanders[0][0]):
            _, exit = self._bystanders.pop(0)
            if self._machine.leaving:
                exit = Exited(exit.key, interrupted(exit.outcome))
            self._handle([self._shipper.delay(exit)])
        while self._uplink.queries:
            if isinstance(query := self._uplink.queries.pop(), Probe):
                self._sift(self._processes.probe(query), now)
            else:
                self._staging().stat(query)
        while exits := self._ship(now):
            self._handle(exits)
        self._tell_of_contact()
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
                    events.append(self._shipper.delay(self._processes.spawn(action)))
                    self._measure_at = min(self._measure_at, now + MEASURE_LIMITED_SECONDS)
                elif isinstance(action, Signal):
                    self._processes.signal(action.key, action.kind)
                elif isinstance(action, StagingAction):
                    self._staging().handle(action)
                elif isinstance(action, Ended):
                    self._uplink.report(self._shipper.seal(action), now)
                else:
                    self._uplink.report(action, now)
            if not events:
                return

    def _staging(self) -> "Stager":
        """A worker whose tasks declare no files never pays for it."""
        if self._stager is None:
            from headway.worker.staging.stager import Stager

            means = (self._channel.network(), self._poller, self._wall_time)
            self._stager = Stager(self._config, self._folders, *means)
        return self._stager

    def _sift(self, news: Iterable[Event | ProbeReply | StatReply], now: float) -> list[Event]:
        """Send on the answers to questions, and return what is for the state machine."""
        events = []
        for item in news:
            if isinstance(item, ProbeReply | StatReply):
                self._uplink.send_side_message(item, now)
            elif isinstance(item, Exited) and self._profile.joined and self._was_terminated(item):
                self._bystanders.append((now + SIGNAL_LAG_SECONDS, item))
            else:
                events.append(self._shipper.delay(item))
        return events

    def _was_terminated(self, exit: Exited) -> bool:
        """Whether it may have had a signal that is on its way to the worker too."""
        outcome = exit.outcome
        by_term = signal.SIGTERM in (outcome.signal, (outcome.exit_code or 0) - 128)
        return by_term and not self._machine.is_ending(exit.key)

    def _ship(self, now: float) -> list[Event]:
        """Hand over what output there is room for, and return the exits that waited for it."""
        uplink, pieces = self._uplink, self._shipper.pieces()
        while uplink.has_room and (piece := next(pieces, None)):
            uplink.send_side_message(piece, now)
        return self._shipper.exits(give_up=self._machine.leaving and not uplink.in_contact)

    def _tell_of_contact(self) -> None:
        if self._welcome != self._uplink.welcome and not self._machine.leaving:
            self._welcome, self._was_welcome = self._uplink.welcome, True
            lost = "Out of contact. Running tasks go on, and the worker rejoins by itself."
            logger.info("%s", f"Joined as {self._profile.name}." if self._welcome else lost)

    def _wall_time(self) -> float:
        own, servers = time.time(), self._uplink.server_time(time.monotonic())
        return own if abs(own - servers) < MAX_CLOCK_ERROR_SECONDS else servers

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
        machine, uplink, profile = self._machine, self._uplink, self._profile
        if machine.idle and machine.leaving:
            waiting = uplink.in_contact and not uplink.settled
            self._exit_at = min(self._exit_at, now + (FAREWELL_SECONDS if waiting else 0.0))
        elif machine.idle and uplink.settled and not uplink.in_contact:
            patience = ABANDONED_SECONDS
            if profile.joined:  # Until it has been let in, its channel says when to give up.
                patience = (self._was_welcome and profile.idle_timeout) or inf
            self._exit_at = min(self._exit_at, now + max(patience, SILENCE_SECONDS))
        else:
            self._exit_at = self._until + FAREWELL_SECONDS


def _grants_gpus(event: Event) -> bool:
    orders = event.orders if isinstance(event, OrdersReceived) else ()
    return any(isinstance(x, Grant) and x.terms.gpus and x.attempts for x in orders)


def _ignores_hangups() -> bool:
    return signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
