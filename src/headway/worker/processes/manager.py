"""The processes of every running attempt: starting, signalling, measuring and reaping them.

An attempt has exited only when all of its processes have. Its *roots* are those that are the
worker's own children: the command, and each orphan that the worker has adopted from it. Only the
worker reaps them, so their ids cannot be reused while they are listed here.

An unforeseen error in handling an attempt kills that attempt, which then ends as a failure.
"""

import logging
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from headway.model.jobs import Failure, Outcome, Stream
from headway.model.messages import AttemptKey, Probe, ProbeReply
from headway.worker.config import WorkerConfig
from headway.worker.failures import log_internal_error
from headway.worker.output.capture import Capture
from headway.worker.output.pipes import Pipes
from headway.worker.probes import ProbeResponder
from headway.worker.processes import background, checkpointing, memory, trees
from headway.worker.processes.background import BackgroundWork
from headway.worker.processes.environment import checkpoint_folder
from headway.worker.processes.launch import Launcher, LaunchError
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

_NUMBERS = {
    # A stopped process acts on SIGTERM only once it is continued.
    SignalKind.TERMINATE: (signal.SIGTERM, signal.SIGCONT),
    SignalKind.KILL: (signal.SIGKILL,),
    SignalKind.STOP: (signal.SIGSTOP,),
    SignalKind.CONTINUE: (signal.SIGCONT,),
}
_STOP_ROUNDS = 10

logger = logging.getLogger(__name__)


class _Attempt:
    def __init__(self, spawn: Spawn, started: float) -> None:
        self.key = spawn.key
        self.started = started
        self.checkpoint_folder = checkpoint_folder(spawn)
        self.captures: dict[Stream, Capture] = {}
        self.pid = 0
        self.roots: set[int] = set()
        self.seen: set[int] = set()
        """The attempt's processes when last listed, by which an orphan is recognised."""
        self.code: int | None = None
        """The command's exit code once it has one, or the number of its signal, negated."""
        self.peak_memory = 0
        self.killed = False
        self.background: BackgroundWork | None = None
        self.checkpoint: checkpointing.CheckpointRequest | None = None
        self.lingering = False
        """Whether the command has exited, and nothing that it left is waited for."""
        self.notes: list[str] = []
        self.internal_error: str | None = None


class ProcessManager:
    def __init__(
        self,
        config: WorkerConfig,
        worker_folders: WorkerFolders,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._config = config
        self._folders = worker_folders
        self._wall_time = wall_time
        self._stdin = os.open(os.devnull, os.O_RDONLY)
        self._probes = ProbeResponder(poller)
        self._pipes = Pipes(poller)
        self._launcher: Launcher | None = None
        self._attempts: dict[AttemptKey, _Attempt] = {}
        self._roots: dict[int, _Attempt] = {}
        self._unclaimed: dict[int, set[AttemptKey]] = {}
        """Orphans of unknown origin, each with the attempts that it may have come from."""
        self._checkpoints: dict[AttemptKey, checkpointing.CheckpointRequest] = {}

    @property
    def keys(self) -> list[AttemptKey]:
        return list(self._attempts)

    def probe(self, probe: Probe) -> list[ProbeReply]:
        self._probes.check(probe)
        return []

    def spawn(self, spawn: Spawn) -> Event:
        attempt = _Attempt(spawn, self._wall_time())
        try:
            if self._launcher is None or not self._launcher.can_launch(spawn):
                self._launcher = Launcher(spawn, self._config, self._folders)
            attempt.pid = self._launcher.launch(spawn, self._stdin, attempt.captures)
        except Exception as error:
            if isinstance(error, LaunchError):
                message = str(error)
            else:
                message = log_internal_error(spawn.key, "start", self._config.profile.name, error)
            for capture in attempt.captures.values():
                capture.close()
            outcome = Outcome(
                attempt.started, self._wall_time(), failure=Failure.START, message=message
            )
            return Exited(spawn.key, outcome)
        finally:
            for capture in attempt.captures.values():
                os.close(capture.write_end)
        self._pipes.add(spawn.key, attempt.captures.values(), time.monotonic())
        self._attempts[spawn.key] = attempt
        self._add_root(attempt, attempt.pid)
        return Spawned(spawn.key, attempt.started)

    def read(self, descriptor: int, now: float) -> list[Event | ProbeReply] | None:
        """Handle a descriptor that is ready. Returns None if it is not one of this manager's."""
        if self._pipes.read(descriptor, now):
            return []
        return [*self._probes.take()] if descriptor == self._probes.descriptor else None

    def run_due(self, now: float) -> float:
        """Do what is due for pipes and checkpoints, and return when to call again."""
        wake = self._pipes.run_due(now)
        for key, request in list(self._checkpoints.items()):
            if request.holds_wrappers:
                try:
                    request.poll()
                except Exception as error:
                    self._fail(self._attempts[key], "checkpoint", error)
                wake = min(wake, now + checkpointing.POLL_SECONDS)
        return wake

    def signal(self, key: AttemptKey, kind: SignalKind) -> None:
        if (attempt := self._attempts.get(key)) is None:
            return
        self._adopt_orphans()
        try:
            self._signal(attempt, kind)
        except Exception as error:
            self._fail(attempt, "signal", error)

    def _signal(self, attempt: _Attempt, kind: SignalKind) -> None:
        if kind is SignalKind.CHECKPOINT:
            kind = SignalKind.CONTINUE if self._ask_to_checkpoint(attempt) else SignalKind.TERMINATE
        elif kind is SignalKind.KILL and not attempt.killed:
            attempt.killed = True
            if attempt.checkpoint:
                attempt.checkpoint.on_kill(attempt.roots)
        elif kind is SignalKind.TERMINATE and attempt.lingering:
            left = self._tree(attempt, trees.child_lister())
            if attempt.checkpoint:
                attempt.checkpoint.on_leftovers_terminated(left)
            names = background.names_of(left)
            attempt.notes.append(
                f"What it left running was ended: {background.format_names(names)}."
            )
        self._signal_tree(attempt, kind)

    def _signal_tree(self, attempt: _Attempt, kind: SignalKind) -> None:
        done: set[int] = set()
        # The wrappers of a checkpoint stay stopped until they are killed.
        if attempt.checkpoint and kind is SignalKind.CONTINUE:
            done.update(attempt.checkpoint.stopped)
        # A process may fork between being found and being stopped, so stopping looks again.
        rounds = _STOP_ROUNDS if kind is SignalKind.STOP else 1
        for _ in range(rounds):
            tree = [pid for pid in self._tree(attempt, trees.child_lister()) if pid not in done]
            if not tree:
                break
            for number in _NUMBERS[kind]:
                trees.send_signal(tree, number)
            done.update(tree)
            self._adopt_orphans()

    def measure(self, limits: dict[AttemptKey, int]) -> list[Event]:
        """Measure the memory of these attempts, each given with its limit or 0.

        The figure is exact wherever it could set a peak or pass the limit.
        """
        self._adopt_orphans()
        children = trees.child_lister()
        events: list[Event] = []
        for key, limit in limits.items():
            attempt = self._attempts[key]
            threshold = min(attempt.peak_memory, limit or attempt.peak_memory)
            try:
                held = memory.held_by(self._tree(attempt, children), exact_above=threshold)
            except Exception as error:
                self._fail(attempt, "measure", error)
                continue
            attempt.peak_memory = max(attempt.peak_memory, held)
            events.append(Measured(key, held))
            # No signal says that a process has left its session, so that is polled for here.
            events += self._check_leftovers(attempt)
        return events

    def reap(self) -> list[Event]:
        """Reap the children that have exited, and return what that means for their attempts."""
        affected: dict[AttemptKey, _Attempt] = {}
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                self._unclaimed.pop(pid, None)
                for request in self._checkpoints.values():
                    request.on_exit(pid, status)
                if attempt := self._roots.pop(pid, None):
                    attempt.roots.remove(pid)
                    affected[attempt.key] = attempt
                    if pid == attempt.pid and attempt.code is None:
                        attempt.code = os.waitstatus_to_exitcode(status)
                    elif attempt.background:
                        attempt.background.on_exit(pid, status)
        self._adopt_orphans()
        events: list[Event] = []
        for attempt in affected.values():
            if not attempt.roots:
                self._inherit_unclaimed(attempt)
            if not attempt.roots:
                events.append(Exited(attempt.key, self._close(attempt)))
            elif attempt.killed:
                self.signal(attempt.key, SignalKind.KILL)
            else:
                events += self._check_leftovers(attempt)
        return events

    def close(self) -> None:
        """Do nothing: the guard kills whatever still runs."""

    def _fail(self, attempt: _Attempt, action: str, error: Exception) -> None:
        """Kill an attempt after an unforeseen error. It ends, as any does, once it is reaped."""
        if attempt.internal_error is None:
            worker = self._config.profile.name
            attempt.internal_error = log_internal_error(attempt.key, action, worker, error)
        attempt.killed = True
        attempt.checkpoint = None
        self._checkpoints.pop(attempt.key, None)
        trees.send_signal(self._tree(attempt, trees.child_lister()), signal.SIGKILL)

    def _ask_to_checkpoint(self, attempt: _Attempt) -> bool:
        request = checkpointing.CheckpointRequest(
            attempt.roots, attempt.pid, attempt.checkpoint_folder
        )
        if request.send():
            attempt.checkpoint = self._checkpoints[attempt.key] = request
            return True
        attempt.notes.append(checkpointing.NOT_CAUGHT)
        return False

    def _check_leftovers(self, attempt: _Attempt) -> list[Event]:
        """Once the command has exited, say whether what is left of it is waited for."""
        if attempt.code is None or attempt.lingering or attempt.killed:
            return []
        try:
            return self._classify_leftovers(attempt)
        except Exception as error:
            self._fail(attempt, "wait for", error)
            return []

    def _classify_leftovers(self, attempt: _Attempt) -> list[Event]:
        if attempt.checkpoint:
            if not attempt.checkpoint.is_done(attempt.roots):
                return []
        elif attempt.code == 0:
            is_first_check = attempt.background is None
            if attempt.background is None:
                attempt.background = BackgroundWork(attempt.pid, background.RECENT_SECONDS)
            if attempt.background.is_running(attempt.roots):
                return [Backgrounded(attempt.key)] if is_first_check else []
        attempt.lingering = True
        return [Lingering(attempt.key)]

    def _tree(self, attempt: _Attempt, children: trees.ChildLister) -> list[int]:
        tree = trees.with_descendants(attempt.roots, children)
        attempt.seen = set(tree)
        return tree

    def _add_root(self, attempt: _Attempt, pid: int) -> None:
        self._roots[pid] = attempt
        attempt.roots.add(pid)

    def _adopt_orphans(self) -> None:
        for pid in trees.own_children():
            if pid not in self._roots and pid not in self._unclaimed:
                try:
                    attempt = self._origin(pid)
                except Exception:
                    logger.exception("Cannot tell which task process %d came from.", pid)
                    attempt = None
                if attempt:
                    self._add_root(attempt, pid)
                else:
                    self._unclaimed[pid] = set(self._attempts)

    def _origin(self, pid: int) -> _Attempt | None:
        """The attempt that an orphan came from, by its session, its mark, or its output."""
        if len(self._attempts) == 1 and not self._unclaimed:
            return next(iter(self._attempts.values()))
        session = os.getsid(pid)
        mark = trees.mark_on(pid)
        outputs = set()
        for descriptor in (1, 2):
            with suppress(OSError):
                outputs.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        for attempt in self._attempts.values():
            pipes = (f"pipe:[{os.fstat(x.pipe).st_ino}]" for x in attempt.captures.values())
            if (
                session == attempt.pid
                or pid in attempt.seen
                or mark == trees.mark_of(self._config.profile.identity, attempt.key)
                or not outputs.isdisjoint(pipes)
            ):
                return attempt
        return None

    def _inherit_unclaimed(self, attempt: _Attempt) -> None:
        """Give an attempt that is ending each unclaimed orphan that no other attempt could own.

        An orphan so goes to the last of its possible owners, and is never killed too early.
        """
        for pid, candidates in list(self._unclaimed.items()):
            candidates.discard(attempt.key)
            if not candidates:
                del self._unclaimed[pid]
                self._add_root(attempt, pid)

    def _close(self, attempt: _Attempt) -> Outcome:
        del self._attempts[attempt.key]
        try:
            self._pipes.finish(attempt.key, attempt.captures.values())
            outcome = self._outcome(attempt)
        except Exception as error:
            self._fail(attempt, "finish", error)
            outcome = Outcome(attempt.started, self._wall_time())
        if attempt.internal_error:
            return replace(outcome.headed(attempt.internal_error), failure=Failure.SIGNAL)
        return outcome

    def _outcome(self, attempt: _Attempt) -> Outcome:
        captures = attempt.captures
        code = attempt.code
        request = self._checkpoints.pop(attempt.key, None)
        if request and request.exit_code is not None:
            code = request.exit_code
        assert code is not None
        failure = None
        if code > 0:
            failure = Failure.EXIT
        elif code < 0:
            failure = Failure.SIGNAL
        outcome = Outcome(
            started=attempt.started,
            ended=self._wall_time(),
            exit_code=code if code >= 0 else None,
            signal=-code if code < 0 else None,
            failure=failure,
            message=" ".join(attempt.notes) or None,
            peak_memory=attempt.peak_memory or None,
            stdout=captures[Stream.STDOUT].held if Stream.STDOUT in captures else b"",
            stderr=captures[Stream.STDERR].held if Stream.STDERR in captures else b"",
        )
        if request:
            outcome = request.apply_verdict(outcome)
        elif attempt.background and (failed := attempt.background.failures):
            outcome = outcome.noting(
                f"In the background, {background.format_names(failed)} failed."
            )
        for capture in captures.values():
            if capture.problem:
                return outcome.spoiled(capture.problem)
        return outcome
