"""The worker's event loop: it drives the state machine with real processes and a real clock."""

import logging
import os
import select
import signal
import time
from collections.abc import Iterable
from math import inf
from typing import Protocol

from msgspec.structs import replace

from headway.files.protocol import Network
from headway.model.errors import HeadwayError
from headway.model.jobs import Failure, Outcome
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
from headway.worker import open_files
from headway.worker.config import WorkerConfig
from headway.worker.deputies.pool import DeputyPool
from headway.worker.devices.gpus import POLL_SECONDS, GpuWatch
from headway.worker.failures import encodable, log_internal_error
from headway.worker.processes.manager import ProcessManager
from headway.worker.staging.stager import Stager
from headway.worker.state.events import (
    Collect,
    Collected,
    Event,
    Exited,
    OrdersReceived,
    Signal,
    Spawn,
    Stage,
    Staged,
    StagingAction,
    Terminated,
)
from headway.worker.state.leases import interrupted
from headway.worker.state.machine import WorkerMachine
from headway.worker.uplink import Uplink
from headway.worker.workdir import WorkerFolders

MEASURE_LIMITED_SECONDS = 0.2
MEASURE_ALL_SECONDS = 1.0
MAX_SHARE_OF_TIME_MEASURING = 0.05
ABANDONED_SECONDS = 600.0
"""A local worker with no server, no work and no results to deliver exits after this long."""
LAST_REPORT_SECONDS = 1.0
"""The end of a lifetime is kept back from the calendar by this much, for the last reports."""
MAX_CLOCK_ERROR_SECONDS = 2.0
"""A wall clock that is further from the server's is not used for the times of attempts."""

SIGNAL_LAG_SECONDS = 0.5
"""How long the exit of a task that died of SIGTERM is held back.

A batch system signals a job's processes one by one. If the worker's own signal follows, the task
counts as interrupted, and not as failed.
"""

FINAL_ACK_SECONDS = 5.0
"""A worker that is leaving waits this long for its last results to be acknowledged."""

_EXIT_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}

logger = logging.getLogger(__name__)


class Channel(Protocol):
    """The worker's end of an engine. Only `close` may block."""

    def attach(self, poller: select.epoll) -> None: ...

    def exchange(self, ready: bool, now: float) -> list[bytes | None]:
        """The frames that have come, with None where the connection was lost."""

    def send(self, frame: bytes) -> None: ...

    def next_wake(self) -> float: ...

    def network(self) -> Network:
        """The way to other holders of files."""

    def close(self) -> None:
        """Wait a moment for what was sent to leave, and disconnect."""

    @property
    def failure(self) -> HeadwayError | None:
        """Why there will never be a connection again, if that is so."""


class EventLoop:
    def __init__(
        self,
        config: WorkerConfig,
        worker_folders: WorkerFolders,
        channel: Channel,
        guard_pipe: int,
        until: float,
    ) -> None:
        """`guard_pipe` closes if the guard dies. The lifetime ends at `until`, a steady time."""
        profile = config.profile
        self._profile = profile
        self._config = config
        self._folders = worker_folders
        self._channel = channel
        self._guard_pipe = guard_pipe
        self._until = until
        self._poller = select.epoll()
        self._machine = WorkerMachine(profile.offer, open_files.max_attempts())
        self._uplink = Uplink(profile, self._machine, config.cluster, until - LAST_REPORT_SECONDS)
        runner = DeputyPool if profile.run_as_user else ProcessManager
        self._processes = runner(config, worker_folders, self._poller, self._wall_time)
        self._shipper = worker_folders.shipper
        self._stager: Stager | None = None
        self._gpus = GpuWatch(profile.offer.gpus)

        self._is_joined = False
        self._has_ever_joined = False
        self._held_exits: list[tuple[float, Exited]] = []
        """Exits by SIGTERM, each with when it is released. See `SIGNAL_LAG_SECONDS`."""
        self._poll_gpus_at = 0.0 if self._gpus else inf
        self._measure_at = inf
        self._measure_all_at = 0.0
        self._exit_at = inf

        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poller.register(self._signals, select.EPOLLIN)
        self._poller.register(guard_pipe, select.EPOLLIN)
        # Under nohup the worker ignores SIGHUP. It uses a handler, which tasks do not inherit.
        self._exit_signals = set(_EXIT_SIGNALS)
        if _ignores_hangups():
            self._exit_signals.remove(signal.SIGHUP)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_EXIT_SIGNALS):
            signal.signal(number, lambda *_: None)

        if profile.joined:
            self._staging()  # Peers may ask for files before this worker has had a task.
        channel.attach(self._poller)

    def run(self) -> Retire:
        """Run until the worker is to exit, and return why."""
        wake = 0.0
        while (now := time.monotonic()) < self._exit_at:
            ready = self._poller.poll(min(max(wake - now, 0.0), ABANDONED_SECONDS))
            self._turn([descriptor for descriptor, _ in ready])
            now = time.monotonic()
            self._update_exit_time(now)
            wake = min(
                self._processes.run_due(now),
                self._poll_gpus_at,
                self._machine.next_wake(),
                self._uplink.next_wake(),
                self._channel.next_wake(),
                self._measure_at,
                self._exit_at,
                self._held_exits[0][0] if self._held_exits else inf,
                inf if self._machine.leaving else self._until,
            )
        self._processes.close()
        if self._stager:
            self._stager.close()
        self._channel.close()
        if self._channel.failure:
            raise self._channel.failure
        if self._machine.retire_order:
            return self._machine.retire_order
        if now >= self._until:
            return Retire("Its --lifetime is over.")
        if self._machine.leaving:
            return Retire("It was told to by a signal.")
        return Retire("It was idle, and out of contact.")

    def _turn(self, ready: list[int]) -> None:
        """Gather events, let the state machine decide, and send what is due."""
        now = time.monotonic()
        self._handle(self._gather_events(ready, now))
        if self._held_exits:
            self._release_held_exits(now)
        if self._uplink.queries:
            self._answer_queries(now)
        while exits := self._ship_output(now):
            self._handle(exits)
        self._log_contact()
        if now >= self._measure_at:
            self._handle(self._measure(now))
        if frame := self._uplink.frame(time.monotonic()):
            self._channel.send(frame)

    def _gather_events(self, ready: list[int], now: float) -> list[Event]:
        events: list[Event] = []
        signalled = False
        channel_ready = False
        for descriptor in ready:
            if (items := self._processes.read(descriptor, now)) is not None:
                events += self._route(items, now)
            elif self._stager and descriptor == self._stager.descriptor:
                events += self._route(self._stager.take(), now)
            elif descriptor == self._signals:
                signalled = True
            elif descriptor == self._guard_pipe:
                logger.warning("The worker's guard has died, so the worker is leaving.")
                self._poller.unregister(descriptor)
                events.append(Terminated())
            else:
                channel_ready = True
        if signalled:
            numbers = os.read(self._signals, 4096)
            events += self._route(self._processes.reap(), now)
            if not self._exit_signals.isdisjoint(numbers):
                events.insert(0, Terminated())
        # Expiry comes first, so that a worker that was frozen does not take the frames that piled
        # up meanwhile for signs of life.
        events += self._uplink.expire(now)
        for frame in self._channel.exchange(channel_ready, now):
            if frame is None:
                events += self._uplink.disconnect(now)
            else:
                events += self._uplink.receive(frame, now)
        if self._channel.failure or now >= self._until:
            events.append(Terminated())
        # A GPU may have been taken by hand since the last poll, which the server cannot know.
        if now >= self._poll_gpus_at or (self._gpus and any(map(_grants_gpus, events))):
            events.append(Occupied(self._gpus.poll(self._machine.gpus_in_use())))
            self._poll_gpus_at = now + POLL_SECONDS
        return events

    def _release_held_exits(self, now: float) -> None:
        while self._held_exits:
            release_at, exit = self._held_exits[0]
            if self._machine.leaving:
                exit = Exited(exit.key, interrupted(exit.outcome))
            elif now < release_at:
                return
            del self._held_exits[0]
            self._handle([self._shipper.hold_exit(exit)])

    def _answer_queries(self, now: float) -> None:
        while self._uplink.queries:
            query = self._uplink.queries.pop()
            if isinstance(query, Probe):
                self._route(self._processes.probe(query), now)
            else:
                try:
                    self._staging().stat(query)
                except Exception:
                    logger.exception("Cannot look for a job's inputs.")

    def _handle(self, events: list[Event]) -> None:
        """Give events to the state machine, carry out its actions, and repeat for their events."""
        while True:
            now = time.monotonic()
            actions = self._machine.handle(events, now)
            events = []
            for action in actions:
                if isinstance(action, Spawn):
                    events.append(self._shipper.hold_exit(self._processes.spawn(action)))
                    self._measure_at = min(self._measure_at, now + MEASURE_LIMITED_SECONDS)
                elif isinstance(action, Signal):
                    self._processes.signal(action.key, action.kind)
                elif isinstance(action, StagingAction):
                    events += self._stage(action)
                elif isinstance(action, Ended):
                    if action.outcome.message:
                        action = replace(action, outcome=encodable(action.outcome))
                    self._uplink.report(self._shipper.add_stream_ends(action), now)
                else:
                    self._uplink.report(action, now)
            if not events:
                return

    def _stage(self, action: StagingAction) -> list[Event]:
        """Hand an action to the stager. If that fails, return the event that fails its attempt."""
        worker = self._profile.name
        try:
            self._staging().handle(action)
        except Exception as error:
            if isinstance(action, Stage):
                message = log_internal_error(action.key, "prepare", worker, error)
                now = self._wall_time()
                outcome = Outcome(now, now, failure=Failure.FILES, message=message)
                return [Staged(action.key, outcome)]
            if isinstance(action, Collect):
                message = log_internal_error(action.key, "finish", worker, error)
                outcome = replace(action.outcome.spoiled(message), checkpointed=False)
                return [Collected(action.key, outcome)]
            logger.exception("Cannot prefetch or remove a task's files.")
        return []

    def _staging(self) -> Stager:
        """The stager, made on first use, so that tasks without files never pay for its threads."""
        if self._stager is None:
            network = self._channel.network()
            self._stager = Stager(
                self._config, self._folders, network, self._poller, self._wall_time
            )
        return self._stager

    def _route(self, items: Iterable[Event | ProbeReply | StatReply], now: float) -> list[Event]:
        """Send replies on to the server, and return the events that the state machine is to see."""
        events = []
        for item in items:
            if isinstance(item, ProbeReply | StatReply):
                self._uplink.send_side_message(item, now)
            elif isinstance(item, Exited) and self._profile.joined and self._was_terminated(item):
                self._held_exits.append((now + SIGNAL_LAG_SECONDS, item))
            else:
                events.append(self._shipper.hold_exit(item))
        return events

    def _was_terminated(self, exit: Exited) -> bool:
        """Whether an attempt died of a SIGTERM that the worker did not send."""
        outcome = exit.outcome
        by_sigterm = outcome.signal == signal.SIGTERM or outcome.exit_code == 128 + signal.SIGTERM
        return by_sigterm and not self._machine.is_ending(exit.key)

    def _ship_output(self, now: float) -> list[Event]:
        """Hand over what output there is room for, and return the exits that waited for it."""
        uplink = self._uplink
        pieces = self._shipper.pieces()
        while uplink.has_room and (piece := next(pieces, None)):
            uplink.send_side_message(piece, now)
        return self._shipper.released_exits(give_up=self._machine.leaving and not uplink.in_contact)

    def _log_contact(self) -> None:
        if self._is_joined == self._uplink.is_joined or self._machine.leaving:
            return
        self._is_joined = self._uplink.is_joined
        self._has_ever_joined = True
        if self._is_joined:
            logger.info("Joined as %s.", self._profile.name)
        else:
            logger.info("Out of contact. Running tasks go on, and the worker rejoins by itself.")

    def _wall_time(self) -> float:
        """The time to record for attempts: this machine's, unless that is far from the server's."""
        own = time.time()
        servers = self._uplink.server_time(time.monotonic())
        return own if abs(own - servers) < MAX_CLOCK_ERROR_SECONDS else servers

    def _measure(self, now: float) -> list[Event]:
        """Measure the memory of attempts: often if they have a limit, and otherwise seldom."""
        limits = {key: self._machine.memory_limit(key) for key in self._processes.keys}
        limited = {key: limit for key, limit in limits.items() if limit}
        everything = now >= self._measure_all_at
        if everything:
            self._measure_all_at = now + MEASURE_ALL_SECONDS
        events = self._processes.measure(limits if everything else limited)
        min_interval = (time.monotonic() - now) / MAX_SHARE_OF_TIME_MEASURING
        interval = MEASURE_LIMITED_SECONDS if limited else self._measure_all_at - now
        self._measure_at = now + max(interval, min_interval) if limits else inf
        return events

    def _update_exit_time(self, now: float) -> None:
        machine = self._machine
        uplink = self._uplink
        if machine.idle and machine.leaving:
            awaits_ack = uplink.in_contact and not uplink.all_delivered
            self._exit_at = min(self._exit_at, now + FINAL_ACK_SECONDS if awaits_ack else now)
        elif machine.idle and uplink.all_delivered and not uplink.in_contact:
            self._exit_at = min(self._exit_at, now + max(self._offline_timeout(), SILENCE_SECONDS))
        else:
            self._exit_at = self._until + FINAL_ACK_SECONDS

    def _offline_timeout(self) -> float:
        """How long a worker with nothing to do waits for its server."""
        if not self._profile.joined:
            return ABANDONED_SECONDS
        if not self._has_ever_joined:
            return inf  # The channel decides when to give up.
        return self._profile.idle_timeout or inf


def _grants_gpus(event: Event) -> bool:
    if not isinstance(event, OrdersReceived):
        return False
    grants = (order for order in event.orders if isinstance(order, Grant))
    return any(grant.terms.gpus and grant.attempts for grant in grants)


def _ignores_hangups() -> bool:
    return signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
