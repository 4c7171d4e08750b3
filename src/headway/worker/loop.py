"""The worker's event loop: it connects the router to the server, the deputies and the stager."""

import logging
import select
import signal
import time
import uuid
from math import inf
from typing import Protocol

from msgspec.structs import replace

from headway.files import accounts
from headway.files.keyring import Keyring
from headway.files.protocol import Network
from headway.model.errors import HeadwayError, OtherVersionError
from headway.model.jobs import Failure, Outcome
from headway.model.messages import (
    PROTOCOL,
    SILENCE_SECONDS,
    AttemptKey,
    HoldOutput,
    Occupied,
    Probe,
    Ready,
    Retire,
    StatReply,
    StepCall,
)
from headway.model.resources import Offer
from headway.model.users import Account
from headway.worker import clocks
from headway.worker.deputies.pool import DeputyPool
from headway.worker.devices.grant_gate import GrantGate
from headway.worker.devices.watch import GpuWatch
from headway.worker.failures import log_internal_error
from headway.worker.handover import Handover, HandoverFile
from headway.worker.polling.signals import Signals
from headway.worker.ports import Ports
from headway.worker.processes import forking
from headway.worker.spare_memory import SpareMemoryWatch
from headway.worker.staging import notes
from headway.worker.staging.stager import Stager
from headway.worker.state.events import Collect, Collected, ExpectRestart, StagingFailed, Terminated
from headway.worker.state.protocol import GpusRead, Logged
from headway.worker.state.router import Router
from headway.worker.state.router_events import (
    DeputyAction,
    NeedsSession,
    Recovered,
    RouterAction,
    RouterEvent,
    SaveRecords,
    Stage,
    StagingAction,
)
from headway.worker.uplink import Uplink

ABANDONED_SECONDS = 600.0
"""A local worker with no server, no work and no results to deliver exits after this long."""
LAST_REPORT_SECONDS = 1.0
"""The end of a lifetime is kept back from the calendar by this much, for the last reports."""
FINAL_ACK_SECONDS = 5.0
"""A worker that is leaving waits this long for its last results to be acknowledged."""
OTHER_VERSION_SECONDS = 5.0
"""A worker whose server has been upgraded restarts after this long, until it has been too."""

logger = logging.getLogger(__name__)


class Channel(Protocol):
    """The worker's end of an engine. Only `close` may block."""

    def attach(self, poller: select.epoll) -> None: ...

    def exchange(self, ready: list[int], now: float) -> list[bytes | None]:
        """The frames that have come, with None where the connection was lost.

        `ready` has the descriptors that can be read, which may include the channel's own.
        """

    def send(self, frame: bytes) -> None: ...

    def next_wake(self) -> float: ...

    def network(self) -> Network:
        """The way to other holders of files."""

    def address(self) -> str:
        """Where other workers can reach this machine."""

    def close(self) -> None:
        """Wait a moment for what was sent to leave, and disconnect."""

    @property
    def failure(self) -> HeadwayError | None:
        """Why there will never be a connection again, if that is so."""


class EventLoop:
    """It is also its router's `Host`."""

    def __init__(
        self,
        handover: Handover,
        file: HandoverFile,
        channel: Channel,
        supervisor_pipe: int,
        is_stand_in: bool,
        gpu_errors: tuple[str, ...],
    ) -> None:
        """`supervisor_pipe` closes if the supervisor dies.

        A *stand-in* has the last worker's options and not its own, so it leaves once it is idle.
        """
        self.is_stand_in = is_stand_in
        config = handover.config
        profile = config.profile
        self._handover = handover
        self._file = file
        self._config = config
        self._profile = profile
        self._channel = channel
        self._supervisor_pipe = supervisor_pipe
        self._until = handover.until
        self._poller = select.epoll()
        self._router = Router(profile.name, self)
        self._uplink = Uplink(
            profile, self._router, config.cluster, self._until - LAST_REPORT_SECONDS
        )
        self._deputies = DeputyPool(config, self._poller)
        self._stager: Stager | None = None
        self._ports = Ports()
        self._gpus = GpuWatch(profile.offer, handover.options, self._poller, gpu_errors)
        self._grant_gate = GrantGate(self._gpus.inquiry)
        self._memory = SpareMemoryWatch(profile.offer.memory)

        self.has_left = False
        self.larger_offer: Offer | None = None
        """Set if it restarts to offer more GPUs, of which only new deputies can be told."""
        self._is_joined = False
        self._has_ever_joined = False
        self._exit_at = inf
        self._restart_at = inf
        self._failure: HeadwayError | None = None

        self._exit_signals = forking.heeded_exit_signals()
        self._signals = Signals((signal.SIGCHLD, *forking.EXIT_SIGNALS), self._poller)
        self._poller.register(supervisor_pipe, select.EPOLLIN)

    def run(self) -> Retire | None:
        """Run until the worker is to exit, and return why. None leaves its tasks to the next."""
        self._begin()
        wake = 0.0
        while (now := time.monotonic()) < min(self._exit_at, self._restart_at):
            ready = self._poller.poll(min(max(wake - now, 0.0), ABANDONED_SECONDS))
            self._turn([descriptor for descriptor, _ in ready])
            self._update_exit_time(time.monotonic())
            wake = min(
                self._gpus.next_wake(),
                self._grant_gate.next_wake(),
                self._memory.next_wake(),
                self._router.next_wake(),
                self._deputies.next_wake(),
                self._uplink.next_wake(),
                self._channel.next_wake(),
                self._exit_at,
                self._restart_at,
                inf if self._router.leaving else self._until,
            )
        self._gpus.inquiry.close()
        if now < self._exit_at:
            return None
        self.has_left = True
        self._deputies.dismiss_all()
        if self._stager:
            self._stager.close()
        self._channel.close()
        return self._why_it_left(now)

    @property
    def was_dismissed(self) -> bool:
        return self._router.retire_order is not None

    def new_id(self) -> str:
        return uuid.uuid4().hex

    def account_for(self, account: Account) -> Account | str:
        try:
            return accounts.account_for(account, self._profile)
        except accounts.AccountError as error:
            return str(error)

    def wall_time(self) -> float:
        uplink = self._uplink
        return clocks.wall_time(uplink.server_offset if uplink.knows_server_time else None)

    def server_offset(self) -> float | None:
        return self._uplink.server_offset if self._uplink.in_contact else None

    def _begin(self) -> None:
        """Take over the last worker's deputies before anything slow, since they wait for that."""
        records = self._handover.deputies
        staged = notes.read_all(self._config.staged)
        # Peers may ask a joined worker for files before it has had a task.
        if staged or self._profile.joined:
            self._staging().restore(staged)
        gone = self._deputies.adopt(records)
        self._handle([Recovered(records, [note.stage.key for note in staged]), *gone])
        self._uplink.set_gpu_problems(self._gpus.problems, time.monotonic())
        self._channel.attach(self._poller)

    def _turn(self, ready: list[int]) -> None:
        """Gather events, let the router decide, and send what is due."""
        now = time.monotonic()
        self._handle(self._gather_events(ready, now))
        self._watch_memory(now)
        self._log_contact()
        if frame := self._uplink.frame(time.monotonic()):
            self._channel.send(frame)

    def _watch_memory(self, now: float) -> None:
        if self._memory.is_due(now, self._router.has_leases):
            running = {AttemptKey(x.job, x.index, x.attempt) for x in self._router.running()}
            if report := self._memory.measure(self._router.use.memory_held(running), now):
                self._uplink.set_spare_memory(report, now)

    def _gather_events(self, ready: list[int], now: float) -> list[RouterEvent]:
        events = self._deputies.exchange(ready, now)
        if self._stager and self._stager.descriptor in ready:
            for item in self._stager.take():
                if isinstance(item, StatReply):
                    self._uplink.send(item, now)
                else:
                    events.append(item)
        if self._signals.descriptor in ready:
            self._deputies.reap()
            if not self._exit_signals.isdisjoint(self._signals.take()):
                self.is_stand_in = False
                events.insert(0, Terminated())
        if self._supervisor_pipe in ready:
            logger.warning("The worker was killed. Its tasks go on if it is soon started again.")
            self._restart_at = now
        events += self._hear_server(ready, now)
        if self._failure or now >= self._until or (self.is_stand_in and self._router.idle):
            events.append(Terminated())
        if self._gpus:
            events = self._watch_gpus(ready, now) + self._grant_gate.let_through(events, now)
        return events

    def _watch_gpus(self, ready: list[int], now: float) -> list[RouterEvent]:
        if not self._gpus.exchange(ready, now, self._router.gpus_in_use(), self._deputies.guards):
            return []
        self._uplink.set_gpu_problems(self._gpus.problems, now)
        events: list[RouterEvent] = [Occupied(self._gpus.holders)]
        if readings := self._gpus.take_readings():
            events.append(GpusRead(readings))
        return events

    def _hear_server(self, ready: list[int], now: float) -> list[RouterEvent]:
        uplink = self._uplink
        # Expiry comes first, so that a worker that was frozen does not take the frames that piled
        # up meanwhile for signs of life.
        events = uplink.expire(now)
        for frame in self._channel.exchange(ready, now):
            events += uplink.disconnect(now) if frame is None else uplink.receive(frame, now)
        self._update_keyring()
        while uplink.queries:
            if isinstance(query := uplink.queries.pop(0), Probe | HoldOutput | StepCall):
                events.append(query)
                continue
            try:
                self._staging().stat(query)
            except Exception:
                logger.exception("Cannot look for a job's inputs.")
        if uplink.other_protocol:
            self._on_failure(
                OtherVersionError(
                    f"The server has protocol {uplink.other_protocol}, and this worker {PROTOCOL}. "
                    "Use the same Headway on both."
                ),
                now,
            )
        elif self._channel.failure:
            self._on_failure(self._channel.failure, now)
        return events

    def _update_keyring(self) -> None:
        access, self._uplink.access = self._uplink.access, None
        if access:
            try:
                Keyring(self._profile.keyring).replace(access)
            except OSError as error:
                logger.error("Cannot write %s: %s.", self._profile.keyring, error.strerror)

    def _on_failure(self, error: HeadwayError, now: float) -> None:
        """A worker that had joined goes on through an upgrade, unless it is an idle pilot's."""
        had_joined = self._has_ever_joined or bool(self._handover.deputies)
        is_needed = self._router.has_leases or not self._profile.pilot
        if not (isinstance(error, OtherVersionError) and had_joined and is_needed):
            self._failure = error
        elif self._restart_at == inf and self._file.is_current and not self._router.leaving:
            logger.warning("%s Tasks go on, and the worker restarts to try again.", error)
            self._restart(at=now + OTHER_VERSION_SECONDS)

    def _restart(self, at: float) -> None:
        if not self._file.is_current and self._router.has_leases:
            logger.error("Error: No restart, since the next worker could not take the tasks over.")
            return
        self._handle([ExpectRestart()])
        self._restart_at = at

    def _restart_for_gpus(self, now: float) -> None:
        offer = self._gpus.possible_offer
        is_going = self._router.leaving or self.is_stand_in or self._restart_at < inf
        if offer != self._profile.offer and self._file.is_current and not is_going:
            logger.warning("It has found GPUs, and restarts to offer them. Tasks go on.")
            self.larger_offer = offer
            self._restart(at=now)

    def _handle(self, events: list[RouterEvent]) -> None:
        """Give events to the router, carry out its actions, and repeat for their events."""
        while True:
            now = time.monotonic()
            actions = self._router.handle(events, now)
            events = [event for action in actions for event in self._carry_out(action, now)]
            if not events:
                return

    def _carry_out(self, action: RouterAction, now: float) -> list[RouterEvent]:
        if isinstance(action, DeputyAction):
            return self._deputies.handle(action)
        if isinstance(action, StagingAction):
            return self._stage(action)
        if isinstance(action, NeedsSession):
            return self._uplink.disconnect(now)
        if isinstance(action, SaveRecords):
            self._file.write(replace(self._handover, deputies=action.deputies))
        elif isinstance(action, Logged):
            logger.warning("%s", action.text)
        elif isinstance(action, Ready):
            ready = Ready(action.lease, self._channel.address(), self._ports.find_free())
            self._uplink.send(ready, now)
        else:
            self._uplink.send(action, now)
        return []

    def _stage(self, action: StagingAction) -> list[RouterEvent]:
        """Hand an action to the stager. If that fails, return the event that fails its attempt."""
        worker = self._profile.name
        try:
            self._staging().handle(action)
        except Exception as error:
            if isinstance(action, Stage):
                message = log_internal_error(action.key, "prepare", worker, error)
                now = self.wall_time()
                outcome = Outcome(now, now, failure=Failure.FILES, message=message)
                return [StagingFailed(action.key, outcome)]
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
            self._stager = Stager(self._config, network, self._poller, self.wall_time)
        return self._stager

    def _log_contact(self) -> None:
        self._has_ever_joined = self._has_ever_joined or self._uplink.is_joined
        if self._is_joined == self._uplink.is_joined or self._router.leaving:
            return
        self._is_joined = self._uplink.is_joined
        if self._is_joined:
            logger.info("Joined as %s.", self._profile.name)
        else:
            logger.info("Out of contact. Running tasks go on, and the worker rejoins by itself.")

    def _update_exit_time(self, now: float) -> None:
        router = self._router
        uplink = self._uplink
        if router.take_restart_order() and not router.leaving:
            logger.info("It was told to restart.")
            self._restart(at=now)
        self._restart_for_gpus(now)
        if self.is_stand_in and not (self._has_ever_joined or self._failure or router.retire_order):
            return  # It has the last worker's results to deliver first.
        if router.idle and router.leaving:
            awaits_ack = uplink.in_contact and not uplink.all_delivered
            self._exit_at = min(self._exit_at, now + FINAL_ACK_SECONDS if awaits_ack else now)
        elif router.idle and uplink.all_delivered and not uplink.in_contact:
            self._exit_at = min(self._exit_at, now + max(self._offline_timeout(), SILENCE_SECONDS))
        else:
            self._exit_at = self._until + FINAL_ACK_SECONDS

    def _why_it_left(self, now: float) -> Retire:
        if self._failure:
            raise self._failure
        if self._router.retire_order:
            return self._router.retire_order
        if now >= self._until:
            return Retire("Its lifetime is over.")
        if self._router.leaving:
            return Retire("It was told to by a signal.")
        return Retire("It was idle, and out of contact.")

    def _offline_timeout(self) -> float:
        """How long a worker with nothing to do waits for its server."""
        if not self._profile.joined:
            return ABANDONED_SECONDS
        if not self._has_ever_joined:
            return inf  # The channel decides when to give up.
        return self._profile.idle_timeout or inf
