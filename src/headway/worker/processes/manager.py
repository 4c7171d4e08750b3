"""The processes of every running attempt: starting, signalling, measuring and reaping them.

An attempt has exited only when all of its processes have. Its *roots* are those that are the
deputy's own children: the command, and each orphan that the deputy has adopted from it. Only the
deputy reaps them, so their ids cannot be reused while they are listed here.

An unforeseen error in handling an attempt kills that attempt, which then ends as a failure.
"""

import logging
import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from headway.model.jobs import Failure, Outcome, Recipient, Stream
from headway.model.measurements import Measurements, sum_if_known
from headway.model.messages import AttemptKey
from headway.worker.config import WorkerConfig
from headway.worker.devices.readings import GpuReading
from headway.worker.failures import log_internal_error
from headway.worker.output.capture import Capture
from headway.worker.output.logs import Logs
from headway.worker.output.pipes import Pipes
from headway.worker.processes import background, checkpointing, cpu, gpu_use, memory, scripts, trees
from headway.worker.processes.background import BackgroundWork
from headway.worker.processes.environment import checkpoint_folder
from headway.worker.processes.job_threads import JobThreads
from headway.worker.processes.launch import Launch, Setting, is_holder
from headway.worker.processes.meter import Meter
from headway.worker.processes.starter import Starter
from headway.worker.state.events import (
    Backgrounded,
    Event,
    Exited,
    GpuMemoryMeasured,
    Lingering,
    Measured,
    SendSignal,
    SignalKind,
    Spawn,
    Spawned,
)

AWAIT_LAUNCH_SECONDS = 0.005
"""The result of a start is looked for after this long, if nothing has woken the loop before."""
HUNG_LAUNCH_SECONDS = 1.0
"""An attempt that is told to end while it is being started is given up after this long."""

_NUMBERS = {
    # A stopped process acts on SIGTERM only once it is continued.
    SignalKind.TERMINATE: (signal.SIGTERM, signal.SIGCONT),
    SignalKind.KILL: (signal.SIGKILL,),
    SignalKind.STOP: (signal.SIGSTOP,),
    SignalKind.CONTINUE: (signal.SIGCONT,),
}
_STOP_ROUNDS = 10

logger = logging.getLogger(__name__)


class Observer(Protocol):
    """What is told about processes that have streams to a caller."""

    def on_launched(self, launch: Launch) -> None: ...

    def on_reaped(self, pid: int, status: int) -> None: ...

    def on_terminating(self, key: AttemptKey) -> None: ...

    def on_exited(self, key: AttemptKey) -> None:
        """None of the attempt's processes is left. Its logs are still open."""


class _Exit(NamedTuple):
    reaped_at: float
    status: int
    cpu_seconds: float


class _Attempt:
    def __init__(self, spawn: Spawn, started: float) -> None:
        self.key = spawn.key
        self.started = started
        self.checkpoint_folder = checkpoint_folder(spawn)
        self.ends_leftovers = bool(spawn.grant.command and spawn.grant.command.end_leftovers)
        self.launch = Launch(spawn)
        self.early_signals: list[SignalKind | SendSignal] = []
        """What it was sent while it was being started."""
        self.await_at = time.monotonic() + AWAIT_LAUNCH_SECONDS
        self.give_up_at = inf
        self.captures: dict[Stream, Capture] = {}
        self.pid = 0
        self.roots: set[int] = set()
        self.seen: set[int] = set()
        """The attempt's processes when last listed, by which an orphan is recognised."""
        self.code: int | None = None
        """The command's exit code once it has one, or the number of its signal, negated."""
        self.gpus = tuple(dict.fromkeys(spawn.gpus))
        self.meter = Meter(time.monotonic())
        self.killed = False
        self.paused = False
        self.step_pids: set[int] = set()
        """The commands of its steps. Each leads a session, and is a root."""
        self.background: BackgroundWork | None = None
        self.checkpoint: checkpointing.CheckpointRequest | None = None
        self.lingering = False
        """Whether the command has exited, and nothing that it left is waited for."""
        self.notes: list[str] = []
        self.internal_error: str | None = None


class ProcessManager:
    observer: Observer
    """Set it before anything is spawned."""

    def __init__(
        self,
        config: WorkerConfig,
        mark: str,
        logs: Logs,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._worker = config.profile.name
        self._mark = mark
        self._logs = logs
        self._wall_time = wall_time
        self._pipes = Pipes(poller)
        self._threads = JobThreads()
        self._starter = Starter(config, mark, logs, self._threads, poller)
        self._attempts: dict[AttemptKey, _Attempt] = {}
        self._launching: dict[AttemptKey, _Attempt] = {}
        self._early_exits: dict[int, _Exit] = {}
        """Children that were reaped before they were known."""
        self._roots: dict[int, _Attempt] = {}
        self._unclaimed: dict[int, set[AttemptKey]] = {}
        """Orphans of unknown origin, each with the attempts that it may have come from."""
        self._checkpoints: dict[AttemptKey, checkpointing.CheckpointRequest] = {}

    @property
    def keys(self) -> list[AttemptKey]:
        return [key for key in self._attempts if key not in self._launching]

    def spawn(self, spawn: Spawn) -> Spawned:
        """Begin to start an attempt.

        It counts as started at once, so that the server never takes it for one that has not.
        """
        attempt = _Attempt(spawn, self._wall_time())
        self._attempts[spawn.key] = self._launching[spawn.key] = attempt
        self._starter.start(attempt.launch)
        return Spawned(spawn.key, attempt.started)

    def read(self, descriptor: int, now: float) -> None:
        """Handle a descriptor that is ready, if it is one of this manager's."""
        if descriptor == self._starter.descriptor:
            self._starter.on_ready()
        else:
            self._pipes.read(descriptor, now)

    def run_due(self, now: float) -> list[Event]:
        """Take in the attempts that have been started, and do what is due for checkpoints."""
        for attempt in self._launching.values():
            if now >= attempt.await_at:
                attempt.await_at = inf
                attempt.launch.is_awaited = True
        events = [event for x in self._starter.take() for event in self._on_launched(x, now)]
        if not self._launching:
            self._early_exits.clear()
        self._threads.end_idle(now)
        for key, request in list(self._checkpoints.items()):
            if request.holds_wrappers:
                try:
                    request.poll()
                except Exception as error:
                    self._fail(self._attempts[key], "checkpoint", error)
        for attempt in [x for x in self._launching.values() if now >= x.give_up_at]:
            attempt.launch.is_abandoned = True
            self._threads.detach(attempt.key.job)
            problem = f"It never started on {self._worker}, where a file system does not answer."
            events.append(self._fail_to_start(attempt, problem))
        return events

    def next_wake(self, now: float) -> float:
        """Do what is due for pipes, and return when to call `run_due`."""
        wake = self._pipes.run_due(now)
        for request in self._checkpoints.values():
            if request.holds_wrappers:
                wake = min(wake, now + checkpointing.POLL_SECONDS)
        for attempt in self._launching.values():
            wake = min(wake, attempt.await_at, attempt.give_up_at)
        return wake

    def _on_launched(self, launch: Launch, now: float) -> list[Event]:
        if launch.is_abandoned or launch.pid is None:
            for capture in launch.captures.values():
                capture.close()
            if launch.console:
                launch.console.close()
            self._remove_script(launch)
        if launch.is_abandoned:
            if launch.pid and self._take_early_exit(launch) is None:
                trees.send_signal(
                    trees.with_descendants([launch.pid], trees.child_lister()), signal.SIGKILL
                )
            return []
        attempt = self._launching[launch.spawn.key]
        if launch.pid is None:
            return [self._fail_to_start(attempt, launch.problem)]
        del self._launching[attempt.key]
        attempt.pid = launch.pid
        attempt.captures = launch.captures
        for capture in attempt.captures.values():
            self._logs.on_started(capture.log)
        self._pipes.add(attempt.key, attempt.captures.values(), now)
        self.observer.on_launched(launch)
        self._unclaimed.pop(attempt.pid, None)
        if (exit := self._take_early_exit(launch)) is None:
            self._add_root(attempt, attempt.pid)
        else:
            attempt.code = os.waitstatus_to_exitcode(exit.status)
            attempt.meter.add_reaped(exit.cpu_seconds)
            self._adopt_orphans()
        for early in attempt.early_signals:
            if isinstance(early, SendSignal):
                self.send_signal(early)
            else:
                self.signal(attempt.key, early)
        return [] if exit is None else self._on_root_exited(attempt)

    def _remove_script(self, launch: Launch) -> None:
        if launch.script:
            with suppress(RuntimeError):  # With no thread for it, it goes when the deputy does.
                self._threads.submit(launch.spawn.key.job, partial(scripts.remove, launch.script))

    def _take_early_exit(self, launch: Launch) -> _Exit | None:
        """That of a command that was reaped before its start was known."""
        exit = self._early_exits.pop(launch.pid or 0, None)
        return exit if exit and exit.reaped_at >= launch.began else None

    def _fail_to_start(self, attempt: _Attempt, problem: str | None) -> Exited:
        del self._attempts[attempt.key], self._launching[attempt.key]
        # What it inherits is a stray of some attempt that is over.
        self._inherit_unclaimed(attempt)
        trees.send_signal(self._tree(attempt, trees.child_lister()), signal.SIGKILL)
        for pid in attempt.roots:
            del self._roots[pid]
        outcome = Outcome(
            attempt.started, self._wall_time(), failure=Failure.START, message=problem
        )
        return Exited(attempt.key, outcome)

    def signal(self, key: AttemptKey, kind: SignalKind) -> None:
        if (attempt := self._attempts.get(key)) is None:
            return
        if key in self._launching:
            attempt.early_signals.append(kind)
            if kind not in (SignalKind.STOP, SignalKind.CONTINUE):
                attempt.give_up_at = min(attempt.give_up_at, time.monotonic() + HUNG_LAUNCH_SECONDS)
            return
        self._adopt_orphans()
        try:
            self._signal(attempt, kind)
        except Exception as error:
            self._fail(attempt, "signal", error)

    def kill(self, key: AttemptKey, sentence: str) -> None:
        """Kill an attempt, with the cause for its message."""
        self._attempts[key].notes.append(sentence)
        self.signal(key, SignalKind.KILL)

    def is_paused(self, key: AttemptKey) -> bool:
        return key in self._attempts and self._attempts[key].paused

    def setting_of(self, key: AttemptKey) -> Setting | None:
        """That of an attempt in which a step can be started now."""
        attempt = self._attempts.get(key)
        if attempt is None or key in self._launching:
            return None
        if attempt.paused or attempt.killed or attempt.lingering:
            return None
        return attempt.launch.setting

    def pids_of(self, key: AttemptKey) -> list[int]:
        self._adopt_orphans()
        return self._tree(self._attempts[key], trees.child_lister())

    def add_step(self, key: AttemptKey, pid: int) -> None:
        """Make a child part of an attempt, which may have been paused or killed meanwhile."""
        self._unclaimed.pop(pid, None)
        if attempt := self._attempts.get(key):
            self._add_root(attempt, pid)
            attempt.step_pids.add(pid)
        if attempt is None or attempt.killed or attempt.paused:
            number = signal.SIGSTOP if attempt and not attempt.killed else signal.SIGKILL
            trees.send_signal(trees.with_descendants([pid], trees.child_lister()), number)

    def kill_step(self, key: AttemptKey, pid: int) -> None:
        """Kill a step's session and all below it. A daemon that has left stays the attempt's."""
        if attempt := self._attempts.get(key):
            self._adopt_orphans()
            roots = [root for root in attempt.roots if os.getsid(root) == pid]
            trees.send_signal(trees.with_descendants(roots, trees.child_lister()), signal.SIGKILL)

    def send_signal(self, order: SendSignal) -> None:
        """Pass on a signal of the user's choice. It means nothing to the manager."""
        if (attempt := self._attempts.get(order.key)) is None:
            return
        if order.key in self._launching:
            attempt.early_signals.append(order)
            return
        self._adopt_orphans()
        try:
            trees.send_signal(self._recipients(attempt, order.to), order.number)
        except Exception as error:
            self._fail(attempt, "signal", error)

    def _recipients(self, attempt: _Attempt, to: Recipient) -> list[int]:
        """A holder stands for no command, so only its steps are ever signalled."""
        has_command = not is_holder(attempt.launch.spawn)
        if to is Recipient.COMMAND:
            return [attempt.pid] if has_command and attempt.code is None else []
        if to is Recipient.ALL:
            tree = self._tree(attempt, trees.child_lister())
            return [pid for pid in tree if has_command or pid != attempt.pid]
        roots = [pid for pid in attempt.roots if os.getsid(pid) in attempt.step_pids]
        return trees.with_descendants(roots, trees.child_lister())

    def _signal(self, attempt: _Attempt, kind: SignalKind) -> None:
        attempt.paused = kind is SignalKind.STOP
        if kind is SignalKind.STOP:
            attempt.meter.pause(time.monotonic())
        else:
            attempt.meter.resume(time.monotonic())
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
        if kind is SignalKind.TERMINATE:
            self.observer.on_terminating(attempt.key)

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
            if kind is SignalKind.CONTINUE:  # Else a shell would find its foreground job stopped.
                tree.reverse()
            elif kind is SignalKind.STOP:
                trees.stop_shells(tree)
            for number in _NUMBERS[kind]:
                trees.send_signal(tree, number)
            done.update(tree)
            self._adopt_orphans()

    def measure(self, limits: dict[AttemptKey, int]) -> list[Event]:
        """Measure the memory and CPU time of these attempts, each given with its limit or 0.

        The memory is exact wherever it could set a peak or pass the limit.
        """
        self._adopt_orphans()
        children = trees.child_lister()
        events: list[Event] = []
        for key, limit in limits.items():
            attempt = self._attempts[key]
            try:
                held = _sample(attempt.meter, self._tree(attempt, children), limit)
            except Exception as error:
                self._fail(attempt, "measure", error)
                continue
            events.append(Measured(key, held))
            # No signal says that a process has left its session, so that is polled for here.
            events += self._check_leftovers(attempt)
        return events

    def measure_gpus(
        self, readings: Mapping[str, GpuReading], is_alone_on: Callable[[AttemptKey, str], bool]
    ) -> list[Event]:
        """Give each attempt its part of these readings."""
        self._adopt_orphans()
        children = trees.child_lister()
        events: list[Event] = []
        for key in self.keys:
            attempt = self._attempts[key]
            if not attempt.gpus:
                continue
            pids = set(self._tree(attempt, children))
            uses = {
                gpu: gpu_use.attribute(readings.get(gpu, GpuReading()), pids, is_alone_on(key, gpu))
                for gpu in attempt.gpus
            }
            attempt.meter.add_gpus(
                busy=sum_if_known(use.busy for use in uses.values()),
                memory=sum_if_known(use.memory for use in uses.values()),
                now=time.monotonic(),
            )
            events += (GpuMemoryMeasured(key, gpu, x.proven_memory) for gpu, x in uses.items())
        return events

    def use_so_far(self) -> list[tuple[AttemptKey, Measurements]]:
        now = time.monotonic()
        return [(key, self._attempts[key].meter.so_far(now)) for key in self.keys]

    def reap(self) -> list[Event]:
        """Reap the children that have exited, and return what that means for their attempts."""
        affected: dict[AttemptKey, _Attempt] = {}
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if not pid:
                    break
                cpu_seconds = usage.ru_utime + usage.ru_stime
                self._unclaimed.pop(pid, None)
                self.observer.on_reaped(pid, status)
                for request in self._checkpoints.values():
                    request.on_exit(pid, status)
                if self._launching and pid not in self._roots:
                    self._early_exits[pid] = _Exit(time.monotonic(), status, cpu_seconds)
                if attempt := self._roots.pop(pid, None):
                    attempt.roots.remove(pid)
                    attempt.step_pids.discard(pid)
                    attempt.meter.add_reaped(cpu_seconds)
                    affected[attempt.key] = attempt
                    if pid == attempt.pid and attempt.code is None:
                        attempt.code = os.waitstatus_to_exitcode(status)
                    elif attempt.background:
                        attempt.background.on_exit(pid, status)
        self._adopt_orphans()
        exited = (attempt for attempt in affected.values() if attempt.key not in self._launching)
        return [event for attempt in exited for event in self._on_root_exited(attempt)]

    def _on_root_exited(self, attempt: _Attempt) -> list[Event]:
        if not attempt.roots:
            self._inherit_unclaimed(attempt)
        if not attempt.roots:
            return [Exited(attempt.key, self._close(attempt))]
        if attempt.killed:
            self.signal(attempt.key, SignalKind.KILL)
            return []
        return self._check_leftovers(attempt)

    def _fail(self, attempt: _Attempt, action: str, error: Exception) -> None:
        """Kill an attempt after an unforeseen error. It ends, as any does, once it is reaped."""
        if attempt.internal_error is None:
            attempt.internal_error = log_internal_error(attempt.key, action, self._worker, error)
        attempt.killed = True
        attempt.checkpoint = None
        self._checkpoints.pop(attempt.key, None)
        trees.send_signal(self._tree(attempt, trees.child_lister()), signal.SIGKILL)

    def _ask_to_checkpoint(self, attempt: _Attempt) -> bool:
        request = checkpointing.CheckpointRequest(
            attempt.roots, attempt.pid, attempt.checkpoint_folder, self._threads, attempt.key.job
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
        elif attempt.code == 0 and not attempt.ends_leftovers:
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
                or mark == trees.mark_of(self._mark, attempt.key)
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
        self._remove_script(attempt.launch)
        try:
            self.observer.on_exited(attempt.key)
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
            peak_memory=attempt.meter.peak_memory or None,
            use=attempt.meter.at_end(time.monotonic()),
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


def _sample(meter: Meter, tree: list[int], memory_limit: int) -> int:
    """Add what these processes use to a meter, and return their memory."""
    now = time.monotonic()
    if meter.wants_cpu_time(now) and (seconds := cpu.seconds_of(tree)) is not None:
        meter.add_cpu_time(seconds, now)
    threshold = min(meter.peak_memory, memory_limit or meter.peak_memory)
    held = memory.held_by(tree, exact_above=threshold)
    if held:  # Else they have exited, and wait to be reaped.
        meter.add_memory(held, now)
    return held
