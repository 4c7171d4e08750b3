"""Running attempts under their owners' accounts, through one deputy for each account."""

import logging
import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from headway.files.accounts import AccountError, DeputyProcess, check_usable
from headway.model.jobs import Failure, Outcome, Stream
from headway.model.messages import AttemptKey, Probe, ProbeReply
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.deputies.messages import (
    AttemptExited,
    CommandExited,
    DeputyReady,
    FromDeputy,
    Logged,
    LogWritten,
    MeasureMemory,
    MemoryMeasured,
    SendSignal,
    StartAttempt,
    Throttle,
    ToDeputy,
)
from headway.worker.failures import log_internal_error
from headway.worker.output.capture import Log, log_write_error
from headway.worker.polling.framed_socket import FramedSocket
from headway.worker.state.events import (
    Backgrounded,
    Event,
    Exited,
    Lingering,
    Measured,
    SignalKind,
    Spawn,
    Spawned,
)
from headway.worker.workdir import WorkerFolders

IDLE_SECONDS = 30.0
"""An idle deputy ends after this long, so that a change of groups or of sudo's rules takes hold."""

_MAX_LOGGED_CHARACTERS = 10_000

_decode = msgpack.Decoder(FromDeputy).decode

logger = logging.getLogger(__name__)


class _Attempt:
    """What the worker knows of an attempt that a deputy runs."""

    def __init__(self, spawn: Spawn, started: float) -> None:
        self.rank = spawn.terms.rank
        self.started = started
        self.logs: dict[Stream, Log] = {}
        self.throttled: set[Stream] = set()
        self.problem: str | None = None


class _Deputy:
    def __init__(self, account: Account, poller: select.epoll) -> None:
        self.account = account
        self.child = DeputyProcess(account)
        self.child.process.returncode = 0  # The worker reaps all of its children itself.
        self.socket = FramedSocket(self.child.socket, poller)
        self.attempts: dict[AttemptKey, _Attempt] = {}
        self.probes: set[int] = set()
        self.is_ready = False
        self.measuring = False
        self.last_used = time.monotonic()

    def send(self, message: WorkerConfig | ToDeputy) -> None:
        self.last_used = time.monotonic()
        self.socket.send(msgpack.encode(message))

    def throttle(self) -> None:
        """Tell the deputy of each log that has become full, or has room again."""
        for key, attempt in self.attempts.items():
            full = {stream for stream, log in attempt.logs.items() if log.full}
            for stream in full ^ attempt.throttled:
                self.send(Throttle(key, stream, full=stream in full))
            attempt.throttled = full


class DeputyPool:
    """Takes the place of `ProcessManager` under `--run-as-user`, with the same methods."""

    def __init__(
        self,
        config: WorkerConfig,
        worker_folders: WorkerFolders,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._config = config
        self._folders = worker_folders
        self._poller = poller
        self._wall_time = wall_time
        self._deputies: dict[str, _Deputy] = {}

    @property
    def keys(self) -> list[AttemptKey]:
        return [key for deputy in self._deputies.values() for key in deputy.attempts]

    def probe(self, probe: Probe) -> list[ProbeReply]:
        try:
            deputy = self._deputy(probe.account)
        except AccountError as error:
            return [ProbeReply(probe.id, shared=False, problem=str(error))]
        deputy.probes.add(probe.id)
        deputy.send(probe)
        return []

    def spawn(self, spawn: Spawn) -> Event:
        """Hand an attempt to its deputy.

        It counts as started at once, so that the server never takes it for one that has not.
        """
        attempt = _Attempt(spawn, self._wall_time())
        try:
            deputy = self._deputy(spawn.terms.account)
            own_row = spawn.grant.rows[spawn.position : spawn.position + 1]
            grant = replace(spawn.grant, attempts=(), rows=own_row)
            deputy.send(StartAttempt(replace(spawn, grant=grant, position=0)))
        except AccountError as error:
            return self._finish(spawn.key, attempt, self._start_failure(str(error)))
        except Exception as error:
            message = log_internal_error(spawn.key, "start", self._config.profile.name, error)
            outcome = Outcome(started=0, ended=0, failure=Failure.START, message=message)
            return self._finish(spawn.key, attempt, outcome)
        deputy.attempts[spawn.key] = attempt
        return Spawned(spawn.key, attempt.started)

    def signal(self, key: AttemptKey, kind: SignalKind) -> None:
        for deputy in self._deputies.values():
            if key in deputy.attempts:
                deputy.send(SendSignal(key, kind))

    def measure(self, limits: dict[AttemptKey, int]) -> list[Event]:
        for deputy in self._deputies.values():
            own_limits = [(key, limits[key]) for key in deputy.attempts if key in limits]
            if own_limits and not deputy.measuring:
                deputy.measuring = True
                deputy.send(MeasureMemory(own_limits))
        return []

    def reap(self) -> list[Event | ProbeReply]:
        """Reap children, and give up each deputy that has been stopped.

        When its command is stopped, sudo stops too, and would keep the socket open for ever.
        """
        stopped = set()
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
                if not pid:
                    break
                if os.WIFSTOPPED(status):
                    stopped.add(pid)
        lost = [x for x in self._deputies.values() if x.child.process.pid in stopped]
        events = [event for deputy in lost for event in self._on_deputy_lost(deputy)]
        for deputy in lost:
            deputy.child.resume()
        return events

    def read(self, descriptor: int, now: float) -> list[Event | ProbeReply] | None:
        for deputy in self._deputies.values():
            if deputy.socket.descriptor == descriptor:
                return self._receive(deputy)
        return None

    def run_due(self, now: float) -> float:
        """Update throttles, stop deputies that have been idle, and return when to call again."""
        for deputy in self._deputies.values():
            deputy.throttle()
        idle = [x for x in self._deputies.values() if not (x.attempts or x.probes)]
        for deputy in idle:
            if now >= deputy.last_used + IDLE_SECONDS:
                self._stop(deputy)
        return min((max(x.last_used + IDLE_SECONDS, now) for x in idle), default=inf)

    def _deputy(self, account: Account) -> _Deputy:
        check_usable(account)
        if (deputy := self._deputies.get(account.name)) is None:
            deputy = self._deputies[account.name] = _Deputy(account, self._poller)
            deputy.send(self._config)
        return deputy

    def _receive(self, deputy: _Deputy) -> list[Event | ProbeReply]:
        events: list[Event | ProbeReply] = []
        if (frames := deputy.socket.receive()) is not None:
            with suppress(DecodeError):
                for frame in frames:
                    events += self._on_message(deputy, _decode(frame))
                return events
        return events + self._on_deputy_lost(deputy)

    def _on_message(self, deputy: _Deputy, message: FromDeputy) -> list[Event | ProbeReply]:
        """Act on a deputy's message, but only if it is about that deputy's own work."""
        match message:
            case DeputyReady():
                deputy.is_ready = True
            case Logged(text):
                # Indented, so that no line of it can pass for the worker's own.
                lines = "\n    ".join(text[:_MAX_LOGGED_CHARACTERS].splitlines())
                logger.warning("The deputy of %s logged: %s", deputy.account.name, lines)
            case ProbeReply(id) if id in deputy.probes:
                deputy.probes.remove(id)
                return [ProbeReply(id, message.shared)]
            case MemoryMeasured(memory):
                deputy.measuring = False
                return [Measured(key, size) for key, size in memory if key in deputy.attempts]
            case LogWritten(log) if log.key in deputy.attempts:
                self._write(deputy.attempts[log.key], message)
            case CommandExited(key, has_background_work) if key in deputy.attempts:
                return [Backgrounded(key) if has_background_work else Lingering(key)]
            case AttemptExited(key, outcome) if key in deputy.attempts:
                return [self._finish(key, deputy.attempts.pop(key), outcome)]
        return []

    def _write(self, attempt: _Attempt, piece: LogWritten) -> None:
        if (log := attempt.logs.get(piece.log.stream)) is None:
            log = self._folders.log(piece.log._replace(rank=attempt.rank))
            attempt.logs[piece.log.stream] = log
        try:
            if piece.data and not attempt.problem:
                log.write(piece.data)
        except Exception as error:
            attempt.problem = log_write_error(error)

    def _finish(self, key: AttemptKey, attempt: _Attempt, outcome: Outcome) -> Exited:
        """Close an attempt's logs, and overrule what a deputy may not say of its outcome."""
        for log in attempt.logs.values():
            try:
                log.close()
            except Exception as error:
                attempt.problem = attempt.problem or log_write_error(error)
        outcome = replace(
            outcome,
            started=attempt.started,
            ended=self._wall_time(),
            failure=Failure.SIGNAL if outcome.failure is Failure.LOST else outcome.failure,
            interrupted=False,
            partial_outputs=None,
        )
        return Exited(key, outcome.spoiled(attempt.problem) if attempt.problem else outcome)

    def _on_deputy_lost(self, deputy: _Deputy) -> list[Event | ProbeReply]:
        """Fail the attempts of a deputy that has died, has been stopped, or never started."""
        self._stop(deputy)
        replies = []
        if deputy.is_ready:
            account = deputy.account.name
            message = f"The process that ran it for Headway, as {account}, was killed or stopped."
            outcome = Outcome(started=0, ended=0, failure=Failure.SIGNAL, message=message)
            if deputy.attempts:
                # Only that account can kill what may be left, which a new deputy does at its start.
                with suppress(AccountError):
                    self._deputy(deputy.account)
        else:
            problem = deputy.child.failure_reason()
            outcome = self._start_failure(problem)
            replies = [ProbeReply(id, shared=False, problem=problem) for id in deputy.probes]
        exits = [self._finish(key, attempt, outcome) for key, attempt in deputy.attempts.items()]
        return [*exits, *replies]

    def _start_failure(self, problem: str) -> Outcome:
        message = f"Cannot run it on {self._config.profile.name}: {problem}."
        return Outcome(started=0, ended=0, failure=Failure.START, message=message)

    def _stop(self, deputy: _Deputy) -> None:
        del self._deputies[deputy.account.name]
        deputy.socket.close()

    def close(self) -> None:
        for deputy in list(self._deputies.values()):
            self._stop(deputy)
