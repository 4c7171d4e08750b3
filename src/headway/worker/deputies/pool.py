"""Running attempts under their owners' accounts, through one deputy for each. See `deputy`."""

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
    Begin,
    Here,
    Instruction,
    Lingers,
    Measure,
    News,
    Over,
    Sizes,
    Tell,
    Throttle,
    Wrote,
)
from headway.worker.output.capture import Log, incomplete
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

_decode = msgpack.Decoder(News).decode


class _Attempt:
    def __init__(self, spawn: Spawn, started: float) -> None:
        self.rank = spawn.terms.rank
        self.started = started
        self.logs: dict[Stream, Log] = {}
        self.throttled: set[Stream] = set()
        self.problem: str | None = None


class _Deputy:
    def __init__(self, account: Account, poller: select.epoll) -> None:
        self.account = account
        self.deputation = DeputyProcess(account)
        self.deputation.process.returncode = 0  # The worker reaps all of its children itself.
        self.wire = FramedSocket(self.deputation.socket, poller)
        self.attempts: dict[AttemptKey, _Attempt] = {}
        self.probes: set[int] = set()
        self.answered = self.measuring = False
        self.last_used = time.monotonic()

    def send(self, message: WorkerConfig | Instruction) -> None:
        self.last_used = time.monotonic()
        self.wire.send(msgpack.encode(message))

    def throttle(self) -> None:
        """Tell it of each log that has become full, or has room again."""
        for key, attempt in self.attempts.items():
            full = {stream for stream, log in attempt.logs.items() if log.full}
            for stream in full ^ attempt.throttled:
                self.send(Throttle(key, stream, stream in full))
            attempt.throttled = full


class Deputies:
    """It stands in for `Processes`."""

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
            return [ProbeReply(probe.id, False, str(error))]
        deputy.probes.add(probe.id)
        deputy.send(probe)
        return []

    def spawn(self, spawn: Spawn) -> Event:
        """It counts as started at once: the server must never take it for one that has not."""
        attempt = _Attempt(spawn, self._wall_time())
        try:
            deputy = self._deputy(spawn.terms.account)
        except AccountError as error:
            return self._exit(spawn.key, attempt, self._unstarted(str(error)))
        deputy.attempts[spawn.key] = attempt
        grant = replace(spawn.grant, attempts=(), rows=spawn.grant.rows[spawn.position :][:1])
        deputy.send(Begin(replace(spawn, grant=grant, position=0)))
        return Spawned(spawn.key, attempt.started)

    def signal(self, key: AttemptKey, kind: SignalKind) -> None:
        for deputy in self._deputies.values():
            if key in deputy.attempts:
                deputy.send(Tell(key, kind))

    def measure(self, limits: dict[AttemptKey, int]) -> list[Event]:
        for deputy in self._deputies.values():
            theirs = [(key, limits[key]) for key in deputy.attempts if key in limits]
            if theirs and not deputy.measuring:
                deputy.measuring = True
                deputy.send(Measure(theirs))
        return []

    def reap(self) -> list[Event | ProbeReply]:
        """When its command is stopped, sudo stops too, and keeps the socket open for ever after."""
        stopped = set()
        with suppress(ChildProcessError):
            while (waited := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if os.WIFSTOPPED(waited[1]):
                    stopped.add(waited[0])
        lost = [x for x in self._deputies.values() if x.deputation.process.pid in stopped]
        events = [event for deputy in lost for event in self._mourn(deputy)]
        for deputy in lost:
            deputy.deputation.resume()
        return events

    def read(self, descriptor: int, now: float) -> list[Event | ProbeReply] | None:
        for deputy in self._deputies.values():
            if deputy.wire.descriptor == descriptor:
                return self._hear(deputy)
        return None

    def tend(self, now: float) -> float:
        for deputy in self._deputies.values():
            deputy.throttle()
        idle = [x for x in self._deputies.values() if not (x.attempts or x.probes)]
        for deputy in idle:
            if now >= deputy.last_used + IDLE_SECONDS:
                self._dismiss(deputy)
        return min((max(x.last_used + IDLE_SECONDS, now) for x in idle), default=inf)

    def _deputy(self, account: Account) -> _Deputy:
        check_usable(account)
        if (deputy := self._deputies.get(account.name)) is None:
            deputy = self._deputies[account.name] = _Deputy(account, self._poller)
            deputy.send(self._config)
        return deputy

    def _hear(self, deputy: _Deputy) -> list[Event | ProbeReply]:
        events: list[Event | ProbeReply] = []
        if (frames := deputy.wire.receive()) is not None:
            with suppress(DecodeError):
                for frame in frames:
                    events += self._take(deputy, _decode(frame))
                return events
        return events + self._mourn(deputy)

    def _take(self, deputy: _Deputy, news: News) -> list[Event | ProbeReply]:
        match news:
            case Here():
                deputy.answered = True
            case ProbeReply(id) if id in deputy.probes:
                deputy.probes.remove(id)
                return [ProbeReply(id, news.shared)]
            case Sizes(memory):
                deputy.measuring = False
                return [Measured(key, size) for key, size in memory if key in deputy.attempts]
            case Wrote(log) if log.key in deputy.attempts:
                self._write(deputy.attempts[log.key], news)
            case Lingers(key, work) if key in deputy.attempts:
                return [Backgrounded(key) if work else Lingering(key)]
            case Over(key, outcome) if key in deputy.attempts:
                return [self._exit(key, deputy.attempts.pop(key), outcome)]
        return []

    def _write(self, attempt: _Attempt, piece: Wrote) -> None:
        if (log := attempt.logs.get(piece.log.stream)) is None:
            log = self._folders.log(piece.log._replace(rank=attempt.rank))
            attempt.logs[piece.log.stream] = log
        try:
            if piece.data and not attempt.problem:
                log.write(piece.data)
        except OSError as error:
            attempt.problem = incomplete(error)

    def _exit(self, key: AttemptKey, attempt: _Attempt, outcome: Outcome) -> Exited:
        for log in attempt.logs.values():
            try:
                log.close()
            except OSError as error:
                attempt.problem = attempt.problem or incomplete(error)
        outcome = replace(
            outcome,
            started=attempt.started,
            ended=self._wall_time(),
            failure=Failure.SIGNAL if outcome.failure is Failure.LOST else outcome.failure,
            interrupted=False,
            partial_outputs=None,
        )
        return Exited(key, outcome.spoiled(attempt.problem) if attempt.problem else outcome)

    def _mourn(self, deputy: _Deputy) -> list[Event | ProbeReply]:
        self._dismiss(deputy)
        problem = None if deputy.answered else deputy.deputation.failure_reason()
        why = (
            f"The process that ran it for Headway, as {deputy.account.name}, was killed or stopped."
        )
        outcome = (
            self._unstarted(problem) if problem else Outcome(0, 0, None, None, Failure.SIGNAL, why)
        )
        if deputy.attempts and deputy.answered:
            with suppress(AccountError):
                self._deputy(deputy.account)  # Only that account can end what may be left.
        exits = [self._exit(key, attempt, outcome) for key, attempt in deputy.attempts.items()]
        return [*exits, *(ProbeReply(id, False, problem) for id in deputy.probes if problem)]

    def _unstarted(self, problem: str) -> Outcome:
        message = f"Cannot run it on {self._config.profile.name}: {problem}."
        return Outcome(0, 0, failure=Failure.START, message=message)

    def _dismiss(self, deputy: _Deputy) -> None:
        del self._deputies[deputy.account.name]
        deputy.wire.close()

    def close(self) -> None:
        for deputy in list(self._deputies.values()):
            self._dismiss(deputy)
